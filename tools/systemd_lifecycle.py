"""Test the installer and the unit under systemd, in a scratch Debian 12 root. Run it as root."""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from deploy import make_archive
from tests.broker import HOST, Broker, wait_until
from tests.daemon.daemon_process import (
    INTER_TURN_SHORT,
    create_config_table,
    create_motor_table,
    write_config,
)
from tools.systemd_container import boot_container, create_debian_root

OLD_COMMIT = "e8704f4"
OLD_INSTALLER, INSTALLER = "/srv/old/deploy/install.sh", "/srv/new/deploy/install.sh"
RESTART_TIMEOUT_S = 120


class LifecycleTest:
    """The steps of `STEPS`. Each depends on the state that the previous one leaves."""

    def __init__(self, container, broker):
        self.run_command, self.root, self.broker = container.run_command, container.root, broker
        self.config_path = self.root / "etc/motord/motord.toml"
        self.raised_at = None

    def write_config(self, faults=(INTER_TURN_SHORT,), **tables):
        table = create_config_table(self.broker.port, faults, state_dir="/var/lib/motord") | tables
        write_config(self.config_path, table)

    def write_drop_in(self, settings):
        path = self.root / "etc/systemd/system/motord.service.d/test.conf"
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"[Service]\n{settings}\n")
        self.run_command("systemctl", "daemon-reload")

    def run_systemctl(self, verb, expected_status=0):
        return self.run_command("systemctl", verb, "motord", expected_status=expected_status)

    def get_property(self, name):
        return self.run_command("systemctl", "show", "--value", "--property", name, "motord")

    def get_status(self):
        return self.run_command("motord", "status", expected_status=None)

    def read_journal(self, *options):
        return self.run_command("journalctl", "--unit=motord", "--output=cat", *options)

    def read_link(self, name):
        return (self.root / "opt/motord" / name).readlink()

    def read_retained_topics(self):
        """Return the broker's retained payloads, by topic."""
        options = f"-h {HOST} -p {self.broker.port} -t motord/# --retained-only -v -W 1".split()
        output = subprocess.run(["mosquitto_sub", *options], capture_output=True, text=True).stdout
        lines = (line.partition(" ") for line in output.splitlines())
        return {topic: json.loads(payload) for topic, _, payload in lines}

    def get_alarm_raise_time(self):
        alarms = json.loads(self.run_command("motord", "alarms", "--json").splitlines()[-1])
        active = (item for item in alarms if item["active"] and item["fault"] == "stator_turn")
        return next((alarm["raised_at"] for alarm in active), None)

    def wait_for_alarm(self):
        self.raised_at = wait_until(self.get_alarm_raise_time, "the alarm", 90)

    def assert_release_runs_with_alarm(self):
        command_line = self.run_command("ps", "-ww", "-o", "args=", self.get_property("MainPID"))
        assert f"{self.read_link('current')}/bin/python" in command_line, command_line
        assert self.get_alarm_raise_time() == self.raised_at

    def signal_and_wait_for_restart(self, signal_name):
        pid = self.get_property("MainPID")
        self.run_command("kill", f"-{signal_name}", pid)
        wait_until(
            lambda: (
                self.get_property("MainPID") not in (pid, "0")
                and self.get_property("ActiveState") == "active"
            ),
            "the restart",
            RESTART_TIMEOUT_S,
        )
        self.assert_release_runs_with_alarm()

    def test_install_without_udevd(self):
        assert "udev is not running" in self.run_command(INSTALLER)
        assert self.get_property("ActiveState") == "inactive"

    def test_start(self):
        self.write_config()
        self.run_command("systemctl", "enable", "--now", "motord")
        self.wait_for_alarm()
        assert "stator_turn alarm" in self.read_journal("--priority=warning")

    def test_check_fails_for_file_that_service_cannot_read(self):
        (password_path := self.root / "etc/motord/password").touch(0o600)
        self.write_config(
            mqtt={"port": self.broker.port, "username": "n", "password_file": "password"}
        )
        assert "user motord cannot read" in self.run_command("motord", "check", expected_status=1)
        password_path.unlink()

    def test_good_reload(self):
        pid = self.get_property("MainPID")
        self.write_config(motors={"pump": create_motor_table(description="reloaded")})
        self.run_systemctl("reload")
        assert "reloaded" in self.run_command("motord", "status", "--json", expected_status=1)
        assert self.get_property("MainPID") == pid

    def test_bad_reload(self):
        self.write_config(state_dir="/var/lib/motrd")
        self.run_systemctl("reload", expected_status=1)
        assert "requires a restart" in self.get_status()
        self.write_config(motors={"pump": create_motor_table(polse=4)})
        self.run_systemctl("reload", expected_status=1)
        assert "reload refused" in self.get_status()
        self.assert_release_runs_with_alarm()

    def test_sigkill_with_invalid_config(self):
        self.signal_and_wait_for_restart("KILL")
        assert "last working config" in self.get_status()
        wait_until(lambda: self.read_retained_topics()["motord/n/status"]["config_rejected"])
        self.write_config(state_dir="/var/lib/motrd")
        self.signal_and_wait_for_restart("KILL")
        assert "last working config" in self.get_status()
        self.write_config()
        self.run_systemctl("reload")
        assert "last working config" not in self.get_status()

    def test_read_only_state_directory(self):
        self.write_drop_in("StateDirectory=\nReadOnlyPaths=/var/lib/motord")
        self.run_systemctl("restart")
        wait_until(lambda: "stator_turn" in self.get_status(), "the alarm in the status")
        assert "cannot open the control socket in /var/lib/motord" in self.read_journal()
        self.write_drop_in("")
        self.run_systemctl("restart")
        self.wait_for_alarm()

    def test_watchdog(self):
        self.signal_and_wait_for_restart("STOP")
        journal = self.read_journal()
        assert "Watchdog timeout" in journal and "in _run_event_loop" in journal, journal

    def test_uninstall(self):
        assert "motord/n/pump/alarm/stator_turn" in self.read_retained_topics()
        for _ in range(2):
            self.run_command(INSTALLER, "--uninstall")
        assert self.read_retained_topics() == {}
        assert self.get_property("LoadState") == "not-found"
        assert not (self.root / "opt/motord").exists()
        assert self.config_path.exists() and (self.root / "var/lib/motord/state.db").exists()

    def test_install_of_old_release(self):
        shutil.rmtree(self.root / "var/lib/motord")
        # Its installer fails at udevadm, after it has switched the release.
        output = self.run_command(OLD_INSTALLER, expected_status=None)
        assert (self.root / "opt/motord/current").is_symlink(), output
        self.run_command("systemctl", "daemon-reload")
        self.run_command("systemctl", "enable", "--now", "motord")
        self.wait_for_alarm()

    def test_failed_upgrade_restores_old_release(self):
        old_release = self.read_link("current")
        # Only a release from the archive has this directory.
        self.write_drop_in("ExecStartPre=test ! -d /opt/motord/current/python")
        assert "restoring" in self.run_command(INSTALLER, expected_status=2)
        self.write_drop_in("")
        assert self.read_link("current") == old_release
        self.assert_release_runs_with_alarm()

    def test_upgrade_with_active_alarm(self):
        old_release = self.read_link("current")
        self.run_command(INSTALLER)
        assert self.read_link("previous") == old_release != self.read_link("current")
        self.assert_release_runs_with_alarm()
        self.run_command("motord", "alarms", "shelve", "pump", "stator_turn")

    def test_rollback(self):
        old_release = self.read_link("previous")
        self.run_command(INSTALLER, "--rollback")
        assert self.read_link("current") == old_release
        self.run_systemctl("reload")
        self.assert_release_runs_with_alarm()


