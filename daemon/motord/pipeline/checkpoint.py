"""What a pipeline must still know after a restart, in the form in which it is stored.

These fields are a released format. The working classes are copied to and from them field by field,
so that those can change without any stored baseline or alarm being lost.
"""

from collections.abc import Mapping
from math import inf
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, Field

from motord.pipeline.alarms import Alarm, Latch
from motord_models.baseline.model import Baseline, BaselineBin, ReferenceSpectrum, Signature
from motord_models.conditioning.sequence_components import SensorSet, SequenceComponents
from motord_models.features.operating_point import OperatingPoint
from motord_models.features.winding.change_point import Onset
from motord_models.features.winding.sequence_change import SequenceChange
from motord_models.results import Evidence

MIN_EVIDENCE_AGE_S = 0.1
RENAMED_INDICATORS = {"rotor_sideband": "rotor_line", "flux_oscillation_line": "oscillation_line"}
"""Indicators of the first release, and those that now release their alarms."""


class CheckpointModel(BaseModel, defer_build=True, ser_json_inf_nan="constants"):
    """Subclasses name the stored fields."""


class StoredEvidence(CheckpointModel):
    name: str
    value: float
    limit: float
    unit: str
    frequency_hz: float | None = None

    @classmethod
    def from_evidence(cls, evidence: Evidence) -> Self:
        return cls(
            name=evidence.name,
            value=evidence.value,
            limit=evidence.limit,
            unit=evidence.unit,
            frequency_hz=evidence.frequency_hz,
        )

    def to_evidence(self) -> Evidence:
        return Evidence(self.name, self.value, self.limit, self.unit, self.frequency_hz)


class StoredFault(CheckpointModel):
    type: str
    level: Literal["warning", "alarm"]
    location: str | None
    confidence: float | None
    severity: float
    evidence: tuple[StoredEvidence, ...]
    advice: str


class StoredLatch(CheckpointModel):
    rank: Literal[1, 2]
    evidence: StoredEvidence
    severity: float
    location: str | None
    points: list[tuple[float, float | None, SensorSet | None]] | None
    limit: float | None
    age_s: float


class StoredLatchedAlarm(CheckpointModel):
    fault: StoredFault
    indicator: str
    holds: list[StoredLatch] = []
    """The first release kept none, but only the indicator that raised the fault."""
    confirmations: tuple[StoredEvidence, ...] = ()

    @classmethod
    def from_alarm(cls, fault_type: str, alarm: Alarm, now_s: float) -> Self:
        fault = alarm.to_fault(fault_type, now_s)
        stored = StoredFault(
            type=fault.type,
            level=fault.level,
            location=fault.location,
            confidence=fault.confidence,
            severity=fault.severity,
            evidence=tuple(map(StoredEvidence.from_evidence, fault.evidence)),
            advice=fault.advice,
        )
        latches = [
            StoredLatch(
                rank=2 if latch.rank == 2 else 1,
                evidence=StoredEvidence.from_evidence(latch.evidence),
                severity=latch.severity,
                location=latch.location,
                points=None
                if latch.points is None
                else [(p.supply_hz, p.amps, p.sensors) for p in latch.points],
                limit=None if latch.limit == inf else latch.limit,
                age_s=now_s - latch.measured_s,
            )
            for latch in alarm.latches.values()
        ]
        confirmations = tuple(map(StoredEvidence.from_evidence, alarm.supporting_evidence))
        return cls(
            fault=stored,
            indicator=fault.evidence[0].name,
            holds=latches,
            confirmations=confirmations,
        )

    def to_alarm(self, downtime_s: float) -> Alarm:
        """`downtime_s` has passed since it was stored. The new pipeline's time starts at zero."""
        fault, downtime_s = self.fault, max(downtime_s, MIN_EVIDENCE_AGE_S)
        if not self.holds:
            first, *rest = (evidence.to_evidence() for evidence in fault.evidence)
            latch = Latch(
                1 + (fault.level == "alarm"),
                first,
                fault.severity,
                fault.location,
                None,
                inf,
                -downtime_s,
            )
            return Alarm(
                {RENAMED_INDICATORS.get(self.indicator, self.indicator): latch},
                tuple(rest),
                fault.confidence,
            )
        latches = {
            RENAMED_INDICATORS.get(h.evidence.name, h.evidence.name): Latch(
                h.rank,
                h.evidence.to_evidence(),
                h.severity,
                h.location,
                None if h.points is None else [OperatingPoint(*point) for point in h.points],
                inf if h.limit is None else h.limit,
                -h.age_s - downtime_s,
            )
            for h in self.holds
        }
        return Alarm(
            latches,
            tuple(stored_evidence.to_evidence() for stored_evidence in self.confirmations),
            fault.confidence,
        )


