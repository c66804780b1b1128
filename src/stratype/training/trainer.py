"""The one trainer, for any `Trainable` on any backbone, in one process or several."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Generic, TypeVar

import torch
from torch import Tensor
from torch.optim import Optimizer

from stratype.core.backbone import TrainingBackbone
from stratype.core.conditioning import ConceptVectors, EncodedPrompts
from stratype.core.prompts import Prompt
from stratype.core.trainable import State, Trainable
from stratype.distributed import all_reduce, num_processes, process_index
from stratype.errors import StratypeError, is_out_of_memory, option
from stratype.training.batches import Batch
from stratype.training.cuda_graphs import GraphedDenoiser
from stratype.training.memory import release_memory
from stratype.training.objective import LossTerm, by_name, evaluate_terms, forward_pass, reconstruction

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

_AVERAGING_POWER = 3
"""In the running average, step n weighs about n to this power (polynomial-decay averaging, Shamir and Zhang 2013)."""


def adam(parameters: Sequence[Tensor], learning_rate: float, *, averaged: bool) -> Optimizer:
    """A running average of the parameters takes the place of momentum."""
    momentum = 0.0 if averaged else 0.9
    return torch.optim.Adam(parameters, learning_rate, betas=(momentum, 0.999))


class Trainer(Generic[Result]):
    """Gradient descent on a trainable's parameters. The model is held only while a step runs.

    `pass_size` is the micro-batch: how many samples go through the denoiser at once. 0 means one, with gradient
    checkpointing. It shrinks when memory runs out.

    What is `learned` is the latest parameters, or with `averaged` their running average. That steadies small batches as
    a decaying learning rate would, without knowing when the run will end.
    """

    def __init__(
        self,
        backbone: TrainingBackbone,
        trainable: Trainable[Result],
        added_terms: Sequence[LossTerm],
        *,
        pass_size: int,
        averaged: bool,
    ) -> None:
        self.backbone = backbone
        self.trainable = trainable
        self.terms = by_name([reconstruction, *added_terms])
        self.pass_size = pass_size
        self.averaged = averaged
        self.parameters = tuple(trainable.parameters)
        self.learned = tuple(parameter.detach().clone() for parameter in self.parameters)
        self.optimisers = trainable.optimisers(averaged=averaged)
        self.scaler = torch.amp.GradScaler(backbone.device.type, enabled=backbone.dtype == torch.float16)
        self.steps = 0
        self._graphed: GraphedDenoiser | None = None

    # One step

    def step(self, batch: Batch) -> dict[str, float]:
        """Learn from a batch, and return its loss by term. Every process of a launch is given the whole batch."""
        while True:
            losses, is_finite = self._sum_over_processes(self.accumulate(batch))
            if is_finite:
                break
            self._lower_loss_scale(losses)

        for optimiser in self.optimisers:
            self.scaler.step(optimiser)
        self.scaler.update()
        self.steps += 1
        self._update_average()
        return losses

    def accumulate(self, batch: Batch) -> Tensor:
        """Leave on the parameters this process's part of the batch's gradient, and return its part of each loss."""
        return self._within_memory(self._accumulate, batch)

    def _accumulate(self, batch: Batch) -> Tensor:
        """The backward pass has two stages: each pass to the captions' embeddings, then their sum to the parameters."""
        for optimiser in self.optimisers:
            optimiser.zero_grad()
        shard = batch.shard(process_index(), num_processes())
        losses = batch.latents.new_zeros(len(self.terms))
        # The text encoders' graph takes about a gigabyte a caption on SDXL, so it is kept only where there is room.
        keep_graph = self.pass_size > 1 and len(_with_concept(batch.captions)) == 1

        with self._attached(self.parameters) as vectors, torch.enable_grad():
            with torch.set_grad_enabled(keep_graph):
                encoded = self.backbone.encode_prompts(batch.captions, vectors)  # All, so that shards are padded alike.
            detached = encoded.detach()
            for tensor in detached.tensors:
                tensor.requires_grad_()

            for micro_batch, terms in self._passes(shard):
                graphed = self._graphed if len(micro_batch) == len(shard) else None
                attempt = forward_pass(self.backbone, micro_batch, detached, vectors, self.steps, graphed)
                pass_losses = evaluate_terms(terms, attempt) * len(micro_batch) / len(batch)
                torch.autograd.backward(self.scaler.scale(pass_losses.sum()))
                losses[: len(terms)] += pass_losses.detach()

            for caption in _with_concept(shard.captions):
                with_graph = encoded if keep_graph else self.backbone.encode_prompts([caption], vectors)
                _backward_through_encoders(caption, with_graph, detached)
        return losses

    def _passes(self, shard: Batch) -> Iterator[tuple[Batch, Mapping[str, LossTerm]]]:
        """Each micro-batch and its loss terms. Added terms are about the concept, so they skip samples without it."""
        has_added_terms = len(self.terms) > 1
        count = sum(bool(caption.mentions) for caption in shard.captions) if has_added_terms else len(shard)
        for micro_batch in shard[:count].split(self.pass_size or 1):
            yield micro_batch, self.terms
        for micro_batch in shard[count:].split(self.pass_size or 1):
            yield micro_batch, by_name([reconstruction])

    def _sum_over_processes(self, losses: Tensor) -> tuple[dict[str, float], bool]:
        """Sum the parameters' gradients. Return the summed losses by term, and whether everything is finite."""
        gradients = []
        for parameter in self.parameters:
            if parameter.grad is None:  # This process had no samples.
                parameter.grad = self.scaler.scale(torch.zeros_like(parameter))  # The scaler must see every step.
            gradients.append(parameter.grad)

        total = all_reduce(torch.cat([losses, *(gradient.flatten() for gradient in gradients)]))
        losses, *summed_gradients = total.split([len(losses), *(gradient.numel() for gradient in gradients)])
        for parameter, summed in zip(self.parameters, summed_gradients, strict=True):
            parameter.grad = summed.view_as(parameter)

        is_finite = total.isfinite().all().reshape(1)
        *loss_values, all_finite = torch.cat([losses, is_finite]).tolist()  # The host's one wait for the device.
        return dict(zip(self.terms, loss_values, strict=True)), bool(all_finite)

    def _lower_loss_scale(self, losses: Mapping[str, float]) -> None:
        """If the scaled gradient overflowed fp16, the step is repeated at half the scale, rather than skipped."""
        not_finite = [name for name, loss in losses.items() if not math.isfinite(loss)]
        if not_finite and reconstruction.__name__ not in not_finite:
            raise StratypeError(f"The loss {not_finite[0]} is not finite at step {self.steps + 1}.")
        if not_finite or self.scaler.get_scale() <= 1:
            advice = f"Start again with a lower {option('learning_rate')}"
            if self.backbone.dtype == torch.float16:
                advice += f", or load the model with {option('dtype', 'bfloat16')} or float32"
            raise StratypeError(f"The loss or its gradient is not finite at step {self.steps + 1}. {advice}.")
        self.scaler.update(self.scaler.get_scale() / 2)

    def _update_average(self) -> None:
        newest_share = (_AVERAGING_POWER + 1) / (_AVERAGING_POWER + self.steps) if self.averaged else 1
        with torch.no_grad():
            torch._foreach_lerp_(self.learned, self.parameters, newest_share)

    # What has been learned

    def result(self) -> Result:
        return self.trainable.result(self.learned, self.steps)

    def result_at(self, state: State) -> Result:
        """What had been learned when `state` was taken."""
        learned = [state[f"learned.{index}"] for index in range(len(self.learned))]
        return self.trainable.result(learned, int(state["steps"]))

    def validation_loss(self, batch: Batch) -> float:
        """The reconstruction loss of a batch, with what has been learned."""
        return all_reduce(self._within_memory(self._validation_loss, batch)).item()

    @torch.no_grad()
    def _validation_loss(self, batch: Batch) -> Tensor:
        shard = batch.shard(process_index(), num_processes())
        loss = batch.latents.new_zeros(1)
        with self._attached(self.learned) as vectors:
            encoded = self.backbone.encode_prompts(batch.captions, vectors)
            for micro_batch in shard.split(self.pass_size or 1):
                attempt = forward_pass(self.backbone, micro_batch, encoded, vectors, self.steps)
                loss += reconstruction(attempt) * len(micro_batch) / len(batch)
        return loss

    def state(self) -> State:
        """A copy of all that the next step depends on."""
        state = {"steps": torch.tensor(self.steps)}
        for key, value in self.scaler.state_dict().items():
            state[f"scaler.{key}"] = torch.tensor(value)
        for index, parameter in enumerate(self.parameters):
            state[f"learned.{index}"] = self.learned[index]
            for optimiser in self.optimisers:
                for key, value in optimiser.state.get(parameter, {}).items():
                    state[f"adam.{index}.{key}"] = value
        return {**copied(state), **self.trainable.state()}

    def fits(self, state: State) -> bool:
        """Whether `state` has tensors of the shapes that this trainer learns."""
        expected = dict(self.trainable.state())
        for index, learned in enumerate(self.learned):
            expected[f"learned.{index}"] = learned
        return all(key in state and state[key].shape == tensor.shape for key, tensor in expected.items())

    def restore(self, state: State) -> None:
        self.steps = int(state["steps"])
        self.trainable.restore(state)
        scaler_state = _section(state, "scaler.")
        if scaler_state:
            self.scaler.load_state_dict({key: value.item() for key, value in scaler_state.items()})

        moments = {}
        for index, parameter in enumerate(self.parameters):
            self.learned[index].copy_(state[f"learned.{index}"])
            moments[parameter] = _section(state, f"adam.{index}.")
        for optimiser in self.optimisers:
            parameters = chain.from_iterable(group["params"] for group in optimiser.param_groups)
            by_position = {position: moments[each] for position, each in enumerate(parameters) if moments[each]}
            optimiser.load_state_dict({**optimiser.state_dict(), "state": by_position})

    # The model and its memory

    @contextmanager
    def replaying(self, batch_size: int) -> Iterator[None]:
        """Within the block, steps run as CUDA graphs if there is room. A graph keeps a pass's memory to itself."""
        device = self.backbone.device
        if device.type != "cuda" or self.pass_size < 2 * batch_size:
            yield
            return
        self._graphed = GraphedDenoiser(self.backbone, self.parameters)
        try:
            yield
        finally:
            self._graphed = None
            release_memory(device)

    @contextmanager
    def _attached(self, values: Sequence[Tensor]) -> Iterator[ConceptVectors]:
        with (
            self.backbone.frozen(gradient_checkpointing=self.pass_size == 0),
            self.trainable.attached(self.backbone, values) as vectors,
        ):
            yield vectors

    def _within_memory(self, work: Callable[[Batch], Tensor], batch: Batch) -> Tensor:
        """Each time that memory runs out, start the batch again in smaller passes. No other process need know."""
        while True:
            try:
                return work(batch)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                if self.pass_size == 0:
                    error.add_note(
                        "Not even one sample fits, with gradient checkpointing. "
                        f"Close other programs that use the device, or learn at a smaller {option('size')}."
                    )
                    raise
            self._graphed = None
            release_memory(self.backbone.device)
            self._shrink_passes(len(batch.shard(process_index(), num_processes())))

    def _shrink_passes(self, sample_count: int) -> None:
        if self.pass_size > 1:
            self.pass_size = max(1, min(self.pass_size, sample_count) // 2)
            logger.warning("Out of memory, so learning goes on in passes of %d, to the same result.", self.pass_size)
        else:
            self.pass_size = 0
            logger.warning("Out of memory, so learning goes on with gradient checkpointing, to the same result.")


def _with_concept(captions: Sequence[Prompt]) -> list[Prompt]:
    """The distinct captions through which a gradient can reach any vectors. They come first in a batch."""
    return [caption for caption in dict.fromkeys(captions) if caption.mentions]


def _backward_through_encoders(caption: Prompt, with_graph: EncodedPrompts, detached: EncodedPrompts) -> None:
    """Send one caption's part of the gradient on `detached` back through `with_graph`, where its rows come first."""
    first_row = min(detached.rows[caption].values())
    outputs = []
    gradients = []
    for output, batch_tensor in zip(with_graph.tensors, detached.tensors, strict=True):
        if output.requires_grad and batch_tensor.grad is not None:
            rows = slice(first_row, first_row + len(output))
            tokens = slice(output.shape[1])  # Any later tokens only padded it to the length of the other captions.
            outputs.append(output)
            gradients.append(batch_tensor.grad[rows, tokens])
    torch.autograd.backward(outputs, gradients)


def copied(state: State) -> State:
    """A LoRA's state has a thousand tensors. Copied together, they take a GPU a few kernel launches."""
    keys_by_kind = defaultdict(list)
    for key, tensor in state.items():
        keys_by_kind[tensor.device, tensor.dtype].append(key)
    copies: dict[str, Tensor] = {}
    for keys in keys_by_kind.values():
        originals = [state[key].detach() for key in keys]
        copies.update(zip(keys, torch._foreach_mul(originals, 1), strict=True))
    return copies


def _section(state: State, prefix: str) -> dict[str, Tensor]:
    """Copies, since Adam would update the caller's tensors in place."""
    section = {}
    for key, value in state.items():
        if key.startswith(prefix):
            section[key.removeprefix(prefix)] = value.clone()
    return section
