"""Tries placement among real scenery, which the built-in model cannot draw: python benchmarks/placement.py PHOTOS

The reported figures are for the 19 photographs in the folders backpack_dog, duck_toy, monster_toy and teapot of
`dataset/` in github.com/google/dreambooth, at commit 4f887af7. They are under CC BY 4.0, and the teapot's under the
Unsplash licence. Put those four folders in PHOTOS.

Each photo gets a sign with a garbled word, and stands in for a preview. The attention is made up: a blurred, noisy
patch on the word, on the whole sign, or on half of the word. Placement was tuned on other signs, and on mini.
"""

import argparse
from pathlib import Path
from random import Random

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

from stratype.glyphs.shaping import BUNDLED_FONT
from stratype.lettering.layout import Layout
from stratype.lettering.placement import WantedText, find_regions
from stratype.lettering.previews import Preview

SIDE = 512
TRIALS_PER_PHOTO = 3
PAINTS = [("white", "red"), ("white", "black"), ("#b02020", "white"), ("#e8c840", "black"), ("#203050", "#f0e0a0")]


def made_up_attention(box, rng):
    """`[16, 16, 1]`"""
    patch = Image.new("L", (SIDE, SIDE))
    ImageDraw.Draw(patch).rectangle(box, 255)
    patch = patch.filter(ImageFilter.GaussianBlur(16)).resize((16, 16), Image.Resampling.BOX)
    noise = torch.tensor([rng.random() for _ in range(256)]).view(16, 16)
    attention = torch.tensor(np.array(patch) / 255).float() + 0.15 * noise
    return attention[..., None]


def lands_on_the_sign(photo, attended, seed):
    """Whether the region that would be edited spans the old word, and stays on the sign."""
    rng = Random(seed)
    board_colour, ink_colour = rng.choice(PAINTS)
    x = rng.randint(120, 390)
    y = rng.randint(70, 440)

    picture = ImageOps.fit(Image.open(photo).convert("RGB"), (SIDE, SIDE))
    pen = ImageDraw.Draw(picture)
    font = ImageFont.truetype(BUNDLED_FONT, 50)
    sign = (x - 102, y - 52, x + 102, y + 52)
    word = pen.textbbox((x, y), "SOTP", font, anchor="mm")
    word_left, word_top, word_right, word_bottom = word
    pen.rectangle(sign, board_colour)
    pen.text((x, y), "SOTP", ink_colour, font, anchor="mm")

    attended_boxes = {"word": word, "sign": sign, "half": (word_left, word_top, x + 20, word_bottom)}
    blurred = np.array(picture.filter(ImageFilter.GaussianBlur(1.5)))
    pixels = torch.tensor(blurred).permute(2, 0, 1) / 127.5 - 1
    preview = Preview(pixels, torch.zeros(()), made_up_attention(attended_boxes[attended], rng))
    [region] = find_regions(preview, Layout(SIDE, SIDE, None), [WantedText("STOP", [0])], vae_scale_factor=8)

    left, top, right, bottom = np.array(region.bounds) * SIDE
    sign_left, sign_top, sign_right, sign_bottom = sign
    overhang = max(sign_left - left, sign_top - top, right - sign_right, bottom - sign_bottom)
    spans_word = left < word_left + 6 and right > word_right - 6
    return overhang < 2 and spans_word


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path, help="a folder with JPEGs in it or below it")
    photos = sorted(parser.parse_args().photos.rglob("*.jpg")) * TRIALS_PER_PHOTO
    for attended in ("word", "half", "sign"):
        landed = sum(lands_on_the_sign(photo, attended, f"{attended} {i}") for i, photo in enumerate(photos))
        print(f"Attention on the {attended}: {landed} of {len(photos)}")
