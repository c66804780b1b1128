"""Refusals that come before torch is imported. `resolve` makes the same ones later, for every front end."""

from collections.abc import Iterable

from stratype.concepts.fitting import check_fits
from stratype.concepts.reading import peek
from stratype.core.spec import ModelSpec
from stratype.generation.arguments import split_concept
from stratype.loading.describing import describe
from stratype.loading.settings import LoadConfig, split_weight
from stratype.loading.sources import locate_file


def check_files(concept_arguments: Iterable[str], loading: LoadConfig) -> ModelSpec:
    """Refuse a missing model, concept or LoRA, and a concept for another model. Return the model's spec."""
    for lora in loading.loras:
        file, _ = split_weight(lora)
        locate_file(file, "LoRA")
    concepts = []
    for argument in concept_arguments:
        file, name, _ = split_concept(argument)
        concepts.append(peek(file, name))
    spec = describe(loading)
    for concept in concepts:
        check_fits(concept, spec)
    return spec
