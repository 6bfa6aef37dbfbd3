"""The thread that keeps a client connected to the broker, for plain MQTT and for Sparkplug."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress

from motord.config import MqttSettings
from motord.outputs.mqtt.client import ProtocolRejectedError, negotiate_protocol

# How long a new output waits for the output that it replaces to disconnect.
PREDECESSOR_TIMEOUT_S = 4.0

_connection_locks: defaultdict[tuple[str, str], threading.Lock] = defaultdict(threading.Lock)


class Reconnector:
    """Runs consecutive sessions on a background thread until it is stopped.

    `run_session` receives the settings with the negotiated protocol version. If it returns, the
    next session starts immediately. After an exception, `on_failure` is called and the thread
    applies exponential backoff within `backoff_range_s`, unless `on_failure` returns a delay in
    seconds.
    """

    def __init__(
        self,
        name: str,
        settings: MqttSettings,
        run_session: Callable[[MqttSettings], None],
        on_failure: Callable[[Exception], float | None],
        *,
        run_id: str,
        backoff_range_s: tuple[float, float],
        before_attempt: Callable[[], None],
    ) -> None:
        self._connection_lock = _connection_locks[name, run_id]
        self._settings = settings
        self._run_session = run_session
        self._on_failure = on_failure
        self._backoff_range_s = backoff_range_s
        self._before_attempt = before_attempt
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run_after_predecessor, name=name, daemon=True)

    @property
    def is_stopping(self) -> bool:
        return self._stop_event.is_set()

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Prevent further sessions. The caller must end the current session."""
        self._stop_event.set()

    def join(self, timeout_s: float) -> None:
        if self._thread.is_alive():
            self._thread.join(timeout_s)

    def _run_after_predecessor(self) -> None:
        """Run sessions once the connection lock is free, or after `PREDECESSOR_TIMEOUT_S`."""
        # On a reload the service does not wait for the old connection to end, so this thread does.
        has_lock = self._connection_lock.acquire(timeout=PREDECESSOR_TIMEOUT_S)
        try:
            self._run_sessions()
        finally:
            if has_lock:
                self._connection_lock.release()

    def _run_sessions(self) -> None:
        """Run sessions until stopped, with exponential backoff after failures."""
        min_delay_s, max_delay_s = self._backoff_range_s
        delay_s = min_delay_s
        while not self.is_stopping:
            start_s = time.monotonic()
            try:
                self._run_negotiated_session()
                continue
            except Exception as error:  # If the thread ended, the output would stay offline.
                requested_delay_s = self._on_failure(error)
            if time.monotonic() - start_s > max_delay_s:
                delay_s = min_delay_s
            self._stop_event.wait(requested_delay_s or delay_s)
            delay_s = min(2 * delay_s, max_delay_s)

    def _run_negotiated_session(self) -> None:
        """Run one session with the first protocol version that the broker does not reject."""
        self._before_attempt()
        *preferred_settings, last_settings = self._iter_candidate_settings()
        for settings in preferred_settings:
            if self.is_stopping:
                return
            with suppress(ProtocolRejectedError):
                self._run_session(settings)
                return
            self._before_attempt()
        if not self.is_stopping:
            self._run_session(last_settings)

    def _iter_candidate_settings(self) -> Iterator[MqttSettings]:
        """Yield the settings to connect with, in order of preference."""
        if not (self._settings.client_id and self._settings.protocol == "auto"):
            yield negotiate_protocol(self._settings)
            return
        # A probe would use the fixed client id without the will, so real sessions negotiate.
        # MQTT 5 is tried twice, because a broker that is restarting also closes the connection.
        for protocol in "5", "5", "3.1.1":
            yield self._settings.model_copy(update={"protocol": protocol})
