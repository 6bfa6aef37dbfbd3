"""Test helpers: Mosquitto on loopback, a TCP proxy, a recording subscriber and certificates."""

import getpass
import json
import os
import select
import shutil
import signal
import socket
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from paho.mqtt.client import Client, MQTTv5, topic_matches_sub
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

HOST = "127.0.0.1"
MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")


def find_free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def wait_until(condition, description="the condition", timeout_s=30):
    """Poll until `condition()` is truthy and return its result, or raise `TimeoutError`."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout_s} s for {description}")
        time.sleep(0.02)
    return result


class Broker:
    """A Mosquitto process, as a context manager. `settings` are extra lines of mosquitto.conf.

    `passwords` maps usernames to passwords and disables anonymous access. `acl` is the text of an
    ACL file.
    """

    def __init__(self, parent_directory, *settings, port=None, passwords=None, acl=None):
        if MOSQUITTO is None:
            import pytest

            (pytest.fail if os.environ.get("CI") else pytest.skip)("mosquitto is not installed")
        self.port = port or find_free_port()
        self.directory = Path(parent_directory) / f"mosquitto-{self.port}"
        self.directory.mkdir(parents=True, exist_ok=True)
        self.log = self.directory / "log"
        self.process = None
        lines = [
            f"user {getpass.getuser()}",
            "persistence true",
            f"persistence_location {self.directory}/",
            # Not 0, with which Mosquitto 2.0.11 drops a client after each denied publish.
            "max_queued_messages 1000000",
            "set_tcp_nodelay true",
            f"allow_anonymous {'false' if passwords else 'true'}",
        ]
        if passwords:
            path = self.directory / "passwords"
            path.write_text("".join(f"{user}:{password}\n" for user, password in passwords.items()))
            subprocess.run(["mosquitto_passwd", "-U", path], check=True, capture_output=True)
            lines.append(f"password_file {path}")
        if acl is not None:
            self.set_acl(acl)
            lines.append(f"acl_file {self.directory / 'acl'}")
        lines += [f"listener {self.port} {HOST}", *settings, ""]
        (self.directory / "mosquitto.conf").write_text("\n".join(lines))

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.stop(signal.SIGKILL)

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [MOSQUITTO, "-c", self.directory / "mosquitto.conf"], stdout=log, stderr=log
            )
        wait_until(self._is_listening, "Mosquitto to listen")
        return self

    def _is_listening(self):
        assert self.process.poll() is None, self.log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    def stop(self, signal_number=signal.SIGTERM):
        """SIGTERM saves sessions and retained messages; SIGKILL loses them."""
        if self.process:
            self.process.send_signal(signal_number)
            self.resume_process()
            self.process.wait()
            self.process = None

    def set_limits(self, *settings):
        """Replace the mosquitto.conf lines of the previous call. Takes effect at the next start."""
        path = self.directory / "mosquitto.conf"
        path.write_text(
            "\n".join([path.read_text().split("\n# Limits")[0], "# Limits", *settings, ""])
        )

    def suspend_process(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume_process(self):
        self.process.send_signal(signal.SIGCONT)

    def set_acl(self, text):
        """Write `text` to the ACL file, and make a running broker reload it."""
        (self.directory / "acl").write_text(text)
        if self.process:
            self.process.send_signal(signal.SIGHUP)


class TcpProxy:
    """A TCP proxy to a broker that can drop data in transit and close its connections.

    `policy(packet, is_from_client)` emulates another broker implementation. For each MQTT packet it
    returns the bytes to forward, or raises `OSError` to close the connection.
    """

    def __init__(self, port, policy=None):
        self._target = HOST, port
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self.policy = policy
        self.is_dropping = False
        self.dropped_bytes = b""
        self._client_sockets = []
        threading.Thread(target=self._accept_clients, daemon=True).start()

    def close_connections(self):
        """Close every client connection, and stop dropping data. New clients are still accepted."""
        while self._client_sockets:
            with suppress(OSError):
                self._client_sockets.pop().shutdown(socket.SHUT_RDWR)
        self.is_dropping = False

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept_clients(self):
        with suppress(OSError):
            while True:
                client_socket, _ = self._listener.accept()
                threading.Thread(
                    target=self._forward_packets, args=[client_socket], daemon=True
                ).start()

    def _forward_packets(self, client_socket):
        """Connect to the broker, and forward MQTT packets both ways through `policy` until EOF."""
        with (
            suppress(OSError),
            client_socket,
            socket.create_connection(self._target) as broker_socket,
        ):
            self._client_sockets.append(client_socket)
            buffers, is_broken = {client_socket: bytearray(), broker_socket: bytearray()}, False
            for endpoint in buffers:
                endpoint.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                for endpoint in select.select([client_socket, broker_socket], [], [])[0]:
                    if not (data := endpoint.recv(65536)):
                        return
                    if is_broken := is_broken or self.is_dropping:
                        self.dropped_bytes += data
                        continue
                    buffers[endpoint] += data
                    while packet := pop_packet(buffers[endpoint]):
                        packet = (
                            policy(packet, endpoint is client_socket)
                            if (policy := self.policy)
                            else packet
                        )
                        (broker_socket if endpoint is client_socket else client_socket).sendall(
                            packet
                        )


CONNECT, PUBLISH, PUBACK, SUBSCRIBE = 1, 3, 4, 8


def get_packet_type(packet):
    """Return the MQTT control packet type from the first byte of `packet`."""
    return packet[0] >> 4


def pop_packet(buffer):
    """Remove and return the first MQTT packet of `buffer`, or None if it is incomplete."""
    length = 0
    for index, byte in enumerate(buffer[1:5]):
        length |= (byte & 0x7F) << 7 * index
        if byte < 0x80 and len(buffer) >= (end := 2 + index + length):
            packet, buffer[:end] = bytes(buffer[:end]), b""
            return packet
        if byte < 0x80:
            break
    return None


def drop_pubacks(packet, is_from_client):
    """A `TcpProxy` policy that drops the broker's PUBACK packets and forwards all others."""
    return b"" if get_packet_type(packet) == PUBACK and not is_from_client else packet


