"""From samples to findings: features, indicators, ONNX models and training."""

import os

import motord_drivers  # noqa: F401  # Limits BLAS to one thread before NumPy loads.

# onnxruntime uploads usage reports unless this is set before it loads. A plant's must stay home.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
