"""Full-disk scenarios on a small tmpfs. They must run in a private mount namespace."""

import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from motord.store import database
from tests.daemon.store.store_harness import StoreHarness

DISK_BYTES = 2_000_000


def fill_disk(mount_point):
    with suppress(OSError), (mount_point / "other").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))


def check_backlog_respects_reserve_and_releases_space(mount_point):
    harness = StoreHarness(mount_point / "state")
    harness.raise_alarm()
    harness.produce_verdicts(20_000, per_commit=200)
    assert harness.store.problem is None
    assert harness.store.outbox.size_bytes > DISK_BYTES / 3
    harness.store.run_maintenance()
    harness.deliver_messages()
    harness.store.run_maintenance()
    assert next(iter(harness.produced_payloads)) in harness.delivered_payloads, (
        "the alarm change must not be dropped"
    )
    assert harness.undelivered_count == harness.store.outbox.dropped_verdict_count > 0
    assert shutil.disk_usage(mount_point).used < DISK_BYTES / 4
    return harness


def check_full_disk_accepts_writes_after_backlog_drains(mount_point):
    harness = StoreHarness(mount_point / "state")
    harness.raise_alarm()
    harness.produce_verdicts(4000, per_commit=200)
    fill_disk(mount_point)
    while not harness.store.problem:
        harness.produce_verdicts(100, routine=False, per_commit=10)
    harness.deliver_messages()
    harness.produce_verdicts()
    assert harness.store.problem is None
    harness.deliver_messages()
    assert harness.undelivered_count == harness.store.outbox.dropped_verdict_count
    harness.store.close()
    harness.open_store()
    assert (harness.store.problem, harness.store.load_alarm_states("m")) == (None, harness.alarms)
    assert [event.fault for event in harness.store.read_alarm_events("m", 10)] == ["fault-0"]
    return harness


def check_alarm_raised_on_full_disk_survives_restart(mount_point):
    harness = StoreHarness(mount_point / "state")
    harness.store.close()
    fill_disk(mount_point)
    harness.open_store()
    harness.produce_verdicts(3)
    harness.raise_alarm()
    assert "full" in harness.store.problem or "I/O" in harness.store.problem
    harness.store._database.close()
    fill_disk(mount_point)
    harness.open_store()
    assert harness.store.load_alarm_states("m") == harness.alarms
    assert [event.fault for event in harness.store.read_alarm_events("m", 10)] == ["fault-0"]
    harness.produce_verdicts()
    (mount_point / "other").unlink()
    harness.deliver_messages()
    assert [seq for _, seq in harness.delivered_payloads] == [4, 5]
    assert (harness.store.problem, harness.store.outbox.dropped_verdict_count) == (None, 3)
    assert len(harness.store.read_alarm_events("m", 10)) == 1
    return harness


SCENARIOS = (
    check_backlog_respects_reserve_and_releases_space,
    check_full_disk_accepts_writes_after_backlog_drains,
    check_alarm_raised_on_full_disk_survives_restart,
)

if __name__ == "__main__":
    database.RETRY_S = 0
    for scenario in SCENARIOS:
        (scenario_directory := Path(sys.argv[1], scenario.__name__)).mkdir()
        options = f"size={DISK_BYTES}"
        subprocess.run(
            ["mount", "-t", "tmpfs", "-o", options, "none", scenario_directory], check=True
        )
        scenario(scenario_directory).store.close()
