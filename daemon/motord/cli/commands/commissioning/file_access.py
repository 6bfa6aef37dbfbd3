"""The probe of `motord check` that reads the config's files as the service's user."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from motord.cli.probes import ProbeResult
from motord.config import Config
from motord.config.loading import is_system_config

SERVICE_USER = "motord"
# Hidden by ProtectHome and PrivateTmp in the systemd unit.
HIDDEN_DIRECTORIES = "/home", "/root", "/run/user", "/tmp", "/var/tmp"


def probe_file_access(config_path: Path, config: Config) -> Iterator[ProbeResult]:
    """Yield a failure for each file that root can read, but the service cannot.

    The service's user is `SERVICE_USER` for a config in /etc/motord, else the owner of `state_dir`.
    """
    if sys.platform == "win32" or os.geteuid() != 0:
        return
    import pwd

    is_system = is_system_config(config_path)
    try:
        user = (
            pwd.getpwnam(SERVICE_USER)
            if is_system
            else pwd.getpwuid(config.state_dir.stat().st_uid)
        )
    except KeyError, OSError:
        return
    groups = os.getgrouplist(user.pw_name, user.pw_gid)
    keys_by_path = {path: key for key, path in _iter_paths(config) if key != "state_dir"}
    for path, key in {config_path: "config", **keys_by_path}.items():
        if not path.exists():
            continue  # The probe that opens the file reports this.
        if is_system and any(map(path.resolve().is_relative_to, HIDDEN_DIRECTORIES)):
            remedy = "Move it to /etc/motord."
            yield ProbeResult("FAIL", key, f"the service's sandbox hides {path}. {remedy}")
        elif subprocess.call(
            ["test", "-r", path], user=user.pw_uid, group=user.pw_gid, extra_groups=groups
        ):
            remedy = "Give its group read access to the file and to the directories above it."
            yield ProbeResult("FAIL", key, f"user {user.pw_name} cannot read {path}. {remedy}")


def _iter_paths(value: object, key_path: str = "") -> Iterator[tuple[str, Path]]:
    """Yield the dotted key and the value of each path that is nested in `value`."""
    if isinstance(value, Path):
        yield key_path, value
    elif isinstance(value, BaseModel | dict):
        for key, item in dict(value).items():
            yield from _iter_paths(item, f"{key_path}.{key}" if key_path else key)
