"""Logins and operator actions on the status page."""

import http.client
import io
import re
import shutil
import time
import zipfile
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlencode, urlsplit
from wsgiref.util import setup_testing_defaults

import pytest
from playwright.sync_api import expect

from motord.clock import format_timestamp
from motord.config.web import WebSettings
from motord.messages.payloads import MotorCommand
from motord.messages.signals import SignalChunk
from motord.messages.status import AlarmEvent, AlarmState
from motord.outputs.web.app import create_app
from motord.outputs.web.capture_file import build_capture_file
from motord.outputs.web.logins import delete_login, set_password
from motord.outputs.web.sessions import LoginRateLimitError, SessionManager
from motord_drivers.files import open_recording
from tests.broker import wait_until
from tests.daemon.in_process_service import create_phase_loss_source, run_service
from tests.daemon.outputs.web.fake_service import (
    INJECTION_TEXT,
    create_motor_status,
    create_verdict,
    fetch_path,
)

USER, PASSWORD = "day <b>shift", "correct horse é"
MOTOR_PATH = "/motor?name=pump"


def post_form(url, path, fields, **headers):
    """POST `fields` to `path`, and return the response with its `body` read."""
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=30)
    try:
        connection.request("POST", path, urlencode(fields), headers)
        response = connection.getresponse()
        response.body = response.read().decode()
        return response
    finally:
        connection.close()


def get_session_cookie(url):
    header = post_form(url, "/login", {"user": USER, "password": PASSWORD}).getheader("Set-Cookie")
    assert "httponly" in header.lower()
    assert "samesite=strict" in header.lower()
    return header.partition(";")[0]


def log_in(page, password=PASSWORD):
    page.get_by_label("User").fill(USER)
    page.get_by_label("Password").fill(password)
    page.get_by_role("button", name="Log in").click()


@pytest.fixture
def commands(service_view, tmp_path):
    """Set a login, and return the list of commands that `service_view` receives."""
    set_password(tmp_path, USER, PASSWORD)
    received = []
    service_view.submit_command = lambda motor, command, origin: received.append(command)
    return received


@pytest.mark.slow
def test_each_action_is_recorded_under_user_name(page, tmp_path):
    set_password(tmp_path / "state", USER, PASSWORD)
    sources = {"rig": create_phase_loss_source()}
    with run_service(tmp_path, web={"port": 0}, sources=sources) as service:
        url = wait_until(lambda: service.outputs["web"].url)
        page.goto(f"{url}motor?name=pump")
        expect(page.locator("#condition")).to_contain_text("Single-phasing")
        expect(page.get_by_role("button", name="Acknowledge")).to_have_count(0)
        page.get_by_role("link", name="Log in").click()
        log_in(page, "wrong password")
        expect(page.get_by_role("alert")).to_contain_text("is wrong")
        log_in(page)

        def click_button(name, note=""):
            page.locator("textarea").fill(note)
            with page.expect_navigation():
                page.get_by_role("button", name=name, exact=True).first.click()

        with page.expect_download() as download:
            page.get_by_role("button", name="Capture waveform").click()
        download.value.save_as(path := tmp_path / download.value.suggested_filename)
        assert open_recording(path).rate_hz == 2000
        click_button("Acknowledge", "secret reason")
        page.get_by_label("Shelve for").select_option("1 hour")
        click_button("Shelve", "secret reason")
        click_button("Unshelve")
        click_button("Add note", INJECTION_TEXT)
        expect(page.locator("#notes")).to_contain_text(INJECTION_TEXT)
        click_button("Out of service")
        click_button("Repaired")
        click_button("Confirm", "secret reason")
        click_button("Back in service")

        actions = service.view.list_actions("pump")[::-1]
        assert [action.type for action in actions] == [
            *("acknowledge", "shelve", "unshelve", "note"),
            *("out_of_service", "repaired", "in_service"),
        ]
        assert {action.by for action in actions} == {f"{USER} over the status page"}
        assert actions[1].values == {"duration_s": 3600}
        expect(page.locator("#history")).to_contain_text("secret reason")
        page.get_by_role("button", name="Log out").click()
        expect(page.get_by_role("link", name="Log in")).to_be_visible()
        for path in "/", MOTOR_PATH, "/metrics", "/plots?name=pump", "/trends?name=pump":
            assert not re.search("secret|shift|onerror", fetch_path(url, path).body.decode())


