"""The probes of `motord check`. Each reported problem includes its remedy."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from motord.cli.one_shot import POLL_INTERVAL_S, OneShotReader, open_sources
from motord.cli.scale_checks import find_config_warnings, find_gain_problems, find_scale_problems
from motord.config import Config, MotorSettings, MqttSettings
from motord.messages.payloads import build_topic
from motord.messages.verdict import Verdict
from motord.outputs.mqtt.client import (
    create_client,
    describe_connection_failure,
    negotiate_protocol,
    probe_connection,
)
from motord.outputs.mqtt.probe import DeliveryProbe
from motord.pipeline.pipeline import Pipeline
from motord.presentation.log_lines import describe_quantity
from motord_drivers.errors import InputError
from motord_drivers.signals import CURRENTS, ROLES, Samples
from motord_drivers.source import Block
from motord_models.dsp.framing import describe_rate_error
from motord_models.features.sensors import SENSOR_FAULTS
from motord_models.measurements import QUANTITIES, Measurements

MIN_SIGNAL_S = 4.0
"""The pipeline needs over 3 s to distinguish a missing transformer ratio from starting current."""
PROBE_TIMEOUT_S = 90.0


class ProbeResult(NamedTuple):
    level: Literal["ok", "note", "FAIL"]
    subject: str
    text: str
    unverified_motor: str | None = None
    """The name of the motor whose wiring could not be verified, if any."""


def probe_login(settings: MqttSettings) -> ProbeResult:
    """Connect to the broker, authenticate and disconnect, without publishing."""
    subject = "broker {}:{}".format(*settings.address)
    try:
        settings = negotiate_protocol(settings)
        reason_code = probe_connection(settings)
    except InputError as error:
        return ProbeResult("FAIL", subject, str(error))
    except OSError as error:
        remedy = "Check that it is running, and mqtt.host and mqtt.port."
        return ProbeResult("FAIL", subject, f"{describe_connection_failure(error)}. {remedy}")
    if reason_code is None:
        remedy = "Check mqtt.port, mqtt.tls, mqtt.cert_file and mqtt.protocol."
        return ProbeResult("FAIL", subject, f"it did not answer the MQTT CONNECT. {remedy}")
    if reason_code.is_failure:
        cause = describe_connection_failure(reason_code)
        if settings.username and create_client(settings, "").password is None:
            cause += ". For a systemd credential, run with CREDENTIALS_DIRECTORY=/etc/credstore"
        return ProbeResult("FAIL", subject, cause)
    return ProbeResult("ok", subject, "connected with TLS" if settings.uses_tls else "connected")


def probe_broker(config: Config, *, is_service_running: bool = False) -> Iterator[ProbeResult]:
    """Check login and delivery with test messages, without taking over the service's session."""
    settings, subject = config.mqtt, "broker {}:{}".format(*config.mqtt.address)
    if settings.client_id and is_service_running:
        yield ProbeResult("note", subject, "not probed: the service is using mqtt.client_id")
        return
    if (login := probe_login(settings)).level != "ok":
        yield login
        return
    try:
        probe = DeliveryProbe(
            negotiate_protocol(settings),
            build_topic(config.node, next(iter(config.motors)), "check"),
        )
        problems = probe.find_problems()
    except OSError as error:
        problems = [f"{describe_connection_failure(error)}. Check its log."]
    for problem in problems:
        yield ProbeResult("FAIL", subject, problem)
    if not problems and probe.is_delivery_confirmed:
        yield ProbeResult("ok", subject, f"{login.text}, and it accepts motord's messages")
    elif not problems:
        cause = "MQTT 3.1.1 reports no denial, and the test message did not come back"
        remedy = f"Let this login read and write {build_topic(config.node, '#')}."
        yield ProbeResult("FAIL", subject, f"delivery is unproven: {cause}. {remedy}")


def probe_signals(
    config: Config, *, require_running_motor: bool, service_directory: Path | None = None
) -> Iterator[ProbeResult]:
    """Run a few seconds of every source through each motor's pipeline and yield the results.

    With `require_running_motor`, it is a failure if every motor is stopped. With
    `service_directory`, instruments are read through the running service.
    """
    with open_sources(config, service_directory) as readers:
        probes = {
            name: _MotorProbe(
                name, motor, [candidate for candidate in readers if name in candidate.channel_maps]
            )
            for name, motor in config.motors.items()
        }
        deadline = time.monotonic() + PROBE_TIMEOUT_S
        while time.monotonic() < deadline and not all(
            candidate.is_finished for candidate in probes.values()
        ):
            time.sleep(POLL_INTERVAL_S)
            for reader in readers:
                for motor, block in reader.iter_new_blocks():
                    probes[motor].push(reader, block)
    for reader in readers:
        subject = f"source {reader.name}"
        if problem := _get_source_problem(reader):
            yield ProbeResult("FAIL", subject, problem)
        elif reader.session:
            mode = "captures" if reader.stream.capture_period_s else "streams"
            yield ProbeResult("ok", subject, f"{mode} at {reader.stream.rate_hz:g} Hz")
        else:
            yield ProbeResult("FAIL", subject, f"no samples in {PROBE_TIMEOUT_S:g} s. Restart it.")
    for name in sorted(config.sources.keys() - {reader.name for reader in readers}):
        yield ProbeResult("note", f"source {name}", "no motor uses it, so it is never opened")
    for probe in probes.values():
        yield from probe.iter_results()
    # A standby motor is normally stopped. If all are, every clamp could equally be unplugged.
    if require_running_motor and all(probe.is_stopped for probe in probes.values()):
        pronoun = "one" if len(probes) > 1 else "it"
        remedy = (
            f"Start {pronoun} and check again; if it is running, check its sensors and channels."
        )
        yield ProbeResult("FAIL", "wiring", f"no motor runs, so none is verified. {remedy}")


