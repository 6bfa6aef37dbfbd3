"""Faults that grow for weeks, with each day compressed to a restart, a start and a short run."""

from motord.pipeline.checkpoint import Checkpoint
from motord.pipeline.offline import Analysis
from motord_drivers.machinery import Belt, Driven, Gear
from motord_drivers.simulator.simulation_config import SimulatedFault
from motord_models.features.spectral.tones import FAST_PARTS
from motord_models.training.population import TESTING, create_fully_described_motor, draw_fault
from tests.signals import THREE_CURRENTS, simulate_signal

DAYS, HEALTHY_DAYS, DAY_S = 30, 3, 30
FINAL_SEVERITY = {"stator_turn": 0.25, "rotor_bar": 3, "eccentricity": 0.9, "bearing": 1}
SIGNATURE_DAYS, GROWTH_DAYS, GROWTH_DB = 6, 7, 12


def iter_daily_verdicts(simulation_config, roles, days):
    """Yield each day's verdicts, restoring the previous day's checkpoint.

    Each item of `days` holds that day's overrides of `simulation_config`.
    """
    checkpoint = None
    for changes in days:
        analysis = Analysis(
            "motor",
            create_fully_described_motor(simulation_config),
            roles,
            simulation_config.rate_hz,
            checkpoint=checkpoint,
        )
        signal = simulate_signal(simulation_config.model_copy(update=changes), DAY_S + 1, roles)
        # Exclude the final verdict, which bypasses the on-delay and which a service never emits.
        yield [verdict for verdict in analysis.iter_verdicts([signal]) if verdict.offset_s <= DAY_S]
        checkpoint = Checkpoint.model_validate_json(
            analysis.pipeline.create_checkpoint().model_dump_json()
        )


def run_growth(fault_type, case_index):
    """Return the verdicts of each of `DAYS` days in which `fault_type` grows linearly.

    Every second case is on a VFD, and every third also has a constant background fault.
    """
    rng = TESTING.create_rng(3, list(FINAL_SEVERITY).index(fault_type), case_index)
    roles = (*THREE_CURRENTS, "vibration") if fault_type == "bearing" else THREE_CURRENTS
    supply = "drive" if case_index % 2 else "mains"
    simulation_config = TESTING.draw_motor(
        rng,
        fault_type == "bearing",
        supply=supply,
        stops=((0, 1),),
        rated_slip=rng.uniform(0.012, 0.06),
    )
    fault = draw_fault(rng, fault_type, FINAL_SEVERITY[fault_type])
    background_faults = [
        draw_fault(
            rng,
            "stator_turn" if fault_type == "rotor_bar" else "rotor_bar",
            0.3 if fault_type == "rotor_bar" else 1.2,
        )
    ]
    days = []
    for day in range(1, DAYS + 1):
        growth_fraction = (day - HEALTHY_DAYS) / (DAYS - HEALTHY_DAYS)
        faults = [fault.model_copy(update={"severity": growth_fraction * fault.severity})] * (
            growth_fraction > 0
        )
        days.append(
            {
                "faults": faults + background_faults * (case_index % 3 == 2),
                "load": rng.uniform(0.4, 0.9),
            }
        )
        days[-1] |= {"supply_hz": rng.uniform(30, 50)} if supply == "drive" else {}
    return list(iter_daily_verdicts(simulation_config, roles, days))


def summarise_growth(fault_type, case_index):
    """Return the first warning day, the first alarm day, and two flags, for a growing fault.

    The flags are whether the fault ever cleared, and whether it is active at the end.
    """
    days = run_growth(fault_type, case_index)
    levels = [
        (day, f.level)
        for day, verdicts in enumerate(days, 1)
        for v in verdicts
        for f in v.faults
        if f.type == fault_type
    ]
    warning_day, alarm_day = (
        next((day for day, day_level in levels if day_level == level), None)
        for level in ("warning", "alarm")
    )
    is_raised = [
        any(f.type == fault_type for f in verdict.faults)
        for verdicts in days
        for verdict in verdicts
    ]
    since_first_raise = is_raised[is_raised.index(True) :] if any(is_raised) else []
    return warning_day, alarm_day, not all(since_first_raise), is_raised[-1]


def run_peak_growth(case_index):
    """Simulate a machine at several operating points, with one peak growing 12 dB in a week.

    Returns the faults raised before the growth, those on the last day, and the peak's location.
    """
    rng = TESTING.create_rng(5, case_index)
    belt = Belt(
        motor_pulley_mm=150,
        driven_pulley_mm=rng.uniform(200, 450),
        length_mm=rng.uniform(1500, 3500),
    )
    driven, location = [
        (Driven(type="fan", blades=8, belt=belt), "belt"),
        (Driven(type="fan", blades=8, belt=belt), "driven_shaft"),
        (Driven(type="conveyor", gear=Gear(ratio=rng.uniform(3, 8), teeth=21)), "driven_shaft"),
        (Driven(type="pump", blades=5), "flow"),
        (Driven(type="conveyor", gear=Gear(ratio=rng.uniform(3, 8), teeth=21)), "gear"),
        (Driven(type="fan", blades=7), "blades"),
    ][case_index % 6]
    has_vibration = location in FAST_PARTS
    simulation_config = TESTING.draw_motor(
        rng,
        has_vibration,
        driven=driven,
        rated_slip=rng.uniform(0.012, 0.05),
        poles=int(rng.choice([2, 4, 4, 6])),
    )
    points = [{"load": rng.uniform(0.45, 0.9)} for _ in range(3)]
    for point in points if simulation_config.supply_type != "mains" else ():
        point["supply_hz"] = rng.uniform(32, 50)
    days = [dict(points[day % 3]) for day in range(SIGNATURE_DAYS + GROWTH_DAYS + 1)]
    days[SIGNATURE_DAYS - 1]["load"] = rng.uniform(0.3, 1)
    for age, day in enumerate(days[SIGNATURE_DAYS:], 1):
        gain = 10 ** (GROWTH_DB * min(age / GROWTH_DAYS, 1) / 20)
        # The simulator adds this to the machine's own 1 to 2 %, so the rise is 12 dB or more.
        severity = (gain - 1) * 0.02 * day["load"]
        day["faults"] = [
            SimulatedFault(type="load_oscillation", severity=severity, location=location)
        ]
    raised = [
        {(f.type, f.location) for v in verdicts for f in v.faults}
        for verdicts in iter_daily_verdicts(
            simulation_config, (*THREE_CURRENTS, *["vibration"] * has_vibration), days
        )
    ]
    return set().union(*raised[:SIGNATURE_DAYS]), raised[-1], location
