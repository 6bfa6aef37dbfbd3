"""Finds instruments on USB. It sends nothing on the network, and opens no acquisition."""

from typing import NamedTuple

from motord_drivers.errors import SourceError

SCOPE_VENDOR_ID, SCOPE_PRODUCT_ID = 0x0957, 0x17A6


class FoundInstrument(NamedTuple):
    source_type: str
    device: str
    """A DAQ's serial number, or a scope's VISA address."""


def find_usb_instruments() -> tuple[list[FoundInstrument], list[str]]:
    """Return the attached instruments, and a message for each search that failed."""
    instruments, problems = [], []
    for source_type, list_devices in ("usb1208fs", _list_daqs), ("dsox3024a", _list_scopes):
        try:
            instruments += [FoundInstrument(source_type, device) for device in list_devices()]
        except SourceError as error:
            problems.append(f"{source_type}: {error}")
    return instruments, problems


def _list_daqs() -> list[str]:
    from motord_drivers.usb1208fs import scan

    return [descriptor.unique_id for descriptor in scan.PlatformLibrary().find_devices()]


def _list_scopes() -> list[str]:
    # Not pyvisa's `list_resources`, which also broadcasts on the network.
    import usb.core

    try:
        scopes = usb.core.find(find_all=True, idVendor=SCOPE_VENDOR_ID, idProduct=SCOPE_PRODUCT_ID)
        return [
            f"USB0::0x{SCOPE_VENDOR_ID:04X}::0x{SCOPE_PRODUCT_ID:04X}::{scope.serial_number}::INSTR"
            for scope in scopes
        ]
    except (ValueError, OSError) as error:
        raise SourceError(
            f"USB devices cannot be read: {error}",
            "Install libusb-1.0 and the udev rule deploy/70-motord.rules.",
        ) from error
