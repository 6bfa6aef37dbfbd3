"""The original USB-1208FS on Linux, through the real pyusb package and a byte-level emulator."""

import itertools
import struct
import threading
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from motord_drivers.errors import SourceError
from motord_drivers.usb1208fs import original, scan
from motord_drivers.usb1208fs.packets import PacketRing, RateMeter
from motord_drivers.usb1208fs.settings import RANGES_V, Usb1208fsSettings
from tests.emulators.libusb import OriginalDaq, disable_fifo_overflow, emulate_libusb
from tests.emulators.signals import (
    compute_phasors,
    concatenate_blocks,
    create_three_phase_signal,
    open_source,
    read_blocks,
)


@pytest.fixture(autouse=True)
def use_unbounded_fifo(monkeypatch):
    disable_fifo_overflow(monkeypatch)


@pytest.fixture
def daq():
    """A device whose channel n reads n + 1 volts. Its rate is already calibrated."""
    daq = OriginalDaq(lambda channel, t: np.full(len(t), channel + 1.0))
    thread_count = threading.active_count()
    with emulate_libusb(daq, is_calibrated=True) as backend:
        yield daq
    assert not backend.leaks
    assert threading.active_count() <= thread_count


def encode_packet(index):
    """Return packet `index`, whose samples all have the code `index % 2000`."""
    return struct.pack("<31hH", *[index % 2000 * 16] * 31, index % 2**16)


def get_open_error(**settings):
    source = Usb1208fsSettings(**settings).create_source([0, 1, 2, 3])
    with closing(source), pytest.raises(SourceError) as exc_info:
        source.open()
    return f"{exc_info.value}. {exc_info.value.remedy}"


def test_scan_sends_only_documented_commands(daq):
    with open_source(Usb1208fsSettings(range_v=4), [0, 1, 2, 3]) as (_, stream):
        assert stream.rate_hz == 10_000
    assert [command.hex(" ") for command in daq.commands] == [
        "12",
        "43 00",
        "13 04 00 03 01 03 02 03 03 03" + " 00" * 8,
        "11 00 00 00 00 00 00 00 f9 00 10",
        "12",
    ]


@pytest.mark.parametrize("range_v", RANGES_V["differential"][::3])
def test_read_scales_to_volts_and_reports_clipping(daq, range_v):
    levels = {0: 0.9, 2: -1.5, 3: -0.4}
    daq.signal = lambda channel, t: np.full(len(t), levels[channel] * range_v)
    with open_source(Usb1208fsSettings(range_v=range_v), list(levels)) as (source, _):
        [block] = read_blocks(source)
    assert block.samples[:, 0] / range_v == pytest.approx([0.9, -1, -0.4], abs=0.001)
    assert block.clipped_rows == {1}


@pytest.mark.slow
def test_channel_skew_adds_no_negative_sequence(daq):
    daq.signal = create_three_phase_signal(5.0)
    with open_source(Usb1208fsSettings(rate_hz=1000), range(3)) as (source, stream):
        phasors = compute_phasors(concatenate_blocks(read_blocks(source, 400)), stream.rate_hz)
    rotations = np.exp(2j * np.pi / 3) ** np.arange(3)
    assert abs(phasors @ rotations.conj()) / abs(phasors @ rotations) < 0.001


@pytest.mark.slow
def test_lost_packets_are_gaps_and_do_not_rotate_channels(daq):
    daq.lost_packets = {10, 11, 13, 20}
    with open_source(Usb1208fsSettings(rate_hz=1000), range(3)) as (source, _):
        blocks = read_blocks(source, 400)
    assert np.allclose(concatenate_blocks(blocks).T, [1, 2, 3], atol=0.005)
    spans = [(block.start, block.start + block.samples.shape[1]) for block in blocks]
    gaps = [(a[1], b[0]) for a, b in itertools.pairwise(spans) if a[1] != b[0]]
    # Packet n holds scans 31 n / 3 onwards, and the skew filter needs 15 more scans.
    assert gaps == [(103 - 15, 145), (206 - 15, 217)]


def test_open_discards_packets_of_previous_scan(daq):
    daq.stale_packets[0x83] = [encode_packet(0), encode_packet(3000)]
    with open_source(Usb1208fsSettings(), [1]) as (source, _):
        [block] = read_blocks(source)
    assert block.start == 0 and np.allclose(block.samples, 2, atol=0.005)


@pytest.mark.slow
def test_source_reopens_after_replug(daq):
    with open_source(Usb1208fsSettings(), [0]) as (source, _):
        read_blocks(source)
        daq.disconnect_cable()
        with pytest.raises(SourceError, match="unplugged"):
            read_blocks(source, 10**6)
        source.close()
        daq.connect_cable()
        source.open()
        assert read_blocks(source)[0].start == 0


def test_stalled_device_raises_source_error(daq, monkeypatch):
    monkeypatch.setattr(scan, "STALL_TIMEOUT_S", 0.05)
    daq.is_stalled = True
    with open_source(Usb1208fsSettings(), [0]) as (source, _):  # noqa: SIM117
        with pytest.raises(SourceError, match="stopped sending"):
            read_blocks(source)


