"""Shares work among the processes that `accelerate launch` or `torchrun` starts, one for each device.

Every process runs the same command, so each must call `broadcast`, `map_across`, `on_main`, `on_each` and `all_reduce`
in the same order. Outside `run_launched` there is one process, and these are trivial and import no torch. So a process
group that a caller of the library has made is left alone.

Work that is handed to one of them runs alone: within it `num_processes()` is 1, and it may call them freely.

The processes always meet in one way, by gathering a `_Report` from each. A process that fails sends its error to
whichever meeting the others come to next, so none is left waiting. Its log messages travel likewise, and the main
process shows those that it has not shown itself.
"""

import logging
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from stratype.errors import StratypeError, explain
from stratype.signals import SIGNAL_EXIT_CODE, heeded_signals

if TYPE_CHECKING:
    from torch import Tensor
    from torch.distributed import ProcessGroup

Item = TypeVar("Item")
Result = TypeVar("Result")

_TIMEOUT = timedelta(days=30)  # The main process may work alone for long, and a process that ends is noticed at once.

logger = logging.getLogger(__name__)


def num_processes() -> int:
    """How many processes share the work at hand."""
    launch = _sharing()
    return launch.num_processes if launch else 1


def process_index() -> int:
    """This process's place among `num_processes()`."""
    launch = _sharing()
    return launch.process_index if launch else 0


def is_main_process() -> bool:
    """Whether this is the process that shows progress and writes files. Working alone does not make it so."""
    return _launch is None or _launch.process_index == 0


def broadcast(value: Result) -> Result:
    """The main process's `value`, in every process."""
    return on_main(lambda: value)


def on_main(work: Callable[[], Result]) -> Result:
    """Run `work` in the main process alone. Its result, or its error, reaches every process."""
    return map_across(lambda _: work(), [None])[0]


def on_each(work: Callable[[], object]) -> None:
    """Run `work` in every process, each alone. An error in any is raised in all."""

    def run(_index: int) -> None:
        work()

    map_across(run, range(num_processes()))


