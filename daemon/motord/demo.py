"""`python -m motord.demo`: run the service on a simulated motor and print its MQTT verdicts."""

import asyncio
import logging
import socket
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from motord.config import MqttSettings
from motord.messages.verdict import get_verdict_adapter
from motord.outputs.mqtt.client import create_client
from motord.presentation.log_lines import describe_evidence, describe_state, format_fault_list

DURATION_S = 36
STARTUP_S = 20
INTRODUCTION = """\
motord is monitoring a simulated 4-pole motor, and publishing to a broker on 127.0.0.1:{port}.
Rotor bars start to break at 8 s. At 30 s, a tenth of phase B's turns short.
Status page: http://127.0.0.1:{web_port}/

Verdicts received on motord/demo/pump-7/verdict:
"""
CONFIG = """\
node = "demo"
mqtt = {{ port = {port} }}
web = {{ port = {web_port} }}

[sources.rig]
type = "simulator"
faults = [
    {{ type = "rotor_bar", severity = 2, start_s = 8, grow_s = 14 }},
    {{ type = "stator_turn", severity = 0.1, location = "B", start_s = 30 }},
]

[motors.pump-7]
poles = 4
rated_hz = 50
rated_rpm = 1410
rated_amps = 1.9
ia = {{ source = "rig", channel = 0 }}
ib = {{ source = "rig", channel = 1 }}
ic = {{ source = "rig", channel = 2 }}
torque = {{ source = "rig", channel = 3 }}
"""
COLOURS = {"healthy": "green", "unknown": None, "warning": "yellow", "alarm": "red"}


class VerdictPrinter:
    """Prints a line for each verdict, and the evidence when a fault is new or has changed level."""

    def __init__(self) -> None:
        self.offset_s = 0.0
        self._reported_faults: set[tuple[str, str]] = set()

    def on_message(self, client: object, userdata: object, message: Any) -> None:
        verdict = get_verdict_adapter().validate_json(message.payload)
        condition = click.style(f"{verdict.condition:8}", COLOURS[verdict.condition], bold=True)
        faults = f"  {format_fault_list(verdict)}" if verdict.faults else ""
        click.echo(f"{verdict.offset_s:5.1f} s  {condition} {describe_state(verdict)}{faults}")
        for fault in verdict.faults:
            if (fault.type, fault.level) not in self._reported_faults:
                self._reported_faults.add((fault.type, fault.level))
                click.echo(f"{'':9}> {fault.type}: {describe_evidence(fault)}")
                click.echo(f"{'':9}> {fault.advice}")
        self.offset_s = verdict.offset_s


def _find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


async def start_broker(port: int) -> Any:
    """Start and return an MQTT 3.1.1 broker on loopback `port`, in the current event loop."""
    from amqtt.broker import Broker

    broker = Broker(
        {
            "listeners": {"default": {"type": "tcp", "bind": f"127.0.0.1:{port}"}},
            "plugins": {
                "amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}
            },
        }
    )
    await broker.start()
    return broker


async def _run_demo(directory: Path) -> None:
    """Run a broker, a subscriber and the service for `DURATION_S`, with files in `directory`."""
    ports = {"port": _find_free_port(), "web_port": _find_free_port()}
    broker = await start_broker(ports["port"])
    printer = VerdictPrinter()
    subscriber = create_client(MqttSettings(protocol="3.1.1"), "demo-subscriber")
    subscriber.on_connect = lambda client, *_: client.subscribe("motord/+/+/verdict", qos=1)
    subscriber.on_message = printer.on_message
    subscriber.connect_async("127.0.0.1", ports["port"])
    subscriber.loop_start()

    config_path, log_path = directory / "motord.toml", directory / "log"
    config_path.write_text(CONFIG.format(**ports))
    click.echo(INTRODUCTION.format(**ports))
    with log_path.open("w") as stderr:
        arguments = "-m", "motord", "run", "-c", str(config_path)
        daemon = await asyncio.create_subprocess_exec(sys.executable, *arguments, stderr=stderr)
    try:
        async with asyncio.timeout(DURATION_S + STARTUP_S):
            while printer.offset_s < DURATION_S and daemon.returncode is None:
                await asyncio.sleep(0.1)
    except TimeoutError:
        pass
    finally:
        subscriber.disconnect()
        if daemon.returncode is None:
            daemon.terminate()
        await daemon.wait()
        await broker.shutdown()
    click.echo(f"\nService log:\n\n{log_path.read_text()}", nl=False)
    if printer.offset_s < DURATION_S:
        sys.exit("The demo ended early.")


def main() -> None:
    if not find_spec("amqtt"):
        sys.exit("The demo requires the amqtt broker. In motord's checkout: pip install '.[demo]'")
    logging.getLogger("amqtt").setLevel(logging.ERROR)
    with TemporaryDirectory() as directory, suppress(KeyboardInterrupt):
        asyncio.run(_run_demo(Path(directory)))


if __name__ == "__main__":
    main()
