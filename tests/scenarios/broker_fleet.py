"""Real daemons behind the bridged brokers of deploy/fleet."""

import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime

from tests.broker import wait_until
from tests.deploy.shipped_brokers import EdgeBroker, PlantBroker

FIRST_SEQ = 1
TIMEOUT_S = 300
CONFIG = """
node = "{node}"
mqtt.port = {port}
web.enabled = false
sparkplug.group = "plant"
sources.sim = {{ type = "simulator", seed = {seed}, faults = {faults} }}
[motors.pump-7]
poles = 4
rated_hz = 50
rated_rpm = 1410
rated_amps = 1.9
ia = {{ source = "sim", channel = 0 }}
ib = {{ source = "sim", channel = 1 }}
ic = {{ source = "sim", channel = 2 }}
torque = {{ source = "sim", channel = 3 }}
"""


@dataclass
class DeliveryCounts:
    verdicts: int = 0
    buffered_during_outages: int = 0
    missing: int = 0
    out_of_order: int = 0
    duplicates: int = 0


@contextmanager
def run_daemon(config):
    """Run `motord run` on the file `config` and yield the process, logging to a sibling file."""
    with config.with_suffix(".log").open("w") as log:
        command = [sys.executable, "-m", "motord", "run", "-c", config]
        with subprocess.Popen(command, stderr=log) as process:
            try:
                yield process
            finally:
                process.terminate()


def parse_verdict_time(verdict):
    """Return the `time` of a verdict payload in Unix seconds."""
    return datetime.fromisoformat(verdict["time"]).timestamp()


class Fleet(ExitStack):
    """Daemons with one simulated motor each. The first motor has broken rotor bars."""

    def __init__(self, directory, daemon_count):
        super().__init__()
        self.nodes = [f"line-{number}" for number in range(daemon_count)]
        self.edges = {}
        self._directory, self._outages = directory, []

    def start(self):
        self.plant = self.enter_context(PlantBroker(self._directory, self.nodes))
        self.historian = self.enter_context(self.plant.create_subscriber("telegraf"))
        for seed, node in enumerate(self.nodes):
            edge = self.edges[node] = self.enter_context(
                EdgeBroker(self._directory, node, self.plant)
            )
            faults = "[]" if seed else '[{ type = "rotor_bar" }]'
            text = CONFIG.format(node=node, port=edge.port, seed=seed, faults=faults)
            (config := self._directory / f"{node}.toml").write_text(text)
            self.enter_context(run_daemon(config))
        self.wait_for_new_verdicts()

    def wait_for_new_verdicts(self):
        """Wait until the historian has, from every node, a verdict made after this call."""
        now = time.time()
        for node in self.nodes:
            wait_until(lambda node=node: self._get_latest_verdict_time(node) > now, node, TIMEOUT_S)

    @contextmanager
    def simulate_outage(self, frozen=False):
        """Stop the plant broker within the context, then restore it and wait for new verdicts.

        `frozen` suspends it instead, to simulate a dead link: connections stay open without
        replies.
        """
        self.plant.suspend_process() if frozen else self.plant.stop()
        start_s = time.time()
        yield
        self._outages.append((start_s, time.time()))
        self.plant.resume_process() if frozen else self.plant.start()
        self.wait_for_new_verdicts()

    def count_deliveries(self):
        """Count the received, missing, reordered, duplicated and buffered verdicts of all nodes."""
        counts = DeliveryCounts()
        for node in self.nodes:
            arrivals = self.historian.get_payloads(f"motord/{node}/+/verdict")
            times_by_seq = {verdict["seq"]: parse_verdict_time(verdict) for verdict in arrivals}
            counts.verdicts += len(times_by_seq)
            counts.missing += len(set(range(FIRST_SEQ, max(times_by_seq))) - times_by_seq.keys())
            counts.out_of_order += sum(
                a != b for a, b in zip(times_by_seq, sorted(times_by_seq), strict=True)
            )
            counts.duplicates += len(arrivals) - len(times_by_seq)
            counts.buffered_during_outages += sum(
                start_s < created_s < end_s
                for created_s in times_by_seq.values()
                for start_s, end_s in self._outages
            )
        return counts

    def _get_latest_verdict_time(self, node):
        """Return the Unix time of the last verdict received from `node`, or 0."""
        messages = (
            message
            for message in reversed(self.historian.messages)
            if message.topic.startswith(f"motord/{node}/")
        )
        return next(
            (
                parse_verdict_time(message.json)
                for message in messages
                if message.topic.endswith("/verdict")
            ),
            0,
        )
