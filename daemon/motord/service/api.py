"""The thread-safe API of the service, for outputs and CLI commands. Implements `ServiceView`."""

import os
import shlex
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError, Future
from copy import copy
from pathlib import Path
from typing import Any, Protocol

from motord.clock import format_timestamp, is_clock_synced
from motord.config import Config
from motord.config.schema import check_motor_name
from motord.messages.events import PlantEvent
from motord.messages.payloads import MotorCommand
from motord.messages.signals import SignalChunk
from motord.messages.signature import SignatureList
from motord.messages.status import AlarmEvent, AlarmState, HistoryPoint, Snapshot
from motord.outputs.base import Output
from motord.pipeline.checkpoint import StoredBaselineBin
from motord.service.alarm_states import AlarmChanges
from motord.service.dispatcher import Job
from motord.service.ipc import Handler
from motord.service.motor_runner import SourceCursor
from motord.service.operating.actions import execute_command, execute_orphan_command
from motord.service.operating.live_signals import read_signal_chunk
from motord.service.operating.sample_access import read_source_samples
from motord.service.operating.signature_list import build_signature_list
from motord.service.operating.state_transfer import transfer_motor_state
from motord.service.recorder import Recorder
from motord.service.topology import Topology
from motord.store import history
from motord.store.store import Store
from motord.store.waveforms import WaveformSaver
from motord.version import VERSION
from motord_drivers.errors import InputError
from motord_models.plots.data import Plots

CALL_TIMEOUT_S = 10.0
RELOAD_TIMEOUT_S = 25.0


class ServiceComponents(Protocol):
    """The service members that the API uses. Most are created by `Service.run`."""

    config: Config
    store: Store
    captures: WaveformSaver
    recorder: Recorder
    topology: Topology
    outputs: dict[str, Output]
    reload_error: str | None

    def post_job(self, job: Job) -> None: ...

    def commit(self) -> None: ...

    def reload_config_file(self) -> None: ...


