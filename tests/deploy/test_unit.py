import re
import subprocess
import sys

import pytest

from motord.cli.main import BAD_INPUT_EXIT
from motord.config import DEFAULT_PATH
from motord.outputs.mqtt.client import PASSWORD_CREDENTIAL
from tests.deploy.shipped_brokers import DEPLOY, REPOSITORY, read_with_replacements, require_program

UNIT = REPOSITORY / "systemd/motord.service"


def read_unit_setting(key):
    """Return all values of `key` in motord.service, joined by spaces."""
    return " ".join(re.findall(rf"^{key}=(.*)$", UNIT.read_text(), re.MULTILINE))


def run_systemd_analyze(*arguments):
    command = [require_program("systemd-analyze"), *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize(("watchdog_key", "is_valid"), [("WatchdogSec", True), ("Watchdog", False)])
def test_systemd_verify_accepts_unit_and_rejects_misspelled_key(tmp_path, watchdog_key, is_valid):
    replacements = {"/opt/motord/current/bin/motord": sys.executable, "WatchdogSec": watchdog_key}
    (tmp_path / UNIT.name).write_text(read_with_replacements(UNIT, replacements))
    result = run_systemd_analyze("verify", "--recursive-errors=no", tmp_path / UNIT.name)
    assert (result.returncode == 0) is is_valid, result.stderr


def test_unit_exposure_score_does_not_exceed_2():
    result = run_systemd_analyze("security", "--offline=true", "--threshold=20", UNIT)
    assert result.returncode == 0, result.stdout


def test_sandbox_allows_usb_access_for_udev_group():
    assert read_unit_setting("PrivateDevices") == ""
    assert read_unit_setting("DeviceAllow") == "char-usb_device rw"
    assert "AF_NETLINK" in read_unit_setting("RestrictAddressFamilies")
    rules = re.findall(r"^SUBSYSTEM.*$", (DEPLOY / "70-motord.rules").read_text(), re.MULTILINE)
    assert rules
    assert all(
        rule.endswith(f'GROUP="{read_unit_setting("Group")}", MODE="0660"') for rule in rules
    )


def test_unit_settings_match_daemon_constants():
    assert read_unit_setting("RestartPreventExitStatus") == str(BAD_INPUT_EXIT)
    assert read_unit_setting("LoadCredential") == PASSWORD_CREDENTIAL
    assert read_unit_setting("ExecStart").endswith(f"run -c {DEFAULT_PATH}")
