"""The examples of each tab: a label, and the values of the controls that it sets. `mini` knows few words."""

from collections.abc import Mapping

from stratype.demo.subjects import hourglass, mushroom
from stratype.model.settings import MINI
from stratype.studio.fields import Form

_HOURGLASS = {"photos": (hourglass, (40, 80, 220)), "name": "hourglass"}
_MUSHROOM = {"photos": (mushroom, (220, 40, 40)), "name": "mushroom"}

_FOR_MINI: Mapping[str, Mapping[str, Form]] = {
    "Layers": {
        "Star to heart": {"prompt": "a red star on white", "prompt1": "a green heart on white", "layers1": "shape"},
        "Repaint a car": {"prompt": "a yellow car on blue", "prompt1": "a black bell on pink", "layers1": "look"},
    },
    "Learn": {"Hourglass": _HOURGLASS | {"like": "*"}, "Mushroom": _MUSHROOM | {"like": "*"}},
    "Mix": {
        "House and star": {"shape": "blue house", "look": "orange star", "prompt": "a {} on white"},
        "Tree and heart": {"shape": "green tree", "look": "pink heart", "prompt": "a {} on black"},
    },
    "Lettering": {
        "A digit": {"prompt": "the red letter 7 on white", "method": "prior+attention"},
        "A word": {"prompt": "the yellow word SUN on purple"},
        "In a box": {"prompt": "the white letter & on blue", "places": "0.35,0.05,0.95,0.7"},
    },
}
_FOR_OTHERS: Mapping[str, Mapping[str, Form]] = {
    "Layers": {
        "Cube to lizard": {"prompt": "a red cube", "prompt1": "a green lizard", "layers1": "shape"},
        "Repaint a cat": {"prompt": "a photo of a cat", "prompt1": "a watercolour of a parrot", "layers1": "look"},
    },
    "Learn": {"Hourglass": _HOURGLASS | {"like": "hourglass"}, "Mushroom": _MUSHROOM | {"like": "mushroom"}},
    "Mix": {
        "Teapot and melon": {"shape": "teapot", "look": "watermelon", "prompt": "a photo of a {} on a table"},
        "Rabbit and gold": {"shape": "rabbit", "look": "golden statue", "prompt": "a photo of a {}"},
    },
    "Lettering": {
        "A letter": {"prompt": 'the letter "R" made of flowers', "method": "prior+attention"},
        "A word": {"prompt": 'a shop sign that says "OPEN"'},
        "In a box": {"prompt": 'a poster of the sea with the title "SAIL"', "places": "0.1,0.08,0.9,0.35"},
    },
}


def examples_for(tab: str, model_name: str) -> Mapping[str, Form]:
    examples = (_FOR_MINI if model_name == MINI else _FOR_OTHERS)[tab]
    return {label: {"seed": "0", **form} for label, form in examples.items()}
