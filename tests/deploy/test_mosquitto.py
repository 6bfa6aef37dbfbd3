"""The plant's broker, started from the files in deploy/mosquitto."""

import ssl

import pytest

from motord.config import MqttSettings
from motord.outputs.mqtt.client import create_client
from tests.broker import wait_until
from tests.deploy.shipped_brokers import PlantBroker, get_password


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    with PlantBroker(tmp_path_factory.mktemp("plant"), ["line-3"]) as broker:
        yield broker


def get_reason_code(plant, directory, user, secret=None, topic=None, host="127.0.0.1"):
    """Return the broker's reason code for the daemon's login, or for a publish to `topic`."""
    settings = {"host": host, "port": plant.port, "ca_file": plant.ca_file}
    if user:
        (directory / "password").write_text(secret or get_password(user))
        settings |= {"username": user, "password_file": directory / "password"}
    client, reason_codes = create_client(MqttSettings(**settings), "test"), []
    client.on_connect = client.on_publish = lambda *arguments: reason_codes.append(arguments[3])
    client.connect(host, plant.port)
    client.loop_start()
    wait_until(lambda: reason_codes)
    # Twice, because the connection must survive a denial.
    for sent_count in (1, 2) if topic else ():
        client.publish(topic, b"", qos=1)
        wait_until(lambda sent_count=sent_count: reason_codes[sent_count:])
    client.disconnect()
    client.loop_stop()
    return reason_codes[-1]


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_certificate_is_valid_for_host_name_and_ip_address(plant, tmp_path, host):
    assert get_reason_code(plant, tmp_path, "line-3", host=host) == "Success"


@pytest.mark.parametrize(("user", "secret"), [(None, None), ("line-3", "wrong"), ("guest", None)])
def test_broker_rejects_invalid_credentials(plant, tmp_path, user, secret):
    assert get_reason_code(plant, tmp_path, user, secret) == "Not authorized"


@pytest.mark.parametrize(
    ("user", "topic", "allowed"),
    [
        ("line-3", "motord/line-3/pump/verdict", True),
        ("line-3", "motord/line-4/pump/verdict", False),
        ("line-3", "spBv1.0/plant/NBIRTH/line-3", True),
        ("line-3", "spBv1.0/plant/DDEATH/line-3/pump", True),
        ("line-3", "spBv1.0/plant/NDEATH/line-4", False),
        ("line-3", "spBv1.0/STATE/scada", False),
        ("scada", "spBv1.0/STATE/scada", True),
        ("scada", "spBv1.0/plant/NCMD/line-3", True),
        ("scada", "motord/line-3/pump/command", True),
        ("scada", "motord/line-3/pump/condition", False),
        ("telegraf", "motord/line-3/pump/verdict", False),
    ],
)
def test_acl_restricts_publish_topics_by_user(plant, tmp_path, user, topic, allowed):
    assert get_reason_code(plant, tmp_path, user, topic=topic).is_failure is not allowed


def test_certificate_renewal_keeps_ca(tmp_path):
    broker = PlantBroker(tmp_path, [])
    ca_certificate = broker.ca_file.read_bytes()
    broker.issue_certificate("broker.example.com")
    assert broker.ca_file.read_bytes() == ca_certificate
    with broker, pytest.raises(ssl.SSLCertVerificationError, match="address mismatch"):
        broker.create_subscriber("scada")
