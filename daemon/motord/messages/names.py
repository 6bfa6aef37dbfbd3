"""Validated config names, each of which becomes one level of an MQTT topic."""

from typing import Annotated

from pydantic import AfterValidator

from motord.text import is_valid_topic_level

MAX_NAME_CHARS = 100


def _validate_topic_level(name: str) -> str:
    if not 0 < len(name) <= MAX_NAME_CHARS:
        raise ValueError(f"a name must have 1 to {MAX_NAME_CHARS} characters, not {len(name)}")
    if not is_valid_topic_level(name):
        raise ValueError("the name would break an MQTT topic: use printable text without / + or #")
    return name


Name = Annotated[str, AfterValidator(_validate_topic_level)]


def _validate_client_id(text: str) -> str:
    if not (0 < len(text) <= 2 * MAX_NAME_CHARS and text.isprintable()):
        raise ValueError(
            f"a client id must have 1 to {2 * MAX_NAME_CHARS} printable characters, not {text!r}"
        )
    return text


ClientId = Annotated[str, AfterValidator(_validate_client_id)]
