"""Detects another daemon that publishes under this node's name, such as one on a cloned host."""

import json
import logging
import math
from collections import deque

from paho.mqtt.client import MQTTMessage

# Three times the period of a status message.
DETECTION_WINDOW_S = 60.0
MIN_RETAINED_STATUS_COUNT = 3

log = logging.getLogger(__name__)


class DuplicateNodeDetector:
    """Detects a foreign instance id in the messages on this node's status topic."""

    def __init__(self, node: str, instance_id: str) -> None:
        self._node, self._instance_id = node, instance_id
        self._last_detection_s = -math.inf
        self._retained_status_times_s: deque[float] = deque(maxlen=MIN_RETAINED_STATUS_COUNT)
        self.has_published = False
        """Whether the broker has accepted the local status since the last foreign retained one."""

    def get_notice(self, now: float) -> str | None:
        """Return a warning if a duplicate was detected within `DETECTION_WINDOW_S`, or None."""
        if now - self._last_detection_s > DETECTION_WINDOW_S:
            return None
        return f"another motord publishes as node {self._node}; set a unique node name on each host"

    def handle_status_message(self, message: MQTTMessage, now: float) -> bool:
        """Record a duplicate node if `message` shows one. Return whether to resend the local
        status.

        Resending overwrites a foreign offline status, or lets the duplicate detect this daemon.
        """
        try:
            status = json.loads(message.payload)
            is_local_instance, is_online = (
                status.get("instance") == self._instance_id,
                status["online"],
            )
        except ValueError, KeyError, AttributeError, RecursionError:
            return False
        if not message.retain and not is_online:
            return (
                not is_local_instance
            )  # The delayed will of a previous run, or a duplicate's shutdown.
        if is_local_instance:
            return False
        if message.retain:
            # A single retained status is from a previous run. But duplicates with one client id
            # evict each other, so they receive the other's status only retained, on every connect.
            if self.has_published:
                self._retained_status_times_s.append(now)
            self.has_published = False
            if (
                len(self._retained_status_times_s) < MIN_RETAINED_STATUS_COUNT
                or now - self._retained_status_times_s[0] > DETECTION_WINDOW_S
            ):
                return False
        is_new_detection, self._last_detection_s = not self.get_notice(now), now
        if is_new_detection:
            log.error("%s. They overwrite each other's condition", self.get_notice(now))
        return is_new_detection
