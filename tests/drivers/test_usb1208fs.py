import itertools
from contextlib import closing
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from motord_drivers.errors import InputError, SourceError
from motord_drivers.usb1208fs import linux, scan, windows
from motord_drivers.usb1208fs.settings import RANGES_V, Usb1208fsSettings
from tests.emulators.cbw import emulate_cbw
from tests.emulators.daq import ORIGINAL, PLUS, Daq, isolate_package
from tests.emulators.libuldaq import emulate_libuldaq
from tests.emulators.signals import (
    compute_phasors,
    concatenate_blocks,
    create_three_phase_signal,
    open_source,
    read_blocks,
)

STEP_V = 20 / 4096
FILTER_DELAY = scan.SKEW_TAPS // 2
PLATFORMS = {
    "linux-plus": (emulate_libuldaq, PLUS),
    "windows-plus": (emulate_cbw, PLUS),
    "windows-original": (emulate_cbw, ORIGINAL),
}


def generate_sequence_v(ticks):
    """Return test volts for ADC `ticks`, with a period coprime to the ring and counter sizes."""
    return (np.asarray(ticks, np.int64) * 1237 % 3989 - 1994) * STEP_V


def install_step_clock(daq, step_s=0.013):
    """Give `daq` a fake clock that advances by `step_s` per library call, and return `daq`."""
    daq.clock = itertools.count(0, step_s).__next__
    return daq


@pytest.fixture(autouse=True)
def disable_poll_delay(monkeypatch):
    monkeypatch.setattr(scan, "POLL_S", 0)


@pytest.fixture(params=PLATFORMS)
def daq(request):
    emulate, product_id = PLATFORMS[request.param]
    daq = install_step_clock(Daq(create_three_phase_signal(5.0), product_id=product_id))
    with emulate(daq) as library:
        yield daq
    assert not library.leaks


def assert_matches_sequence(block, channel_count):
    """Assert that `block` equals the test sequence: row 0 exactly, others after skew correction."""
    scans = block.start + np.arange(block.samples.shape[1] + scan.SKEW_TAPS - 1)
    assert np.array_equal(
        block.samples[0],
        generate_sequence_v(scans * channel_count)[FILTER_DELAY : 1 - FILTER_DELAY],
    )
    for row, taps in enumerate(scan.design_skew_taps(channel_count)):
        expected = np.convolve(
            generate_sequence_v(scans * channel_count + row), taps[::-1], "valid"
        )
        np.testing.assert_allclose(block.samples[row], expected, atol=STEP_V / 100)


def assert_gapless(blocks):
    for previous, current in itertools.pairwise(blocks):
        assert current.start == previous.start + previous.samples.shape[1]


