import logging

import pytest

from tests.daemon.daemon_process import create_config_table, write_config


@pytest.fixture
def run_command(tmp_path, motord, caplog):
    """A function that runs a CLI command against the service in `tmp_path`. Logs go to `caplog`."""
    caplog.set_level(logging.INFO, "motord")
    config = write_config(tmp_path / "motord.toml", create_config_table())
    return lambda *arguments: motord(*arguments, "-c", config)
