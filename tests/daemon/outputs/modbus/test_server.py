"""The service's Modbus server on loopback, read with mbpoll and with raw frames."""

import logging
import re
import socket
import struct
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from unittest import mock

import pytest

from motord.acquisition.reader import RING_S
from motord.config import Config
from motord.outputs.modbus import protocol, unit
from motord.outputs.modbus.server import ModbusServer
from tests.broker import HOST, find_free_port, wait_until
from tests.daemon.daemon_process import create_config_table, create_motor_table
from tests.daemon.in_process_service import (
    VerdictCollector,
    create_unpaced_source,
    generate_currents,
    run_service,
)
from tests.deploy.shipped_brokers import require_program

UNIT_ID = 7


class ModbusHarness:
    """Clients and signal of a service with one motor, which runs faster than real time."""

    def __init__(self):
        self.port, self.lost_phase, self.verdicts = find_free_port(), False, VerdictCollector()

    def iter_blocks(self):
        """Yield (offset in seconds, one second of currents) every 50 ms, indefinitely."""
        for second in count():
            time.sleep(0.05)
            yield second, generate_currents(2000, self.lost_phase)

    def connect_client(self):
        return socket.create_connection((HOST, self.port), timeout=30)

    def is_listening(self):
        with suppress(ConnectionRefusedError), self.connect_client():
            return True

    def run_mbpoll(self, *options, values=()):
        command = [
            require_program("mbpoll"),
            "-1",
            "-0",
            "-B",
            "-o",
            10,
            "-p",
            self.port,
            "-a",
            UNIT_ID,
        ]
        command = map(str, [*command, *options, HOST, *values])
        return subprocess.run([*command], capture_output=True, text=True)

    def read_registers(self, address, count, register_type="3"):
        """Read `count` values from `address` with mbpoll. `register_type` is its `-t` option."""
        result = self.run_mbpoll("-t", register_type, "-r", address, "-c", count)
        assert result.returncode == 0, result.stderr
        return [float(value) for value in re.findall(r"(?m)^\[\d+\]:\s+(\S+)", result.stdout)]

    @contextmanager
    def block_service(self):
        """Block the service thread, and advance the server's monotonic clock by 60 s."""
        blocked, released = threading.Event(), threading.Event()
        self.service.post_job(lambda: blocked.set() or released.wait(60))
        assert blocked.wait(30)
        with mock.patch.object(unit, "time") as clock:
            clock.monotonic = lambda: time.monotonic() + 60
            try:
                yield
            finally:
                clock.monotonic, clock.time = time.monotonic, time.time
                released.set()


@contextmanager
def run_harness(directory):
    """Start the service with a Modbus server, and yield its harness after a healthy verdict."""
    harness = ModbusHarness()
    tables = {
        "modbus": {"port": harness.port},
        "sources": {"rig": create_unpaced_source(harness.iter_blocks())},
        "motors": {"pump": create_motor_table(modbus_unit=UNIT_ID)},
    }
    with run_service(directory, harness.verdicts, **tables) as harness.service:
        wait_until(harness.is_listening)
        harness.verdicts.wait_for_verdict(lambda verdict: verdict.condition == "healthy")
        yield harness
    assert not harness.is_listening()


@pytest.fixture
def harness(tmp_path):
    with run_harness(tmp_path) as harness:
        yield harness


@pytest.fixture(scope="module")
def shared_harness(tmp_path_factory):
    with run_harness(tmp_path_factory.mktemp("modbus")) as harness:
        yield harness


def build_frame(pdu, unit=UNIT_ID, transaction=0x1234):
    """Return a Modbus TCP frame for `pdu`, which is a hexadecimal string."""
    pdu = bytes.fromhex(pdu)
    return struct.pack(">HHHB", transaction, 0, len(pdu) + 1, unit) + pdu


def receive_bytes(client, size):
    """Return `size` bytes from the socket `client`, or fewer if it is closed."""
    received = b""
    while len(received) < size and (chunk := client.recv(size - len(received))):
        received += chunk
    return received


def assert_read_succeeds(client, unit=UNIT_ID):
    client.sendall(build_frame("04 0010 0001", unit))
    assert receive_bytes(client, 11) == build_frame("04 02 0000", unit)


def assert_closed(client):
    with suppress(ConnectionResetError):
        assert client.recv(1) == b""


