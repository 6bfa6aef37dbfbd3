"""A simulated motor wired to both emulated instruments, and the config that describes it."""

import itertools
import threading
from contextlib import contextmanager
from functools import cache

import numpy as np

from motord.config import load_config
from motord.service.main import Service
from motord_drivers.simulator.settings import SimulatorSettings
from motord_drivers.simulator.waveforms import simulate_signals
from tests.emulators.daq import Daq
from tests.emulators.libuldaq import emulate_libuldaq
from tests.emulators.libusb import OriginalDaq, emulate_libusb
from tests.emulators.scope import Scope

SIMULATION_CONFIG = SimulatorSettings(rate_hz=10_000)
SIMULATION_S = 60
VOLTS_PER_UNIT = {"ia": 0.5, "ib": 0.5, "ic": 0.5, "torque": 1.0, "flux": 1.0}

BOTH_INSTRUMENTS = """
ia = { source = "daq", channel = 0, scale = 2.0 }
ib = { source = "daq", channel = 1, scale = 2.0 }
ic = { source = "daq", channel = 2, scale = 2.0 }
torque = { source = "daq", channel = 3 }
flux = { source = "scope", channel = 1 }
"""
DAQ_ONLY = BOTH_INSTRUMENTS.partition("flux")[0]
SCOPE_ONLY = """
flux = { source = "scope", channel = 1 }
ia = { source = "scope", channel = 2, scale = 2.0 }
ib = { source = "scope", channel = 3, scale = 2.0 }
ic = { source = "scope", channel = 4, scale = 2.0 }
"""


@cache
def simulate_reference_signals():
    """Return the simulated motor's samples by role, in engineering units."""
    roles = list(VOLTS_PER_UNIT)
    return dict(
        zip(
            roles,
            np.hstack(
                [*itertools.islice(simulate_signals(SIMULATION_CONFIG, roles), SIMULATION_S)]
            ),
            strict=True,
        )
    )


class Rig:
    def __init__(self, directory, broker_port, daq_class=Daq):
        self.path, self._broker_port = directory / "motord.toml", broker_port
        self.gains = dict(VOLTS_PER_UNIT)
        """Volts per engineering unit, by role. Change one to inject a sensor fault."""
        self._waveforms = simulate_reference_signals()
        self.daq = daq_class(
            lambda channel, t: self._sample_volts(["ia", "ib", "ic", "torque"][channel], t)
        )
        self.scope = Scope(
            lambda channel, t: self._sample_volts(["flux", "ia", "ib", "ic"][channel - 1], t - t[0])
        )

    def _sample_volts(self, role, times_s):
        """Return the sensor voltage for `role` at `times_s`, from the looped signal."""
        waveform = self._waveforms[role]
        index, fraction = np.divmod(times_s * SIMULATION_CONFIG.rate_hz, 1)
        left, right = (waveform.take(index.astype(int) + step, mode="wrap") for step in (0, 1))
        return self.gains[role] * (left + fraction * (right - left))

    def write_config(self, wiring=BOTH_INSTRUMENTS, capture_s=1, rated_amps=1.9):
        """Write a motord.toml with the channel assignments in `wiring`, and return its path."""
        self.path.write_text(f"""
node = "line-3"
mqtt.port = {self._broker_port}
web.enabled = false
sources.daq = {{ type = "usb1208fs" }}

[sources.scope]
type = "dsox3024a"
address = "{self.scope.address}"
capture_s = {capture_s}
range_v = 2.5

[motors.pump-7]
poles = 4
rated_hz = 50
rated_rpm = 1410
rated_amps = {rated_amps}
{wiring}""")
        return self.path

    @contextmanager
    def run_service(self):
        """Run and yield the real service, in this process so that it uses the emulated library."""
        service = Service(load_config(self.path))
        thread = threading.Thread(target=service.run)
        thread.start()
        try:
            yield service
        finally:
            service.stop()
            thread.join()


@contextmanager
def open_rig(directory, broker_port, daq_class=Daq):
    """Yield a `Rig` with both emulators running. On exit, assert that no DAQ handle leaked."""
    rig = Rig(directory, broker_port, daq_class)
    emulate = emulate_libusb if daq_class is OriginalDaq else emulate_libuldaq
    with emulate(rig.daq) as library, rig.scope:
        yield rig
    assert not library.leaks