def map_across(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Process i does item i, of at most `num_processes()`. All get every result, or an error raised in any."""
    launch = _sharing()
    if launch is None:
        return [work(item) for item in items]
    if len(items) > launch.num_processes:
        raise ValueError(f"There are {len(items)} items for {launch.num_processes} processes.")

    result = None
    failure = None
    if launch.process_index < len(items):
        launch.is_alone = True
        try:
            result = work(items[launch.process_index])
        except Exception as error:
            failure = error
        finally:
            launch.is_alone = False
    return launch.meet(result, failure)[: len(items)]


def all_reduce(tensor: "Tensor") -> "Tensor":
    """The sum of every process's `tensor`. It goes by NCCL between separate GPUs, and otherwise by Gloo."""
    launch = _sharing()
    if launch is None:
        return tensor

    import torch
    from accelerate.utils import reduce

    on_gpus = launch.meet(tensor.is_cuda)
    nccl_group = launch.nccl_group if all(on_gpus) else None
    with launch.connected():
        if nccl_group is None:
            total: Tensor = reduce(tensor.cpu(), "sum")
            return total.to(tensor.device)
        total = tensor.clone()
        torch.distributed.all_reduce(total, group=nccl_group)
        return total


def was_launched() -> bool:
    """Whether a launcher started this process as one of several."""
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and "LOCAL_RANK" in os.environ


def run_launched(command: Callable[[], object]) -> None:
    """Run `command` as one process of a launch. An error in any process is raised in the main one."""
    global _launch
    launch = _launch = _Launch()
    failure: BaseException | None = None
    try:
        with _reporting_to_main(launch):
            command()
    except SystemExit as stop:
        if isinstance(stop.code, int) and stop.code > SIGNAL_EXIT_CODE:
            raise  # It waits for nobody. The others notice that the connection has closed.
        failure = stop if stop.code else None
    except Exception as error:
        failure = error
    finally:
        _launch = None
    launch.leave(failure)


@dataclass(frozen=True)
class _Report:
    """What one process brings to a meeting."""

    result: Any
    error: BaseException | None
    messages: list[tuple[int, str]]
    """The level and text of what it has logged since the last meeting."""
    is_leaving: bool


class _Launch(logging.Handler):
    """This process's part in a launch. As a log handler, it keeps messages until the next meeting."""

    def __init__(self) -> None:
        # This module keeps the process group of the moment in its default arguments. If diffusers imported it later,
        # Gloo's threads would outlive `leave`, and could abort the process as Python exits.
        import torch.distributed.nn.functional
        from accelerate import PartialState

        super().__init__()
        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        with warnings.catch_warnings(action="ignore"):  # It announces the number of threads that it chose.
            self._state = PartialState(cpu=True, backend="gloo", timeout=_TIMEOUT)
        self.num_processes: int = self._state.num_processes
        self.process_index: int = self._state.process_index
        self.is_alone = False
        self._messages: list[tuple[int, str]] = []
        self._is_connected = True
        self._ended_by: BaseException | None = None

    def emit(self, record: logging.LogRecord) -> None:
        self._messages.append((record.levelno, record.getMessage()))

    def meet(self, result: object = None, error: BaseException | None = None, *, is_leaving: bool = False) -> list[Any]:
        """Wait for the other processes, and return the result of each, or raise the first error among them."""
        from accelerate.utils import gather_object

        if self._ended_by:
            raise self._ended_by
        report = _Report(result, _portable(error), self._messages, is_leaving)
        with self.connected():
            reports: list[_Report] = gather_object([report])
        if self.process_index == 0:
            _show_new_messages(reports)
        self._messages = []

        for report in reports:
            error = error or report.error
        leaving = [report.is_leaving for report in reports]
        if any(leaving) and not all(leaving):
            error = error or StratypeError("One process finished early. Give every machine the same command and files.")
        if any(leaving):
            self._ended_by = error
        if error:
            raise error
        return [report.result for report in reports]

    def leave(self, failure: BaseException | None) -> None:
        """Tell the others how the command ended. The main process alone reports an error that all of them know."""
        try:
            if not self._ended_by:
                self.meet(error=failure, is_leaving=True)
        except (Exception, SystemExit) as error:
            failure = failure or error
        failure = failure or self._ended_by
        with suppress(StratypeError):
            if self._is_connected:  # A launcher kills the rest when one exits, so none does until all have saved.
                with self.connected():
                    self._state.wait_for_everyone()
                self._state.destroy_process_group()
        if failure and self.process_index > 0 and self._is_connected:
            sys.exit(1)
        if failure:
            raise failure

    @contextmanager
    def connected(self) -> Iterator[None]:
        """Around each transfer, which is where the loss of another process shows."""
        try:
            yield
        except RuntimeError as error:
            first_line = str(error).partition("\n")[0]
            message = first_line.rpartition("] ")[2]  # After the place in Gloo's source.
            cause = message.partition(". ")[0]
            self._is_connected = False
            self._ended_by = StratypeError(f"Another process of the launch has stopped, or cannot be reached: {cause}.")
            raise self._ended_by from error

    @cached_property
    def nccl_group(self) -> "ProcessGroup | None":
        """NCCL needs a GPU for each process."""
        import torch

        gpu = str(torch.cuda.get_device_properties(torch.cuda.current_device()).uuid)
        gpus = self.meet(gpu if torch.distributed.is_nccl_available() else None)
        if None in gpus or len(set(gpus)) < len(gpus):
            return None
        group: ProcessGroup = torch.distributed.new_group(backend="nccl")
        return group


_launch: _Launch | None = None


def _sharing() -> _Launch | None:
    return _launch if _launch and not _launch.is_alone else None


@contextmanager
def _reporting_to_main(launch: _Launch) -> Iterator[None]:
    """Keep this process's messages for the main one. Any other process prints nothing, and has nothing to save."""
    with ExitStack() as undo:
        logging.getLogger("stratype").addHandler(launch)
        undo.callback(logging.getLogger("stratype").removeHandler, launch)
        if launch.process_index > 0:
            nowhere = undo.enter_context(Path(os.devnull).open("w", encoding="utf-8", errors="replace"))
            undo.enter_context(redirect_stdout(nowhere))
            undo.enter_context(redirect_stderr(nowhere))
            for number in heeded_signals():  # Python's handlers do not run while it waits for the others.
                signal.signal(number, signal.SIG_DFL)
        yield


def _show_new_messages(reports: Sequence[_Report]) -> None:
    shown = set(reports[0].messages)
    for report in reports[1:]:
        for level, text in report.messages:
            if (level, text) not in shown:
                shown.add((level, text))
                logger.log(level, "%s", text)


def _portable(error: BaseException | None) -> BaseException | None:
    """An error as another process can receive it. A fault in the program brings its traceback along as text."""
    if not isinstance(error, Exception) or explain(error):
        return error
    return RuntimeError("Another process of the launch failed:\n" + "".join(traceback.format_exception(error)))
