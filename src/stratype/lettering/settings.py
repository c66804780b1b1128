"""How texts are lettered."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, fields
from numbers import Real
from pathlib import Path
from typing import Any

from stratype.errors import StratypeError
from stratype.lettering.methods import Method
from stratype.settings import Settings, choices, setting, spelled

METHODS_USING = {
    "hold": ("prior", "prior+attention"),
    "trace": tuple(method for method in choices(Method) if method != "edges"),
}
"""The settings that only some methods use. The rest act with every method."""

logger = logging.getLogger(__name__)


def _as_box_strings(value: object) -> tuple[str, ...]:
    """One box or several, each a string or four numbers, as the strings that a recipe records."""
    boxes = _as_list(value)
    if boxes and all(isinstance(item, Real) for item in boxes):
        boxes = [boxes]
    return tuple(",".join(map(str, _as_list(box))) for box in boxes)


def _as_list(value: object) -> list[object]:
    """The items of a sequence or an array. Anything else is one item, which `parse_box` may then refuse."""
    if isinstance(value, Iterable) and not isinstance(value, str) and not _is_scalar_array(value):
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


@dataclass(frozen=True, kw_only=True)
class Lettering(Settings):
    method: Method = setting(
        "prior",
        "How to letter: with the glyph prior, alone or with attention guidance; with TextIT, or its attention or "
        "control-point loss alone; or with glyph edges through a ControlNet.",
        flag="--text-method",
    )
    font: Path | None = setting(None, "A TrueType, OpenType or WOFF font, in place of the bundled DejaVu Sans Bold.")
    boxes: tuple[str, ...] = setting(
        (),
        "Where a text goes: left,top,right,bottom as fractions of the picture. Give one for each text. "
        "Without it, the text goes where the model is already drawing it.",
        flag="--box",
        respell=_as_box_strings,
    )
    hold: float | None = setting(
        None,
        "How far through the run the glyph prior holds the letters' shapes. Longer spells better, and leaves the "
        "model less room to restyle them. The default is 0.4 for large letters, and up to 0.7 for small ones.",
        low=0.3,
        high=0.9,
        flag="--text-hold",
    )
    trace: bool = setting(
        False, "Also save a picture of the maps, the fitted curves and the losses by step.", flag="--text-trace"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for box in self.boxes:
            parse_box(box)
        self._drop_unused()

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


def parse_box(text: str) -> tuple[float, float, float, float]:
    """The box that `left,top,right,bottom` stands for."""
    advice = "Write left,top,right,bottom as fractions of the picture from 0 to 1, such as 0.1,0.3,0.9,0.7."
    try:
        left, top, right, bottom = map(float, text.split(","))
    except ValueError:
        raise StratypeError(f"The box {text!r} is not four numbers. {advice}") from None
    if not (0 <= left < right <= 1 and 0 <= top < bottom <= 1):
        raise StratypeError(f"The box {text!r} is empty, or leaves the picture. {advice}")
    return left, top, right, bottom
