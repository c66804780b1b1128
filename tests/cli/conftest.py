import logging
import shlex
import signal
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from stratype.cli.app import main
from stratype.signals import STOP_SIGNALS


class Run(NamedTuple):
    code: object
    """0, or the message that the process exits with."""
    out: str
    err: str

    @property
    def files(self):
        assert self.code == 0, self.code
        return [Path(line) for line in self.out.splitlines()]


@pytest.fixture
def stratype(tmp_path, monkeypatch, capsys):
    """Runs a command line in this process, in an empty folder, on `mini` unless it names another model."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STRATYPE_MODEL", "mini")
    logger = logging.getLogger("stratype")
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}

    def run(command):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", ["stratype", *shlex.split(command)])
            patch.setattr(logger, "handlers", [])
            patch.setattr(logger, "propagate", True)
            with pytest.raises(SystemExit) as stopped:
                main()
        return Run(stopped.value.code, *capsys.readouterr())

    yield run
    logger.setLevel(logging.NOTSET)
    for number, handler in handlers.items():
        signal.signal(number, handler)
