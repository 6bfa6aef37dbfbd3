"""The running service. One thread analyses, commits and publishes; the others post jobs to it."""

import gc
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from queue import Empty, SimpleQueue

from motord.clock import ClockStepDetector
from motord.config import Config
from motord.log import configure_logging
from motord.messages.status import HistoryPoint, OrphanedAlarms
from motord.outputs.base import Output, OutputContext
from motord.outputs.registry import build_outputs
from motord.presentation import log_lines
from motord.service import ipc
from motord.service.api import ServiceApi
from motord.service.dispatcher import Job
from motord.service.forecaster import Forecaster
from motord.service.operating.clock_correction import correct_current_run
from motord.service.operating.config_source import FALLBACK_CONFIG_REASON, ConfigSource
from motord.service.operating.state_transfer import transfer_plan_state
from motord.service.recorder import Recorder
from motord.service.systemd import get_watchdog_period_s, notify_systemd
from motord.service.topology import Topology, TopologyPlan
from motord.store.lock import lock_state_dir
from motord.store.store import Store
from motord.store.waveforms import WaveformSaver
from motord.version import VERSION
from motord_drivers.errors import InputError

TICK_INTERVAL_S = 0.25
MAINTENANCE_INTERVAL_S = 1.0
# With the default threshold, the collector would keep scanning each motor's latest results.
GC_BASE_THRESHOLD, GC_THRESHOLD_PER_MOTOR = 2000, 200

log = logging.getLogger(__name__)


