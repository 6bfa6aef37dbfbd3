"""Random simulation configs that vary as real machines do: in size, supply, load and sensors."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from motord_drivers.machinery import Belt, Driven, Gear
from motord_drivers.simulator.simulation_config import LOCATIONS, SimulatedFault, SimulationConfig
from motord_models.bearings import Bearing
from motord_models.motor import Motor

Range = tuple[float, float]
ConfigOverrides = dict[str, Any]
SUPPLY_PROBABILITIES = {"mains": 0.55, "drive": 0.28, "vector_drive": 0.17}
LOAD_TYPES = (
    "smooth",
    "pump",
    "fan",
    "belt",
    "gearbox",
    "piston",
    "belted_piston",
    "conveyor",
    "crusher",
    "press",
    "unloading",
)


@dataclass(frozen=True)
class Population:
    seed_stream: int
    """Seed prefix that makes the populations' random streams independent."""
    rated_slip: Range
    poles: tuple[int, ...]
    drive_hz: Range
    harmonics: Range
    noise: Range
    rates_hz: tuple[float, ...]
    vibration_rates_hz: tuple[float, ...]

    def create_rng(self, *keys: int) -> np.random.Generator:
        """Return a generator that is seeded by this population's stream and `keys`."""
        return np.random.default_rng([self.seed_stream, *keys])

    def draw_motor(
        self, rng: np.random.Generator, vibration: bool = False, **overrides: Any
    ) -> SimulationConfig:
        """Return a random healthy motor at constant load, with `overrides` applied."""
        slip = overrides.get("rated_slip") or draw_log_uniform(rng, self.rated_slip)
        supply = overrides.get("supply") or str(
            rng.choice(list(SUPPLY_PROBABILITIES), p=list(SUPPLY_PROBABILITIES.values()))
        )
        # A plain V/f drive cannot keep the very largest motors from oscillating.
        slip = max(slip, 0.009) if supply == "drive" and "rated_slip" not in overrides else slip
        settings = {
            "seed": int(rng.integers(2**62)),
            "rate_hz": float(rng.choice(self.vibration_rates_hz if vibration else self.rates_hz)),
            "poles": int(rng.choice(self.poles)),
            "rated_hz": float(rng.choice([50, 60])),
            "rated_slip": slip,
            "rated_amps": 1.9 * (0.06 / slip) ** 2.6,
            "rotor_bars": int(rng.choice([26, 28, 34, 40, 44, 58])),
            "bearing_balls": int(rng.integers(7, 14)),
            "bearing_ball_over_pitch": rng.uniform(0.15, 0.27),
            "load": rng.uniform(0.1, 1),
            "supply": supply,
            "supply_hz": None if supply == "mains" else rng.uniform(*self.drive_hz),
            "wander_hz": rng.uniform(0, 0.05),
            "supply_unbalance": rng.uniform(0, 0.008),
            "flicker": draw_log_uniform(rng, (0.0001, 0.001)),
            "harmonics": draw_log_uniform(rng, self.harmonics),
            "reversed_order": bool(rng.random() < 0.3),
            "gain_error": rng.uniform(0, 0.02),
            "offset": rng.uniform(0, 0.01),
            "noise": draw_log_uniform(rng, self.noise),
            "adc_bits": int(rng.choice([14, 16])),
        }
        return SimulationConfig(**settings | overrides)

    def draw_plant(
        self, rng: np.random.Generator, seconds: float, vibration: bool = False, **overrides: Any
    ) -> SimulationConfig:
        """Return a random healthy motor with a driven load, supply disturbances and stops."""
        load_type = overrides.pop("load_kind", None) or str(rng.choice(LOAD_TYPES))
        simulation_config = self.draw_motor(rng, vibration, **overrides)
        supply_variation = (
            _draw_mains_disturbances(rng, seconds)
            if simulation_config.supply_type == "mains"
            else _draw_drive_variation(rng, simulation_config, seconds)
        )
        changes = (
            _draw_load(rng, load_type, simulation_config, seconds)
            | supply_variation
            | _draw_starts_and_stops(rng, simulation_config, seconds)
        )
        if "piston" in load_type:
            # At a reduced voltage, a large one's flywheel would take far over ten seconds.
            changes["start"] = "direct"
        return SimulationConfig(**dict(simulation_config) | changes | overrides)