STEPS = (
    LifecycleTest.test_install_without_udevd,
    LifecycleTest.test_start,
    LifecycleTest.test_check_fails_for_file_that_service_cannot_read,
    LifecycleTest.test_good_reload,
    LifecycleTest.test_bad_reload,
    LifecycleTest.test_sigkill_with_invalid_config,
    LifecycleTest.test_read_only_state_directory,
    LifecycleTest.test_watchdog,
    LifecycleTest.test_uninstall,
    LifecycleTest.test_install_of_old_release,
    LifecycleTest.test_failed_upgrade_restores_old_release,
    LifecycleTest.test_upgrade_with_active_alarm,
    LifecycleTest.test_rollback,
    LifecycleTest.test_uninstall,
)


def extract_releases(root, scratch_directory):
    """Put the offline archive of this checkout in /srv/new, and `OLD_COMMIT` in /srv/old."""
    architecture = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
    lock = (make_archive.REPOSITORY / make_archive.LOCK_PATH).read_text()
    archives = {
        "new": make_archive.build_archive(lock, [architecture], scratch_directory),
        "old": scratch_directory / "old.tar",
    }
    subprocess.run(
        ["git", "archive", "--prefix=old/", "--output", archives["old"], OLD_COMMIT], check=True
    )
    for name, archive in archives.items():
        (directory := root / "srv" / name).mkdir()
        subprocess.run(["tar", "-xf", archive, "--strip-components=1", "-C", directory], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--base-root", type=Path, help="a cache of the Debian root: created if absent, then copied"
    )
    arguments = parser.parse_args()
    if os.geteuid():
        parser.error("root privileges are required")
    for program in "debootstrap", "systemd-nspawn", "micromamba", "mosquitto_sub":
        if not shutil.which(program):
            parser.error(f"{program} is not on PATH: see docs/install.md")
    with tempfile.TemporaryDirectory(prefix="motord-systemd-") as temporary_directory:
        directory = Path(temporary_directory)
        root = directory / "root"
        if not (base_root := arguments.base_root or root).exists():
            create_debian_root(base_root)
        if base_root != root:
            subprocess.run(["cp", "--archive", base_root, root], check=True)
        extract_releases(root, directory)
        with Broker(directory) as broker, boot_container(root) as container:
            test = LifecycleTest(container, broker)
            for step in STEPS:
                start_s = time.monotonic()
                try:
                    step(test)
                except Exception:
                    print(test.read_journal("--lines=60"))
                    raise
                print(f"passed: {step.__name__} in {time.monotonic() - start_s:.0f} s", flush=True)


if __name__ == "__main__":
    main()