class Service:
    """Call `run` once. `view`, `stop` and `reload` are safe from any thread or a signal handler."""

    def __init__(
        self,
        config: Config,
        outputs: Sequence[Output] = (),
        *,
        source: ConfigSource | None = None,
        startup_error: InputError | None = None,
    ) -> None:
        """`outputs` run in addition to the configured ones, and are not affected by reloads.

        `source` is the file that `config` came from. If `startup_error` is set, that file was
        refused, and `config` is the last one that ran.
        """
        self.config = config
        self.has_started = False
        self._source = source
        self._is_fallback_config = startup_error is not None
        self._orphaned_alarms: OrphanedAlarms = {}
        self._clock_steps = ClockStepDetector()
        self._jobs: SimpleQueue[Job] = SimpleQueue()
        self.view = ServiceApi(self)
        self.outputs: dict[str, Output] = {}
        self.reload_error = f"{FALLBACK_CONFIG_REASON}: {startup_error}" if startup_error else None
        self._extra_outputs = list(outputs)
        self._stopping = self._poll_requested = False

    def run(self) -> None:
        """Run the service until `stop` is called. Raises `InputError` if the config is unusable."""
        config = self.config
        with ExitStack() as stack:
            stack.enter_context(lock_state_dir(config.state_dir))
            self.store = Store(config.state_dir, round(config.storage.outbox_mb * 1e6))
            stack.callback(self.store.close)
            self.captures = WaveformSaver(config.state_dir / "captures", 0)
            self.recorder = Recorder(
                self.store, self.captures, Forecaster(self._read_forecast_history)
            )
            self.topology = Topology(self.post_job, self.recorder, self.store.state)
            plan, outputs = self._prepare_config(config, self._is_fallback_config)
            self.has_started = True
            log.info("%s: starting motord %s", config.node, VERSION)
            if self.reload_error:
                log.error("%s", self.reload_error)
            self._apply_config(config, plan, outputs)
            stack.callback(self._shut_down)
            self.captures.start()
            stack.callback(self.captures.stop)
            for output in self._extra_outputs:
                self._start_output(output)
                stack.callback(output.stop)
            stack.enter_context(ipc.serve_requests(config.state_dir, self.view.request_handlers))
            if self._source:
                stack.enter_context(
                    ipc.serve_runtime_requests(self._source.path, self.view.request_handlers)
                )
            # These objects live until exit. Freezing them shortens the garbage collector's pauses.
            gc.freeze()
            log.info("%s: monitoring %s", config.node, _describe_motors(config))
            notify_systemd("READY=1")
            self._run_event_loop()
            notify_systemd("STOPPING=1")
            self.commit()
        log.info("%s: stopped", config.node)

    def post_job(self, job: Job) -> None:
        """Queue `job` to run on the service thread."""
        self._jobs.put(job)

    def stop(self) -> None:
        self._stopping = True
        self.post_job(lambda: None)

    def reload(self, load: Callable[[], Config]) -> None:
        """Queue a switch to the config that `load` returns.

        Unchanged sources and motors keep running. An invalid config changes nothing.
        """
        self.post_job(lambda: self._reload_config(load))

    def reload_config_file(self) -> None:
        """Reload from `source`, or set `reload_error`. Call only on the service thread."""
        assert self._source
        self._reload_config(self._source.load_config)

    def commit(self) -> None:
        """Commit pending verdicts and state to the store, then publish them on every output."""
        for output in self._list_outputs():
            for verdict in self.recorder.list_uncommitted_verdicts():
                output.stage_verdict(verdict)
        verdicts, statuses = self.recorder.commit()
        self._update_orphaned_alarms()
        for output in self._list_outputs():
            for verdict in verdicts:
                output.publish_verdict(verdict)
            for motor, status in statuses.items():
                output.update_status(motor, status)
            output.poll()

    def _run_event_loop(self) -> None:
        """Run posted jobs, commits and periodic tasks until `stop` is called."""
        next_tick_s = next_maintenance_s = notified_s = summarized_s = time.monotonic()
        notify_period_s = get_watchdog_period_s()
        while not self._stopping:
            timeout_s = min(next_tick_s, self.recorder.commit_deadline_s) - time.monotonic()
            job: Job | None
            try:
                job = self._jobs.get(timeout=max(0, timeout_s))
            except Empty:
                job = None
            if correction := self._clock_steps.detect_correction():
                runners = self.topology.plan.runners.values()
                correct_current_run(self.store, self.recorder, runners, correction)
                self.commit()
            if job:
                job()
            now = time.monotonic()
            if now >= self.recorder.commit_deadline_s:
                self.commit()
            if now < next_tick_s:
                continue
            self.topology.run_periodic_tasks()
            self._poll_outputs()
            next_tick_s = time.monotonic() + TICK_INTERVAL_S
            # Only this thread feeds the watchdog, because a hung pipeline or disk stops it.
            if now - notified_s >= notify_period_s:
                notified_s = now
                notify_systemd("WATCHDOG=1")
            if now >= next_maintenance_s:
                next_maintenance_s = now + MAINTENANCE_INTERVAL_S
                self._clock_steps.refresh_sync_state()
                self.recorder.run_maintenance(self.topology.plan.runners.values())
            if now - summarized_s >= self.config.log.summary_s:
                summarized_s = now
                summary = log_lines.summarize_snapshot(self.view.build_snapshot())
                log.info("summary: %s", summary, extra={"periodic": True})

    def _read_forecast_history(self, motor: str) -> Iterable[HistoryPoint]:
        # The forecast thread may query a motor that was just removed, or during shutdown.
        with suppress(KeyError, TimeoutError):
            return self.view.read_trend(motor)
        return []

    def _list_outputs(self) -> list[Output]:
        return [*self.outputs.values(), *self._extra_outputs]

    def _start_output(self, output: Output) -> None:
        for motor, record in self.recorder.records.items():
            output.update_status(motor, record.committed)
        output.update_orphaned_alarms(self.recorder.get_orphaned_alarms())
        output.start()

    def _update_orphaned_alarms(self) -> None:
        if (alarms := self.recorder.get_orphaned_alarms()) != self._orphaned_alarms:
            self._orphaned_alarms = alarms
            for output in self._list_outputs():
                output.update_orphaned_alarms(alarms)

    def _request_poll(self) -> None:
        if not self._poll_requested:
            self._poll_requested = True
            self.post_job(self._poll_outputs)

    def _poll_outputs(self) -> None:
        self._poll_requested = False
        for output in self._list_outputs():
            output.poll()

    def _prepare_config(
        self, config: Config, is_fallback_config: bool = False
    ) -> tuple[TopologyPlan, dict[str, Output]]:
        """Build the topology plan and the outputs for `config` without starting them.

        All validation happens here, before any running component changes.
        """
        plan = self.topology.build_plan(config)
        context = OutputContext(
            config=config,
            fault_types=plan.fault_types,
            view=self.view,
            request_poll=self._request_poll,
            store=self.store,
            execute_command=self.view.apply_command,
            restore_alarm=self.recorder.restore_alarm,
            is_fallback_config=is_fallback_config,
        )
        return plan, build_outputs(context)

    def _apply_config(self, config: Config, plan: TopologyPlan, outputs: dict[str, Output]) -> None:
        """Switch to `config`: transfer motor state, and start the new `outputs` and `plan`."""
        self.config = config
        self.recorder.is_fallback_config = self._is_fallback_config
        if self._source and not self._is_fallback_config:
            self._source.save_working_copy(config.state_dir)
        gc.set_threshold(GC_BASE_THRESHOLD + GC_THRESHOLD_PER_MOTOR * len(config.motors))
        self.store.limit_outboxes(round(config.storage.outbox_mb * 1e6))
        self.captures.quota_bytes = round(config.storage.captures_mb * 1e6)
        transfer_plan_state(self.store, self.recorder, config, self.topology.plan, plan)
        # An output that survived the reload is retained, and its replacement is discarded.
        retained_outputs, self.outputs = self.outputs, outputs | self.outputs
        for name, output in outputs.items():
            if name not in retained_outputs:
                self._start_output(output)
        # A rename may have moved another motor's state to a name that these outputs know.
        for output in retained_outputs.values():
            for motor, record in self.recorder.records.items():
                output.update_status(motor, record.committed)
        self.topology.apply_plan(plan)

    def _reload_config(self, load: Callable[[], Config]) -> None:
        """Apply the config that `load` returns, or set `reload_error` and keep the current one."""
        notify_systemd("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
        self.commit()
        previous_config = self.config
        try:
            config = load()
            if config.state_dir != previous_config.state_dir:
                raise InputError(
                    f"state_dir: changing {previous_config.state_dir} to {config.state_dir} "
                    "requires a restart"
                )
            plan, outputs = self._prepare_config(config)
        except InputError as error:
            self.reload_error = f"reload refused, so the old config stays: {error}"
            log.error("%s", self.reload_error)
        except Exception:
            self.reload_error = "reload failed, so the old config stays; see the log"
            log.exception("reload failed, so the old config stays")
        else:
            level = logging.WARNING if self.reload_error else logging.INFO
            was_fallback_config = self._is_fallback_config
            self.reload_error, self._is_fallback_config = None, False
            for name, output in list(self.outputs.items()):
                if not output.reload(config) or name not in outputs:
                    self.outputs.pop(name).stop()
            self.commit()  # A command may have arrived since, for a motor about to be removed.
            self._apply_config(config, plan, outputs)
            if was_fallback_config:  # Otherwise `monitor` would be outdated for `interval_s`.
                for runner in plan.runners.values():
                    runner.refresh_verdict()
                self.commit()
            if config.log != previous_config.log:
                configure_logging(config.log)
            log.log(level, "%s: reloaded, monitoring %s", config.node, _describe_motors(config))
        notify_systemd("READY=1")

    def _shut_down(self) -> None:
        self.view.close()
        for output in self.outputs.values():
            output.stop()
        for runner in self.topology.plan.runners.values():
            self.recorder.save_motor_state(runner)
        self.topology.close()


def _describe_motors(config: Config) -> str:
    """Return the comma-separated motor names, or their count if there are more than three."""
    return ", ".join(config.motors) if len(config.motors) <= 3 else f"{len(config.motors)} motors"
