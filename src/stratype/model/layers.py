"""The U-Net's cross-attention layers, in the order that a latent passes through them, and the names they go by."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from stratype.errors import StratypeError
from stratype.model.families import SDXL, family_of
from stratype.model.selectors import ALWAYS, Selector

POOLED = "POOLED"
"""SDXL's pooled text vector. It conditions the whole U-Net, and takes a prompt of its own as a layer does."""


@dataclass(frozen=True)
class Layer:
    name: str
    """kohya's name, such as `IN08`."""
    paper_name: str
    """The name in section 8.1 of P+, such as `16.down.1`. Its resolution is that of the family's full-size model."""
    path: str
    """The path of its `Transformer2DModel` in the U-Net."""
    level: int
    """How many times the latent has been halved on the way to it."""


class LayerMap:
    """Resolves selectors to the layers of one U-Net. `groups` replaces the family's `shape` or `coarse`."""

    def __init__(self, unet: Any, groups: Mapping[str, str]) -> None:
        family = family_of(unet.config)
        self.blocks = tuple(_read_layers(unet, resolution=128 if family is SDXL else 64))
        self.names = tuple(layer.name for layer in self.blocks) + ((POOLED,) if family is SDXL else ())
        self.groups = {"all": self.names}
        self._aliases = {"m00": "MID"} | {name.lower(): name for name in self.names}
        self._aliases |= {alias: layer.name for layer in self.blocks for alias in (layer.paper_name, layer.path)}
        for group, rest in (("shape", "look"), ("coarse", "fine")):
            self.groups[group] = self.select(groups.get(group, family.groups[group]))
            self.groups[rest] = tuple(name for name in self.names if name not in self.groups[group])

    def select(self, selector: str) -> tuple[str, ...]:
        """The layers that a selector without a window names, in the U-Net's order."""
        parsed = Selector.parse(selector)
        if parsed.window != ALWAYS:
            raise StratypeError(f"Give the layers without a window here: {selector!r}.")
        return self.resolve(parsed)

    def resolve(self, selector: Selector) -> tuple[str, ...]:
        chosen = {name for term in selector.terms for name in self._expand(term)}
        return tuple(name for name in self.names if name in chosen)

    def _expand(self, term: tuple[str, ...]) -> tuple[str, ...]:
        ends = [end.lower() for end in term]
        if len(ends) == 1 and ends[0] in self.groups:
            return self.groups[ends[0]]
        if len(ends) > 2 or not all(end in self._aliases for end in ends):
            raise StratypeError(
                f"There is no layer {'-'.join(term)!r}. This model's layers are {', '.join(self.names)}. "
                f"Give one, a range such as IN08-OUT03, a group ({', '.join(self.groups)}) or a comma list of these."
            )
        first, last = (self.names.index(self._aliases[end]) for end in (ends[0], ends[-1]))
        if first > last:
            raise StratypeError(f"The range {'-'.join(term)} runs backwards. The order is {', '.join(self.names)}.")
        return self.names[first : last + 1]


def _read_layers(unet: Any, resolution: int) -> Iterator[Layer]:
    """Walk down, middle, up, since module order puts the middle last. kohya counts resamplers as blocks too."""
    bottom, stride = len(unet.down_blocks) - 1, unet.config.layers_per_block + 1
    for level, block in enumerate(unet.down_blocks):
        for i in range(len(getattr(block, "attentions", ()))):
            name, path = f"IN{1 + level * stride + i:02d}", f"down_blocks.{level}.attentions.{i}"
            yield Layer(name, f"{resolution >> level}.down.{i}", path, level)
    index = len(getattr(unet.down_blocks[bottom], "attentions", ()))
    yield Layer("MID", f"{resolution >> bottom}.down.{index}", "mid_block.attentions.0", bottom)
    for rise, block in enumerate(unet.up_blocks):
        for i in range(len(getattr(block, "attentions", ()))):
            name, path = f"OUT{rise * stride + i:02d}", f"up_blocks.{rise}.attentions.{i}"
            yield Layer(name, f"{resolution >> bottom - rise}.up.{i}", path, bottom - rise)
