"""A host's name or address in the config."""

import ipaddress
import re
from typing import Annotated

from pydantic import AfterValidator


def _validate_host(host: str) -> str:
    if not re.fullmatch(r"([\w-]{1,63}(\.|$))+|[\da-fA-F.]*:[\da-fA-F.]*:[\w:.%]*", host):
        raise ValueError(
            f"must be a host name or address alone, without a scheme or port, not {host[:80]!r}"
        )
    return host


def is_loopback_host(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback address."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


Host = Annotated[str, AfterValidator(_validate_host)]
