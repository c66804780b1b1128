"""The examples of the tabs that draw: a label, and the values of the controls that it sets. `mini` knows few words."""

from collections.abc import Mapping, Sequence

from stratype.core.spec import ModelSpec
from stratype.studio.fields import Form
from stratype.studio.offered import default_range

_FOR_MINI: Mapping[str, Mapping[str, Form]] = {
    "Layers": {
        "Star to heart": {
            "prompt": "a red star on the beach",
            "prompt1": "a green heart on the beach",
            "layers1": "shape",
        },
        "One layer": {"prompt": "a green pear in a meadow", "prompt1": "a purple pear in a meadow", "layers1": "OUT10"},
        "A region": {
            "prompt": "a red heart in a meadow",
            "prompt1": "a blue star in a meadow",
            "region1": "0.5,0,1,1",
            "width": "192",
        },
    },
    "Mix": {
        "Bell and apple": {"shape": "yellow bell", "look": "red apple", "prompt": "a {} on a table"},
        "Rabbit and heart": {"shape": "white rabbit", "look": "pink heart", "prompt": "a {} in a meadow"},
    },
    "Lettering": {
        "A digit": {"prompt": 'a red sign that says "7" on the beach'},
        "A word": {"prompt": 'a white sign that says "OPEN" in the city'},
        "In a box": {"prompt": 'a blue sign that says "SKI" in the snow', "boxes": "0.2,0.33,0.8,0.62"},
        "A colour": {"prompt": 'a blue sign that says "SUN" on the beach', "text_colour": "gold"},
        "Mend a sign": {"prompt": 'a red sign that says "TEA" in a meadow', "misspelt": "TAE"},
    },
}
_FOR_OTHERS: Mapping[str, Mapping[str, Form]] = {
    "Layers": {
        "Cube to lizard": {"prompt": "a red cube", "prompt1": "a green lizard", "layers1": "shape"},
        "Repaint a cat": {"prompt": "a photo of a cat", "prompt1": "a watercolour of a parrot", "layers1": "look"},
        "A region": {
            "prompt": "a photo of a cat on a lawn",
            "prompt1": "a photo of a dog on a lawn",
            "region1": "0.5,0,1,1",
        },
    },
    "Mix": {
        "Teapot and melon": {"shape": "teapot", "look": "watermelon", "prompt": "a photo of a {} on a table"},
        "Rabbit and gold": {"shape": "rabbit", "look": "golden statue", "prompt": "a photo of a {}"},
    },
    "Lettering": {
        "A letter": {"prompt": 'the letter "R" made of flowers', "method": "prior+attention"},
        "A word": {"prompt": 'a shop sign that says "OPEN"'},
        "In a box": {"prompt": 'a poster of the sea with the title "SAIL"', "boxes": "0.1,0.08,0.9,0.35"},
        "A colour": {"prompt": 'a blue shop sign that says "SUN"', "text_colour": "gold"},
        "Mend a sign": {"prompt": 'a red sign that says "SALE" in a meadow', "misspelt": "SLAE"},
    },
}


def examples_for(tab: str, known_words: Sequence[str]) -> Mapping[str, Form]:
    """Only a miniature's profile lists the words that it knows."""
    examples = (_FOR_MINI if known_words else _FOR_OTHERS)[tab]
    return {label: {"seed": "0", **form} for label, form in examples.items()}


def suited_to(spec: ModelSpec, examples: Mapping[str, Form]) -> Mapping[str, Form]:
    """The Layers examples that a model can draw. If it has no `shape` group, a likely range stands in for that."""
    suited: dict[str, Form] = {}
    for label, form in examples.items():
        layers = form.get("layers1")
        if layers == "shape" and layers not in spec.layers.groups:
            suited["Two prompts"] = {**form, "layers1": default_range(spec)}
        elif layers in (*spec.layers.groups, *spec.layers.names) or "region1" in form:
            suited[label] = form
    return suited
