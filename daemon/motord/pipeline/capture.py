"""The context that a capture stores, so that `analyze` evaluates it as the service did."""

from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import AfterValidator, ValidationError

from motord.clock import format_timestamp
from motord.messages.verdict import Verdict
from motord.pipeline.checkpoint import Checkpoint, CheckpointModel
from motord.pipeline.pipeline import Pipeline
from motord_drivers.errors import InputError
from motord_models.detectors.registry import INDICATORS
from motord_models.dsp.supply_tracker import STEP_S
from motord_models.motor import Motor
from motord_models.results import Fault, Level


def _validate_timestamp(text: str) -> str:
    datetime.fromisoformat(text).astimezone()
    return text


class CaptureContext(CheckpointModel):
    """These fields are a released format."""

    name: str
    time: Annotated[str, AfterValidator(_validate_timestamp)]
    """Of the alarm."""
    fault: str
    level: Level
    motor: Motor
    memory: Checkpoint

    @classmethod
    def from_alarm(
        cls, pipeline: Pipeline, verdict: Verdict, fault: Fault, pretrigger_s: float
    ) -> Self:
        """Describe a capture of `fault` that has `pretrigger_s` of signal before the verdict."""
        checkpoint, motor = pipeline.create_checkpoint(), pipeline.motor
        # The signal must prove the fault again, so only an onset that it does not hold is kept.
        is_older = checkpoint.onset and checkpoint.onset.steps * STEP_S > pretrigger_s - 1
        checkpoint.alarms, checkpoint.set_aside, checkpoint.onset = (
            [],
            None,
            checkpoint.onset if is_older else None,
        )
        description = Motor.model_construct(
            **{key: getattr(motor, key) for key in Motor.model_fields}
        )
        return cls(
            name=verdict.motor,
            time=verdict.time or format_timestamp(),
            fault=fault.type,
            level=fault.level,
            motor=description,
            memory=checkpoint,
        )

    @classmethod
    def from_header(cls, fields: Any) -> Self:
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            key_path = ".".join(map(str, ("capture", *error.errors()[0]["loc"])))
            raise InputError(f"line 1: {key_path}: {error.errors()[0]['msg']}") from None


def needs_full_rate_capture(pipeline: Pipeline, fault: Fault, pretrigger_s: float) -> bool:
    """Whether a short capture at the full rate suits the fault, and not a long one at 1 kHz."""
    spec = INDICATORS.get(fault.evidence[0].name)
    if spec is None or spec.sensor == "vibration" or pipeline.latest is None:
        return True
    results = pipeline.latest.findings[fault.type].results
    is_sudden = any(item.estimate.is_sudden and item.spec.name == spec.name for item in results)
    return is_sudden and all(
        item.value < pretrigger_s / 2 for item in fault.evidence if item.unit == "s"
    )
