"""Runs a recording through the pipeline, with its motor description and baseline."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import ValidationError

from motord.cli.options import to_option_error
from motord.clock import format_time
from motord.config.alarms import AlarmTiming
from motord.config.motors import MotorDescription
from motord.messages.verdict import Verdict
from motord.pipeline.capture import CaptureContext
from motord.pipeline.checkpoint import Checkpoint
from motord.pipeline.offline import Analysis
from motord.presentation import formatting
from motord.presentation.analysis_summary import RecordingSubject
from motord.presentation.summary_builder import SummaryBuilder
from motord_drivers.errors import prefix_errors_with_path
from motord_drivers.files import Recording
from motord_models.inference.onnx_model import load_model
from motord_models.motor import Motor
from motord_models.plots.data import Plots

NamedMotor = tuple[str, MotorDescription]


def get_display_name(path: Path) -> str:
    """Return the name of `path` with undecodable bytes replaced."""
    return path.name.encode(errors="replace").decode()


class AnalyzerResult(NamedTuple):
    summary_builder: SummaryBuilder
    get_final_plots: Callable[[], Plots]


@dataclass
class RecordingAnalyzer:
    """Analyses recordings. Options override the config, which replaces a capture's own motor."""

    open_recording: Callable[[Path], Recording]
    motor_overrides: Mapping[str, object] = field(default_factory=dict)
    """Motor description fields from command-line options."""
    baseline: Path | None = None
    on_verdict: Callable[[Verdict], None] | None = None

    def analyze_recording(
        self, path: Path, configured_motor: NamedMotor | None, *, with_plots: bool = False
    ) -> AnalyzerResult:
        """Run the recording at `path` through the pipeline, passing each verdict to `on_verdict`.

        The baseline comes from the `baseline` recording if set, otherwise from the capture's
        checkpoint.
        """
        recording = self.open_recording(path)
        with prefix_errors_with_path(path):
            capture = (
                None if recording.capture is None else CaptureContext.from_header(recording.capture)
            )
            modified_time = format_time(datetime.fromtimestamp(path.stat().st_mtime, UTC))
        name, base_motor = configured_motor or (
            (capture.name, capture.motor) if capture else (None, Motor())
        )
        motor = self.apply_overrides(base_motor)
        roles, blocks = recording.read_signals()
        notes, checkpoint = [*recording.notes, *recording.build_signal_notes()], None
        if self.baseline:
            baseline_recording = self.open_recording(self.baseline)
            notes += [f"baseline: {note}" for note in baseline_recording.omissions]
            checkpoint = _learn_baseline(baseline_recording, motor)
        elif capture:
            checkpoint = capture.memory
        analysis = Analysis(
            name or get_display_name(path.with_suffix("")),
            motor,
            roles,
            recording.rate_hz,
            model=load_model(motor.model) if motor.model else None,
            checkpoint=checkpoint,
            timing=motor.resolve_alarm_timing(AlarmTiming()),
            notes=notes,
            omissions=recording.omissions,
        )
        subject = RecordingSubject(
            get_display_name(path),
            name,
            motor.description,
            formatting.format_nameplate(motor),
            capture.time if capture else modified_time,
            "alarm" if capture else "file",
            capture.fault if capture else None,
        )
        summary_builder = SummaryBuilder(
            subject, analysis.pipeline.build_plots if with_plots else None
        )
        for verdict in analysis.iter_verdicts(blocks, summary_builder.add_verdict):
            if self.on_verdict:
                self.on_verdict(verdict)
        return AnalyzerResult(summary_builder, analysis.pipeline.build_plots)

    def copy_without_callback(self) -> Self:
        """Return a copy without `on_verdict`, for a recording that is only a reference."""
        return replace(self, on_verdict=None)

    def apply_overrides(self, base_motor: Motor) -> MotorDescription:
        """Return `base_motor` with `motor_overrides` applied. Raises `InputError` if invalid."""
        explicit_fields = {key: getattr(base_motor, key) for key in base_motor.model_fields_set}
        try:
            return MotorDescription.model_validate(explicit_fields | dict(self.motor_overrides))
        except ValidationError as error:
            raise to_option_error(error) from error


def _learn_baseline(recording: Recording, motor: Motor) -> Checkpoint:
    """Return a checkpoint whose baseline is learned from `recording`, which must be healthy."""
    roles, blocks = recording.read_signals()
    return Analysis(str(recording.path), motor, roles, recording.rate_hz).learn_baseline(blocks)
