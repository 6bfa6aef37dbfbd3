"""The `[opcua]` table. Importing this does not load asyncua."""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from motord.config.host import Host, is_loopback_host
from motord_drivers.settings import Settings


class OpcUaSettings(Settings):
    host: Host = "127.0.0.1"
    """The address to listen on."""
    port: int = Field(default=4840, ge=1, le=65535)
    trusted_dir: Path | None = None
    """The directory of trusted client certificates. By default it is in the state directory."""
    cert_file: Path | None = None
    """The server's certificate. By default a self-signed one is created."""
    key_file: Path | None = None

    @property
    def is_secure(self) -> bool:
        """Whether a session requires signing, encryption and a trusted client certificate."""
        return bool(self.trusted_dir or self.cert_file) or not is_loopback_host(self.host)

    @model_validator(mode="after")
    def _validate_key_pair(self) -> Self:
        if bool(self.cert_file) != bool(self.key_file):
            raise ValueError("give both cert_file and key_file, or neither")
        return self
