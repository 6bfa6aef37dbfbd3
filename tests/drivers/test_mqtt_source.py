import itertools
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from motord_drivers.errors import InputError, SourceError, StreamInterruptedError
from motord_drivers.files import open_recording
from motord_drivers.mqtt import subscription
from motord_drivers.mqtt.message import MAX_MESSAGE_BYTES, decode_message
from motord_drivers.mqtt.sequencer import REORDER_TIMEOUT_S, MessageSequencer
from motord_drivers.mqtt.settings import MqttSourceSettings
from tests.broker import HOST, Broker, create_certificates, find_free_port
from tests.emulators.publisher import (
    TOPIC,
    create_broker_context,
    encode_message,
    open_publisher,
    publish_in_background,
)
from tests.emulators.signals import concatenate_blocks, open_source, read_blocks

SETTINGS = MqttSourceSettings(topic=TOPIC)


def encode_ramp(start, sample_count=100, offset=0, **header):
    """Return a message of two channels, whose samples are plus and minus their index."""
    ramp = np.arange(start, start + sample_count) + offset
    return encode_message(start, [ramp, -ramp], **header)


def run_sequencer(timed_payloads):
    """Pass (arrival time, payload) pairs through a sequencer, and return its blocks."""
    blocks, sequencer = [], None
    for time_s, payload in timed_payloads:
        message = decode_message(payload, [0, 1])
        sequencer = sequencer or MessageSequencer(message.header)
        sequencer.add_message(message, time_s)
        while block := sequencer.pop_block(time_s):
            blocks.append(block)
    while block := sequencer.pop_block(time_s + 1):
        blocks.append(block)
    return blocks


