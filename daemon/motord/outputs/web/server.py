"""The HTTP server of the status page and the fleet page."""

import ipaddress
import logging
import socket
import threading
from abc import abstractmethod
from functools import cache
from pathlib import Path
from typing import Any

from motord.config import Config
from motord.config.web import WebSettings
from motord.outputs.base import OperatorApi, Output, OutputContext
from motord.outputs.listener import POLL_INTERVAL_S, Listener

log = logging.getLogger(__name__)


def create_output(context: OutputContext) -> Output:
    return StatusPage(context.config.web, context.view, context.config.state_dir)


class WebServer(Listener):
    def __init__(self, title: str, settings: WebSettings) -> None:
        super().__init__(title, settings.host, settings.port)
        self.url: str | None = None
        """The page's URL, or None until the server listens."""
        self._settings = settings

    @abstractmethod
    def _create_app(self, on_loopback: bool) -> Any:
        """Return the WSGI application. `on_loopback` describes the bind address."""

    def _serve_connections(self, listener: socket.socket) -> None:
        # Imported lazily, so that the import time does not delay the first verdict.
        from waitress import wasyncore
        from waitress.server import create_server

        host, port = listener.getsockname()[:2]

        app_lock = threading.Lock()

        @cache
        def get_app() -> Any:
            """Create the application on the first request, to save memory until then."""
            return self._create_app(ipaddress.ip_address(host).is_loopback)

        def handle_request(environ: Any, start_response: Any) -> Any:
            # Concurrent first requests must share one application, which holds the session key.
            with app_lock:
                app = get_app()
            return app(environ, start_response)

        channels: dict[int, Any] = {}
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        # Waitress reads and writes sockets in one loop, so a stalled client blocks no thread.
        server = create_server(
            handle_request,
            map=channels,
            sockets=[listener],
            threads=3,
            connection_limit=250,
            channel_timeout=15,
            cleanup_interval=5,
            max_request_header_size=16_384,
            max_request_body_size=16_384,
            log_socket_errors=False,
            ident="motord",
        )
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{port}/"
        log.info("%s at %s", self._title, self.url)
        # `server.run()` cannot be stopped from another thread. These calls are not waitress's
        # public interface: the server's tests cover them, and the installer pins its version.
        while not self._stop_event.is_set():
            wasyncore.loop(POLL_INTERVAL_S, use_poll=True, map=channels, count=1)
        server.task_dispatcher.shutdown(timeout=1)
        wasyncore.close_all(channels)


class StatusPage(WebServer):
    def __init__(self, settings: WebSettings, view: OperatorApi, state_directory: Path) -> None:
        super().__init__("status page", settings)
        self._view = view
        self._state_directory = state_directory

    def start(self) -> None:
        if self._settings.enabled:
            super().start()

    def reload(self, config: Config) -> bool:
        return config.web == self._settings

    def _create_app(self, on_loopback: bool) -> Any:
        from motord.outputs.web.app import create_app

        return create_app(self._settings, self._view, self._state_directory, on_loopback)
