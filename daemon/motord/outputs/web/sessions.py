"""Verifies passwords with a rate limit, and issues signed session tokens."""

import hashlib
import logging
import secrets
import threading
from dataclasses import dataclass
from pathlib import Path

from argon2.exceptions import InvalidHashError, VerificationError
from itsdangerous import BadData, URLSafeTimedSerializer
from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import MovingWindowRateLimiter

from motord.outputs.web.logins import MAX_USER_CHARS, PASSWORD_HASHER, read_password_hashes
from motord_drivers.errors import InputError

FAILURE_WINDOW_MINUTES = 5
USER_FAILURE_LIMIT = RateLimitItemPerMinute(5, FAILURE_WINDOW_MINUTES)
ADDRESS_FAILURE_LIMIT = RateLimitItemPerMinute(30, FAILURE_WINDOW_MINUTES)

log = logging.getLogger(__name__)


class LoginRateLimitError(Exception):
    """The user name or the client address has too many recent failed logins."""


@dataclass(frozen=True, slots=True)
class LoginSession:
    user: str
    csrf_token: str
    """A random value that identifies the session, and that each of its forms must send back."""


class SessionManager:
    """Thread-safe. The signing key exists only in memory, so a restart ends every session."""

    def __init__(self, state_directory: Path, lifetime_s: int) -> None:
        self._state_directory, self._lifetime_s = state_directory, lifetime_s
        self._serializer = URLSafeTimedSerializer(secrets.token_bytes(32))
        self._limiter = MovingWindowRateLimiter(MemoryStorage())
        self._revoked_sessions: set[LoginSession] = set()
        self._login_lock = threading.Lock()
        self._logged_error: str | None = None

    def has_logins(self) -> bool:
        return bool(self._read_hashes())

    def log_in(self, user: str, password: str, address: str) -> str | None:
        """Return a session token, or None if `user` or `password` is wrong.

        Raises `LoginRateLimitError`, without verifying, if `user` or `address` is over its limit.
        """
        limits = (USER_FAILURE_LIMIT, user[: MAX_USER_CHARS + 1]), (ADDRESS_FAILURE_LIMIT, address)
        with self._login_lock:
            if not all(self._limiter.test(*limit) for limit in limits):
                raise LoginRateLimitError
            password_hash = self._read_hashes().get(user)
            if password_hash and _verify_password(password_hash, password):
                log.info("status page: %s logged in from %s", user, address)
                claims = user, secrets.token_urlsafe(), _compute_fingerprint(password_hash)
                return self._serializer.dumps(claims)
            if not password_hash:
                # The response time must not show which user names exist.
                PASSWORD_HASHER.hash(password)
            for limit in limits:
                self._limiter.hit(*limit)
        # An unknown name is not logged, since it may be a password in the wrong field.
        name = user if password_hash else "an unknown user"
        log.warning("status page: failed login of %s from %s", name, address)
        return None

    def load_session(self, token: str) -> LoginSession | None:
        """Return the session of `token`.

        Returns None if it is invalid, expired or logged out, or if the password has changed since.
        """
        try:
            user, csrf_token, fingerprint = self._serializer.loads(token, self._lifetime_s)
        except BadData:
            return None
        session = LoginSession(user, csrf_token)
        is_current = fingerprint == _compute_fingerprint(self._read_hashes().get(user, ""))
        return session if is_current and session not in self._revoked_sessions else None

    def log_out(self, session: LoginSession) -> None:
        self._revoked_sessions.add(session)

    def _read_hashes(self) -> dict[str, str]:
        """Return the password hashes by user name, or none if the file is unreadable."""
        try:
            return read_password_hashes(self._state_directory)
        except InputError as error:
            if self._logged_error != str(error):
                self._logged_error = str(error)
                log.error("status page: logins are disabled: %s", error)
            return {}


def _verify_password(password_hash: str, password: str) -> bool:
    try:
        return PASSWORD_HASHER.verify(password_hash, password)
    except VerificationError, InvalidHashError, UnicodeError:
        return False


def _compute_fingerprint(password_hash: str) -> str:
    return hashlib.sha256(password_hash.encode()).hexdigest()
