"""The one training loop. A step's randomness depends only on the seed and its number, so resuming is exact."""

import io
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial, reduce
from pathlib import Path
from random import Random

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from mini.world.canvas import Array
from stratype.errors import StratypeError
from stratype.storage import write_file
from stratype.training.muon import Muon

logger = logging.getLogger(__name__)

SAVE_EVERY = 100
_THREADS = ThreadPoolExecutor(2)
_OUTER_LAYERS = (
    "conv_in", "conv_out", "quant_conv", "embeddings", "embedder", "classifier",
    "t5.shared", "relative_attention_bias", "transformer.proj_out",
)  # fmt: skip
"""Tables, and the first and last layers, which Adam trains in place of Muon."""

Batch = tuple[Tensor, ...]
DrawBatch = Callable[[Random, int, float], Batch]
"""Draws a batch, given a generator, the batch's size and the run's progress from 0 to 1."""


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch: int
    rate: float
    """The peak learning rate."""
    seed: int = 0
    shares: int = 1
    """Parts of a batch that go through the model side by side, in a thread each. Such a model must draw no noise."""

    def rate_at(self, step: int) -> float:
        """The learning rate warms up, holds, then decays to zero over the second half, so no EMA is needed."""
        return self.rate * min((step + 1) / 40, 1, 2 * (1 - step / self.steps))


@dataclass(frozen=True)
class Machine:
    device: str = "cpu"
    workers: int = 0
    """Processes that draw pictures ahead of the training one. They never change the result."""

    def autocast(self) -> torch.autocast:
        """bf16 where the hardware has it. Emulated, it is far slower than fp32."""
        if self.device == "cpu":
            return torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported())
        return torch.autocast("cuda", torch.bfloat16, enabled=torch.cuda.is_bf16_supported(including_emulation=False))


def pixels(pictures: Sequence[Array]) -> Tensor:
    """Pictures as the models take them: `[n, 3, h, w]` in [-1, 1]."""
    return torch.from_numpy(np.stack(pictures)).float().permute(0, 3, 1, 2) * 2 - 1


def train(
    model: nn.Module, draw: DrawBatch, schedule: Schedule, path: Path, machine: Machine, until: int | None = None
) -> int:
    """Bring `model` from the checkpoint at `path` to the last step, or to step `until`, and return the steps done.

    The model's `forward` takes a batch and gives its loss. It is left frozen.
    """
    model.to(machine.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimisers = _optimisers(model)
    done = _restore(path, schedule, model, optimisers)
    steps = range(done, schedule.steps if until is None else min(until, schedule.steps))
    batch_at = partial(_batch_at, draw, schedule)
    batches = DataLoader(steps, batch_size=None, collate_fn=batch_at, num_workers=machine.workers)  # type: ignore[arg-type, var-annotated]
    losses = []
    started = time.perf_counter()
    for step, batch in zip(steps, batches, strict=True):
        torch.manual_seed(Random(f"noise {schedule.seed} {step}").getrandbits(32))
        loss = _backward(model, batch, schedule.shares, machine)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, error_if_nonfinite=True)
        update = partial(_update, learning_rate=schedule.rate_at(step), machine=machine)
        list(_THREADS.map(update, optimisers))
        losses.append(loss)
        done = step + 1
        if done % SAVE_EVERY == 0 or done == steps.stop:
            _save(path, schedule, done, model, optimisers)
            seconds = (time.perf_counter() - started) / len(losses)
            logger.info("%s %d/%d: loss %.4f, %.2f s a step", path.stem, done, schedule.steps, np.mean(losses), seconds)
            losses = []
            started = time.perf_counter()
    model.eval().requires_grad_(False).zero_grad()  # Stale gradients would count in a later stage's clipping.
    return done


def _batch_at(draw: DrawBatch, schedule: Schedule, step: int) -> Batch:
    return draw(Random(f"lesson {schedule.seed} {step}"), schedule.batch, step / schedule.steps)


def _backward(model: nn.Module, batch: Batch, shares: int, machine: Machine) -> float:
    """Leave the batch's gradient on the weights. Tensors this small keep two cores busier as two passes than as one."""
    weights = [weight for weight in model.parameters() if weight.requires_grad]

    def differentiate(share: int) -> tuple[Tensor, ...]:
        inputs = [tensor[share::shares].to(machine.device) for tensor in batch]
        with machine.autocast():
            loss = model(*inputs) / shares
        return loss.detach(), *torch.autograd.grad(loss, weights)

    results = _THREADS.map(differentiate, range(shares))
    totals = [reduce(torch.add, terms) for terms in zip(*results, strict=True)]
    loss, *gradients = totals
    for weight, gradient in zip(weights, gradients, strict=True):
        weight.grad = gradient
    return loss.item()


def _update(optimiser: torch.optim.Optimizer, learning_rate: float, machine: Machine) -> None:
    for group in optimiser.param_groups:
        group["lr"] = learning_rate
    with machine.autocast():  # For Muon's matrix products. The weights and all state stay in fp32.
        optimiser.step()


def _optimisers(model: nn.Module) -> list[torch.optim.Optimizer]:
    hidden: list[Tensor] = []
    others: list[Tensor] = []
    for name, weight in model.named_parameters():
        if not weight.requires_grad:
            continue
        if weight.ndim > 1 and not any(layer in name for layer in _OUTER_LAYERS):
            hidden.append(weight)
        else:
            others.append(weight)
    # Two Muons, so that each thread updates half of the matrices.
    return [Muon(hidden[::2], decay=0.02), Muon(hidden[1::2], decay=0.02), torch.optim.Adam(others, betas=(0.9, 0.99))]


def _save(path: Path, schedule: Schedule, done: int, model: nn.Module, optimisers: list[torch.optim.Optimizer]) -> None:
    states = [optimiser.state_dict() for optimiser in optimisers]
    buffer = io.BytesIO()
    torch.save({"schedule": asdict(schedule), "done": done, "model": model.state_dict(), "optimisers": states}, buffer)
    write_file(path, buffer.getvalue(), overwrite=True)


def _restore(path: Path, schedule: Schedule, model: nn.Module, optimisers: list[torch.optim.Optimizer]) -> int:
    """Load the checkpoint, if there is one, and return the number of steps that it has done."""
    if not path.exists():
        return 0
    checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    saved = Schedule(**checkpoint["schedule"])
    if saved != schedule:
        raise StratypeError(f"{path} was begun with {saved}, not {schedule}. Use its plan, or move the file away.")
    model.load_state_dict(checkpoint["model"])
    for optimiser, state in zip(optimisers, checkpoint["optimisers"], strict=True):
        optimiser.load_state_dict(state)
    return int(checkpoint["done"])
