"""The status page's routes for logins and operator actions."""

import secrets
import zlib
from urllib.parse import quote

from bottle import Bottle, HTTPError, request, response
from pydantic import ValidationError

from motord.config.host import is_loopback_host
from motord.config.web import WebSettings
from motord.messages.payloads import MotorCommand
from motord.messages.status import Snapshot
from motord.outputs.base import OperatorApi
from motord.outputs.web.capture_file import build_capture_file
from motord.outputs.web.sessions import (
    FAILURE_WINDOW_MINUTES,
    LoginRateLimitError,
    LoginSession,
    SessionManager,
)
from motord.presentation.render import render_template
from motord_drivers.errors import InputError

COMMAND_ORIGIN = "the status page"
# The irreversible actions, each with the effect that the operator must confirm.
CONFIRMATIONS = {
    "accept": "This level becomes normal for the machine. The fault is raised again if it grows.",
    "end": "The alarm ends without a measurement that clears it.",
    "repaired": "Every alarm is cleared and the baseline is learned again. A remaining fault that "
    "shows only against the baseline is learned as normal.",
}


def get_request_session(sessions: SessionManager) -> LoginSession | None:
    """Return the session of the current request's cookie, or None if it has no valid one."""
    return sessions.load_session(request.get_cookie(_get_cookie_name(), ""))


class OperatorRoutes:
    def __init__(self, settings: WebSettings, api: OperatorApi, sessions: SessionManager) -> None:
        self._settings, self._api, self._sessions = settings, api, sessions

    def add_routes(self, app: Bottle) -> None:
        app.get("/login", callback=self.render_login_page)
        app.post("/login", callback=self.log_in)
        app.post("/logout", callback=self.log_out)
        app.post("/action", callback=self.execute_action)

    def render_login_page(self, status: int = 200, message: str | None = None) -> str:
        if not self._sessions.has_logins():
            return self._render_refusal(403, "No login is set. Run: motord passwd USER")
        return self._render_page("login", status, message=message)

    def log_in(self) -> str:
        _reject_cross_site_request()
        # Not `request.remote_addr`, which trusts the client's X-Forwarded-For header.
        address = request.environ["REMOTE_ADDR"]
        uses_tls = request.get_header("Origin", "").startswith("https://")
        if not (uses_tls or is_loopback_host(address) or self._settings.allow_plaintext_password):
            return self._render_refusal(
                403,
                "A login over plain HTTP from another computer is refused. Use an SSH tunnel or "
                "an HTTPS proxy, or set allow_plaintext_password = true under [web].",
            )
        try:
            token = self._sessions.log_in(_get_field("user"), _get_field("password"), address)
        except LoginRateLimitError:
            response.set_header("Retry-After", 60 * FAILURE_WINDOW_MINUTES)
            message = f"Too many failed logins. Try again in {FAILURE_WINDOW_MINUTES} minutes."
            return self.render_login_page(429, message)
        if not token:
            return self.render_login_page(403, "The user name or password is wrong.")
        response.set_cookie(
            _get_cookie_name(), token, httponly=True, samesite="strict", secure=uses_tls
        )
        return self._redirect_to_motor()

    def log_out(self) -> str:
        if session := self._authenticate_form():
            self._sessions.log_out(session)
        response.delete_cookie(_get_cookie_name())
        return self._redirect_to_motor()

    def execute_action(self) -> str | bytes:
        """Execute the query's `action` on the motor `name`, as the session's user."""
        if not (session := self._authenticate_form()):
            message = "You are not logged in, or the session has expired. Nothing was changed."
            return self.render_login_page(403, message)
        motor, action = _get_field("name"), _get_field("action")
        try:
            if action == "capture":
                return self._download_signals(motor)
            command = _parse_command(session.user)
            if action in CONFIRMATIONS and not _get_field("confirmed"):
                effect = CONFIRMATIONS[action]
                return self._render_page("confirm", 200, command=command, effect=effect)
            changes = self._api.submit_command(motor, command, COMMAND_ORIGIN)
        except InputError as error:
            return self._render_refusal(400, str(error))
        if not changes and action in ("acknowledge", "shelve", "unshelve"):
            return self._render_refusal(409, f"{motor} has no alarm to {action}.")
        return self._redirect_to_motor()

    def _download_signals(self, motor: str) -> bytes:
        file_name, content = build_capture_file(motor, self._api.read_signals(motor))
        response.content_type = "application/octet-stream"
        response.set_header("Content-Disposition", f'attachment; filename="{file_name}"')
        return content

    def _authenticate_form(self) -> LoginSession | None:
        """Return the request's session, if any. Raises HTTP 403 for a cross-site form."""
        _reject_cross_site_request()
        session = get_request_session(self._sessions)
        token = _get_field("csrf_token").encode()
        if session and not secrets.compare_digest(token, session.csrf_token.encode()):
            raise HTTPError(403, "The form is not from this session. Reload the page.")
        return session

    def _redirect_to_motor(self) -> str:
        # A relative Location also works behind a proxy that changes the scheme, host or path.
        response.status = 303
        response.set_header("Location", _build_motor_url(self._api.get_snapshot()))
        return ""

    def _render_refusal(self, status: int, message: str) -> str:
        return self._render_page("refusal", status, message=message)

    def _render_page(self, template: str, status: int, **values: object) -> str:
        response.status, snapshot = status, self._api.get_snapshot()
        return render_template(
            template,
            now=snapshot,
            problems=(),
            has_charts=False,
            is_live=False,
            session=get_request_session(self._sessions),
            motor_name=_get_field("name"),
            note=_get_field("note"),
            back_url=_build_motor_url(snapshot),
            **values,
        )


def _get_field(name: str) -> str:
    """Return the query or form parameter `name`, or "" if it is absent or not UTF-8."""
    return str(request.params.getunicode(name) or "")


def _get_cookie_name() -> str:
    """Return a name that depends on the port, which browsers do not use to separate cookies."""
    return f"motord_session_{zlib.crc32(request.get_header('Host', '').encode()):08x}"


def _reject_cross_site_request() -> None:
    """Raise HTTP 403 if the browser reports that another origin caused the request."""
    if site := request.get_header("Sec-Fetch-Site"):
        is_same_origin = site == "same-origin"
    else:
        # Browsers omit Sec-Fetch-Site over plain HTTP, except on loopback.
        origin = request.get_header("Origin")
        is_same_origin = not origin or origin.partition("://")[2] == request.get_header("Host")
    if not is_same_origin:
        raise HTTPError(403, "A form from another site is refused.")


def _parse_command(user: str) -> MotorCommand:
    """Return the request's parameters as a command by `user`. Raises `InputError`."""
    fields: dict[str, object] = {
        "action": _get_field("action"),
        "fault": _get_field("fault") or None,
        "note": " ".join(_get_field("note").split()) or None,
        "by": user,
    }
    try:
        if duration_s := _get_field("duration_s"):
            fields["duration_s"] = float(duration_s)
        return MotorCommand.model_validate(fields)
    except ValidationError as error:
        first_error = error.errors()[0]
        cause = first_error["msg"].removeprefix("Value error, ")
        raise InputError(": ".join(map(str, (*first_error["loc"], cause)))) from None
    except ValueError:
        raise InputError(f"duration_s must be a number, not {duration_s[:40]!r}") from None


def _build_motor_url(snapshot: Snapshot) -> str:
    """Return the relative URL of the requested motor's page, or of the overview if it has none."""
    name = _get_field("name")
    return f"motor?name={quote(name, safe='')}" if name in snapshot.motors else "./"
