"""The shipped model and default limits on the public recordings."""

import csv
from dataclasses import dataclass
from functools import cache

from motord.pipeline.offline import Analysis
from motord_drivers.files import open_recording
from motord_models.bearings import Bearing
from motord_models.motor import Motor
from tests.recordings import DATA
from tests.signals import collect_fault_types, find_first_faulty_verdict

THREE_CURRENT_COLUMNS, ONE_CURRENT_COLUMNS = "time ia ib ic - - - - -", "time ia - - - - - - -"
MILL_COLUMNS = {"currents": "ia ib ic - - - -", "with voltages": "ia ib ic va vb vc -"}
PLANT_COLUMNS = {"currents": "ia ib ic - - -", "with voltages": "ia ib ic va vb vc"}
CWRU_BEARING = Bearing(balls=9, ball_dia=0.3126, pitch_dia=1.537)
BEARING_LOCATIONS = {"inner": "inner_race", "outer": "outer_race", "ball": "ball"}


def read_manifest(name):
    """Return the rows of the CSV manifest `name` under `DATA`, with each `path` resolved."""
    with (DATA / name).open() as file:
        return [row | {"path": (DATA / name).parent / row["path"]} for row in csv.DictReader(file)]


def _open_analysis(row, motor, channels=None, checkpoint=None):
    """Return an `Analysis` and the sample blocks for the recording in manifest `row`."""
    rate_hz = float(row["rate_hz"]) if row.get("rate_hz") else None
    channels = (channels or row["channels"]).split()
    recording = open_recording(row["path"], channels=channels, rate_hz=rate_hz)
    roles, blocks = recording.read_signals()
    return Analysis("motor", motor, roles, recording.rate_hz, checkpoint=checkpoint), blocks


def analyse_recording(row, motor, channels=None, checkpoint=None):
    """Return all verdicts for the recording in manifest `row`."""
    analysis, blocks = _open_analysis(row, motor, channels, checkpoint)
    return list(analysis.iter_verdicts(blocks))


@dataclass
class InterTurnScore:
    faulty: int = 0
    in_time: int = 0
    """Flagged within 0.5 s of the short's start, and not before it."""
    located: int = 0
    healthy: int = 0
    healthy_flagged: int = 0
    max_delay_s: float = 0


@cache
def score_inter_turn_shorts(baseline_shift):
    """Score detection and location on the inter-turn short recordings.

    The baseline is the healthy recording `baseline_shift` repetitions later; 0 means no baseline.
    """
    rows, motor, score = read_manifest("turn-faults/raw.csv"), Motor(poles=4), InterTurnScore()
    healthy = [row for row in rows if row["label"] == "healthy"]
    groups, checkpoints = [row["group"] for row in healthy], []
    for row in healthy:
        analysis, blocks = _open_analysis(row, motor)
        checkpoints.append(analysis.learn_baseline(blocks))
    for row in rows:
        baseline_index = (groups.index(row["group"]) + baseline_shift) % len(groups)
        verdicts = analyse_recording(
            row, motor, checkpoint=checkpoints[baseline_index] if baseline_shift else None
        )
        first = find_first_faulty_verdict(verdicts)
        if row["label"] == "healthy":
            score.healthy += 1
            score.healthy_flagged += first is not None
            continue
        score.faulty += 1
        if first is None or not collect_fault_types(verdicts) <= {"stator_turn", "unbalance"}:
            continue
        if 0 <= (delay_s := first.offset_s - float(row["start_s"])) <= 0.5:
            score.in_time += 1
            score.max_delay_s = max(score.max_delay_s, delay_s)
        detected = {(f.type, f.location) for verdict in verdicts for f in verdict.faults}
        score.located += detected == {("stator_turn", row["label"][0])}
    return score


@cache
def analyse_broken_bars(channels):
    """Return (row, verdicts) for each broken-bar recording, with the columns `channels`."""
    rows = read_manifest("broken-bars/manifest.csv")
    return [(row, analyse_recording(row, Motor(poles=4), channels)) for row in rows]


def summarize_recording(row, motor, channels=None):
    """Return the last verdict of the recording in `row`, and the set of raised fault types."""
    verdicts = analyse_recording(row, motor, channels)
    return verdicts[-1], collect_fault_types(verdicts)


@cache
def analyse_second_rotor():
    """Return (row, last verdict, raised fault types) for each second-rotor recording."""
    return [
        (row, *summarize_recording(row, Motor(poles=4)))
        for row in read_manifest("second-rotor/manifest.csv")
    ]


@cache
def analyse_large_motors():
    """Return (row, last verdict, raised fault types) for each large-motor recording."""
    rows = read_manifest("large-motors/manifest.csv")
    return [(row, *summarize_recording(row, Motor(poles=row["poles"]))) for row in rows]


@cache
def analyse_mill(channels):
    """Return the last verdict and the raised fault types of the mill recording."""
    row = {"path": DATA / "mill/cut.mat", "rate_hz": 8000}
    return summarize_recording(row, Motor(poles=4), channels)


@cache
def analyse_plant(channels):
    """Return (row, last verdict, raised fault types) for each recording of the plant dataset."""
    keys = "poles", "rated_hz", "rated_rpm", "rated_amps"
    return [
        (row, *summarize_recording(row, Motor(**{key: row[key] for key in keys}), channels))
        for row in read_manifest("plant/manifest.csv")
    ]


@dataclass
class BearingScore:
    faulty: int = 0
    flagged: int = 0
    located: int = 0
    wrong_location: int = 0
    false_negatives: int = 0
    healthy: int = 0
    healthy_passed: int = 0


@cache
def score_bearings(baseline=None):
    """Score the CWRU bearing recordings, with the healthy one of group `baseline` as reference."""
    rows, score, checkpoint = read_manifest("bearings/manifest.csv"), BearingScore(), None
    for row in rows:
        if (row["label"], row["group"]) == ("healthy", baseline):
            analysis, blocks = _open_analysis(row, Motor(rpm=row["rpm"], bearing=CWRU_BEARING))
            checkpoint = analysis.learn_baseline(blocks)
    for row in rows:
        verdicts = analyse_recording(
            row, Motor(rpm=row["rpm"], bearing=CWRU_BEARING), checkpoint=checkpoint
        )
        locations = {fault.location for verdict in verdicts for fault in verdict.faults}
        expected_location = BEARING_LOCATIONS.get(row["label"].split("_")[0])
        score.wrong_location += bool(locations - {expected_location, None})
        if expected_location is None:
            score.healthy += 1
            score.healthy_passed += not locations and verdicts[-1].condition == "healthy"
        else:
            score.faulty += 1
            score.flagged += bool(verdicts[-1].faults)
            score.located += [f.location for f in verdicts[-1].faults] == [expected_location]
            score.false_negatives += (
                verdicts[-1].condition == "healthy" and "bearing" not in verdicts[-1].not_assessed
            )
    return score
