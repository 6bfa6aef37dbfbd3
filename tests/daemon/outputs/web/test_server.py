import json
import re
import socket
from contextlib import ExitStack
from dataclasses import replace
from urllib.parse import urlsplit

import pytest

from motord.clock import format_timestamp
from motord.config.web import WebSettings
from motord.messages.events import PlantEvent
from motord.messages.status import AlarmState, FaultCoverage, HistoryPoint, LastRun, MotorStatus
from motord.outputs.web import server
from motord.outputs.web.base_app import is_host_allowed
from motord.outputs.web.response_cache import MAX_DUTY_CYCLE, ResponseCache
from motord.presentation.formatting import format_local_time
from tests.broker import wait_until
from tests.daemon.outputs.web.fake_service import create_motor_status, create_verdict, fetch_path

PATHS = ["/", "/motor?name=pump", "/plots?name=pump", "/trends?name=pump", "/metrics"]


def test_overview_sorts_motors_by_severity(service_view, url):
    service_view.motors = {
        "a-healthy": create_motor_status(create_verdict()),
        "b-off-spec": create_motor_status(create_verdict(monitor="off_spec")),
        "c-stopped": create_motor_status(create_verdict("unknown", state="stopped")),
        "d-stale": create_motor_status(create_verdict(), valid_for_s=-1),
        "e-warning": create_motor_status(create_verdict("warning")),
        "f-acknowledged": create_motor_status(
            create_verdict("alarm"), rotor_bar=AlarmState(acknowledged=True)
        ),
        "g-alarm": create_motor_status(create_verdict("alarm")),
    }
    html = fetch_path(url, "/").body.decode()
    assert re.findall(r'motor\?name=([\w-]+)"', html) == sorted(service_view.motors, reverse=True)
    assert "2 alarm, 1 warning, 2 unknown, 2 healthy" in html


def test_expired_verdict_is_shown_as_stale(service_view, url):
    service_view.motors = {"pump": create_motor_status(create_verdict(), valid_for_s=-1)}
    for path in PATHS[:2]:
        html = fetch_path(url, path).body.decode()
        assert "Stale: no verdict since" in html
        assert "healthy" not in html


def test_every_route_responds_for_motor_without_verdict(service_view, url):
    service_view.motors = {"pump": MotorStatus(None, None, {})}
    assert {fetch_path(url, path).status for path in PATHS} == {200}


def test_overview_shows_service_problems(service_view, url):
    service_view.snapshot_overrides = {
        "broker_problem": "refused",
        "storage_problem": "full",
        "shedding": True,
    }
    html = fetch_path(url, "/").body.decode()
    assert all(text in html for text in ("refused; 7 verdicts", "Storage: full", "Overloaded"))


def test_plots_highlight_only_evidence_marker(service_view, url):
    service_view.motors = {"pump": create_motor_status(create_verdict("alarm"))}
    (spectrum,) = json.loads(fetch_path(url, "/plots?name=pump").body)["evidence"]
    assert [marker["level"] for marker in spectrum["markers"]] == ["alarm", None]
    assert (spectrum["level_db"][40], spectrum["level_db"][300]) == (-35, None)


def test_trend_ends_at_present_and_includes_forecast(url):
    (trend,) = json.loads(fetch_path(url, "/trends?name=pump").body)["trends"]
    assert len(trend["values"]) <= 400
    assert (trend["time_s"][0], trend["forecast"]["median"]) == (-9990, 7200)


def test_trend_includes_repair_times(service_view, url):
    service_view.read_history = lambda *_: [
        HistoryPoint(s, create_verdict(time=format_timestamp(s - 99))) for s in (0, 40, 90)
    ]
    service_view.list_actions = lambda *_: [PlantEvent(format_timestamp(-80), "pump", "repaired")]
    (trend,) = json.loads(fetch_path(url, "/trends?name=pump").body)["trends"]
    assert trend["repairs_s"] == [-50]


@pytest.mark.parametrize("path", [*PATHS, "/static/live.js", "/captures/a"])
def test_every_route_rejects_unknown_host_and_post(url, path):
    assert fetch_path(url, path, Host="elsewhere.example").status == 403
    assert fetch_path(url, path, "POST").status == 405


@pytest.mark.parametrize(
    ("header", "on_loopback", "on_network"),
    [
        ("localhost:8787", True, True),
        ("[::1]:8787", True, True),
        ("EDGE.example", True, True),
        ("192.0.2.7:8787", False, True),
        ("127.0.0.1.elsewhere.example", False, False),
        ("[", False, False),
        ("", False, False),
    ],
)
def test_is_host_allowed_depends_on_bind_address(header, on_loopback, on_network):
    settings = WebSettings(allowed_hosts=("edge.example",))
    assert is_host_allowed(header, settings, on_loopback=True) == on_loopback
    assert is_host_allowed(header, settings, on_loopback=False) == on_network


