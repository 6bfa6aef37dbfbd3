"""Injects random faults into a real daemon, its disk and Mosquitto, then checks the delivery."""

import json
import random
import shutil
import signal
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import closing, contextmanager

from motord.service.ipc import send_request
from motord_drivers.files import write_recording
from tests.broker import Broker, Subscriber, TcpProxy, drop_pubacks, wait_until
from tests.daemon.daemon_process import DaemonProcess, create_config_table, create_motor_table
from tests.daemon.in_process_service import generate_currents
from tests.daemon.store import corruption
from tests.daemon.store.small_disk import fill_disk
from tests.daemon.traced_daemon import TRACE_PREFIX

MOTORS = [f"motor-{number}" for number in range(5)]
# With only these fault types, no verdict may be lost.
OUTAGES = (
    *("killed", "broker_stopped", "broker_frozen", "broker_restarted"),
    *("connection_cut", "disk_read_only", "clock_stepped", "source_lost"),
)
ALL_FAULT_TYPES = (
    *OUTAGES,
    *("disk_full", "broker_limited", "acks_withheld", "reloaded", "backup_restored"),
    *["file_damaged"] * 4,
)
# Every verdict must be truncated to fit these sizes. One that cannot fit would be skipped.
BROKER_LIMITS = (
    *("max_inflight_messages 2", "max_packet_size 1300", "message_size_limit 1300"),
    *("retain_available false", "max_qos 0"),
)


def iter_shuffled(items, rng):
    """Yield `items` forever, reshuffled on each pass, so that a short run covers them all."""
    while True:
        yield from rng.sample(items, len(items))


class FaultInjector:
    """Each fault method is a generator that injects its fault, yields, and then recovers."""

    def __init__(self, broker, proxy, daemon, table, seed):
        self.broker, self.proxy, self.daemon, self.table = broker, proxy, daemon, table
        self.random = random.Random(seed)
        self.fault_counts, self.damaged_files = Counter(), Counter()
        self._files = iter_shuffled(
            [*corruption.FILES, "state.db", "state.db-wal", "a capture"], self.random
        )
        self._limits = iter_shuffled(BROKER_LIMITS, self.random)

    def inject_faults(self, count, fault_types):
        """Inject `count` faults from `fault_types` with random durations, some overlapping."""
        shuffled_types = iter_shuffled(fault_types, self.random)
        while self.fault_counts.total() < count:
            with self._open_fault_context(fault_type := next(shuffled_types)):
                time.sleep(self.random.choice([0.3, 1.2, 1.2, 2.5]))
                # A replay whose file is missing at the start is a bad config, not a lost source.
                can_overlap = fault_type not in ("killed", "source_lost", "file_damaged")
                if can_overlap and self.random.random() < 0.3 and self.fault_counts.total() < count:
                    # While the broker is unavailable, corruption can destroy a backlog.
                    is_backlog = fault_type.startswith("broker_") and "file_damaged" in fault_types
                    with self._open_fault_context("file_damaged" if is_backlog else "killed"):
                        pass
                    time.sleep(1.2)
            time.sleep(self.random.uniform(0, 1))

    def _open_fault_context(self, fault_type):
        """Count `fault_type`, and return a context manager within which it is active."""
        self.fault_counts[fault_type] += 1
        return contextmanager(getattr(self, f"inject_{fault_type}"))()

    def _append_trace(self, record_type):
        """Append a trace record of `record_type` to the daemon's captured log."""
        self.daemon.log_lines.append(f"{TRACE_PREFIX}{json.dumps([record_type, None])}")

    def inject_killed(self):
        assert self.daemon.stop(signal.SIGKILL) == -signal.SIGKILL, self.daemon.log_lines[-20:]
        yield
        self.daemon.start()

    def inject_file_damaged(self):
        with contextmanager(self.inject_killed)():
            name, state = next(self._files), self.daemon.state
            for path in list(state.glob("captures/*" if name == "a capture" else name))[:1]:
                self.random.choice(corruption.CORRUPTIONS)(path, self.random)
                self.damaged_files[name] += 1
        yield
        # Delete the quarantined files, as the log message instructs.
        if not list(state.glob("*-unsalvaged")):
            for path in state.glob("damaged-*"):
                path.unlink()

    def inject_backup_restored(self):
        """Restore an older copy of the state directory, taken while the outbox was empty.

        Verdicts that are queued at the time of a restore are not guaranteed.
        """
        with tempfile.TemporaryDirectory() as backup:
            wait_until(lambda: self.is_drained() and self.daemon.stop() == 0, "a drain", 120)
            shutil.copytree(self.daemon.state, backup, dirs_exist_ok=True)
            self.daemon.start()
            time.sleep(1.5)
            wait_until(lambda: self.is_drained() and self.daemon.stop() == 0, "a drain", 120)
            shutil.copytree(backup, self.daemon.state, dirs_exist_ok=True)
        self._append_trace("restored")
        self.daemon.start()
        yield

    def is_drained(self):
        return not send_request(self.daemon.state, "snapshot")["outbox_verdicts"]

    def inject_broker_stopped(self):
        self.broker.stop()
        yield
        self.broker.start()

    def inject_broker_frozen(self):
        self.broker.suspend_process()
        yield
        self.broker.resume_process()

    def inject_broker_restarted(self):
        self.broker.stop()
        self.broker.start()
        yield

    def inject_broker_limited(self):
        self.broker.stop()
        self.broker.set_limits(next(self._limits))
        self.broker.start()
        time.sleep(1.5)
        yield
        self.broker.stop()
        self.broker.set_limits()
        self.broker.start()

    def inject_acks_withheld(self):
        self.proxy.policy = drop_pubacks
        yield
        self.proxy.policy = None

    def inject_connection_cut(self):
        self.proxy.is_dropping = True
        yield
        self.proxy.close_connections()

    def inject_reloaded(self):
        self.daemon.reload(self.table | {"motor": 1})
        wait_until(
            lambda: "reload refused" in str(send_request(self.daemon.state, "snapshot")["notices"])
        )
        self.daemon.reload(self.table)
        yield

    def inject_disk_full(self):
        assert self.daemon.state.is_mount(), "this would fill the machine's own disk"
        fill_disk(self.daemon.state)
        yield
        (self.daemon.state / "other").unlink()

    def inject_disk_read_only(self):
        self._append_trace("unwritable")
        self.daemon.fill_disk()
        yield
        self.daemon.fill_disk(False)
        wait_until(
            lambda: (
                "written" not in str(send_request(self.daemon.state, "snapshot")["storage_problem"])
            )
        )
        self._append_trace("writable")

    def inject_clock_stepped(self):
        self.daemon.process.send_signal(self.random.choice([signal.SIGUSR1, signal.SIGUSR2]))
        yield

    def inject_source_lost(self):
        recording = self.table["sources"]["rig"]["path"]
        hidden = recording.rename(recording.with_suffix(".hidden"))
        wait_until(lambda: send_request(self.daemon.state, "snapshot")["sources"]["rig"]["problem"])
        yield
        hidden.rename(recording)


