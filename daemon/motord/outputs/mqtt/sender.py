"""Tracks each message until its delivery is confirmed, and avoids head-of-line blocking.

A broker may reject a message with a reason code, by disconnecting, by not acknowledging it or,
under MQTT 3.1.1, by acknowledging and discarding it. In each case its topic is blocked and the
message is retried separately.
"""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

from paho.mqtt.client import MQTTMessage
from paho.mqtt.reasoncodes import ReasonCode

from motord.outputs.mqtt.connection import BrokerSession
from motord.outputs.mqtt.limits import AdaptiveRateLimiter, compute_header_bytes
from motord.outputs.mqtt.payload_truncation import truncate_payload
from motord.store.outbox import OutboxRow

ACK_TIMEOUT_S = 10.0
ECHO_TIMEOUT_S = 5.0
MIN_RETRY_DELAY_S = 5.0
# The backoff limit. Every retry of a topic on which the broker disconnects causes a reconnect.
MAX_RETRY_DELAY_S = 300.0
# A rejection without a reason code may be a coincidence, so it counts only when it repeats.
MAX_FAILURE_COUNT = 3
ESTIMATED_LIMIT_TTL_S = 3600.0
NOTICE_TTL_S = 60.0
# Maximum unacknowledged messages passed to paho, which applies its own lower in-flight limit.
MAX_WINDOW_SIZE = 100

log = logging.getLogger(__name__)


class RejectionType(Enum):
    DENIED = "access denied"
    DISCONNECTED = "connection closed by the broker"
    UNACKNOWLEDGED = "no acknowledgement"
    DISCARDED = "acknowledged but discarded"


@dataclass(frozen=True, slots=True)
class OutgoingMessage:
    topic: str
    build_payload: Callable[[], bytes]
    """Called at each attempt, so a retained topic is never out of date."""
    row: OutboxRow | None = None
    """The outbox row, or None for a retained message."""


@dataclass(slots=True)
class _InflightMessage:
    message: OutgoingMessage
    payload: bytes
    sequence_number: int
    wait_start_s: float
    """Monotonic time of sending, or of the acknowledgement once that has arrived."""
    untruncated_bytes: int = 0
    """The original packet size if the message was truncated as a size probe, or else 0."""
    is_acked: bool = False
    is_echoed: bool = False


@dataclass(slots=True)
class _BlockedTopic:
    message: OutgoingMessage
    rejection: RejectionType
    accepted_count_at_failure: int
    """The sender's count of accepted messages at the last failure of this topic."""
    failure_count: int = 0
    next_retry_s: float = 0.0
    retry_delay_s: float = 0.0
    may_be_oversized: bool = True


