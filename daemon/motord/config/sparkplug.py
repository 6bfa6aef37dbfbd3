"""The `[sparkplug]` table. Importing this does not load protobuf."""

from pydantic import Field

from motord.messages.names import ClientId, Name
from motord_drivers.settings import Settings


class SparkplugSettings(Settings):
    group: Name = "motord"
    # While the primary host is offline, the node sends no NBIRTH and buffers its verdicts.
    primary_host: Name | None = None
    # Replay buffer capacity over all motors. The oldest routine verdicts are dropped first.
    history_verdicts: int = Field(default=20_000, ge=0, le=1_000_000)
    client_id: ClientId | None = None
