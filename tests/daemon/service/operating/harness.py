"""Runs the service in process, on a signal that a test can switch at run time."""

import time
from contextlib import contextmanager
from itertools import count

import numpy as np

from motord.config import Config
from motord_drivers.simulator.waveforms import simulate_signals
from tests.broker import wait_until
from tests.daemon.daemon_process import create_config_table
from tests.daemon.in_process_service import (
    VerdictCollector,
    create_unpaced_source,
    generate_currents,
    run_service,
)
from tests.signals import create_simulation_config

RUNNING, LOST_PHASE = generate_currents(2000), generate_currents(2000, lost_phase=True)
STOPPED = np.random.default_rng(1).normal(0, 0.005, RUNNING.shape).astype(np.float32)


def simulate_currents(*faults, **settings):
    """Return an endless iterator of one-second, three-current blocks with `faults`."""
    return simulate_signals(create_simulation_config(*faults, **settings), ("ia", "ib", "ic"))


class ServiceHarness:
    def __init__(self, signal):
        self.signal = signal
        """A one-second array that repeats, or an iterator of one-second arrays."""
        self.verdicts = VerdictCollector()
        self.source = create_unpaced_source(self._iter_seconds())
        self.service = self.tables = None

    def _iter_seconds(self):
        """Yield (second index, one-second block) pairs of the current `signal` forever."""
        for second in count():
            if isinstance(signal := self.signal, np.ndarray):
                time.sleep(0.02)
            yield second, signal if isinstance(signal, np.ndarray) else next(signal)

    def wait_for_next_verdict(self, predicate=lambda verdict: True):
        """Wait for and return the first verdict after this call that satisfies `predicate`."""
        start_index = len(self.verdicts)
        return wait_until(
            lambda: next(filter(predicate, self.verdicts[start_index:]), None), "a verdict", 60
        )

    def wait_for_offset(self, offset_s):
        """Wait for and return the next verdict whose signal time is at least `offset_s`."""
        return self.wait_for_next_verdict(lambda verdict: verdict.offset_s >= offset_s)

    def switch_signal(self, signal, predicate):
        """Switch the source to `signal`, and return the next verdict that satisfies `predicate`."""
        start_index, self.signal = len(self.verdicts), signal
        return wait_until(
            lambda: next(filter(predicate, self.verdicts[start_index:]), None), "a verdict"
        )

    def reload(self, **tables):
        """Merge `tables` into the config, reload the service, and assert that it succeeded."""
        self.tables |= tables
        table = create_config_table(state_dir=self.service.config.state_dir, **self.tables)
        self.service.reload(lambda: Config.model_validate(table))
        assert not [
            notice for notice in self.service.view.get_snapshot().notices if "reload" in notice
        ]

    def get_motor_status(self, motor="pump"):
        return self.service.view.get_snapshot().motors[motor]


@contextmanager
def run_harness(directory, signal, source="rig", **tables):
    """Run the service on `signal` with config `tables`, and yield its `ServiceHarness`."""
    harness = ServiceHarness(signal)
    harness.tables = {"sources": {source: harness.source}, **tables}
    with run_service(directory, harness.verdicts, **harness.tables) as harness.service:
        yield harness


def match_condition(condition):
    """Return a predicate that tests whether a verdict has `condition`."""
    return lambda verdict: verdict.condition == condition


def is_stopped(verdict):
    return verdict.state == "stopped"
