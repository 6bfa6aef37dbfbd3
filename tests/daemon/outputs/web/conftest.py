import os

import pytest
from playwright.sync_api import Browser, expect

from motord.config.web import WebSettings
from motord.outputs.web.server import StatusPage
from tests.broker import wait_until
from tests.daemon.outputs.web.browser import CHROMIUM, DESKTOP_VIEWPORT, launch_chromium
from tests.daemon.outputs.web.fake_service import FakeServiceView

expect.set_options(timeout=60_000)


@pytest.fixture
def service_view():
    return FakeServiceView()


@pytest.fixture
def url(service_view, tmp_path):
    """Serve the status page of `service_view` on a free port, and yield its URL."""
    page = StatusPage(WebSettings(port=0, allowed_hosts=("Edge.example",)), service_view, tmp_path)
    page.start()
    yield wait_until(lambda: page.url)
    page.stop()


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    with launch_chromium() as instance:
        yield instance


@pytest.fixture
def page(browser: Browser):
    """Yield a browser page. Fail the test on a script error, a dialog or an external request."""
    page, errors = browser.new_page(viewport=DESKTOP_VIEWPORT), []
    local_prefixes = ("http://127.0.0.1:", "file:")
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
    page.on(
        "request",
        lambda request: request.url.startswith(local_prefixes) or errors.append(request.url),
    )
    page.on(
        "console",
        lambda message: (
            "Error:" in message.text and _is_script_error(message) and errors.append(message)
        ),
    )
    yield page
    page.close()
    assert not errors


def _is_script_error(message):
    """Return whether a console error is other than a failed or timed-out network request."""
    return "Failed to fetch" not in message.text and "TimeoutError" not in message.text
