"""The prompts and seeds on which lettering is scored. Those for tuning share no text or seed with the rest."""

from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from benchmarks.signs import Sign, random_sign
from mini.world.places import PLACES

TEAPOT = Path(__file__).parents[1] / "tests" / "released" / "304ecce" / "teapot.safetensors"

_TUNING = {
    "characters": "2 4 7 # ? @ $",
    "words": """HI OK GO UP WE AN BE DO EX IF MY NO OX PA TV US AT CAT SUN BOX RED MAP ART BUS DOG EGG FLY FOX GYM
        HAT INK JAM KEY LOW MUD NEW OWL PEN RUG SKY TEA VAN WEB YES ZIP JOY""",
    "long words": "OPEN HOTEL MARKET TAXI PIZZA BRIDGE WAIT SMILE WINDOW JUMP QUIET FAMILY",
    "two lines": "NO/WAY GO/HOME BIG/SALE WET/DOG KEEP/OUT NEW/MENU",
}
_HELD_OUT = {
    "characters": "0 1 3 5 6 8 9 & %",
    "words": """AM AS BY HE IN IS IT ME OF ON OR SO AIR BED BIG COW CUP DAY EAR END FAN GAS HOT ICE JET KID LAB
        MIX NUT OAK PIG RUN SEA TOY WIN ZOO""",
    "long words": """EXIT BREAD GARDEN MILK HAPPY CLOSED PARK MUSIC DANGER SHOP RIVER SCHOOL JAZZ LUNCH BAKERY FISH
        WATER MUSEUM""",
    "two lines": """ONE/DAY HOT/SOUP FREE/AIR ICE/COLD BUY/NOW SLOW/DOWN TOP/TEN DEAD/END FUN/RUN LAST/STOP OLD/TOWN
        BE/KIND""",
}
_PICTURES = {"characters": 72, "words": 72, "long words": 36, "two lines": 24}
_PICTURES_OF_A_SURFACE = 12
_OUTDOORS = ("beach", "meadow", "desert")


@dataclass(frozen=True)
class Label:
    """A text on something that is not one of `mini`'s signs."""

    text: str
    seed: int
    prompt: str


@dataclass(frozen=True)
class PictureSet:
    """Its seeds are consecutive, and `options` are keywords of `generate`."""

    items: list
    options: dict = field(default_factory=dict)


def sign_sets(tuning):
    """Texts on the sign that the model draws for them. It never saw the lone characters."""
    first_seed = 0 if tuning else 40_000
    sets = {}
    for number, (name, listed) in enumerate((_TUNING if tuning else _HELD_OUT).items()):
        texts = [text.replace("/", "\n") for text in listed.split()]
        signs = []
        for index in range(_PICTURES[name]):
            signs.append(random_sign(texts[index % len(texts)], first_seed + 1000 * number + index))
        sets[name] = PictureSet(signs)
    return sets


def surface_sets(tuning):
    """Short words on other surfaces, and on signs with a box or a colour."""
    words = (_TUNING if tuning else _HELD_OUT)["words"].split()
    first_seeds = iter(range(10_000 if tuning else 50_000, 100_000, 100))

    def texts_and_seeds():
        first_seed = next(first_seeds)
        texts = Random(first_seed).sample(words, _PICTURES_OF_A_SURFACE)
        return [(text, first_seed + index) for index, text in enumerate(texts)]

    def labels(subject, places=tuple(PLACES), **options):
        items = []
        for text, seed in texts_and_seeds():
            place = PLACES[Random(seed).choice(places)].phrase
            items.append(Label(text, seed, f"{subject} {place}, the word {text}".strip()))
        return PictureSet(items, options)

    def signs(colour, place, **options):
        return PictureSet([Sign(text, colour, place, seed) for text, seed in texts_and_seeds()], options)

    return {
        "teapot": labels("a <teapot>", concepts=TEAPOT),
        "teapot, in a box": labels("a <teapot>", concepts=TEAPOT, box=(0.3, 0.42, 0.7, 0.64)),
        "striped shirt": labels("a red striped shirt"),
        "striped shirt, in a box": labels("a blue striped shirt", box=(0.32, 0.34, 0.68, 0.54)),
        "no subject named": labels("", _OUTDOORS),
        "sky, in a box": labels("a car", _OUTDOORS, box=(0.2, 0.04, 0.8, 0.24)),
        "white shirt on snow": labels("a white shirt", ("snow",)),
        "white letters on snow, in a box": labels("a tree", ("snow",), box=(0.2, 0.78, 0.8, 0.97), text_colour="white"),
        "white sign on snow": signs("white", "snow"),
        "sign on snow, in a box": signs("blue", "snow", box=(0.2, 0.33, 0.8, 0.62)),
        "sign, in a box too large": signs("red", "meadow", box=(0.08, 0.25, 0.92, 0.7)),
        "sign, between four corners": signs("green", "city", box="0.2,0.3,0.8,0.4,0.8,0.58,0.2,0.66"),
    }
