"""The TOML config: `schema` defines its keys, and `loading` reads it."""

from motord.config.channels import ChannelSettings
from motord.config.loading import DEFAULT_PATH, config_option, load_config
from motord.config.motors import MotorDescription, MotorSettings
from motord.config.schema import Config, MqttSettings

__all__ = [
    "DEFAULT_PATH",
    "ChannelSettings",
    "Config",
    "MotorDescription",
    "MotorSettings",
    "MqttSettings",
    "config_option",
    "load_config",
]
