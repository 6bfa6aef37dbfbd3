"""The config and signals of the e8704f4 fixtures, and the queries whose results they record.

The generator runs these queries on the released code and the tests run them on the present code,
so this module must use public interfaces only. A change to a signal invalidates the fixtures.
"""

import json
import tarfile
from contextlib import contextmanager
from datetime import datetime
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from tests.broker import Broker, Subscriber
from tests.daemon.daemon_process import DaemonProcess
from tests.released.signals import (
    CLASSES,
    CURRENTS,
    RATE_HZ,
    VIBRATION_RATE_HZ,
    VOLTAGES,
    generate_motor_signal,
)

FIXTURE_DIRECTORY = Path(__file__).with_name("e8704f4")
GENERATION_TIME, REOPEN_TIME = "2027-01-01T00:00Z", "2027-01-01T01:00Z"
SAMPLE_RATES_HZ = {"rig": RATE_HZ, "accelerometer": VIBRATION_RATE_HZ}

# By motor, in the channel order of source `rig`: roles, healthy signal, and what its fault adds.
MOTOR_SIGNALS = {
    # An acknowledged inter-turn short.
    "pump": ((*CURRENTS, *VOLTAGES), {}, {"negative": 0.15, "third": 0.03}),
    # A shelved alarm on a spectral peak.
    "fan": (CURRENTS, {}, {"modulation": 0.05}),
    # An accepted peak of the load.
    "conveyor": (CURRENTS, {}, {"modulation": 0.05}),
    # A learned peak of the load, and an accepted indicator level.
    "mixer": (CURRENTS, {"modulation": 0.05}, {"shaft_line": 0.1}),
    # A supply dip, a stop, a start and a second stop; then out of service.
    "hoist": ((*CURRENTS, *VOLTAGES), {}, {}),
    # A changed nameplate, and an alarm that has no checkpoint.
    "blower": (CURRENTS, {}, {}),
}
MOTORS = (*MOTOR_SIGNALS, "spindle")
NAMEPLATE = {"poles": 4, "rated_hz": 50, "rated_rpm": 1430, "rated_amps": 2.1}
MOTOR_DETAILS = {
    "pump": {
        "description": "Sump pump",
        "rated_volts": 400,
        "rated_kw": 0.75,
        "service_factor": 1.15,
        "supply": "mains",
        "rotor_bars": 28,
        "bearing": "6205",
        "bearings": {
            "drive_end": {"balls": 9, "ball_dia": 7.94, "pitch_dia": 39.04},
            "other_end": {"bpfo": 3.05, "bpfi": 4.95, "bsf": 1.99},
        },
        "max_start_s": 15,
        "min_load": 0.1,
        "limits": {"negative_sequence_change": {"warning": 0.03, "alarm": 0.06}},
    },
    "fan": {
        "rpm": 1440,
        "off": ["underload"],
        "driven": {
            "type": "fan",
            "blades": 6,
            "belt": {"motor_pulley_mm": 100, "driven_pulley_mm": 200, "length_mm": 4435},
            "gear": {"ratio": 2, "teeth": 17},
        },
    },
}

# The training classes, and a signal outside the feature ranges that the models store.
MODEL_INPUTS = CLASSES | {"out_of_range": {"supply_hz": 33.0, "negative": 0.2, "sidebands": 0.05}}

QUERIES = {
    "baseline": ("baseline",),
    "signature": ("baseline", "--signature"),
    "alarms": ("alarms",),
    "alarm_log": ("alarms", "log"),
    "events": ("events",),
}
# By motor, an indicator whose value or limits depend on stored state once the motor runs again.
RESUMED_INDICATORS = {
    "pump": "negative_sequence_change",
    "conveyor": "line_rise",
    "mixer": "shaft_line",
    "spindle": "vibration_rise",
}


def create_config(port, sources):
    motors, first_channel = {}, 0
    for name, (roles, _, _) in MOTOR_SIGNALS.items():
        channels = {
            role: {"source": "rig", "channel": first_channel + index}
            for index, role in enumerate(roles)
        }
        motors[name] = NAMEPLATE | MOTOR_DETAILS.get(name, {}) | channels
        first_channel += len(roles)
    vibration = {"source": "accelerometer", "channel": 0}
    motors["spindle"] = {"rpm": 1440, "bearing": "6205", "vibration": vibration}
    return {
        "node": "n",
        "state_dir": "state",
        "mqtt": {"port": port, "backlog_per_s": 100_000},
        "sparkplug": {},
        "web": {"enabled": False},
        "sources": sources,
        "motors": motors,
    }


def create_motor_signal(motor, duration_s, *, is_faulty=False, **overrides):
    roles, healthy, fault = MOTOR_SIGNALS[motor]
    parameters = healthy | (fault if is_faulty else {}) | overrides
    return generate_motor_signal(roles, duration_s, seed=MOTORS.index(motor), **parameters)


