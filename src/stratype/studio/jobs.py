"""Runs the page's work on the model, one job at a time, and gathers what each job has to say."""

import logging
import secrets
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, NamedTuple, Self

from stratype.errors import Spelling, explain, options_spelled

Updates = dict[Any, Any]
"""New values for the page, by Gradio component."""

Work = Callable[["Job"], object]

_current: ContextVar["Job | None"] = ContextVar("job", default=None)


class Stopped(Exception):
    """Raised within a job, between two steps. Every hook on the model is a context manager, so all are undone."""


class Owner(NamedTuple):
    """Whom a job reports to."""

    page: str | None
    """Gradio's session hash, which is new each time that a page loads. `None` for work that all pages share."""
    panel: str


class Result(NamedTuple):
    """A value that a job gave. A page is sent it once, even if an earlier job gave the same."""

    value: Any
    job_key: str


class Job:
    """Written by the thread that does the work, and read by the one that updates the page."""

    def __init__(self, spelling: Spelling) -> None:
        """`spelling` is how the job's messages name a setting."""
        self._spelling = spelling
        self.stage: str | None = "Waiting for the model"
        """What it is doing, or `None` once it is over."""
        self.progress = 0.0
        self.notes: list[tuple[str, str]] = []
        """Each message, after its kind: `info`, `warning` or `error`."""
        self.updates: Updates = {}
        self.stopping = False
        self._key = secrets.token_hex(8)
        self._earlier_results: dict[Any, Result] = {}

    def follow(self, earlier: "Job") -> None:
        """What `earlier` showed stays on the page until this job replaces it."""
        self._earlier_results = earlier.results()

    def results(self) -> dict[Any, Result]:
        updates = dict(self.updates)  # Another thread may add to them.
        return self._earlier_results | {component: Result(value, self._key) for component, value in updates.items()}

    def begin(self, stage: str) -> None:
        self.stage = stage
        self.advance(0)

    def advance(self, progress: float) -> None:
        self.progress = progress
        if self.stopping:
            raise Stopped

    def run(self, work: Work) -> None:
        token = _current.set(self)
        with options_spelled(self._spelling):
            try:
                self.begin("Starting")
                work(self)
            except Stopped:
                self.notes.append(("info", "Stopped."))
            except Exception as error:
                self.notes.append(("error", _message_for(error)))
            finally:
                self.stage = None
                _current.reset(token)


def _message_for(error: Exception) -> str:
    message = explain(error)
    if message is None:
        logging.getLogger().error("A job failed.", exc_info=error)
        return "Stratype met a fault of its own. The terminal has the details."
    return message


class JobQueue(logging.Handler):
    """The model's one queue. While it is open, what a job logs also goes to the page that started it."""

    def __init__(self) -> None:
        super().__init__()
        self._worker = ThreadPoolExecutor(1)
        self._waiting: deque[tuple[Job, Work]] = deque()
        self.latest: dict[Owner, Job] = {}

    def __enter__(self) -> Self:
        logging.getLogger("stratype").addHandler(self)
        return self

    def __exit__(self, *_: object) -> None:
        for owner in list(self.latest):
            self.stop(owner)
        self._worker.shutdown()
        logging.getLogger("stratype").removeHandler(self)

    def start(self, owner: Owner, job: Job, work: Work) -> None:
        """An owner's new job takes the place of its last."""
        self._replace(owner, job)
        self._waiting.append((job, work))
        self._worker.submit(self.run_waiting)

    def start_long(self, owner: Owner, job: Job, work: Work) -> None:
        """Start work that calls `run_waiting` between its steps. It never runs within another job's pause."""
        self._replace(owner, job)
        self._worker.submit(job.run, work)

    def run_now(self, owner: Owner, job: Job, work: Work) -> None:
        """Do brief work that needs no model, on the caller's thread."""
        job.run(work)
        self.latest[owner] = job

    def run_waiting(self) -> None:
        """Run the jobs that are waiting. Only the model's thread calls this, and only while no hook is on the model."""
        while True:
            try:
                job, work = self._waiting.popleft()
            except IndexError:
                return
            job.run(work)

    def stop(self, owner: Owner) -> None:
        job = self.latest.get(owner)
        if job is None:
            return
        job.stopping = True
        for waiting_job, work in self._waiting.copy():
            if waiting_job is job:
                with suppress(ValueError):  # Its turn has just come.
                    self._waiting.remove((job, work))
                    job.run(work)  # This ends it at once.

    def hand_over(self, old_page: str, new_page: str | None) -> None:
        """Give a page the jobs that it had before it was reloaded."""
        for owner, job in list(self.latest.items()):
            if owner.page == old_page:
                self.latest[Owner(new_page, owner.panel)] = job

    def _replace(self, owner: Owner, job: Job) -> None:
        self.stop(owner)
        if owner in self.latest:
            job.follow(self.latest[owner])
        self.latest[owner] = job

    def emit(self, record: logging.LogRecord) -> None:
        kind = "warning" if record.levelno >= logging.WARNING else "info"
        note = (kind, record.getMessage())
        job = _current.get()
        if job and note not in job.notes:
            job.notes.append(note)
