"""Shares work among the processes that `accelerate launch` or `torchrun` starts, one for each device.

The first process runs the command as if it were alone, and only it writes files. The others load the same model and
wait for shares. These are small, a batch of latents or a few pictures, so they travel over Gloo whatever the device.
"""

import functools
import logging
import os
import pickle
import signal
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, Generic, TypeVar

import torch
from torch import distributed

from stratype.backends.unet.backbone import UNetBackbone
from stratype.loading.pipelines import LOADINGS, load_pipeline
from stratype.loading.settings import LoadConfig
from stratype.signals import heeded_signals

Member = TypeVar("Member")
Share = TypeVar("Share")
Result = TypeVar("Result")

_PATIENCE = timedelta(days=30)  # The first process may download or judge for long, and a dead one is noticed at once.
_size = 1  # A process group that the caller of our library has made for itself is none of our business.


class Crew(Generic[Member]):
    """`member` in this process, and a twin of it, `make(model, *arguments)`, in each of the others."""

    def __init__(self, member: Member, make: Callable[..., Member], model: Any, *arguments: object) -> None:
        self.size = _size
        self._member = member
        self._twin = pickle.dumps((LOADINGS[model.unet], make, arguments)) if self.size > 1 else b""

    def map(self, work: Callable[[Member, Share], Result], shares: Sequence[Share]) -> list[Result]:
        """Do up to `size` shares at once. An error in any process is raised here."""
        if len(shares) == 1:
            return [work(self._member, shares[0])]
        _scatter([(self._twin, work, shares[rank : rank + 1]) for rank in range(self.size)])
        outcomes = _gather(lambda: [work(self._member, shares[0])])
        if errors := [outcome for outcome in outcomes if isinstance(outcome, Exception)]:
            raise errors[0]
        return [result for outcome in outcomes for result in outcome]


def run_launched(command: Callable[[], object]) -> None:
    """Run `command` in the first of the launched processes, with the others as its crew."""
    global _size
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    distributed.init_process_group("gloo", timeout=_PATIENCE)
    if distributed.get_rank():
        _serve()
        return
    _size = distributed.get_world_size()
    try:
        command()
    except SystemExit as stop:
        if stop.code:  # The launcher stops the others.
            raise
    _scatter([None] * _size)
    distributed.destroy_process_group()


def _serve() -> None:
    for number in heeded_signals():  # There is nothing to save here, and a waiting process must stop.
        signal.signal(number, signal.SIG_DFL)
    while order := _scatter(None):
        _gather(functools.partial(_obey, *order))
    distributed.destroy_process_group()


def _obey(twin: bytes, work: Callable[[Any, Any], Any], shares: Sequence[Any]) -> list[Any]:
    return [work(_twin(twin), share) for share in shares]


@functools.lru_cache(maxsize=2)  # A trainer, and the drawing of its previews.
def _twin(description: bytes) -> object:
    loading, make, arguments = pickle.loads(description)
    logging.disable(logging.WARNING)  # The first process has said all this already.
    try:
        return make(_model(loading), *arguments)
    finally:
        logging.disable(logging.NOTSET)


_models: dict[LoadConfig, UNetBackbone] = {}


def _model(loading: LoadConfig) -> UNetBackbone:
    if loading not in _models:
        _twin.cache_clear()
        _models.clear()  # Before the next is loaded, since two may not fit.
        _models[loading] = UNetBackbone(load_pipeline(loading))
        _models[loading].pipe.set_progress_bar_config(disable=True)
    return _models[loading]


def _scatter(orders: list[Any] | None) -> Any:
    received = [None]
    distributed.scatter_object_list(received, orders, src=0)
    return received[0]


def _gather(work: Callable[[], object]) -> list[Any]:
    """Every process's result or error, in the first process."""
    try:
        outcome = work()
    except Exception as error:
        outcome = error
    outcomes = [None] * _size
    distributed.gather_object(outcome, None if distributed.get_rank() else outcomes, dst=0)
    return outcomes
