"""The sender's state machine, against a broker with random failures and a simulated clock."""

import json
from functools import partial
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.reasoncodes import ReasonCode

from motord.outputs.mqtt.limits import AdaptiveRateLimiter, BrokerLimits
from motord.outputs.mqtt.sender import OutgoingMessage, Sender
from motord.store.outbox import OutboxRow

ACKS = {
    name: ReasonCode(PacketTypes.PUBACK, name)
    for name in ("Success", "Not authorized", "Quota exceeded")
}
BROKER_RESPONSES = st.sampled_from(
    ["Success", *ACKS, "ignore", "discard", "broker close", "link failure"]
)


class ScriptedSession:
    is_subscribed, was_closed_by_broker, is_disconnecting, limits = (
        True,
        False,
        False,
        BrokerLimits(),
    )

    def __init__(self, needs_echoes):
        self.needs_echoes, self.sent_messages, self._mid = needs_echoes, [], 0

    def publish_message(self, topic, payload, retain):
        self._mid += 1
        self.sent_messages.append((self._mid, SimpleNamespace(topic=topic, payload=payload)))
        return self._mid

    def disconnect_client(self):
        self.is_disconnecting = True


@given(responses=st.lists(BROKER_RESPONSES, max_size=40), needs_echoes=st.booleans())
def test_sender_delivers_every_row_and_confirms_only_delivered_rows(responses, needs_echoes):
    pending_rows = {row_id: OutboxRow(row_id, f"m{row_id % 3}", True, b"") for row_id in range(12)}
    delivered_ids = set()

    def handle_accepted(message):
        assert message.row.id in delivered_ids
        pending_rows.pop(message.row.id, None)

    sender = Sender(500, handle_accepted, lambda message: None, lambda message: True)
    sender.has_received_echo, session = True, None
    for now in range(4, 20_000, 4):
        if session is None or session.is_disconnecting:
            sender.change_session(session := ScriptedSession(needs_echoes), now)
        if sender.retry_blocked_topics(now):
            for row in pending_rows.values():
                is_sendable = row.id not in sender.get_inflight_row_ids() and not sender.is_blocked(
                    row.topic
                )
                if is_sendable and sender.has_capacity(now):
                    payload = json.dumps({"id": row.id, "advice": "x" * 50 * row.id}).encode()
                    sender.send_message(
                        OutgoingMessage(row.topic, partial(bytes, payload), row), now
                    )
        while session.sent_messages and not session.is_disconnecting:
            mid, message = session.sent_messages.pop(0)
            response = responses.pop() if responses else "Success"
            if response == "Success":
                delivered_ids.add(json.loads(message.payload)["id"])
                if needs_echoes:
                    sender.handle_echo(message, now)
            if response in ACKS or (response == "discard" and needs_echoes):
                sender.handle_ack(mid, ACKS.get(response, ACKS["Success"]), now)
            elif response in ("broker close", "link failure"):
                session.is_disconnecting, session.was_closed_by_broker = (
                    True,
                    response == "broker close",
                )
        if not session.is_disconnecting:
            sender.check_timeouts(now)
        if not pending_rows:
            break
    assert not pending_rows


def test_rate_limiter_halves_rate_and_recovers():
    limiter, send_times_s = AdaptiveRateLimiter(100), []
    limiter.halve_rate(0)
    for tick in range(10_000):
        while len(send_times_s) < 2 * tick and limiter.can_send(tick / 100):
            limiter.record_send(tick / 100)
            send_times_s.append(tick / 100)
    assert 50 <= sum(1 <= time_s < 2 for time_s in send_times_s) <= 53
    assert sum(time_s >= 99 for time_s in send_times_s) >= 200
