"""SCPI over pyvisa, with every failure turned into a `SourceError`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pyvisa
from pyvisa.constants import StatusCode
from pyvisa.util import parse_ieee_block_header

from motord_drivers.errors import SourceError

CHUNK_BYTES = 20 * 1024
# Applies to each chunk of a reply, not to the whole reply.
TIMEOUT_S = 4.0
ERROR_QUEUE_LENGTH = 30

USB_REMEDY = (
    "Check the cable to the scope's rear USB port and the serial number in address. "
    "On Linux, install libusb-1.0 and the udev rule deploy/70-motord.rules."
)
LAN_REMEDY = "Check that the scope is on, and that address agrees with its Utility > I/O menu."

# pyvisa-py logs a traceback for each failed connection, which is reported here in one line.
logging.getLogger("pyvisa").propagate = False


class ScpiConnection:
    def __init__(self, address: str) -> None:
        self._address = address
        timeout_ms = round(1000 * TIMEOUT_S)
        with self._translate_errors("cannot be opened"):
            self._resource: Any = pyvisa.ResourceManager("@py").open_resource(
                address,
                open_timeout=timeout_ms,
                timeout=timeout_ms,
                read_termination="\n",
                write_termination="\n",
            )

    def send_commands(self, *commands: str) -> None:
        with self._translate_errors("cannot be reached"):
            for command in commands:
                self._resource.write(command)

    def query_text(self, query: str) -> str:
        self.send_commands(query)
        with self._translate_errors(f"did not answer {query}"):
            return str(self._resource.read()).strip()

    def query_numbers(self, query: str, expected_count: int) -> list[float]:
        """Send `query` and parse the reply as `expected_count` comma-separated finite numbers."""
        reply = self.query_text(query)
        with suppress(ValueError):
            numbers = [float(field) for field in reply.split(",")]
            if len(numbers) == expected_count and np.isfinite(numbers).all():
                return numbers
        raise SourceError(f"the scope answered {query} with {reply[:80]!r}", "Restart the scope.")

    def query_block(self, query: str) -> Iterator[bytes]:
        """Send `query` and yield the payload of its IEEE 488.2 binary block reply in chunks."""
        self.send_commands(query)
        with self._translate_errors(f"did not finish answering {query}"):
            chunk = self._resource.read_bytes(CHUNK_BYTES, break_on_termchar=True)
            offset, remaining_bytes = parse_ieee_block_header(chunk)
            chunk = chunk[offset:]
            # A newline follows the payload.
            while len(chunk) <= remaining_bytes:
                yield chunk
                remaining_bytes -= len(chunk)
                chunk = self._resource.read_bytes(min(CHUNK_BYTES, remaining_bytes + 1))
            yield chunk[:remaining_bytes]

    def raise_queued_errors(self) -> None:
        """Drain the scope's SCPI error queue, and raise `SourceError` if it had entries."""
        errors = []
        for _ in range(ERROR_QUEUE_LENGTH):
            reply = self.query_text(":SYSTem:ERRor?")
            if reply.lstrip("+").startswith("0,"):
                break
            errors.append(reply[:80])
        if errors:
            raise SourceError(
                f"the scope reported {'; '.join(dict.fromkeys(errors))}",
                "Close any dialog on its screen, and check that range_v suits the probe setting.",
            )

    def close(self) -> None:
        # Never clear(): USB sessions lack it, and on a socket that the peer has closed it spins.
        with suppress(Exception):
            session, backend = self._resource.session, self._resource.visalib
            # pyvisa keeps closed sessions, which is 45 MB for each day that a scope is retried.
            # It has no public way to drop them, so the installer locks its version.
            try:
                self._resource.close()
            finally:
                for table in "sessions", "_last_status_in_session", "_ignore_warning_in_session":
                    getattr(backend, table).pop(session, None)

    @contextmanager
    def _translate_errors(self, failure: str) -> Iterator[None]:
        """Re-raise any exception as a `SourceError` whose message includes `failure`."""
        try:
            yield
        except Exception as error:  # pyvisa-py raises many types, including bare Exception
            timed_out = getattr(error, "error_code", None) == StatusCode.error_timeout
            detail = "timed out" if timed_out else str(error).partition("\n")[0] or repr(error)
            remedy = USB_REMEDY if self._address.upper().startswith("USB") else LAN_REMEDY
            raise SourceError(
                f"the scope at {self._address} {failure}: {detail}", remedy
            ) from error
