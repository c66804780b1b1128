"""The vectors that stand for words and for concepts, and tuned concepts' weights, on a given model."""

from collections.abc import Iterable

import torch
from torch import Tensor

from stratype.concepts.concept import Concept
from stratype.core.backbone import Backbone
from stratype.core.conditioning import ConceptVectors
from stratype.core.lora import ConceptWeights, LowRank
from stratype.errors import StratypeError, option


def word_vectors(backbone: Backbone, words: str, count: int) -> tuple[Tensor, ...]:
    """`[count, width]` for each encoder: the vectors of the tokens of `words` if it has as many, else their mean."""
    vectors = []
    for rows in backbone.embed_words(words):
        if len(rows) == 0:
            raise StratypeError(f"Give a word to start from, such as {option('like', 'toy')}.")
        vectors.append(rows if len(rows) == count else rows.mean(0).expand(count, -1))
    return tuple(vectors)


def concept_vectors(backbone: Backbone, concepts: Iterable[Concept]) -> ConceptVectors:
    return {concept.name: _at_strength(backbone, concept) for concept in concepts}


def concept_weights(backbone: Backbone, concepts: Iterable[Concept]) -> ConceptWeights:
    """The weights of the tuned concepts, in proportion to each one's strength."""
    by_name: dict[str, dict[str, LowRank]] = {}
    for concept in concepts:
        if concept.weights and concept.strength != 0:
            by_name[concept.name] = {}
            for path, (down, up) in concept.weights.items():
                scaled_up = concept.strength * up.to(backbone.device, torch.float32)
                by_name[concept.name][path] = LowRank(down.to(backbone.device, torch.float32), scaled_up)
    return by_name


def _at_strength(backbone: Backbone, concept: Concept) -> tuple[Tensor, ...]:
    """Interpolate from the word that the concept started from, at strength 0, to what was learned, at 1."""
    learned = tuple(vectors.to(backbone.device, torch.float32) for vectors in concept.vectors)
    if concept.strength == 1:
        return learned
    starts = word_vectors(backbone, concept.like, concept.count)
    return tuple(torch.lerp(start, end, concept.strength) for start, end in zip(starts, learned, strict=True))