@pytest.mark.slow
def test_accept_requires_confirmation_and_expired_session_changes_nothing(
    page, url, service_view, commands, monkeypatch
):
    alarm = AlarmState(True, "alarm", format_timestamp())
    service_view.motors = {"pump": create_motor_status(create_verdict("alarm"), rotor_bar=alarm)}
    page.goto(f"{url}login?name=pump")
    log_in(page)
    page.get_by_role("button", name="Accept as normal").click()
    expect(page.get_by_role("button", name="Confirm")).to_be_visible()
    assert not commands
    page.get_by_role("button", name="Confirm").click()
    page.get_by_role("button", name="Repaired").click()
    page.get_by_label("Note").fill("new bearings")
    expired_s = int(time.time()) + 8 * 3600 + 5
    monkeypatch.setattr("itsdangerous.TimestampSigner.get_timestamp", lambda _: expired_s)
    page.get_by_role("button", name="Confirm").click()
    expect(page.get_by_role("alert")).to_contain_text("session has expired")
    expect(page.locator("main")).to_contain_text("new bearings")
    assert commands == [MotorCommand(action="accept", fault="rotor_bar", by=USER)]


@pytest.mark.slow
def test_form_from_another_origin_is_refused(page, url, commands):
    page.goto(f"{url}login?name=pump")
    log_in(page)
    token = page.locator("#actions [name=csrf_token]").input_value()
    # Another port is the same site, so the browser sends the cookie. The route has no socket.
    other_url = f"http://127.0.0.1:{urlsplit(url).port % 60_000 + 1}/"
    form = (
        f'<form method="post" action="{url}action?name=pump&action=out_of_service">'
        f'<button name="csrf_token" value="{token}">Send</button></form>'
    )
    page.route(f"{other_url}**", lambda route: route.fulfill(body=form, content_type="text/html"))
    page.goto(other_url)
    page.get_by_role("button").click()
    expect(page.locator("body")).to_contain_text("another site is refused")
    assert not commands


def test_action_requires_session_token_and_valid_fields(url, commands):
    cookie = get_session_cookie(url)
    html = fetch_path(url, MOTOR_PATH, Cookie=cookie).body.decode()
    token = re.search(r'name="csrf_token" value="(.+?)"', html)[1]
    fields = {"name": "pump", "action": "note", "note": "é" * 500, "csrf_token": token}
    for overrides, headers, expected_status in [
        ({}, {"Cookie": ""}, 403),
        ({"csrf_token": "é"}, {}, 403),
        ({}, {"Origin": "null"}, 403),
        ({"note": " "}, {}, 400),
        ({"note": "x" * 501}, {}, 400),
        ({"action": "explode"}, {}, 400),
        ({"action": "shelve", "duration_s": "soon"}, {}, 400),
        ({"action": "acknowledge"}, {}, 409),
        ({"by": "someone else"}, {}, 303),
    ]:
        response = post_form(url, "/action", fields | overrides, **{"Cookie": cookie} | headers)
        assert response.status == expected_status, overrides
    assert [(item.action, item.by) for item in commands] == [("acknowledge", USER), ("note", USER)]
    post_form(url, "/logout", fields, Cookie=cookie)
    assert post_form(url, "/action", fields, Cookie=cookie).status == 403


def test_page_is_read_only_and_redacted_without_logins(url, service_view):
    event = AlarmEvent(format_timestamp(), "pump", "rotor_bar", "cleared", None, "now healthy")
    service_view.list_alarm_events = lambda *_: [
        event,
        replace(event, detail="repaired, from user root: now secret"),
        replace(event, change="shelved", detail=f"until {event.time}, from user root: secret"),
    ]
    html = fetch_path(url, MOTOR_PATH).body.decode()
    assert not re.search("<form|Log in|root|secret|onerror", html)
    assert all(text in html for text in ("now healthy", "until 20", "accepted as normal"))
    assert post_form(url, "/action", {"name": "pump", "action": "repaired"}).status == 403


def test_failed_logins_are_rate_limited_per_user(tmp_path):
    for user in USER, "other":
        set_password(tmp_path, user, PASSWORD)
    sessions = SessionManager(tmp_path, 60)
    assert [sessions.log_in(USER, "wrong", "::1") for _ in range(5)] == [None] * 5
    with pytest.raises(LoginRateLimitError):
        sessions.log_in(USER, PASSWORD, "127.0.0.1")
    assert sessions.log_in("other", PASSWORD, "::1")


