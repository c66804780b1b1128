"""An uploaded picture and the mask that is painted on it, as the files that a command line can name.

The form holds a mask as JSON: a list of strokes, each with a `width` in fractions of the picture's longer side, and
`points` in fractions of its width and height. The mask's file carries them too, so that they can be restored.
"""

import json
import tempfile
from pathlib import Path
from typing import NamedTuple

from markupsafe import Markup
from PIL import Image, ImageDraw
from PIL.PngImagePlugin import PngInfo

from stratype.errors import StratypeError
from stratype.generation.init_image import on_white
from stratype.generation.recipes import Recipe, digest_of
from stratype.pixels import decode_picture, open_picture
from stratype.studio import markup
from stratype.studio.state import AppState

_MASK_SUFFIX = "-mask.png"
_STROKES_CHUNK = "strokes"
_PICTURE_CHUNK = "picture"
_SHOWN_SIZE = (1024, 1024)

_CANVAS = Markup('<img src="{}" alt="The picture to mend" draggable="false"><svg viewBox="0 0 {} {}"></svg>')
_TOOLS = Markup(
    '<label>Brush <input type="range" class="brush" min="0.01" max="0.3" step="0.01"></label>'
    '<button class="undo">Undo</button><button class="clear">Clear</button>'
)


class MendingFiles(NamedTuple):
    picture: Path
    mask: Path
    """White where the picture is redrawn."""


def save_for_mending(state: AppState, upload: Path, strokes: str) -> MendingFiles:
    if not strokes:
        raise StratypeError("Paint over the text that is to be mended, on your picture.")
    chunks = PngInfo()
    chunks.add_text(_STROKES_CHUNK, strokes)
    chunks.add_text(_PICTURE_CHUNK, upload.name)
    with tempfile.TemporaryDirectory() as scratch:
        mask = Path(scratch, upload.stem + _MASK_SUFFIX)
        paint_mask(strokes, open_picture(upload).size).save(mask, pnginfo=chunks)
        folder = state.save_uploads([str(upload), str(mask)])
    return MendingFiles(folder / upload.name, folder / mask.name)


def find_mended(state: AppState, recipe: Recipe) -> tuple[Path, str] | None:
    """The picture and the strokes that a recipe was drawn from, if they were once used in this studio."""
    for path in state.out.glob(f"inputs/*/*{_MASK_SUFFIX}"):
        with Image.open(path) as mask:
            chunks = mask.info
        if _STROKES_CHUNK in chunks and digest_of(decode_picture(path)) == recipe["mask"]:
            picture = path.with_name(chunks[_PICTURE_CHUNK])
            if picture.is_file() and digest_of(open_picture(picture)) == recipe["image"]:
                return picture, chunks[_STROKES_CHUNK]
    return None


def paint_mask(strokes: str, size: tuple[int, int]) -> Image.Image:
    mask = Image.new("L", size)
    pen = ImageDraw.Draw(mask)
    for stroke in json.loads(strokes):
        width = max(1, round(stroke["width"] * max(size)))
        points = [(x * mask.width, y * mask.height) for x, y in stroke["points"]]
        pen.line(points, "white", width)
        for point in points:
            pen.circle(point, width / 2, "white")
    return mask


def painter(upload: Path) -> Markup:
    """The picture as generation will see it, under a layer for `painter.js` to paint on."""
    picture = on_white(open_picture(upload))
    picture.thumbnail(_SHOWN_SIZE)
    frame = markup.box("frame", _CANVAS.format(markup.data_url(picture), *picture.size))
    hint = markup.box("caption", "Paint over the text to mend, and stay inside its board.")
    return markup.box("figure", frame, markup.box("title", "Your picture"), hint, markup.box("caption tools", _TOOLS))
