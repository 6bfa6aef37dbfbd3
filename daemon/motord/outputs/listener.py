"""Base class of outputs that serve a TCP port. A server failure does not stop monitoring."""

import logging
import socket
import threading
from abc import abstractmethod

from motord.outputs.base import Output

BIND_RETRY_INTERVAL_S = 5.0
POLL_INTERVAL_S = 0.25

log = logging.getLogger(__name__)


class Listener(Output):
    """Binds the port on its own thread, retrying until the port is free, and then serves it."""

    def __init__(self, title: str, host: str, port: int) -> None:
        self._title, self._host, self._port = title, host, port
        self._bind_error: str | None = None
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run_server, name=title, daemon=True)

    @property
    def notices(self) -> list[str]:
        return [*filter(None, [self._bind_error])]

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stop_event.set()
        if self._thread.is_alive():
            self._thread.join(4 * POLL_INTERVAL_S)

    @abstractmethod
    def _serve_connections(self, listener: socket.socket) -> None:
        """Serve clients on `listener`, and return within `POLL_INTERVAL_S` of a stop request."""

    def _run_server(self) -> None:
        if listener := self._bind_socket():
            with listener:
                self._serve_connections(listener)

    def _bind_socket(self) -> socket.socket | None:
        """Return a listening socket, retrying failed binds, or None if the output stops first."""
        family = socket.AF_INET6 if ":" in self._host else socket.AF_INET
        while True:
            try:
                listener = socket.create_server((self._host, self._port), family=family)
            except (OSError, ValueError, TypeError) as error:
                message = (
                    f"{self._title} cannot listen on {self._host} port {self._port}: {error}; "
                    "monitoring continues"
                )
                previous_message, self._bind_error = self._bind_error, message
                if not previous_message:
                    log.warning("%s", message)
            else:
                if self._bind_error:
                    log.warning("%s is listening on port %d now", self._title, self._port)
                self._bind_error = None
                return listener
            if self._stop_event.wait(BIND_RETRY_INTERVAL_S):
                return None
