"""The examples of each tab: a label, and the values of the controls that it sets. `mini` knows few words."""

from collections.abc import Mapping

from stratype.loading.settings import MINI
from stratype.loading.sources import MINI_SUBJECTS
from stratype.studio.fields import Form

_DUCK = {"photos": MINI_SUBJECTS / "duck", "name": "duck"}
_TEAPOT = {"photos": MINI_SUBJECTS / "teapot", "name": "teapot"}

_FOR_MINI: Mapping[str, Mapping[str, Form]] = {
    "Layers": {
        "Star to heart": {
            "prompt": "a red star on the beach",
            "prompt1": "a green heart on the beach",
            "layers1": "shape",
        },
        "Repaint a car": {"prompt": "a car in the desert", "prompt1": "a teal bell in the desert", "layers1": "look"},
    },
    "Learn": {"Duck": _DUCK | {"like": "thing"}, "Teapot": _TEAPOT | {"like": "thing"}},
    "Mix": {
        "Boat and star": {"shape": "blue boat", "look": "orange star", "prompt": "a {} on the beach"},
        "Pear and heart": {"shape": "green dotted pear", "look": "pink heart", "prompt": "a {} in a meadow"},
    },
    "Lettering": {
        "A digit": {"prompt": 'a red sign that says "7" on the beach'},
        "A word": {"prompt": 'a white sign that says "OPEN" in the city'},
        "In a box": {"prompt": 'a blue sign that says "SKI" in the snow', "boxes": "0.2,0.33,0.8,0.62"},
    },
}
_FOR_OTHERS: Mapping[str, Mapping[str, Form]] = {
    "Layers": {
        "Cube to lizard": {"prompt": "a red cube", "prompt1": "a green lizard", "layers1": "shape"},
        "Repaint a cat": {"prompt": "a photo of a cat", "prompt1": "a watercolour of a parrot", "layers1": "look"},
    },
    "Learn": {"Duck": _DUCK | {"like": "duck"}, "Teapot": _TEAPOT | {"like": "teapot"}},
    "Mix": {
        "Teapot and melon": {"shape": "teapot", "look": "watermelon", "prompt": "a photo of a {} on a table"},
        "Rabbit and gold": {"shape": "rabbit", "look": "golden statue", "prompt": "a photo of a {}"},
    },
    "Lettering": {
        "A letter": {"prompt": 'the letter "R" made of flowers', "method": "prior+attention"},
        "A word": {"prompt": 'a shop sign that says "OPEN"'},
        "In a box": {"prompt": 'a poster of the sea with the title "SAIL"', "boxes": "0.1,0.08,0.9,0.35"},
    },
}


def examples_for(tab: str, model_name: str) -> Mapping[str, Form]:
    examples = (_FOR_MINI if model_name == MINI else _FOR_OTHERS)[tab]
    return {label: {"seed": "0", **form} for label, form in examples.items()}
