"""The words, prompts and counts of the studies. The defaults are the papers'; a model may carry its own."""

import json
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self, get_origin

from stratype.errors import StratypeError
from stratype.textfiles import read_text
from stratype.training.settings import BATCH_SIZE, PAPER_STEPS

PROTOCOL_FILE, VERSION = "studies.json", 1
MAX_BYTES, MAX_NUMBER = 2**20, 100_000


def _listed(words: str) -> tuple[str, ...]:
    return tuple(word.strip() for word in words.split(","))


# P+ section 8.2.1. It lists "lamp" and "chair" twice, and so do we.
_OBJECTS = _listed(
    """dog, cat, tree, chair, book, phone, car, bike, lamp, table, flower, desk, computer, pen, pencil, lamp,
    television, picture, mirror, shoe, boot, sandals, house, building, street, park, river, ocean, lake, mountain,
    chair, couch, armchair, bookcase, rug, lampshade, fan, conditioner, heater, door, window, bed, pillow, blanket,
    curtains, kitchen, refrigerator, stove, oven, microwave"""
)
_TEXTURES = _listed("fuzzy, shiny, bright, fluffy, sparkly, dull, smooth, rough, jagged, striped")
_MANNERS = _listed("painting, retro, vintage, modern, bohemian, industrial, rustic, classic, contemporary, futuristic")

# Section 8.2.2.
_WORDS = {
    "object": _listed("chair, dog, book, elephant, guitar, pillow, rabbit, umbrella, yacht, house, cube, sphere, car"),
    "colour": _listed("black, blue, brown, gray, green, orange, pink, purple, red, white, yellow"),
    "style": _listed(
        "watercolor, oil painting, vector art, pop art style, 3D rendering, impressionism picture, graffiti"
    ),
}

# Section 8.2.3.
_PROMPTS = _listed(
    """A photograph of {}, A photo of {} in the jungles, A photo of {} on a beach, Aquarelle painting of {},
    Oil painting of {}, Marc Chagall painting of {}, Sketch drawing of {}, Night photograph of {},
    Professional studio photograph of {}, 3d rendering of {}, Fantasy CG art painting of {}, A statue of {},
    A photograph of two {} on a table, App icon of {}"""
)
_DESCRIPTIONS = {
    "elephant": "a statue of an elephant",
    "cat_statue": "a statue of a cat",
    "colorful_teapot": "a colorful teapot",
    "clock": "an alarm clock",
    "mug_skulls": "a cup with a mummy",
    "physics_mug": "a black cup with math equations",
    "red_teapot": "a red teapot",
    "round_bird": "a round bird sculpture",
    "thin_bird": "a sculpture of a thin bird",
    "barn": "an old wooden barn",
    "cat": "a kitten",
    "dog": "a grey dog",
    "teddybear": "a teddy bear",
    "tortoise_plushy": "a tortoise plush",
    "wooden_pot": "an artistic wooden pot",
}
_STARTS = {"cat_statue": "cat", "mug_skulls": "mug", "teddybear": "bear", "tortoise_plushy": "tortoise"}  # Ours.

# TextIT's supplement, sections 1.1 and 1.3.
_LETTERS = (*(f"the letter {letter}" for letter in string.ascii_uppercase), "a boy holds a sign saying 'STOP'")


