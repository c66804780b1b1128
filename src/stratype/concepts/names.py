"""What a concept may be called. A name is written in prompts, and becomes a file name."""

import re
import unicodedata

from stratype.errors import StratypeError

MAX_NAME_LENGTH = 64

# Unicode counts combining marks as word characters and `\w` does not, which would rule out Hindi and Thai.
_WORD = r"\w" + "".join(mark for mark in map(chr, range(0x300, 0x3100)) if unicodedata.category(mark)[0] == "M")

NAME = rf"\w[{_WORD}.-]*"
"""The pattern of a name: a word character, then word characters, dots and hyphens."""


def check_name(name: str) -> None:
    if not re.fullmatch(NAME, name) or len(name) > MAX_NAME_LENGTH:
        raise StratypeError(
            f"A concept cannot be named {name!r}. Use up to {MAX_NAME_LENGTH} letters, digits, underscores, "
            f"and dots or hyphens after the first, as in {usable_name(name)!r}."
        )


def usable_name(text: str) -> str:
    """The name nearest to a file's stem or another tool's token: `my cat (2)` gives `my_cat_2`."""
    return "_".join(re.findall(NAME, unicodedata.normalize("NFC", text)))[:MAX_NAME_LENGTH] or "concept"