def create_source_signals(duration_s, *, is_faulty=False, **overrides):
    rig = [
        create_motor_signal(motor, duration_s, is_faulty=is_faulty, **overrides)
        for motor in MOTOR_SIGNALS
    ]
    vibration = generate_motor_signal(("vibration",), duration_s, VIBRATION_RATE_HZ, **overrides)
    return {"rig": np.vstack(rig), "accelerometer": vibration}


def extract_state(directory):
    with tarfile.open(FIXTURE_DIRECTORY / "state.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory / "state"


def create_replay_sources(directory, source_signals):
    sources = {}
    for name, signal in source_signals.items():
        np.save(path := directory / f"{name}.npy", signal.T)
        rate_hz = SAMPLE_RATES_HZ[name]
        sources[name] = {"type": "replay", "path": path, "rate_hz": rate_hz, "loop": True}
    return sources


@contextmanager
def run_service(directory, source_signals=None):
    """Run on `directory`/state. By default the motors are stopped, so the state stays constant."""
    source_signals = source_signals or create_source_signals(1, damage="stopped")
    sources = create_replay_sources(directory, source_signals)
    with Broker(directory) as broker, Subscriber(broker.port) as subscriber:
        config, environment = create_config(broker.port, sources), {"CLOCK_START": REOPEN_TIME}
        with DaemonProcess(
            directory, config, module="tests.released.set_clock", env=environment
        ) as service:
            yield service, subscriber


def query_json(run_cli, *arguments):
    """Return the JSON value of each output line. `run_cli` returns click's result."""
    result = run_cli(*arguments, "--json")
    assert result.stdout, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


def is_stored(message):
    return datetime.fromisoformat(message["time"]) < datetime.fromisoformat(REOPEN_TIME)


def wait_for_new_verdict(subscriber, motor, predicate=lambda verdict: True):
    return subscriber.wait_for_payload(
        f"motord/n/{motor}/verdict", lambda verdict: not is_stored(verdict) and predicate(verdict)
    )


def measure_resumed_verdicts(directory):
    """Restart with every fault present. Return the first verdict with each resumed indicator."""
    source_signals = create_source_signals(10, is_faulty=True)
    source_signals["accelerometer"] *= 1.5
    extract_state(directory)
    with run_service(directory, source_signals) as (_, subscriber):
        return {
            motor: wait_for_new_verdict(
                subscriber,
                motor,
                lambda verdict, name=name: (
                    verdict["offset_s"] >= 3 and name in verdict["indicators"]
                ),
            )
            for motor, name in RESUMED_INDICATORS.items()
        }


def decode_protobuf(payload):
    """Return (field number, value) pairs, without motord's own Sparkplug schema."""
    return [(f.field_number, f.data) for f in UnknownFieldSet(Empty.FromString(payload))]


def get_sparkplug_history(subscriber, motor):
    """Return each change of the replayed `condition` metric as [timestamp in ms, value]."""
    metrics_field, name_field, timestamp_field, historical_field, string_field = 2, 1, 3, 5, 15
    reopen_ms = datetime.fromisoformat(REOPEN_TIME).timestamp() * 1000
    metrics = [
        dict(decode_protobuf(value))
        for message in subscriber.get_messages(f"spBv1.0/motord/DDATA/n/{motor}")
        for number, value in decode_protobuf(message.payload)
        if number == metrics_field
    ]
    conditions = [
        [metric[timestamp_field], metric[string_field].decode()]
        for metric in metrics
        if metric.get(historical_field)
        and metric[name_field] == b"condition"
        and metric[timestamp_field] < reopen_ms
    ]
    # How often the replay repeats an unchanged value depends on timing.
    return [next(group) for _, group in groupby(conditions, key=itemgetter(1))]


def write_model_input(directory, label, seed):
    """Write a recording of format 1 without motord's own writer."""
    channels = [{"name": role, "unit": "A"} for role in CURRENTS]
    header = {"motord_recording": 1, "rate_hz": RATE_HZ, "label": None, "channels": channels}
    samples = generate_motor_signal(CURRENTS, 6, seed=seed, **MODEL_INPUTS[label]).T.astype("<f4")
    path = directory / f"{label}{seed}.motord"
    path.write_bytes(json.dumps(header).encode() + b"\n" + samples.tobytes())
    return path


def write_training_manifest(directory):
    rows = [
        f"{write_model_input(directory, label, seed).name},{label},{seed},1440"
        for label in CLASSES
        for seed in (1, 2, 3)
    ]
    (path := directory / "manifest.csv").write_text("\n".join(["path,label,group,rpm", *rows]))
    return path
