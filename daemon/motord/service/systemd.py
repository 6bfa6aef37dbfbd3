"""Reports the service state to systemd with the sd_notify(3) protocol."""

import os
import socket
from contextlib import suppress


def notify_systemd(*assignments: str) -> None:
    """Send `assignments` such as `READY=1` to `NOTIFY_SOCKET`, if it is set. Never blocks."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        if address.startswith("@"):
            address = f"\0{address[1:]}"
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
            notify_socket.sendto("\n".join(assignments).encode(), socket.MSG_DONTWAIT, address)


def get_watchdog_period_s() -> float:
    """Return a quarter of the systemd watchdog timeout in seconds; infinity if disabled."""
    if os.environ.get("WATCHDOG_PID", str(os.getpid())) != str(os.getpid()):
        return float("inf")
    return float(os.environ.get("WATCHDOG_USEC", "inf")) / 1e6 / 4