@pytest.mark.slow
def test_registers_reflect_healthy_stale_and_alarm_states(harness):
    wait_until(lambda: harness.read_registers(0, 1) == [0])
    _, heartbeat, *status = harness.read_registers(0, 5)
    assert status == [1, 0, 0]
    wait_until(lambda: harness.read_registers(1, 1)[0] > heartbeat)
    assert harness.read_registers(32, 1, "3:float") == pytest.approx([50], abs=0.05)
    assert harness.read_registers(38, 3, "4:float") == pytest.approx([2.4 / 2**0.5] * 3, rel=0.01)

    with harness.block_service():
        condition, heartbeat, valid, _, monitor, age_s = harness.read_registers(0, 6)
        assert (condition, valid, monitor) == (1, 0, 1)
        assert age_s >= 60 and harness.read_registers(1, 1) == [heartbeat]

    harness.lost_phase = True
    wait_until(
        lambda: harness.read_registers(0, 1) == [3] and harness.read_registers(8, 1, "3:int") == [4]
    )
    assert harness.read_registers(2, 1) == [1]

    with harness.block_service():
        condition, _, valid = harness.read_registers(0, 3)
        assert (condition, valid, harness.read_registers(8, 1, "3:int")) == (3, 0, [4])


@pytest.mark.slow
def test_stalled_clients_cause_no_sample_loss_and_block_no_other_client(harness, monkeypatch):
    """One client sends a partial request. Another sends requests and never reads responses."""
    monkeypatch.setattr(protocol, "REQUEST_TIMEOUT_S", 120)
    monkeypatch.setattr(protocol, "SLEEP_TO_CPU_TIME_RATIO", 0)
    with (
        harness.connect_client() as partial_request_client,
        harness.connect_client() as non_reading_client,
    ):
        partial_request_client.sendall(build_frame("04 0000 0001")[:9])
        non_reading_client.settimeout(0.2)
        with pytest.raises(TimeoutError):
            while True:
                non_reading_client.sendall(1000 * build_frame("04 0000 0038"))
        start_offset_s = harness.verdicts[-1].offset_s
        harness.verdicts.wait_for_verdict(
            lambda verdict: verdict.offset_s > start_offset_s + RING_S
        )
        assert harness.read_registers(0, 1) == [0]
    assert harness.service.view.get_snapshot().sources["rig"].lost_samples == 0


def test_reload_keeps_connection_and_applies_new_unit_ids(harness):
    config = harness.service.config
    renumbered = {"pump": config.motors["pump"].model_copy(update={"modbus_unit": 9})}
    with harness.connect_client() as client:
        assert_read_succeeds(client)
        harness.service.reload(lambda: config.model_copy(update={"motors": renumbered}))
        wait_until(lambda: harness.service.config is not config)
        assert_read_succeeds(client, unit=9)
        client.sendall(build_frame("04 0000 0001"))
        assert receive_bytes(client, 9) == build_frame("84 0a")

        harness.service.reload(lambda: config.model_copy(update={"modbus": None}))
        assert_closed(client)


@pytest.mark.parametrize(
    ("register_type", "values"), [(4, [3]), (4, [3, 3]), (0, [1]), (0, [1, 1])]
)
def test_write_request_is_rejected_as_illegal_function(shared_harness, register_type, values):
    result = shared_harness.run_mbpoll("-t", register_type, "-r", 16, values=values)
    assert result.returncode and "Illegal function" in result.stderr
    assert shared_harness.read_registers(16, 2, "4") == [0, 0]


@pytest.mark.slow
def test_invalid_request_returns_exception_code_and_keeps_connection(shared_harness, caplog):
    cases = [(build_frame(f"{code:02x} 0000 0001"), 1) for code in range(256) if code not in (3, 4)]
    cases += [(build_frame(pdu), 2) for pdu in ("04 007d 0001", "03 0020 007d", "04 ffff 0002")]
    cases += [(build_frame(pdu), 3) for pdu in ("04 0000 0000", "04 0000 007e", "04", "03 0000 00")]
    cases += [(build_frame("04 0000 0001 00"), 3), (build_frame("04" + 252 * "00"), 3)]
    cases += [(build_frame("04 0000 0001", unit), 10) for unit in (1, 8, 254)]
    with shared_harness.connect_client() as client:
        client.sendall(b"".join(request for request, _ in cases))
        for request, code in cases:
            assert receive_bytes(client, 9) == build_frame(
                f"{request[7] | 0x80:x} {code:02x}", request[6]
            )
        assert_read_succeeds(client)
    assert not [r for r in caplog.records if r.name.startswith(("pymodbus", "asyncio"))]


