"""Describes problems of the monitoring service itself, as opposed to motor faults."""

from collections.abc import Iterator
from typing import NamedTuple

from motord.messages.status import Snapshot

MAX_SOURCE_NOTICES = 4


class ServiceProblem(NamedTuple):
    log_text: str
    """The text for the log and `motord status`."""
    notice: str
    """The text for the status page."""


def format_problem_lines(snapshot: Snapshot) -> list[str]:
    """Return one line per service problem, for the log and `motord status`."""
    return [
        problem.log_text
        for problem in (*_iter_source_problems(snapshot), *_iter_service_problems(snapshot))
    ]


def format_problem_notices(snapshot: Snapshot) -> list[str]:
    """Return the status page's notices of service problems.

    Failed sources beyond `MAX_SOURCE_NOTICES` are merged, so that the motors stay on screen.
    """
    notices = [problem.notice for problem in _iter_source_problems(snapshot)]
    if len(notices) > MAX_SOURCE_NOTICES:
        listed_count = MAX_SOURCE_NOTICES - 1
        notices[listed_count:] = [f"{len(notices) - listed_count} more sources deliver no data"]
    return notices + [problem.notice for problem in _iter_service_problems(snapshot)]


def _iter_source_problems(snapshot: Snapshot) -> Iterator[ServiceProblem]:
    for name, source in snapshot.sources.items():
        if problem := source.problem:
            yield ServiceProblem(f"source {name}: {problem}", f"Source {name}: {problem}")


def _iter_service_problems(snapshot: Snapshot) -> Iterator[ServiceProblem]:
    """Yield broker, storage and overload problems, and the service's other notices."""
    if problem := snapshot.broker_problem:
        backlog_text = f"{snapshot.outbox_verdicts:,} verdicts are waiting"
        yield ServiceProblem(problem, f"MQTT {problem}; {backlog_text}")
    if problem := snapshot.storage_problem:
        yield ServiceProblem(problem, f"Storage: {problem}")
    for notice in snapshot.notices:
        yield ServiceProblem(notice, notice[0].upper() + notice[1:])
    if snapshot.shedding:
        yield ServiceProblem(
            "overloaded: spectra are analysed round-robin",
            "Overloaded: spectra are analysed round-robin",
        )
