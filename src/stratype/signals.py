"""Turns a request to stop into an exception, so that work is saved on the way out."""

import math
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
STOP_SIGNALS: tuple[int, ...] = tuple(getattr(signal, name) for name in _NAMES if hasattr(signal, name))
"""Ctrl-C, `kill`, a closed terminal, and Ctrl-Break on Windows. SIGQUIT stays a way to end a process that hangs."""

SIGNAL_EXIT_CODE = 128
"""A process that a signal stops exits with this plus the signal's number, as shells expect."""

_GRACE_SECONDS = 5


def heeded_signals() -> list[int]:
    """The stop signals that this process was not told to ignore, as `nohup` tells it of SIGHUP."""
    return [number for number in STOP_SIGNALS if signal.getsignal(number) not in (signal.SIG_IGN, None)]


def unwind_on_signals() -> None:
    """Raise at a stop signal. Shells and launchers often repeat one, so a repeat is ignored for a few seconds."""
    last_stop = -math.inf

    def stop(number: int, _frame: FrameType | None) -> None:
        nonlocal last_stop
        if time.monotonic() - last_stop < _GRACE_SECONDS:
            return
        last_stop = time.monotonic()
        if number == signal.SIGINT:
            raise KeyboardInterrupt
        sys.exit(SIGNAL_EXIT_CODE + number)

    for number in heeded_signals():
        signal.signal(number, stop)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold stop signals back until the block is over. Only the main thread is ever interrupted by one."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []
    handlers = {number: signal.getsignal(number) for number in heeded_signals()}
    try:
        for number in handlers:
            signal.signal(number, lambda number, _frame: received.append(number))
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])
