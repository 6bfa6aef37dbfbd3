"""Loads and runs an ONNX model, with the metadata that describes its inputs and outputs."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationError

from motord_drivers.errors import InputError
from motord_drivers.signals import Role

FORMAT_VERSION = 1
METADATA_KEY = "motord"
MAX_MODEL_BYTES = 256 * 2**20
BASE_MODEL_PATH = Path(__file__).with_name("base.onnx")


class ModelInfo(BaseModel, defer_build=True):
    """Stored as JSON under `METADATA_KEY`."""

    format_version: int = FORMAT_VERSION
    name: str
    architecture: str
    front_end: str
    channels: tuple[Role, ...]
    """The required roles. Empty if the model accepts any."""
    classes: tuple[str, ...] = Field(min_length=1)
    details: dict[str, Any] = {}
    """Additional metadata: the `TrainingDomain` of a user's model."""


class OnnxModel:
    """An onnxruntime session that maps a batch of float32 rows to class probabilities."""

    def __init__(self, content: bytes) -> None:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        # One small input at a time: threads and memory pools would cost more than they save.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.enable_cpu_mem_arena = False
        options.log_severity_level = 4
        try:
            self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise InputError("not an ONNX model that this onnxruntime can load") from error
        metadata = self._session.get_modelmeta().custom_metadata_map.get(METADATA_KEY)
        if metadata is None:
            raise InputError("no motord metadata; make the model with `motord train`")
        try:
            self.info = ModelInfo.model_validate_json(metadata)
        except ValidationError as error:
            first_error = error.errors()[0]
            key_path = ".".join(map(str, first_error["loc"]))
            raise InputError(f"invalid metadata key {key_path}: {first_error['msg']}") from error
        if self.info.format_version > FORMAT_VERSION:
            raise InputError(f"model format {self.info.format_version} needs a newer motord")
        healthy = self.info.details.get("healthy", ())
        self.fault_classes = tuple(name for name in self.info.classes if name not in healthy)
        model_input = self._session.get_inputs()[0]
        self.input_shape: tuple[int, ...] = tuple(model_input.shape[1:])
        self._input_name = model_input.name
        self._output_names = [self._session.get_outputs()[0].name]

    def predict_probabilities(self, inputs: NDArray[np.float32]) -> NDArray[np.float32]:
        probabilities: NDArray[np.float32] = self._session.run(
            self._output_names, {self._input_name: inputs}
        )[0]
        return probabilities


def load_model(path: Path) -> OnnxModel:
    """Load the ONNX file at `path`; raise `InputError` if unreadable, too large or invalid."""
    try:
        if path.stat().st_size > MAX_MODEL_BYTES:
            raise InputError(f"a model may be at most {MAX_MODEL_BYTES // 2**20} MB")
        return OnnxModel(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


@cache
def load_base_model() -> OnnxModel:
    """Return the bundled CNN, loaded once and shared by every motor."""
    return load_model(BASE_MODEL_PATH)
