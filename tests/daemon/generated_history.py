"""Generates a month of stored history in the format that the service writes."""

import zlib
from dataclasses import replace
from functools import cache
from random import Random

from motord.clock import format_timestamp
from motord.messages.events import PlantEvent
from motord.messages.status import AlarmEvent
from motord.messages.verdict import TimeToLimit
from motord.store.history import MAX_CHANGE_ROWS, TIERS, HistoryRow, get_change_slot
from motord.store.store import Store
from motord_models.results import Evidence, Fault
from motord_models.training.population import create_fully_described_motor
from tests.daemon.daemon_process import create_config_table, create_motor_table, write_config
from tests.signals import THREE_CURRENTS, compute_verdicts, create_simulation_config

DAY_S = 86_400
MONTH_S = 30 * DAY_S
PROFILES = "sound", "worn", "rising", "repaired", "silent", "stopped"


@cache
def compute_healthy_verdict():
    """Return the last verdict of a simulated healthy motor with currents and voltages."""
    simulation_config = create_simulation_config()
    return compute_verdicts(
        simulation_config,
        16,
        (*THREE_CURRENTS, "va", "vb", "vc"),
        create_fully_described_motor(simulation_config),
    )[-1]


def compute_rotor_level_db(profile, month_fraction):
    """Return the `rotor_line` level of `profile` at `month_fraction`, from 0 to 1."""
    if profile == "repaired":
        return -44 if 0.3 < month_fraction < 0.5 else -66
    return -66 + {"worn": 24, "rising": 12}.get(profile, 0) * month_fraction**2


def create_verdict(profile, age_s, rng):
    """Return the verdict of `profile` from `age_s` ago, for a 2 kW motor with one start a day."""
    template, elapsed_s = compute_healthy_verdict(), MONTH_S - age_s
    level_db = round(compute_rotor_level_db(profile, elapsed_s / MONTH_S) + rng.gauss(0, 0.4), 2)
    counters = {"run_hours": 900 + elapsed_s / 3600, "energy_kwh": elapsed_s / 1800}
    verdict = replace(
        template,
        time=format_timestamp(-age_s),
        offset_s=elapsed_s + DAY_S,
        measurements=replace(template.measurements, starts=int(elapsed_s / DAY_S), **counters),
        indicators=template.indicators
        | {"rotor_line": replace(template.indicators["rotor_line"], value=level_db, warning=-47)},
    )
    if level_db > -47:
        evidence = (Evidence("rotor_line", level_db, -47, "dB", 4.2),)
        fault = Fault("rotor_bar", "warning", None, None, 1.4, evidence, "Inspect the rotor cage.")
        verdict.condition, verdict.faults = "warning", (fault,)
        verdict.time_to_limit_s = TimeToLimit("rotor_line", 2 * DAY_S, 3 * DAY_S, 6 * DAY_S)
    if profile == "stopped" and age_s < DAY_S:
        verdict.state, verdict.condition, verdict.indicators = "stopped", "unknown", {}
    return verdict


def write_month_of_history(
    directory, profiles, tiers=TIERS[2:3], changes=0, note="New rotor fitted"
):
    """Write a state directory and config under `directory`, and return the config path.

    `profiles` maps each motor name to one of `PROFILES`.
    """
    (state_directory := directory / "state").mkdir()
    store, rng = Store(state_directory, 10**8), Random(0)
    aged_slots = [
        (slot * period_s + 5 + tier, (tier, slot))
        for tier, (period_s, rows) in enumerate(tiers)
        for slot in range(min(rows, MONTH_S // period_s))
    ]
    aged_slots += [
        (rng.uniform(0, MONTH_S), get_change_slot(n)) for n in range(min(changes, MAX_CHANGE_ROWS))
    ]

    @cache
    def build_rows(profile):
        rows = []
        for ordinal, (age_s, slot_key) in enumerate(sorted(aged_slots, reverse=True)):
            if profile != "silent" or age_s > MONTH_S / 2:
                verdict = create_verdict(profile, age_s, rng)
                packed = zlib.compress(verdict.to_json(), 1)
                rows.append(
                    (slot_key, HistoryRow(ordinal, verdict.time, float(MONTH_S - age_s), packed))
                )
        return rows

    for name, profile in profiles.items():
        for slot_key, row in build_rows(profile):
            store.add_history(name, slot_key, row)
        if days := {"worn": 3, "repaired": 21}.get(profile):
            detail = "rotor_line -46.8 dB at 4.20 Hz (limit -47)"
            store.add_alarm_event(
                AlarmEvent(
                    format_timestamp(-days * DAY_S), name, "rotor_bar", "raised", "warning", detail
                )
            )
        if profile == "repaired":
            store.add_plant_event(
                PlantEvent(
                    format_timestamp(-15 * DAY_S), name, "repaired", by="user root", note=note
                )
            )
        store.commit()
    store.close()
    motors = {
        name: create_motor_table(rated_amps=1.9, description=f"Transfer pump, {profile}")
        for name, profile in profiles.items()
    }
    return write_config(
        directory / "motord.toml",
        create_config_table(state_dir=str(state_directory), motors=motors),
    )
