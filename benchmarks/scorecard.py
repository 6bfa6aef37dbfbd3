"""Measures accuracy and writes docs/accuracy.md: `make scorecard`."""

from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from statistics import median

from motord_drivers.simulator.simulation_config import SEVERITIES
from tests.scenarios import degradation, faults, growth, hard_cases, healthy_fleet, real
from tools.manual.pages import format_table, run_benchmarks

OUTCOMES = ("right", "not assessed", "unnamed", "called healthy", "wrong")
OUTCOME_HEADINGS = ("correct", "not assessed", "unnamed", "reported healthy", "incorrect")
SEVERITY_UNITS = {
    "stator_turn": "increase in the shorted fraction of a phase's turns",
    "unbalance": "voltage unbalance",
    "phase_loss": "open line",
    "rotor_bar": "bars",
    "eccentricity": "fraction of the air gap",
    "bearing": "1 is an audible spall",
    "load_oscillation": "new torque oscillation, as a fraction of rated torque",
    "overload": "torque beyond rated",
    "stall": "locked rotor",
    "underload": "fraction of the load lost",
    "supply_voltage": "sag",
}
FIRST_SEED = 10_000
"""Seeds below this, and below ten times it for healthy motors, were used in development."""


def map_parallel(pool, function, arguments):
    """Return `function` applied to each tuple in `arguments`, computed in the process `pool`."""
    return list(pool.map(function, *zip(*arguments, strict=True), chunksize=2))


