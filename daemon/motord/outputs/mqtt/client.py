"""Builds a paho client with the configured protocol, TLS and credentials."""

import os
import socket
import ssl
import time
from pathlib import Path
from typing import Any

from paho.mqtt.client import Client, MQTTv5, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from motord.config import MqttSettings
from motord_drivers.errors import InputError

PASSWORD_CREDENTIAL = "motord-mqtt-password"
CONNACK_TIMEOUT_S = 5.0
UNSUPPORTED_VERSION_REASON = "Unsupported protocol version"


class ProtocolRejectedError(ConnectionError):
    """The broker refused the MQTT version, or closed the connection before its CONNACK."""


def create_client(settings: MqttSettings, client_id: str) -> Client:
    """Return an unconnected client for one clean session, without automatic reconnection.

    Connect it with `client.connect(*settings.address, settings.keepalive_s)`. Raises `InputError`
    if a certificate or password cannot be read, or if the password would be sent in plaintext.
    """
    client = Client(
        CallbackAPIVersion.VERSION2,
        client_id,
        protocol=MQTTv311 if settings.protocol == "3.1.1" else MQTTv5,
        reconnect_on_failure=False,
    )
    # An exception in a callback would end the network thread while the client looks connected.
    client.suppress_exceptions = True
    client.on_socket_open = _set_tcp_nodelay
    if settings.uses_tls:
        client.tls_set_context(_create_tls_context(settings))
    if settings.username:
        client.username_pw_set(settings.username, _read_password(settings))
    return client


def choose_probe_client_id(settings: MqttSettings) -> str:
    """Return `settings.client_id` if the broker's policy fixes one, or else a random client id.

    A random id cannot take over the session of another client.
    """
    return settings.client_id or f"motord-probe-{os.urandom(4).hex()}"


def probe_connection(settings: MqttSettings) -> ReasonCode | None:
    """Connect and disconnect. Return the CONNACK reason code, or None if none was received."""
    reason_codes: list[ReasonCode] = []
    client = create_client(settings, choose_probe_client_id(settings))
    client.on_connect = lambda _client, _data, _flags, reason, _properties: reason_codes.append(
        reason
    )
    client.connect(*settings.address, settings.keepalive_s)
    deadline = time.monotonic() + CONNACK_TIMEOUT_S
    while not reason_codes and time.monotonic() < deadline and not client.loop(0.1):
        pass
    client.disconnect()
    return reason_codes[0] if reason_codes else None


def negotiate_protocol(settings: MqttSettings) -> MqttSettings:
    """Return `settings` with `protocol = "auto"` replaced by 3.1.1 if the broker lacks MQTT 5.

    Raises the same exceptions as `Client.connect`.
    """
    if settings.protocol != "auto" or _is_protocol_supported(settings):
        return settings
    fallback_settings = settings.model_copy(update={"protocol": "3.1.1"})
    # Some old brokers close the connection on version 5, but so does a broker that is restarting.
    # 3.1.1 does not report denied publishes, so 5 must fail again after 3.1.1 has succeeded.
    return (
        fallback_settings
        if _is_protocol_supported(fallback_settings) and not _is_protocol_supported(settings)
        else settings
    )


def _is_protocol_supported(settings: MqttSettings) -> bool:
    """Connect once, and return whether the broker responds and supports `settings.protocol`."""
    reason_code = probe_connection(settings)
    return reason_code is not None and reason_code != UNSUPPORTED_VERSION_REASON


def describe_connection_failure(failure: OSError | ReasonCode) -> str:
    """Return the cause of a connection `failure` as text, with the config keys to check."""
    if isinstance(failure, ssl.SSLCertVerificationError):
        cause = failure.verify_message.rstrip(".")
        return f"its certificate is not trusted ({cause}); check mqtt.ca_file and mqtt.host"
    if isinstance(failure, ssl.SSLError):
        return f"TLS failed ({failure.reason or 'closed'}); check mqtt.port and mqtt.cert_file"
    if isinstance(failure, OSError):
        return failure.strerror or str(failure)
    if failure in ("Not authorized", "Bad user name or password"):
        return f"it refused the login ({failure}); check mqtt.username and the password"
    if failure == UNSUPPORTED_VERSION_REASON:
        return "it does not support this MQTT version; check mqtt.protocol"
    if failure == "Client identifier not valid":
        return "it refused the client id; set mqtt.client_id"
    return f"it refused the connection ({failure})"


def _set_tcp_nodelay(client: Client, userdata: None, sock: Any) -> None:
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _create_tls_context(settings: MqttSettings) -> ssl.SSLContext:
    """Load the configured CA and client certificate. Raises `InputError` for an invalid file."""
    error_location = f"mqtt.ca_file: {settings.ca_file}"
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
        if settings.cert_file:
            error_location = (
                f"mqtt.cert_file: {settings.cert_file} with {settings.key_file or 'its key'}"
            )
            # Without `password`, OpenSSL would prompt on the terminal for an encrypted key.
            context.load_cert_chain(settings.cert_file, settings.key_file, password="")
    except ssl.SSLError as error:
        raise InputError(
            f"{error_location}: expected unencrypted PEM, with a key that matches its certificate "
            f"({error.reason})"
        ) from None
    except OSError as error:
        raise InputError(f"{error_location}: {error.strerror}") from None
    return context


def _read_password(settings: MqttSettings) -> str | None:
    """Return the first line of `password_file` or of the systemd credential, or None if absent.

    Raises `InputError` if the file is unreadable or the password would be sent in plaintext.
    """
    credentials_directory = os.environ.get("CREDENTIALS_DIRECTORY", "")
    path = settings.password_file or Path(credentials_directory, PASSWORD_CREDENTIAL)
    if not settings.password_file and not (credentials_directory and path.exists()):
        return None
    if not (settings.uses_tls or settings.is_loopback or settings.allow_plaintext_password):
        raise InputError(
            f"mqtt: the password would be sent to {settings.host} in plaintext: "
            "set tls = true, or allow_plaintext_password = true"
        )
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.readline(10_000).rstrip("\n")
    except OSError as error:
        raise InputError(f"mqtt.password_file: {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"mqtt.password_file: {path}: not UTF-8 text") from None