@dataclass(frozen=True)
class Message:
    topic: str
    payload: bytes
    retain: bool
    qos: int
    received_at: float
    """The Unix time of reception, in seconds."""

    @property
    def json(self):
        return json.loads(self.payload)


class Subscriber:
    """A client that records its messages, as a context manager.

    Its session persists across a clean restart of the broker.
    """

    def __init__(self, port, topic="#", *, login=None, tls=None):
        """`login` is (user, password), and `tls` holds the arguments of paho's `tls_set`."""
        self.messages = []
        self.client = Client(CallbackAPIVersion.VERSION2, os.urandom(8).hex(), protocol=MQTTv5)
        if login:
            self.client.username_pw_set(*login)
        if tls:
            self.client.tls_set(**tls)
        subscribed = threading.Event()

        def subscribe_on_connect(client, userdata, flags, reason, properties):
            if not flags.session_present:
                client.subscribe(topic, qos=1)

        self.client.on_connect = subscribe_on_connect
        self.client.on_subscribe = lambda *_: subscribed.set()
        self.client.on_message = lambda client, userdata, m: self.messages.append(
            Message(m.topic, m.payload, m.retain, m.qos, time.time())
        )
        self.client.reconnect_delay_set(0.1, 0.5)
        session_properties = Properties(PacketTypes.CONNECT)
        session_properties.SessionExpiryInterval = 3600
        # Mosquitto 2.0.11 does not save a session that began with a clean start.
        self.client.connect(HOST, port, clean_start=False, properties=session_properties)
        self.client.loop_start()
        assert subscribed.wait(30), "the broker did not confirm the subscription"

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.client.disconnect()
        self.client.loop_stop()

    def get_messages(self, pattern):
        """Return the messages received so far whose topics match the filter `pattern`."""
        return [m for m in self.messages[:] if topic_matches_sub(pattern, m.topic)]

    def get_payloads(self, pattern):
        """Return the parsed JSON of the non-empty messages received so far that match `pattern`."""
        return [message.json for message in self.get_messages(pattern) if message.payload]

    def wait_for_payload(self, pattern, predicate=lambda payload: True, timeout_s=30):
        """Wait for and return the first JSON payload on `pattern` that satisfies `predicate`."""
        return wait_until(
            lambda: next(filter(predicate, self.get_payloads(pattern)), None), pattern, timeout_s
        )


def create_certificates(directory):
    """Write ca.crt, and server and client .crt and .key signed by it. The server is 127.0.0.1."""
    directory.mkdir(parents=True, exist_ok=True)
    base_command = "openssl req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    leaf_options = (
        "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:false "
        f"-addext subjectAltName=IP:{HOST}"
    )
    ca_options = "-addext keyUsage=keyCertSign"
    for name, options in ("ca", ca_options), ("server", leaf_options), ("client", leaf_options):
        command = f"{base_command} -subj /CN={name} -keyout {name}.key -out {name}.crt {options}"
        subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)
    return directory
