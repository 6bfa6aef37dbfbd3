"""Determines which faults are detectable with a motor's description and sensors.

It runs the real detectors on a simulated motor with the same description and wiring, so it needs no
device and works while the motor is stopped.
"""

from collections.abc import Iterator
from functools import cache
from itertools import islice

from motord.acquisition.channel_map import map_channels
from motord.cli.probes import ProbeResult
from motord.config import Config
from motord.pipeline.pipeline import Pipeline
from motord_drivers.signals import Role
from motord_drivers.simulator.simulation_config import SimulationConfig
from motord_drivers.simulator.waveforms import simulate_signals
from motord_drivers.source import Block, Stream
from motord_models.detectors.registry import FAULTS
from motord_models.dsp.vibration import MIN_VIBRATION_RATE_HZ
from motord_models.motor import Motor
from motord_models.reasons import ReasonCode

SIMULATION_S = 8
"""Exceeds the initial warm-up time of every detector."""
SIMULATION_RATE_HZ, VIBRATION_RATE_HZ = 1000, 10_000
PERMANENT_REASON_CODES: tuple[ReasonCode, ...] = (
    "needs_sensor",
    "needs_setting",
    "masked",
    "switched_off",
)
IRRELEVANT_KEYS = {"description", "limits"}


def probe_coverage(config: Config) -> Iterator[ProbeResult]:
    """Yield, per motor, the detectable fault types and the reason for each undetectable one."""
    find_undetectable_cached = cache(_find_undetectable_faults)
    for name, channel_maps in map_channels(config).items():
        motor, subject = config.motors[name], f"motor {name}"
        roles = tuple(role for channel_map in channel_maps.values() for role in channel_map.roles)
        rate_hz = SIMULATION_RATE_HZ
        if motor.vibration:
            configured_rate_hz = getattr(config.sources[motor.vibration.source], "rate_hz", None)
            rate_hz = (
                SIMULATION_RATE_HZ
                if configured_rate_hz and configured_rate_hz < MIN_VIBRATION_RATE_HZ
                else VIBRATION_RATE_HZ
            )
        keys = Motor.model_fields.keys() - IRRELEVANT_KEYS
        undetectable = find_undetectable_cached(motor.model_dump_json(include=keys), roles, rate_hz)
        if detectable := [fault for fault in FAULTS if fault not in undetectable]:
            assumption = "" if motor.supply else " (mains supply assumed)"
            yield ProbeResult("ok", subject, f"can detect {', '.join(detectable)}{assumption}")
        for reason in dict.fromkeys(undetectable.values()):
            faults = ", ".join(fault for fault in undetectable if undetectable[fault] == reason)
            yield ProbeResult("note", subject, f"cannot rule out {faults}: {reason}")


def derive_simulation_config(motor: Motor) -> SimulationConfig:
    """Return a healthy simulated motor that matches `motor`, with defaults for unset keys."""
    slip = motor.rated_slip
    settings = {
        "poles": motor.pole_pairs and min(2 * motor.pole_pairs, 24),
        "rated_slip": slip and min(max(slip, 0.004), 0.1),
        **motor.model_dump(include=SimulationConfig.model_fields.keys() - {"poles"}),
    }
    return SimulationConfig.model_validate(
        {key: value for key, value in settings.items() if value is not None}
    )


def _find_undetectable_faults(
    motor_json: str, roles: tuple[Role, ...], rate_hz: int
) -> dict[str, str]:
    """Return, by fault type, why it cannot be assessed however long the motor runs."""
    motor = Motor.model_validate_json(motor_json)
    simulation_config = derive_simulation_config(motor).model_copy(update={"rate_hz": rate_hz})
    if motor.rpm:  # The real motor's speed would contradict the simulated one's.
        motor = motor.model_copy(update={"rpm": _compute_loaded_rpm(simulation_config)})
    pipeline = Pipeline("trial", motor, {"trial": roles})
    pipeline.connect_source("trial", Stream(rate_hz))
    for second, samples in enumerate(
        islice(simulate_signals(simulation_config, roles), SIMULATION_S)
    ):
        pipeline.push_block("trial", Block(second * rate_hz, samples))
    verdict, undetectable = pipeline.finish_recording(SIMULATION_S), {}
    for fault, reason in verdict.not_assessed.items():
        code = verdict.not_assessed_codes[fault]
        if code in PERMANENT_REASON_CODES or verdict.state != "running":
            # A detector reports only its first unmet requirement, so list all of them.
            requirements = FAULTS[fault].needs.replace("`", "")
            undetectable[fault] = (
                f"{reason}. Needs: {requirements}" if code == "needs_setting" else reason
            )
    return undetectable


def _compute_loaded_rpm(simulation_config: SimulationConfig) -> float:
    """Return the shaft speed at the configured load, with slip proportional to load."""
    assert isinstance(simulation_config.load, float)
    return (
        120
        * simulation_config.rated_hz
        / simulation_config.poles
        * (1 - simulation_config.load * simulation_config.rated_slip)
    )
