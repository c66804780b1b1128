"""The openly licensed fonts that objects and letters are drawn from, where Debian's packages put them."""

from functools import cache
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from mini.world.canvas import SIZE, Array, to_array
from stratype.errors import StratypeError

FOLDER = Path("/usr/share/fonts/truetype")
EMOJI = "noto/NotoColorEmoji.ttf"
FACES = (
    "dejavu/DejaVuSans-Bold.ttf",
    "dejavu/DejaVuSerif-Bold.ttf",
    "open-sans/OpenSans-ExtraBold.ttf",
    "open-sans/OpenSans-CondBold.ttf",
)
PACKAGES = "fonts-noto-color-emoji fonts-dejavu-core fonts-open-sans"
_STRIKE = 109  # The emoji font holds bitmaps of this size only.


def require_fonts() -> None:
    for name in (EMOJI, *FACES):
        if not (FOLDER / name).is_file():
            raise StratypeError(f"The font {FOLDER / name} is missing. Run: apt-get install {PACKAGES}")


@cache
def emoji(character: str) -> Image.Image:
    """The character in the font's colours, as large as a sprite holds."""
    image = Image.new("RGBA", (160, 160))
    ImageDraw.Draw(image).text((8, 8), character, font=_font(EMOJI, _STRIKE), embedded_color=True)
    return _centred(image, SIZE, SIZE)


def lettering(text: str, face: str, width: float, height: float) -> Array:
    """The mask of `text`, as large as fits a centred box. The box's sides are fractions of the picture's."""
    image = Image.new("L", (80 * len(text) + 20, 100))
    ImageDraw.Draw(image).text((10, 5), text, fill=255, font=_font(face, 64))
    return to_array(_centred(image, width * SIZE, height * SIZE))


@cache
def _font(name: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(FOLDER / name, size, layout_engine=ImageFont.Layout.BASIC)


def _centred(image: Image.Image, width: float, height: float) -> Image.Image:
    ink = image.crop(image.getbbox())
    scale = min(width / ink.width, height / ink.height)
    ink = ink.resize((round(ink.width * scale), round(ink.height * scale)), Image.Resampling.LANCZOS)
    frame = Image.new(image.mode, (SIZE, SIZE))
    frame.paste(ink, ((SIZE - ink.width) // 2, (SIZE - ink.height) // 2))
    return frame