TRAINING = Population(
    1,
    (0.006, 0.055),
    (2, 4, 4, 4, 6, 8),
    (24, 62),
    (0.005, 0.04),
    (0.0005, 0.004),
    (1000, 1250),
    (8000,),
)
TESTING = Population(
    2,
    (0.005, 0.065),
    (2, 4, 4, 4, 6, 8),
    (20, 70),
    (0.003, 0.05),
    (0.0003, 0.005),
    (1500, 2000),
    (12_000,),
)
"""Other seeds and sample rates than training, and sizes, speeds and noise beyond its range."""


def draw_log_uniform(rng: np.random.Generator, bounds: Range) -> float:
    return float(np.exp(rng.uniform(*np.log(bounds))))


def draw_step_profile(
    rng: np.random.Generator, seconds: float, dwell_s: Range, ramp_s: Range, value_range: Range
) -> tuple[tuple[float, float], ...]:
    """Return random (time, value) points that alternate between a constant value and a ramp.

    The dwell times, ramp times and values are drawn from `dwell_s`, `ramp_s` and `value_range`.
    """
    points, time_s, value = [], 0.0, rng.uniform(*value_range)
    while time_s < seconds:
        points.append((time_s, value))
        time_s += draw_log_uniform(rng, dwell_s)
        points.append((time_s, value))
        time_s, value = time_s + draw_log_uniform(rng, ramp_s), rng.uniform(*value_range)
    return tuple(points)


def _draw_load(
    rng: np.random.Generator, load_type: str, simulation_config: SimulationConfig, seconds: float
) -> ConfigOverrides:
    """Return random config overrides for a driven machine of `load_type`."""
    belt = Belt(
        motor_pulley_mm=150,
        driven_pulley_mm=rng.uniform(170, 500),
        length_mm=rng.uniform(1500, 4000),
    )
    gear = Gear(ratio=draw_log_uniform(rng, (4, 30)), teeth=int(rng.integers(15, 30)))
    blades, steady_load = int(rng.integers(3, 12)), rng.uniform(0.35, 0.95)
    settings_by_type: dict[str, ConfigOverrides] = {
        "smooth": {"driven": Driven() if rng.random() < 0.7 else None},
        "pump": {"driven": Driven(type="pump", blades=blades)},
        "fan": {"driven": Driven(type="fan", blades=blades)},
        "belt": {"driven": Driven(type="fan", blades=blades, belt=belt)},
        "gearbox": {"driven": Driven(gear=gear)},
        "piston": {"driven": Driven(type="piston"), "load": 0.85 * steady_load},
        "belted_piston": {"driven": Driven(type="piston", belt=belt), "load": 0.85 * steady_load},
        "conveyor": {
            "driven": Driven(type="conveyor", gear=gear),
            "load_swing": rng.uniform(0.04, 0.12),
            "load": 0.2 + 0.6 * steady_load,
        },
        "crusher": {
            "driven": Driven(),
            "shocks": rng.uniform(0.1, 0.5),
            "load_swing": 0.05,
            "load": 0.8 * steady_load,
        },
        "press": {
            "driven": Driven(),
            "load": rng.uniform(0.1, 0.4),
            "cycle": {
                "period_s": rng.uniform(2, 8),
                "load": rng.uniform(0.7, 1.15),
                "duty": rng.uniform(0.2, 0.6),
            },
        },
        "unloading": {
            "driven": Driven(),
            "load": rng.uniform(0.15, 0.35),
            "cycle": {"period_s": rng.uniform(25, 90), "load": rng.uniform(0.8, 1)},
        },
    }
    is_variable = rng.random() < 0.4
    load = (
        draw_step_profile(rng, seconds, (15, 400), (0.05, 5), (0.35, 0.95))
        if is_variable
        else steady_load
    )
    return {"load": load} | settings_by_type[load_type]


