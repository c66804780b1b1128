"""Adds tuned concepts' weights to a U-Net's modules, by hooks, only where each concept is read.

A concept's update is multiplied by a gate, which is 1 in the pictures, layers and regions whose prompt mentions the
concept, and 0 elsewhere. The U-Net's own weights never change, and any adapter that it has stays in place.
"""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, linear

from stratype.backends.unet.memory import without_checkpointing
from stratype.core.conditioning import Conditioning
from stratype.core.layers import Grid, Layer, LayerMap
from stratype.core.lora import ConceptWeights, LowRank, TunedModules, TunedWeights
from stratype.core.regions import WHOLE_PICTURE, Region
from stratype.errors import StratypeError

_ATTENTION = (".to_q", ".to_k", ".to_v", ".to_out.0")
_CONVOLUTIONS = (".conv1", ".conv2")
_SUFFIXES = {"attention": _ATTENTION, "convolutions": _CONVOLUTIONS, "both": _ATTENTION + _CONVOLUTIONS}
READS_CONTEXT = (".attn2.to_k", ".attn2.to_v")


class Gate(NamedTuple):
    """Where one layer reads one concept."""

    cells: Tensor
    """`[batch, 1, rows, columns]`. Without regions, one cell stands for all."""
    tokens: Tensor
    """`[batch, tokens, 1]`, over the layer's context. Without regions, one token stands for all."""

    @classmethod
    def whole(cls, mentions: Tensor) -> "Gate":
        """From `[batch, 1]`, for a layer without regions."""
        return cls(mentions[:, :, None, None], mentions[:, :, None])


Gates = Mapping[tuple[str, str], Gate]
"""By the names of a concept and a layer. A pair that is left out is closed."""


def layer_gate(mentions: Tensor, regions: Sequence[Region], grid: Grid, prompt_length: int, tokens: int) -> Gate:
    """`mentions` is `[batch, prompts]`: 1 where the layer's prompt, then each region's, mentions the concept."""
    if not regions:
        return Gate.whole(mentions)
    gate = Gate(mentions.new_empty(len(mentions), 1, *grid), mentions.new_zeros(len(mentions), tokens, 1))
    for index, region in enumerate([WHOLE_PICTURE, *regions]):
        is_read = mentions[:, index, None, None]
        rows, columns = region.cells(grid)
        gate.cells[:, 0, rows, columns] = is_read
        gate.tokens[:, index * prompt_length : (index + 1) * prompt_length] = is_read
    return gate


def modules_of(unet: nn.Module, layer: Layer, which: TunedModules = "both") -> dict[str, nn.Module]:
    """By path, what can be tuned in a layer. As kohya counts blocks, that includes the ResNet before it."""
    resnet = layer.path.replace(".attentions.", ".resnets.")
    modules = {}
    for root in (resnet, layer.path):
        for path, module in unet.get_submodule(root).named_modules(prefix=root):
            if path.endswith(_SUFFIXES[which]):
                modules[path] = module
    return modules


def weight_shape(module: nn.Module) -> tuple[int, ...]:
    """From its sizes, since an offloaded or quantised module has no ordinary weight. An adapter wraps the module."""
    base = getattr(module, "base_layer", module)
    if isinstance(base, nn.Conv2d):
        return (base.out_channels, base.in_channels, *base.kernel_size)
    assert isinstance(base, nn.Linear)
    return base.out_features, base.in_features


class Gatekeeper(threading.local):
    """Holds the gates of this thread's next U-Net call. Another thread's calls find them all closed."""

    def __init__(self) -> None:
        self.gates: Gates = {}


@contextmanager
def gated(unet: nn.Module, layers: LayerMap, weights: ConceptWeights) -> Iterator[Gatekeeper]:
    """Within the block, each concept's weights act through the gates that the keeper holds."""
    keeper = Gatekeeper()

    def add_gated(key: tuple[str, str], path: str, update: LowRank, inputs: Tensor, output: Tensor) -> Tensor:
        gate = keeper.gates.get(key)
        if gate is None:
            return output
        if output.ndim == 4:
            strength = gate.cells
        else:
            strength = gate.tokens if path.endswith(READS_CONTEXT) else gate.cells.flatten(2).mT
        return output.addcmul(_change(update, inputs), strength)

    with ExitStack() as hooks:
        for concept, tuned in weights.items():
            for path, layer in _layers_of(unet, layers, tuned, f"<{concept}>").items():
                hook = partial(add_gated, (concept, layer.name), path, tuned[path])
                hooks.enter_context(_hooked(unet.get_submodule(path), hook))
        if weights:
            hooks.enter_context(torch.compiler.set_stance("force_eager"))  # Compiled blocks would miss new hooks.
        yield keeper


@contextmanager
def as_conditioned(unet: nn.Module, layers: LayerMap, conditioning: Conditioning) -> Iterator[None]:
    """For one call of the U-Net, with the gates open wherever `conditioning` mentions a tuned concept."""
    if not conditioning.weights:
        yield
        return
    gates = {}
    for concept, (layer, prompts) in product(conditioning.weights, conditioning.prompts.items()):
        mentions = [[concept in prompt.mentions] for prompt in prompts]
        gates[concept, layer] = Gate.whole(conditioning.encoded.embeddings.new_tensor(mentions))
    with gated(unet, layers, conditioning.weights) as keeper, without_checkpointing(unet):
        keeper.gates = gates
        yield


@contextmanager
def ungated(unet: nn.Module, layers: LayerMap, weights: TunedWeights) -> Iterator[None]:
    """For training, where every caption mentions the concept. Gradient checkpointing may replay from any thread."""

    def add(update: LowRank, inputs: Tensor, output: Tensor) -> Tensor:
        return output + _change(update, inputs)

    with ExitStack() as hooks, torch.compiler.set_stance("force_eager"):
        for path in _layers_of(unet, layers, weights, "This concept"):
            hooks.enter_context(_hooked(unet.get_submodule(path), partial(add, weights[path])))
        yield


def _hooked(module: nn.Module, edit: Callable[[Tensor, Tensor], Tensor]) -> torch.utils.hooks.RemovableHandle:
    return module.register_forward_hook(lambda _, args, output: edit(args[0], output))


def _change(update: LowRank, inputs: Tensor) -> Tensor:
    """What the update adds to a module's output. Every convolution that is tuned keeps its input's size."""
    down = update.down.to(inputs.dtype)
    up = update.up.to(inputs.dtype)
    if down.ndim == 2:
        return linear(linear(inputs, down), up)
    return conv2d(conv2d(inputs, down, padding=down.shape[2] // 2), up[:, :, None, None])


def _layers_of(unet: nn.Module, layers: LayerMap, weights: TunedWeights, owner: str) -> dict[str, Layer]:
    """The layer that each weight belongs to. Weights that could not act on this U-Net are refused."""
    found = {}
    for layer in layers.blocks:
        for path, module in modules_of(unet, layer).items():
            if path in weights and weights[path].weight_shape == weight_shape(module):
                found[path] = layer
    if misfits := sorted(weights.keys() - found.keys()):
        raise StratypeError(f"{owner} was tuned on another architecture: its weights for {misfits[0]} do not fit.")
    if weights and any("Fused" in type(getattr(module, "processor", None)).__name__ for module in unet.modules()):
        raise StratypeError(f"{owner} has tuned weights, which fused projections skip. Call unfuse_qkv_projections().")
    return found
