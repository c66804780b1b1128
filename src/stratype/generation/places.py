"""Reads where a region's prompt goes: `PLACE[+isolated][:LAYERS][@WINDOW]`, such as `left:shape@0-0.5`."""

import re
from dataclasses import replace
from typing import NamedTuple

from stratype.core.regions import Region
from stratype.core.selectors import Selector
from stratype.errors import StratypeError
from stratype.lettering.settings import parse_box

PLACES = {
    "left": Region(0, 0, 1 / 2, 1),
    "right": Region(1 / 2, 0, 1, 1),
    "top": Region(0, 0, 1, 1 / 2),
    "bottom": Region(0, 1 / 2, 1, 1),
    "top-left": Region(0, 0, 1 / 2, 1 / 2),
    "top-right": Region(1 / 2, 0, 1, 1 / 2),
    "bottom-left": Region(0, 1 / 2, 1 / 2, 1),
    "bottom-right": Region(1 / 2, 1 / 2, 1, 1),
    "left-third": Region(0, 0, 1 / 3, 1),
    "centre-third": Region(1 / 3, 0, 2 / 3, 1),
    "right-third": Region(2 / 3, 0, 1, 1),
    "top-third": Region(0, 0, 1, 1 / 3),
    "middle-third": Region(0, 1 / 3, 1, 2 / 3),
    "bottom-third": Region(0, 2 / 3, 1, 1),
    "centre": Region(1 / 4, 1 / 4, 3 / 4, 3 / 4),
}


class Place(NamedTuple):
    region: Region
    selector: Selector
    """Its layers and window. The `source` is all that was written."""
    isolated: bool


def parse_place(text: str) -> Place:
    where, at, window = text.partition("@")
    place, colon, layers = where.partition(":")
    name, plus, suffix = place.partition("+")
    if plus and suffix.strip().lower() != "isolated":
        raise StratypeError(f"Only 'isolated' may follow the + in {text!r}, as in left+isolated.")
    selector = Selector.parse((layers if colon else "all") + at + window)
    return Place(_region(name.strip()), replace(selector, source=text), isolated=bool(plus))


def _region(place: str) -> Region:
    if re.search("[0-9]", place):
        return Region(*parse_box(place))
    name = re.sub("[ _]", "-", place.lower()).replace("center", "centre")
    if name not in PLACES:
        raise StratypeError(
            f"There is no place {place!r}. Give one of {', '.join(PLACES)}, "
            "or left,top,right,bottom as fractions of the picture."
        )
    return PLACES[name]
