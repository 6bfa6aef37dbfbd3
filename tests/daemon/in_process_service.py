"""Runs the service in the test process, on scripted sources that are not paced to real time."""

import threading
import time
from contextlib import contextmanager
from functools import cache
from itertools import count

import numpy as np

from motord.config import Config
from motord.outputs.base import Output
from motord.service.main import Service
from motord_drivers.source import Block, SourceSettings, Stream
from tests.broker import wait_until
from tests.daemon.daemon_process import create_config_table


@cache
def generate_currents(rate_hz, lost_phase=False):
    """Return one periodic second of three 50 Hz currents and a torque, shaped (4, `rate_hz`)."""
    angle = 2 * np.pi * (50 * np.arange(rate_hz) / rate_hz - np.arange(3)[:, None] / 3)
    phases = 2.4 * np.cos(angle)
    if lost_phase:
        phases = np.stack([phases[0], -phases[0], 0 * phases[0]])
    signal = np.vstack([phases, np.full(rate_hz, 4.0)])
    return (signal + np.random.default_rng(0).normal(0, 0.005, signal.shape)).astype(np.float32)


class ScriptedSource(SourceSettings):
    """A fake source that is also its own settings object.

    `script(get_view)` yields blocks, exceptions to raise, or None for a read without data.
    """

    script: object
    rate_hz: float = 2000
    capture_period_s: float | None = None
    _view = _blocks = None

    def create_source(self, channels):
        self._channels = list(channels)
        self._blocks = self._blocks or self.script(lambda: self._view)
        return self

    def open(self):
        return Stream(self.rate_hz, self.capture_period_s)

    def read(self):
        block = next(self._blocks, None)
        if isinstance(block, Exception):
            raise block
        if block is None:
            return time.sleep(0.02)
        return Block(block.start, block.samples[self._channels], block.clipped_rows)

    def close(self):
        pass


def create_unpaced_source(seconds, rate_hz=2000):
    """Return a source that emits each item of `seconds` once the previous one has been analysed.

    An item is `(second, signal)`, or `(second, signal, clipped_rows)`.
    """

    def iter_blocks(view):
        for second, *content in seconds:
            yield Block(second * rate_hz, *content)
            while max(status.backlog_s for status in view().get_snapshot().sources.values()) > 0.25:
                pass

    return ScriptedSource(script=iter_blocks, rate_hz=rate_hz)


def create_phase_loss_source(healthy_s=2):
    """Return a source that loses a phase after `healthy_s` seconds.

    It is unpaced until three seconds after the fault, then runs at about real time.
    """

    def iter_seconds():
        for second in count():
            if second > healthy_s + 3:
                time.sleep(0.5)
            yield second, generate_currents(2000, lost_phase=second >= healthy_s)

    return create_unpaced_source(iter_seconds())


class VerdictCollector(list, Output):
    """An output that keeps every verdict."""

    publish_verdict = list.append

    def start(self):
        pass

    def stop(self):
        pass

    def wait_for_verdict(self, predicate):
        """Wait for and return the first collected verdict that satisfies `predicate`."""
        return wait_until(lambda: next(filter(predicate, self[:]), None), "a verdict")


@contextmanager
def run_service(directory, *outputs, **tables):
    """Run a `Service` in a thread and yield it. `tables` are passed to `create_config_table`."""
    config = Config.model_validate(create_config_table(state_dir=directory / "state", **tables))
    service = Service(config, outputs)
    for source in config.sources.values():
        if isinstance(source, ScriptedSource):
            source._view = service.view
    thread = threading.Thread(target=service.run)
    thread.start()
    try:
        service.view.get_snapshot()
        yield service
    finally:
        service.stop()
        thread.join()
