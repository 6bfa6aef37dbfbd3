"""A model of each front end, as the first release trained it."""

import json
from itertools import product

import numpy as np
import pytest

from motord_drivers.files import write_recording
from motord_models.inference.onnx_model import load_model
from motord_models.inference.preprocessing import PreprocessingConfig
from tests.released import signals
from tests.released.scenario_0_1_0 import FIXTURE_DIRECTORY, parse_json_lines

RELEASED = json.loads((FIXTURE_DIRECTORY / "models.json").read_text())

CASES = list(product(RELEASED, signals.CLASSES))


@pytest.mark.parametrize(("front_end", "label"), CASES)
def test_model_predicts_released_probabilities(front_end, label):
    model = load_model(FIXTURE_DIRECTORY / f"{front_end}.onnx")
    assert (model.info.front_end, model.info.channels) == (front_end, signals.CURRENTS)
    preprocessing = PreprocessingConfig(**model.info.details["recipe"])
    window = signals.generate_class_signal(label)[
        :, : preprocessing.compute_window_length(signals.RATE_HZ)
    ]
    (probabilities,) = model.predict_probabilities(
        preprocessing.compute_model_input(window, signals.RATE_HZ)[None]
    )
    by_class = dict(zip(model.info.classes, probabilities, strict=True))
    assert by_class == pytest.approx(RELEASED[front_end][label]["chances"], abs=2e-3)


@pytest.mark.parametrize(("front_end", "label"), CASES)
def test_analyze_raises_released_classes(motord, tmp_path, front_end, label):
    path = tmp_path / "motor.motord"
    write_recording(path, signals.RATE_HZ, signals.CURRENTS, [signals.generate_class_signal(label)])
    result = motord("analyze", path, "--model", FIXTURE_DIRECTORY / f"{front_end}.onnx", "--json")
    assert result.exit_code == 0, result.output
    faults = parse_json_lines(result.stdout)[-1]["faults"]
    raised = {f["type"]: f["confidence"] for f in faults if f["type"] in signals.CLASSES}
    assert raised == pytest.approx(RELEASED[front_end][label]["faults"], abs=5e-3)


def test_analyze_classifies_with_format_1_model(motord, tmp_path):
    def analyze_class(label):
        with np.load(FIXTURE_DIRECTORY / "format-1-currents.npz") as currents:
            write_recording(
                path := tmp_path / "m.motord", 1000, signals.CURRENTS, [currents[label]]
            )
        model = FIXTURE_DIRECTORY / "format-1.onnx"
        return parse_json_lines(motord("analyze", path, "--model", model, "--json").stdout)

    assert analyze_class("healthy")[-1]["condition"] == "healthy"
    assert "short_b" in {
        fault["type"] for verdict in analyze_class("short_b") for fault in verdict["faults"]
    }
