"""The words, prompts and counts of the studies. The defaults are the papers'; a model may carry its own."""

import json
import math
import string
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from stratype.errors import StratypeError
from stratype.studies.settings import SUBJECT_JUDGE
from stratype.textfiles import read_text
from stratype.training.baselines import DREAMBOOTH_BATCH_SIZE, DREAMBOOTH_LEARNING_RATE, DREAMBOOTH_STEPS
from stratype.training.settings import BATCH_SIZE, PAPER_STEPS
from stratype.validation import NotBlank, validated

PROTOCOL_FILE = "studies.json"
VERSION = 1
MAX_BYTES = 2**20

Count = Annotated[int, Field(ge=1, le=100_000)]
Texts = Annotated[tuple[NotBlank, ...], Field(min_length=1)]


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
_PATTERNS = (*_TEXTURES, "plain", "dotted", "checkered", "floral")  # Ours.

# TextIT's supplement, sections 1.1 and 1.3.
_LETTERS = (*(f"the letter {letter}" for letter in string.ascii_uppercase), "a boy holds a sign saying 'STOP'")


@dataclass(frozen=True)
class EvalProtocol:
    """Each key that begins with a study's name belongs to that study. A count is of pictures for each prompt."""

    subject_judge: NotBlank = SUBJECT_JUDGE
    """For a model that has no such folder beside its weights."""

    attention_objects: Texts = _OBJECTS
    attention_appearances: Texts = _TEXTURES + _MANNERS
    attention_prompts: Texts = ("{appearance} {object}", "{object}, {appearance}")
    attention_count: Count = 8

    attributes_words: Mapping[str, Texts] = field(default_factory=_WORDS.copy)
    """By attribute. `object` is the shape, and any others are the look."""
    attributes_prompt: NotBlank = "{colour} {object}, {style}"
    attributes_pairs: Count = 64
    attributes_count: Count = 8

    learning_steps: Count = PAPER_STEPS
    learning_batch_size: Count = BATCH_SIZE
    """The default trainer's. Under the paper's preset it starts from the paper's 8."""
    learning_rate: Annotated[float, Field(gt=0, le=1)] | None = None
    """For vectors that are learned without `--tune`. The default is that of `learn`."""
    tuning_steps: Count | None = None
    """For the rows `xti-tuned` and `lora`. The default is that of `learn --tune`."""
    dreambooth_steps: Count = DREAMBOOTH_STEPS
    """For each subject."""
    dreambooth_batch_size: Count = DREAMBOOTH_BATCH_SIZE
    dreambooth_learning_rate: Annotated[float, Field(gt=0, le=1)] = DREAMBOOTH_LEARNING_RATE
    starts: Mapping[str, NotBlank] = field(default_factory=_STARTS.copy)
    """The word that learning starts from, by subject or under `*` for any. The default is the name's last word."""
    descriptions: Mapping[str, NotBlank] = field(default_factory=_DESCRIPTIONS.copy)
    """What stands for a subject in plain words, by subject or under `*` for any. The default is its name."""

    subjects_prompts: Texts = _PROMPTS
    subjects_count: Count = 32

    mixing_prompt: NotBlank = "A photograph of {}"
    mixing_phrase: NotBlank = "{shape} that looks like {look}"
    mixing_look_kind: Literal["subject", "style"] = "style"
    """The captions that TI learns the look under."""
    mixing_looks: Texts = _WORDS["colour"]
    """The words by which the text judge compares the colours of whole pictures."""
    mixing_patterns: Texts = _PATTERNS
    """Likewise for their patterns."""
    mixing_count: Count = 4

    text_prompts: Texts = _LETTERS
    text_count: Count = 4

    def __post_init__(self) -> None:
        words = self.attributes_words
        fewest_words = min((len(set(choices)) for choices in words.values()), default=0)
        if "object" not in words or len(words) < 2 or fewest_words < 2:
            raise StratypeError("attributes_words needs object and another attribute, each with two words or more.")
        _check_slots(self.attention_prompts, "object", "appearance")
        _check_slots([self.attributes_prompt], *words)
        _check_slots([*self.subjects_prompts, self.mixing_prompt], "")
        _check_slots([self.mixing_phrase], "shape", "look")

    @property
    def dreambooth_settings(self) -> dict[str, Any]:
        """As keywords of `train_dreambooth`."""
        return {
            "steps": self.dreambooth_steps,
            "batch_size": self.dreambooth_batch_size,
            "learning_rate": self.dreambooth_learning_rate,
        }

    def updated(self, path: Path) -> Self:
        """With the values that a JSON file gives in place of these."""
        try:
            values = json.loads(read_text(path, MAX_BYTES))
            if not isinstance(values, dict) or values.pop("version", VERSION) != VERSION:
                raise StratypeError(f"It must hold a JSON object, of version {VERSION}.")
            protocol: Self = validated(type(self), asdict(self) | values, "the file")
        except (ValueError, RecursionError) as error:
            raise StratypeError(f"{path} is not a protocol. {str(error).rstrip('.')}.") from error
        return protocol

    def with_count(self, count: int) -> Self:
        """With `count` pictures for each prompt, in every study."""
        return replace(
            self,
            attention_count=count,
            attributes_count=count,
            subjects_count=count,
            mixing_count=count,
            text_count=count,
        )

    def shortened(self) -> Self:
        """The protocol of a quick run. It keeps three of the subjects' prompts, and the first and last text prompt."""
        subjects_stride = math.ceil(len(self.subjects_prompts) / 3)
        text_stride = max(len(self.text_prompts) - 1, 1)
        return replace(
            self.with_count(1),
            attention_objects=self.attention_objects[:4],
            attention_appearances=self.attention_appearances[:4],
            attributes_pairs=6,
            learning_steps=5,
            learning_batch_size=2,
            tuning_steps=5,
            dreambooth_steps=5,
            subjects_prompts=self.subjects_prompts[::subjects_stride],
            mixing_count=2,
            text_prompts=self.text_prompts[::text_stride],
            text_count=2,
        )


def fill_slots(template: str, words: Mapping[str, str]) -> str:
    """Put each word in its `{slot}`. Unlike `str.format`, this lets a template from a file read no attributes."""
    for slot, word in words.items():
        template = template.replace(f"{{{slot}}}", word)
    return template


def _check_slots(templates: Sequence[str], *slots: str) -> None:
    for template in templates:
        for slot in slots:
            if f"{{{slot}}}" not in template:
                raise StratypeError(f"The prompt {template!r} needs {{{slot}}} in it.")
