"""A picture of a misspelt sign, for the example of mending. It is drawn by code, to suit a model of any size."""

import json

from PIL import Image, ImageDraw, ImageFont

from stratype.glyphs.shaping import BUNDLED_FONT

STROKES = json.dumps([{"width": 0.22, "points": [[0.25, 0.45], [0.75, 0.45]]}])
"""A mask over its lettering."""

_DRAWN_SIDE = 1024


def draw_sample_sign(text: str, side: int) -> Image.Image:
    picture = Image.new("RGB", (_DRAWN_SIDE, _DRAWN_SIDE), "#9fd4f7")
    pen = ImageDraw.Draw(picture)
    pen.ellipse((790, 50, 930, 190), "#fff3b0")
    pen.rectangle((0, 640, 1024, 1024), "#72bf55")
    pen.rectangle((472, 640, 552, 880), "#7a5233")
    pen.rounded_rectangle((70, 260, 954, 662), 40, "#d32f2f", outline="#7f1d1d", width=18)
    pen.text((512, 461), text, "white", ImageFont.truetype(BUNDLED_FONT, 230), anchor="mm")
    return picture.resize((side, side), Image.Resampling.LANCZOS)