def test_password_change_and_deletion_end_sessions(tmp_path):
    sessions = SessionManager(tmp_path, 60)
    for revoke in (
        lambda: set_password(tmp_path, USER, PASSWORD),
        lambda: delete_login(tmp_path, USER),
    ):
        set_password(tmp_path, USER, PASSWORD)
        token = sessions.log_in(USER, PASSWORD, "::1")
        assert sessions.load_session(token).user == USER
        revoke()
        assert sessions.load_session(token) is None


def test_released_logins_file_is_readable(tmp_path):
    shutil.copy(
        Path(__file__).parents[3] / "released/logins/format-1.json", tmp_path / "logins.json"
    )
    assert SessionManager(tmp_path, 60).log_in("operator", "fixture password", "::1")


def test_capture_of_several_sources_is_zip():
    chunk = SignalChunk(
        stream_key=0,
        rate_hz=2000,
        capture_period_s=None,
        roles=("ia",),
        start=0,
        clipped_rows=(),
        samples=bytes(8000),
    )
    name, content = build_capture_file('../"pump', {"a b": chunk, "a_b": chunk, "lost": None})
    assert re.fullmatch(r"\w+-_pump\.zip", name)
    assert len(set(zipfile.ZipFile(io.BytesIO(content)).namelist())) == 2


@pytest.mark.parametrize(
    ("origin", "allow_plaintext_password", "expected_status"),
    [
        ("http://localhost", False, 403),
        ("http://localhost", True, 303),
        ("https://localhost", False, 303),
    ],
)
def test_remote_login_requires_https_or_plaintext_setting(
    service_view, commands, tmp_path, origin, allow_plaintext_password, expected_status
):
    settings = WebSettings(allow_plaintext_password=allow_plaintext_password)
    form = urlencode({"user": USER, "password": PASSWORD}).encode()
    environ = {
        "REQUEST_METHOD": "POST",
        "PATH_INFO": "/login",
        "REMOTE_ADDR": "192.0.2.7",  # Only a WSGI variable: no socket is opened.
        "HTTP_X_FORWARDED_FOR": "127.0.0.1",
        "HTTP_HOST": "localhost",
        "HTTP_ORIGIN": origin,
        "CONTENT_LENGTH": str(len(form)),
        "wsgi.input": io.BytesIO(form),
    }
    setup_testing_defaults(environ)
    responses = []
    app = create_app(settings, service_view, tmp_path, on_loopback=False)
    body = b"".join(app(environ, lambda *arguments: responses.append(arguments)))
    [(status, headers, *_)] = responses
    assert int(status[:3]) == expected_status
    is_refused = expected_status == 403
    assert (b"over plain HTTP" in body) == is_refused
    assert ("Set-Cookie" in dict(headers)) != is_refused


def test_buttons_match_alarm_and_end_requires_confirmation(url, service_view, commands):
    cookie = get_session_cookie(url)

    def render_alarm_page(fault_type, unmeasured_s):
        verdict = create_verdict("alarm", fault_type)
        verdict.faults = (replace(verdict.faults[0], unmeasured_s=unmeasured_s),)
        alarm = AlarmState(True, "alarm", format_timestamp())
        service_view.motors = {"pump": create_motor_status(verdict, **{fault_type: alarm})}
        return fetch_path(url, MOTOR_PATH, Cookie=cookie).body.decode()

    html = render_alarm_page("anomaly", None)
    assert ("Accept as normal" in html, "End alarm" in html) == (True, False)
    for fault_type in "stall", "phase_loss":
        html = render_alarm_page(fault_type, 60)
        assert "Accept as normal" not in html
    path = "/" + re.search('formaction="([^"]+)">End alarm', html)[1].replace("&amp;", "&")
    token = re.search(r'name="csrf_token" value="(.+?)"', html)[1]
    html = post_form(url, path, {"csrf_token": token}, Cookie=cookie).body
    assert "without a measurement" in html
    assert not commands
    fields = dict(re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', html))
    response = post_form(url, "/action", fields, Cookie=cookie)
    assert response.getheader("Location") == "motor?name=pump"
    assert commands == [MotorCommand(action="end", fault="phase_loss", by=USER)]
    # A removed motor has no page to return to.
    response = post_form(url, "/action", fields | {"name": "removed"}, Cookie=cookie)
    assert response.getheader("Location") == "./"


def test_pages_show_unknown_reason(url, service_view):
    verdict = create_verdict("unknown", unknown_reason="stator_turn: suspected")
    service_view.motors = {"pump": create_motor_status(verdict)}
    for path in "/", MOTOR_PATH:
        assert b"stator_turn: suspected" in fetch_path(url, path).body
