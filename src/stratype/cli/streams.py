"""Lets a long run go on after the terminal or the pipe that it writes to has gone."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, TextIO, cast


@contextmanager
def outliving_the_terminal() -> Iterator[None]:
    """For a command whose result is a file, and whose output only reports on it."""
    stdout = cast(TextIO, _OptionalStream(sys.stdout))
    stderr = cast(TextIO, _OptionalStream(sys.stderr))
    with redirect_stdout(stdout), redirect_stderr(stderr):
        yield


class _OptionalStream:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
        except OSError:
            self._discard_output()
        return len(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError:
            self._discard_output()

    def _discard_output(self) -> None:
        """Redirect the descriptor itself, since Python flushes the stream once more as it exits."""
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), self._stream.fileno())
