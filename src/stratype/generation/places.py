"""Reads where a region's prompt goes: `PLACE[:LAYERS][@WINDOW]`, such as `left` or `0,0,0.4,1:shape@0-0.5`."""

import re
from dataclasses import replace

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


def parse_place(text: str) -> tuple[Region, Selector]:
    """The region, and the selector of its layers and window, whose `source` is the whole of `text`."""
    where, at, window = text.partition("@")
    place, colon, layers = where.partition(":")
    selector = Selector.parse((layers if colon else "all") + at + window)
    return _region(place.strip()), replace(selector, source=text)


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