class ServiceApi:
    """Each call runs as a job on the service's thread, so nothing there needs a lock."""

    def __init__(self, service: ServiceComponents) -> None:
        self._service = service
        self._started_s = time.monotonic()
        self._pending_futures: set[Future[Any]] = set()
        self._closed = False
        self.request_handlers: dict[str, Handler] = {
            "ping": lambda: self._call_on_service_thread(lambda: None),
            "state_dir": lambda: os.fsdecode(service.config.state_dir),
            "reload": self._handle_reload_request,
            "samples": self._handle_samples_request,
            "snapshot": self.get_snapshot,
            "motors": self._select_motors,
            "events": lambda motor, limit: self.list_alarm_events(
                motor and self._validate_motor_name(motor), limit
            ),
            "history": lambda motor, since: self.read_history(
                self._validate_motor_name(motor), since
            ),
            "alarms": lambda motor: self._call_on_service_thread(
                lambda: self._get_alarm_states(motor)
            ),
            "operate": self._handle_command_request,
            "baseline": lambda motor: self._call_on_service_thread(
                lambda: self._get_baseline_bins(motor)
            ),
            "signature": lambda motor: self._call_on_service_thread(
                lambda: self._build_signatures(motor)
            ),
            "plant_events": lambda motor, since, limit: self.list_plant_events(
                motor and self._validate_motor_name(motor), since, limit
            ),
            "signals": lambda motor, starts: self.read_signals(motor, starts),
            "rename": lambda old, new, origin: self._call_on_service_thread(
                lambda: self._rename_motor(old, new, origin)
            ),
        }

    def get_snapshot(self) -> Snapshot:
        return self._call_on_service_thread(self.build_snapshot)

    def compute_plots(self, motor: str) -> Plots:
        return self._call_on_service_thread(
            lambda: self._service.topology.plan.runners[motor].pipeline.build_plots()
        )

    def read_history(self, motor: str, since: str | None = None) -> Iterator[HistoryPoint]:
        rows = self._call_on_service_thread(
            lambda: self._service.recorder.read_history(motor, since or "")
        )
        return history.decode_history_rows(motor, rows)

    def read_trend(self, motor: str) -> Iterator[HistoryPoint]:
        """Return the history of `motor` since its last repair or wiring change."""
        return history.decode_history_rows(
            motor, self._call_on_service_thread(lambda: self._service.recorder.read_trend(motor))
        )

    def list_alarm_events(self, motor: str | None = None, limit: int = 100) -> list[AlarmEvent]:
        if motor is not None and motor not in self._service.config.motors:
            raise KeyError(motor)
        return self._call_on_service_thread(
            lambda: self._service.store.read_alarm_events(motor, limit)
        )

    def list_plant_events(
        self, motor: str | None = None, since: str | None = None, limit: int = 100
    ) -> list[PlantEvent]:
        if motor is not None and motor not in self._service.config.motors:
            raise KeyError(motor)
        return self._call_on_service_thread(
            lambda: self._service.store.read_plant_events(motor, since or "", limit)
        )

    def list_actions(self, motor: str, limit: int = 100) -> list[PlantEvent]:
        return self._call_on_service_thread(
            lambda: self._service.store.archive.read_actions(motor, limit)
        )

    def get_signature(self, motor: str) -> SignatureList:
        if motor not in self._service.config.motors:
            raise KeyError(motor)
        return self._call_on_service_thread(lambda: self._build_signatures(motor)[motor])

    def find_capture(self, name: str) -> Path | None:
        return self._service.captures.get_capture_path(name)

    def read_signals(
        self, motor: str, starts: Mapping[str, int] | None = None
    ) -> dict[str, SignalChunk | None]:
        def list_cursors() -> list[SourceCursor]:
            runner = self._service.topology.plan.runners[self._validate_motor_name(motor)]
            return [copy(cursor) for cursor in runner.cursors]

        # The samples are copied on the caller's thread, so the analysis does not wait for them.
        cursors = self._call_on_service_thread(list_cursors)
        return {cursor.source: read_signal_chunk(cursor, starts) for cursor in cursors}

    def submit_command(self, motor: str, command: MotorCommand, origin: str) -> AlarmChanges:
        return self._handle_command_request(motor, origin, **command.model_dump())

    def close(self) -> None:
        """Fail all pending and future calls with `TimeoutError`."""
        self._closed = True
        for future in self._pending_futures.copy():
            future.cancel()

    def build_snapshot(self) -> Snapshot:
        """Return the current status of the service. Call only on the service thread."""
        service = self._service
        recorder, outbox = service.recorder, service.store.outbox
        return Snapshot(
            node=service.config.node,
            version=VERSION,
            time=format_timestamp(),
            uptime_s=time.monotonic() - self._started_s,
            clock_synced=is_clock_synced(),
            motors={name: record.committed for name, record in recorder.records.items()},
            sources={
                name: dispatcher.get_status()
                for name, dispatcher in service.topology.plan.dispatchers.items()
            },
            broker_problem=service.outputs["mqtt"].problem,
            storage_problem=service.store.problem,
            shedding=service.topology.shedder.shedding,
            verdicts=sum(recorder.latency.counts),
            outbox_verdicts=outbox.row_count,
            outbox_bytes=outbox.size_bytes,
            dropped_verdicts=outbox.dropped_verdict_count,
            dropped_events=outbox.losses.events,
            latency_counts=tuple(recorder.latency.counts),
            latency_sum_s=recorder.latency.sum_s,
            descriptions={
                name: text
                for name, motor in service.config.motors.items()
                if (text := motor.description)
            },
            asset_tags={
                name: tag
                for name, motor in service.config.motors.items()
                if (tag := motor.asset_tag)
            },
            roles={
                name: tuple(role for cursor in runner.cursors for role in cursor.channel_map.roles)
                for name, runner in service.topology.plan.runners.items()
            },
            notices=(
                *filter(None, [service.reload_error]),
                *self._iter_orphan_notices(),
                *(notice for output in service.outputs.values() for notice in output.notices),
                *service.topology.list_source_notices(),
            ),
        )

    def apply_command(self, motor: str, command: MotorCommand, origin: str) -> AlarmChanges:
        """Execute `command` on `motor` without committing. Call only on the service thread."""
        if motor in (recorder := self._service.recorder).orphans:
            return execute_orphan_command(self._service.store, recorder, motor, command, origin)
        runner = self._service.topology.plan.runners[self._validate_motor_name(motor)]
        return execute_command(recorder, runner, command, origin)

    def _handle_command_request(self, motor: str, origin: str, **fields: Any) -> AlarmChanges:
        """Execute and commit the `MotorCommand` in `fields`; `origin` identifies the sender."""
        command = MotorCommand(**fields)

        def apply_and_commit() -> AlarmChanges:
            changes = self.apply_command(motor, command, origin)
            self._service.commit()
            return changes

        return self._call_on_service_thread(apply_and_commit)

    def _handle_reload_request(self) -> None:
        """Reload the config file. Raises `InputError` if the service refuses it."""

        def reload_or_raise() -> None:
            self._service.reload_config_file()
            if self._service.reload_error:
                raise InputError(self._service.reload_error)

        self._call_on_service_thread(reload_or_raise, RELOAD_TIMEOUT_S)

    def _handle_samples_request(
        self, source: str, settings: str, channels: list[int], start: int | None
    ) -> object:
        config, dispatchers = self._call_on_service_thread(
            lambda: (self._service.config, self._service.topology.plan.dispatchers)
        )
        readers = {name: dispatcher.reader for name, dispatcher in dispatchers.items()}
        return read_source_samples(config, readers, source, settings, channels, start)

    def _iter_orphan_notices(self) -> Iterator[str]:
        """Yield a notice for each active, unshelved alarm of a motor that was removed."""
        for motor, alarms in self._service.recorder.orphans.items():
            name = shlex.quote(motor)
            for fault, state in alarms.states.items():
                if state.active and not state.shelved_until:
                    yield (
                        f"motor {motor} is no longer in the config, but its {fault} {state.level} "
                        f"is active: run `motord rename {name} NEW_NAME` "
                        f"or `motord alarms end {name} {shlex.quote(fault)}`"
                    )

    def _get_alarm_states(self, motor: str | None) -> dict[str, dict[str, AlarmState]]:
        recorder = self._service.recorder
        states = {name: record.committed.alarms for name, record in recorder.records.items()}
        states |= {name: alarms.states for name, alarms in recorder.orphans.items()}
        if motor is None:
            return states
        check_motor_name(motor, states)
        return {motor: states[motor]}

    def _rename_motor(self, old: str, new: str, origin: str) -> None:
        """Transfer the stored state of removed motor `old` to running motor `new`, and commit."""
        service = self._service
        runner = service.topology.plan.runners[self._validate_motor_name(new)]
        service.commit()
        transfer_motor_state(service.store, service.recorder, service.config, runner, old, origin)
        service.commit()

    def _build_signatures(self, motor: str | None) -> dict[str, SignatureList]:
        service = self._service
        return {
            name: build_signature_list(
                service.config.motors[name],
                service.topology.plan.runners[name].pipeline.diagnoser.baseline,
                service.recorder.records[name].latest_verdict,
            )
            for name in self._select_motors(motor)
        }

    def _get_baseline_bins(self, motor: str | None) -> dict[str, list[StoredBaselineBin]]:
        runners = self._service.topology.plan.runners
        return {
            name: runners[name].pipeline.create_checkpoint().baseline.cells
            for name in self._select_motors(motor)
        }

    def _select_motors(self, motor: str | None) -> list[str]:
        """Return `[motor]` after validating the name, or all configured motors if it is None."""
        return (
            list(self._service.config.motors)
            if motor is None
            else [self._validate_motor_name(motor)]
        )

    def _validate_motor_name(self, motor: str) -> str:
        """Return `motor`, or raise `InputError` if it is not in the config."""
        check_motor_name(motor, self._service.config.motors)
        return motor

    def _call_on_service_thread[T](
        self, function: Callable[[], T], timeout_s: float | None = None
    ) -> T:
        """Run `function` on the service thread and return its result.

        Raises `TimeoutError` after `timeout_s`, by default `CALL_TIMEOUT_S`, or during shutdown.
        """
        future: Future[T] = Future()

        def run_job() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function())
                except Exception as error:
                    future.set_exception(error)

        self._pending_futures.add(future)
        try:
            if self._closed:
                raise CancelledError
            self._service.post_job(run_job)
            return future.result(timeout_s or CALL_TIMEOUT_S)
        except CancelledError:
            raise TimeoutError("the service is stopping") from None
        finally:
            # An action that timed out must not execute after its caller was told it failed.
            future.cancel()
            self._pending_futures.discard(future)
