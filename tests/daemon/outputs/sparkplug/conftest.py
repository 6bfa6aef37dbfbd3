import os
import shutil

import pytest

from tests.daemon.outputs.sparkplug.host import TEST_DIRECTORY, BrokerHost, TahuCodec


@pytest.fixture(scope="session")
def tahu():
    if not (shutil.which("node") and (TEST_DIRECTORY / "node_modules/sparkplug-payload").is_dir()):
        reason = (
            "no independent Sparkplug decoder; run: npm ci --prefix tests/daemon/outputs/sparkplug"
        )
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    codec = TahuCodec()
    with codec.process:
        yield codec


@pytest.fixture
def host(subscriber, tahu):
    broker_host = BrokerHost(subscriber, tahu)
    yield broker_host
    broker_host.get_messages()  # Also validates the messages that the test did not read.
