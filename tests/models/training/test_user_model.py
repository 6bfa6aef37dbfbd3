"""A user's model in the pipeline."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from motord.cli.main import main
from motord.pipeline.offline import Analysis
from motord.pipeline.pipeline import Pipeline
from motord_drivers.errors import InputError
from motord_drivers.source import Block, Stream
from motord_models.inference.onnx_model import OnnxModel, load_model
from motord_models.motor import Motor
from tests.daemon.daemon_process import create_config_table, create_motor_table, write_config
from tests.models.training.labelled_recordings import (
    RATE_HZ,
    record_bearings,
    simulate_currents,
    write_manifest,
)
from tests.signals import (
    THREE_CURRENTS,
    collect_fault_types,
    create_simulation_config,
    diagnose_signal,
    simulate_signal,
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def model_path(manifest, tmp_path_factory):
    output_path = tmp_path_factory.mktemp("model") / "shorts.onnx"
    CliRunner().invoke(main, ["train", str(manifest), "--out", str(output_path), "--folds", "0"])
    return output_path


@pytest.fixture(scope="module")
def model(model_path):
    return load_model(model_path)


def diagnose_with_model(signal, model, rate_hz=RATE_HZ, roles=THREE_CURRENTS):
    """Return the verdicts for `signal`, with the custom `model` and no nameplate."""
    return diagnose_signal(signal, rate_hz, Motor(), roles, model=model)


def test_fault_class_raises_warning_with_feature_evidence(model):
    verdicts = diagnose_with_model(simulate_currents("short_a", seconds=6), model)
    fault = next(fault for fault in verdicts[-2].faults if fault.type == "short_a")
    assert (fault.level, verdicts[-2].model) == ("warning", "shorts")
    assert fault.confidence > 0.9
    evidence = {item.name: item for item in fault.evidence}
    assert {"model_probability", "current_negative_sequence"} <= evidence.keys()
    assert all(item.value >= item.limit for item in fault.evidence)


def test_healthy_class_raises_no_warning(model):
    verdicts = diagnose_with_model(simulate_currents("healthy", seconds=6), model)
    assert {verdict.condition for verdict in verdicts} == {"healthy"}
    assert "short_a" not in verdicts[-1].not_assessed


def test_healthy_option_marks_class_as_healthy(train_via_cli, manifest):
    model = load_model(train_via_cli(manifest, "--arch", "svm", "--healthy", "short_a"))
    assert model.fault_classes == ("short_b",)
    assert "short_a" not in collect_fault_types(
        diagnose_with_model(simulate_currents("short_a"), model)
    )


def test_model_tolerates_extra_channels_reordering_and_higher_rate(model):
    roles = "flux", "ic", "ia", "ib"
    simulation_config = create_simulation_config(
        {"type": "stator_turn", "severity": 0.15, "location": "B"}, rate_hz=9000
    )
    assert "short_b" in collect_fault_types(
        diagnose_with_model(simulate_signal(simulation_config, 2, roles), model, 9000, roles)
    )


def test_fault_class_is_replaced_by_next_class_and_clears_after_repair(model):
    stages = (("short_a", 5), ("short_b", 6), ("healthy", 14))
    verdicts = diagnose_with_model(
        np.hstack([simulate_currents(label, seconds=s) for label, s in stages]), model
    )
    classes_by_time = {
        v.offset_s: collect_fault_types([v]) & {"short_a", "short_b"} for v in verdicts
    }
    assert (classes_by_time[5], classes_by_time[11], classes_by_time[25]) == (
        {"short_a"},
        {"short_b"},
        set(),
    )


@pytest.mark.parametrize(
    ("settings", "feature_name"),
    [({"supply_hz": 30}, "current_frequency"), ({"rated_amps": 60}, "current_level")],
)
def test_out_of_distribution_signal_is_unknown(settings, feature_name, model):
    verdict = diagnose_with_model(simulate_currents("healthy", **settings), model)[-1]
    assert (verdict.condition, verdict.faults) == ("unknown", ())
    assert f"unlike the model's training data: {feature_name}" in verdict.not_assessed["short_a"]


@pytest.mark.parametrize("supply_hz", [30, 50])
def test_phase_loss_detection_is_unchanged_by_custom_model(supply_hz, model):
    simulation_config = create_simulation_config(
        {"type": "phase_loss", "start_s": 2}, rate_hz=RATE_HZ, supply_hz=supply_hz
    )
    without_model, with_model = (
        [
            (v.offset_s, v.faults)
            for v in diagnose_with_model(simulate_signal(simulation_config, 4), candidate)
            if v.faults
        ]
        for candidate in (None, model)
    )
    assert without_model
    assert [(s, faults[:1]) for s, faults in with_model] == without_model


def test_class_with_built_in_fault_name_cannot_suppress_alarm(
    train_via_cli, manifest_rows, tmp_path
):
    # This model is trained with labels that say a short in phase A is healthy.
    names = {"healthy": "stator_turn", "short_a": "healthy"}
    mislabelled_rows = [
        (path, names[label], group) for path, label, group in manifest_rows if label in names
    ]
    model = load_model(
        train_via_cli(write_manifest(tmp_path / "m.csv", mislabelled_rows), "--arch", "svm")
    )
    simulation_config = create_simulation_config(
        {"type": "stator_turn", "severity": 0.15, "start_s": 2}, rate_hz=RATE_HZ
    )
    fault = diagnose_with_model(simulate_signal(simulation_config, 20), model)[-1].faults[0]
    assert (fault.type, fault.level) == ("stator_turn", "alarm")


@pytest.mark.parametrize("gains", [(0, 0, 0), (1, 0, 1), (1, np.nan, 1)])
def test_stopped_motor_or_failed_sensor_is_unknown(gains, model):
    verdict = diagnose_with_model(simulate_currents("healthy") * np.array(gains)[:, None], model)[
        -1
    ]
    assert (verdict.condition, verdict.faults) == ("unknown", ())
    assert "short_a" in verdict.not_assessed


def test_model_is_skipped_after_gap_and_during_load_shedding(model):
    pipeline = Pipeline("m", Motor(), {"daq": THREE_CURRENTS}, model=model)
    pipeline.connect_source("daq", Stream(RATE_HZ))
    signal = simulate_currents("healthy", seconds=4)
    assert "short_a" not in pipeline.push_block("daq", Block(0, signal[:, :1400]))[-1].not_assessed
    after_gap = pipeline.push_block("daq", Block(1500, signal[:, 1500:2100]))[-1]
    assert "needs 1 s" in after_gap.not_assessed["short_a"]
    pipeline.shed = True
    assert (
        "overloaded"
        in pipeline.push_block("daq", Block(2100, signal[:, 2100:]))[-1].not_assessed["short_a"]
    )


@pytest.mark.parametrize("name", ["cnn", "dbn", "small-mlp"])
def test_model_classifies_vibration_that_built_in_detectors_cannot_assess(
    name, train_via_cli, tmp_path
):
    rows = record_bearings(tmp_path, (1, 2, 3))
    manifest = write_manifest(tmp_path / "m.csv", rows, "path,label,group,rpm")
    model = load_model(train_via_cli(manifest, "--arch", name, "--epochs", 8))
    good, worn = (
        simulate_signal(create_simulation_config(*faults, rate_hz=8000, seed=2), 6, ["vibration"])[
            :, -16_000:
        ]
        for faults in ((), ({"type": "bearing"},))
    )
    white_noise = np.random.default_rng(0).normal(0, 0.001, good.shape)
    cases = (good, None), (good, model), (worn, model), (white_noise, model)
    conditions = [diagnose_with_model(*case, 8000, ["vibration"])[-1].condition for case in cases]
    assert conditions == ["unknown", "healthy", "warning", "unknown"]


def test_restore_drops_alarms_of_replaced_model(model):
    analysis = Analysis("m", Motor(), THREE_CURRENTS, RATE_HZ, model=model)
    list(analysis.iter_verdicts([simulate_currents("short_a")]))
    for successor in model, None:
        checkpoint = analysis.pipeline.create_checkpoint()
        restored = Pipeline(
            "m", Motor(), {"daq": THREE_CURRENTS}, model=successor, checkpoint=checkpoint
        )
        alarm_types = {alarm.fault.type for alarm in restored.create_checkpoint().alarms}
        assert ("short_a" in alarm_types) == (successor is model)


@pytest.mark.parametrize(
    ("roles", "rate_hz", "message"),
    [
        ({"daq": ("ia", "flux")}, 1000, "there is no ib, ic"),
        ({"daq": ("ia", "ib"), "scope": ("ic",)}, 1000, "different sources"),
        ({"daq": THREE_CURRENTS}, 600, "needs 1000 samples a second"),
    ],
)
def test_pipeline_rejects_incompatible_channels_or_rate(roles, rate_hz, message, model):
    with pytest.raises(InputError, match=message):
        Pipeline("m", Motor(), roles, model=model).connect_source("daq", Stream(rate_hz))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"envelope-1"', '"wavelet-9"', "no front end 'wavelet-9'"),
        ('"envelope-1"', '"raw-1"', "takes inputs shaped"),
        ('"format_version":1', '"format_version":9', "newer motord"),
        ('"classes":[', '"classes":["extra",', "classes"),
        ('"samples":1000', '"samples":0', "recipe.samples"),
        ('"ic"],"classes"', '"flux"],"classes"', "metadata says ia, ib, flux"),
        ('"low":[', '"low":[0,', "ranges"),
    ],
)
def test_pipeline_rejects_inconsistent_model_metadata(old, new, message, model_path):
    changed = onnx.load(model_path)
    changed.metadata_props[0].value = changed.metadata_props[0].value.replace(old, new)
    with pytest.raises(InputError, match=message):
        Pipeline(
            "m", Motor(), {"daq": THREE_CURRENTS}, model=OnnxModel(changed.SerializeToString())
        )


def test_check_reports_missing_model_channels(motord, model_path, tmp_path):
    table = create_config_table(
        motors={"pump": create_motor_table(channels=(0,), model=model_path)}
    )
    result = motord("check", "-c", write_config(tmp_path / "m.toml", table), "--config-only")
    assert result.exit_code == 2
    assert "motors.pump: model" in result.stderr
    assert "there is no ib, ic" in result.stderr


def test_inference_imports_no_training_library(model_path, manifest_rows):
    script = (
        "import json, sys; from motord.cli.main import main; main(standalone_mode=False); "
        "print(json.dumps(list(sys.modules)))"
    )
    command = [sys.executable, "-c", script, "analyze", manifest_rows[1][0], "--model", model_path]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "WARNING short_a" in output
    assert not {"torch", "sklearn", "onnx", "scipy.signal"} & set(
        json.loads(output.splitlines()[-1])
    )
