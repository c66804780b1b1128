"""Whether a model can learn concepts, and read a given one. Imports no torch."""

from typing import Protocol

from stratype.core.families import FAMILIES
from stratype.core.spec import ModelSpec
from stratype.errors import StratypeError


class ConceptOutline(Protocol):
    """What a `Concept` and a `StoredConcept` both know."""

    @property
    def name(self) -> str: ...
    @property
    def family(self) -> str | None: ...
    @property
    def layers(self) -> tuple[str, ...]: ...
    @property
    def widths(self) -> tuple[int, ...]: ...


def check_learnable(spec: ModelSpec) -> None:
    if not spec.reads_concepts:
        raise cannot_learn(spec.family.title)


def cannot_learn(model: str) -> StratypeError:
    return StratypeError(
        f"Stratype learns no concepts on {model}, because its blocks rewrite the text as they go, "
        "so a word vector for each block would need a copy of the text for each block."
    )


def check_fits(concept: ConceptOutline, spec: ModelSpec) -> None:
    """Refuse a concept that was learned for another kind of model than the one described."""
    family = spec.family
    if not spec.reads_concepts:
        raise StratypeError(
            f"{family.title} cannot read <{concept.name}>: concepts are for SD 1, SD 2 and SDXL. "
            f"For a subject or a style, use a LoRA that was made for {family.title}."
        )
    fix = "Use it with the model that it was learned on, or learn it again with this one."
    if concept.family and concept.family != family.name:
        title = FAMILIES[concept.family].title
        raise StratypeError(f"<{concept.name}> was learned for {title}, and this model is {family.title}. {fix}")
    if concept.widths != spec.widths:
        learned = " and ".join(map(str, concept.widths))
        wanted = " and ".join(map(str, spec.widths))
        learned_for = f"an {family.title} model" if concept.family else "a model"
        raise StratypeError(
            f"<{concept.name}> was learned for {learned_for} whose word vectors are {learned} wide, "
            f"and this {family.title} model's are {wanted} wide. {fix}"
        )
    if concept.layers and concept.layers != spec.layers.names:
        raise StratypeError(
            f"<{concept.name}> has vectors for the layers {', '.join(concept.layers)}, "
            f"and this {family.title} model's layers are {', '.join(spec.layers.names)}. {fix}"
        )
