"""Blocks of samples in, verdicts out. The service, `analyze` and the tests all go through here.

It has no clock and does no I/O. Work is done in fixed steps, so block size changes nothing.
"""

from collections.abc import Collection, Mapping, Sequence
from math import inf
from typing import Literal

from motord.config.alarms import AlarmTiming
from motord.messages.verdict import ChangeKey, Condition, Verdict
from motord.pipeline.alarms import AlarmTracker
from motord.pipeline.checkpoint import Checkpoint
from motord.pipeline.checkpoint_restore import restore_checkpoint
from motord.pipeline.pretrigger_buffer import PretriggerBuffer
from motord_drivers.errors import InputError
from motord_drivers.signals import Role
from motord_drivers.source import Block, Stream
from motord_models.decision.finding import Diagnosis, Findings, create_finding
from motord_models.detectors.registry import FAULTS, list_fault_types
from motord_models.diagnoser import WEAR_FAULTS, Diagnoser
from motord_models.dsp.framing import Framer, describe_rate_error
from motord_models.dsp.supply_tracker import STEPS_PER_SECOND
from motord_models.features.events import MotorEvent
from motord_models.features.usage import Usage
from motord_models.feedback.acceptance import NEEDS_MEASUREMENT
from motord_models.inference.custom_model import PROBABILITY, CustomModel
from motord_models.inference.onnx_model import OnnxModel, load_base_model
from motord_models.motor import Motor
from motord_models.plots.builder import PlotBuilder
from motord_models.plots.data import Plots
from motord_models.reasons import Reason
from motord_models.results import Fault, Indicator, Monitor

PublishPolicy = Literal["always", "if_changed", "never"]
MONITOR_ORDER: tuple[Monitor, ...] = (
    "function_check",
    "failure",
    "off_spec",
    "maintenance_required",
)
THINNED_S = 3
"""Between diagnoses, while the computer is overloaded."""
NOTICE_S, EVIDENCE_SAVED_S = 60, 60
OUT_OF_SERVICE = Reason("switched_off", "the motor is taken out of service")
ON_DELAY = Reason("needs_time", "needs to stay over its limit for the on-delay")