@pytest.mark.parametrize(
    "path",
    ["/static/../app.py", "/static/..%2Fapp.py", "/static/app.py", "/motor?name=%ff", "/motor"],
)
def test_invalid_path_returns_404(url, path):
    assert fetch_path(url, path).status == 404


def test_service_timeout_returns_503(service_view, url):
    def raise_timeout():
        raise TimeoutError

    service_view.get_snapshot = raise_timeout
    assert fetch_path(url, "/").status == 503


def test_stalled_clients_block_no_other_request(service_view, url, tmp_path):
    service_view.captures = {"big": tmp_path / "big"}
    service_view.captures["big"].write_bytes(bytes(20_000_000))
    with ExitStack() as clients:
        for request in [b"GET / HT", b"GET /captures/big HTTP/1.1\r\nHost: localhost\r\n\r\n"] * 10:
            client = socket.create_connection(("127.0.0.1", urlsplit(url).port))
            clients.enter_context(client).sendall(request)
        assert fetch_path(url, "/").status == 200


def test_bind_failure_is_logged_once_and_retried(service_view, caplog, monkeypatch, tmp_path):
    monkeypatch.setattr("motord.outputs.listener.BIND_RETRY_INTERVAL_S", 0.01)
    with socket.create_server(("127.0.0.1", 0)) as conflicting_socket:
        page = server.StatusPage(
            WebSettings(port=conflicting_socket.getsockname()[1]), service_view, tmp_path
        )
        page.start()
        wait_until(lambda: "status page cannot listen" in caplog.text)
        assert "in use" in page.notices[0]
    assert fetch_path(wait_until(lambda: page.url), "/").status == 200
    assert not page.notices
    page.stop()
    assert caplog.text.count("status page cannot listen") == 1


def test_response_cache_limits_duty_cycle():
    now_s = compute_time_s = 0.0
    cache = ResponseCache(lambda: now_s)

    def compute_response():
        nonlocal now_s, compute_time_s
        now_s, compute_time_s = now_s + 0.05, compute_time_s + 0.05
        return now_s

    for request in range(6000):
        now_s += 0.05
        body, age_s = cache.get_or_compute(request % 20, compute_response)
        assert age_s == pytest.approx(max(now_s - float(body), 0), abs=0.06)
    assert compute_time_s / now_s == pytest.approx(MAX_DUTY_CYCLE, rel=0.1)


def test_overview_sorts_new_alarms_first_and_shelved_alarms_after_warnings(service_view, url):
    def create_alarm_status(age_s, level="alarm", **state):
        return create_motor_status(
            create_verdict(level),
            rotor_bar=AlarmState(True, level, format_timestamp(-age_s), **state),
        )

    service_view.motors = {
        "a-healthy": create_motor_status(create_verdict()),
        "b-shelved": create_alarm_status(1, shelved_until=format_timestamp(600)),
        "c-cleared": create_motor_status(
            create_verdict(),
            rotor_bar=AlarmState(raised_at=(past_timestamp := format_timestamp(-900))),
        ),
        "d-warning": create_alarm_status(1, "warning"),
        "e-acknowledged": create_alarm_status(1, acknowledged=True),
        "f-old": create_alarm_status(500),
        "g-new": create_alarm_status(5),
    }
    html = fetch_path(url, "/").body.decode()
    assert re.findall(r'motor\?name=([\w-]+)"', html) == sorted(service_view.motors, reverse=True)
    assert f"cleared but not acknowledged, raised {format_local_time(past_timestamp)}" in html
    assert html.count(" faults checked") == 2


def test_motor_page_shows_signature_events_and_coverage(service_view, url):
    past_timestamp = format_timestamp(-900)
    coverage = {
        "bearing": FaultCoverage(False, past_timestamp),
        "stall": FaultCoverage(False, None),
    }
    last_run = LastRun(past_timestamp, "healthy", {}, ("stall",))
    stopped = create_motor_status(create_verdict("unknown", state="stopped"))
    service_view.motors = {"pump": replace(stopped, coverage=coverage, last_run=last_run)}
    html = fetch_path(url, "/motor?name=pump").body.decode().replace("\N{NO-BREAK SPACE}", " ")
    for text in (
        f"Last assessed {format_local_time(past_timestamp)}: Bearing defect",
        "Never assessed: Locked rotor",
        f"When it last ran, {format_local_time(past_timestamp)}: healthy, ",
        "for 1.2 s, peak 11.0 A",
        "4.70 Hz",
    ):
        assert text in html
