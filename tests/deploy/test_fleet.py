import time

import pytest

from tests.broker import Subscriber, wait_until
from tests.deploy.shipped_brokers import EdgeBroker, PlantBroker
from tests.scenarios.broker_fleet import Fleet, parse_verdict_time

pytestmark = pytest.mark.slow


def test_fleet_loses_no_verdicts_during_central_broker_outage(tmp_path):
    with Fleet(tmp_path, daemon_count=2) as fleet:
        fleet.start()
        with fleet.simulate_outage():
            now = time.time()
            for node, edge in fleet.edges.items():
                with Subscriber(edge.port, f"motord/{node}/+/verdict") as edge_subscriber:
                    edge_subscriber.wait_for_payload(
                        "#", lambda verdict: parse_verdict_time(verdict) > now
                    )
            edge.stop()
            edge.start()
        counts = fleet.count_deliveries()
    assert counts.buffered_during_outages >= 2
    assert (counts.missing, counts.out_of_order) == (0, 0)


def test_bridge_queues_all_verdicts_and_only_latest_condition(tmp_path):
    count = 3000  # Mosquitto's own limit is 1,000.
    with (
        PlantBroker(tmp_path, ["n"]) as plant,
        plant.create_subscriber("scada") as scada,
        EdgeBroker(tmp_path, "n", plant) as edge,
        Subscriber(edge.port, "motord/n/bridge") as edge_subscriber,
    ):
        scada.wait_for_payload("motord/n/bridge", lambda up: up == 1)
        plant.stop()
        wait_until(lambda: edge_subscriber.get_payloads("#")[-1:] == [0], "the link to go down")
        for seq in range(count):
            edge_subscriber.client.publish("motord/n/pump/condition", seq, qos=1, retain=True)
            message_info = edge_subscriber.client.publish("motord/n/pump/verdict", seq, qos=1)
        message_info.wait_for_publish(30)
        scada.client.loop_stop()  # It returns after the bridge, so both brokers must queue.
        plant.start()
        wait_until(lambda: edge_subscriber.get_payloads("#")[-1] == 1, "the link to return")
        time.sleep(0.3)
        scada.client.loop_start()
        scada.wait_for_payload("motord/n/pump/verdict", lambda seq: seq == count - 1)
        assert scada.get_payloads("motord/n/pump/verdict") == [*range(count)]
        assert len(scada.get_messages("motord/n/pump/condition")) <= 1
        with plant.create_subscriber("scada") as late_subscriber:
            assert late_subscriber.wait_for_payload("motord/n/pump/condition") == count - 1