@dataclass(frozen=True)
class Protocol:
    attention_objects: Sequence[str] = _OBJECTS
    attention_appearances: Sequence[str] = _TEXTURES + _MANNERS
    attention_prompts: Sequence[str] = ("{appearance} {object}", "{object}, {appearance}")
    attention_count: int = 8

    attributes_words: Mapping[str, Sequence[str]] = field(default_factory=_WORDS.copy)
    """By attribute. `object` is the shape, and any others are the look."""
    attributes_prompt: str = "{colour} {object}, {style}"
    attributes_pairs: int = 64
    attributes_count: int = 8

    learning_steps: int = PAPER_STEPS
    learning_batch_size: int = BATCH_SIZE
    """The default trainer's. Under the paper's preset it starts from the paper's 8."""
    starts: Mapping[str, str] = field(default_factory=_STARTS.copy)
    """The word that learning starts from, by subject or else under `*`. Failing both, the last of its name."""
    descriptions: Mapping[str, str] = field(default_factory=_DESCRIPTIONS.copy)
    """What stands for a subject in plain words, found likewise. Failing both, its name."""

    subjects_prompts: Sequence[str] = _PROMPTS
    subjects_count: int = 32

    mixing_prompt: str = "A photograph of {}"
    mixing_phrase: str = "{shape} that looks like {look}"
    mixing_look_kind: str = "style"
    """The captions that TI learns the look under."""
    mixing_looks: Sequence[str] = (*_WORDS["colour"], *_TEXTURES)
    mixing_count: int = 4

    text_prompts: Sequence[str] = _LETTERS
    text_count: int = 4

    def __post_init__(self) -> None:
        for own in fields(self):
            if not _is_a(own.type, getattr(self, own.name)):
                raise StratypeError(f"The value of {own.name} must be {_describe(own.type)}.")
        words = self.attributes_words
        if "object" not in words or len(words) < 2 or any(len(set(own)) < 2 for own in words.values()):
            raise StratypeError("attributes_words needs object and another attribute, each with two words or more.")
        if self.mixing_look_kind not in ("subject", "style"):
            raise StratypeError("The value of mixing_look_kind must be subject or style.")
        _check_slots(self.attention_prompts, "object", "appearance")
        _check_slots([self.attributes_prompt], *words)
        _check_slots([*self.subjects_prompts, self.mixing_prompt], "")
        _check_slots([self.mixing_phrase], "shape", "look")

    def updated(self, path: Path) -> Self:
        """With the values that a JSON file gives in place of these."""
        try:
            values = json.loads(read_text(path, MAX_BYTES))
            if not isinstance(values, dict) or values.pop("version", VERSION) != VERSION:
                raise StratypeError(f"It must hold a JSON object, of version {VERSION}.")
            if unknown := sorted(values.keys() - (keys := [own.name for own in fields(self)])):
                raise StratypeError(f"There is no key {unknown[0]!r}. Choose from {', '.join(keys)}.")
            return replace(self, **values)
        except (ValueError, RecursionError) as error:
            raise StratypeError(f"{path} is not a protocol. {str(error).rstrip('.')}.") from error

    def counted(self, count: int) -> Self:
        counts: dict[str, Any] = {own.name: count for own in fields(self) if own.name.endswith("_count")}
        return replace(self, **counts)

    def quickened(self) -> Self:
        return replace(
            self.counted(1),
            attention_objects=self.attention_objects[:4],
            attention_appearances=self.attention_appearances[:4],
            attributes_pairs=6,
            learning_steps=5,
            learning_batch_size=2,
            subjects_prompts=self.subjects_prompts[:: -(-len(self.subjects_prompts) // 3)],
            mixing_count=2,
            text_prompts=self.text_prompts[:: max(len(self.text_prompts) - 1, 1)],
            text_count=2,
        )


def fill(template: str, **words: str) -> str:
    """Not `str.format`, to which a template from a file could say more than we mean."""
    for slot, word in words.items():
        template = template.replace(f"{{{slot}}}", word)
    return template


def _check_slots(templates: Sequence[str], *slots: str) -> None:
    for template in templates:
        if missing := [slot for slot in slots if f"{{{slot}}}" not in template]:
            raise StratypeError(f"The prompt {template!r} needs {{{missing[0]}}} in it.")


def _is_a(kind: Any, value: Any) -> bool:
    if get_origin(kind) is Mapping:
        return isinstance(value, dict) and all(_is_a(kind.__args__[1], own) for own in value.values())
    if get_origin(kind) is Sequence:
        return isinstance(value, list | tuple) and bool(value) and all(_is_a(str, own) for own in value)
    return type(value) is kind and bool(1 <= value <= MAX_NUMBER if kind is int else value.strip())


def _describe(kind: Any) -> str:
    if get_origin(kind) is Mapping:
        return f"an object, with {_describe(kind.__args__[1])} for each key"
    return {int: f"a whole number from 1 to {MAX_NUMBER}", str: "a text"}.get(kind, "a list of texts")
