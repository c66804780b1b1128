"""`verify`."""

from collections.abc import Sequence
from typing import Any

from PIL import Image

from stratype.api.keywords import File, as_prompts
from stratype.errors import StratypeError, file_errors_explained, option
from stratype.generation.init_image import on_white
from stratype.generation.pictures import Picture
from stratype.generation.prompts import with_breaks
from stratype.glyphs.corners import bounds
from stratype.glyphs.shaping import MAX_CHARACTERS
from stratype.lettering.reading import ReadBack, folded, read_anywhere, read_back, require_reader
from stratype.lettering.settings import Lettering, parse_corners
from stratype.pixels import as_picture


@file_errors_explained()
def verify(
    picture: Picture | Image.Image | File, text: str | Sequence[str] | None = None, *, box: Any = None
) -> list[ReadBack]:
    """Read a picture's lettering back as `--verify` does, and give a verdict on each text. It needs no pipeline.

    A `Picture` knows its texts and where they went. Any other picture needs `text`, which is looked for all over it,
    unless `box` gives a place for each text, in the forms that `generate` takes.
    """
    require_reader()
    lettered = picture if isinstance(picture, Picture) else None
    texts = _wanted_texts(text, lettered)
    places = Lettering(boxes=box).boxes
    boxes = [bounds(parse_corners(place)) for place in places]
    if boxes and len(boxes) != len(texts):
        raise StratypeError(f"Give one {option('box')} for each text: there are {len(boxes)}, for {len(texts)}.")
    left_alone: Sequence[int] = ()
    if lettered and not boxes and texts == lettered.texts:
        boxes = list(lettered.boxes)
        places = lettered.recipe.get("lettering", {}).get("boxes", ())
        left_alone = lettered.recipe.get("left_alone", ())

    image = on_white(as_picture(picture.image if isinstance(picture, Picture) else picture))
    if boxes:
        return list(read_back(image, texts, boxes, places, left_alone))
    return [read_anywhere(image, wanted) for wanted in texts]


def _wanted_texts(text: object, lettered: Picture | None) -> tuple[str, ...]:
    texts = lettered.texts if lettered else ()
    if text is not None:
        given = as_prompts(text, "text")
        texts = tuple(map(with_breaks, [given] if isinstance(given, str) else given))
    if not texts or not all(map(folded, texts)):
        raise StratypeError(f"Say what the picture should read with {option('text')}.")
    if any(len(wanted) > MAX_CHARACTERS for wanted in texts):
        raise StratypeError(f"A text to read back may have up to {MAX_CHARACTERS} characters.")
    return texts
