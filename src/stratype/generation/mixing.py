"""Style mixing, section 5 of P+: one subject's shape in the coarse layers, and another's look in the rest."""

import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from PIL import Image

from stratype.concepts.concept import Concept
from stratype.errors import StratypeError
from stratype.generation.drawing import Drawing
from stratype.generation.pictures import Picture
from stratype.generation.request import Request
from stratype.generation.scripts import AUTO, Text
from stratype.generation.settings import Sampling
from stratype.generation.sheets import Cell, Row, draw_sheet
from stratype.lettering.settings import Lettering
from stratype.model.model import Model, Pipeline

Side = Concept | str


@dataclass(frozen=True)
class Mix:
    shape: Side
    look: Side
    prompt: str | None = None
    """The scene, with `{}` where the subject goes."""
    text: Text = AUTO
    lettering: Lettering = field(default_factory=Lettering)

    def request(self, shape_layers: str | None, sampling: Sampling) -> Request:
        """`shape_layers` read the shape's prompt, and all others the look's."""
        shape, look = self.shape, self.look
        if isinstance(shape, Concept) and isinstance(look, Concept) and shape.name == look.name:
            shape = replace(shape, name=f"{shape.name[:58]}-shape")
        sides = [look] if shape_layers is None else [look, shape]
        return Request(
            prompts=[self._prompt_for(look)],
            layers=[] if shape_layers is None else [(shape_layers, self._prompt_for(shape))],
            concepts=[side for side in sides if isinstance(side, Concept)],
            text=self.text,
            lettering=self.lettering,
            sampling=sampling,
        )

    def sweep(self, model: Model, sampling: Sampling) -> Iterator[tuple[str, list[Picture]]]:
        """Figure 12: the same seeds again and again, as the shape takes over layers from the middle outwards."""
        if sampling.seed is None:
            sampling = replace(sampling, seed=secrets.randbelow(2**32))
        yield "none", list(Drawing(model, self.request(None, sampling)))
        for selector in shape_ranges(model):
            yield selector, list(Drawing(model, self.request(selector, sampling)))

    def sheet(self, model: Model, sweep: list[tuple[str, list[Picture]]]) -> Image.Image:
        rows = []
        for selector, pictures in sweep:
            layers = () if selector == "none" else model.layers.select(selector)
            note = f"{len(layers)} of {len(model.layers.names)} layers read the shape"
            note += " (the default)" * (layers == model.layers.groups["shape"])
            rows.append(Row(selector, note, [Cell(picture.image, f"seed {picture.seed}") for picture in pictures]))
        return draw_sheet(f"The shape of {_written(self.shape)} with the look of {_written(self.look)}", rows)

    def _prompt_for(self, side: Side) -> str:
        if self.prompt is None:
            return f"a photo of a {_written(side)}" if isinstance(side, Concept) else side
        slots = ["{}", *(_written(own) for own in (self.shape, self.look) if isinstance(own, Concept))]
        prompt, found = re.subn("|".join(map(re.escape, slots)), lambda _: _written(side), self.prompt)
        if not found:
            raise StratypeError('Put {} where the subject goes in the prompt, as in "a {} on a beach".')
        return prompt


def shape_ranges(model: Model) -> list[str]:
    """Selectors for ever more layers, from the middle outwards. The model's own `shape` is among them."""
    ranges = {model.layers.groups["shape"]: "shape"} | {model.layers.select(own): own for own in model.family.sweep}
    return [ranges[layers] for layers in sorted(ranges, key=len)]


def mix(
    pipe: Pipeline,
    prompt: str | None = None,
    *,
    shape: Side,
    look: Side,
    shape_layers: str = "shape",
    text: Text = AUTO,
    lettering: Lettering | None = None,
    **sampling: Any,
) -> list[Picture]:
    """Draw `shape` with the look of `look`. Each is a concept or words, and takes the place of `{}` in `prompt`."""
    mixed = Mix(shape, look, prompt, text, lettering or Lettering())
    return list(Drawing(Model(pipe), mixed.request(shape_layers, Sampling(**sampling))))


def sweep(
    pipe: Pipeline,
    prompt: str | None = None,
    *,
    shape: Side,
    look: Side,
    text: Text = AUTO,
    lettering: Lettering | None = None,
    **sampling: Any,
) -> Image.Image:
    """The labelled sheet of `mix` over ever wider ranges of shape layers."""
    model = Model(pipe)
    mixed = Mix(shape, look, prompt, text, lettering or Lettering())
    return mixed.sheet(model, list(mixed.sweep(model, Sampling(**sampling))))


def _written(side: Side) -> str:
    return f"<{side.name}>" if isinstance(side, Concept) else side
