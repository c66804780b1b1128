"""What runs in the processes that have a GPU. `python -m tests.gpu.worker` is the `stratype` command with one."""

import contextlib
import logging
import shlex
import sys
from pathlib import Path

import torch

from tests.gpu import second_device

DEVICE = "cuda" if torch.cuda.is_available() else second_device.NAME


def randn_rounded_from_float32(*size, dtype=None, randn=torch.randn, **options):
    """PyTorch 2.11 and earlier draw other noise from a seed in half precision, which would leave nothing to compare."""
    if dtype in (torch.float16, torch.bfloat16):
        return randn(*size, **options).to(dtype)
    return randn(*size, dtype=dtype, **options)


def prepare():
    torch.randn = randn_rounded_from_float32
    if DEVICE == second_device.NAME:
        second_device.install()


def run_command(command, folder):
    """Run a command line in `folder`, and return the lines that it printed."""
    from stratype.cli.app import main

    sys.argv = ["stratype", *shlex.split(command)]
    logging.getLogger("stratype").handlers.clear()  # Each run adds one.
    printed = folder / "printed.txt"
    with contextlib.chdir(folder), printed.open("w") as stream, contextlib.redirect_stdout(stream):
        try:
            main()
        except SystemExit as stop:
            if stop.code:
                raise RuntimeError(f"stratype {command}\n{stop.code}") from stop
    return printed.read_text(encoding="utf-8").splitlines()


if __name__ == "__main__":
    from stratype.cli.app import main

    prepare()
    try:
        main()
    finally:
        threads = [name.read_text() for name in Path("/proc/self/task").glob("*/comm")]
        assert not any("gloo" in thread for thread in threads), "Gloo's threads may abort the process as it exits."
