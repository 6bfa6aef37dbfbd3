"""Runs `motord run` as a subprocess, and builds configs for it."""

import json
import os
import resource
import signal
import subprocess
import sys
import threading
from pathlib import Path

from tests.broker import find_free_port, wait_until

ROOT = Path(__file__).parents[2]
INTER_TURN_SHORT = {"type": "stator_turn", "severity": 0.2, "location": "B", "start_s": 2}


def format_toml(value):
    if isinstance(value, dict):
        return (
            "{"
            + ", ".join(f"{format_toml(key)} = {format_toml(item)}" for key, item in value.items())
            + "}"
        )
    if isinstance(value, list):
        return "[" + ", ".join(map(format_toml, value)) + "]"
    return json.dumps(value, default=str, ensure_ascii=False)


def create_motor_table(source="rig", channels=(0, 1, 2), **settings):
    """Return the config table of a 4-pole motor with ia, ib, ic and torque on `channels`."""
    assignments = zip(("ia", "ib", "ic", "torque"), channels, strict=False)
    return {
        "poles": 4,
        **{role: {"source": source, "channel": channel} for role, channel in assignments},
        **settings,
    }


def create_config_table(port=None, faults=(), **tables):
    """Return a config with one simulated motor, `pump`, on node `n`, overridden by `tables`.

    Without `port`, the MQTT port is one on which no broker listens.
    """
    mqtt = {"port": port or find_free_port(), **tables.pop("mqtt", {})}
    return {
        "node": "n",
        "state_dir": "state",
        "mqtt": mqtt,
        "web": {"enabled": False},
        "sources": {"rig": {"type": "simulator", "rate_hz": 2000, "faults": list(faults)}},
        "motors": {"pump": create_motor_table()},
        **tables,
    }


def write_config(path, table):
    path.write_text(
        "".join(f"{key} = {format_toml(value)}\n" for key, value in table.items()), "utf-8"
    )
    return path


class DaemonProcess:
    """A restartable `motord run` subprocess and context manager. `log_lines` spans all its runs."""

    def __init__(self, directory, table, *, module="motord", env=None):
        self.config = write_config(Path(directory) / "motord.toml", table)
        self.state = self.config.parent / table.get("state_dir", "motord.state")
        self.log_lines = []
        self.process = None
        self._command = [sys.executable, "-m", module, "run", "-c", self.config]
        search_path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        self._env = os.environ | {"PYTHONPATH": search_path} | (env or {})
        self._file_limit = resource.RLIM_INFINITY

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.stop(signal.SIGKILL)

    def start(self):
        """Start the subprocess, wait until it logs that it is monitoring, and return self."""
        start_count = len(self.find_log_lines(": monitoring"))
        self.process = subprocess.Popen(
            self._command, stderr=subprocess.PIPE, env=self._env, encoding="utf-8"
        )
        self._apply_file_size_limit()
        self._reader = threading.Thread(target=self._read_log, args=[self.process.stderr])
        self._reader.start()
        self.wait_for_line(": monitoring", start_count + 1)
        return self

    def _read_log(self, stream):
        with stream:
            for line in stream:
                self.log_lines.append(line.rstrip("\n"))

    def stop(self, signal_number=signal.SIGTERM):
        """Send `signal_number`, wait for the process to exit, and return its exit code."""
        self.process.send_signal(signal_number)
        code = self.process.wait(30)
        self._reader.join()
        return code

    def reload(self, table):
        """Write `table` to the config file and send SIGHUP."""
        write_config(self.config, table)
        self.process.send_signal(signal.SIGHUP)

    def fill_disk(self, full=True):
        """Make every file write fail while `full`, using RLIMIT_FSIZE. Persists across restarts."""
        self._file_limit = 0 if full else resource.RLIM_INFINITY
        self._apply_file_size_limit()

    def _apply_file_size_limit(self):
        limits = self._file_limit, resource.RLIM_INFINITY
        resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE, limits)

    def find_log_lines(self, text):
        return [line for line in self.log_lines[:] if text in line]

    def wait_for_line(self, text, count=1):
        """Wait for and return log line number `count`, from 1, of those that contain `text`."""

        def find_matches():
            ended = not self._reader.is_alive()
            lines = self.find_log_lines(text)[count - 1 :]
            assert lines or not ended, "\n".join(["the daemon ended:", *self.log_lines])
            return lines

        return wait_until(find_matches, f"{text!r} in the log")[0]
