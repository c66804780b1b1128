"""Replays the denoiser's forward and backward pass as CUDA graphs.

At a small batch, a fast GPU finishes each kernel before Python has launched the next. A graph launches a whole pass at
once. It runs the same kernels, so the result is the same, and recording takes under a second.
"""

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import cast

import torch
from torch import Tensor

from stratype.core.backbone import TrainingBackbone
from stratype.core.conditioning import Conditioning

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Gathered(Conditioning):
    """Each layer's embeddings, already looked up. Captions change from step to step, and a graph takes only tensors."""

    by_layer: Mapping[str, Tensor] = field(default_factory=dict)

    def embeddings(self) -> dict[str, Tensor]:
        return dict(self.by_layer)


class GraphedDenoiser:
    """Stands in for `backbone.predict`, once in a step: each call overwrites the last one's output and gradients.

    The first call is recorded. One with other shapes, such as a longer caption's, runs in the ordinary way.
    `parameters` must hold whatever else the denoiser reads that takes a gradient, such as a LoRA.
    """

    def __init__(self, backbone: TrainingBackbone, parameters: Sequence[Tensor]) -> None:
        self._backbone = backbone
        self._parameters = parameters
        self._shapes: list[torch.Size] | None = None
        self._replay: Callable[..., Tensor] | None = None

    def __call__(self, latents: Tensor, timesteps: Tensor, conditioning: Conditioning) -> Tensor:
        assert conditioning.crops is not None
        inputs = [latents, timesteps, conditioning.crops, *conditioning.embeddings().values()]
        shapes = [tensor.shape for tensor in inputs]
        if self._shapes is None:
            self._shapes = shapes
            self._replay = self._record(inputs, conditioning)
        if self._replay is None or shapes != self._shapes:
            return self._backbone.predict(latents, timesteps, conditioning)
        return self._replay(*inputs, *self._parameters)

    def _record(self, inputs: Sequence[Tensor], conditioning: Conditioning) -> Callable[..., Tensor] | None:
        backbone = self._backbone

        def predict(latents: Tensor, timesteps: Tensor, crops: Tensor, *embeddings_and_parameters: Tensor) -> Tensor:
            by_layer = dict(zip(conditioning.prompts, embeddings_and_parameters, strict=False))
            gathered = _Gathered(conditioning.encoded, conditioning.prompts, crops, by_layer=by_layer)
            return backbone.predict(latents, timesteps, gathered)

        buffers = [tensor.detach().clone().requires_grad_(tensor.requires_grad) for tensor in inputs]
        with torch.cuda.device(backbone.device):
            if _waits_for_device(partial(predict, *buffers)):
                logger.warning(
                    "A hook or processor of this model waits for the GPU, so learning runs without CUDA graphs."
                )
                return None
            # Recording has a stream of its own, which PyTorch notes when gradients later arrive on another.
            warnings.filterwarnings("ignore", "The AccumulateGrad node's stream")
            replay = torch.cuda.make_graphed_callables(
                predict, (*buffers, *self._parameters), num_warmup_iters=1, allow_unused_input=True
            )
        return cast(Callable[..., Tensor], replay)


@torch.no_grad()
def _waits_for_device(work: Callable[[], object]) -> bool:
    """Such work cannot be recorded. We ask beforehand, since a failed recording breaks CUDA's random generator."""
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    return any("called a synchronizing" in str(warning.message) for warning in caught)