class Pipeline:
    def __init__(
        self,
        name: str,
        motor: Motor,
        roles: Mapping[str, Sequence[Role]],
        *,
        model: OnnxModel | None = None,
        interval_s: float = 1.0,
        timing: AlarmTiming | None = None,
        checkpoint: Checkpoint | None = None,
        usage: Usage | None = None,
        wiring: Mapping[str, str] | None = None,
        downtime_s: float = 0.0,
    ) -> None:
        """`roles` lists each source's rows. `model` is the user's own, beside the shipped one.

        `wiring` describes each channel, so that a baseline is not held against other sensors.
        `downtime_s` is how long ago `checkpoint` was stored. `usage` is counted on in place.
        """
        self._name, self._interval_s = name, interval_s
        self._model_name = (model or load_base_model()).info.name
        self._custom = CustomModel(model, roles) if model else None
        custom_classes = self._custom.fault_classes if self._custom else ()
        self._fault_types = list_fault_types(custom_classes)
        self._restored = restored = restore_checkpoint(
            checkpoint or Checkpoint(), motor, wiring or {}, custom_classes, downtime_s
        )
        self.diagnoser = Diagnoser(
            motor, roles, load_base_model(), restored.baseline, restored.onset, usage
        )
        self._extractor = self.diagnoser.extractor
        self._alarms = AlarmTracker(timing or AlarmTiming(), restored.alarms)
        self._out_of_service = bool(checkpoint and checkpoint.out_of_service)
        self.leading_source = self._extractor.leading_source
        self._framers: dict[str, Framer] = {}
        self._absent_sources = dict.fromkeys(roles, "no samples yet")
        self._captures: set[str] = set()
        self._offset_s = self._origin_s = self._verdict_s = 0.0
        self._steps = self._seq = self._changes = 0
        self._published: ChangeKey | None = ChangeKey.from_parts(
            "unknown", (), "no_signal", "failure"
        )
        self._evidence_mark: object = None
        self._plotter = PlotBuilder()
        self.motor = motor
        self.pretrigger_buffers: dict[str, PretriggerBuffer] = {}
        self.buffers_pretrigger = False
        """Set it before connecting, if alarms are to have captures."""
        self.latest: Diagnosis | None = None
        self.shed = False
        """Skip the spectra, and keep the fast protections."""
        self.thinned = False
        """Conclude only every few seconds, unless a step shows something that cannot wait."""
        self.overloaded = False
        """It is shed now and then. The monitor says so throughout, so that it does not chatter."""

    def connect_source(self, source: str, stream: Stream) -> None:
        """Raises `InputError` if the user's model cannot work at the stream's rate."""
        self.disconnect_source(source, "no samples yet", quietly=True)
        if problem := describe_rate_error(stream.rate_hz):
            self._absent_sources[source] = problem
            return
        if self._custom:
            self._custom.connect_source(source, stream.rate_hz)
        state = self._extractor.connect_source(source, stream.rate_hz)
        self._framers[source] = Framer(len(state.roles), state.tracker.raw_samples, stream.rate_hz)
        if stream.capture_period_s:
            self._captures.add(source)
        elif self.buffers_pretrigger:
            self.pretrigger_buffers[source] = PretriggerBuffer(source, state)

    def disconnect_source(
        self, source: str, reason: str, *, quietly: bool = False
    ) -> list[Verdict]:
        """The source is lost or stale. Its next block, if any, follows a gap."""
        self._absent_sources[source] = reason
        if source in self._framers:
            self._restart_source(source)
        return (
            []
            if quietly or source != self.leading_source
            else self._build_verdict(publish="if_changed")
        )

    def count_samples_due(self, source: str) -> int:
        """How many more samples complete the next step. Pushing fewer does no work."""
        return framer.samples_until_step if (framer := self._framers.get(source)) else 1

    def push_block(self, source: str, block: Block) -> list[Verdict]:
        """Process a row for each of the source's roles, in engineering units."""
        if (framer := self._framers.get(source)) is None:
            return []
        is_leading, is_capture = source == self.leading_source, source in self._captures
        if self._absent_sources.pop(source, None) and is_leading:
            self._origin_s = self._offset_s - block.start / framer.rate_hz
        if not framer.check_continuity(block) or is_capture:
            self._restart_source(source)
            if is_leading and is_capture:
                self._steps = 0
        verdicts = []
        for raw, clipped_rows, end in framer.iter_steps(block):
            is_urgent = self._extractor.process_step(source, raw, clipped_rows)
            if pretrigger := self.pretrigger_buffers.get(source):
                pretrigger.append_step(self.diagnoser.features)
            if self._custom:
                self._custom.buffer_step(source, raw)
            if is_leading:
                self._offset_s = self._origin_s + end / framer.rate_hz
                ends_capture = is_capture and framer.is_last_step(end, block)
                verdicts += self._conclude_step(is_urgent, is_capture, ends_capture)
        return verdicts

    def _conclude_step(
        self, is_urgent: bool, is_capture: bool, ends_capture: bool
    ) -> list[Verdict]:
        """Diagnose the motor if that is due or urgent. A capture gives one verdict, at its end."""
        self._steps += 1
        is_due = self._steps % (STEPS_PER_SECOND * (THINNED_S if self.thinned else 1)) == 0
        if ends_capture:
            return self._build_verdict(publish="always", learn=is_due, last=True)
        if not (is_due or is_urgent):
            return []
        publish = self._choose_publish_policy() if is_due else "if_changed"
        return self._build_verdict(publish="never" if is_capture else publish, learn=is_due)

    def advance_idle_time(self, elapsed_s: float) -> list[Verdict]:
        """Let `elapsed_s` more seconds pass. While the leading source is away, this paces."""
        if self.leading_source not in self._absent_sources:
            return []
        self._offset_s += elapsed_s
        return self._build_verdict(publish=self._choose_publish_policy())

    def force_verdict(self) -> list[Verdict]:
        """For a change from outside, which must not wait for the interval."""
        self._published = None
        return self._build_verdict(publish="if_changed")

    def finish_recording(self, end_s: float) -> Verdict:
        """The verdict at the end of a recording, where no on-delay can be waited out."""
        repeat = self.latest if end_s - self._verdict_s < 0.199 else None
        self._extractor.usage.add_time(max(end_s - self._offset_s, 0))
        if repeat:
            self._extractor.report_usage(repeat.measurements)
        self._offset_s = end_s
        return self._build_verdict(publish="always", last=True, diagnosis=repeat)[0]

    @property
    def checkpoint_version(self) -> int:
        """Changes whenever the checkpoint is worth saving again."""
        return self._changes + self.diagnoser.baseline.revision

    def create_checkpoint(self) -> Checkpoint:
        onset = self._extractor.change_points.onset
        checkpoint = Checkpoint.from_state(
            self._alarms.active, self.diagnoser.baseline, onset, self._offset_s
        )
        checkpoint.setup, checkpoint.set_aside = self._restored.setup, self._restored.set_aside
        checkpoint.out_of_service = self._out_of_service
        return checkpoint

    @property
    def changed_setup(self) -> list[str]:
        """The channels and nameplate values for which the baseline was set aside at the start."""
        return self._restored.changed_keys

    @property
    def is_out_of_service(self) -> bool:
        return self._out_of_service

    @property
    def required_continuity_s(self) -> float:
        return self._alarms.required_continuity_s

    @property
    def usage(self) -> Usage:
        return self._extractor.usage.total

    def take_events(self) -> list[MotorEvent]:
        """Those since the last call. Call it after each push that gave a verdict."""
        events, self._extractor.usage.events = self._extractor.usage.events, []
        return events

    def reset_baseline(self) -> None:
        """Start afresh, as after a repair. A fault that absolute limits see is raised again."""
        self.diagnoser.reset_baseline()
        self._alarms.active.clear()
        self._restored.changed_keys = []
        self._changes += 1

    def accept_fault(self, fault: str) -> None:
        """Take the fault's present level as normal. Raises `InputError` if that cannot be done."""
        if fault in FAULTS and not FAULTS[fault].can_accept:
            raise InputError(
                f"{self._name}: {fault} cannot be accepted, since no motor can run with it"
            )
        if (alarm := self._alarms.active.get(fault)) is None:
            raise InputError(f"{self._name} has no active {fault} to accept")
        is_measured = alarm.to_fault(fault, self._offset_s).unmeasured_s is None
        if not is_measured and alarm.latches.keys() & NEEDS_MEASUREMENT:
            raise InputError(
                f"{self._name}: {fault} is not being measured, so it has no level to accept. "
                "Wait for the operating point at which it was raised, or end the alarm"
            )
        for latch in alarm.latches.values():
            self.diagnoser.accept_evidence(fault, latch.evidence)
        self.end_alarm(fault)

    def end_alarm(self, fault: str) -> None:
        """Drop its alarm. It is raised again if it is measured again."""
        self._alarms.active.pop(fault, None)
        self._changes += 1

    def set_out_of_service(self, is_out: bool) -> None:
        """While work is done on the motor, nothing is raised, cleared or learned."""
        self._out_of_service = is_out
        self._changes += 1

    def build_plots(self) -> Plots:
        return self._plotter.build_plots(self._extractor.get_sensors(), self._offset_s)

    def _choose_publish_policy(self) -> PublishPolicy:
        is_due = self._offset_s - self._verdict_s > self._interval_s - 0.5
        return "always" if is_due else "if_changed"

    def _restart_source(self, source: str) -> None:
        self._framers[source].discard_partial_step()
        self._extractor.restart_source(source)
        if self._custom:
            self._custom.clear_buffer(source)

    def _diagnose_motor(self, learn: bool) -> Diagnosis:
        if self._out_of_service:
            self._extractor.change_points.discard_undecided()
            features = self._extractor.extract_features(shed=True)
            findings = dict.fromkeys(self._fault_types, create_finding([OUT_OF_SERVICE]))
            problems: dict[str, Monitor] = {OUT_OF_SERVICE.text: "function_check"}
            return Diagnosis(features.state, findings, problems, features.measurements)
        diagnosis = self.diagnoser.diagnose_motor(
            learn=learn, shed=self.shed, active=self._alarms.active
        )
        return (
            self._custom.extend_diagnosis(diagnosis, shed=self.shed) if self._custom else diagnosis
        )

    def _build_verdict(
        self,
        *,
        publish: PublishPolicy,
        learn: bool = False,
        last: bool = False,
        diagnosis: Diagnosis | None = None,
    ) -> list[Verdict]:
        """Update the alarms from `diagnosis` or a new one, and return the verdict if it is due."""
        self.latest = diagnosis = diagnosis or self._diagnose_motor(learn)
        findings, active = diagnosis.findings, self._alarms.active
        self._plotter.record_features(self._offset_s, self.diagnoser.features, findings)
        self._alarms.update_alarms(diagnosis, self._offset_s, is_last=last)
        faults, absence = self._alarms.list_faults(), self._absent_sources.get(self.leading_source)
        is_healthy = diagnosis.is_healthy and absence is None
        condition: Condition = faults[0].level if faults else "healthy" if is_healthy else "unknown"
        problems = {**diagnosis.problems, **self._collect_pipeline_problems()}
        monitor: Monitor = min(problems.values(), key=MONITOR_ORDER.index, default="normal")
        key = ChangeKey.from_parts(condition, faults, diagnosis.state, monitor)
        self._track_evidence_changes(faults)
        if publish == "never" or (publish == "if_changed" and key == self._published):
            return []
        self._published = key
        if publish == "always":
            self._verdict_s = self._offset_s
        self._seq += 1
        for framer in self._framers.values():
            framer.missed_samples = 0
        verdict = Verdict(
            motor=self._name,
            seq=self._seq,
            offset_s=round(self._offset_s, 4),
            state=diagnosis.state,
            condition=condition,
            monitor=monitor,
            monitor_reasons=tuple(problems),
            faults=faults,
            measurements=diagnosis.measurements,
            indicators=_collect_indicators(findings),
            model=self._model_name,
        )
        no_signal = absence if diagnosis.state == "no_signal" else None
        _fill_coverage(verdict, findings, active, no_signal)
        if condition == "unknown":
            verdict.unknown_reason = _explain_unknown(verdict, diagnosis)
        return [verdict]

    def _track_evidence_changes(self, faults: Sequence[Fault]) -> None:
        """Evidence is saved when a fault changes or can no longer be measured, and each minute."""
        mark = [(f.type, f.level, f.unmeasured_s is None) for f in faults]
        is_live = any(fault.unmeasured_s is None for fault in faults)
        minute = self._offset_s // EVIDENCE_SAVED_S if is_live else None
        self._changes += self._evidence_mark != (mark, minute)
        self._evidence_mark = mark, minute

    def _collect_pipeline_problems(self) -> dict[str, Monitor]:
        problems: dict[str, Monitor] = {
            f"{source}: {reason}": "failure" if source == self.leading_source else "off_spec"
            for source, reason in self._absent_sources.items()
        }
        for source, framer in self._framers.items():
            if framer.missed_samples and source not in self._captures:
                problems[f"{source}: {framer.missed_samples} samples were lost"] = "off_spec"
        if (changed := self._restored.changed_keys) and self._offset_s < NOTICE_S:
            notice = f"the baseline is set aside, and learned again: {', '.join(changed)} changed"
            problems[notice] = "maintenance_required"
        for fault in self._restored.revoked_faults if self._offset_s < NOTICE_S else ():
            notice = f"{fault} cannot be accepted, so its stored acceptance is set aside"
            problems[notice] = "maintenance_required"
        if self.shed or self.overloaded:
            problems["the computer is overloaded: the spectra are read by turns"] = "off_spec"
        return problems


