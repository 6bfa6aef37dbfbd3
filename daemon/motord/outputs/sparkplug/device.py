"""The per-motor state that persists across Sparkplug sessions."""

from motord.outputs.sparkplug.tags import MotorTags


class SparkplugDevice:
    def __init__(self, name: str, tags: MotorTags) -> None:
        self.name = name
        """The Sparkplug device id."""
        self.tags = tags
        self.latest_sample = tags.initial_sample