@pytest.mark.slow
@pytest.mark.parametrize("channel_count", [1, 4])
def test_read_is_exact_across_signed_and_unsigned_counter_wraps(daq, channel_count):
    daq.signal = lambda _, t: generate_sequence_v(np.rint(t * 50_000))
    with open_source(Usb1208fsSettings(rate_hz=50_000 // channel_count), range(channel_count)) as (
        source,
        _,
    ):
        for wrap in 2**31, 2**32:
            daq.advance_time((wrap - daq.samples_written) / 50_000 - 3)
            blocks = read_blocks(source, 12 * 50_000 // channel_count)
            assert blocks[0].start * channel_count < wrap < blocks[-1].start * channel_count
            assert_gapless(blocks)
            for block in blocks:
                assert_matches_sequence(block, channel_count)


@pytest.mark.slow
@given(st.lists(st.floats(0, 12), min_size=1, max_size=4))
def test_read_reports_gap_only_after_buffer_overrun(read_delays_s):
    daq = install_step_clock(Daq(lambda _, t: generate_sequence_v(np.rint(t * 3000))), 0.03)
    with (
        emulate_libuldaq(daq),
        open_source(Usb1208fsSettings(rate_hz=1000), [0, 1, 3]) as (source, _),
    ):
        end = 0
        for read_delay_s in read_delays_s:
            daq.advance_time(read_delay_s)
            [block] = read_blocks(source)
            assert_matches_sequence(block, 3)
            if read_delay_s < 4:
                assert block.start == end
            if read_delay_s > 6:
                assert block.start > end
            end = block.start + block.samples.shape[1]


def test_read_drops_samples_overwritten_during_copy():
    daq = install_step_clock(Daq(lambda _, t: generate_sequence_v(np.rint(t * 20_000))))
    with emulate_cbw(daq) as library, open_source(Usb1208fsSettings(), [0, 1]) as (source, _):
        daq.advance_time(3)
        library.before_copy = lambda: daq.advance_time(3)
        block = source.read()
    assert block.start > 10_000
    assert_matches_sequence(block, 2)


@pytest.mark.parametrize("rate_hz", [1000, 2500, 10_000])
@pytest.mark.parametrize("channels", [[0, 1, 2], [0, 1, 2, 3]])
def test_residual_skew_adds_under_0_1_percent_negative_sequence(daq, rate_hz, channels):
    with open_source(Usb1208fsSettings(rate_hz=rate_hz), channels) as (source, stream):
        currents = concatenate_blocks(read_blocks(source, rate_hz))[:3]
    rotations = np.exp(2j * np.pi / 3) ** np.arange(3)
    amplitudes = compute_phasors(currents, stream.rate_hz)
    assert abs(amplitudes @ rotations.conj()) / abs(amplitudes @ rotations) < 0.001


@pytest.mark.parametrize(("rate_hz", "channel_count"), [(10_000, 4), (11_000, 3), (7001, 1)])
def test_stream_rate_equals_hardware_pacer_rate(daq, rate_hz, channel_count):
    with open_source(Usb1208fsSettings(rate_hz=rate_hz), range(channel_count)) as (source, stream):
        waveform = concatenate_blocks(read_blocks(source, 2 * rate_hz))[0]
    early, late = (
        compute_phasors(waveform[first:][:rate_hz], stream.rate_hz) for first in (0, rate_hz)
    )
    seconds = rate_hz / stream.rate_hz
    drift_turns = np.angle(late / early * np.exp(-2j * np.pi * 50 * seconds)) / (2 * np.pi)
    assert abs(drift_turns / 50) < 1e-4


@pytest.mark.parametrize("range_v", RANGES_V["differential"])
def test_read_scales_to_volts_and_reports_clipping_in_every_range(daq, range_v):
    levels = {0: 0.9, 2: -1.5, 3: 1.5}
    daq.signal = lambda channel, t: np.full(len(t), levels[channel] * range_v)
    with open_source(Usb1208fsSettings(range_v=range_v), list(levels)) as (source, _):
        [block] = read_blocks(source)
    assert block.samples[:, 0] / range_v == pytest.approx([0.9, -1, 1], abs=0.001)
    assert block.clipped_rows == {1, 2}


def test_single_ended_mode_reads_channels_4_to_7(daq):
    daq.signal = lambda channel, t: np.full(len(t), channel)
    with open_source(Usb1208fsSettings(mode="single_ended"), [1, 4, 7]) as (source, _):
        assert read_blocks(source)[0].samples[:, 0] == pytest.approx([1, 4, 7], abs=0.01)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("overrun", "overran"), ("unplugged", "unplugged"), ("stalled", "stopped sending")],
)
def test_daq_fault_raises_source_error_and_source_reopens(daq, fault, cause, monkeypatch):
    monkeypatch.setattr(scan, "STALL_TIMEOUT_S", 0.05)
    with open_source(Usb1208fsSettings(), [0]) as (source, _):
        read_blocks(source)
        daq.fault = fault
        with pytest.raises(SourceError, match=cause):
            read_blocks(source, 10**6)
        source.close()
        source.open()
        assert read_blocks(source)[0].start == 0


def get_open_error(**settings):
    """Open a source with `settings`, and return the cause and remedy of its `SourceError`."""
    source = Usb1208fsSettings(**settings).create_source([0])
    with closing(source), pytest.raises(SourceError) as exc_info:
        source.open()
    return f"{exc_info.value}. {exc_info.value.remedy}"


def test_open_reports_absent_or_busy_device(daq):
    daq.is_claimed_externally = True
    assert "in use" in get_open_error()
    daq.disconnect_cable()
    assert "no USB-1208FS is plugged in" in get_open_error()


def test_open_retries_on_busy_device_leak_nothing_and_succeed_after_release():
    busy, free = (
        Daq(create_three_phase_signal(), serial="0B"),
        install_step_clock(Daq(create_three_phase_signal(), serial="0F")),
    )
    busy.is_claimed_externally = True
    with emulate_libuldaq(busy, free) as library:
        assert all("in use" in get_open_error(serial="0B") for _ in range(50))
        with open_source(Usb1208fsSettings(serial="0F"), [0]) as (source, _):
            assert read_blocks(source)
        busy.is_claimed_externally = False
        with open_source(Usb1208fsSettings(serial="0B"), [0]) as (source, _):
            assert read_blocks(source)
    assert not library.leaks


