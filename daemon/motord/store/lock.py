"""The exclusive lock that limits a state directory to one service."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from motord_drivers.errors import InputError


@contextmanager
def lock_state_dir(state_directory: Path) -> Iterator[None]:
    """Create `state_directory` if needed, and lock it exclusively for the context's duration.

    Raises `InputError` if another service has locked it, or if it is inaccessible.
    """
    with ExitStack() as exit_stack:
        try:
            state_directory.mkdir(0o750, parents=True, exist_ok=True)
            # A non-empty directory may be shared, so its mode is kept. The files are private.
            if (mode := state_directory.stat().st_mode) & 0o007 and not any(
                state_directory.iterdir()
            ):
                with suppress(PermissionError):
                    state_directory.chmod(mode & ~0o007)
            if sys.platform == "win32":
                import msvcrt

                lock = exit_stack.enter_context((state_directory / "lock").open("w"))
                try:
                    msvcrt.locking(lock.fileno(), msvcrt.LK_NBLCK, 1)
                except PermissionError:
                    raise BlockingIOError from None
            else:
                import fcntl

                descriptor = os.open(state_directory, os.O_RDONLY)
                exit_stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"state_dir: another motord is running on {state_directory}") from None
        except OSError as error:
            raise InputError(f"state_dir: {state_directory}: {error.strerror}") from None
        yield
