"""Reads the text files that people write: captions, prompt lists and settings."""

import logging
from pathlib import Path

import chardet

from stratype.errors import StratypeError

logger = logging.getLogger(__name__)

MAX_BYTES = 16 * 2**20

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_CODE_PAGES = ("cp1252", "cp932", "cp949", "gb18030")
"""Windows' "ANSI" in the West, Japan, Korea and China. Given more, chardet takes short French for Russian or Polish."""


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    """The text of a file, without its byte-order mark and with its line ends as they are."""
    with path.open("rb") as file:
        data = file.read(max_bytes + 1)
    if len(data) > max_bytes:
        limit = f"{max_bytes >> 20} MB" if max_bytes >= 2**20 else f"{max_bytes >> 10} KB"
        raise StratypeError(f"{path} is over the limit of {limit}.")

    encoding = chardet.detect(
        data,
        max_bytes=max_bytes,
        include_encodings=_UNICODE + _CODE_PAGES,
        compat_names=False,
        no_match_encoding=None,
    )["encoding"]
    not_text = StratypeError(f"{path} is damaged, or is not plain text. Save it as UTF-8 text.")
    if encoding is None:
        raise not_text
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise not_text from error
    if encoding not in _UNICODE:
        logger.warning("%s is not Unicode, and is read as %s. If that is wrong, save it as UTF-8.", path, encoding)
    return text
