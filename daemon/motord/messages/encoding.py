"""JSON for dataclasses and other types that are not pydantic models."""

from collections.abc import Callable
from functools import cache
from typing import Any

from pydantic import TypeAdapter

get_type_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)
"""Return the `TypeAdapter` of a type, cached because building one is slow."""