class StoredBaselineBin(CheckpointModel):
    supply_hz: float
    amps: float | None
    sensors: SensorSet | None = None
    age_s: int = 0
    means: dict[str, float] = {}
    seconds: dict[str, int] = {}
    spreads: dict[str, float] = {}
    """Earlier releases stored none."""


class StoredSignature(CheckpointModel):
    supply_hz: float
    amps: float | None
    levels_db: list[int]
    lines: list[tuple[float, float]]
    broadband_db: float
    windows: int


class StoredSpectrum(CheckpointModel):
    supply_hz: float
    amps: float | None
    carrier_db: float
    levels_db: list[int]
    spreads_db: list[int]
    count: int

    @classmethod
    def from_reference(cls, reference: ReferenceSpectrum) -> Self:
        return cls(
            supply_hz=reference.supply_hz,
            amps=reference.amps,
            carrier_db=round(reference.carrier_db, 1),
            levels_db=np.rint(reference.levels_db).astype(int).tolist(),
            spreads_db=np.rint(reference.spreads_db).astype(int).tolist(),
            count=reference.count,
        )

    def to_reference(self) -> ReferenceSpectrum:
        levels_db, spreads_db = np.array([self.levels_db, self.spreads_db], np.float32)
        return ReferenceSpectrum(
            self.supply_hz, self.amps, self.carrier_db, levels_db, spreads_db, self.count
        )


class StoredComponents(CheckpointModel):
    supply_hz: float
    amps: float
    ratio: complex
    zero: complex
    noise: float
    doubt: float
    sensors: SensorSet
    voltage_ratio: complex | None = None
    angle: float = 0.0
    voltage_zero: complex = 0j
    volts: float = 0.0

    @classmethod
    def from_components(cls, components: SequenceComponents) -> Self:
        return cls(
            supply_hz=components.supply_hz,
            amps=components.amps,
            ratio=components.ratio,
            zero=components.zero,
            noise=components.noise,
            doubt=components.transient_error,
            sensors=components.sensors,
            voltage_ratio=components.voltage_ratio,
            angle=components.angle,
            voltage_zero=components.voltage_zero,
            volts=components.volts,
        )

    def to_components(self) -> SequenceComponents:
        return SequenceComponents(
            self.supply_hz,
            self.amps,
            self.ratio,
            self.zero,
            self.noise,
            self.doubt,
            self.sensors,
            self.voltage_ratio,
            self.angle,
            self.voltage_zero,
            self.volts,
        )


