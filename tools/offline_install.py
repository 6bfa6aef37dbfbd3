"""Install the offline archive into a Debian root with no network, and test the installation.

Run it as root. It modifies DEBIAN_ROOT; docs/install.md has the command that creates one.

python -m tools.offline_install ARCHIVE DEBIAN_ROOT
"""

import argparse
import ctypes
import json
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.request import urlopen

from tests.broker import HOST, Broker, Subscriber, create_certificates, find_free_port
from tests.daemon.daemon_process import (
    INTER_TURN_SHORT,
    create_config_table,
    create_motor_table,
    write_config,
)

# No variable of the calling environment is inherited.
ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin"}
RELEASE = "/opt/motord/current"
SERVICE_USER = "setpriv", "--reuid=motord", "--regid=motord", "--clear-groups", "--no-new-privs"
PR_SET_MDWE, PR_MDWE_REFUSE_EXEC_GAIN = 65, 1
LIBRARY_CHECK = """
import motord_models  # disables the telemetry of onnxruntime
import ctypes, sqlite3, h5py, onnxruntime, soundfile, usb.backend.libusb1
assert usb.backend.libusb1.get_backend(), "libusb was not found"
assert ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 7)() == 7, "the ctypes callback failed"
"""


def deny_write_execute():
    """Apply MemoryDenyWriteExecute to this process and its children. Requires Linux 6.3."""
    arguments = map(ctypes.c_ulong, (PR_MDWE_REFUSE_EXEC_GAIN, 0, 0, 0))
    assert ctypes.CDLL(None).prctl(PR_SET_MDWE, *arguments) == 0, "prctl(PR_SET_MDWE) failed"


def build_chroot_command(root, *command):
    return ["unshare", f"--root={root}", "--mount-proc", *map(str, command)]


def run_offline(root, *command):
    """Run `command` in `root`, in an empty network namespace, and return its standard output."""
    isolated_command = ["unshare", "--net", *build_chroot_command(root, *command)]
    return subprocess.check_output(isolated_command, text=True, env=ENVIRONMENT)


def get_chroot_path(root, path):
    return "/" / path.relative_to(root)


def install_archive(archive, root, directory):
    subprocess.run(["tar", "--extract", "--file", archive, "--directory", directory], check=True)
    [installer] = directory.glob("*/deploy/install.sh")
    start_time = time.monotonic()
    run_offline(root, get_chroot_path(root, installer))
    duration_s = time.monotonic() - start_time
    size_mib = run_offline(root, "du", "-sm", f"{RELEASE}/").split()[0]
    version = run_offline(root, f"{RELEASE}/bin/python", "--version").strip()
    print(f"{version}: {size_mib} MiB installed in {duration_s:.0f} s")
    assert "ipython" not in run_offline(root, f"{RELEASE}/bin/pip", "freeze").lower()


def check_libraries(root):
    run_offline(root, *SERVICE_USER, f"{RELEASE}/bin/python", "-c", LIBRARY_CHECK)
    print("the native libraries and the system's libusb loaded")


def check_analysis(root, directory):
    recording = get_chroot_path(root, directory / "motor.wav")
    run_offline(root, *SERVICE_USER, "motord", "simulate", recording, "--fault", "rotor_bar")
    output = run_offline(
        root, *SERVICE_USER, "motord", "analyze", recording, "--poles", 4, "--json"
    )
    faults = json.loads(output.splitlines()[-1])["faults"]
    assert [fault["type"] for fault in faults] == ["rotor_bar"], faults
    print("analyze detected the broken rotor bar")


def check_service(root, directory):
    certificates = create_certificates(directory / "certificates")
    shutil.copy(certificates / "ca.crt", root / "usr/local/share/ca-certificates/motord-test.crt")
    run_offline(root, "update-ca-certificates", "--fresh")
    tls_port, web_port, modbus_port = find_free_port(), find_free_port(), find_free_port()
    tls_listener = (
        f"listener {tls_port} {HOST}",
        f"certfile {certificates}/server.crt",
        f"keyfile {certificates}/server.key",
    )
    table = create_config_table(
        tls_port,
        [INTER_TURN_SHORT],
        mqtt={"host": HOST, "tls": True},
        motors={"pump": create_motor_table(modbus_unit=1)},
        web={"port": web_port},
        modbus={"port": modbus_port},
        sparkplug={},
    )
    config = get_chroot_path(root, write_config(directory / "motord.toml", table))
    command = build_chroot_command(root, *SERVICE_USER, "motord", "run", "-c", config)
    with (
        Broker(directory, *tls_listener) as broker,
        Subscriber(broker.port, "motord/#") as subscriber,
        subprocess.Popen(command, env=ENVIRONMENT) as daemon,
    ):
        try:
            subscriber.wait_for_payload(
                "motord/n/pump/condition", lambda payload: payload["condition"] == "alarm", 90
            )
            registers = subprocess.check_output(
                ["mbpoll", "-1", "-0", "-p", str(modbus_port), "-t", "3", "-r", "0", HOST],
                text=True,
            )
            assert registers.split()[-2:] == ["[0]:", "3"], registers
            with urlopen(f"http://{HOST}:{web_port}/static/uplot.js") as response:
                assert b"uPlot" in response.read()
        finally:
            daemon.terminate()
    assert daemon.returncode == 0, daemon.returncode
    print("the service reported the alarm over MQTT with TLS and Modbus, and served its charts")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("archive", type=Path)
    parser.add_argument("debian_root", type=Path, help="a directory created by debootstrap")
    arguments = parser.parse_args()
    root = arguments.debian_root.resolve()
    if root == Path("/") or not (root / "etc/debian_version").is_file():
        parser.error(f"debian_root={root} is not a directory created by debootstrap")
    with tempfile.TemporaryDirectory(dir=root / "var/tmp") as temporary_directory:
        directory = Path(temporary_directory)
        install_archive(arguments.archive, root, directory)
        run_offline(root, "chown", "motord:", get_chroot_path(root, directory))
        deny_write_execute()
        check_libraries(root)
        check_analysis(root, directory)
        check_service(root, directory)


if __name__ == "__main__":
    main()