def _collect_indicators(findings: Findings) -> dict[str, Indicator]:
    """Return the indicators that have both limits. Of one that two faults share, the lower."""
    indicators: dict[str, Indicator] = {}
    for fault_type, finding in findings.items():
        for result in finding.results:
            spec, alarm = result.spec, result.threshold.alarm
            # An unproven value is noise or another cause's, and would spoil the trend.
            if alarm == inf or spec is PROBABILITY or result.is_unproven:
                continue
            if spec.name not in indicators or alarm < indicators[spec.name].alarm:
                indicators[spec.name] = result.to_indicator(fault_type)
    return indicators


def _explain_unknown(verdict: Verdict, diagnosis: Diagnosis) -> str | None:
    """Return what keeps the motor from being healthy: a suspect, a sensor or a lack of coverage."""
    findings, reasons = diagnosis.findings, verdict.not_assessed
    for fault_type, finding in findings.items():
        if finding.is_suspect:
            return f"{fault_type}: {reasons[fault_type]}"
    if verdict.state != "running":
        return next(iter(reasons.values()), None)
    if diagnosis.has_failed_current or verdict.monitor == "function_check":
        return "; ".join(verdict.monitor_reasons)
    # The fault that the sensors come closest to checking says best what is missing.
    unchecked = [name for name in WEAR_FAULTS if name in reasons]
    closest = min(
        unchecked, key=lambda name: verdict.not_assessed_codes[name] == "needs_sensor", default=None
    )
    return closest and f"no defect of the machine is ruled out ({closest}: {reasons[closest]})"


def _fill_coverage(
    verdict: Verdict, findings: Findings, active: Collection[str], absence: str | None
) -> None:
    """List each fault that is neither raised nor ruled out. `absence` is why no signal comes."""
    for fault_type, finding in findings.items():
        if fault_type in active:
            continue
        if reason := ON_DELAY if finding.is_exceeded else finding.reason:
            reason = Reason("no_signal", f"no signal: {absence}") if absence else reason
            verdict.not_assessed[fault_type] = reason.text
            verdict.not_assessed_codes[fault_type] = reason.code
        if finding.coverage == "checked_in_part":
            verdict.checked_in_part += (fault_type,)
        if finding.is_accepted and not finding.is_exceeded:
            verdict.accepted += (fault_type,)
