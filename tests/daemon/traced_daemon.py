"""`motord` that traces committed verdicts and active alarms to stderr, for the chaos scenario."""

import json
import runpy
import sys

from motord.outputs.mqtt import sender
from motord.service.recorder import Recorder

TRACE_PREFIX = "trace "


def write_trace(record_type, value):
    sys.stderr.write(f"{TRACE_PREFIX}{json.dumps([record_type, value])}\n")


def get_active_alarms(recorder):
    """Return `raised_at` of each active alarm, by motor and fault type."""
    return {
        motor: {
            fault: state.raised_at for fault, state in record.alarms.states.items() if state.active
        }
        for motor, record in recorder.records.items()
    }


def commit_with_trace(recorder, original_commit=Recorder.commit):
    """Wrap `Recorder.commit`: trace the active alarms before it, and the verdict keys after it."""
    write_trace("committing", get_active_alarms(recorder))
    verdicts, statuses = original_commit(recorder)
    write_trace("committed", [(verdict.motor, verdict.stream, verdict.seq) for verdict in verdicts])
    return verdicts, statuses


def set_motors_with_trace(recorder, *arguments, original_set_motors=Recorder.set_motors):
    """Wrap `Recorder.set_motors`: trace the active alarms that were loaded at startup."""
    is_start = not recorder.records
    original_set_motors(recorder, *arguments)
    if is_start:
        write_trace("loaded", get_active_alarms(recorder))


if __name__ == "__main__":
    Recorder.commit, Recorder.set_motors = commit_with_trace, set_motors_with_trace
    # Shorten the timeouts, because an injected fault lasts only a second or two.
    sender.ACK_TIMEOUT_S = sender.ECHO_TIMEOUT_S = sender.MIN_RETRY_DELAY_S = 1.0
    runpy.run_module("tests.daemon.stepped_clock", run_name="__main__")
