import re
import subprocess
import tomllib

import pytest

from motord.acquisition.channel_map import create_sources
from motord.config import load_config
from tests.deploy.shipped_brokers import DEPLOY, require_program


@pytest.mark.parametrize("path", sorted(DEPLOY.glob("examples/*.toml")), ids=lambda path: path.name)
def test_example_config_loads_and_creates_sources(path):
    config = load_config(path)
    assert create_sources(config).keys() == config.sources.keys()


def test_commented_out_example_keys_equal_defaults(tmp_path, monkeypatch):
    text = (DEPLOY / "examples/motord.toml").read_text()
    path = tmp_path / "motord.toml"
    monkeypatch.setattr("motord.config.loading.DEFAULT_PATH", path)
    path.write_text(text)
    shipped = load_config(path)
    uncommented, count = re.subn(r"^#(?=\w)", "", text, flags=re.MULTILINE)
    path.write_text(uncommented)
    assert count
    assert load_config(path).model_dump(serialize_as_any=True) == shipped.model_dump(
        serialize_as_any=True
    )


def test_broker_inflight_limit_exceeds_telegraf_batch_size():
    telegraf = tomllib.loads((DEPLOY / "fleet/telegraf.conf").read_text())
    (consumer,), (output,) = telegraf["inputs"]["mqtt_consumer"], telegraf["outputs"]["influxdb_v2"]
    inflight_match = re.search(
        r"max_inflight_messages (\d+)", (DEPLOY / "mosquitto/motord.conf").read_text()
    )
    assert (
        int(inflight_match[1]) >= consumer["max_undelivered_messages"] > output["metric_batch_size"]
    )


def test_deploy_scripts_pass_shellcheck():
    command = [require_program("shellcheck"), *DEPLOY.rglob("*.sh")]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
