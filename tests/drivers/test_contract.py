"""Contract tests for every source type. To include real instruments, set these variables:

MOTORD_TEST_DAQ=SERIAL MOTORD_TEST_SCOPE=ADDRESS pytest tests/drivers -k hardware
"""

import itertools
import subprocess
import sys
import time
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from motord.config.schema import SOURCE_TYPES
from motord_drivers.context import SourceContext
from motord_drivers.directory.settings import DirectorySettings
from motord_drivers.dsox3024a.settings import Dsox3024aSettings
from motord_drivers.errors import InputError
from motord_drivers.files import write_recording
from motord_drivers.mqtt.settings import MqttSourceSettings
from motord_drivers.replay import ReplaySettings
from motord_drivers.simulator.settings import SimulatorSettings
from motord_drivers.source import RecordingSource
from motord_drivers.usb1208fs.settings import Usb1208fsSettings
from tests.broker import Broker
from tests.emulators.cbw import emulate_cbw
from tests.emulators.daq import Daq
from tests.emulators.libuldaq import emulate_libuldaq
from tests.emulators.libusb import OriginalDaq, disable_fifo_overflow, emulate_libusb
from tests.emulators.publisher import (
    TOPIC,
    create_broker_context,
    encode_message,
    publish_in_background,
)
from tests.emulators.scope import Scope
from tests.emulators.signals import (
    create_three_phase_signal,
    open_source,
    read_blocks,
    require_hardware,
)

CHANNELS = [1, 3]


def bind_context(settings, context):
    """Return an object like `settings`, whose `create_source` passes `context`."""
    return SimpleNamespace(
        create_source=partial(settings.create_source, context=context), context=context
    )


@pytest.fixture(
    params=[
        *sorted({*SOURCE_TYPES, "usb1208fs-windows", "usb1208fs-original"}),
        "usb1208fs-hardware",
        "usb1208fs-original-hardware",
        "dsox3024a-hardware",
    ]
)
def settings(request, tmp_path, monkeypatch):
    match request.param:
        case "usb1208fs" | "usb1208fs-windows":
            emulate = emulate_libuldaq if request.param == "usb1208fs" else emulate_cbw
            with emulate(Daq(create_three_phase_signal())) as library:
                yield Usb1208fsSettings()
            assert not library.leaks
        case "usb1208fs-original":
            disable_fifo_overflow(monkeypatch)
            with emulate_libusb(
                OriginalDaq(create_three_phase_signal()), is_calibrated=True
            ) as usb:
                yield Usb1208fsSettings()
            assert not usb.leaks
        case "mqtt":
            payloads = (encode_message(start, np.ones((4, 20))) for start in itertools.count(0, 20))
            with Broker(tmp_path) as broker, publish_in_background(broker.port, payloads, 0.025):
                context = create_broker_context(broker.port)
                yield bind_context(MqttSourceSettings(topic=TOPIC), context)
        case "directory":
            roles = ["ia", "ib", "ic", "torque"]
            write_recording(tmp_path / "a.motord", 5000, roles, [np.ones((4, 300), "f4")])
            context = SourceContext(processed_files={})
            yield bind_context(DirectorySettings(path=tmp_path, settle_s=0), context)
        case "dsox3024a":
            with Scope(create_three_phase_signal(), speed=100) as scope:
                yield Dsox3024aSettings(address=scope.address, capture_s=1)
        case "simulator":
            yield SimulatorSettings()
        case "replay":
            path = tmp_path / "short.motord"
            write_recording(path, 5000, ["ia", "ib", "ic", "torque"], [np.ones((4, 300), "f4")])
            yield ReplaySettings(path=path, loop=True)
        case "usb1208fs-hardware":
            yield Usb1208fsSettings(serial=require_hardware("MOTORD_TEST_DAQ"))
        case "usb1208fs-original-hardware":
            yield Usb1208fsSettings(serial=require_hardware("MOTORD_TEST_ORIGINAL_DAQ"))
        case "dsox3024a-hardware":
            yield Dsox3024aSettings(address=require_hardware("MOTORD_TEST_SCOPE"), capture_s=1)
        case _:
            pytest.fail(f"add the source type {request.param} to this suite")


def test_read_returns_ordered_float32_blocks_that_are_not_overwritten(settings):
    started_at = time.monotonic()
    with open_source(settings, CHANNELS) as (source, stream):
        [first] = read_blocks(source)
        copy = first.samples.copy()
        if first.recording:
            settings.context.processed_files[first.recording.name] = first.recording.fingerprint
            assert source.read() is None
        blocks = [first, *read_blocks(source, 0.2 * stream.rate_hz)]
    assert first.start == 0
    assert np.array_equal(first.samples, copy, equal_nan=True)
    for block in blocks:
        assert block.samples.dtype == np.float32
        assert block.samples.shape[0] == len(CHANNELS) and block.samples.shape[1] > 0
        assert block.clipped_rows <= {0, 1}
    gaps = [b.start - a.start - a.samples.shape[1] for a, b in itertools.pairwise(blocks)]
    if isinstance(source, RecordingSource):
        assert (stream.rate_hz, first.recording.rate_hz) == (0, 5000)
    elif stream.capture_period_s:
        assert min(gaps) > 0
        assert first.samples.shape[1] / stream.rate_hz <= stream.capture_period_s
    else:
        assert not any(gaps)
        assert blocks[-1].start / stream.rate_hz <= time.monotonic() - started_at


def test_source_closes_in_any_state_and_reopens_at_sample_zero(settings):
    source = settings.create_source(CHANNELS)
    source.close()
    streams = []
    for _ in range(2):
        streams.append(source.open())
        start = read_blocks(source)[0].start
        source.close()
        source.close()
        assert start == 0
    assert streams[0] == streams[1]


def test_create_source_rejects_invalid_channel(settings):
    # A recording or a message, unlike a device, can have 100 channels.
    with pytest.raises(InputError):
        settings.create_source([1024 if hasattr(settings, "context") else 99])


@pytest.mark.slow
def test_create_source_imports_no_vendor_library():
    script = """
import sys
from motord_drivers.dsox3024a.settings import Dsox3024aSettings
from motord_drivers.usb1208fs.settings import Usb1208fsSettings
Usb1208fsSettings().create_source([0])
Dsox3024aSettings(address="USB0::1::2::3").create_source([1])
print(*sorted({"mcculw", "pyvisa", "scipy", "uldaq", "usb"} & set(sys.modules)), end="")
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == ""
