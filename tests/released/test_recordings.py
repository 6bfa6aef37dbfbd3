"""Recordings and captures on users' disks must open in every later release."""

import json
import struct
from pathlib import Path

import numpy as np

from motord.pipeline.capture import CaptureContext
from motord_drivers.files import open_recording

CAPTURE = Path(__file__).parent / "captures" / "format-1.motord"


def test_open_recording_reads_format_1(tmp_path):
    header = (
        b'{"motord_recording": 1, "rate_hz": 1000.0, "label": "healthy", "channels": '
        b'[{"name": "ia", "unit": "A"}, {"name": "flux", "unit": "V"}]}\n'
    )
    (path := tmp_path / "old.motord").write_bytes(header + struct.pack("<4f", 1, 2, 3, 4))
    recording = open_recording(path)
    assert (recording.rate_hz, recording.roles, recording.capture) == (1000, ("ia", "flux"), None)
    assert np.hstack(list(recording.iter_blocks())).tolist() == [[1, 3], [2, 4]]


def test_format_1_capture_retains_motor_baseline_and_fault(motord):
    context = CaptureContext.from_header(open_recording(CAPTURE).capture)
    assert (context.motor.description, context.motor.rated_amps) == ("Sump pump", 1.9)
    assert context.memory.baseline.to_baseline().list_bins_with("ratio_real")
    last_verdict = json.loads(motord("analyze", CAPTURE, "--json").stdout.splitlines()[-1])
    assert (last_verdict["motor"], last_verdict["faults"][0]["type"]) == ("pump", "stator_turn")