@pytest.mark.parametrize(
    "request_bytes",
    [
        b"GET / HTTP/1.1\r\n\r\n",
        bytes.fromhex("0001 0001 0006 07 04 0000 0001"),
        bytes.fromhex("0001 0000 0000 07 04 0000 0001"),
        bytes.fromhex("0001 0000 00ff 07 04 0000 0001"),
    ],
)
def test_invalid_header_closes_connection(shared_harness, request_bytes, caplog):
    with shared_harness.connect_client() as client:
        client.sendall(request_bytes)
        assert_closed(client)
    assert not [r for r in caplog.records if r.name == "asyncio" and r.levelno >= logging.WARNING]


@pytest.mark.slow
def test_server_limits_cpu_fraction_under_request_burst(shared_harness):
    [thread] = (
        candidate for candidate in threading.enumerate() if candidate.name == "Modbus server"
    )
    clock = time.pthread_getcpuclockid(thread.ident)
    with shared_harness.connect_client() as client:
        start_s, start_cpu_time_s = time.monotonic(), time.clock_gettime(clock)
        client.sendall(200 * build_frame("04 0010 0001"))
        assert receive_bytes(client, 200 * 11) == 200 * build_frame("04 02 0000")
        assert time.clock_gettime(clock) - start_cpu_time_s < 0.3 * (time.monotonic() - start_s)


@pytest.mark.slow
def test_stalled_clients_are_disconnected_after_timeout(shared_harness, monkeypatch):
    monkeypatch.setattr(protocol, "REQUEST_TIMEOUT_S", 0.3)
    monkeypatch.setattr(protocol, "SLEEP_TO_CPU_TIME_RATIO", 0)
    with (
        shared_harness.connect_client() as partial_request_client,
        shared_harness.connect_client() as non_reading_client,
    ):
        partial_request_client.sendall(build_frame("04 0000 0001")[:9])
        with pytest.raises(ConnectionError):
            while True:
                non_reading_client.sendall(1000 * build_frame("04 0000 0038"))
        assert_closed(partial_request_client)


def test_server_reassembles_fragmented_request(shared_harness):
    with shared_harness.connect_client() as client:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in build_frame("03 0010 0001"):
            client.sendall(bytes([byte]))
            time.sleep(0.005)
        assert receive_bytes(client, 11) == build_frame("03 02 0000")


def test_server_evicts_idle_connections_at_client_limit(shared_harness, monkeypatch, caplog):
    monkeypatch.setattr(protocol, "MAX_CLIENTS", 32)
    with ExitStack() as stack, shared_harness.connect_client() as plc:
        idle_clients = []
        for _ in range(protocol.MAX_CLIENTS + 3):
            idle_clients.append(stack.enter_context(shared_harness.connect_client()))
            assert_read_succeeds(idle_clients[-1])
            assert_read_succeeds(plc)
        assert_closed(idle_clients[0])
    assert "over 32 connections" in caplog.text


def test_silent_connections_do_not_evict_polling_client(shared_harness, monkeypatch):
    monkeypatch.setattr(protocol, "MAX_CLIENTS", 8)
    with ExitStack() as stack, shared_harness.connect_client() as plc:
        assert_read_succeeds(plc)
        silent_clients = [stack.enter_context(shared_harness.connect_client()) for _ in range(20)]
        assert_closed(silent_clients[11])
        assert_read_succeeds(plc)


@pytest.mark.parametrize("unit_id", [0, 255])
def test_default_unit_ids_are_answered_only_for_sole_motor(shared_harness, unit_id):
    with shared_harness.connect_client() as plc:
        plc.sendall(struct.pack(">HHHBBHH", 1, 0, 6, unit_id, 4, 0, 1))
        assert plc.recv(100)[6:9] == bytes([unit_id, 4, 2])
    motors = {f"m{number}": create_motor_table(modbus_unit=number) for number in (1, 2)}
    config = Config.model_validate(create_config_table(motors=motors, modbus={}))
    assert ModbusServer(config).read_unit(unit_id) is None
