import pytest

from tests.broker import Broker, Subscriber


@pytest.fixture
def broker(tmp_path):
    with Broker(tmp_path) as server:
        yield server


@pytest.fixture
def subscriber(broker):
    """An MQTT client that is subscribed to every topic."""
    with Subscriber(broker.port) as client:
        yield client
