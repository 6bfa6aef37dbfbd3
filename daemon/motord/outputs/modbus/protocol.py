"""Handles Modbus TCP requests, with pymodbus for framing and asyncio for sockets.

The pymodbus server is not used. It queues responses without limit for a client that never reads
them, and accepts diagnostics and file writes regardless of the register permissions.
"""

import asyncio
import logging
import math
import struct
import time
from collections.abc import Callable
from contextlib import suppress

from pymodbus.constants import ExcCodes
from pymodbus.exceptions import ModbusIOException
from pymodbus.framer.base import FramerSocket
from pymodbus.pdu import ModbusPdu, PDUexception

# MBAP header (transaction id, protocol id, length, unit id) and function code.
# The length field counts the bytes from the unit id onward.
FRAME_HEADER = struct.Struct(">HHHBB")
VALID_LENGTHS = range(2, 255)
# Some PLCs can read only holding registers, so those mirror the input registers.
READ_FUNCTION_CODES = 3, 4
MAX_CLIENTS = 128
"""The limit for connections that have sent a request, and separately for those that have not."""
EVICTION_NOTICE_S = 600.0
REQUEST_TIMEOUT_S = 10.0
# The server sleeps for this multiple of the CPU time that it used, so the analysis is not starved.
SLEEP_TO_CPU_TIME_RATIO = 4
MAX_THROTTLE_SLEEP_S = 0.05

UnitReader = Callable[[int], list[int] | None]
"""Returns all registers of a unit id, or None if no motor has that id."""

log = logging.getLogger(__name__)


class ModbusResponder:
    """Serves read requests of up to `MAX_CLIENTS` connections, one request at a time."""

    def __init__(self, read_unit: UnitReader) -> None:
        self._read_unit = read_unit
        self._framer = FramerSocket(is_request=True, get_mcb=None)
        self._last_activity_s: dict[asyncio.StreamWriter, float] = {}
        self._silent_clients: dict[asyncio.StreamWriter, None] = {}
        """Connections that have sent no request, oldest first. They evict only each other."""
        self._last_eviction_s = -math.inf
        self._request_lock = asyncio.Lock()
        self._cpu_time_s = time.thread_time()

    @property
    def notices(self) -> list[str]:
        if time.monotonic() - self._last_eviction_s > EVICTION_NOTICE_S:
            return []
        return [f"Modbus server: over {MAX_CLIENTS} connections, so idle ones are closed"]

    async def serve_client(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        """Serve one client until it disconnects, times out or sends an invalid header."""
        if len(self._silent_clients) >= MAX_CLIENTS:
            self._evict_client(next(iter(self._silent_clients)), "it has sent no request")
        self._silent_clients[writer] = None
        try:
            with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
                while await self._handle_request(reader, writer):
                    pass
        finally:
            self._close_connection(writer)

    def _record_request(self, writer: asyncio.StreamWriter) -> None:
        """Mark `writer` as active. Above `MAX_CLIENTS`, evict the least recently active client."""
        self._silent_clients.pop(writer, None)
        activity_s = self._last_activity_s
        activity_s[writer] = time.monotonic()
        if len(activity_s) > MAX_CLIENTS:
            # A restarted PLC leaves a half-open connection.
            self._evict_client(min(activity_s, key=activity_s.__getitem__), "it was idle longest")

    def _evict_client(self, writer: asyncio.StreamWriter, reason: str) -> None:
        self._last_eviction_s = time.monotonic()
        log.warning(
            "Modbus server: over %d connections; closed the one from %s, because %s",
            *(MAX_CLIENTS, writer.get_extra_info("peername"), reason),
        )
        self._close_connection(writer)

    def _close_connection(self, writer: asyncio.StreamWriter) -> None:
        self._silent_clients.pop(writer, None)
        self._last_activity_s.pop(writer, None)
        writer.transport.abort()

    async def _handle_request(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> bool:
        """Read one request and send its response. Return False if the connection must be closed."""
        frame = await reader.readexactly(1)
        async with asyncio.timeout(REQUEST_TIMEOUT_S):
            frame += await reader.readexactly(FRAME_HEADER.size - 1)
            transaction_id, protocol_id, length, unit_id, function_code = FRAME_HEADER.unpack(frame)
            # After an invalid header, the start of the next frame is unknown.
            if protocol_id or length not in VALID_LENGTHS:
                return False
            frame += await reader.readexactly(length - 2)
            async with self._request_lock:
                await self._throttle_cpu()
                response = await self._build_response(frame, function_code)
            if writer.is_closing():
                return False
            self._record_request(writer)
            if isinstance(response, ExcCodes):
                response = PDUexception(unit_id, function_code, response)
            response.transaction_id, response.dev_id = transaction_id, unit_id
            writer.write(self._framer.buildFrame(response))
            await writer.drain()
        return True

    async def _throttle_cpu(self) -> None:
        """Sleep in proportion to the CPU time that this thread has used since the last call."""
        previous_cpu_time_s, self._cpu_time_s = self._cpu_time_s, time.thread_time()
        await asyncio.sleep(
            min(
                SLEEP_TO_CPU_TIME_RATIO * (self._cpu_time_s - previous_cpu_time_s),
                MAX_THROTTLE_SLEEP_S,
            )
        )

    async def _build_response(self, frame: bytes, function_code: int) -> ModbusPdu | ExcCodes:
        """Return the response to the request in `frame`, or a Modbus exception code."""
        if function_code not in READ_FUNCTION_CODES:
            return ExcCodes.ILLEGAL_FUNCTION
        request = None
        with suppress(ModbusIOException):
            _, request = self._framer.handleFrame(frame, 0, 0)
        if request is None or isinstance(request, PDUexception):
            return ExcCodes.ILLEGAL_VALUE
        return await request.build_response(self._read_registers, _reject_write)

    async def _read_registers(
        self, unit_id: int, _function_code: int, address: int, count: int
    ) -> list[int] | ExcCodes:
        """Return `count` registers from `address`, or an exception code for a bad unit or range."""
        if (registers := self._read_unit(unit_id)) is None:
            return ExcCodes.GATEWAY_PATH_UNAVIABLE
        if address + count > len(registers):
            return ExcCodes.ILLEGAL_ADDRESS
        return registers[address : address + count]


async def _reject_write(*_: object) -> ExcCodes:
    return ExcCodes.ILLEGAL_FUNCTION
