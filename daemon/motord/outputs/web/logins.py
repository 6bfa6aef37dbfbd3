"""The status page's logins: a file of Argon2id password hashes in the state directory."""

import os
import sys
import tempfile
from pathlib import Path

from argon2 import PasswordHasher
from pydantic import BaseModel, ValidationError

from motord_drivers.errors import InputError

LOGINS_FILE_NAME = "logins.json"
MAX_USER_CHARS = 64
MIN_PASSWORD_CHARS, MAX_PASSWORD_CHARS = 8, 256
# The library's default takes 64 MiB and four threads, which would compete with the analysis.
PASSWORD_HASHER = PasswordHasher(time_cost=2, memory_cost=19 * 1024, parallelism=1)


class StoredLogins(BaseModel):
    """These fields are a released format."""

    password_hashes: dict[str, str]
    """By user name, in the PHC string format."""


def read_password_hashes(state_directory: Path) -> dict[str, str]:
    """Return the password hashes by user name. Raises `InputError` if the file is unreadable."""
    path = state_directory / LOGINS_FILE_NAME
    try:
        return StoredLogins.model_validate_json(path.read_bytes()).password_hashes
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except ValidationError:
        raise InputError(f"{path} is damaged: delete it, and set each login again") from None


def validate_user_name(user: str) -> None:
    """Raise `InputError` unless `user` is a valid name for a login."""
    if not (0 < len(user) <= MAX_USER_CHARS and user.isprintable() and user == user.strip()):
        raise InputError(
            f"a user name must have 1 to {MAX_USER_CHARS} printable characters and no outer "
            f"spaces, not {user[:80]!r}"
        )


def set_password(state_directory: Path, user: str, password: str) -> None:
    """Create or replace the login of `user`. Raises `InputError`."""
    validate_user_name(user)
    if not (MIN_PASSWORD_CHARS <= len(password) <= MAX_PASSWORD_CHARS and password.isprintable()):
        raise InputError(
            f"a password must have {MIN_PASSWORD_CHARS} to {MAX_PASSWORD_CHARS} "
            "printable characters"
        )
    hashes = read_password_hashes(state_directory) | {user: PASSWORD_HASHER.hash(password)}
    _write_password_hashes(state_directory, hashes)


def delete_login(state_directory: Path, user: str) -> None:
    """Delete the login of `user`. Raises `InputError` if there is none."""
    hashes = read_password_hashes(state_directory)
    if hashes.pop(user, None) is None:
        raise InputError(f"there is no login {user!r}; logins: {', '.join(hashes) or 'none'}")
    _write_password_hashes(state_directory, hashes)


def _write_password_hashes(state_directory: Path, hashes: dict[str, str]) -> None:
    """Replace the file atomically. Only the owner of `state_directory` can read the new file."""
    try:
        state_directory.mkdir(0o750, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=state_directory, delete_on_close=False) as file:
            if sys.platform != "win32" and os.geteuid() == 0:
                owner = state_directory.stat()
                os.fchown(file.fileno(), owner.st_uid, owner.st_gid)
            file.write(StoredLogins(password_hashes=hashes).model_dump_json(indent=1).encode())
            file.flush()
            os.fsync(file.fileno())
            file.close()
            Path(file.name).replace(state_directory / LOGINS_FILE_NAME)
    except OSError as error:
        raise InputError(f"{state_directory / LOGINS_FILE_NAME}: {error.strerror}") from None
