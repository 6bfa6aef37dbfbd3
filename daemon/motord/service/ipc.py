"""IPC between CLI commands and the running service, addressed by its state directory.

On POSIX the channel is a socket that the service's user and group may use. On Windows it is a
named pipe. A request and its reply are one JSON message each.

A second socket, in a runtime directory that depends only on the config file's path, is reachable
when the state directory is read-only or `state_dir` has been edited.
"""

import inspect
import json
import logging
import os
import shutil
import socket
import sys
import tempfile
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from typing import Any

import click
from pydantic_core import PydanticSerializationError, to_json

from motord.config.loading import is_system_config
from motord_drivers.errors import InputError

MAX_REQUEST_BYTES = 65_536
MESSAGE_TIMEOUT_S = 30.0
PING_TIMEOUT_S = 5.0
SYSTEM_RUNTIME_DIR = Path("/run/motord")

Handler = Callable[..., object]

log = logging.getLogger(__name__)


class ServiceUnavailableError(click.ClickException):
    """No service is running on the state directory, or it does not respond."""

    exit_code = 3


def get_runtime_dir(config_path: Path) -> Path | None:
    """Return the runtime directory for `config_path`, or None if another user could control it."""
    if is_system_config(config_path):
        return SYSTEM_RUNTIME_DIR / config_path.name
    name = f"{zlib.crc32(bytes(config_path.resolve())):08x}"
    if sys.platform == "win32":
        return Path(tempfile.gettempdir(), "motord", name)
    parent = Path(tempfile.gettempdir(), f"motord-{os.geteuid()}")
    with suppress(OSError):
        parent.mkdir(0o700, exist_ok=True)
        if (status := parent.lstat()).st_uid == os.geteuid() and not status.st_mode & 0o077:
            return parent / name
    return None


@contextmanager
def serve_runtime_requests(config_path: Path, handlers: dict[str, Handler]) -> Iterator[None]:
    """Serve requests in the runtime directory of `config_path`, unless another service does."""
    with ExitStack() as stack:
        if (directory := get_runtime_dir(config_path)) and not is_running(directory):
            with suppress(OSError):  # `serve_requests` logs that the directory is missing.
                directory.mkdir(0o750, parents=True, exist_ok=True)
            stack.callback(shutil.rmtree, directory, ignore_errors=True)
            stack.enter_context(serve_requests(directory, handlers))
        yield


@contextmanager
def _open_address(state_directory: Path) -> Iterator[str]:
    """Yield the socket path or pipe name for `state_directory`, valid within the context."""
    if sys.platform == "win32":
        yield rf"\\.\pipe\motord-{zlib.crc32(bytes(state_directory.resolve())):08x}"
    elif sys.platform == "linux":
        # A socket's path may have 107 bytes, which a deep state directory would exceed.
        descriptor = os.open(state_directory, os.O_PATH)
        try:
            yield f"/proc/self/fd/{descriptor}/control.sock"
        finally:
            os.close(descriptor)
    else:
        yield str(state_directory / "control.sock")


@contextmanager
def serve_requests(state_directory: Path, handlers: dict[str, Handler]) -> Iterator[None]:
    """Serve requests with `handlers` within the context, one thread per connection.

    The caller must hold the lock on `state_directory`.
    """
    with ExitStack() as stack:
        try:
            address = stack.enter_context(_open_address(state_directory))
            (state_directory / "control.sock").unlink(missing_ok=True)
            listener = stack.enter_context(Listener(address, backlog=128))
            if sys.platform != "win32":
                (state_directory / "control.sock").chmod(0o660)
        except OSError as error:
            log.error("cannot open the control socket in %s: %s", state_directory, error.strerror)
        else:
            stopping = threading.Event()
            threading.Thread(
                target=_accept_connections,
                args=(listener, handlers, stopping),
                name="control",
                daemon=True,
            ).start()
            stack.callback(_interrupt_listener, address, stopping)
        yield


