"""Tries placement among real scenery, which the built-in model cannot draw: python benchmarks/placement.py PHOTOS

Each photo gets a sign with a garbled word, and stands in for a draft. The attention is made up: a blurred, noisy patch
on the word, on the whole sign, or on half of the word. Placement was tuned on other signs, and on mini.
"""

import argparse
from pathlib import Path
from random import Random

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

from stratype.glyphs.shaping import BUNDLED_FONT
from stratype.lettering.layout import Layout
from stratype.lettering.placement import Draft, find_sites

SIDE = 512
PAINTS = [("white", "red"), ("white", "black"), ("#b02020", "white"), ("#e8c840", "black"), ("#203050", "#f0e0a0")]


def lands_on_the_sign(photo, attended, seed):
    """Whether what would be redrawn spans the old word, and stays on the sign."""
    rng, picture = Random(seed), ImageOps.fit(Image.open(photo).convert("RGB"), (SIDE, SIDE))
    (board, ink), x, y = rng.choice(PAINTS), rng.randint(120, 390), rng.randint(70, 440)
    pen, font = ImageDraw.Draw(picture), ImageFont.truetype(BUNDLED_FONT, 50)
    sign, word = (x - 102, y - 52, x + 102, y + 52), pen.textbbox((x, y), "SOTP", font, anchor="mm")
    pen.rectangle(sign, board)
    pen.text((x, y), "SOTP", ink, font, anchor="mm")

    patch = Image.new("L", picture.size)
    ImageDraw.Draw(patch).rectangle({"word": word, "sign": sign, "half": (*word[:2], x + 20, word[3])}[attended], 255)
    heat = np.array(patch.filter(ImageFilter.GaussianBlur(16)).resize((16, 16), Image.Resampling.BOX)) / 255
    heat = torch.tensor(heat).float() + 0.15 * torch.tensor([rng.random() for _ in range(256)]).view(16, 16)
    pixels = torch.tensor(np.array(picture.filter(ImageFilter.GaussianBlur(1.5)))).permute(2, 0, 1) / 127.5 - 1
    draft = Draft(pixels, torch.zeros(()), heat[..., None])
    [site] = find_sites(draft, Layout(SIDE, SIDE, None), ["STOP"], [[0]], [], cell=8)
    region = np.array(site.region) * SIDE
    on_sign = all(region[:2] > np.subtract(sign[:2], 2)) and all(region[2:] < np.add(sign[2:], 2))
    return on_sign and region[0] < word[0] + 6 and region[2] > word[2] - 6


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path, help="a folder with JPEGs in it or below it")
    photos = sorted(parser.parse_args().photos.rglob("*.jpg")) * 3
    for attended in ("word", "half", "sign"):
        landed = sum(lands_on_the_sign(photo, attended, f"{attended} {i}") for i, photo in enumerate(photos))
        print(f"Attention on the {attended}: {landed} of {len(photos)}")
