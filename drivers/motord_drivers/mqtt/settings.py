"""The `[sources.NAME]` table of an `mqtt` source."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field, field_validator

from motord_drivers.context import (
    DEFAULT_CONTEXT,
    ContextSourceSettings,
    SourceContext,
    check_channel_numbers,
)
from motord_drivers.source import Source


class MqttSourceSettings(ContextSourceSettings):
    type: Literal["mqtt"] = "mqtt"
    topic: str = Field(min_length=1, max_length=1000)
    client_id: str | None = Field(default=None, min_length=1, max_length=128)
    """Needed only if the broker's policy rejects a random client id."""

    @field_validator("topic")
    @classmethod
    def _validate_topic(cls, topic: str) -> str:
        if "+" in topic or "#" in topic or topic.startswith("$share/"):
            raise ValueError(
                f"{topic!r} is a wildcard or shared subscription: give the topic of one publisher"
            )
        if not topic.isprintable():
            raise ValueError(f"{topic!r} has a control character")
        return topic

    def create_source(
        self, channels: Sequence[int], context: SourceContext = DEFAULT_CONTEXT
    ) -> Source:
        from motord_drivers.mqtt.subscription import MqttSource

        check_channel_numbers(channels)
        return MqttSource(self.topic, self.client_id, channels, context)
