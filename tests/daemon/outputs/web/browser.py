"""Starts Chromium and a daemon for browser tests."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.daemon.daemon_process import DaemonProcess, create_config_table, create_motor_table
from tests.daemon.outputs.web.fake_service import fetch_path

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
DESKTOP_VIEWPORT, PHONE_VIEWPORT = {"width": 1280, "height": 900}, {"width": 360, "height": 740}


@contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"]
        )


@contextmanager
def run_daemon(directory, broker_port, motors, faults=()):
    """Run a daemon with `motors` on one simulated source. Yield it and its status page URL."""
    table = create_config_table(
        broker_port,
        node="line-3",
        web={"port": 0},
        sources={"rig": {"type": "simulator", "faults": list(faults)}},
        motors=dict.fromkeys(
            motors, create_motor_table(channels=range(4), rated_rpm=1410, rated_amps=1.9)
        ),
    )
    with DaemonProcess(directory, table) as process:
        yield process, process.wait_for_line("status page at").split()[-1]


def sum_metric(url, name):
    """Scrape `/metrics` at `url`, and return the sum of the samples that start with `name`."""
    lines = fetch_path(url, "/metrics").body.decode().splitlines()
    values = [float(line.split()[-1]) for line in lines if line.startswith(name)]
    assert values, f"no metric {name}"
    return sum(values)
