"""A stored checkpoint with spreads, wideband spectra and the direction of an accepted short."""

import gzip
import json
from pathlib import Path

from motord.pipeline.checkpoint import Checkpoint
from tests.released.test_state import strip_added_keys

STORED = gzip.decompress(Path(__file__).with_name("checkpoint.json.gz").read_bytes())


def test_baseline_opens_whole():
    baseline = Checkpoint.model_validate_json(STORED).baseline.to_baseline()
    assert baseline.spectra
    assert baseline.accepted_sequence
    saved = json.loads(Checkpoint.from_state({}, baseline, None).model_dump_json())["baseline"]
    expected = json.loads(STORED)["baseline"]
    assert strip_added_keys(saved, expected) == expected