def _draw_mains_disturbances(rng: np.random.Generator, seconds: float) -> ConfigOverrides:
    """Return random config overrides for voltage dips and steps, unbalance and flicker."""
    dips = []
    for start_s in rng.uniform(0, seconds, rng.poisson(0.3 + seconds / 600)):
        is_nearby_motor_start = rng.random() < 0.25
        dips.append(
            {
                "start_s": start_s,
                "duration_s": rng.uniform(1, 5) if is_nearby_motor_start else rng.uniform(0.1, 0.5),
                "depth": rng.uniform(0.03, 0.1) if is_nearby_motor_start else rng.uniform(0.1, 0.3),
                "phases": "ABC"
                if is_nearby_motor_start
                else str(rng.choice(["A", "B", "C", "AB", "BC", "ABC"])),
            }
        )
    settings: ConfigOverrides = {"dips": dips}
    if rng.random() < 0.3:
        settings["voltage"] = draw_step_profile(rng, seconds, (20, 600), (0.02, 0.05), (0.98, 1.03))
    if rng.random() < 0.4:
        base_unbalance, change_time_s = rng.uniform(0, 0.004), rng.uniform(0.1, 0.9) * seconds
        ramp_s = 0.01 if rng.random() < 0.5 else rng.uniform(0.1, 0.6) * seconds
        initial_unbalance, final_unbalance = rng.permutation(
            [base_unbalance, base_unbalance + rng.uniform(0.006, 0.01)]
        )
        settings["supply_unbalance"] = (
            (change_time_s, initial_unbalance),
            (change_time_s + ramp_s, final_unbalance),
        )
    if rng.random() < 0.15:
        settings["flicker"] = rng.uniform(0.001, 0.003)
    return settings | {"ripple_control": 0.015 * (rng.random() < 0.1)}


def _draw_drive_variation(
    rng: np.random.Generator, simulation_config: SimulationConfig, seconds: float
) -> ConfigOverrides:
    """Return random config overrides for a VFD's anti-aliasing, hunting and setpoint changes."""
    settings: ConfigOverrides = {"anti_alias": bool(rng.random() < 0.7)}
    if rng.random() < 0.3:
        settings["hunting_hz"] = rng.uniform(0.2, 1)
    if rng.random() < 0.3 and isinstance(setpoint_hz := simulation_config.supply_hz, float):
        settings["supply_hz"] = draw_step_profile(
            rng, seconds, (25, 600), (2, 10), (max(0.75 * setpoint_hz, 20), 1.1 * setpoint_hz)
        )
    return settings


def _draw_starts_and_stops(
    rng: np.random.Generator, simulation_config: SimulationConfig, seconds: float
) -> ConfigOverrides:
    """Return random config overrides for the stop intervals, starting method and inertia."""
    stops_s = np.sort(rng.uniform(0, seconds, int(seconds // 900)))
    stops = [(0.0, 1.0)] * (rng.random() < 0.25) + [(s, s + rng.uniform(3, 20)) for s in stops_s]
    settings: ConfigOverrides = {
        "stops": stops,
        "start": str(rng.choice(["direct", "direct", "star_delta", "soft"])),
    }
    if stops and simulation_config.supply_type == "mains" and rng.random() < 0.5:
        settings["inertia_s"] = draw_log_uniform(
            rng, (0.3, 5 if settings["start"] == "direct" else 1.6)
        )
    return settings


def draw_fault(
    rng: np.random.Generator, fault_type: str, severity: float, **timing: float
) -> SimulatedFault:
    """Return a fault of this type, `severity` and `timing`, at a random location if it has any.

    A load oscillation gets no location.
    """
    locations = None if fault_type == "load_oscillation" else LOCATIONS.get(fault_type)
    location = str(rng.choice(locations)) if locations else None
    return SimulatedFault(type=fault_type, severity=severity, location=location, **timing)


def create_nameplate_motor(simulation_config: SimulationConfig) -> Motor:
    """Return a `Motor` with the nameplate values and bearing geometry of `simulation_config`."""
    return Motor(
        poles=simulation_config.poles,
        rated_hz=simulation_config.rated_hz,
        rated_rpm=round(simulation_config.rated_rpm),
        rated_amps=simulation_config.rated_amps,
        bearing=Bearing(
            balls=simulation_config.bearing_balls,
            ball_dia=simulation_config.bearing_ball_over_pitch,
            pitch_dia=1,
        ),
    )


def create_fully_described_motor(simulation_config: SimulationConfig) -> Motor:
    """Return the nameplate `Motor` plus the supply type, driven machine and rated voltage."""
    extra_fields = {
        "supply": simulation_config.supply_type,
        "driven": simulation_config.driven,
        "rated_volts": simulation_config.rated_volts,
    }
    return create_nameplate_motor(simulation_config).model_copy(update=extra_fields)
