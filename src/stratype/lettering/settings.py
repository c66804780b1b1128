"""How texts are lettered."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from itertools import chain
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from stratype.errors import StratypeError, option
from stratype.lettering.methods import Method
from stratype.settings import Settings, choices, setting, spelled

if TYPE_CHECKING:
    from stratype.glyphs.corners import Corners

AUTO_COLOUR = "auto"

METHODS_USING = {
    "text_colour": ("prior", "prior+attention"),
    "hold": ("prior", "prior+attention"),
    "trace": tuple(method for method in choices(Method) if method != "edges"),
}
"""The settings that only some methods use. The rest act with every method."""

logger = logging.getLogger(__name__)

_Value = TypeVar("_Value")


def _as_box_strings(value: object) -> tuple[str, ...]:
    """One box or several, each a string, four numbers or four corners, as the strings that a recipe records."""
    boxes = _as_list(value)
    if _are_numbers(boxes) or _are_points(boxes):
        boxes = [boxes]

    strings = []
    for box in boxes:
        numbers = _as_list(box)
        if _are_points(numbers):
            numbers = list(chain.from_iterable(map(_as_list, numbers)))
        strings.append(",".join(map(str, numbers)))
    return tuple(strings)


def _as_paths(value: object) -> list[Path]:
    from stratype.validation import validated

    return [validated(Path, font, option("font")) for font in _as_list(value)]


def _as_colour_strings(value: object) -> tuple[object, ...]:
    """One colour or several, each a string or three numbers from 0 to 255. `None` leaves one to the picture."""
    colours = _as_list(value)
    if _are_numbers(colours):
        colours = [colours]

    strings: list[object] = []
    for colour in colours:
        channels = _as_list(colour)
        if _are_numbers(channels):
            strings.append(f"rgb({','.join(map(str, channels))})")
        else:
            strings.append(AUTO_COLOUR if colour is None else colour)
    return tuple(strings)


def _are_numbers(items: Sequence[object]) -> bool:
    return bool(items) and all(isinstance(item, Real) for item in items)


def _are_points(items: Sequence[object]) -> bool:
    """Whether these are four pairs of numbers."""
    pairs = [_as_list(item) for item in items]
    return len(pairs) == 4 and all(len(pair) == 2 and _are_numbers(pair) for pair in pairs)


def _as_list(value: object) -> list[object]:
    """The items of a sequence or an array. Anything else is one item, which `parse_box` may then refuse."""
    if isinstance(value, Iterable) and not isinstance(value, str | bytes) and not _is_scalar_array(value):
        return [_as_number(item) for item in value]
    return [value]


def _is_scalar_array(value: object) -> bool:
    return getattr(value, "ndim", None) == 0


def _as_number(item: Any) -> object:
    """The number in an array's or a tensor's element, without the digits that widening a float32 adds."""
    if not _is_scalar_array(item):
        return item
    number = item.item()
    return round(number, 7) if isinstance(number, float) else number


@dataclass(frozen=True, kw_only=True, init=False)
class Lettering(Settings):
    """`font` is another name for `fonts`. Like `text_colour`, it takes one for all the texts, or one for each."""

    method: Method = setting(
        "prior",
        "How to letter: with the glyph prior, alone or with attention guidance; with TextIT, or its attention or "
        "control-point loss alone; or with glyph edges through a ControlNet.",
        flag="--text-method",
    )
    fonts: tuple[Path, ...] = setting(
        (),
        "A TrueType, OpenType or WOFF font, in place of the bundled DejaVu Sans Bold. Give one, or one for each text.",
        flag="--font",
        respell=_as_paths,
    )
    text_colour: tuple[str, ...] = setting(
        (),
        "The letters' colour, such as yellow or #ffd700. Give one, or one for each text. Without it, or with auto, "
        "they take the colour that the prompt gives them, or else one that stands out.",
        flag="--text-colour --text-color",
        respell=_as_colour_strings,
    )
    boxes: tuple[str, ...] = setting(
        (),
        "Where a text goes: left,top,right,bottom as fractions of the picture, or the x,y of four corners, clockwise "
        "from the text's top left. Give one for each text. Without it, the text goes where the model is writing.",
        flag="--box",
        respell=_as_box_strings,
    )
    hold: float | None = setting(
        None,
        "How far through the run the glyph prior holds the letters' shapes. Longer spells better, and leaves the "
        "model less room to restyle them. The default is 0.6 for large letters, and up to 0.9 for small ones.",
        low=0.3,
        high=0.9,
        flag="--text-hold",
    )
    always: bool = setting(
        False,
        "Letter a text even where the model has spelled it right. Without this, Flux's drafts are read first if the "
        "ocr extra is installed.",
        flag="--text-always",
    )
    trace: bool = setting(
        False, "Also save a picture of the maps, the fitted curves and the losses by step.", flag="--text-trace"
    )

    def __new__(cls, *positional: object, font: object = None, **values: object) -> Self:
        return super().__new__(cls, *positional, **values)

    def __init__(self, **values: object) -> None:
        if "font" in values:
            values["fonts"] = values["font"]
        for field in fields(self):
            object.__setattr__(self, field.name, values.get(field.name))
        self.__post_init__()

    def __post_init__(self) -> None:
        super().__post_init__()
        for box in self.boxes:
            parse_corners(box)
        for colour in self.text_colour:
            parse_colour(colour)
        self._drop_unused()

    @property
    def font(self) -> Path | None:
        """The first text's font."""
        return self.fonts[0] if self.fonts else None

    def _drop_unused(self) -> None:
        """Names each setting that the method cannot use, and resets it, so that copies and recipes do not repeat it.

        It is no error, since the recipe of a saved picture may hold such a setting.
        """
        for field in fields(self):
            methods = METHODS_USING.get(field.name, choices(Method))
            if self.method not in methods and getattr(self, field.name) != field.default:
                message = "%s does nothing with the %s method. It acts with: %s."
                logger.warning(message, spelled(field), self.method, ", ".join(methods))
                object.__setattr__(self, field.name, field.default)


