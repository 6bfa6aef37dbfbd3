"""The training loop, ONNX export, pretraining and fine-tuning."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from motord_models.inference.onnx_model import ModelInfo, OnnxModel
from motord_models.training.architectures import ARCHITECTURES
from motord_models.training.datasets import scaling
from motord_models.training.datasets.manifest import load_examples, read_manifest
from motord_models.training.evaluation.explain import compute_receptive_fields
from motord_models.training.evaluation.validation import train_model
from motord_models.training.learners import dbn, networks
from motord_models.training.learners.learner import TrainingOptions
from motord_models.training.learners.torch_loop import TrainingSchedule, run_training_loop, to_onnx
from motord_models.training.plan import PRETRAINED_PATH
from tests.models.training.labelled_recordings import write_manifest
from tests.signals import THREE_CURRENTS

pytestmark = pytest.mark.slow

INFO = ModelInfo(name="", architecture="", front_end="", channels=(), classes=("",))


def load_architecture_examples(name, manifest):
    """Return the examples of `manifest`, preprocessed for the architecture `name`."""
    clips = read_manifest(manifest)
    return load_examples(clips, ARCHITECTURES[name].choose_preprocessing(clips, THREE_CURRENTS))


def read_weights(path):
    """Return the initializers of the ONNX file at `path`, by name."""
    initializers = onnx.load(path).graph.initializer
    return {item.name: onnx.numpy_helper.to_array(item) for item in initializers}


@pytest.mark.parametrize(
    ("name", "method"), [*((name, None) for name in ARCHITECTURES), ("small-mlp", "whiten")]
)
def test_onnx_export_matches_training_library(name, method, manifest, holdout_manifest):
    architecture = (
        ARCHITECTURES[name].configure_for_table(method) if method else ARCHITECTURES[name]
    )
    training_examples, holdout_inputs = (
        load_architecture_examples(name, manifest),
        load_architecture_examples(name, holdout_manifest).inputs,
    )
    if method:
        training_examples, holdout_inputs = (
            replace(training_examples, inputs=training_examples.inputs[:, :9]),
            holdout_inputs[:, :9],
        )
    trained = train_model(architecture, training_examples, TrainingOptions(epochs=3))
    content, expected = trained.export_onnx(INFO), trained.predict_probabilities(holdout_inputs)
    onnx.checker.check_model(content)
    assert (trained.scaling.rotation is not None) == bool(method)
    assert np.ptp(expected, axis=0).min() > 0.01
    np.testing.assert_allclose(
        OnnxModel(content).predict_probabilities(holdout_inputs), expected, atol=1e-3
    )


@pytest.mark.parametrize("name", ["boosted-tree", "svm", "forest", "tree"])
def test_binary_onnx_export_matches_training_library(name, manifest):
    examples = load_architecture_examples(name, manifest)
    trained = train_model(
        ARCHITECTURES[name], examples[examples.labels != "short_b"], TrainingOptions()
    )
    exported = OnnxModel(trained.export_onnx(INFO)).predict_probabilities(examples.inputs)
    np.testing.assert_allclose(exported, trained.predict_probabilities(examples.inputs), atol=1e-3)


def test_training_loop_stops_early_and_restores_best_epoch():
    network, inputs, losses = nn.Linear(1, 1, bias=False), torch.ones(1, 1), []
    nn.init.zeros_(network.weight)
    # The weight climbs by about 0.1 an epoch towards 5, and overshoots the validation target.
    batches = (inputs, 5 * inputs), (inputs, 0.3 * inputs)
    schedule = TrainingSchedule(early_stopping_epochs=4, learning_rate=0.1)
    assert run_training_loop(network, nn.MSELoss(), *batches, schedule, losses.append) == 3
    assert len(losses) == 7
    assert network.weight.item() == pytest.approx(0.3, abs=0.01)


def test_train_is_deterministic_for_same_seed(train_via_cli, manifest):
    first, repeated, other = (
        train_via_cli(manifest, "--epochs", 1, "--seed", seed).read_bytes() for seed in (1, 1, 2)
    )
    assert first == repeated != other


@pytest.mark.parametrize("gaussian", [True, False])
def test_pretrain_rbm_separates_clusters_without_labels(gaussian):
    torch.manual_seed(0)
    cluster_labels = torch.arange(300) % 3
    data = (torch.rand(3, 60) > 0.5).float()[cluster_labels]
    data = (data - 0.5) * 2 + 0.3 * torch.randn(300, 60) if gaussian else data * 0.9 + 0.05
    hidden = dbn.pretrain_rbm(nn.Linear(60, 8), data, gaussian=gaussian)
    codes = torch.stack([hidden[cluster_labels == cluster].mean(dim=0) for cluster in range(3)])
    assert torch.pdist(codes).min() > 0.9
    assert (hidden - codes[cluster_labels]).norm(dim=1).mean() < 0.2


def test_only_dbn_uses_unlabelled_recordings(train_via_cli, manifest_rows, tmp_path):
    partly_unlabelled = [
        (path, "" if group == "motor3" else label, group) for path, label, group in manifest_rows
    ]
    with_unlabelled, labelled_only = (
        read_weights(
            train_via_cli(
                write_manifest(tmp_path / "m.csv", subset), "--arch", "dbn", "--epochs", 1
            )
        )
        for subset in (partly_unlabelled, manifest_rows[:6])
    )
    assert not np.allclose(with_unlabelled["0.0.weight"], labelled_only["0.0.weight"], atol=1e-3)
    with_unlabelled, labelled_only = (
        read_weights(
            train_via_cli(write_manifest(tmp_path / "m.csv", subset), "--arch", "small-mlp")
        )
        for subset in (partly_unlabelled, manifest_rows[:6])
    )
    np.testing.assert_array_equal(with_unlabelled["0.0.weight"], labelled_only["0.0.weight"])


def test_search_layer_widths_returns_minimum_loss_candidate(manifest, monkeypatch):
    monkeypatch.setattr(dbn, "RBM_STEPS", 5)
    examples, lines = load_architecture_examples("dbn", manifest), []
    examples = replace(examples, inputs=scaling.fit_spectrum_scaling(examples)(examples.inputs))
    best = dbn.search_layer_widths(
        examples, TrainingOptions(epochs=1, generations=3, report=lines.append)
    )
    assert len(lines) > dbn.POPULATION_SIZE
    assert str(best) in min(lines, key=lambda line: float(line.split()[-1]))


def test_fine_tuning_freezes_early_layers(train_via_cli, manifest_rows, tmp_path):
    small_manifest = write_manifest(tmp_path / "few.csv", manifest_rows[:3])
    base, fine_tuned = (
        read_weights(PRETRAINED_PATH),
        read_weights(train_via_cli(small_manifest, "--from", "base", "--epochs", 2)),
    )
    unchanged_names = {
        name for name, array in base.items() if np.array_equal(array, fine_tuned[name])
    }
    assert unchanged_names == {
        f"0.spectra.{n}.{parameter_name}"
        for n in (0, 2, 4, 6)
        for parameter_name in ("weight", "bias")
    }
    assert np.abs(fine_tuned["0.together.0.weight"] - base["0.together.0.weight"]).max() < 0.1


@pytest.mark.parametrize("name", ["cnn", "raw-cnn", "spectrogram-cnn", "mlp", "small-mlp", "dbn"])
def test_every_network_can_be_fine_tuned_to_other_classes(
    name, train_via_cli, manifest, manifest_rows, tmp_path
):
    parent = train_via_cli(manifest, "--arch", name, "--epochs", 1, name="parent")
    two_class_manifest = write_manifest(tmp_path / "few.csv", manifest_rows[:2])
    child = train_via_cli(two_class_manifest, "--from", parent, "--epochs", 1)
    first = next(name for name in read_weights(parent) if name.endswith(".weight"))
    for name in first, "scaling.weight":
        np.testing.assert_array_equal(read_weights(child)[name], read_weights(parent)[name])
    assert OnnxModel(child.read_bytes()).info.classes == ("healthy", "short_a")


def test_receptive_fields_match_gradient_support():
    network = networks.TemporalCnn(1, networks.RAW_LAYERS, 2)
    inputs, gradient_widths = torch.randn(1, 1, 20_000, requires_grad=True), []
    for depth in range(1, 14, 2):
        outputs = network.layers[:depth](inputs)
        (gradient,) = torch.autograd.grad(outputs[0, :, outputs.shape[2] // 2].sum(), inputs)
        indices = gradient.flatten().nonzero()
        gradient_widths.append(int(indices.max() - indices.min()) + 1)
    assert compute_receptive_fields(to_onnx(network, inputs.detach())) == gradient_widths
