"""Style mixing, section 5 of P+: one subject's shape in the coarse layers, and another's look in the rest."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from stratype.concepts.concept import Concept
from stratype.core.spec import ModelSpec
from stratype.distributed import broadcast
from stratype.errors import StratypeError
from stratype.generation.comparison import Column, Comparison, RequestRow
from stratype.generation.request import AUTO, Request, Text
from stratype.generation.settings import SamplingConfig
from stratype.lettering.settings import Lettering

Subject = Concept | str

_ROOM_FOR_NAME = 58  # A name may have 64 characters, and this one gains a suffix.


@dataclass(frozen=True)
class Mix:
    shape: Subject
    look: Subject
    prompt: str | None = None
    """The scene, with `{}` where the subject goes."""
    text: Text = AUTO
    lettering: Lettering = field(default_factory=Lettering)

    def request(self, shape_layers: str | None, sampling: SamplingConfig) -> Request:
        """`shape_layers` read the shape's prompt, and all others the look's."""
        shape = self.shape
        if isinstance(shape, Concept) and isinstance(self.look, Concept) and shape.name == self.look.name:
            shape = replace(shape, name=f"{shape.name[:_ROOM_FOR_NAME]}-shape")
        subjects = [self.look] if shape_layers is None else [self.look, shape]
        return Request(
            prompts=[self._prompt_for(self.look)],
            layers=[] if shape_layers is None else [(shape_layers, self._prompt_for(shape))],
            concepts=[subject for subject in subjects if isinstance(subject, Concept)],
            text=self.text,
            lettering=self.lettering,
            sampling=sampling,
        )

    def sweep(self, spec: ModelSpec, sampling: SamplingConfig) -> Iterator[tuple[str | None, Request]]:
        """Figure 12: the same seeds again and again, as the shape takes over layers from the middle outwards."""
        sampling = replace(sampling, seed=broadcast(sampling.seed_or_random()))
        for shape_layers in (None, *shape_ranges(spec)):
            yield shape_layers, self.request(shape_layers, sampling)

    def _prompt_for(self, subject: Subject) -> str:
        if self.prompt is None:
            return f"a photo of a {_in_words(subject)}" if isinstance(subject, Concept) else subject
        slots = ["{}", *(_in_words(side) for side in (self.shape, self.look) if isinstance(side, Concept))]
        prompt, slots_filled = re.subn("|".join(map(re.escape, slots)), lambda _: _in_words(subject), self.prompt)
        if not slots_filled:
            raise StratypeError('Put {} where the subject goes in the prompt, as in "a {} on a beach".')
        return prompt


def sweep_comparison(mix: Mix, spec: ModelSpec, sampling: SamplingConfig) -> Comparison:
    rows = []
    for shape_layers, request in mix.sweep(spec, sampling):
        rows.append(RequestRow(shape_layers or "none", _row_note(shape_layers, spec), [Column(request)]))
    return Comparison(f"The shape of {_in_words(mix.shape)} with the look of {_in_words(mix.look)}", rows, spec)


def shape_ranges(spec: ModelSpec) -> list[str]:
    """Selectors for ever more layers, in the model's order of sweeping. Its own `shape`, if any, is among them."""
    selectors = {spec.layers.groups["shape"]: "shape"} if "shape" in spec.layers.groups else {}
    for selector in spec.shape_sweep:
        selectors[spec.layers.select(selector)] = selector
    return [selectors[layers] for layers in sorted(selectors, key=len)]


def _row_note(shape_layers: str | None, spec: ModelSpec) -> str:
    layers = spec.layers.select(shape_layers) if shape_layers else ()
    note = f"{len(layers)} of {len(spec.layers.names)} layers read the shape"
    return f"{note} (the default)" if layers == spec.layers.groups.get("shape") else note


def _in_words(subject: Subject) -> str:
    return f"<{subject.name}>" if isinstance(subject, Concept) else subject
