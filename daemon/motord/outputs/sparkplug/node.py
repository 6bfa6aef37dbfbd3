"""The Sparkplug edge node: one thread that maintains a session and publishes verdicts on it."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from functools import partial

from motord.config import Config, MqttSettings
from motord.config.sparkplug import SparkplugSettings
from motord.messages.status import MotorStatus
from motord.messages.verdict import Verdict
from motord.outputs.base import Output, OutputContext
from motord.outputs.mqtt.client import create_client, describe_connection_failure
from motord.outputs.mqtt.reconnect import Reconnector
from motord.outputs.sparkplug.device import SparkplugDevice
from motord.outputs.sparkplug.history import ROWS_PER_POLL, HistoryEntry, SparkplugHistory
from motord.outputs.sparkplug.names import build_unique_tag_names, sanitize_tag_name
from motord.outputs.sparkplug.sequencer import Sequencer
from motord.outputs.sparkplug.session import (
    CLOSE_TIMEOUT_S,
    POLL_INTERVAL_S,
    PrimaryHost,
    SparkplugSession,
)
from motord.outputs.sparkplug.tags import MotorTags
from motord.store.store import Store
from motord_drivers.errors import InputError
from motord_drivers.signals import get_pipeline_roles

MIN_RECONNECT_DELAY_S = 0.25
MAX_RECONNECT_DELAY_S = 8.0
# The retained STATE of an online primary host arrives within this time after CONNECT.
HOST_STATE_TIMEOUT_S = 2.0

log = logging.getLogger(__name__)


def create_output(context: OutputContext) -> Output:
    return SparkplugNode(context.config, context.fault_types, context.store)


class SparkplugNode(Output):
    def __init__(
        self, config: Config, fault_types: Mapping[str, Sequence[str]], store: Store
    ) -> None:
        """Raises `InputError` if the broker's credentials cannot be used."""
        settings = config.sparkplug or SparkplugSettings()
        create_client(config.mqtt, "")
        self._mqtt = config.mqtt.model_copy(update={"client_id": settings.client_id})
        self._group = sanitize_tag_name(settings.group)
        # An ACL based on the username would deny any other node id, silently at QoS 0.
        is_username = config.node == config.mqtt.username
        self._name = config.node if is_username else sanitize_tag_name(config.node)
        self._host = PrimaryHost(settings.primary_host) if settings.primary_host else None
        self._devices = {
            name: SparkplugDevice(
                device_id,
                MotorTags(
                    fault_types[name],
                    get_pipeline_roles([*config.motors[name].channels]),
                    config.motors[name].description,
                    config.motors[name].asset_tag,
                ),
            )
            for name, device_id in build_unique_tag_names(config.motors).items()
        }
        batch_size = min(ROWS_PER_POLL, 1 + config.mqtt.backlog_per_s // 2)
        self._history = SparkplugHistory(
            store.sparkplug_outbox, config.motors, settings.history_verdicts, batch_size
        )
        self._bd_seq_path = config.state_dir / "sparkplug.bdseq"
        self._last_logged_state = ""
        self._problem: str | None = "no session with the broker yet"
        self._has_logged_outage = False
        self._is_reloading = False
        self._published_motors: set[str] = set()
        self._bd_seq: int | None = None
        self._reconnector = Reconnector(
            "sparkplug",
            self._mqtt,
            self._run_session,
            self._on_failure,
            run_id=store.run_id,
            backoff_range_s=(MIN_RECONNECT_DELAY_S, MAX_RECONNECT_DELAY_S),
            # While the broker is unreachable, this keeps the live queue from growing without limit.
            before_attempt=self._return_verdicts_to_outbox,
        )

    @property
    def notices(self) -> list[str]:
        return [f"Sparkplug: {problem}"] if (problem := self._problem) else []

    def start(self) -> None:
        self._reconnector.start()

    def stage_verdict(self, verdict: Verdict) -> None:
        self._history.stage_verdict(verdict)

    def publish_verdict(self, verdict: Verdict) -> None:
        self._history.enqueue_staged_verdict()
        self._published_motors.add(verdict.motor)

    def update_status(self, motor: str, status: MotorStatus) -> None:
        """Send a result that predates this output, since the next recording may be days away."""
        if status.recording_name and status.verdict and motor not in self._published_motors:
            self._published_motors.add(motor)
            self._history.live_queue.append(HistoryEntry(None, status.verdict))

    def poll(self) -> None:
        self._history.sync_outbox()

    def reload(self, config: Config) -> bool:
        self._is_reloading = True
        return False

    def stop(self) -> None:
        """Stop the node thread. Verdicts without confirmed delivery stay in the outbox."""
        self._reconnector.stop()
        # A thread that is still blocked in connect has sent no NBIRTH, and exits by itself.
        self._reconnector.join(2 * POLL_INTERVAL_S if self._is_reloading else CLOSE_TIMEOUT_S + 1)
        self._history.sync_outbox()

    def _run_session(self, mqtt: MqttSettings) -> None:
        """Connect with the next `bdSeq`, persist its successor, and run until the session ends."""
        bd_seq = self._load_bd_seq() if self._bd_seq is None else self._bd_seq
        session = SparkplugSession(mqtt, self._group, self._name, self._host, bd_seq)
        self._bd_seq = (bd_seq + 1) % 256
        with suppress(OSError):
            self._bd_seq_path.write_text(str(self._bd_seq))
        with closing(session):
            try:
                self._run_event_loop(session)
            finally:
                self._return_verdicts_to_outbox()

    def _on_failure(self, error: Exception) -> None:
        if isinstance(error, OSError | InputError):
            cause = describe_connection_failure(error) if isinstance(error, OSError) else error
            self._report_state(logging.WARNING, f"no session with the broker: {cause}")
        else:
            self._report_state(logging.ERROR, f"restarting after an internal error: {error!r}")

    def _load_bd_seq(self) -> int:
        """Return the stored birth/death sequence number, or 0 if the file is missing or invalid.

        Continuing the sequence across restarts keeps a delayed will from matching a new birth.
        """
        path = self._bd_seq_path
        with suppress(OSError):
            try:
                return int(path.read_text()) % 256
            except ValueError:
                backup_path = path.replace(f"{path}.unreadable")
                log.warning(
                    "Sparkplug: %s cannot be read, and is kept as %s", path, backup_path.name
                )
        return 0

    def _run_event_loop(self, session: SparkplugSession) -> None:
        """Send births, live verdicts and history until `stop` or until the primary host goes
        offline.
        """
        sequencer = None
        connected_s = last_replay_s = time.monotonic()
        while not self._reconnector.is_stopping:
            session.poll_network()
            if session.has_host_gone_offline:
                return
            if session.is_rebirth_requested:
                sequencer = None
            self._process_live_verdicts(session, sequencer)
            if not session.is_subscribed or session.is_congested:
                continue
            if self._host and not session.is_host_online:
                self._problem = f"waiting for the primary host {self._host.name}"
                if time.monotonic() - connected_s > HOST_STATE_TIMEOUT_S:
                    self._report_state(logging.WARNING, self._problem)
            elif sequencer is None:
                session.is_rebirth_requested = False
                devices, dropped_count = [*self._devices.values()], self._history.dropped_count
                sequencer = Sequencer(session.send_message, devices, session.bd_seq, dropped_count)
                self._update_online_motors(sequencer)
                suffix = (
                    f"; {dropped_count} verdicts so far did not fit in its history"
                    if dropped_count
                    else ""
                )
                self._report_state(logging.INFO, f"online as {self._group}/{self._name}{suffix}")
            elif due_count := int((time.monotonic() - last_replay_s) * self._mqtt.backlog_per_s):
                max_count = 1 + int(2 * POLL_INTERVAL_S * self._mqtt.backlog_per_s)
                self._replay_history(session, sequencer, min(due_count, max_count))
                last_replay_s = time.monotonic()
        self._process_live_verdicts(session, sequencer)

    def _process_live_verdicts(
        self, session: SparkplugSession, sequencer: Sequencer | None
    ) -> None:
        """Publish the queued live verdicts, or leave them to the outbox if `sequencer` is None."""
        if sequencer is None:
            self._return_verdicts_to_outbox()
            return
        live_queue = self._history.live_queue
        while live_queue:
            # Dequeue only after sending, so that an exception cannot lose the verdict.
            row_id, verdict = live_queue[0]
            device = self._devices[verdict.motor]
            sequencer.publish_sample(device, device.tags.create_sample(verdict))
            session.add_receipt_callback(partial(self._history.report_delivery, row_id))
            live_queue.popleft()
            if sequencer.is_device_online(device) != (verdict.motor in self._history.online_motors):
                self._update_online_motors(sequencer)

    def _replay_history(
        self, session: SparkplugSession, sequencer: Sequencer, max_count: int
    ) -> None:
        """Publish up to `max_count` entries of the replay queue as historical data."""
        replay_queue = self._history.replay_queue
        for _ in range(min(max_count, len(replay_queue))):
            row_id, verdict = replay_queue[0]
            device = self._devices[verdict.motor]
            if sequencer.replay_sample(device, device.tags.create_sample(verdict)):
                session.add_receipt_callback(partial(self._history.report_delivery, row_id))
            else:
                self._history.report_delivery(row_id, False)
            replay_queue.popleft()

    def _return_verdicts_to_outbox(self) -> None:
        """Mark every queued verdict as unsent, while nothing can be published.

        Each device keeps its latest sample for the next DBIRTH. The outbox keeps the rest for
        replay.
        """
        history = self._history
        history.online_motors = frozenset()
        while history.live_queue:
            row_id, verdict = history.live_queue.popleft()
            device = self._devices[verdict.motor]
            device.latest_sample = device.tags.create_sample(verdict)
            history.report_delivery(row_id, False)
        while history.replay_queue:
            history.report_delivery(history.replay_queue.popleft().row_id, False)

    def _update_online_motors(self, sequencer: Sequencer) -> None:
        """Tell the history which motors are between DBIRTH and DDEATH."""
        devices = self._devices.items()
        self._history.online_motors = frozenset(
            name for name, d in devices if sequencer.is_device_online(d)
        )

    def _report_state(self, level: int, state: str) -> None:
        """Log `state` if it changed, and show it as a notice if `level` is at least WARNING.

        The end of a logged outage is logged as a warning too.
        """
        self._problem = state if level >= logging.WARNING else None
        if state != self._last_logged_state:
            self._last_logged_state = state
            min_level = logging.WARNING if self._has_logged_outage else level
            self._has_logged_outage = level >= logging.WARNING
            log.log(max(level, min_level), "Sparkplug: %s", state)