class StoredBaseline(CheckpointModel):
    cells: list[StoredBaselineBin] = []
    vouched: bool = False
    signatures: list[StoredSignature] = []
    spectra: dict[str, list[StoredSpectrum]] = {}
    accepted_lines: list[tuple[float, float]] = []
    accepted: dict[str, float] = {}
    accepted_sequence: StoredComponents | None = None

    @classmethod
    def from_baseline(cls, baseline: Baseline) -> Self:
        cells = [
            StoredBaselineBin(
                supply_hz=item.supply_hz,
                amps=item.amps,
                sensors=item.sensors,
                age_s=item.age_s,
                means=item.means,
                seconds=item.seconds,
                spreads={key: float(f"{spread:.2g}") for key, spread in item.spreads.items()},
            )
            for item in baseline.bins
        ]
        signatures = [
            StoredSignature(
                supply_hz=item.supply_hz,
                amps=item.amps,
                levels_db=item.levels_db,
                lines=[
                    (round(ratio, 5), round(level_db, 1)) for ratio, level_db in item.components
                ],
                broadband_db=item.broadband_db,
                windows=item.window_count,
            )
            for item in baseline.signatures
        ]
        sequence = baseline.accepted_sequence
        return cls(
            cells=cells,
            vouched=baseline.is_trusted,
            signatures=signatures,
            spectra={
                sensor: [StoredSpectrum.from_reference(reference) for reference in references]
                for sensor, references in baseline.spectra.items()
            },
            accepted_lines=baseline.accepted_components,
            accepted=baseline.accepted,
            accepted_sequence=StoredComponents.from_components(sequence) if sequence else None,
        )

    def to_baseline(self) -> Baseline:
        bins = [
            BaselineBin(
                item.supply_hz,
                item.amps,
                item.sensors,
                item.age_s,
                dict(item.means),
                dict(item.seconds),
                dict(item.spreads),
            )
            for item in self.cells
        ]
        signatures = [
            Signature(
                item.supply_hz,
                item.amps,
                list(item.levels_db),
                list(item.lines),
                item.broadband_db,
                item.windows,
            )
            for item in self.signatures
        ]
        return Baseline(
            bins,
            signatures,
            {
                sensor: [item.to_reference() for item in items]
                for sensor, items in self.spectra.items()
            },
            self.vouched,
            dict(self.accepted),
            list(self.accepted_lines),
            self.accepted_sequence.to_components() if self.accepted_sequence else None,
        )


class StoredChange(CheckpointModel):
    size: float
    noise: float
    move: complex
    rise: float
    backward: bool
    by_supply: bool | None = None
    in_voltages: bool = False


class StoredOnset(CheckpointModel):
    before: StoredComponents
    change: StoredChange
    amps: float
    is_short: bool | None = None
    steps: int = 0
    quiet_steps: int = 0
    supply_amps: complex = 0j

    @classmethod
    def from_onset(cls, onset: Onset) -> Self:
        change = onset.change
        return cls(
            before=StoredComponents.from_components(onset.reference),
            change=StoredChange(
                size=change.size,
                noise=change.noise,
                move=change.move,
                rise=change.rise,
                by_supply=change.by_supply,
                in_voltages=change.in_voltages,
                backward=change.backward,
            ),
            amps=onset.amps,
            is_short=onset.is_short,
            steps=onset.steps,
            quiet_steps=onset.quiet_steps,
            supply_amps=onset.supply_amps,
        )

    def to_onset(self) -> Onset:
        stored = self.change
        change = SequenceChange(
            stored.size, stored.noise, stored.move, stored.rise, stored.by_supply, stored.backward
        )
        change.in_voltages = stored.in_voltages
        return Onset(
            self.before.to_components(),
            change,
            self.amps,
            self.is_short,
            self.steps,
            self.quiet_steps,
            self.supply_amps,
        )


class SupersededBaseline(CheckpointModel):
    setup: dict[str, str]
    baseline: StoredBaseline


class Checkpoint(CheckpointModel):
    format_version: Literal[1] = 1
    alarms: list[StoredLatchedAlarm] = []
    baseline: StoredBaseline = Field(default_factory=StoredBaseline)
    onset: StoredOnset | None = None
    setup: dict[str, str] = {}
    """The wiring and the nameplate that the baseline belongs to."""
    set_aside: SupersededBaseline | None = None
    """The baseline before the last change of those, in case it is undone."""
    out_of_service: bool = False
    saved_unix_s: float | None = None
    """The service fills it in, to know later how long it was away."""

    @classmethod
    def from_state(
        cls, alarms: Mapping[str, Alarm], baseline: Baseline, onset: Onset | None, now_s: float = 0
    ) -> Self:
        return cls(
            alarms=[
                StoredLatchedAlarm.from_alarm(fault_type, alarm, now_s)
                for fault_type, alarm in alarms.items()
            ],
            baseline=StoredBaseline.from_baseline(baseline),
            onset=StoredOnset.from_onset(onset) if onset else None,
        )
