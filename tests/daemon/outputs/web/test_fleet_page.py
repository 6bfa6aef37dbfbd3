"""`motord fleet` in a browser, with a real broker and a real service."""

import pytest
from playwright.sync_api import expect

from motord.config import MqttSettings
from motord.fleet.state import FleetState
from motord.fleet.subscriber import FleetSubscriber
from tests.broker import wait_until
from tests.daemon.daemon_process import create_motor_table
from tests.daemon.in_process_service import create_phase_loss_source, run_service
from tests.daemon.outputs.web.fake_service import INJECTION_TEXT, fetch_path
from tests.scenarios.retained_topics import (
    encode_alarm,
    encode_condition,
    encode_status,
    publish_retained,
    run_fleet_page,
)

pytestmark = pytest.mark.slow

INJECTION_NAME = INJECTION_TEXT.replace("+", "")


def test_retained_topics_beyond_broker_queue_limit_are_listed(broker):
    broker.set_limits("max_queued_messages 100")
    broker.stop()
    broker.start()
    condition = encode_condition(padding="x" * 20_000)
    retained = {f"motord/n{index // 50}/m{index}/condition": condition for index in range(600)}
    retained |= {f"motord/n{index}/status": encode_status() for index in range(12)}
    publish_retained(broker.port, retained)
    state = FleetState()
    fleet_subscriber = FleetSubscriber(MqttSettings(port=broker.port), state)
    fleet_subscriber.start()
    try:
        assert wait_until(lambda: len(state.list_rows()) == 600)
    finally:
        fleet_subscriber.stop()


def test_page_follows_nodes_and_shows_broker_text_literally(page, broker, subscriber, tmp_path):
    prefix = f"motord/{INJECTION_NAME}/{INJECTION_NAME}"
    retained = {f"motord/big/m{index:03}/condition": encode_condition() for index in range(250)}
    retained |= {
        "motord/big/status": encode_status(),
        f"{prefix}/condition": encode_condition(description=INJECTION_TEXT),
        f"{prefix}/alarm/{INJECTION_NAME}": encode_alarm(level="warning", advice=INJECTION_TEXT),
    }
    publish_retained(broker.port, retained)
    with run_fleet_page(tmp_path, {"port": broker.port}) as (_, url):
        page.goto(url)
        expect(page.locator("h1")).to_contain_text("1 warning, 250 healthy")
        assert fetch_path(url, "/?page=2").body.count(b'<a class="motor ') == 51
        assert [fetch_path(url, path).status for path in ("/?page=x", "/motor")] == [400, 404]
        first_row = page.locator("a.motor").first
        expect(first_row).to_contain_text(f"{INJECTION_NAME} / {INJECTION_NAME}")
        first_row.click()
        expect(page.locator(".advice")).to_have_text(INJECTION_TEXT)
        expect(page.locator(".about")).to_contain_text(INJECTION_TEXT)
        expect(page.locator("#readings")).to_contain_text("1472 rpm")

        page.goto(url)
        tables = {
            "sources": {"rig": create_phase_loss_source()},
            "motors": {"pump": create_motor_table(asset_tag="P-77", description="Sump pump")},
        }
        with run_service(tmp_path, port=broker.port, **tables):
            expect(first_row).to_contain_text("Single-phasing")
            expect(page.locator("#nodes")).to_contain_text("n: online")
            condition = subscriber.get_payloads("motord/n/pump/condition")[-1]
            assert (condition["asset_tag"], condition["description"]) == ("P-77", "Sump pump")
            assert condition["measurements"]["current_a"][0] == pytest.approx(1.7, rel=0.1)
        expect(first_row).to_contain_text("Stale: the node is offline")
        page.get_by_label("Search").fill("p-77 SINGLE")
        page.get_by_role("button", name="Search").click()
        expect(page.locator("a.motor")).to_have_count(1)

        page.goto(url)
        broker.stop()
        expect(page.locator("#problems")).to_contain_text("No connection to the broker")
        expect(page.locator("h1")).to_contain_text("250 unknown")
        broker.start()
        expect(page.locator("h1")).to_contain_text("250 healthy")
