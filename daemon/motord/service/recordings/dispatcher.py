"""Dispatches each recording of a `RecordingSource` to its motors, once."""

from collections.abc import Callable

from motord.service.dispatcher import Dispatcher, Job
from motord.service.recordings.ledger import ProcessedFileLedger
from motord.service.recordings.runner import RecordingRunner
from motord_drivers.source import Source


class RecordingDispatcher(Dispatcher):
    def __init__(
        self,
        name: str,
        source: Source,
        post_job: Callable[[Job], None],
        ledger: ProcessedFileLedger,
    ) -> None:
        super().__init__(name, source, post_job)
        self._ledger = ledger

    def supervise_source(self) -> None:
        """Report the source's outages, and analyse its current recording if it is new."""
        problem, session = self.reader.failure, self.reader.session
        self._log_availability(problem, is_delivering=not problem)
        runners = [
            cursor.runner for cursor in self.cursors if isinstance(cursor.runner, RecordingRunner)
        ]
        for runner in runners:
            runner.set_source_problem(problem)
        if problem or not (session and session.recording):
            return
        if not self._ledger.has_recording(session.recording):
            for runner in runners:
                runner.analyse_recording(session, session.recording)
            self._ledger.add_recording(session.recording)