class Sender:
    """The delivery state machine, for the service thread only.

    It persists across sessions, together with the limits that it has estimated. Every `now`
    parameter is a monotonic time in seconds.
    """

    def __init__(
        self,
        nominal_rate_per_s: float,
        on_accepted: Callable[[OutgoingMessage], None],
        on_unblocked: Callable[[OutgoingMessage], None],
        on_rejected: Callable[[OutgoingMessage], bool],
    ) -> None:
        """`on_rejected` returns whether to block the topic; `on_unblocked` reports unblocking."""
        self.has_received_echo = False
        """Whether this broker has ever echoed a message. If so, a missing echo means rejection."""
        self._on_accepted, self._on_rejected = on_accepted, on_rejected
        self._on_unblocked = on_unblocked
        self._session: BrokerSession | None = None
        self._inflight_by_mid: dict[int, _InflightMessage] = {}
        self._blocked_topics: dict[str, _BlockedTopic] = {}
        self._rate_limiter = AdaptiveRateLimiter(nominal_rate_per_s)
        self._window_size = MAX_WINDOW_SIZE
        self._sent_count = self._accepted_count = self._max_accepted_bytes = (
            self._max_acked_sequence_number
        ) = 0
        self._last_ack_s = self._last_echo_s = 0.0
        self._is_probing = self._has_ack_timeout = self._is_echo_unavailable = (
            self._was_last_ack_denial
        ) = False
        self._estimated_limit_bytes, self._limit_estimated_at_s = math.inf, 0.0
        self._notices: dict[str, tuple[str, float]] = {}

    @property
    def problem(self) -> str | None:
        if self._has_ack_timeout:
            return "the broker does not acknowledge messages"
        denied_topics = (
            topic
            for topic, blocked in self._blocked_topics.items()
            if blocked.failure_count >= MAX_FAILURE_COUNT
        )
        return f"the broker denies {topic}" if (topic := next(denied_topics, None)) else None

    @property
    def inflight_count(self) -> int:
        return len(self._inflight_by_mid)

    def get_notices(self, now: float) -> list[str]:
        """Return the texts of the notices that have not expired at `now`."""
        return [text for text, expiry_s in self._notices.values() if now < expiry_s]

    def get_inflight_row_ids(self) -> set[int]:
        return {
            inflight.message.row.id
            for inflight in self._inflight_by_mid.values()
            if inflight.message.row
        }

    def is_blocked(self, topic: str) -> bool:
        return topic in self._blocked_topics

    def has_capacity(self, now: float) -> bool:
        """Return whether the send window, the rate limiter and any retry allow another message."""
        return (
            len(self._inflight_by_mid) < self._window_size
            and not self._is_probing
            and self._rate_limiter.can_send(now)
        )

    def change_session(self, session: BrokerSession | None, now: float) -> None:
        """Switch to `session` and discard the in-flight state of the previous one.

        If the broker closed the previous session, the oldest in-flight message counts as rejected.
        """
        if self._session and self._inflight_by_mid:
            # Acks are lost with the connection, so use slow start to find which message ends it.
            self._window_size = 1
            if self._session.was_closed_by_broker and not self._was_last_ack_denial:
                self._handle_rejection(
                    next(iter(self._inflight_by_mid.values())), RejectionType.DISCONNECTED, now
                )
        if self._was_last_ack_denial:
            for blocked in self._blocked_topics.values():
                blocked.rejection = (
                    RejectionType.DISCONNECTED
                    if blocked.rejection is RejectionType.DENIED
                    else blocked.rejection
                )
        self._session, self._is_probing, self._was_last_ack_denial = session, False, False
        self._inflight_by_mid.clear()
        self._notices.pop("oversized", None)

    def send_message(self, message: OutgoingMessage, now: float) -> bool:
        """Publish `message`. Return False if it exceeds the size limit even after truncation."""
        return self._publish_message(message, now, is_size_probe=False)

    def retry_blocked_topics(self, now: float) -> bool:
        """Resend the blocked messages that are due. Return whether other messages may be sent.

        A message that may cause a disconnect is sent while no other is in flight.
        """
        for topic, blocked in list(self._blocked_topics.items()):
            if now < blocked.next_retry_s or not self.has_capacity(now):
                continue
            if any(inflight.message.topic == topic for inflight in self._inflight_by_mid.values()):
                continue
            if blocked.rejection is RejectionType.DISCONNECTED and self._inflight_by_mid:
                return False
            blocked.next_retry_s = now + MIN_RETRY_DELAY_S
            is_size_probe = (
                blocked.may_be_oversized and blocked.failure_count >= MAX_FAILURE_COUNT - 1
            )
            if not self._publish_message(blocked.message, now, is_size_probe=is_size_probe):
                self._unblock_topic(blocked.message)
            self._is_probing = blocked.rejection is RejectionType.DISCONNECTED and bool(
                self._inflight_by_mid
            )
        return not self._is_probing

    def handle_ack(self, mid: int, reason: ReasonCode, now: float) -> None:
        """Handle the PUBACK for message id `mid`: reject it, confirm it, or wait for its echo."""
        if not (inflight := self._inflight_by_mid.get(mid)):
            return
        self._last_ack_s, self._max_acked_sequence_number = (
            now,
            max(self._max_acked_sequence_number, inflight.sequence_number),
        )
        self._was_last_ack_denial = reason.is_failure
        if self._has_ack_timeout:
            self._has_ack_timeout = False
            log.warning("broker acknowledges messages again")
        inflight.is_acked, inflight.wait_start_s = True, now
        if reason.is_failure:
            if reason == "Quota exceeded":
                self._reduce_rate(now)
            self._pop_inflight_message(mid)
            self._handle_rejection(inflight, RejectionType.DENIED, now, str(reason))
        elif inflight.is_echoed or not self._should_await_echoes():
            self._confirm_delivery(mid, now)

    def handle_echo(self, echo: MQTTMessage, now: float) -> None:
        """Mark the in-flight message equal to `echo` as echoed, and confirm it if it was acked."""
        topic = echo.topic
        for mid, inflight in self._inflight_by_mid.items():
            if inflight.payload == echo.payload and inflight.message.topic == topic:
                self.has_received_echo, self._is_echo_unavailable, self._last_echo_s = (
                    True,
                    False,
                    now,
                )
                self._notices.pop("unproven", None)
                inflight.is_echoed = True
                if inflight.is_acked:
                    self._confirm_delivery(mid, now)
                return

    def check_timeouts(self, now: float) -> None:
        """Handle in-flight messages whose acknowledgement or echo is overdue.

        A slow link is not a failure: an acknowledgement is overdue only if a later message was
        acknowledged first, or if none has arrived for `ACK_TIMEOUT_S`.
        """
        assert self._session
        for mid, inflight in list(self._inflight_by_mid.items()):
            waited_s = now - inflight.wait_start_s
            if inflight.is_acked and not self._should_await_echoes():
                self._confirm_delivery(mid, now)
            elif inflight.is_acked and waited_s > ECHO_TIMEOUT_S:
                if not self.has_received_echo:
                    self._is_echo_unavailable = True
                    self._confirm_delivery(mid, now)
                elif now - self._last_echo_s > ECHO_TIMEOUT_S or waited_s > 3 * ECHO_TIMEOUT_S:
                    self._pop_inflight_message(mid)
                    self._handle_rejection(inflight, RejectionType.DISCARDED, now)
            elif not inflight.is_acked:
                is_overtaken = self._max_acked_sequence_number > inflight.sequence_number
                if waited_s > ACK_TIMEOUT_S and (
                    is_overtaken or now - self._last_ack_s > ACK_TIMEOUT_S
                ):
                    self._handle_ack_timeout(inflight, now)
                return

    def _handle_ack_timeout(self, oldest: _InflightMessage, now: float) -> None:
        """Count `oldest` as rejected, reduce the rate and end the session.

        MQTT allows retransmission only on a new connection.
        """
        assert self._session
        if not self._has_ack_timeout:
            log.warning("broker did not acknowledge %s; reconnecting", oldest.message.topic)
        self._has_ack_timeout = True
        self._reduce_rate(now)
        self._handle_rejection(oldest, RejectionType.UNACKNOWLEDGED, now)
        self._inflight_by_mid.clear()
        self._session.disconnect_client()

    def _should_await_echoes(self) -> bool:
        session = self._session
        return bool(
            session
            and session.needs_echoes
            and session.is_subscribed
            and not self._is_echo_unavailable
        )

    def _publish_message(self, message: OutgoingMessage, now: float, is_size_probe: bool) -> bool:
        """Publish `message`, truncated to the size limit if needed. Return False if it cannot fit.

        With `is_size_probe`, it is truncated to the largest size accepted so far, to test whether
        its size caused the previous rejections.
        """
        session = self._session
        assert session
        payload, untruncated_bytes = message.build_payload(), 0
        overhead_bytes = compute_header_bytes(message.topic)
        if now - self._limit_estimated_at_s > ESTIMATED_LIMIT_TTL_S:
            self._estimated_limit_bytes = math.inf
        limit_bytes = min(session.limits.max_packet_bytes, self._estimated_limit_bytes)
        if len(payload) + overhead_bytes > limit_bytes:
            payload = truncate_payload(payload, limit_bytes - overhead_bytes)
            limit_text = f"the broker rejects packets above about {limit_bytes:.0f} bytes"
            if len(payload) + overhead_bytes > limit_bytes:
                self._set_notice(
                    "oversized", f"{limit_text}, so {message.topic} is buffered", math.inf, now
                )
                return False
            self._set_notice(
                "truncated", f"{limit_text}, so messages are truncated", NOTICE_TTL_S, now
            )
        if is_size_probe and len(payload) + overhead_bytes > self._max_accepted_bytes > 0:
            untruncated_bytes = len(payload) + overhead_bytes
            payload = truncate_payload(payload, self._max_accepted_bytes - overhead_bytes)
        self._sent_count += 1
        self._rate_limiter.record_send(now)
        mid = session.publish_message(message.topic, payload, retain=not message.row)
        self._inflight_by_mid[mid] = _InflightMessage(
            message, payload, self._sent_count, now, untruncated_bytes
        )
        return True

    def _pop_inflight_message(self, mid: int) -> _InflightMessage:
        """Remove and return the in-flight message `mid`, and grow the send window by one."""
        self._is_probing = False
        self._window_size = min(MAX_WINDOW_SIZE, self._window_size + 1)
        return self._inflight_by_mid.pop(mid)

    def _confirm_delivery(self, mid: int, now: float) -> None:
        """Record message `mid` as delivered, update the size estimate, and call `on_accepted`."""
        assert self._session
        inflight = self._pop_inflight_message(mid)
        message = inflight.message
        packet_bytes = len(inflight.payload) + compute_header_bytes(message.topic)
        self._accepted_count += 1
        self._max_accepted_bytes = max(self._max_accepted_bytes, packet_bytes)
        if inflight.untruncated_bytes > packet_bytes:
            # The broker has an unadvertised size limit. The estimate converges to it in 10 % steps.
            self._estimated_limit_bytes = max(
                self._max_accepted_bytes, inflight.untruncated_bytes * 9 // 10
            )
            self._limit_estimated_at_s = now
        if self._session.needs_echoes and not inflight.is_echoed:
            text = (
                "delivery is unproven: this connection cannot report a refused message, "
                "and the broker does not let motord read its own topics back"
            )
            self._set_notice("unproven", text, NOTICE_TTL_S, now)
        blocked = self._blocked_topics.get(message.topic)
        if blocked and blocked.message.row == message.row:
            self._unblock_topic(message)
        self._on_accepted(message)

    def _unblock_topic(self, message: OutgoingMessage) -> None:
        """Remove the block on the topic of `message`, and call `on_unblocked`."""
        if (
            self._blocked_topics.pop(message.topic).failure_count >= MAX_FAILURE_COUNT
            and not self.problem
        ):
            log.warning("broker accepts every topic again")
        self._on_unblocked(message)

    def _handle_rejection(
        self, inflight: _InflightMessage, rejection: RejectionType, now: float, reason: str = ""
    ) -> None:
        """Count a failure of `inflight`, block its topic, and schedule the retry with backoff."""
        message, had_no_problem = inflight.message, not self.problem
        blocked = self._blocked_topics.setdefault(
            message.topic, _BlockedTopic(message, rejection, -1)
        )
        if blocked.message.row != message.row:
            return  # It was queued behind the blocked message of this topic.
        was_disconnected = (
            blocked.rejection is RejectionType.DISCONNECTED
            and blocked.failure_count >= MAX_FAILURE_COUNT
        )
        were_others_accepted, blocked.accepted_count_at_failure = (
            self._accepted_count > blocked.accepted_count_at_failure,
            self._accepted_count,
        )
        blocked.rejection = rejection
        if inflight.untruncated_bytes or rejection in (
            RejectionType.DENIED,
            RejectionType.UNACKNOWLEDGED,
        ):
            blocked.may_be_oversized = False
        if rejection is RejectionType.DENIED:
            blocked.failure_count = MAX_FAILURE_COUNT
        elif were_others_accepted or rejection is not RejectionType.UNACKNOWLEDGED:
            blocked.failure_count += 1
        if blocked.failure_count < MAX_FAILURE_COUNT:
            blocked.next_retry_s = now
            return
        if not self._on_rejected(message):
            del self._blocked_topics[message.topic]
            return
        needs_reconnect = was_disconnected or rejection in (
            RejectionType.DISCONNECTED,
            RejectionType.UNACKNOWLEDGED,
        )
        blocked.retry_delay_s = min(
            max(MIN_RETRY_DELAY_S, 2 * blocked.retry_delay_s * needs_reconnect), MAX_RETRY_DELAY_S
        )
        blocked.next_retry_s = now + blocked.retry_delay_s
        if had_no_problem:
            log.error(
                "broker denied %s (%s); check its ACL. Verdicts are buffered in the outbox",
                *(message.topic, reason or rejection.value),
            )

    def _reduce_rate(self, now: float) -> None:
        self._rate_limiter.halve_rate(now)
        text = "the broker throttles messages, so motord has reduced its publish rate"
        self._set_notice("throttled", text, NOTICE_TTL_S, now)

    def _set_notice(self, notice_type: str, text: str, duration_s: float, now: float) -> None:
        """Show `text` as a notice for `duration_s`, and log it unless that type is active."""
        _, expiry_s = self._notices.get(notice_type, ("", -math.inf))
        if now >= expiry_s:
            log.warning("%s", text)
        self._notices[notice_type] = text, now + duration_s
