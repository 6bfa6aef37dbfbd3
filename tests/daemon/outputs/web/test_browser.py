import socket
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from motord.cli.exports import write_report
from motord_drivers.errors import InputError
from motord_drivers.files import open_recording
from motord_models.plots.data import Plots
from tests.broker import wait_until
from tests.daemon.outputs.web.browser import PHONE_VIEWPORT, run_daemon, sum_metric
from tests.daemon.outputs.web.fake_service import (
    INJECTION_TEXT,
    create_motor_status,
    create_plots,
    create_verdict,
    fetch_path,
)
from tests.daemon.presentation.summary_helpers import render_verdict_report

pytestmark = pytest.mark.slow

HAS_ALARM_BANDS_SCRIPT = """canvas => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const tinted = (i) => data[i] > 150 && data[i + 1] < 60 && data[i + 3] < 60 && data[i + 3] > 0;
    let count = 0;
    for (let i = 0; i < data.length; i += 4) count += tinted(i);
    return count > 1000;
}"""


def has_no_horizontal_overflow(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_motor_page_shows_fault_evidence_and_becomes_stale_after_daemon_exit(
    page, broker, tmp_path
):
    fault = {"type": "rotor_bar", "severity": 4, "start_s": 4}
    with run_daemon(tmp_path, broker.port, ["<b>pump"], [fault]) as (running, url):
        page.goto(url)
        page.get_by_text("<b>pump").click()
        page.wait_for_url("**/motor?*")
        page.evaluate("window.neverReloaded = true")
        assert page.locator(".fault.alarm").count() == 0
        expect(page.locator(".fault.alarm")).to_contain_text("Broken rotor bar")
        spectrum = page.locator("figure.spectrum", has=page.locator(".evidence.alarm")).first
        expect(spectrum).to_contain_text("Broken rotor bar")
        wait_until(lambda: spectrum.locator("canvas").evaluate(HAS_ALARM_BANDS_SCRIPT))
        for chart_type in "waveform", "spectrogram", "trend":
            expect(page.locator(f"figure.{chart_type} canvas").first).to_be_visible()

        with page.expect_download() as download:
            page.get_by_text("Download capture").first.click(timeout=60_000)
        download.value.save_as(capture_path := tmp_path / download.value.suggested_filename)
        assert open_recording(capture_path).roles == ("ia", "ib", "ic", "torque")
        (tmp_path / "state" / "outside.motord").write_text("not a capture")
        for name in "../outside.motord", "..%2Foutside.motord", "..%5Coutside.motord":
            assert fetch_path(url, f"/captures/{name}").status == 404

        expect(page.locator("#offline")).to_be_hidden()
        running.process.kill()
        expect(page.locator("body.stale #offline")).to_contain_text("Stale")
        assert page.title().startswith("Stale")
        assert page.evaluate("window.neverReloaded")


def test_twenty_viewers_and_stalled_client_cause_no_sample_loss(broker, tmp_path):
    with run_daemon(tmp_path, broker.port, ["pump"]) as (_, url), ExitStack() as stack:
        stack.enter_context(socket.create_connection(("127.0.0.1", urlsplit(url).port))).send(b"G")
        while sum_metric(url, "motord_source_samples_total") < 20_000:
            for path in ("/motor", "/plots", "/trends") * 20:
                assert fetch_path(url, f"{path}?name=pump").status == 200
        assert sum_metric(url, "motord_source_lost_samples_total") == 0


def test_overview_updates_and_recovers_from_outage(page, service_view, url):
    service_view.motors = {
        "fan": create_motor_status(create_verdict()),
        "pump": create_motor_status(create_verdict()),
    }
    page.clock.install()
    page.goto(url)
    service_view.motors = service_view.motors | {
        "pump": create_motor_status(create_verdict("alarm"))
    }
    expect(page.locator(".motor b")).to_have_text(["pump", "fan"])
    page.context.set_offline(True)
    page.clock.fast_forward(5000)
    expect(page.locator("#offline")).to_be_visible()
    page.context.set_offline(False)
    expect(page.locator("#offline")).to_be_hidden()
    expect(page).to_have_title("1 alarm · line-3 · motord")


def test_pages_escape_names_and_fit_phone_viewport(page, service_view, url, tmp_path):
    name = INJECTION_TEXT + "w" * 40
    service_view.motors = {
        name: create_motor_status(
            create_verdict("alarm", INJECTION_TEXT, not_assessed={INJECTION_TEXT: INJECTION_TEXT})
        )
    }
    service_view.fault_type, service_view.captures = INJECTION_TEXT, {INJECTION_TEXT: tmp_path}
    service_view.snapshot_overrides = {"node": INJECTION_TEXT, "broker_problem": INJECTION_TEXT}
    page.set_viewport_size(PHONE_VIEWPORT)
    page.goto(url)
    assert has_no_horizontal_overflow(page)
    assert page.locator("img").count() == 0
    page.get_by_text(name, exact=True).click()
    expect(page.locator(".evidence")).to_contain_text(INJECTION_TEXT)
    expect(page.locator(".forecast-key")).to_be_visible()
    for selector in (
        "h1",
        ".fault h3",
        ".unassessed",
        "#history .event",
        "#notes",
        "#signature",
        "header",
    ):
        expect(page.locator(selector)).to_contain_text(INJECTION_TEXT)
    assert page.locator("img").count() == 0
    assert has_no_horizontal_overflow(page)


def test_report_is_self_contained_and_escapes_names(page, tmp_path):
    name = f"</script>{INJECTION_TEXT}"
    verdicts = [
        create_verdict("warning", "overload", offset_s=1),
        create_verdict("alarm", name, offset_s=2),
    ]
    write_report(
        tmp_path / "report.html", render_verdict_report(name, verdicts, create_plots(name))
    )
    page.goto((tmp_path / "report.html").as_uri())
    for selector in "h1", ".fault.alarm", ".evidence":
        expect(page.locator(selector)).to_contain_text(name)
    expect(page.locator(".fault.warning")).to_contain_text("worst at 1.0 s")
    assert page.locator("figure canvas").count() == 4
    assert page.locator(".spectrum canvas").evaluate(HAS_ALARM_BANDS_SCRIPT)
    assert page.locator("img, [src], [href]").count() == 0


def test_report_renders_without_plots_and_rejects_missing_directory(page, tmp_path):
    unknown = [create_verdict("unknown", state="stopped", indicators={})]
    write_report(
        tmp_path / "report.html",
        render_verdict_report("idle\udcff.csv", unknown, Plots({}, (), None)),
    )
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("h1")).to_contain_text("idle?.csv ? unknown")
    with pytest.raises(InputError, match="cannot write the report"):
        write_report(
            tmp_path / "absent" / "report.html",
            render_verdict_report("idle", unknown, create_plots()),
        )


