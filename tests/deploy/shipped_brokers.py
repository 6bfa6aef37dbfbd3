"""Runs the shipped Mosquitto configs on loopback, changing only paths, names and passwords."""

import getpass
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.broker import HOST, Broker, Subscriber

REPOSITORY = Path(__file__).parents[2]
DEPLOY = REPOSITORY / "deploy"


def require_program(program):
    """Return `program` if it is on PATH. Otherwise skip the test, or fail it in CI."""
    if not shutil.which(program):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    return program


def get_password(user):
    return f"{user}-secret"


def read_with_replacements(path, replacements):
    """Return the text of `path` with `replacements` applied. Each key must occur in it."""
    text = path.read_text()
    for old, new in replacements.items():
        assert old in text, f"{path} does not contain {old!r}"
        text = text.replace(old, str(new))
    return text


class ShippedBroker(Broker):
    def write_config(self, text):
        """Write mosquitto.conf: the equivalent of Debian's defaults, followed by `text`."""
        debian_defaults = (
            f"user {getpass.getuser()}\npersistence true\npersistence_location {self.directory}/"
        )
        (self.directory / "mosquitto.conf").write_text(f"{debian_defaults}\n{text}")


class PlantBroker(ShippedBroker):
    def __init__(self, directory, nodes):
        super().__init__(directory)
        self.ca_file = self.directory / "certs/ca.crt"
        self.ca_file.parent.mkdir()
        self.issue_certificate(HOST, "localhost")
        password_file = self.directory / "motord.passwords"
        users = *nodes, "scada", "telegraf", "fleet", "notify"
        password_file.write_text("".join(f"{user}:{get_password(user)}\n" for user in users))
        subprocess.run(["mosquitto_passwd", "-U", password_file], check=True, capture_output=True)
        shutil.copy(DEPLOY / "mosquitto/motord.acl", self.directory)
        replacements = {
            "/etc/mosquitto": self.directory,
            "listener 8883": f"listener {self.port} {HOST}",
        }
        self.write_config(read_with_replacements(DEPLOY / "mosquitto/motord.conf", replacements))

    def issue_certificate(self, *names):
        """Run make-certificate.sh to issue a broker certificate for `names`."""
        script = DEPLOY / "mosquitto/make-certificate.sh"
        subprocess.run([script, *names], cwd=self.ca_file.parent, check=True, capture_output=True)

    def create_subscriber(self, user):
        """Return a TLS subscriber for `user`, with a persistent session like Telegraf's."""
        login, tls = (user, get_password(user)), {"ca_certs": self.ca_file}
        return Subscriber(self.port, "motord/#", login=login, tls=tls)


class EdgeBroker(ShippedBroker):
    def __init__(self, directory, node, plant):
        super().__init__(directory)
        replacements = {
            "listener 1883": f"listener {self.port}",
            "broker.example.com:8883": f"{HOST}:{plant.port}",
            "/etc/mosquitto/ca_certificates/plant-ca.crt": plant.ca_file,
            "line-3": node,
            "CHANGE-ME": get_password(node),
        }
        self.write_config(read_with_replacements(DEPLOY / "fleet/edge.conf", replacements))