def send_request(state_directory: Path, request: str, **arguments: object) -> Any:
    """Send `request` to the service on `state_directory`, and return the decoded result.

    Raises `ServiceUnavailableError`, or `InputError` if the service rejects the request.
    """
    try:
        message = to_json([request, arguments])
    except PydanticSerializationError:
        raise InputError(f"an argument is not valid UTF-8: {[*arguments.values()]!a}") from None
    # A frozen service is detected by the ping, so that a slow request keeps its longer timeout.
    _exchange_messages(state_directory, to_json(["ping", {}]), PING_TIMEOUT_S)
    reply = _exchange_messages(state_directory, message, MESSAGE_TIMEOUT_S)
    if "hung" in reply:
        raise ServiceUnavailableError(f"the service on {state_directory} is not responding")
    if "refused" in reply:
        raise InputError(reply["refused"])
    if "failed" in reply:
        raise click.ClickException(
            f"request {request!r} failed in the service ({reply['failed']}); see its log"
        )
    return reply["result"]


def is_running(state_directory: Path) -> bool:
    try:
        with _connect_to_service(state_directory):
            return True
    except PermissionError, BlockingIOError:
        return True  # `send_request` reports the error.
    except OSError:
        return False


def _exchange_messages(state_directory: Path, message: bytes, timeout_s: float) -> Any:
    """Send `message` on a new connection, and return the reply that arrives within `timeout_s`."""
    try:
        with _connect_to_service(state_directory) as connection:
            connection.send_bytes(message)
            if connection.poll(timeout_s):
                return json.loads(connection.recv_bytes())
    except PermissionError:
        raise InputError(
            f"{state_directory}: permission denied; use sudo, or join its group"
        ) from None
    except BlockingIOError:
        pass
    except OSError, EOFError:
        raise ServiceUnavailableError(f"the service is not running on {state_directory}") from None
    raise ServiceUnavailableError(f"the service on {state_directory} is not responding")


def _connect_to_service(state_directory: Path) -> Connection[Any, Any]:
    """Connect to the service. Raises `BlockingIOError` if it has stopped accepting connections."""
    with _open_address(state_directory) as address:
        if sys.platform == "win32":
            return Client(address)
        with socket.socket(socket.AF_UNIX) as client_socket:
            # A blocking connect would wait forever once a frozen service's backlog is full.
            client_socket.setblocking(False)
            client_socket.connect(address)
            client_socket.setblocking(True)
            return Connection(client_socket.detach())


def _accept_connections(
    listener: Listener, handlers: dict[str, Handler], stopping: threading.Event
) -> None:
    while not stopping.is_set():
        try:
            arguments = listener.accept(), handlers
        except OSError:
            stopping.wait(1.0)
        else:
            threading.Thread(
                target=_handle_connection, args=arguments, name="command", daemon=True
            ).start()


def _interrupt_listener(address: str, stopping: threading.Event) -> None:
    """Set `stopping`, and connect to `address` to unblock the listener's `accept` call."""
    stopping.set()
    with suppress(OSError):
        Client(address).close()


def _handle_connection(connection: Connection[Any, Any], handlers: dict[str, Handler]) -> None:
    """Read one request from `connection`, send the reply and close it."""
    with connection, suppress(OSError, EOFError):
        if not connection.poll(MESSAGE_TIMEOUT_S):
            return
        connection.send_bytes(_handle_request(connection.recv_bytes(MAX_REQUEST_BYTES), handlers))


def _handle_request(message: bytes, handlers: dict[str, Handler]) -> bytes:
    """Call the handler that the JSON `message` names, and return its result or error as JSON."""
    try:
        request, arguments = json.loads(message)
        handler = handlers[request]
        inspect.signature(handler).bind(**arguments)
    except ValueError, TypeError, KeyError, RecursionError:
        return to_json({"refused": "unknown request or arguments; is the service another version?"})
    try:
        return to_json({"result": handler(**arguments)}, inf_nan_mode="null")
    except InputError as error:
        return to_json({"refused": str(error)})
    except TimeoutError:
        return to_json({"hung": True})
    except Exception as error:
        log.exception("the request %r failed", request)
        return to_json({"failed": repr(error)})