def check_trace(daemon):
    """Assert from the trace that no seq was reused and that no restart lost an alarm.

    Returns whether the disk was writable by (motor, stream, seq), and the number of starts.
    """
    committed, valid_alarm_states, start_count = {}, [], 0
    is_writable, may_lose_alarms = True, True
    for line in daemon.log_lines[:]:
        if not line.startswith(TRACE_PREFIX):
            continue
        record_type, value = json.loads(line.removeprefix(TRACE_PREFIX))
        if record_type == "committing":
            valid_alarm_states = [*valid_alarm_states[-1:], value]
        elif record_type == "committed":
            valid_alarm_states = valid_alarm_states[-1:]
            assert not committed.keys() & set(map(tuple, value)), f"a seq was reused: {value}"
            committed |= dict.fromkeys(map(tuple, value), is_writable)
        elif record_type == "loaded":
            is_intact = value in valid_alarm_states or may_lose_alarms or not is_writable
            assert is_intact, f"a restart lost an alarm: {value}, after {valid_alarm_states}"
            valid_alarm_states, may_lose_alarms, start_count = [value], False, start_count + 1
        else:
            is_writable, may_lose_alarms = record_type != "unwritable", record_type == "restored"
    return committed, start_count


def collect_first_deliveries(subscriber):
    """Return each seq's first payload by (motor, stream), in arrival order.

    Asserts that duplicates match the first delivery.
    """
    streams = defaultdict(dict)
    for verdict in subscriber.get_payloads("motord/n/+/verdict"):
        first = streams[verdict["motor"], verdict["stream"]].setdefault(verdict["seq"], verdict)
        keys = ("time", "offset_s") if "shortened" in first | verdict else first | verdict
        assert all(first[key] == verdict[key] for key in keys), f"one seq: {first}, {verdict}"
    return streams


