"""Measure `motord fleet` in Chromium, with daemons behind bridges and with many retained topics.

python -m benchmarks.fleet_page [--daemons 20] [--motors 10000]
"""

import argparse
import signal
import tempfile
import time
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

import psutil
from playwright.sync_api import expect

from tests.broker import Broker, wait_until
from tests.daemon.daemon_process import DaemonProcess, create_config_table
from tests.daemon.outputs.web.browser import launch_chromium
from tests.daemon.outputs.web.fake_service import fetch_path
from tests.deploy.shipped_brokers import EdgeBroker, PlantBroker, get_password
from tests.scenarios.retained_topics import (
    encode_alarm,
    encode_condition,
    encode_status,
    publish_retained,
    run_fleet_page,
)

MOTORS_PER_NODE = 100
ALARM_COUNT = 5
TIMEOUT_MS = 120_000


def create_tls_options(directory, plant):
    """Return the `[mqtt]` table with which the user `fleet` connects to `plant`."""
    (password_file := directory / "password").write_text(get_password("fleet"))
    return {
        "port": plant.port,
        "ca_file": plant.ca_file,
        "username": "fleet",
        "password_file": password_file,
    }


def measure_bridged_daemons(page, directory, daemon_count):
    """Print the delay from an alarm's verdict, and from a killed box, to the open page."""
    nodes = [f"line-{number:02}" for number in range(daemon_count)]
    with ExitStack() as stack:
        plant = stack.enter_context(PlantBroker(directory, nodes))
        historian = stack.enter_context(plant.create_subscriber("telegraf"))
        _, url = stack.enter_context(
            run_fleet_page(directory, create_tls_options(directory, plant))
        )
        edges, daemons = {}, {}
        for node in nodes:
            edges[node] = stack.enter_context(EdgeBroker(directory, node, plant))
            (directory / node).mkdir()
            table = create_config_table(edges[node].port, node=node)
            daemons[node] = stack.enter_context(DaemonProcess(directory / node, table))
        page.goto(url)
        expect(page.locator("h1")).to_contain_text(f"{daemon_count} healthy", timeout=TIMEOUT_MS)
        delays_s = []
        for node in nodes[1 : 1 + ALARM_COUNT]:
            fault = {"type": "phase_loss", "start_s": 2}
            daemons[node].reload(create_config_table(edges[node].port, [fault], node=node))
            wait_for_text(page, "a.motor.alarm", node)
            shown_s = time.time()
            alarm = historian.wait_for_payload(f"motord/{node}/pump/alarm/+")
            delays_s.append(shown_s - datetime.fromisoformat(alarm["raised_at"]).timestamp())
        print(f"{daemon_count} daemons: alarm on the page after", *(f"{s:.2f} s" for s in delays_s))
        for node, edge_signal in (nodes[0], signal.SIGKILL), (nodes[-1], signal.SIGSTOP):
            start_s = time.monotonic()
            edges[node].process.send_signal(edge_signal)
            daemons[node].process.kill()
            wait_for_text(page, "a.motor.unknown.stale", node)
            stale_s = time.monotonic() - start_s
            wait_for_text(page, "#nodes a", f"{node}: offline")
            offline_s = time.monotonic() - start_s
            print(
                f"{edge_signal.name}: stale after {stale_s:.1f} s, offline after {offline_s:.1f} s"
            )
        edges[nodes[-1]].resume_process()


def wait_for_text(page, selector, text):
    """Return within a frame of an element of `selector` containing `text`."""
    script = (
        "([s, text]) => [...document.querySelectorAll(s)].some(e => e.innerText.includes(text))"
    )
    deadline_s = time.monotonic() + TIMEOUT_MS / 1000
    while not page.evaluate(script, [selector, text]):
        assert time.monotonic() < deadline_s, f"no {selector} with {text!r}"
        time.sleep(0.02)


def measure_retained_topics(page, directory, motor_count):
    """Print the load time and memory for `motor_count` synthetic motors, 1 % of them in alarm."""
    retained, faulty_indices = {}, range(0, motor_count, 100)
    conditions = {level: encode_condition(level) for level in ("healthy", "alarm")}
    for index in range(motor_count):
        prefix = f"motord/line-{index // MOTORS_PER_NODE}"
        is_faulty = index in faulty_indices
        retained[f"{prefix}/status"] = encode_status()
        retained[f"{prefix}/m{index}/condition"] = conditions["alarm" if is_faulty else "healthy"]
        retained[f"{prefix}/m{index}/alarm/rotor_bar"] = (
            encode_alarm()
            if is_faulty
            else encode_alarm(active=False, level=None, acknowledged=True)
        )
    with Broker(directory) as broker:
        publish_retained(broker.port, retained)
        broker.set_limits("max_queued_messages 1000")  # Mosquitto's default.
        broker.stop()
        broker.start()
        with run_fleet_page(directory, {"port": broker.port}) as (process, url):
            start_s, total = time.monotonic(), f" {motor_count - len(faulty_indices)} healthy"
            wait_until(lambda: total.encode() in fetch_path(url, "/").body, "every motor", 120)
            print(f"{motor_count} motors: all listed after {time.monotonic() - start_s:.1f} s")
            for query in "", "?q=m77+fan", "?page=30":
                start_s = time.monotonic()
                page.goto(url + query)
                print(f"/{query} opened in {time.monotonic() - start_s:.2f} s")
            print(page.locator("h1").inner_text())
            fleet_process = psutil.Process(process.pid)
            print(f"resident memory: {fleet_process.memory_info().rss / 1e6:.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--daemons", type=int, default=20, help="0 skips this measurement")
    parser.add_argument("--motors", type=int, default=10_000, help="0 skips this measurement")
    options = parser.parse_args()
    measurements = {
        measure_retained_topics: options.motors,
        measure_bridged_daemons: options.daemons,
    }
    with launch_chromium() as browser:
        for measure, count in measurements.items():
            with tempfile.TemporaryDirectory() as directory, browser.new_page() as page:
                if count:
                    measure(page, Path(directory), count)


if __name__ == "__main__":
    main()
