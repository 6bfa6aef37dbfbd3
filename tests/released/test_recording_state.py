"""The state records of a `directory` source, as they are stored."""

from pathlib import Path

from motord.service.recordings.ledger import ProcessedFileLedger, load_result
from motord.store.state import StateTable


def test_stored_result_and_processed_file_open(tmp_path):
    state = StateTable(tmp_path)
    result_json = Path(__file__).with_name("recording_result.json").read_text()
    state.merge_rows(
        [("recording result", "pump", result_json), ("processed file", "rig/a.cfg", '"9@1 ab"')]
    )
    result = load_result(state, "pump")
    assert (result.name, result.verdict.time) == ("a.motord", "2023-11-14T22:13:20.000Z")
    assert [fault.type for fault in result.verdict.faults] == ["phase_loss"]
    assert ProcessedFileLedger(state, "rig").fingerprints == {"a.cfg": "9@1 ab"}
