"""A parsed prompt, and the routes that give some layers (section 3.1 of P+) or some region a prompt of their own."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from stratype.core.layers import LayerMap
from stratype.core.regions import WHOLE_PICTURE, Region
from stratype.core.selectors import Selector


@dataclass(frozen=True)
class Words:
    text: str
    weight: float = 1.0


@dataclass(frozen=True)
class Mention:
    """The place of a concept, written `<name>`."""

    name: str
    weight: float = 1.0


Piece = Words | Mention


class Switch(NamedTuple):
    """The `when` of A1111's `[from:to:when]`: a share of the steps, or a step number."""

    when: float
    is_share: bool

    def first_step(self, steps: int) -> int:
        """The first step, counted from 0, that reads `to`.

        A1111 keeps `from` while its counter, which starts at 0, is at most the number. It drops a number below 1.
        """
        number = int(self.when * steps if self.is_share else self.when)
        return number + 1 if number else 0


@dataclass(frozen=True)
class Prompt:
    source: str
    sections: tuple[tuple[Piece, ...], ...]
    """What lies between `BREAK`s."""
    notes: tuple[str, ...] = field(default=(), compare=False)
    """What looks like another tool's syntax, and is read as words."""
    versions: tuple[tuple[frozenset[Switch], "Prompt"], ...] = ()
    """If it has edits, what it reads once each set of switches is passed. `sections` is from before any of them."""

    @property
    def switches(self) -> set[Switch]:
        return set[Switch]().union(*(passed for passed, _ in self.versions))

    def at_step(self, step: int, steps: int) -> "Prompt":
        passed = frozenset(switch for switch in self.switches if step >= switch.first_step(steps))
        return dict(self.versions)[passed] if passed else self

    @property
    def pieces(self) -> list[Piece]:
        return [piece for section in self.sections for piece in section]

    @property
    def mentions(self) -> set[str]:
        return {piece.name for piece in self.pieces if isinstance(piece, Mention)}


EMPTY_PROMPT = Prompt("", ((),))


@dataclass(frozen=True)
class Route:
    """A prompt, and where it is read: in the selector's layers, during its window, within the region."""

    selector: Selector
    prompt: Prompt
    region: Region = WHOLE_PICTURE
    isolated: bool = False
    """Whether the denoiser normalises the region apart from the rest of the picture, during the window."""

    @property
    def as_written(self) -> tuple[str, str]:
        return self.selector.source, self.prompt.source

    def at_step(self, step: int, steps: int) -> Self:
        return replace(self, prompt=self.prompt.at_step(step, steps))


@dataclass(frozen=True)
class LayeredPrompt:
    """A point of P+: a base prompt, and routes that replace it in some layers. Where two overlap, the later wins."""

    base: Prompt
    routes: tuple[Route, ...] = ()
    negative: Prompt | None = None
    regions: tuple[Route, ...] = ()
    """Routes for parts of the picture. They come after `routes`."""

    @property
    def all_routes(self) -> tuple[Route, ...]:
        return self.routes + self.regions

    @property
    def prompts(self) -> list[Prompt]:
        """All that may be read, at any step."""
        written = [self.base, *(route.prompt for route in self.all_routes)]
        if self.negative:
            written.append(self.negative)
        edited = []
        for prompt in written:
            edited += [version for _, version in prompt.versions]
        return written + edited

    @property
    def switches(self) -> set[Switch]:
        return set[Switch]().union(*(prompt.switches for prompt in self.prompts))

    @property
    def mentions(self) -> set[str]:
        return set[str]().union(*(prompt.mentions for prompt in self.prompts))

    def at_step(self, step: int, steps: int) -> Self:
        """With each edited prompt as it reads at this step, counted from 0."""
        return replace(
            self,
            base=self.base.at_step(step, steps),
            routes=tuple(route.at_step(step, steps) for route in self.routes),
            negative=self.negative and self.negative.at_step(step, steps),
            regions=tuple(route.at_step(step, steps) for route in self.regions),
        )

    def at_end(self, steps: int) -> Self:
        """As it reads when a run ends: after its last edit, and without the routes whose windows have closed."""
        last = self.at_step(steps - 1, steps)
        routes = tuple(route for route in last.routes if 1 in route.selector.window)
        return replace(
            last, routes=routes, regions=tuple(route for route in last.regions if 1 in route.selector.window)
        )

    def by_layer(self, layers: LayerMap, progress: float) -> dict[str, Prompt]:
        """The prompt that each layer reads at this point of sampling, outside any regions."""
        chosen = dict.fromkeys(layers.names, self.base)
        for route in self.routes:
            if progress in route.selector.window:
                chosen |= dict.fromkeys(layers.resolve(route.selector), route.prompt)
        return chosen

    def regions_by_layer(self, layers: LayerMap, progress: float) -> dict[str, list[Route]]:
        """The regions that each layer with attention reads at this point. A pooled vector has no place."""
        chosen: dict[str, list[Route]] = {layer.name: [] for layer in layers.blocks}
        for route in self.regions:
            if progress in route.selector.window:
                for name in chosen.keys() & layers.resolve(route.selector):
                    chosen[name].append(route)
        return chosen
