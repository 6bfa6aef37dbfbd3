"""The registry of outputs. An output that is not configured is never imported."""

from collections.abc import Callable
from pkgutil import resolve_name

from motord.config import Config
from motord.outputs.base import Output, OutputContext

# Name: (factory path, predicate that enables the output). Outputs are called in this order.
OUTPUTS: dict[str, tuple[str, Callable[[Config], object]]] = {
    "mqtt": ("motord.outputs.mqtt.publisher:create_output", lambda config: True),
    "sparkplug": ("motord.outputs.sparkplug.node:create_output", lambda config: config.sparkplug),
    "modbus": ("motord.outputs.modbus.server:create_output", lambda config: config.modbus),
    "opcua": ("motord.outputs.opcua.server:create_output", lambda config: config.opcua),
    "web": ("motord.outputs.web.server:create_output", lambda config: config.web.enabled),
}


def build_outputs(context: OutputContext) -> dict[str, Output]:
    """Create the enabled outputs, by name, without starting them.

    Raises `InputError` if an output cannot work with `context.config`.
    """
    return {
        name: resolve_name(factory)(context)
        for name, (factory, is_enabled) in OUTPUTS.items()
        if is_enabled(context.config)
    }