def test_backoff_bounds_descriptor_leaks_without_sysfs(tmp_path):
    daq = install_step_clock(Daq(create_three_phase_signal()))
    daq.is_claimed_externally = True
    with (
        emulate_libuldaq(daq) as library,
        mock.patch.object(linux, "USB_DEVICES", tmp_path),
        mock.patch.object(linux, "time") as clock,
    ):
        for clock.monotonic.return_value in np.geomspace(1, 3.2e7, 200):
            assert "in use" in get_open_error()
        assert 0 < library.leaked_descriptor_count < 40
        daq.is_claimed_externally = False
        clock.monotonic.return_value *= 3
        with open_source(Usb1208fsSettings(), [0]) as (source, _):
            assert read_blocks(source)


def test_minimum_rate_uses_block_transfers(daq):
    with open_source(Usb1208fsSettings(rate_hz=1000), range(4)):
        assert not daq.is_immediate


def test_overrun_error_suggests_lower_rate(daq, monkeypatch):
    monkeypatch.setattr(scan, "STALL_TIMEOUT_S", 0.05)
    with (
        open_source(Usb1208fsSettings(), [0]) as (source, _),
        pytest.raises(SourceError) as exc_info,
    ):
        daq.fault = "overrun"
        read_blocks(source, 10**6)
    assert "lower rate_hz" in exc_info.value.remedy


def test_unmapped_error_includes_vendor_message(daq):
    too_fast = scan.ScanSetup(60_000, "differential", 10.0)
    source = scan.Usb1208fs(too_fast, None, [0])
    with closing(source), pytest.raises(SourceError, match=r"error (22|24): emulated error \1"):
        source.open()


def test_second_source_fails_without_interrupting_first(daq):
    with open_source(Usb1208fsSettings(), [0]) as (source, _):
        assert "in use" in get_open_error()
        assert read_blocks(source)


@pytest.mark.parametrize("emulate", [emulate_libuldaq, emulate_cbw])
def test_serial_selects_between_two_devices(emulate):
    first_daq = install_step_clock(Daq(lambda _, t: np.full(len(t), 1.25), serial="01A2B3C4"))
    second_daq = install_step_clock(Daq(lambda _, t: np.full(len(t), 2.5), serial="1F00AA0"))
    with emulate(first_daq, second_daq):
        assert "several" in get_open_error()
        assert "one of: 01A2B3C4, 1F00AA0" in get_open_error(serial="123")
        with (
            open_source(Usb1208fsSettings(serial="01f00aa0"), [0]) as (second, _),
            open_source(Usb1208fsSettings(serial="1A2B3C4"), [0]) as (first, _),
        ):
            assert [read_blocks(source)[0].samples[0, 0] for source in (first, second)] == [
                1.25,
                2.5,
            ]


def test_open_reports_missing_permission_and_not_serial_mismatch():
    daq = Daq(create_three_phase_signal())
    daq.has_permission = False
    with emulate_libuldaq(daq):
        assert "udev" in get_open_error(serial=daq.serial)


def test_plus_model_is_selected_beside_original_model():
    daq = install_step_clock(Daq(create_three_phase_signal()))
    with emulate_libuldaq(daq) as library:
        library._write_sysfs()
        (original_directory := library.sysfs / "2-1").mkdir()
        files = {"uevent": "PRODUCT=9db/82/100", "serial": "A1", "busnum": "2", "devnum": "1"}
        for name, text in files.items():
            (original_directory / name).write_text(text)
        assert "one of: A1, 01D97CFA" in get_open_error()
        with open_source(Usb1208fsSettings(serial=daq.serial), [0]) as (source, _):
            assert read_blocks(source)


@pytest.mark.parametrize(
    ("library", "package", "loader", "remedy"),
    [(linux.Uldaq, "uldaq", "CDLL", "libuldaq"), (windows.Mcculw, "mcculw", "WinDLL", "InstaCal")],
)
def test_missing_native_library_error_names_package_to_install(
    library, package, loader, remedy, monkeypatch
):
    monkeypatch.setattr(scan, "PlatformLibrary", library)
    missing = mock.patch(f"ctypes.{loader}", side_effect=OSError("not found"), create=True)
    with isolate_package(package), missing:
        assert remedy in get_open_error()


def test_settings_reject_invalid_rate_channel_and_range():
    with pytest.raises(InputError, match="rate_hz to 12500 or less"):
        Usb1208fsSettings(rate_hz=12_501).create_source([0, 1, 2, 3])
    with pytest.raises(InputError, match="no channel 4 in differential mode"):
        Usb1208fsSettings().create_source([4])
    with pytest.raises(ValidationError, match="single_ended mode has 10"):
        Usb1208fsSettings(mode="single_ended", range_v=5)
