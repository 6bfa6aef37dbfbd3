import gc
import tracemalloc
from contextlib import closing

import numpy as np
import pytest
from pydantic import ValidationError

from motord_drivers.dsox3024a import link
from motord_drivers.dsox3024a import scope as driver
from motord_drivers.dsox3024a.resample import resample_trace
from motord_drivers.dsox3024a.settings import Dsox3024aSettings
from motord_drivers.errors import InputError, SourceError
from tests.emulators.scope import Scope
from tests.emulators.signals import (
    compute_phasors,
    create_three_phase_signal,
    open_source,
    read_blocks,
)


@pytest.fixture
def scope(monkeypatch):
    monkeypatch.setattr(driver, "POLL_S", 0.002)
    with Scope(create_three_phase_signal(2.0, first_channel=2), speed=500) as scope:
        yield scope


def read_capture(scope, channels=(1,), **settings):
    """Open a source on the emulated `scope` with `settings`, and return its first block."""
    settings = {"capture_s": 1, "range_v": 2.5} | settings
    with open_source(Dsox3024aSettings(address=scope.address, **settings), channels) as (source, _):
        return read_blocks(source)[0]


@pytest.mark.slow
def test_default_capture_is_10_s_at_10_khz_from_full_memory(scope):
    scope.memory_points = 2_000_000
    scope.settings |= {f"CHANnel{number}:RANGe": 5.0 for number in range(1, 5)}
    with open_source(Dsox3024aSettings(address=scope.address), [1, 2, 3, 4]) as (source, stream):
        [block] = read_blocks(source)
    assert (stream.rate_hz, block.samples.shape) == (10_000, (4, 100_000))
    amplitudes = compute_phasors(block.samples[1:], stream.rate_hz)
    assert abs(amplitudes) == pytest.approx([2, 2, 2], rel=0.002)
    assert np.angle(amplitudes / amplitudes[0], deg=True) == pytest.approx([0, -120, 120], abs=0.05)
    assert not block.clipped_rows


def test_capture_does_not_alias_switching_frequency(scope):
    scope.signal = lambda _, t: np.sin(2 * np.pi * 50 * t) + np.sin(2 * np.pi * 9870 * t)
    samples = read_capture(scope).samples
    assert abs(compute_phasors(samples, 10_000)) == pytest.approx(1, rel=0.002)
    assert abs(compute_phasors(samples, 10_000, hz=130)) < 10 ** (-65 / 20)


def test_capture_keeps_and_applies_front_panel_range_and_offset(scope):
    scope.signal = lambda _, t: 3 + 0.1 * np.sin(2 * np.pi * 50 * t)
    scope.settings |= {"CHANnel1:RANGe": 0.4, "CHANnel1:OFFSet": 3.05}
    samples = read_capture(scope, [1, 3], range_v={3: 4}).samples
    assert samples.mean(axis=1) == pytest.approx([3, 3], abs=0.005)
    assert samples[0].max() == pytest.approx(3.1, abs=0.002)
    assert (scope.settings["CHANnel1:RANGe"], scope.settings["CHANnel3:RANGe"]) == (0.4, 8)


def test_capture_reports_clipped_rows(scope):
    peaks_v = {1: 5, 2: 2, 4: -5}
    scope.signal = lambda channel, t: peaks_v[channel] * np.sin(2 * np.pi * 25 * t) ** 2
    assert read_capture(scope, [1, 2, 4]).clipped_rows == {0, 2}


def test_capture_converts_missing_points_to_nan_without_clipping(scope):
    scope.missing_points = slice(100_000, 102_000)
    block = read_capture(scope)
    missing = np.flatnonzero(np.isnan(block.samples[0]))
    assert 4990 <= missing[0] <= 5000 and 5099 <= missing[-1] <= 5110
    assert not block.clipped_rows


def test_capture_resets_front_panel_modes_and_starts_after_gap(scope):
    scope.settings |= {"TIMebase:MODE": "ROLL", "ACQuire:TYPE": "PEAK"}
    scope.errors = ['-410,"Query INTERRUPTED"']
    with open_source(Dsox3024aSettings(address=scope.address, capture_s=1), [2]) as (source, _):
        scope.settings["CHANnel1:DISPlay"] = "0"  # doubles the scope's own rate
        first, second = read_blocks(source, 20_000)
    assert first.samples.shape == second.samples.shape == (1, 10_000)
    assert second.start > first.start + 10_000
    assert (scope.settings["TIMebase:MODE"], scope.settings["ACQuire:TYPE"]) == ("MAIN", "NORMal")


@pytest.mark.slow
def test_capture_ignores_arm_event_of_free_running_scope(scope):
    scope.speed = 2  # slow enough that a trigger forced too soon is lost
    assert read_capture(scope).samples.shape == (1, 10_000)


def test_capture_disables_segmented_memory(scope):
    scope.settings["ACQuire:MODE"] = "SEGMented"
    scope.signal = lambda _, t: np.sin(2 * np.pi * 3000 * t)
    assert abs(compute_phasors(read_capture(scope).samples, 10_000, hz=3000)) == pytest.approx(
        1, rel=0.01
    )