def build_recordings_section(_):
    """Score the public recordings, and return the Markdown section."""
    shorts = {
        "None": real.score_inter_turn_shorts(0),
        "Next repetition": real.score_inter_turn_shorts(1),
        "The one after": real.score_inter_turn_shorts(2),
    }
    short_rows = [
        (name, f"{s.in_time} of {s.faulty}", f"{s.max_delay_s:.2f} s", f"{s.located} of {s.faulty}",
         f"{s.healthy_flagged} of {s.healthy}")
        for name, s in shorts.items()
    ]  # fmt: skip

    def format_finding(verdict):
        """Return the faults in `verdict` as a table cell, or else the rotor's assessment status."""
        descriptions = [f"`{f.type}` {f.level}, {f.severity:.1f}" for f in verdict.faults]
        return "; ".join(descriptions) or (
            "not assessed" if "rotor_bar" in verdict.not_assessed else "healthy"
        )

    rotor_rows = [
        (row["label"].replace("_", " "), row["group"], format_finding(three[-1]), format_finding(one[-1]),
         f"{three[-1].measurements.speed_rpm - float(row['rpm']):+.1f} rpm")
        for (row, three), (_, one) in zip(real.analyse_broken_bars(real.THREE_CURRENT_COLUMNS), real.analyse_broken_bars(real.ONE_CURRENT_COLUMNS), strict=True)
    ]  # fmt: skip

    def build_dataset_row(name, results):
        """Return a table row of rotor faults detected, false positives and healthy rotors assessed."""
        healthy = [(last, raised) for row, last, raised in results if row["label"] == "healthy"]
        faulty = [raised for row, _, raised in results if row["label"] != "healthy"]
        assessed_count = sum("rotor_bar" not in last.not_assessed for last, _ in healthy)
        return (name, f"{faulty.count({'rotor_bar'})} of {len(faulty)}",
                f"{sum(bool(raised) for _, raised in healthy)} of {len(healthy)}", f"{assessed_count} of {len(healthy)}")  # fmt: skip

    set_rows = [
        build_dataset_row(
            "A second real rotor, 0 to 4 bars (Treml et al., labelled by file name)",
            real.analyse_second_rotor(),
        )
    ]
    set_rows += [build_dataset_row(f"A real mill in operation (wjcotta), {name}", [({"label": "healthy"}, *real.analyse_mill(channels))])
                 for name, channels in real.MILL_COLUMNS.items()]  # fmt: skip
    set_rows.append(
        build_dataset_row(
            "Large motors, 6 s each, **simulated** by a third party", real.analyse_large_motors()
        )
    )

    def format_plant_cell(row, last, raised):
        """Return the fault types in `raised` as a table cell, or `not assessed` or `nothing`."""
        if not raised and row["label"] in last.not_assessed:
            return "not assessed"
        return ", ".join(f"`{fault_type}`" for fault_type in sorted(raised)) or "nothing"

    plant_rows = [
        (
            results[0][0]["path"].stem.replace("_", " "),
            *(format_plant_cell(*result) for result in results),
        )
        for results in zip(*map(real.analyse_plant, real.PLANT_COLUMNS.values()), strict=True)
    ]
    bearing_rows = [
        (name, f"{b.flagged} of {b.faulty}", b.located, b.wrong_location, b.false_negatives, f"{b.healthy_passed} of {b.healthy}")
        for name, b in (("None", real.score_bearings()), ("Healthy, no load", real.score_bearings("0hp")), ("Healthy, 2 hp", real.score_bearings("2hp")))
    ]  # fmt: skip
    return f"""## Recordings

The shipped model was not trained on these recordings. However, **the default limits and the
simulator's fault levels were fitted to every data set here**, so this is not an independent test.
The real motors are all small.

### Shorted turns

ITSC (Cardenas-Cornejo, Ibarra-Manzano et al., Measurement 222, 2023): stator inter-turn shorts
of 10 to 40 % of the turns, at no load, with three currents sampled at 1 kHz. The onset of each short
was estimated by a script.

{format_table(("Baseline", "Flagged within 0.5 s", "Slowest", "`stator_turn`, right phase", "Healthy flagged"), short_rows)}

Without a baseline, a short that is present from the first sample gives `unknown` until it is removed.

### Broken bars

LIAS (Boushaba et al., Sensors 22, 2022): broken rotor bars, analysed with only the pole count.
The number after each level is the reported severity.

{format_table(("Rotor", "Load", "Three currents", "`ia` alone", "Speed error against the encoder (1 rpm resolution)"), rotor_rows)}

{format_table(("Other data sets, with only the pole count", "`rotor_bar` alone", "Healthy files flagged", "Healthy rotors assessed"), set_rows)}

### Plant machines, simulated by a second model

Each recording is one minute long, and is analysed with the nameplate data. The model that generated
them was written independently of motord's simulator.

{format_table(("Machine", *real.PLANT_COLUMNS), plant_rows)}

### Bearings

Case Western Reserve University Bearing Data Center: vibration only, analysed with the running
speed and the bearing geometry.

{format_table(("Baseline", "Defects flagged", "Located", "Wrong location", "Reported healthy", "Healthy files not flagged"), bearing_rows)}
"""  # fmt: skip


def build_false_alarm_section(pool, motor_count=800, seconds=900):
    """Count false alarms on simulated healthy motors, and return the Markdown section."""
    seeds = range(10 * FIRST_SEED, 10 * FIRST_SEED + motor_count)
    runs = map_parallel(pool, healthy_fleet.run_healthy_case, [(seed, seconds) for seed in seeds])
    raised = [(seed, *event) for seed, run in zip(seeds, runs, strict=True) for event in run.raised]
    for event in raised:
        print("false positive:", *event)
    levels = Counter(fault.level for *_, fault in raised)
    fault_summary = ", ".join(
        f"{count} `{fault_type}`"
        for fault_type, count in Counter(f.type for *_, f in raised).most_common()
    )
    assessed_fraction = sum(run.assessed_s for run in runs) / (motor_count * seconds)
    loaded = [run for run in runs if run.is_loaded]
    rotor_assessed_fraction = sum(run.rotor_assessed_s > seconds / 3 for run in loaded) / len(
        loaded
    )
    header = (
        "Motor-hours",
        "Alarms",
        "Warnings",
        "Time assessed",
        "Rotor assessed for at least a third of the time",
    )
    return f"""## Simulated: false alarms

In every simulated section, the machines have different seeds and sample rates from the training
data, and sizes, speeds and noise levels beyond its ranges. The same simulator generated the training
and test data, so these figures show consistency, not field accuracy.

{motor_count} healthy machines with 0.5 to 6.5 % slip run for {seconds // 60} minutes each. They cover every supply type,
starting method and load in [the simulator](simulator.md), with voltage dips, step changes in unbalance
and up to 2 % sensor gain error. A third are configured with only the pole count, a third with the
nameplate, and a third with the full motor description. Sensor sets range from flux only to currents
with voltages.

{format_table(header, [(f"{motor_count * seconds / 3600:.0f}", levels["alarm"], levels["warning"], f"{assessed_fraction:.0%}", f"{rotor_assessed_fraction:.1%} of the {len(loaded)} at {healthy_fleet.MIN_MEAN_LOAD:.0%} load or more")])}

{f"False positives by fault type: {fault_summary}." if fault_summary else ""}
"""


