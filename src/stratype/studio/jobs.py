"""Runs the page's work on the model, one job at a time, and gathers what each job has to say."""

import logging
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, Self

from stratype.errors import explain

_current: ContextVar["Job | None"] = ContextVar("job", default=None)


class Stopped(Exception):
    """Raised within a job, between two steps. Every hook on the model is a context manager, so all are undone."""


class Job:
    """Written by the thread that does the work, and read by the one that updates the page."""

    def __init__(self) -> None:
        self.stage: str | None = "Waiting for the model"
        """What it is doing, or `None` once it is over."""
        self.share = 0.0
        self.notes: list[tuple[str, str]] = []
        """Each message, after its kind: `info`, `warning` or `error`."""
        self.shown: dict[Any, Any] = {}
        """The latest value for each part of the page."""
        self.stopping = False

    def begin(self, stage: str) -> None:
        self.stage = stage
        self.advance(0)

    def advance(self, share: float) -> None:
        self.share = share
        if self.stopping:
            raise Stopped

    def run(self, work: Callable[["Job"], object]) -> None:
        token = _current.set(self)
        try:
            self.begin("Starting")
            work(self)
        except Stopped:
            self.notes.append(("info", "Stopped."))
        except Exception as error:
            if (sentence := explain(error)) is None:
                logging.getLogger().exception("A job failed.")
            self.notes.append(("error", sentence or f"Stratype failed with {error!r}. The terminal has the details."))
        finally:
            self.stage = None
            _current.reset(token)


class Jobs(logging.Handler):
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

    def start(self, owner: Hashable, work: Callable[[Job], object]) -> tuple[Job, Future[None]]:
        """An owner is one tab of one page. Its new job takes the place of its last."""
        self.stop(owner)
        job = self.latest[owner] = Job()
        return job, self._worker.submit(job.run, work)

    def stop(self, owner: Hashable) -> None:
        if job := self.latest.get(owner):
            job.stopping = True

    def emit(self, record: logging.LogRecord) -> None:
        note = "warning" if record.levelno >= logging.WARNING else "info", record.getMessage()
        if (job := _current.get()) and note not in job.notes:
            job.notes.append(note)
