"""The studies' protocol in words that the model knows, and small enough for a CPU."""

from mini.world.looks import COLOURS, TEXTURES
from mini.world.places import PLACES
from mini.world.scenes import THING
from mini.world.subjects import OBJECTS

_PATTERNS = [name for name in TEXTURES if name != "plain"]
_SIGNS = {
    "3": "red", "5": "white", "8": "yellow", "&": "blue", "B": "green", "R": "white",
    "NO": "purple", "TV": "black", "DOG": "yellow", "JAM": "red", "SKY": "blue", "MILK": "white",
}  # fmt: skip
_PHRASES = [place.phrase for place in PLACES.values()]

PROTOCOL = {
    "version": 1,
    "subject_judge": "facebook/dinov2-small",
    "attention_objects": list(OBJECTS)[::2],
    "attention_appearances": [*list(COLOURS)[::2], *_PATTERNS],
    "attention_prompts": ["a {appearance} {object}"],
    "attention_count": 1,
    "attributes_words": {"object": list(OBJECTS), "colour": list(COLOURS), "texture": _PATTERNS},
    "attributes_prompt": "a {colour} {texture} {object} in a meadow",
    "attributes_pairs": 24,
    "attributes_count": 1,
    "learning_steps": 50,
    "learning_batch_size": 2,
    "learning_rate": 0.04,
    "starts": {"*": THING},
    "descriptions": {"*": THING},
    "subjects_prompts": [
        *("a {} on the beach", "a {} in the city", "a {} in space", "a {} under the sea"),
        *("a pink {} on a table", "a white {} in the desert", "a striped {} in the snow", "a checkered {} in a meadow"),
    ],
    "subjects_count": 1,
    "mixing_prompt": "a {} on the beach",
    "mixing_phrase": "{look} {shape}",
    "mixing_look_kind": "subject",
    "mixing_looks": list(COLOURS),
    "mixing_patterns": list(TEXTURES),
    "mixing_count": 2,
    "text_prompts": [
        f'a {colour} sign that says "{text}" {_PHRASES[index % len(_PHRASES)]}'
        for index, (text, colour) in enumerate(_SIGNS.items())
    ],
    "text_count": 2,
}
