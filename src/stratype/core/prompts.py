"""A parsed prompt, and the routes that give some layers a prompt of their own (section 3.1 of P+)."""

from dataclasses import dataclass, field

from stratype.core.layers import LayerMap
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


@dataclass(frozen=True)
class Prompt:
    source: str
    sections: tuple[tuple[Piece, ...], ...]
    """What lies between `BREAK`s."""
    notes: tuple[str, ...] = field(default=(), compare=False)
    """What looks like another tool's syntax, and is read as words."""

    @property
    def pieces(self) -> list[Piece]:
        return [piece for section in self.sections for piece in section]

    @property
    def mentions(self) -> set[str]:
        return {piece.name for piece in self.pieces if isinstance(piece, Mention)}


EMPTY_PROMPT = Prompt("", ((),))


@dataclass(frozen=True)
class Route:
    """A prompt, and where it is read: in the selector's layers, during its window."""

    selector: Selector
    prompt: Prompt


@dataclass(frozen=True)
class LayeredPrompt:
    """A point of P+: a base prompt, and routes that replace it in some layers. Where two overlap, the later wins."""

    base: Prompt
    routes: tuple[Route, ...] = ()
    negative: Prompt | None = None

    @property
    def prompts(self) -> list[Prompt]:
        prompts = [self.base, *(route.prompt for route in self.routes)]
        return [*prompts, self.negative] if self.negative else prompts

    @property
    def mentions(self) -> set[str]:
        return set[str]().union(*(prompt.mentions for prompt in self.prompts))

    def by_layer(self, layers: LayerMap, progress: float) -> dict[str, Prompt]:
        """The prompt that each layer reads at this point of sampling."""
        chosen = dict.fromkeys(layers.names, self.base)
        for route in self.routes:
            if progress in route.selector.window:
                chosen |= dict.fromkeys(layers.resolve(route.selector), route.prompt)
        return chosen
