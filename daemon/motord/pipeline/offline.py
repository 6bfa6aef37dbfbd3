"""Runs a recording, or any finite signal, through the pipeline."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from motord.config.alarms import AlarmTiming
from motord.messages.verdict import Verdict
from motord.pipeline.checkpoint import Checkpoint
from motord.pipeline.pipeline import Pipeline
from motord_drivers.errors import InputError
from motord_drivers.signals import Role, Samples
from motord_drivers.source import Block, Stream
from motord_models.dsp.framing import describe_rate_error
from motord_models.features.operating_point import OperatingPoint
from motord_models.inference.onnx_model import OnnxModel
from motord_models.motor import Motor

SOURCE = "recording"
READ_IN_PART = "the recording was read only in part"


class Analysis:
    def __init__(
        self,
        name: str,
        motor: Motor,
        roles: Sequence[Role],
        rate_hz: float,
        *,
        model: OnnxModel | None = None,
        checkpoint: Checkpoint | None = None,
        timing: AlarmTiming | None = None,
        notes: Sequence[str] = (),
        omissions: Sequence[str] = (),
    ) -> None:
        """`omissions` are the `notes` that say what was not read and could have shown a fault."""
        self._notes, self._omissions = tuple(notes), tuple(omissions)
        self._name, self._rate_hz = name, rate_hz
        self.pipeline = Pipeline(
            name, motor, {SOURCE: roles}, model=model, checkpoint=checkpoint, timing=timing
        )
        self.pipeline.connect_source(SOURCE, Stream(rate_hz))
        self._is_usable = not describe_rate_error(rate_hz)
        cells = checkpoint.baseline.cells if checkpoint and checkpoint.baseline.vouched else []
        self._trusted_points = [
            OperatingPoint(cell.supply_hz, cell.amps, cell.sensors) for cell in cells
        ]
        self._point: OperatingPoint | None = None

    def iter_verdicts(
        self, blocks: Iterable[Samples], on_verdict: Callable[[Verdict], None] | None = None
    ) -> Iterator[Verdict]:
        """One a second and one at each change, the last at the end of the signal.

        `on_verdict` gets each before the pipeline moves on, so that it can ask for plots.
        """
        pending: Verdict | None = None
        position = 0
        for samples in self._split_into_steps(blocks) if on_verdict else blocks:
            for verdict in self.pipeline.push_block(SOURCE, Block(position, samples)):
                if pending:
                    yield pending
                pending = self._annotate_verdict(verdict)
                if on_verdict:
                    on_verdict(pending)
            position += samples.shape[1]
        last = self._annotate_verdict(self.pipeline.finish_recording(position / self._rate_hz))
        if self._omissions and last.condition == "healthy":
            # The last verdict stands for the whole recording.
            last.condition, last.unknown_reason = "unknown", READ_IN_PART
        last.notes += self._describe_baseline_mismatch()
        if on_verdict:
            on_verdict(last)
        if pending and last.offset_s - pending.offset_s < 0.01:
            last.seq = pending.seq
        elif pending:
            yield pending
        yield last

    def _split_into_steps(self, blocks: Iterable[Samples]) -> Iterator[Samples]:
        for samples in blocks:
            while samples.shape[1]:
                due = (
                    self.pipeline.count_samples_due(SOURCE) if self._is_usable else samples.shape[1]
                )
                yield samples[:, :due]
                samples = samples[:, due:]

    def _describe_baseline_mismatch(self) -> tuple[str, ...]:
        """A baseline that the user gave must not go unused without a word."""
        point = self._point
        if not (point and self._trusted_points) or any(
            map(point.matches_point, self._trusted_points)
        ):
            return ()
        reference, measured = (
            f"{described_point.supply_hz:.1f} Hz"
            + (f" and {described_point.amps:.3g} A" if described_point.amps else "")
            for described_point in (self._trusted_points[0], point)
        )
        return (
            f"the baseline is of another speed, load or set of sensors "
            f"({reference}, against {measured}), "
            "so the growth of a component cannot be evaluated",
        )

    def _annotate_verdict(self, verdict: Verdict) -> Verdict:
        verdict.notes = self._notes
        if latest := self.pipeline.latest:
            self._point = latest.point or self._point
        if self._omissions:
            verdict.monitor_reasons += (READ_IN_PART,)
            if verdict.monitor != "failure":
                verdict.monitor = "off_spec"
        return verdict

    def learn_baseline(self, blocks: Iterable[Samples]) -> Checkpoint:
        """A baseline from a signal that the user says is healthy."""
        reason = "it is shorter than a second"
        for verdict in self.iter_verdicts(blocks):
            if verdict.faults:
                fault = verdict.faults[0].type
                raise InputError(f"{self._name} cannot be a baseline: it shows {fault}")
            if verdict.offset_s >= 1:
                reason = next(iter((*verdict.monitor_reasons, *verdict.not_assessed.values())), "")
        baseline = self.pipeline.diagnoser.baseline
        if not baseline.bins:
            raise InputError(f"{self._name} cannot be a baseline: {reason}")
        baseline.mark_trusted()
        return Checkpoint.from_state({}, baseline, None)
