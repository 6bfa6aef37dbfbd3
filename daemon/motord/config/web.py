"""The `[web]` table of the config."""

from pydantic import Field

from motord_drivers.settings import Settings


class WebSettings(Settings):
    enabled: bool = True
    host: str = Field(default="127.0.0.1", min_length=1)
    """The address to listen on. Any client can read the page, except notes and user names."""
    port: int = Field(default=8787, ge=0, le=65535)
    """0 binds an ephemeral port, which is logged."""
    allowed_hosts: tuple[str, ...] = ()
    """Host header values to accept, in addition to `host`, `localhost` and IP addresses."""
    session_s: int = Field(default=8 * 3600, ge=1, le=30 * 86_400)
    """The lifetime of a login session, in seconds."""
    allow_plaintext_password: bool = False
    """Whether a login is accepted over plain HTTP from another computer."""
