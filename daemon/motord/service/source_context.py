"""What a source needs from the daemon: a broker connection, and the files already processed."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from motord.config import MqttSettings
from motord_drivers.context import SourceContext
from motord_models.dsp.framing import describe_rate_error

if TYPE_CHECKING:
    from paho.mqtt.client import Client


def create_source_context(
    settings: MqttSettings, processed_files: Mapping[str, str] | None = None
) -> SourceContext:
    def connect_broker(client_id: str) -> Client:
        # An output's package is imported only by a config that uses it.
        from motord.outputs.mqtt.source_client import connect_client

        return connect_client(settings, client_id)

    return SourceContext(connect_broker, processed_files, describe_rate_error)
