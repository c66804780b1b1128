"""Runs the page's work on the model, one job at a time, and gathers what each job has to say."""

import logging
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, Self

from stratype.errors import Spelling, explain, options_spelled

Updates = dict[Any, Any]
"""New values for the page, by Gradio component."""

_current: ContextVar["Job | None"] = ContextVar("job", default=None)


class Stopped(Exception):
    """Raised within a job, between two steps. Every hook on the model is a context manager, so all are undone."""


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

    def begin(self, stage: str) -> None:
        self.stage = stage
        self.advance(0)

    def advance(self, progress: float) -> None:
        self.progress = progress
        if self.stopping:
            raise Stopped

    def run(self, work: Callable[["Job"], object]) -> None:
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
        return f"Stratype failed with {error!r}. The terminal has the details."
    return message


class JobQueue(logging.Handler):
    """The model's one queue. While it is open, what a job logs also goes to the page that started it."""

    def __init__(self) -> None:
        super().__init__()
        self._worker = ThreadPoolExecutor(1)
        self.latest: dict[Hashable, Job] = {}

    def __enter__(self) -> Self:
        logging.getLogger("stratype").addHandler(self)
        return self

    def __exit__(self, *_: object) -> None:
        for owner in list(self.latest):
            self.stop(owner)
        self._worker.shutdown()
        logging.getLogger("stratype").removeHandler(self)

    def start(self, owner: Hashable, job: Job, work: Callable[[Job], object]) -> Future[None]:
        """An owner is one tab of one page. Its new job takes the place of its last."""
        self.stop(owner)
        self.latest[owner] = job
        return self._worker.submit(job.run, work)

    def stop(self, owner: Hashable) -> None:
        if job := self.latest.get(owner):
            job.stopping = True

    def emit(self, record: logging.LogRecord) -> None:
        kind = "warning" if record.levelno >= logging.WARNING else "info"
        note = (kind, record.getMessage())
        job = _current.get()
        if job and note not in job.notes:
            job.notes.append(note)
