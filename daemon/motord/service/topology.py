"""Builds a config's dispatchers and motor runners, and swaps the changed ones on a reload."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial

from motord.acquisition.channel_map import collect_source_channels, create_sources, map_channels
from motord.acquisition.threads import set_pauses, start_readers
from motord.config import Config
from motord.pipeline.pipeline import Pipeline
from motord.service.dispatcher import MAX_BACKLOG_S, Dispatcher, Job
from motord.service.motor_runner import MotorRunner
from motord.service.recorder import Recorder
from motord.service.recordings.dispatcher import RecordingDispatcher
from motord.service.recordings.ledger import ProcessedFileLedger
from motord.service.recordings.runner import RecordingRunner
from motord.service.shedding import LoadShedder
from motord.service.source_context import create_source_context
from motord.store.state import StateTable
from motord_drivers.errors import InputError
from motord_drivers.source import RecordingSource
from motord_models.detectors.registry import list_fault_types
from motord_models.inference.onnx_model import load_model

CLOSE_TIMEOUT_S = 3.0


@dataclass(frozen=True, slots=True)
class TopologyPlan:
    """A config's components, built but not started. Unchanged ones are the running objects."""

    dispatchers: dict[str, Dispatcher] = field(default_factory=dict)
    runners: dict[str, MotorRunner] = field(default_factory=dict)
    fault_types: dict[str, tuple[str, ...]] = field(default_factory=dict)
    build_inputs: dict[Dispatcher | MotorRunner, object] = field(default_factory=dict)
    """The inputs of each component, compared on reload to detect a change."""