def run_chaos(directory, fault_count, seed, fault_types=OUTAGES):
    """Inject `fault_count` faults, assert the delivery guarantees, and return statistics."""
    roles = ["ia", "ib", "ic", "torque"]
    healthy, faulty = generate_currents(2000), generate_currents(2000, lost_phase=True)
    # Alarms raise and clear. One motor stops in alarm, so only the stored state has that alarm.
    write_recording(
        recording := directory / "motor.motord", 2000, roles, [healthy, healthy, faulty]
    )
    write_recording(one_shot_path := directory / "once.motord", 2000, roles, [faulty])
    with (
        Broker(directory, "queue_qos0_messages true") as broker,
        Subscriber(broker.port) as subscriber,
        closing(TcpProxy(broker.port)) as proxy,
    ):
        table = create_config_table(
            proxy.port,
            mqtt={"keepalive_s": 1},
            alarms={"off_delay_s": 0},
            storage={"captures_mb": 2},
            sources={
                "rig": {"type": "replay", "path": recording, "loop": True},
                "once": {"type": "replay", "path": one_shot_path},
            },
            motors={name: create_motor_table() for name in MOTORS}
            | {"stopped": create_motor_table("once")},
        )
        with DaemonProcess(directory, table, module="tests.daemon.traced_daemon") as daemon:
            injector = FaultInjector(broker, proxy, daemon, table, seed)
            alarmed = subscriber.wait_for_payload("motord/n/stopped/verdict", lambda v: v["faults"])
            write_recording(stopped_path := directory / "still.motord", 2000, roles, [0 * healthy])
            stopped_path.replace(one_shot_path)
            injector.inject_faults(fault_count, fault_types)
            message_count = len(subscriber.messages)
            wait_until(
                lambda: len(subscriber.messages) > message_count + 3 * len(MOTORS),
                "verdicts to flow again",
            )
            assert (code := daemon.stop()) == 0, (code, daemon.log_lines[-20:])
            committed, start_count = check_trace(daemon)
            # Whatever that run left in the outbox, the next one delivers.
            daemon.start()
            wait_until(injector.is_drained, "the outbox to drain", 120)
            dropped = send_request(daemon.state, "snapshot")["dropped_verdicts"]
            subscriber.client.publish("end", "1", qos=1)
            subscriber.wait_for_payload("end")
            streams = collect_first_deliveries(subscriber)

    lost = [key for key in committed if key[2] not in streams.get(key[:2], ())]
    lost_while_writable = [key for key in lost if committed[key]]
    assert len(lost_while_writable) <= dropped, f"{dropped} were counted, of {lost_while_writable}"
    for stream, verdicts in streams.items():
        assert list(verdicts) == sorted(verdicts), f"{stream}: {list(verdicts)}"
        assert fault_types != OUTAGES or list(verdicts) == list(range(1, len(verdicts) + 1)), stream
    stopped = subscriber.get_payloads("motord/n/stopped/verdict")
    later = [v for v in stopped if v["stream"] != alarmed["stream"] or v["seq"] > alarmed["seq"]]
    assert {verdict["condition"] for verdict in later} == {"alarm"}
    assert (
        len({alarm["raised_at"] for alarm in subscriber.get_payloads("motord/n/stopped/alarm/+")})
        == 1
    )
    restarts = len({stream for name, stream in streams if name == "stopped"}) - 1
    if fault_types == OUTAGES:
        assert not lost_while_writable and not dropped
        assert restarts <= len(daemon.find_log_lines("cannot write")), (
            "seq started again without cause"
        )
    assert not daemon.find_log_lines("Traceback")
    verdicts = [
        verdict for stream_verdicts in streams.values() for verdict in stream_verdicts.values()
    ]
    return {
        "faults": dict(injector.fault_counts),
        "damaged files": dict(injector.damaged_files),
        "starts": start_count,
        "verdicts": len(verdicts),
        "repeated": len(subscriber.get_payloads("motord/n/+/verdict")) - len(verdicts),
        "shortened": sum("shortened" in verdict for verdict in verdicts),
        "lost": len(lost),
        "lost while the disk took no write at all": len(lost) - len(lost_while_writable),
        "counted as lost": dropped,
        "new streams": restarts,
        "databases salvaged": len(daemon.find_log_lines("is damaged (")),
        "writes refused": len(daemon.find_log_lines("cannot write")),
        "source outages": len(daemon.find_log_lines("data resumed")),
    }
