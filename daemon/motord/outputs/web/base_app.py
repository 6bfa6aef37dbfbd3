"""The WSGI application that the status page and the fleet page extend with their routes."""

import ipaddress
import socket
from collections.abc import Callable
from functools import wraps
from urllib.parse import urlsplit

from bottle import Bottle, HTTPError, request, response

from motord.config.web import WebSettings
from motord.presentation.render import STATIC_FILES, read_static_file

SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
CONTENT_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


def is_host_allowed(header: str, settings: WebSettings, on_loopback: bool) -> bool:
    """Return whether the HTTP Host `header` names this server, to prevent DNS rebinding.

    `on_loopback` is whether the server is bound to a loopback address.
    """
    try:
        host = (urlsplit(f"//{header}").hostname or "").rstrip(".")
    except ValueError:
        return False
    names = ["localhost", settings.host, *settings.allowed_hosts]
    if not on_loopback:
        names += [socket.gethostname(), f"{socket.gethostname()}.local"]
    if host in map(str.lower, names):
        return True
    try:
        return ipaddress.ip_address(host).is_loopback or not on_loopback
    except ValueError:
        return False


def get_static_asset(name: str) -> str:
    if name not in STATIC_FILES:
        raise HTTPError(404, "There is no such file.")
    response.content_type = f"{CONTENT_TYPES[name.rpartition('.')[2]]}; charset=utf-8"
    return read_static_file(name)


def create_base_app(settings: WebSettings, on_loopback: bool) -> Bottle:
    """Return an application that serves static files. `on_loopback` describes its bind address."""

    def wrap_route(route: Callable[..., object]) -> Callable[..., object]:
        """Wrap `route` with the Host check, the security headers and HTTP 503 on a timeout."""

        @wraps(route)
        def handle_request(**arguments: str) -> object:
            if not is_host_allowed(request.get_header("Host", ""), settings, on_loopback):
                raise HTTPError(403, "To use this host name, add it to allowed_hosts under [web].")
            response.headers.update(SECURITY_HEADERS)
            try:
                return route(**arguments)
            except TimeoutError:
                raise HTTPError(503, "The service is not responding.") from None

        return handle_request

    def render_error(error: HTTPError) -> str:
        response.content_type = "text/plain; charset=utf-8"
        response.headers.update(SECURITY_HEADERS)
        return f"{error.body}\n"

    app = Bottle()
    app.config["catchall"] = False  # so that an unexpected error reaches the service's log
    app.install(wrap_route)
    for status in 400, 403, 404, 405, 503:
        app.error(status, callback=render_error)
    app.get("/static/<name>", callback=get_static_asset)
    return app