@given(
    st.lists(st.lists(st.sampled_from([0, 0.05, 0.25, 1, 3]), max_size=3), min_size=1, max_size=30)
)
def test_lost_repeated_reordered_and_late_messages_keep_their_indices(delays_by_message):
    arrivals = sorted(
        (0.1 * number + delay_s, encode_ramp(100 * number))
        for number, delays_s in enumerate(delays_by_message, 1)
        for delay_s in delays_s
    )
    blocks = run_sequencer([(0, encode_ramp(0)), *arrivals])
    for block in blocks:
        assert block.samples[0].tolist() == [
            *range(block.start, block.start + block.samples[0].size)
        ]
    indices = concatenate_blocks(blocks)[0]
    assert (np.diff(indices) > 0).all()
    for number, delays_s in enumerate(delays_by_message, 1):
        if not delays_s or min(delays_s) < REORDER_TIMEOUT_S:
            assert (100 * number in indices) == bool(delays_s)


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (encode_ramp(0, offset=7), "start = 0, but 200 was expected"),
        (encode_ramp(150), "start = 150, but 200 was expected"),
        (encode_ramp(10**15), "start = 1000000000000000"),
        (encode_ramp(200, rate_hz=2000), "rate_hz changed from 1000 to 2000"),
        (encode_ramp(200, unit="mA"), "channels changed"),
    ],
    ids=["restart", "overlap", "jump", "rate", "unit"],
)
def test_message_of_another_stream_interrupts_the_stream(payload, cause):
    with pytest.raises(StreamInterruptedError, match=cause):
        run_sequencer([(0, encode_ramp(0)), (0.1, encode_ramp(100)), (0.2, payload)])


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (b"{" * (MAX_MESSAGE_BYTES + 1), "1,048,577 bytes exceed the limit"),
        (b"\0" * 100, "no header line"),
        (b"[" * 5000 + b"\n", "header: Invalid JSON"),
        (encode_message(-1, [[0], [0]]), "header.start"),
        (encode_message(0.5, [[0], [0]]), "header.start"),
        (encode_ramp(0, rate_hz=float("nan")), "header.rate_hz"),
        (encode_ramp(0, motord_recording=2), "header.motord_recording"),
        (encode_message(0, [[0]]), "no channel 1, only channels 0 to 0"),
        (encode_ramp(0)[:-4], "whole frames of 2 float32"),
        (encode_ramp(0, 0), "whole frames"),
        (encode_ramp(0, 2000), "2 s of signal exceed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_decode_message_names_the_invalid_part(payload, cause):
    with pytest.raises(InputError, match=cause):
        decode_message(payload, [0, 1])


def test_message_decodes_like_a_recording_file(tmp_path):
    payload = encode_message(5, [[1500, np.inf, np.nan], [1, 2, 3]], unit="mA", label=None)
    (tmp_path / "message.motord").write_bytes(payload)
    samples = decode_message(payload, [0, 1]).samples
    np.testing.assert_allclose(samples[0], [1.5, np.nan, np.nan], rtol=1e-6)
    np.testing.assert_allclose(
        samples, next(open_recording(tmp_path / "message.motord").iter_blocks())
    )


@pytest.mark.parametrize("topic", ["waveforms/#", "a/+/b", "$share/group/a", "a\0", ""])
def test_settings_reject_topic_that_is_not_one_stream(topic):
    with pytest.raises(ValidationError):
        MqttSourceSettings(topic=topic)


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_retained_message_is_ignored(tmp_path, protocol):
    with Broker(tmp_path) as broker, open_publisher(broker.port) as client:
        client.publish(TOPIC, encode_ramp(0, rate_hz=4000), qos=1, retain=True).wait_for_publish()
        context = create_broker_context(broker.port, protocol=protocol)
        with (
            publish_in_background(broker.port, map(encode_ramp, itertools.count(0, 100)), 0.02),
            open_source(SETTINGS, [1], context) as (_, stream),
        ):
            assert stream.rate_hz == 1000


def test_source_stays_subscribed_through_interruptions(tmp_path):
    with Broker(tmp_path) as broker, open_publisher(broker.port) as client:
        source = SETTINGS.create_source([0], create_broker_context(broker.port))
        with closing(source):
            with publish_in_background(broker.port, itertools.repeat(encode_ramp(0)), 0.01):
                source.open()
            for payload in encode_ramp(100), b"0" * (MAX_MESSAGE_BYTES + 1), encode_ramp(7000):
                client.publish(TOPIC, payload)
            assert concatenate_blocks(read_blocks(source, 200))[0].tolist() == [*range(200)]
            with pytest.raises(StreamInterruptedError, match=r"was refused: .* exceed the limit"):
                read_blocks(source)
            source.open()
            [block] = read_blocks(source)
            assert (block.start, block.samples[0, 0]) == (0, 7000)
            broker.stop()
            with pytest.raises(SourceError, match="broker closed the connection"):
                read_blocks(source)


def test_open_names_silent_topic_refused_login_and_absent_broker(tmp_path, monkeypatch):
    def get_open_error(port):
        source = SETTINGS.create_source([0], create_broker_context(port))
        with closing(source), pytest.raises(SourceError) as exc_info:
            source.open()
        return str(exc_info.value)

    assert "Connection refused" in get_open_error(find_free_port())
    with Broker(tmp_path, passwords={"daq": "secret"}) as broker:
        assert "refused the connection (Not authorized)" in get_open_error(broker.port)
    monkeypatch.setattr(subscription, "MESSAGE_TIMEOUT_S", 0.05)
    with Broker(tmp_path) as broker:
        assert f"no message on {TOPIC}" in get_open_error(broker.port)


def test_source_uses_tls_and_login_of_mqtt_table(tmp_path):
    certificates = create_certificates(tmp_path / "tls")
    (tmp_path / "password").write_text("secret")
    tls_lines = f"certfile {certificates}/server.crt", f"keyfile {certificates}/server.key"
    with Broker(tmp_path, *tls_lines, passwords={"n": "secret"}) as broker:
        ca_file = certificates / "ca.crt"
        context = create_broker_context(
            broker.port,
            host=HOST,
            ca_file=ca_file,
            username="n",
            password_file=tmp_path / "password",
        )
        payloads = (encode_ramp(start, 5000, rate_hz=50_000) for start in itertools.count(0, 5000))
        options = {"login": ("n", "secret"), "tls": {"ca_certs": ca_file}}
        with (
            publish_in_background(broker.port, payloads, 0.02, **options),
            open_source(SETTINGS, [0], context) as (source, _),
        ):
            assert (np.diff(concatenate_blocks(read_blocks(source, 15_000))) == 1).all()
