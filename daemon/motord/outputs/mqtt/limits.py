"""Broker limits: those advertised in CONNACK, and a rate limit that is found adaptively."""

import math
from dataclasses import dataclass
from typing import Self

from paho.mqtt.properties import Properties

# paho's default, which brokers that advertise no limit accept.
MAX_INFLIGHT_MESSAGES = 20
MIN_RATE_PER_S = 5.0
RECOVERY_FACTOR_PER_S = 1.02


@dataclass(frozen=True, slots=True)
class BrokerLimits:
    """The limits advertised in an MQTT 5 CONNACK. paho does not enforce any of them."""

    max_inflight: int = MAX_INFLIGHT_MESSAGES
    max_packet_bytes: float = math.inf
    qos: int = 1
    can_retain: bool = True

    @classmethod
    def from_connack(cls, connack: Properties | None) -> Self:
        return cls(
            min(MAX_INFLIGHT_MESSAGES, getattr(connack, "ReceiveMaximum", MAX_INFLIGHT_MESSAGES)),
            getattr(connack, "MaximumPacketSize", math.inf),
            min(1, getattr(connack, "MaximumQoS", 1)),
            bool(getattr(connack, "RetainAvailable", True)),
        )


def compute_header_bytes(topic: str) -> int:
    """Return the maximum size in bytes of a PUBLISH to `topic`, without payload or properties."""
    return 4 + 2 + len(topic.encode()) + 2 + 1


class AdaptiveRateLimiter:
    """A token bucket that is unlimited until the broker throttles.

    Throttling halves the rate, which then grows by `RECOVERY_FACTOR_PER_S` each second.
    """

    def __init__(self, nominal_rate_per_s: float) -> None:
        self.rate_per_s = math.inf
        self._nominal_rate_per_s = nominal_rate_per_s
        self._tokens: float = 0.0
        self._last_refill_s = self._last_reduction_s = self._window_start_s = 0.0
        self._window_count = self._peak_window_count = 0

    def can_send(self, now: float) -> bool:
        """Refill the bucket up to `now` (monotonic seconds), and return whether it has a token."""
        if self.rate_per_s == math.inf:
            return True
        # Credit at most 1 s per call, or an outage would undo the rate reduction.
        elapsed_s, self._last_refill_s = min(1.0, now - self._last_refill_s), now
        self.rate_per_s *= math.pow(RECOVERY_FACTOR_PER_S, elapsed_s)
        self._tokens = min(self._tokens + elapsed_s * self.rate_per_s, 1 + self.rate_per_s / 4)
        if self.rate_per_s > 2 * self._get_peak_rate():
            self.rate_per_s = math.inf
        return self._tokens >= 1

    def record_send(self, now: float) -> None:
        """Consume one token, and update the peak count of messages per second."""
        if now - self._window_start_s >= 1:
            self._window_start_s, self._window_count = now, 0
        self._window_count += 1
        self._peak_window_count = max(self._peak_window_count, self._window_count)
        self._tokens = max(0.0, self._tokens - 1)

    def halve_rate(self, now: float) -> None:
        """Halve the rate, at most once per second, so that one burst of rejections counts once."""
        if self.rate_per_s == math.inf or now - self._last_reduction_s >= 1:
            self.rate_per_s = max(MIN_RATE_PER_S, min(self.rate_per_s, self._get_peak_rate()) / 2)
            self._tokens, self._last_refill_s, self._last_reduction_s = 1.0, now, now

    def _get_peak_rate(self) -> float:
        """Return the larger of the nominal and the peak observed rate, in messages per second."""
        return max(self._nominal_rate_per_s, self._peak_window_count)