def for_each_text(values: Sequence[_Value], count: int, default: _Value) -> list[_Value]:
    """Spreads a setting that takes one value for all of `count` texts, or one for each."""
    return list(values) if len(values) > 1 else [values[0] if values else default] * count


def parse_box(text: str) -> tuple[float, float, float, float]:
    """The box that `left,top,right,bottom` stands for. Anything else, even four corners, is refused."""
    advice = "Write left,top,right,bottom as fractions of the picture from 0 to 1, such as 0.1,0.3,0.9,0.7."
    try:
        left, top, right, bottom = map(float, text.split(","))
    except ValueError:
        raise StratypeError(f"The box {text!r} is not four numbers. {advice}") from None
    if not (0 <= left < right <= 1 and 0 <= top < bottom <= 1):
        raise StratypeError(f"The box {text!r} is empty, or leaves the picture. {advice}")
    return left, top, right, bottom


def parse_corners(text: str) -> "Corners":
    """The corners of a text's box, which is `left,top,right,bottom` or the `x,y` of four corners."""
    from stratype.glyphs.corners import corners_of, is_clockwise_and_convex  # It imports numpy, which `--help` spares.

    parts = re.split(r"[\s,;]+", text.strip())
    if len(parts) <= 4:
        return corners_of(parse_box(text))

    advice = (
        "Write left,top,right,bottom, or the x,y of four corners, clockwise from the text's top left. "
        "Each is a fraction of the picture from 0 to 1."
    )
    try:
        x1, y1, x2, y2, x3, y3, x4, y4 = numbers = list(map(float, parts))
    except ValueError:
        raise StratypeError(f"The box {text!r} is neither four numbers nor eight. {advice}") from None
    corners = (x1, y1), (x2, y2), (x3, y3), (x4, y4)
    if not all(0 <= number <= 1 for number in numbers):
        raise StratypeError(f"The box {text!r} leaves the picture. {advice}")
    if not is_clockwise_and_convex(corners):
        raise StratypeError(f"The box {text!r} is mirrored, crossed or dented. {advice}")
    return corners


def parse_colour(text: str) -> tuple[int, int, int] | None:
    """The red, green and blue, from 0 to 255, of a colour as CSS writes it. `auto` has none."""
    from PIL import ImageColor

    name = re.sub(r"[\s_]", "", text).lower()
    if name == AUTO_COLOUR:
        return None
    if re.fullmatch(r"[0-9a-f]{6}", name):  # A shell takes an unquoted # for a comment.
        name = f"#{name}"
    elif re.fullmatch(r"\d+,\d+,\d+", name):
        name = f"rgb({name})"

    advice = "a CSS name such as yellow, a code such as #ffd700, or red, green and blue from 0 to 255"
    refusal = StratypeError(f"{option('text_colour')} must be {advice}, not {text!r:.80}.")
    try:
        red, green, blue, *alpha = ImageColor.getrgb(name)
    except ValueError:
        raise refusal from None
    if max(red, green, blue) > 255 or alpha not in ([], [255]):
        raise refusal
    return red, green, blue