def _get_source_problem(reader: OneShotReader) -> str | None:
    """Return the source's unusable sample rate or its failure as a message, or None."""
    if reader.session and (problem := describe_rate_error(reader.stream.rate_hz)):
        return f"{problem}. Change rate_hz."
    return reader.failure


def _is_source_finished(reader: OneShotReader) -> bool:
    """Return whether `reader` has delivered a capture or `MIN_SIGNAL_S` of signal, or failed."""
    is_capture = reader.consumed_s and reader.stream.capture_period_s
    return bool(is_capture or reader.consumed_s >= MIN_SIGNAL_S or _get_source_problem(reader))


class _MotorProbe:
    """Checks one motor's wiring by running its signals through a pipeline."""

    def __init__(self, name: str, motor: MotorSettings, readers: list[OneShotReader]) -> None:
        self._name, self._subject, self._motor = name, f"motor {name}", motor
        self._readers = {reader.name: reader for reader in readers}
        roles = {reader.name: reader.channel_maps[name].roles for reader in readers}
        self._pipeline = Pipeline(name, motor, roles)
        self._currents: list[Samples] = []
        self._unconnected = set(roles)
        self._verdicts: list[Verdict] = []
        self._is_complete = False

    @property
    def is_finished(self) -> bool:
        leading_reader = self._readers[self._pipeline.leading_source]
        if leading_reader.session and leading_reader.session.recording:
            return bool(leading_reader.consumed_s)  # No second recording follows.
        return self._is_complete or bool(
            _get_source_problem(leading_reader) and self._has_all_sources_finished()
        )

    def _has_all_sources_finished(self) -> bool:
        return all(map(_is_source_finished, self._readers.values()))

    def push(self, reader: OneShotReader, block: Block) -> None:
        if reader.name in self._unconnected:
            self._unconnected.remove(reader.name)
            self._pipeline.connect_source(reader.name, reader.stream)
        if reader.channel_maps[self._name].roles[:3] == CURRENTS and not self._is_complete:
            self._currents.append(block.samples[:3].copy())
        if verdicts := self._pipeline.push_block(reader.name, block):
            self._verdicts += verdicts
            self._is_complete = self._has_all_sources_finished()

    @property
    def is_running(self) -> bool:
        return bool(self._verdicts) and self._verdicts[-1].state == "running"

    @property
    def is_stopped(self) -> bool:
        """Whether the motor is stopped, or its sensors read zero, which is indistinguishable."""
        return any(
            last_verdict.state in ("stopped", "no_signal")
            and "bad_signal" not in last_verdict.not_assessed_codes.values()
            for last_verdict in self._verdicts[-1:]
        )

    def iter_results(self) -> Iterator[ProbeResult]:
        """Yield the wiring problems, readings, warnings and faults found so far."""
        if not self._verdicts:
            text = "its wiring was not checked: no signal was received"
            yield ProbeResult("note", self._subject, text, unverified_motor=self._name)
            return
        last_verdict = self._verdicts[-1]
        problems = self._list_sensor_problems()
        # Skip the gain check if the pipeline already reported a current sensor: no duplicates.
        if self.is_running and not any(problem.startswith(CURRENTS) for problem in problems):
            problems += find_gain_problems(self._currents)
        problems += find_scale_problems(self._motor, last_verdict)
        if last_verdict.state == "transient" and not problems:
            problems.append(f"{_get_idle_reason(last_verdict)}. Check again once it runs steadily.")
        for problem in problems:
            yield ProbeResult("FAIL", self._subject, problem)
        if not self.is_running and not problems:
            text = (
                f"{_get_idle_reason(last_verdict)}. "
                "Its wiring is unproven until you check it running."
            )
            yield ProbeResult("note", self._subject, text, unverified_motor=self._name)
        if self.is_running:
            readings = _format_readings(last_verdict.measurements)
            yield ProbeResult("note" if problems else "ok", self._subject, f"reads {readings}")
            for warning in find_config_warnings(self._motor, last_verdict.measurements):
                yield ProbeResult("note", self._subject, warning)
        for fault in last_verdict.faults:
            yield ProbeResult("note", self._subject, f"shows {fault.type}. {fault.advice}")

    def _list_sensor_problems(self) -> list[str]:
        """Return the distinct monitor reasons, except those normal at startup or standstill."""
        reasons = dict.fromkeys(r for verdict in self._verdicts for r in verdict.monitor_reasons)
        expected = {f"{source}: no samples yet" for source in self._readers}
        if self.is_stopped:
            expected |= {SENSOR_FAULTS["dead"][1].format(role) for role in ROLES}
        return [reason for reason in reasons if reason not in expected]


def _get_idle_reason(verdict: Verdict) -> str:
    """Return why the motor is not assessed. Unless it is running, all faults share one reason."""
    return next(iter(verdict.not_assessed.values()), "it is not running")


def _format_readings(measurements: Measurements) -> str:
    """Format each sensor's level and the line frequency, for comparison with a meter."""
    readings = [item for item in measurements.iter_available_values() if item[0].from_sensor]
    if measurements.supply_hz is not None:
        readings.append((QUANTITIES["supply_hz"], [measurements.supply_hz]))
    return ", ".join(describe_quantity(quantity, values, ".4g") for quantity, values in readings)