class Topology:
    """The running sources and motors. Owned by the service's thread."""

    def __init__(
        self, post_job: Callable[[Job], None], recorder: Recorder, state: StateTable
    ) -> None:
        self.plan = TopologyPlan()
        self.shedder = LoadShedder()
        self._post_job = post_job
        self._recorder, self._state = recorder, state
        self._idled_s = time.monotonic()

    def build_plan(self, config: Config) -> TopologyPlan:
        """Build the plan for `config`, reusing unchanged dispatchers and runners.

        Raises `InputError` for an unusable config. Does not modify running components.
        """
        plan, current_plan = TopologyPlan(), self.plan
        channels = collect_source_channels(config)
        load_ledger = cache(partial(ProcessedFileLedger, self._state))
        sources = create_sources(
            config, lambda name: create_source_context(config.mqtt, load_ledger(name).fingerprints)
        )
        for name, source in sources.items():
            uses_broker = getattr(config.sources[name], "type", None) == "mqtt"
            inputs: object = config.sources[name], channels[name], uses_broker and config.mqtt
            dispatcher = current_plan.dispatchers.get(name)
            if dispatcher is None or current_plan.build_inputs[dispatcher] != inputs:
                dispatcher = (
                    RecordingDispatcher(name, source, self._post_job, load_ledger(name))
                    if isinstance(source, RecordingSource)
                    else Dispatcher(name, source, self._post_job)
                )
            plan.dispatchers[name], plan.build_inputs[dispatcher] = dispatcher, inputs
        load_cached_model = cache(load_model)
        for name, channel_maps in map_channels(config).items():
            motor = config.motors[name]
            try:
                model = load_cached_model(motor.model) if motor.model else None
                model_mtime = motor.model and motor.model.stat().st_mtime_ns
                dispatchers = [plan.dispatchers[source] for source in channel_maps]
                inputs = motor, model_mtime, dispatchers, config.interval_s, config.alarms
                runner = current_plan.runners.get(name)
                if runner is None or current_plan.build_inputs[runner] != inputs:
                    roles = {
                        source: channel_map.roles for source, channel_map in channel_maps.items()
                    }
                    timing = motor.resolve_alarm_timing(config.alarms)
                    build_pipeline = partial(
                        Pipeline,
                        *(name, motor, roles),
                        model=model,
                        interval_s=config.interval_s,
                        timing=timing,
                    )
                    arguments = name, build_pipeline, channel_maps
                    runner = (
                        RecordingRunner(*arguments, self._recorder, self._state, timing.off_delay_s)
                        if isinstance(dispatchers[0], RecordingDispatcher)
                        else MotorRunner(*arguments, self._recorder.record_verdict)
                    )
                    for dispatcher in dispatchers:
                        # So that a reload refuses a model that does not suit a running source.
                        if model and (session := dispatcher.reader.session):
                            runner.connect_stream(dispatcher.reader.name, session.stream)
            except InputError as error:
                raise InputError(f"motors.{name}: {error}") from None
            plan.runners[name], plan.build_inputs[runner] = runner, inputs
            plan.fault_types[name] = list_fault_types(model.fault_classes if model else ())
        return plan

    def apply_plan(self, plan: TopologyPlan) -> None:
        """Stop the sources that the plan drops, and start those that it adds."""
        previous_plan, self.plan = self.plan, plan
        # Close first: a changed source may need the device that its predecessor has open.
        _close_dispatchers(
            [
                dispatcher
                for dispatcher in previous_plan.dispatchers.values()
                if dispatcher not in plan.build_inputs
            ]
        )
        for dispatcher in *previous_plan.dispatchers.values(), *plan.dispatchers.values():
            dispatcher.cursors = []
        for runner in plan.runners.values():
            for cursor in runner.cursors:
                plan.dispatchers[cursor.source].cursors.append(cursor)
        set_pauses([dispatcher.reader for dispatcher in plan.dispatchers.values()])
        start_readers(
            [
                added.reader
                for added in plan.dispatchers.values()
                if added not in previous_plan.build_inputs
            ]
        )
        self._idled_s = time.monotonic()

    def run_periodic_tasks(self) -> None:
        """Supervise the sources, update load shedding, and advance the runners' idle time."""
        dispatchers, runners = self.plan.dispatchers.values(), self.plan.runners.values()
        for dispatcher in dispatchers:
            dispatcher.supervise_source()
        now = time.monotonic()
        self.shedder.update_backlog(max(dispatcher.backlog_s for dispatcher in dispatchers), now)
        for index, runner in enumerate(runners):
            runner.pipeline.overloaded = is_shedding = self.shedder.shedding
            runner.pipeline.shed = is_shedding and not self._is_in_time_slice(runner, index, now)
            runner.pipeline.thinned = runner.pipeline.shed and self.shedder.reduces_verdict_rate
        if (elapsed_s := now - self._idled_s) >= 1:
            self._idled_s = now
            for runner in runners:
                runner.advance_idle_time(elapsed_s)

    def list_source_notices(self) -> list[str]:
        dispatchers = self.plan.dispatchers.values()
        return [notice for dispatcher in dispatchers for notice in dispatcher.reader.list_notices()]

    def close(self) -> None:
        _close_dispatchers(list(self.plan.dispatchers.values()))

    def _is_in_time_slice(self, runner: MotorRunner, index: int, now: float) -> bool:
        """Return whether `runner`, the motor at `index`, gets full analysis during shedding."""
        plan = self.plan
        dispatcher = plan.dispatchers[runner.pipeline.leading_source]
        backlog_s = dispatcher.backlog_s
        # If shedding is insufficient, the scheduled time slice may fall in skipped samples.
        # The last seconds before a skip have the longest contiguous analysis window.
        if dispatcher.last_skip_s > self.shedder.started_s and backlog_s > MAX_BACKLOG_S / 2:
            return True
        delay_s = runner.pipeline.required_continuity_s
        return self.shedder.is_in_time_slice(index / len(plan.runners), now - backlog_s, delay_s)


def _close_dispatchers(dispatchers: list[Dispatcher]) -> None:
    """Stop the dispatchers, and wait up to `CLOSE_TIMEOUT_S` in total for their readers."""
    for dispatcher in dispatchers:
        dispatcher.close()
    deadline = time.monotonic() + CLOSE_TIMEOUT_S
    for dispatcher in dispatchers:
        dispatcher.reader.join(max(0, deadline - time.monotonic()))
