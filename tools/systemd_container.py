"""Boots a scratch Debian root under systemd-nspawn, and runs commands in it. Requires root."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.broker import wait_until

PACKAGES = (
    "systemd,systemd-sysv,dbus,udev,sudo,procps,mosquitto,mosquitto-clients,ca-certificates,"
    "libusb-1.0-0,python3-venv"
)
CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
ENVIRONMENT = {
    "PATH": "/usr/local/bin:/usr/sbin:/usr/bin",
    "LANG": "C.UTF-8",
    "PIP_CERT": CA_BUNDLE,
}
# The container shares the host's network, so nothing may configure it or open a default port.
MASKED_UNITS = (
    "systemd-networkd.service",
    "systemd-networkd.socket",
    "systemd-timesyncd.service",
    "console-getty.service",
    "mosquitto.service",
)
COMMAND_TIMEOUT_S = 900


def create_debian_root(root):
    subprocess.run(
        ["debootstrap", "--variant=minbase", f"--include={PACKAGES}", "bookworm", root],
        check=True,
        stdout=subprocess.DEVNULL,
    )


class Container:
    """A booted root. `init_pid` is the host's process id of its systemd."""

    def __init__(self, root, init_pid):
        self.root, self._init_pid = root, init_pid

    def run_command(self, *command, expected_status=0):
        """Run `command` as root, and return its output. `expected_status=None` accepts any."""
        result = subprocess.run(
            ["nsenter", f"--target={self._init_pid}", "--all", *map(str, command)],
            env=ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=COMMAND_TIMEOUT_S,
        )
        assert expected_status in (None, result.returncode), (
            f"{command} exited with status {result.returncode}:\n{result.stdout}"
        )
        return result.stdout.strip()


@contextmanager
def boot_container(root):
    """Boot `root` in a cgroup of its own and yield its `Container`. Power it off afterwards."""
    _prepare_root(root)
    with _create_cgroups() as cgroups:

        def join_cgroups():
            for cgroup in cgroups:
                (cgroup / "cgroup.procs").write_text("0")

        options = "--boot --register=no --keep-unit --console=passive --link-journal=no --quiet"
        command = ["systemd-nspawn", *options.split(), "--resolv-conf=off", "--directory", root]
        with subprocess.Popen(
            command, preexec_fn=join_cgroups, stdout=subprocess.DEVNULL
        ) as process:
            try:
                container = Container(root, wait_until(lambda: _find_init_pid(process), "systemd"))
                wait_until(
                    lambda: (
                        container.run_command(
                            "systemctl", "is-system-running", expected_status=None
                        )
                        in ("running", "degraded")
                    ),
                    "the boot",
                    120,
                )
                yield container
            finally:
                process.terminate()  # With --boot, SIGTERM requests an orderly poweroff.


def _prepare_root(root):
    """Give `root` the host's resolver and CA certificates for pip, and mask unneeded units."""
    for path in CA_BUNDLE, "/etc/resolv.conf", "/etc/hosts":
        shutil.copy(path, root / path.lstrip("/"))
    timers = [path.name for path in root.glob("lib/systemd/system/*.timer")]
    subprocess.run(
        ["systemctl", "--quiet", "--root", root, "mask", *MASKED_UNITS, *timers], check=True
    )


def _find_init_pid(process):
    assert process.poll() is None, f"systemd-nspawn exited with status {process.returncode}"
    result = subprocess.run(["pgrep", "-x", "-P", str(process.pid), "systemd"], capture_output=True)
    return int(result.stdout or 0)


@contextmanager
def _create_cgroups():
    """Yield a new cgroup in each hierarchy that systemd manages, and remove them afterwards."""
    base = Path("/sys/fs/cgroup")
    is_unified = (base / "cgroup.controllers").exists()
    hierarchies = [base] if is_unified else [base / "systemd", base / "unified"]
    cgroups = [path / f"motord-test-{os.getpid()}" for path in hierarchies if path.is_dir()]
    try:
        for cgroup in cgroups:
            cgroup.mkdir()
        yield cgroups
    finally:
        for cgroup in cgroups:
            for directory, _, _ in cgroup.walk(top_down=False):
                directory.rmdir()
