"""Captions that say what OCR reads in a picture."""

import logging

from PIL import Image

from stratype.errors import StratypeError
from stratype.generation.pictures import Picture
from stratype.lettering.reading import ReadBack, read_back, require_reader
from stratype.studio import markup

logger = logging.getLogger(__name__)


def verdicts(image: Image.Image, lettered: Picture) -> list[str]:
    """One for each text of `lettered`, which is looked for where it went in that picture."""
    if not lettered.boxes:
        return []
    try:
        require_reader()
    except StratypeError as error:
        logger.info("%s", error)
        return []
    return [_verdict(found) for found in read_back(image, lettered.texts, lettered.boxes)]


def _verdict(found: ReadBack) -> str:
    if not found.checked:
        return markup.box("unchecked", f"“{found.wanted}” is unchecked: OCR does not know all its characters")
    if found.right:
        return markup.box("right", f"OCR reads “{found.read}”")
    read = f"“{found.read}”" if found.read else "nothing legible"
    return markup.box("wrong", f"OCR reads {read} for “{found.wanted}”")
