"""The one trainer: XTI and plain TI, for every model family."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import Tensor

from stratype.core.backbone import TrainingBackbone
from stratype.core.conditioning import EncodedPrompts
from stratype.core.prompts import Prompt
from stratype.crew import Crew
from stratype.errors import StratypeError, is_out_of_memory
from stratype.training.batches import Batch
from stratype.training.memory import release_memory
from stratype.training.objective import Attempt, LossTerm, denoise, reconstruction

logger = logging.getLogger(__name__)

State = Mapping[str, Tensor]
Result = TypeVar("Result")

_RECENCY = 3
"""In the average, step n of a run weighs about n to this power (Shamir and Zhang 2013)."""


class Trainer:
    """Adam on a concept's vectors and nothing else. The model is hooked only while a step runs.

    `pass_size` samples go through the U-Net at once; 0 means one, with gradient checkpointing. It shrinks when
    memory runs out.

    What is `learned` is the latest `vectors`, or with `averaged` their running average. That steadies small batches as
    a falling rate would, and need not know when the run will end. It also replaces momentum, which lags and overshoots.
    """

    def __init__(
        self,
        model: TrainingBackbone,
        name: str,
        start: Sequence[Tensor],
        rate: float,
        terms: Sequence[LossTerm],
        *,
        pass_size: int,
        averaged: bool,
    ) -> None:
        self.model = model
        self.name = name
        self.terms = (reconstruction, *terms)
        self.pass_size = pass_size
        self.vectors = tuple(vectors.clone().requires_grad_() for vectors in start)
        self.learned = tuple(vectors.clone() for vectors in start)
        self.averaged = averaged
        self.optimiser = torch.optim.Adam(self.vectors, rate, betas=(0.0 if averaged else 0.9, 0.999))
        self.scaler = torch.amp.GradScaler(model.device.type, enabled=model.dtype == torch.float16)
        self.steps = 0

    def step(self, batch: Batch, crew: Crew["Trainer"] | None = None) -> None:
        while True:
            loss = self._accumulate_across(crew, batch) if crew and crew.size > 1 else self.accumulate(batch)
            gradients = [vectors.grad.flatten() for vectors in self.vectors if vectors.grad is not None]
            results = torch.cat([loss[None], *gradients])
            if results.isfinite().all():  # Until here, the host has not waited for the device.
                break
            if not loss.isfinite() or self.scaler.get_scale() <= 1:
                raise StratypeError(
                    f"The loss or its gradient is not finite at step {self.steps + 1}. "
                    "Try --dtype bfloat16 or float32, or start again with a lower --learning-rate."
                )
            self.scaler.update(self.scaler.get_scale() / 2)  # The scale overflowed fp16. The step is not skipped.
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.steps += 1
        for learned, vectors in zip(self.learned, self.vectors, strict=True):
            learned.lerp_(vectors.detach(), (_RECENCY + 1) / (_RECENCY + self.steps) if self.averaged else 1)

    def accumulate(self, batch: Batch) -> Tensor:
        """Leave the batch's gradient on the vectors, and return its loss."""
        return self._within_memory(self._accumulate, batch)

    def measure(self, batch: Batch) -> float:
        """The reconstruction loss of a batch, with what has been learned."""
        return self._within_memory(self._measure, batch)

    def _within_memory(self, work: Callable[[Batch], Result], batch: Batch) -> Result:
        """Each time that memory runs out, start the batch again in passes of half the size."""
        while True:
            try:
                return work(batch)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                if self.pass_size == 0:
                    error.add_note(
                        "Not even one sample fits, with gradient checkpointing. "
                        "Close other programs that use the device, or learn at a smaller --size."
                    )
                    raise
            release_memory(self.model.device)
            if self.pass_size > 1:
                self.pass_size = max(1, min(self.pass_size, len(batch)) // 2)
                logger.warning(
                    "Out of memory, so learning goes on in passes of %d, to the same result.", self.pass_size
                )
            else:
                self.pass_size = 0
                logger.warning("Out of memory, so learning goes on with gradient checkpointing, to the same result.")

    def _accumulate(self, batch: Batch) -> Tensor:
        """Each pass adds to the gradient of the captions' encoding.

        The sum then goes back through the text encoders a caption at a time. Their graph takes about a gigabyte for
        each caption on SDXL, so it is kept through the passes only for a lone caption, where there is room for several
        samples. Otherwise it is built again.
        """
        self.optimiser.zero_grad()
        loss = batch.latents.new_zeros(())
        kept = self.pass_size > 1 and len(set(batch.captions)) == 1
        with self._hooked(), torch.enable_grad():
            with torch.set_grad_enabled(kept):
                whole = self._encode(batch.captions)
            encoded = whole.detach()
            leaves = [tensor.requires_grad_() for tensor in encoded.tensors]
            for part in batch.split(self.pass_size or 1):
                attempt = Attempt(self.steps, self.vectors, part, *denoise(self.model, part, encoded))
                share = torch.stack([term(attempt) for term in self.terms]).sum() * len(part) / len(batch)
                torch.autograd.backward(self.scaler.scale(share))
                loss += share.detach()
            gradients = [leaf.grad for leaf in leaves if leaf.grad is not None]
            for caption, by_layer in encoded.rows.items():
                outputs = (whole if kept else self._encode([caption])).tensors
                first_row = min(by_layer.values())
                caption_gradients = []
                for output, batch_gradient in zip(outputs, gradients, strict=True):
                    rows = slice(first_row, first_row + len(output))
                    tokens = slice(output.shape[1])  # Any later chunks only padded it to the length of the others.
                    caption_gradients.append(batch_gradient[rows, tokens])
                torch.autograd.backward(outputs, caption_gradients)
        return loss

    def _encode(self, captions: Sequence[Prompt]) -> EncodedPrompts:
        return self.model.encode_prompts(captions, {self.name: self.vectors})

    def _accumulate_across(self, crew: Crew["Trainer"], batch: Batch) -> Tensor:
        """As `accumulate`, with a part of the batch for each process."""
        state = {key: tensor.cpu() for key, tensor in self.state().items()}
        parts = batch.to("cpu").split(math.ceil(len(batch) / crew.size))
        results = crew.map(Trainer._gradients, [(state, part) for part in parts])
        shares = []
        for result, part in zip(results, parts, strict=True):
            shares.append([tensor * len(part) / len(batch) for tensor in result])
        loss, *gradients = (torch.stack(column).sum(0) for column in zip(*shares, strict=True))
        for vectors, gradient in zip(self.vectors, gradients, strict=True):
            vectors.grad = gradient.to(vectors.device)
        return loss.to(self.model.device)

    def _gradients(self, share: tuple[State, Batch]) -> list[Tensor]:
        """A batch's loss at a state, then its gradient for each text encoder's vectors."""
        self.restore(share[0])
        loss = self.accumulate(share[1].to(self.model.device))
        return [loss.cpu(), *(vectors.grad.cpu() for vectors in self.vectors if vectors.grad is not None)]

    @torch.no_grad()
    def _measure(self, batch: Batch) -> float:
        with self._hooked():
            encoded = self.model.encode_prompts(batch.captions, {self.name: self.learned})
            parts = batch.split(self.pass_size or 1)
            attempts = (Attempt(self.steps, self.learned, part, *denoise(self.model, part, encoded)) for part in parts)
            return sum(reconstruction(attempt).item() * len(attempt.batch) for attempt in attempts) / len(batch)

    def state(self) -> State:
        """A copy of all that the next step depends on."""
        state = {"steps": torch.tensor(self.steps)}
        state |= {f"scaler.{key}": torch.tensor(value) for key, value in self.scaler.state_dict().items()}
        for index, vectors in enumerate(self.vectors):
            state |= {f"vectors.{index}": vectors.detach().clone(), f"learned.{index}": self.learned[index].clone()}
            state |= {f"adam.{index}.{key}": value.clone() for key, value in self.optimiser.state[vectors].items()}
        return state

    def restore(self, state: State) -> None:
        def section(prefix: str) -> dict[str, Tensor]:
            """Copies, since Adam would update the caller's tensors in place."""
            return {key.removeprefix(prefix): value.clone() for key, value in state.items() if key.startswith(prefix)}

        self.steps = int(state["steps"])
        if scaler := section("scaler."):
            self.scaler.load_state_dict({key: value.item() for key, value in scaler.items()})
        for index, vectors in enumerate(self.vectors):
            vectors.detach().copy_(state[f"vectors.{index}"])
            self.learned[index].copy_(state[f"learned.{index}"])
        moments = {index: section(f"adam.{index}.") for index in range(len(self.vectors))}
        moments = {index: values for index, values in moments.items() if values}
        self.optimiser.load_state_dict({**self.optimiser.state_dict(), "state": moments})

    @contextmanager
    def _hooked(self) -> Iterator[None]:
        with self.model.frozen(gradient_checkpointing=not self.pass_size):
            yield