def build_detection_section(pool, trials=36):
    """Score simulated faults for each sensor set, and return the Markdown section."""
    results = {
        case: map_parallel(
            pool, faults.run_with_and_without_cnn, [(*case, FIRST_SEED + n) for n in range(trials)]
        )
        for case in faults.SENSOR_FAULT_PAIRS
    }
    with_cnn, without_cnn = (
        Counter(pair[index] for runs in results.values() for pair in runs) for index in (0, 1)
    )

    def format_cell(sensors, fault_type):
        """Return the minimum severity and the count of correct trials, as a table cell."""
        if (sensors, fault_type) not in results:
            return "not detectable"
        correct_count = sum(pair[0] == "right" for pair in results[sensors, fault_type])
        return f"{faults.MIN_SEVERITIES[sensors][fault_type]:g}: {correct_count}"

    rows = [
        (
            f"`{fault_type}` ({SEVERITY_UNITS[fault_type]})",
            *(format_cell(sensors, fault_type) for sensors in faults.MIN_SEVERITIES),
        )
        for fault_type in SEVERITIES
    ]
    method_rows = [
        (name, *(counts[outcome] for outcome in OUTCOMES))
        for name, counts in (("Detectors and CNN", with_cnn), ("Detectors alone", without_cnn))
    ]
    pairs = [
        (
            f"`{a}` and `{b}`",
            map_parallel(
                pool, faults.run_fault_pair, [(a, b, FIRST_SEED + n) for n in range(20)]
            ).count("right"),
        )
        for a, b in faults.PAIRS
    ]
    return f"""## Simulated: faults found and named

**{with_cnn["right"] / with_cnn.total():.1%}** of {with_cnn.total()} faults on such machines were identified within two minutes, with no other
fault reported. Without the CNN, a fault type that a detector finds ambiguous remains not assessed.
"Unnamed" is a fault that was ruled out while the motor was `unknown` or had an `anomaly`.

{format_table(("Method", *OUTCOME_HEADINGS), method_rows)}

Each cell below gives the minimum severity that motord claims to detect, then how many of {trials} trials
were correct. A trial has a severity from that minimum to at most three times it, and is configured with
the nameplate or the full motor description. These cases are excluded because
[the sensors cannot detect them](verdicts.md#what-motord-cannot-see): eccentricity under vector control
or with a direct-coupled reciprocating load, and an inter-turn short under vector control from currents
alone. Supply faults, single-phasing and locked rotor are tested on mains-fed motors only.

{format_table(("Fault (severity)", *faults.MIN_SEVERITIES), rows)}

From current alone, motord reports a severe bearing defect if it detects one, but never rules one out.

{format_table(("Two faults at once", "Both correct, of 20"), pairs)}
"""


