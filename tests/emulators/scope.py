"""A DSO-X 3024A on a loopback socket, after the InfiniiVision programmer's guides.

It implements a subset of the commands, and queues the real scope's error for any other.
"""

import math
import re
import socket
import threading
import time
from contextlib import suppress

import numpy as np

IDENTITY = "AGILENT TECHNOLOGIES,DSO-X 3024A,MY53160346,02.30.2013032600"
UNDEFINED_HEADER = '-113,"Undefined header"'
CONFLICT = '-221,"Settings conflict"'
OUT_OF_RANGE = '-222,"Data out of range"'
ILLEGAL_VALUE = '-224,"Illegal parameter value"'
NO_DATA = '+109,"No Data For Operation"'
MEASUREMENT_RECORD_POINTS = 62_500
SEGMENTS = 50
SEND_BYTES = 10_000
CHANNELS = [f"CHANnel{number}" for number in range(1, 5)]
BOOLEAN_VALUES = ("0", "1", "OFF", "ON")

# Each setting's value after Default Setup, and its keywords or its numeric limits.
SETTINGS = {
    **{
        f"{name}:DISPlay": ("1" if name == "CHANnel1" else "0", BOOLEAN_VALUES) for name in CHANNELS
    },
    **{f"{name}:RANGe": (40.0, (0.008, 40.0)) for name in CHANNELS},
    **{f"{name}:OFFSet": (0.0, (-50.0, 50.0)) for name in CHANNELS},
    "TIMebase:MODE": ("MAIN", ("MAIN", "WINDow", "XY", "ROLL")),
    "TIMebase:RANGe": (1e-3, (20e-9, 500.0)),
    "TIMebase:POSition": (0.0, (-500.0, 500.0)),
    "ACQuire:MODE": ("RTIMe", ("RTIMe", "SEGMented")),
    "ACQuire:TYPE": ("NORMal", ("NORMal", "AVERage", "HRESolution", "PEAK")),
    "WAVeform:SOURce": ("CHANnel1", tuple(CHANNELS)),
    "WAVeform:FORMat": ("BYTE", ("BYTE", "WORD")),
    "WAVeform:BYTeorder": ("MSBFirst", ("LSBFirst", "MSBFirst")),
    "WAVeform:UNSigned": ("1", BOOLEAN_VALUES),
    "WAVeform:POINts:MODE": ("NORMal", ("NORMal", "MAXimum", "RAW")),
}


class ScpiError(Exception):
    """Raised with the entry for the error queue."""


def match_mnemonic(text, mnemonics, error):
    """Return the mnemonic whose SCPI long or short form equals `text`, ignoring case.

    Raises `ScpiError(error)` if none matches.
    """
    keywords = text.upper().split(":")
    for mnemonic in mnemonics:
        forms = [(word.upper(), re.sub("[a-z]", "", word)) for word in mnemonic.split(":")]
        if len(forms) == len(keywords) and all(
            map(tuple.__contains__, forms, keywords, strict=True)
        ):
            return mnemonic
    raise ScpiError(error)


