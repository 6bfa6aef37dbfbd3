"""The status page's application and its read-only routes."""

from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from bottle import Bottle, HTTPError, request, response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from motord.clock import format_timestamp
from motord.config.web import WebSettings
from motord.messages.events import RUNNING_EVENT_TYPES
from motord.messages.status import ServiceView, Snapshot
from motord.outputs.base import OperatorApi
from motord.outputs.web.base_app import create_base_app
from motord.outputs.web.metrics import render_exposition
from motord.outputs.web.motor_view import MotorView
from motord.outputs.web.operator_routes import OperatorRoutes, get_request_session
from motord.outputs.web.redaction import redact_alarm_event, redact_plant_event
from motord.outputs.web.response_cache import ResponseCache
from motord.outputs.web.sessions import SessionManager
from motord.presentation.charts import build_signal_charts
from motord.presentation.problems import format_problem_notices
from motord.presentation.render import render_template
from motord.presentation.trends import TrendTable

TREND_SPAN_HOURS = {"all": None, "30 days": 720, "24 hours": 24, "1 hour": 1}
MAX_EVENT_COUNT = 50


def _get_requested_motor(snapshot: Snapshot) -> MotorView:
    """Return the motor named by the `name` query parameter, or raise HTTP 404."""
    name = request.query.getunicode("name")
    if name not in snapshot.motors:
        raise HTTPError(404, "There is no such motor.")
    return MotorView.from_snapshot(snapshot, name)


class Routes:
    def __init__(self, view: ServiceView, sessions: SessionManager) -> None:
        self._view = view
        self._sessions = sessions
        self._cache = ResponseCache()

    def render_overview(self) -> str:
        snapshot = self._view.get_snapshot()
        motors = sorted(
            (MotorView.from_snapshot(snapshot, name) for name in snapshot.motors),
            key=MotorView.get_sort_key,
        )
        return render_template(
            "overview",
            now=snapshot,
            problems=format_problem_notices(snapshot),
            motors=motors,
            session=get_request_session(self._sessions),
            has_logins=self._sessions.has_logins(),
        )

    def render_motor_page(self) -> str:
        snapshot = self._view.get_snapshot()
        motor = _get_requested_motor(snapshot)
        events = self._view.list_alarm_events(motor.name, MAX_EVENT_COUNT)
        actions = self._view.list_actions(motor.name, MAX_EVENT_COUNT)
        if not (session := get_request_session(self._sessions)):
            events = [redact_alarm_event(event) for event in events]
            actions = [redact_plant_event(event) for event in actions]
        capture_names = {name for event in events for name in event.captures}
        return render_template(
            "motor",
            now=snapshot,
            problems=format_problem_notices(snapshot),
            motor=motor,
            events=events,
            stored_captures=set(filter(self._view.find_capture, capture_names)),
            spans=TREND_SPAN_HOURS,
            signature=self._view.get_signature(motor.name),
            actions=actions,
            session=session,
            has_logins=self._sessions.has_logins(),
            running_events=[
                running_event
                for running_event in self._view.list_plant_events(motor.name, limit=MAX_EVENT_COUNT)
                if running_event.type in RUNNING_EVENT_TYPES
            ],
        )

    def get_plots_json(self) -> bytes:
        """Return the waveform and spectrum charts of the requested motor as cached JSON."""
        motor = _get_requested_motor(self._view.get_snapshot())
        return self._get_cached_json(
            ("plots", motor.name),
            lambda: build_signal_charts(self._view.compute_plots(motor.name), motor.faults),
        )

    def get_trends_json(self) -> bytes:
        """Return the requested motor's trend charts for the `span` parameter as cached JSON."""
        motor, span = (
            _get_requested_motor(self._view.get_snapshot()),
            request.query.getunicode("span", "all"),
        )
        if span not in TREND_SPAN_HOURS:
            raise HTTPError(
                400, f"span is {span!r}, but must be one of: {', '.join(TREND_SPAN_HOURS)}"
            )
        return self._get_cached_json(
            ("trends", motor.name, span),
            lambda: {"trends": self._build_trend_charts(motor, TREND_SPAN_HOURS[span])},
        )

    def download_capture(self, name: str) -> BinaryIO:
        path = self._view.find_capture(name)
        if path is None:
            raise HTTPError(404, "There is no such capture. The oldest captures are deleted first.")
        response.content_type = "application/octet-stream"
        response.set_header("Content-Disposition", "attachment")
        return path.open("rb")

    def render_metrics(self) -> bytes:
        response.content_type = CONTENT_TYPE_PLAIN_0_0_4
        return render_exposition(self._view.get_snapshot())

    def _get_cached_json(self, key: tuple[str, ...], compute: Callable[[], object]) -> bytes:
        """Return the cached JSON of `compute()` for `key`, and set Content-Type and Age."""
        body, age_s = self._cache.get_or_compute(key, compute)
        response.content_type = "application/json"
        response.set_header("Age", int(age_s))
        return body

    def _build_trend_charts(self, motor: MotorView, hours: int | None) -> object:
        """Return the trend charts of `motor` for the last `hours`, or for all time if None."""
        if not motor.verdict:
            return []
        since = format_timestamp(-3600 * hours) if hours else None
        table = TrendTable()
        actions = self._view.list_actions(motor.name)
        repair_times = [e.time for e in actions if e.type == "repaired" and e.time >= (since or "")]
        for point in self._view.read_history(motor.name, since):
            while repair_times and repair_times[-1] <= (point.verdict.time or ""):
                repair_times.pop()
                table.repairs_s.append(point.running_s)
            table.add_verdict(point.running_s, point.verdict)
        evidence_names = {evidence.name for fault in motor.faults for evidence in fault.evidence}
        return table.build_charts(evidence_names, motor.verdict.time_to_limit_s, from_now=True)


def create_app(
    settings: WebSettings, view: OperatorApi, state_directory: Path, on_loopback: bool
) -> Bottle:
    """Return the WSGI application. `on_loopback` is whether it is bound to a loopback address."""
    app = create_base_app(settings, on_loopback)
    sessions = SessionManager(state_directory, settings.session_s)
    routes, operator_routes = Routes(view, sessions), OperatorRoutes(settings, view, sessions)
    for path, route in {
        "/": routes.render_overview,
        "/motor": routes.render_motor_page,
        "/plots": routes.get_plots_json,
        "/trends": routes.get_trends_json,
        "/captures/<name>": routes.download_capture,
        "/metrics": routes.render_metrics,
    }.items():
        app.get(path, callback=route)
    operator_routes.add_routes(app)
    return app