def test_touch_drag_zooms_and_print_resizes_plots_to_page_width(page, tmp_path):
    write_report(
        tmp_path / "r.html",
        render_verdict_report("pump", [create_verdict("alarm")], create_plots()),
    )
    page.set_viewport_size(PHONE_VIEWPORT)
    page.goto((tmp_path / "r.html").as_uri())
    figure = page.locator("figure.spectrum")
    figure.scroll_into_view_if_needed()
    box, cdp_session = figure.locator(".u-over").bounding_box(), page.context.new_cdp_session(page)
    for event_type, x_fraction in (
        ("touchStart", 0.5),
        ("touchMove", 0.55),
        ("touchMove", 0.6),
        ("touchEnd", 0),
    ):
        touch_points = (
            [{"x": box["x"] + x_fraction * box["width"], "y": box["y"] + 50}] if x_fraction else []
        )
        cdp_session.send(
            "Input.dispatchTouchEvent", {"type": event_type, "touchPoints": touch_points}
        )
    expect(figure.get_by_text("Reset zoom")).to_be_visible()
    plot = "[...figuresBySection['episode-0'].values()][0].plot"
    labels = page.evaluate(f"{plot}.axes[0]._values")
    assert len(set(labels)) == len(labels) > 1
    assert page.evaluate(f"{plot}.scales.x.max / {plot}.scales.x.min") < 2
    figure.get_by_text("Reset zoom").click()
    expect(figure.get_by_text("Reset zoom")).to_be_hidden()
    assert page.evaluate(f"{plot}.scales.x.max") > 40

    page.evaluate(f"addEventListener('beforeprint', () => (window.printed = {plot}.width))")
    page.pdf()
    assert 600 < page.evaluate("printed") < 680
