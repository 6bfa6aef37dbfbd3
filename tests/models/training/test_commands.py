"""`train`, `evaluate` and `compare`, as users call them."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from motord_drivers.files import write_recording
from motord_models.inference.onnx_model import load_model
from motord_models.training.architectures import ARCHITECTURES
from tests.models.training.labelled_recordings import (
    RATE_HZ,
    record_bearings,
    simulate_currents,
    write_manifest,
)
from tests.signals import THREE_CURRENTS

pytestmark = pytest.mark.slow


def parse_json_output(result):
    """Assert that the command succeeded, and return its stdout parsed as JSON."""
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def get_error_message(result):
    """Assert that the command exited with code 2 before training; return its last stderr line."""
    assert result.exit_code == 2, result.output
    assert "epoch" not in result.stderr
    return result.stderr.splitlines()[-1]


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_architecture_trains_evaluates_and_analyzes(
    name, motord, train_via_cli, manifest, holdout_manifest
):
    model = train_via_cli(manifest, "--arch", name, "--epochs", 8)
    info = load_model(model).info
    assert (info.channels, info.classes) == (THREE_CURRENTS, ("healthy", "short_a", "short_b"))
    score = parse_json_output(motord("evaluate", holdout_manifest, "--model", model, "--json"))
    assert (score["count"], score["split"]) == (6, "held out")
    assert score["accuracy"] > 0.8
    result = motord(
        "analyze", holdout_manifest.with_name("short_b4.motord"), "--model", model, "--json"
    )
    verdict = json.loads(result.stdout.splitlines()[-1])
    assert verdict["model"] == "mine"
    assert "short_b" in [fault["type"] for fault in verdict["faults"]]


def test_train_prints_score_and_saves_spectrograms(motord, manifest, tmp_path):
    model_path, image_directory = tmp_path / "m.onnx", tmp_path / "png"
    result = motord(
        "train", manifest, "--arch", "tree", "--out", model_path, "--spectrograms", image_directory
    )
    assert "of 9 recordings; 95% interval" in result.stdout
    assert "Split: by group" in result.stdout
    image_paths = list(image_directory.iterdir())
    assert len(image_paths) == 27
    image = np.asarray(Image.open(image_paths[0]))
    assert 512 - image[:, 0].argmax() == round(50 * 1024 / RATE_HZ)


def test_train_tree_reports_discriminative_frequency(motord, tmp_path):
    rng, time_s = np.random.default_rng(0), np.arange(10_000) / 10_000
    for n in range(16):
        signal = 3 * rng.standard_normal((1, 10_000)) + n % 2 * np.sin(2 * np.pi * 1234 * time_s)
        write_recording(tmp_path / f"{n}.motord", 10_000, ["flux"], [np.float32(signal)])
    manifest = write_manifest(
        tmp_path / "m.csv", [(f"{n}.motord", f"c{n % 2}", n // 2) for n in range(16)]
    )
    result = motord("train", manifest, "--arch", "tree", "--out", tmp_path / "m.onnx", "--folds", 0)
    role, frequency_hz, *_ = result.stdout.splitlines()[1].split()
    assert (role, float(frequency_hz)) == ("flux", pytest.approx(1234, abs=10))


@pytest.mark.parametrize(
    ("modify_rows", "message"),
    [
        (lambda rows: [*rows, ("gone.motord", "healthy", "g")], "line 11: "),
        (lambda rows: rows[::3], "only one class, healthy"),
        (lambda rows: [*rows[:2], *rows[3:6]], "only one recording of class short_b"),
        (lambda rows: [*rows, rows[0]], "listed twice"),
        (lambda rows: [(rows[0][0], "Healthy", "g"), *rows[1:]], "differ only in case"),
        (
            lambda rows: [(p, label, label) for p, label, _ in rows if label != "short_b"],
            "held out",
        ),
        (lambda rows: [(p, "", group) for p, _, group in rows], "no labels"),
    ],
)
def test_train_rejects_invalid_manifest_before_training(
    modify_rows, message, motord, manifest_rows, tmp_path
):
    manifest, model_path = (
        write_manifest(tmp_path / "m.csv", modify_rows(manifest_rows)),
        tmp_path / "m.onnx",
    )
    model_path.write_text("the last model")
    assert message in get_error_message(motord("train", manifest, "--out", model_path))
    assert model_path.read_text() == "the last model"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--out", "no/such/m.onnx"), "cannot write"),
        (("--out", "known.csv"), "must end in .onnx"),
        (("--signals", "ia,flux"), "there is no flux"),
        (("--signals", "iq"), "takes roles"),
        (("--window", 9000), "a window takes 9 s"),
        (("--window", 3), "not 3"),
        (("--healthy", "fine"), "no class 'fine'"),
        (("--from", "base", "--arch", "svm"), "is a cnn"),
        (("--from", "gone.onnx"), "No such file"),
        (("--search", 2), "dbn"),
    ],
)
def test_train_rejects_invalid_option(options, message, motord, manifest, tmp_path):
    assert message in get_error_message(
        motord("train", manifest, "--out", tmp_path / "m.onnx", *options)
    )


def test_train_rejects_recording_of_stopped_motor(motord, manifest_rows, tmp_path):
    write_recording(
        tmp_path / "off.motord", RATE_HZ, THREE_CURRENTS, [0 * simulate_currents("healthy")]
    )
    manifest = write_manifest(tmp_path / "m.csv", [*manifest_rows, ("off.motord", "healthy", "g")])
    message = get_error_message(motord("train", manifest, "--out", tmp_path / "m.onnx"))
    assert "off.motord: no window shows a running motor" in message


def test_train_builds_same_model_from_spreadsheet_export(train_via_cli, manifest_rows, tmp_path):
    (tmp_path / "data").mkdir()
    lines = ["Label;Path;Group"]
    for path, label, group in manifest_rows:
        shutil.copy(path, tmp_path / "data")
        lines.append(f"{label} ;data\\{path.name};{group}")
    (saved := tmp_path / "saved.csv").write_text("\r\n".join([*lines, ";;"]), "utf-8-sig")
    unlabelled = write_manifest(
        tmp_path / "own.csv", [row[::2] for row in manifest_rows], "path,group"
    )
    manifests = saved, unlabelled, write_manifest(tmp_path / "plain.csv", manifest_rows)
    assert (
        len({train_via_cli(manifest, "--arch", "svm").read_bytes() for manifest in manifests}) == 1
    )


def test_evaluate_uses_only_configured_time_range(motord, train_via_cli, manifest, tmp_path):
    signal = np.hstack([simulate_currents("healthy"), simulate_currents("short_a")])
    write_recording(tmp_path / "both.motord", RATE_HZ, THREE_CURRENTS, [signal])
    parts = [("both.motord", "healthy", "", 2), ("both.motord", "short_a", 2, "")]
    test = write_manifest(tmp_path / "m.csv", parts, "path,label,start_s,end_s")
    score = parse_json_output(
        motord("evaluate", test, "--model", train_via_cli(manifest, "--arch", "svm"), "--json")
    )
    assert (score["count"], score["window_accuracy"]) == (2, 1)


def test_evaluate_reports_overlap_with_training_data(
    motord, train_via_cli, manifest_rows, holdout_manifest, tmp_path
):
    two_class_manifest = write_manifest(
        tmp_path / "two.csv", [row for row in manifest_rows[:6] if row[1] != "short_b"]
    )
    model = train_via_cli(two_class_manifest, "--arch", "svm")
    assert (
        "trained on 4 of these" in motord("evaluate", two_class_manifest, "--model", model).stdout
    )
    regrouped = write_manifest(
        tmp_path / "m.csv", [(*row[:2], "motor1") for row in manifest_rows[6:]]
    )
    score = parse_json_output(motord("evaluate", regrouped, "--model", model, "--json"))
    assert "optimistic" in score["split"]
    assert (score["correct"], score["classes"]["short_b"]["recall"]) == (2, 0)


def test_evaluate_requires_sample_rate_for_current_but_not_vibration(motord, tmp_path):
    rng = np.random.default_rng(0)
    for n in range(4):
        np.save(tmp_path / f"{n}.npy", rng.standard_normal(9000) ** (1 + 2 * (n % 2)))
    for role in "vibration", "ia":
        entries = [(f"{n}.npy", f"c{n % 2}", role) for n in range(4)]
        write_manifest(tmp_path / f"{role}.csv", entries, "path,label,channels")
    score = parse_json_output(
        motord("evaluate", tmp_path / "vibration.csv", "--arch", "svm", "--json")
    )
    assert (score["accuracy"], score["split"]) == (1, "by recording")
    assert "sample rate" in get_error_message(
        motord("evaluate", tmp_path / "ia.csv", "--arch", "svm")
    )


def test_compare_skips_incompatible_architecture(motord, tmp_path):
    rows = record_bearings(tmp_path, (1, 2))
    manifest = write_manifest(tmp_path / "m.csv", rows, "path,label,group,rpm")
    result = motord("compare", manifest, "--arch", "cnn", "--arch", "svm", "--window", 2048)
    assert "cnn is left out" in result.stderr
    assert result.stdout.splitlines()[3].split()[:2] == ["svm", "100.0%"]


def test_compare_accepts_feature_table(motord, tmp_path):
    rng = np.random.default_rng(0)
    rows = [
        (n, f"p{n // 5}", "note", n % 2 + rng.normal(0, 0.1), n % 2, rng.normal(), f"c{n % 2}")
        for n in range(60)
    ]
    rows[7] = (*rows[7][:3], "", *rows[7][4:])
    table = write_manifest(tmp_path / "t.csv", rows, "id,person,text,useful,leak,noise,kind")
    options = "--label", "kind", "--folds", 2, "--epochs", 10, "--json"
    result = motord("compare", table, *options, "--group", "person", "--drop", "leak")
    scores = parse_json_output(result)
    assert scores.keys() == {name for name in ARCHITECTURES if "cnn" not in name}
    assert {(s["count"], s["split"]) for s in scores.values()} == {(59, "by group")}
    assert min(score["accuracy"] for score in scores.values()) > 0.9
    assert all(
        fragment in result.stderr for fragment in ("Column id", "Column text", "first line 9")
    )
    uninformative_scores = parse_json_output(
        motord("compare", table, *options, "--drop", "leak,useful", "--arch", "tree")
    )
    assert uninformative_scores["tree"]["accuracy"] < 0.7
    assert "optimistic" in uninformative_scores["tree"]["split"]
    assert "--label" in get_error_message(motord("compare", table))


def test_cnn_classifies_real_inter_turn_severity_in_holdout_repetition(motord, data):
    manifest = data / "turn-faults" / "cropped.csv"
    score = parse_json_output(motord("evaluate", manifest, "--arch", "cnn", "--json"))
    assert score["count"] == 39
    assert score["accuracy"] > 0.795  # What the data's authors report.
