import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch

from motord_drivers.errors import InputError
from motord_models.inference.modulation_features import BINS, ROWS, SCALARS, SIZE
from motord_models.inference.onnx_model import (
    BASE_MODEL_PATH,
    OnnxModel,
    load_base_model,
    load_model,
)
from motord_models.training import base
from motord_models.training.learners.torch_loop import serialize_with_metadata
from motord_models.training.network import SpectralCnn


def test_base_model_has_seven_gelu_convolutions_and_is_under_one_megabyte():
    operators = [node.op_type for node in onnx.load(BASE_MODEL_PATH).graph.node]
    assert (operators.count("Conv"), operators.count("Gelu")) == (7, 7)
    assert BASE_MODEL_PATH.stat().st_size < 1e6


@pytest.mark.slow
def test_base_model_output_matches_pytorch():
    weights = {
        tensor.name.removeprefix("0."): torch.tensor(onnx.numpy_helper.to_array(tensor))
        for tensor in onnx.load(BASE_MODEL_PATH).graph.initializer
    }
    network = SpectralCnn(len(load_base_model().info.classes), ROWS, BINS, SCALARS)
    network.eval().load_state_dict(weights)
    inputs = np.concatenate([base.run_episode(7, number) for number in range(10)])[:, :SIZE].copy()
    expected = network(torch.from_numpy(inputs)).sigmoid().detach().numpy()
    assert expected.max() > 0.9
    np.testing.assert_allclose(load_base_model().predict_probabilities(inputs), expected, atol=1e-5)


@pytest.mark.slow
def test_train_base_model_is_deterministic():
    def build_model():
        return base.train_base_model(
            [base.run_episode(3, number) for number in range(30)], 1, seed=3
        )

    assert build_model() == build_model()


def test_telemetry_is_disabled_before_onnxruntime_import():
    code = (
        "import os, sys, motord_models\n"
        "print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], env={}, text=True) == "1 False\n"


def test_load_model_rejects_invalid_or_missing_file(tmp_path):
    (path := tmp_path / "m.onnx").write_text("hello")
    with pytest.raises(InputError, match=r"m\.onnx: not an ONNX model"):
        load_model(path)
    with pytest.raises(InputError, match="No such file"):
        load_model(tmp_path / "absent.onnx")


def test_model_rejects_missing_metadata_and_newer_format():
    graph = onnx.load(BASE_MODEL_PATH)
    with pytest.raises(InputError, match="needs a newer motord"):
        OnnxModel(
            serialize_with_metadata(
                graph, load_base_model().info.model_copy(update={"format_version": 2})
            )
        )
    del graph.metadata_props[:]
    with pytest.raises(InputError, match="no motord metadata"):
        OnnxModel(graph.SerializeToString())
