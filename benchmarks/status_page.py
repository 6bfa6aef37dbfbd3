"""Time the status page of a running daemon in Chromium, and take the manual's screenshot."""

import socket
import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from tests.broker import Broker, wait_until
from tests.daemon.outputs.web.browser import launch_chromium, run_daemon, sum_metric

SCREENSHOT = Path(__file__).parents[1] / "docs" / "status-page.png"
MOTOR_COUNT, PAGE_COUNT, MEASUREMENT_S = 200, 20, 20


@contextmanager
def serve_page(motors, faults=()):
    """Run a broker and a daemon with simulated `motors`, and yield the status page's URL."""
    with (
        tempfile.TemporaryDirectory() as directory,
        Broker(Path(directory)) as broker,
        run_daemon(Path(directory), broker.port, motors, faults) as (_, url),
    ):
        yield url


def measure_cpu_percent(url):
    """Return the daemon's CPU usage over `MEASUREMENT_S`, as a percentage of one core."""
    initial_cpu_s, start_s = sum_metric(url, "process_cpu_seconds_total"), time.monotonic()
    time.sleep(MEASUREMENT_S)
    return (
        100
        * (sum_metric(url, "process_cpu_seconds_total") - initial_cpu_s)
        / (time.monotonic() - start_s)
    )


def take_screenshot(browser):
    """Save a screenshot of a motor with a broken rotor bar, and print the daemon's memory use."""
    with serve_page(["pump-7"], [{"type": "rotor_bar"}]) as url:
        wait_until(lambda: sum_metric(url, "motord_verdicts_total") > 15)
        tab = browser.new_page(viewport={"width": 1020, "height": 820})
        tab.goto(f"{url}motor?name=pump-7")
        tab.locator(".evidence").first.wait_for()
        tab.take_screenshot(path=SCREENSHOT)
        tab.close()
        print(f"one motor, page open: {sum_metric(url, 'process_resident_memory') / 1e6:.0f} MB")


def measure_page_load(browser):
    """Print the overview's load time, and the daemon's CPU usage with and without open pages."""
    with serve_page([f"m{number}" for number in range(MOTOR_COUNT)]) as url:
        wait_until(lambda: sum_metric(url, "motord_verdicts_total") > 12 * MOTOR_COUNT)
        times_ms = []
        for _ in range(5):
            tab = browser.new_page()
            tab.goto(url)
            assert tab.locator(".motor").count() == MOTOR_COUNT
            times_ms.append(tab.evaluate("performance.getEntriesByType('navigation')[0].duration"))
            tab.close()
        print(
            f"overview: median {statistics.median(times_ms):.0f} ms, worst {max(times_ms):.0f} ms"
        )
        print(f"no page open: {measure_cpu_percent(url):.0f} % of a core")
        with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as stalled:
            stalled.sendall(b"GET / HT")
            tabs = [browser.new_page() for _ in range(PAGE_COUNT)]
            for number, tab in enumerate(tabs):
                tab.goto(f"{url}motor?name=m{number}" if number % 4 else url)
            print(
                f"{PAGE_COUNT} pages and a stalled client: "
                f"{measure_cpu_percent(url):.0f} % of a core"
            )
            print(f"stale pages: {sum(tab.locator('#offline').is_visible() for tab in tabs)}")
        print(f"lost samples: {sum_metric(url, 'motord_source_lost_samples_total'):.0f}")


if __name__ == "__main__":
    with launch_chromium() as browser:
        take_screenshot(browser)
        measure_page_load(browser)
