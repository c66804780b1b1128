"""The layers that read a prompt, in the order that a latent passes through them, and the names they go by."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from stratype.core.selectors import ALWAYS, Selector
from stratype.errors import StratypeError

POOLED = "POOLED"
"""The pooled text vector of SDXL or Flux. It conditions the whole model, and takes a prompt as a layer does."""

Grid = tuple[int, int]
"""Rows and columns."""

NO_SHAPE_GROUP = (
    "nothing is published on which of its layers carry shape and which carry look. Name the layers yourself, "
    'or find them with `stratype analyze attributes` and set "groups" in the model\'s stratype.json.'
)
_NO_COARSE_GROUP = "all of its layers work at one resolution. Name the layers yourself."
_MISSING_GROUPS = {
    "shape": NO_SHAPE_GROUP,
    "look": NO_SHAPE_GROUP,
    "coarse": _NO_COARSE_GROUP,
    "fine": _NO_COARSE_GROUP,
}


@dataclass(frozen=True)
class Layer:
    name: str
    """The name that users type. In a U-Net it is kohya's, such as `IN08`."""
    paper_name: str
    """Its name in print, in lower case: `16.down.1` in section 8.1 of P+, at the full-size model's resolution."""
    path: str
    """The path of its module in the denoiser."""
    level: int
    """How many times the latents' sides have been halved on the way to it. Packing them 2 × 2 counts as once."""
    shows_layout: bool = False
    """Whether its attention shows where things are, as that of a U-Net's up blocks does."""

    def grid(self, latent_grid: Grid) -> Grid:
        """The size of its attention maps. Halving an odd side rounds up."""
        rows, columns = latent_grid
        return math.ceil(rows / 2**self.level), math.ceil(columns / 2**self.level)


class LayerMap:
    """Resolves selectors to the layers of one model. `groups` has the selectors of `shape` and `coarse`, if known."""

    def __init__(self, blocks: Sequence[Layer], groups: Mapping[str, str], *, pooled: bool = False) -> None:
        self.blocks = tuple(blocks)
        self.names = tuple(layer.name for layer in blocks)
        if pooled:
            self.names += (POOLED,)

        self._aliases = {name.lower(): name for name in self.names}
        for layer in blocks:
            self._aliases |= {layer.paper_name: layer.name, layer.path: layer.name}
        if "MID" in self.names:
            self._aliases["m00"] = "MID"

        self.groups = {"all": self.names}
        for group, rest in (("shape", "look"), ("coarse", "fine")):
            if group in groups:
                self.groups[group] = self.select(groups[group])
                self.groups[rest] = tuple(name for name in self.names if name not in self.groups[group])

    def blocks_in(self, selector: str) -> list[Layer]:
        """The layers with attention that a selector names."""
        names = self.select(selector)
        blocks = [layer for layer in self.blocks if layer.name in names]
        if not blocks:
            raise StratypeError(f"There is no attention in {selector!r}.")
        return blocks

    def layout_layers(self, latent_grid: Grid, side: float) -> list[Layer]:
        """Of those that show the layout, the coarsest level with maps about `side` across or more, else the finest."""
        layers = [layer for layer in self.blocks if layer.shows_layout]
        large_enough = [layer for layer in layers if math.prod(layer.grid(latent_grid)) > side**2 / 2]
        level = large_enough[0].level if large_enough else layers[-1].level
        return [layer for layer in layers if layer.level == level]

    def select(self, selector: str) -> tuple[str, ...]:
        """The layers that a selector without a window names, in the model's order."""
        parsed = Selector.parse(selector)
        if parsed.window != ALWAYS:
            raise StratypeError(f"Give the layers without a window here: {selector!r}.")
        return self.resolve(parsed)

    def resolve(self, selector: Selector) -> tuple[str, ...]:
        chosen = set[str]().union(*map(self._expand, selector.terms))
        return tuple(name for name in self.names if name in chosen)

    def _expand(self, term: tuple[str, ...]) -> tuple[str, ...]:
        ends = [end.lower() for end in term]
        if len(ends) == 1 and ends[0] in self.groups:
            return self.groups[ends[0]]
        if len(ends) == 1 and ends[0] in _MISSING_GROUPS:
            raise StratypeError(f"This model has no group {ends[0]!r}: {_MISSING_GROUPS[ends[0]]}")
        if len(ends) > 2 or not all(end in self._aliases for end in ends):
            raise StratypeError(
                f"There is no layer {'-'.join(term)!r}. This model's layers are {', '.join(self.names)}. "
                f"Give one, a range such as {self.names[0]}-{self.names[2]}, a group ({', '.join(self.groups)}) "
                "or a comma list of these."
            )
        first = self.names.index(self._aliases[ends[0]])
        last = self.names.index(self._aliases[ends[-1]])
        if first > last:
            raise StratypeError(f"The range {'-'.join(term)} runs backwards. The order is {', '.join(self.names)}.")
        return self.names[first : last + 1]
