import pytest

from tests.models.training.labelled_recordings import record_motors, write_manifest


@pytest.fixture(scope="session")
def manifest_rows(tmp_path_factory):
    """(path, label, group) rows for recordings of three motors in every condition."""
    return record_motors(tmp_path_factory.mktemp("known"), (1, 2, 3))


@pytest.fixture(scope="session")
def manifest(manifest_rows):
    """The path of a manifest of `manifest_rows`."""
    return write_manifest(manifest_rows[0][0].with_name("known.csv"), manifest_rows)


@pytest.fixture(scope="session")
def holdout_manifest(tmp_path_factory):
    """The path of a manifest of two motors that are not in `manifest`."""
    output_directory = tmp_path_factory.mktemp("new")
    return write_manifest(output_directory / "new.csv", record_motors(output_directory, (4, 5)))


@pytest.fixture
def train_via_cli(motord, tmp_path):
    """A function that runs `motord train` without cross-validation and returns the model's path."""

    def run_train_command(manifest, *options, name="mine"):
        model_path = tmp_path / f"{name}.onnx"
        result = motord("train", manifest, "--out", model_path, "--folds", 0, *options)
        assert result.exit_code == 0, result.output
        return model_path

    return run_train_command
