"""What a concept may be called. A name is written in prompts, and becomes a file name."""

import re
import unicodedata
from collections.abc import Sequence

from stratype.errors import StratypeError

MAX_NAME_LENGTH = 64

# Unicode counts combining marks as word characters and `\w` does not, which would rule out Hindi and Thai.
# They are also the accents of a decomposed (NFD) name, as macOS writes it.
_MARKS = "".join(mark for mark in map(chr, range(0x300, 0x17000)) if unicodedata.category(mark)[0] == "M")

NAME = rf"\w[\w{_MARKS}.-]*"
"""The pattern of a name: a word character, then word characters, dots and hyphens."""


def normalise_name(name: str) -> str:
    """The composed (NFC) form, in which names are kept and compared however their accents were typed."""
    return unicodedata.normalize("NFC", name)


def check_name(name: str) -> None:
    if not re.fullmatch(NAME, name) or len(normalise_name(name)) > MAX_NAME_LENGTH:
        raise StratypeError(
            f"A concept cannot be named {name!r}. Use up to {MAX_NAME_LENGTH} letters, digits, underscores, "
            f"and dots or hyphens after the first, as in {usable_name(name)!r}."
        )


def usable_name(text: str) -> str:
    """The name nearest to a file's stem or another tool's token: `my cat (2)` gives `my_cat_2`."""
    return "_".join(re.findall(NAME, normalise_name(text)))[:MAX_NAME_LENGTH] or "concept"


def name_some(keys: Sequence[str]) -> str:
    """The first few of a file's keys, quoted for a message."""
    shown = ", ".join(repr(key[:120]) for key in keys[:4])
    return f"{shown} and {len(keys) - 4} more" if len(keys) > 4 else shown