def build_growth_section(pool):
    """Score faults that grow over a simulated month, and return the Markdown section."""
    rows, trials = [], {"stator_turn": 40, "rotor_bar": 26, "eccentricity": 26, "bearing": 8}
    for fault_type, count in trials.items():
        runs = map_parallel(
            pool, growth.summarise_growth, [(fault_type, FIRST_SEED + n) for n in range(count)]
        )
        lead_times = [alarm - warn for warn, alarm, *_ in runs if warn and alarm and warn < alarm]
        cleared_count, identified_count = (sum(run[index] for run in runs) for index in (2, 3))
        rows.append(
            (
                f"`{fault_type}`",
                count,
                len(lead_times),
                f"{median(lead_times):g}",
                cleared_count,
                identified_count,
            )
        )
    header = (
        "Fault",
        "Machines",
        "Warned, then alarmed",
        "Median days from warning to alarm",
        "Ever cleared again",
        "Identified on day 30",
    )
    return f"""## Simulated: a fault that grows for a month

Each simulated day is a service restart, a motor start and {growth.DAY_S} s at a new load. Half of the
machines are on VFDs, at a new speed each day, and a third also have a second, constant fault.

{format_table(header, rows)}
"""


def build_signature_section(pool, machine_count=300):
    """Score growing spectral components of driven machines, and return the Markdown section."""
    runs = map_parallel(
        pool, growth.run_peak_growth, [(FIRST_SEED + n,) for n in range(machine_count)]
    )
    correct_count = sum(
        raised_after == {("load_oscillation", location)} for _, raised_after, location in runs
    )
    return f"""## Simulated: a load's line that grows

Belt fans, geared conveyors and pumps run at three operating points (speed and load), and once at a fourth, for
{growth.SIGNATURE_DAYS} simulated days. Then one spectral component (belt frequency, driven-shaft frequency, pump
turbulence, gear mesh or blade pass) grows by {growth.GROWTH_DB} dB or more in a week. The last two cases have a
vibration sensor, because inertia filters those frequencies out of the current.

{format_table(("Machines", "Fault raised before the growth", "Raised at the correct location, with no other fault"), [(machine_count, sum(bool(raised_before) for raised_before, *_ in runs), correct_count)])}
"""


def build_degradation_section(pool, trials=10):
    """Score signals degraded by noise, clipping and other limits, and return the Markdown section."""
    rows = []
    for degradation_type, levels in degradation.LEVELS.items():
        for level in levels:
            arguments = product([degradation_type], [level], degradation.CASES, range(trials))
            counts = Counter(map_parallel(pool, degradation.run_degraded_case, arguments))
            rows.append(
                (f"{degradation_type} {level:g}", *(counts[outcome] for outcome in OUTCOMES))
            )
    return f"""## Simulated: where it stops working

The signal is three currents of a mains-fed motor at half to full load. Each row has {trials} motors in each
of four conditions: healthy, a 10 % inter-turn short, two broken rotor bars and 60 % eccentricity. Noise
is its RMS divided by the rated peak current. The clipping level is a fraction of the healthy peak. The
ADC range is ±3 times the rated peak. "Not assessed" includes `unknown`, and a short
reported as `unbalance` with `stator_turn` listed under `not_assessed`.

{format_table(("Signal", *OUTCOME_HEADINGS), rows)}
"""


def build_edge_case_section(pool, trials=20):
    """Score the synthetic edge cases, and return the Markdown section."""
    rows = [
        (
            name,
            expected,
            sum(map_parallel(pool, hard_cases.run_case, [(name, n) for n in range(trials)])),
        )
        for name, (_, expected, *_) in hard_cases.CASES.items()
    ]
    return f"""## Synthetic: cases that trip other tools

Each case is 10 s of synthetic sinusoids, analysed with only the pole count. Where a single current is
sufficient for the diagnosis, it must give the same result.

{format_table(("Case", "Expected result", f"Correct, of {trials}"), rows)}
"""


SECTIONS = {
    "real": build_recordings_section,
    "healthy": build_false_alarm_section,
    "faults": build_detection_section,
    "growth": build_growth_section,
    "signature": build_signature_section,
    "degradation": build_degradation_section,
    "hard": build_edge_case_section,
}


INTRODUCTION = """# Accuracy

`make scorecard` writes this page in about half an hour, with the shipped model and default limits.
[Time to limit](#time-to-limit) is written by a separate command.
"""

if __name__ == "__main__":
    with ProcessPoolExecutor() as workers:
        run_benchmarks("accuracy.md", INTRODUCTION, SECTIONS, workers)