class Scope:
    """`signal(channel, times_s)` gives the volts at the inputs. Its clock runs at `speed`."""

    def __init__(self, signal, *, speed=1.0, memory_points=200_000):
        self.signal, self.speed, self.memory_points = signal, speed, memory_points
        self.identity = IDENTITY
        self.settings = {name: default for name, (default, _) in SETTINGS.items()}
        self.errors, self.received = [], []
        self.missing_points = slice(0)
        self.fault = None
        """One of "silent", "dialog", "no_trigger", "truncated", "short" and "garbled"."""
        self.bytes_per_s = math.inf
        self.connections = set()
        self._points = 1000
        self._running, self._armed_event = True, False
        self._arms_at = self._ends_at = self._record = None
        self._port = 0
        # Holds the port while the scope is unplugged, so that no other test can be given it.
        self._reservation = self._bind_socket()
        self._port = self._reservation.getsockname()[1]
        self.address = f"TCPIP0::127.0.0.1::{self._port}::SOCKET"

    def __enter__(self):
        self.connect_cable()
        return self

    def __exit__(self, *_):
        self.disconnect_cable()
        self._reservation.close()

    def connect_cable(self):
        """Start accepting TCP connections."""
        self._listener = self._bind_socket()
        self._listener.listen()
        threading.Thread(
            target=self._accept_connections, args=[self._listener], daemon=True
        ).start()

    def disconnect_cable(self):
        """Shut down the listener and all connections."""
        for open_socket in (self._listener, *self.connections):
            with suppress(OSError):
                open_socket.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _bind_socket(self):
        bound_socket = socket.socket()
        bound_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound_socket.bind(("127.0.0.1", self._port))
        return bound_socket

    def _accept_connections(self, listener):
        with suppress(OSError):
            while True:
                connection, _ = listener.accept()
                self.connections.add(connection)
                threading.Thread(
                    target=self._serve_connection, args=[connection], daemon=True
                ).start()

    def _serve_connection(self, connection):
        with suppress(OSError), connection, connection.makefile("rb") as lines:
            for line in lines:
                if hasattr(socket, "TCP_QUICKACK"):  # or each run of commands waits 40 ms
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
                self.received.append(message := line.decode().strip())
                if self.fault != "silent":
                    try:
                        self._send_reply(connection, self._execute_message(message))
                    except ScpiError as error:
                        self.errors = [*self.errors, str(error)][:30]
        self.connections.discard(connection)

    def _send_reply(self, connection, reply):
        """Send `reply`, throttled to `bytes_per_s`."""
        started_at = time.monotonic()
        for offset in range(0, len(reply), SEND_BYTES):
            if (wait_s := started_at + offset / self.bytes_per_s - time.monotonic()) > 0:
                time.sleep(wait_s)
            connection.sendall(reply[offset : offset + SEND_BYTES])

    def _execute_message(self, message):
        """Execute one SCPI command or query, and return the reply, which is empty for a command."""
        header, _, argument = message.removeprefix(":").partition(" ")
        self._advance_acquisition()
        if header.endswith("?"):
            queries = {
                "*IDN": lambda: self.identity,
                "*OPC": lambda: "1",
                "AER": self._read_armed_event,
                "OPERegister:CONDition": lambda: f"+{8 * self._running}",
                "SYSTem:ERRor": lambda: self.errors.pop(0) if self.errors else '+0,"No error"',
                "WAVeform:PREamble": self._format_preamble,
                "WAVeform:DATA": self._encode_waveform,
            }
            reply = queries[match_mnemonic(header[:-1], queries, UNDEFINED_HEADER)]()
            return reply if isinstance(reply, bytes) else f"{reply}\n".encode()
        actions = {
            "*CLS": self._clear_status,
            "STOP": self._stop_acquisition,
            "SINGle": self._start_single_capture,
            "TRIGger:FORCe": self._force_trigger,
            "WAVeform:POINts": lambda: self._set_points(argument),
        }
        name = match_mnemonic(header, [*actions, *SETTINGS], UNDEFINED_HEADER)
        if self.fault == "dialog" and name != "*CLS":
            raise ScpiError(CONFLICT)
        actions.get(name, lambda: self._apply_setting(name, argument))()
        return b""

    def _apply_setting(self, name, argument):
        default, allowed = SETTINGS[name]
        if isinstance(default, str):
            self.settings[name] = match_mnemonic(argument, allowed, ILLEGAL_VALUE)
        elif allowed[0] <= float(argument) <= allowed[1]:
            self.settings[name] = float(argument)
        else:
            raise ScpiError(OUT_OF_RANGE)

    def _set_points(self, argument):
        if argument.isdigit():
            if not 100 <= int(argument) <= self.memory_points:
                raise ScpiError(OUT_OF_RANGE)
            self._points = int(argument)
        else:
            self.settings["WAVeform:POINts:MODE"] = match_mnemonic(
                argument, ["MAXimum"], ILLEGAL_VALUE
            )
            self._points = self.memory_points

    def _is_enabled(self, name):
        return self.settings[name] in ("1", "ON")

    def _get_time_s(self):
        """Return the emulated time: the monotonic clock multiplied by `speed`."""
        return time.monotonic() * self.speed

    def _clear_status(self):
        self.errors, self._armed_event = [], False

    def _stop_acquisition(self):
        self._running, self._arms_at, self._ends_at = False, None, None

    def _start_single_capture(self):
        """Handle :SINGle. The trigger is at mid-screen, so arming takes half the record's time."""
        self._running, self._record, self._ends_at = True, None, None
        self._arms_at, self._awaits_trigger = (
            self._get_time_s() + self.settings["TIMebase:RANGe"] / 2,
            False,
        )

    def _force_trigger(self):
        if (
            self._arms_at
            and self._awaits_trigger
            and not self._ends_at
            and self.fault != "no_trigger"
        ):
            self._ends_at = self._get_time_s() + self.settings["TIMebase:RANGe"] / 2

    def _advance_acquisition(self):
        """Update the arm event and the captured record to the current emulated time."""
        if self._running and not self._arms_at:  # Running freely, it arms again and again.
            self._armed_event = True
        if self._arms_at and not self._awaits_trigger and self._get_time_s() >= self._arms_at:
            self._awaits_trigger = self._armed_event = True
        if self._ends_at and self._get_time_s() >= self._ends_at:
            displayed = [self._is_enabled(f"{name}:DISPlay") for name in CHANNELS]
            points = self.memory_points // (2 if all(displayed[:2]) or all(displayed[2:]) else 1)
            if self.settings["ACQuire:MODE"] == "SEGMented":
                points //= SEGMENTS
            self._record = dict(self.settings), points, self._ends_at
            self._stop_acquisition()

    def _read_armed_event(self):
        armed, self._armed_event = self._armed_event, False
        return f"+{armed:d}"

    def _describe_selected_record(self):
        """Return the selected channel's span, end time, point count, full scale and offset."""
        source = self.settings["WAVeform:SOURce"]
        if not self._record or self._record[0][f"{source}:DISPlay"] not in ("1", "ON"):
            raise ScpiError(NO_DATA)
        capture_settings, points, ended_at = self._record
        if (
            self.settings["WAVeform:POINts:MODE"] == "NORMal"
            or capture_settings["TIMebase:MODE"] != "MAIN"
        ):
            points = min(points, MEASUREMENT_RECORD_POINTS)
        # The converter reaches a little beyond the screen's eight divisions.
        full_v, offset_v = (
            capture_settings[f"{source}:RANGe"] * 1.28,
            capture_settings[f"{source}:OFFSet"],
        )
        return (
            capture_settings["TIMebase:RANGe"],
            ended_at,
            min(points, self._points),
            full_v,
            offset_v,
        )

    def _format_preamble(self):
        if self.fault == "garbled":
            return "+1,+0,#8000"
        span_s, _, points, full_v, offset_v = self._describe_selected_record()
        is_word_format = self.settings["WAVeform:FORMat"] == "WORD"
        code_count = 65536 if is_word_format else 256
        reference = code_count // 2 * self._is_enabled("WAVeform:UNSigned")
        return (
            f"+{is_word_format:d},+0,+{points},+1,{span_s / points:+.8E},{-span_s / 2:+.8E},+0,"
            f"{full_v / code_count:+.8E},{offset_v:+.8E},+{reference}"
        )

    def _encode_waveform(self):
        """Return the reply to :WAVeform:DATA?, as an IEEE 488.2 binary block."""
        span_s, ended_at, points, full_v, offset_v = self._describe_selected_record()
        times_s = ended_at - span_s + np.arange(points) * (span_s / points)
        volts = self.signal(int(self.settings["WAVeform:SOURce"][-1]), times_s)
        levels = np.rint((volts - offset_v) / full_v * 256) + 128
        words = np.select([levels < 1, levels > 255], [1, 0xFFFF], levels * 256).astype(np.uint16)
        words[self.missing_points] = 0
        if not self._is_enabled("WAVeform:UNSigned"):
            words ^= 0x8000
        if self.settings["WAVeform:FORMat"] == "BYTE":
            payload = (words >> 8).astype("u1").tobytes()
        else:
            is_little_endian = self.settings["WAVeform:BYTeorder"] == "LSBFirst"
            payload = words.astype("<u2" if is_little_endian else ">u2").tobytes()
        if self.fault == "short":
            payload = payload[:1000]
        reply = b"#8%08d%b\n" % (len(payload), payload)
        return reply[: len(reply) // 2] if self.fault == "truncated" else reply