def test_suspension_long_enough_to_wrap_packet_numbers_ends_scan(daq, monkeypatch):
    with open_source(Usb1208fsSettings(), [0]) as (source, _):
        resumed_s = original._read_clock_s() + 60
        monkeypatch.setattr(original, "_read_clock_s", lambda: resumed_s)
        with pytest.raises(SourceError, match="overran"):
            read_blocks(source, 10**6)


def test_open_errors_name_the_cause(daq):
    assert "disagree on how its single-ended samples" in get_open_error(mode="single_ended")
    daq.is_claimed_externally = True
    assert "in use" in get_open_error()
    daq.has_permission = False
    assert "udev" in get_open_error()
    assert not daq.commands


def test_serial_selects_between_two_devices():
    daqs = [
        OriginalDaq(lambda _, t, volts=volts: np.full(len(t), volts), serial)
        for volts, serial in [(1, "000000A1"), (2, "000000B2")]
    ]
    with emulate_libusb(*daqs, is_calibrated=True):
        assert "several" in get_open_error()
        with open_source(Usb1208fsSettings(serial="b2"), [0]) as (source, _):
            assert read_blocks(source)[0].samples[0, 0] == pytest.approx(2, abs=0.005)


def install_ideal_arrival_clock(daq, monkeypatch):
    """Time each arrival by the emulator's pacer, so that the host's load cannot affect it."""
    record_arrival = RateMeter.record_arrival
    monkeypatch.setattr(original, "CALIBRATION_WINDOW_S", 0.15)
    monkeypatch.setattr(original, "MAX_LATENCY_CHANGE_S", 0.001)
    monkeypatch.setattr(
        RateMeter,
        "record_arrival",
        lambda meter, _, count: record_arrival(meter, count / daq.conversions_hz, count),
    )


@pytest.mark.slow
@pytest.mark.parametrize(("extra_ticks", "expected_hz"), [(1, 10_000), (0, 1e7 / 249 / 4)])
def test_open_measures_pacer_period_against_host_clock(extra_ticks, expected_hz, monkeypatch):
    daq = OriginalDaq(create_three_phase_signal())
    daq.extra_ticks = extra_ticks
    install_ideal_arrival_clock(daq, monkeypatch)
    with emulate_libusb(daq), open_source(Usb1208fsSettings(), range(4)) as (source, stream):
        assert stream.rate_hz == pytest.approx(expected_hz)
        assert read_blocks(source)[0].start == 0


@pytest.mark.slow
def test_open_rejects_rate_that_disagrees_with_host_clock(monkeypatch):
    daq = OriginalDaq(create_three_phase_signal())
    daq.clock_hz = 12e6
    install_ideal_arrival_clock(daq, monkeypatch)
    with emulate_libusb(daq):
        assert "off the programmed rate" in get_open_error()


@pytest.mark.slow
def test_monitoring_corrects_wrong_calibration(daq, monkeypatch):
    daq.extra_ticks = 0
    install_ideal_arrival_clock(daq, monkeypatch)
    monkeypatch.setattr(original, "MONITORING_WINDOW_S", 0.15)
    with open_source(Usb1208fsSettings(), range(4)) as (source, _):
        with pytest.raises(SourceError, match="one pacer tick"):
            read_blocks(source, 10**6)
        source.close()
        assert source.open().rate_hz == pytest.approx(1e7 / 249 / 4)


@given(st.sampled_from([0, 0.004, -0.02]), st.integers(0, 1000))
def test_rate_meter_is_unbiased_by_scheduling_delays(relative_error, seed):
    meter = RateMeter(40_000, window_s=30)
    times_s = np.arange(0, 61, 0.05)
    delays_s = np.random.default_rng(seed).exponential(0.02, len(times_s))
    for time_s, delay_s in zip(times_s, delays_s, strict=True):
        meter.record_arrival(time_s + delay_s, round(time_s * 40_000 * (1 + relative_error)))
    assert meter.relative_error == pytest.approx(relative_error, abs=0.001)


@given(st.sets(st.integers(0, 59), max_size=20), st.randoms(use_true_random=False))
def test_packet_ring_indexes_reordered_packets_and_marks_lost_ones(lost_indices, random):
    ring = PacketRing(packet_capacity=100, reorder_window=10, range_v=2047)
    for index in sorted({*range(80)} - lost_indices, key=lambda i: i + random.uniform(0, 9)):
        ring.add_packets(encode_packet(index))
    ring.copy_samples(0, samples := np.empty(ring.sample_count))
    expected = [np.nan if index in lost_indices else index for index in range(80)]
    np.testing.assert_array_equal(samples, np.repeat(expected, 31))


@pytest.mark.slow
def test_packet_ring_continues_across_packet_number_wrap():
    ring = PacketRing(packet_capacity=16, reorder_window=2, range_v=2047)
    for index in 30_000, 60_000, 65_534, 65_536, 65_535, 65_537:
        ring.add_packets(encode_packet(index))
    assert ring.sample_count == 65_538 * 31
    ring.copy_samples(0, samples := np.empty(62))
    assert samples[[0, 31]].tolist() == [1536, 1537]
