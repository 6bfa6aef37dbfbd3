"""Measure delivery through outages of the plant's broker, and size a fleet from the traffic.

python -m benchmarks.fleet
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.broker import HOST, Subscriber
from tests.scenarios.broker_fleet import Fleet

FLEET_MOTORS = 10_000
BURST_VERDICTS = 50_000


def read_cpu_time_s(broker):
    fields = Path(f"/proc/{broker.process.pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def read_rss_bytes(broker):
    pages = Path(f"/proc/{broker.process.pid}/statm").read_text().split()[1]
    return int(pages) * os.sysconf("SC_PAGE_SIZE")


def report_traffic(fleet, duration_s):
    """Print steady-state message sizes and rates by type, excluding MQTT, TLS and TCP framing."""
    healthy_edge = fleet.edges[fleet.nodes[-1]]
    first_index = len(fleet.historian.messages)
    with Subscriber(healthy_edge.port, "spBv1.0/#") as scada:
        time.sleep(duration_s)
    counts, sizes = Counter(), Counter()
    for messages, motors in (
        (fleet.historian.messages[first_index:], len(fleet.nodes)),
        (scada.messages, 1),
    ):
        for message in messages:
            message_type = (
                "Sparkplug DDATA" if "/DDATA/" in message.topic else message.topic.split("/")[-1]
            )
            counts[message_type] += 1 / motors / duration_s
            sizes[message_type] += (len(message.topic) + len(message.payload)) / motors / duration_s
    print(f"{'topic':16} bytes  a second a motor   {FLEET_MOTORS} motors: Mbit/s  GB a day")
    for message_type, rate in counts.most_common():
        fleet_bytes_s = sizes[message_type] * FLEET_MOTORS
        print(
            f"{message_type:16} {sizes[message_type] / rate:5.0f} {rate:17.3f} "
            f"{fleet_bytes_s * 8e-6:22.2f} {fleet_bytes_s * 86_400e-9:9.1f}"
        )
    fault_message = fleet.historian.get_messages(f"motord/{fleet.nodes[0]}/+/verdict")[-1]
    faults = [fault["type"] for fault in fault_message.json["faults"]]
    print(f"a verdict with {faults}: {len(fault_message.topic) + len(fault_message.payload)} bytes")


def report_broker_costs(fleet):
    """Print broker memory and CPU per verdict, from a burst that is queued behind one bridge."""
    node = fleet.nodes[-1]
    edge, topic = fleet.edges[node], f"motord/{node}/burst/verdict"
    payload = fleet.historian.get_messages(f"motord/{node}/+/verdict")[-1].payload
    with fleet.simulate_outage():
        idle_bytes = read_rss_bytes(edge)
        command = f"mosquitto_pub -h {HOST} -p {edge.port} -q 1 -l -t {topic}"
        subprocess.run(command.split(), input=(payload + b"\n") * BURST_VERDICTS, check=True)
        queued_bytes = read_rss_bytes(edge) - idle_bytes
    print(f"burst: {len(fleet.historian.get_messages(topic))} of {BURST_VERDICTS} arrived")
    print(f"edge broker's memory: {queued_bytes / BURST_VERDICTS:.0f} bytes a queued verdict")
    print(
        f"plant broker's CPU: {read_cpu_time_s(fleet.plant) / BURST_VERDICTS * 1e6:.0f} us "
        "a verdict"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--daemons", type=int, default=20)
    parser.add_argument("--outage-s", type=float, default=60)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as directory,
        Fleet(Path(directory), options.daemons) as fleet,
    ):
        fleet.start()
        with fleet.simulate_outage():
            time.sleep(options.outage_s / 2)
            for edge in list(fleet.edges.values())[::2]:
                edge.stop()
                edge.start()
            time.sleep(options.outage_s / 2)
        with fleet.simulate_outage(frozen=True):
            time.sleep(options.outage_s / 2)
        print(f"{options.daemons} daemons: {(delivery_counts := fleet.count_deliveries())}")
        report_traffic(fleet, duration_s=60)
        report_broker_costs(fleet)
    sys.exit(1 if delivery_counts.missing or delivery_counts.out_of_order else 0)


if __name__ == "__main__":
    main()