@pytest.mark.slow
def test_slow_transfer_times_out_without_blocking_read(scope, monkeypatch):
    scope.bytes_per_s = 50_000
    with open_source(Dsox3024aSettings(address=scope.address, capture_s=1), [1]) as (source, _):
        while ":WAVeform:DATA?" not in scope.received:
            assert source.read() is None
        monkeypatch.setattr(driver, "MAX_TRANSFER_S", 0.3)
        with pytest.raises(SourceError, match=r"did not send a capture within 0\.3 s"):
            read_blocks(source)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("silent", "did not answer .*: timed out"),
        ("truncated", r"did not finish answering :WAVeform:DATA\?"),
        ("short", "sent 500 of 200000 points"),
        ("garbled", "answered :WAVeform:PREamble"),
        ("dialog", "Settings conflict"),
        ("no_trigger", "did not trigger"),
    ],
)
def test_scope_fault_raises_source_error_and_source_reopens(scope, fault, cause, monkeypatch):
    monkeypatch.setattr(link, "TIMEOUT_S", 1.0)
    monkeypatch.setattr(driver, "CAPTURE_GRACE_S", 0)
    with open_source(Dsox3024aSettings(address=scope.address, capture_s=1), [1]) as (source, _):
        scope.fault = fault
        with pytest.raises(SourceError, match=cause):
            read_blocks(source)
        scope.fault = None
        source.close()
        source.open()
        assert read_blocks(source)[0].start == 0


def test_only_first_capture_after_reopen_is_short(scope):
    with open_source(Dsox3024aSettings(address=scope.address), [1]) as (source, _):
        source.close()
        source.open()
        blocks = read_blocks(source, 100_000)
    assert [block.samples.shape[1] for block in blocks] == [10_000, 100_000]


def test_open_sends_only_idn_query_to_other_instrument(scope):
    scope.identity = "RIGOL TECHNOLOGIES,DS1054Z,DS1ZA0000,00.04.04"
    with pytest.raises(SourceError, match="not a DSO-X 3024A but 'RIGOL"):
        read_capture(scope)
    assert scope.received == ["*IDN?"]


def test_open_accepts_keysight_identity(scope):
    scope.identity = "KEYSIGHT TECHNOLOGIES,DSO-X 3024A,MY53160346,02.65.2021030741"
    assert read_capture(scope).samples.size


def test_unsupported_range_raises_and_drains_error_queue(scope):
    with pytest.raises(SourceError, match="Data out of range"):
        read_capture(scope, [1, 2], range_v=500)
    assert not scope.errors


def test_open_without_scope_gives_remedy_for_interface(scope):
    scope.disconnect_cable()
    for address, remedy in (
        (scope.address, "I/O menu"),
        ("USB0::0x0957::0x17A6::NONE::INSTR", "udev"),
    ):
        source = Dsox3024aSettings(address=address).create_source([1])
        with closing(source), pytest.raises(SourceError, match=address) as exc_info:
            source.open()
        assert remedy in exc_info.value.remedy


@pytest.mark.slow
def test_failed_open_leaks_no_memory(scope):
    scope.disconnect_cable()
    source = Dsox3024aSettings(address=scope.address).create_source([1])

    def measure_memory_after(attempt_count):
        for _ in range(attempt_count):
            with closing(source), pytest.raises(SourceError):
                source.open()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    measure_memory_after(1)
    tracemalloc.start()
    try:
        assert measure_memory_after(200) < 200 * 300
    finally:
        tracemalloc.stop()


def test_settings_reject_invalid_channel_and_address():
    with pytest.raises(InputError, match="no channel 0"):
        Dsox3024aSettings(address="TCPIP0::localhost::INSTR").create_source([0])
    with pytest.raises(ValidationError, match="TCPIP0::HOST"):
        Dsox3024aSettings(address="127.0.0.1")
    with pytest.raises(ValidationError, match="use 5025"):
        Dsox3024aSettings(address="TCPIP0::localhost::5024::SOCKET")


@pytest.mark.slow
@pytest.mark.parametrize("from_hz", [6250, 10_000, 15_625, 62_500, 78_125, 100_000, 199_999.999])
def test_resample_trace_preserves_passband_and_rejects_aliases(from_hz):
    def generate_tone(hz, rate_hz, delay_s=0.0):
        return np.sin(2 * np.pi * hz * (np.arange(round(rate_hz)) / rate_hz - delay_s))

    # A filter of even length is centred between two input samples.
    delay_s = 0.5 / from_hz if from_hz >= 20_000 else 0
    for hz, edge in (50, 0), (2000, 40):
        resampled = resample_trace(generate_tone(hz, from_hz).astype(np.float32), from_hz, 10_000)
        assert resampled.dtype == np.float32
        error = resampled - generate_tone(hz, 10_000, delay_s)
        assert abs(error[edge : len(error) - edge]).max() < 0.002
    for hz in range(6500, int(from_hz / 2), 1100):
        resampled = resample_trace(generate_tone(hz, from_hz).astype(np.float32), from_hz, 10_000)
        window = np.hanning(len(resampled))
        assert abs(np.fft.rfft(resampled * window))[:3600].max() / (window.sum() / 2) < 10 ** (
            -65 / 20
        )
