"""The prompts that an exported LoRA is fitted and checked on: seeded runs of words that the model knows."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from stratype.core.prompts import Mention, Piece, Prompt, Words

_OPENINGS = ("a", "a photo of a", "a", "the", "a picture of a", "")
_LINKS = ("in the", "on a", "with a", "of", ",")
_LINK_SHARE = 0.2
_SHORT_ENDING = 10
_LONG_ENDING = 50


@dataclass(frozen=True)
class PromptSet:
    with_concept: list[Prompt]
    without_concept: list[Prompt]


def random_prompts(name: str, like: str, words: Sequence[str], counts: tuple[int, int], seed: int) -> PromptSet:
    """`counts` is how many have the concept and how many lack it.

    Some of the latter name `like`, the word that is hardest to tell from the concept. Half of them are long, since
    every token is one more sample of what the LoRA must leave alone.
    """
    rng = Random(seed)
    with_concept = []
    for index in range(counts[0]):
        with_concept.append(_prompt(rng, index, Mention(name), words, _SHORT_ENDING))
    without_concept = []
    for index in range(counts[1]):
        subject = like if index % 5 == 0 else rng.choice(words)
        longest_ending = _LONG_ENDING if index % 2 else _SHORT_ENDING
        without_concept.append(_prompt(rng, index, Words(subject), words, longest_ending))
    return PromptSet(with_concept, without_concept)


def _prompt(rng: Random, index: int, subject: Piece, words: Sequence[str], longest_ending: int) -> Prompt:
    opening = [_OPENINGS[index % len(_OPENINGS)], *rng.choices(words, k=rng.randint(0, 2))]
    ending = []
    for _ in range(rng.randint(0, longest_ending)):
        ending.append(rng.choice(_LINKS if rng.random() < _LINK_SHARE else words))
    pieces = (Words(" ".join(opening)), subject, Words(" ".join(ending)))
    return Prompt("", (pieces,))
