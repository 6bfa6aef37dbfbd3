"""Connects a source to the broker, with the login of `[mqtt]`."""

from paho.mqtt.client import Client, MQTTv5
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from motord.config import MqttSettings
from motord.outputs.mqtt.client import (
    create_client,
    describe_connection_failure,
    negotiate_protocol,
)
from motord_drivers.errors import SourceError

# The broker drops a larger packet silently, so this is well above the limit that a source reports.
MAX_PACKET_BYTES = 16 * 2**20


def connect_client(settings: MqttSettings, client_id: str) -> Client:
    """Return a client that has sent CONNECT. The caller runs its network loop."""
    try:
        # A probe with `mqtt.client_id` would disconnect the client that publishes the verdicts.
        settings = negotiate_protocol(settings.model_copy(update={"client_id": client_id}))
        client, properties = create_client(settings, client_id), None
        if client.protocol == MQTTv5:
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.MaximumPacketSize = MAX_PACKET_BYTES
        client.connect(*settings.address, settings.keepalive_s, properties=properties)
    except OSError as error:
        host, port = settings.address
        raise SourceError(f"broker {host}:{port}: {describe_connection_failure(error)}") from error
    return client
