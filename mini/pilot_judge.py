"""Makes what the pilot carries for the studies: its two judges, and the photos of its held-out subjects.

    python -m mini.pilot_judge FOLDER

The judges are a stock CLIP and a stock ViT, tiny, so they load as CLIP and DINO do. Each learns to give a known code
from pictures drawn here, and neither sees the diffusion model's pictures or the held-out subjects. The fonts are those
of Debian's fonts-font-awesome, fonts-open-sans and fonts-dejavu-core.
"""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from random import Random

import numpy as np
import torch
import transformers
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor
from torch.nn.functional import affine_grid, avg_pool2d, grid_sample, interpolate, normalize, one_hot

from mini.muon import Muon
from stratype.demo.subjects import hourglass, mushroom

SIDE, PHOTO, LARGE = 32, 64, 256  # What the judges see, the model's size, and what we draw at.
FONTS = Path("/usr/share/fonts/truetype")
ICONS = FONTS / "font-awesome/fontawesome-webfont.ttf"
FACES = ("open-sans/OpenSans-ExtraBold.ttf", "open-sans/OpenSans-CondBold.ttf", "dejavu/DejaVuSerif-Bold.ttf")
SHAPES = {
    "circle": 0xF111, "square": 0xF0C8, "star": 0xF005, "heart": 0xF004, "cross": 0xF067, "house": 0xF015,
    "car": 0xF1B9, "tree": 0xF1BB, "plane": 0xF072, "bell": 0xF0F3, "cloud": 0xF0C2, "arrow": 0xF061,
}  # fmt: skip
NOUNS = [*SHAPES, "*"]  # `*` is any shape that is none of the twelve.
COLOURS = {
    "red": (220, 40, 40), "green": (40, 170, 60), "blue": (40, 80, 220), "yellow": (245, 220, 50),
    "orange": (245, 140, 30), "purple": (140, 60, 190), "pink": (250, 150, 200), "white": (245, 245, 245),
    "black": (20, 20, 20),
}  # fmt: skip
PALETTE, LUMA = torch.tensor(list(COLOURS.values())) / 127.5 - 1, torch.tensor([0.299, 0.587, 0.114])
BATCH = 96
TOWER = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}
VISION = TOWER | {"image_size": SIDE, "patch_size": 8, "num_hidden_layers": 3}


def glyph(text: str, font: Path, size: float) -> Image.Image:
    face, mask = ImageFont.truetype(font, size), Image.new("L", (LARGE, LARGE))
    left, top, right, bottom = face.getbbox(text)
    ImageDraw.Draw(mask).text(((LARGE - left - right) / 2, (LARGE - top - bottom) / 2), text, 255, face)
    return mask


def nameless(rng: Random) -> Image.Image:
    """A turned icon, a polygon, a heap of ovals, or a few letters."""
    mask = Image.new("L", (LARGE, LARGE))
    pen = ImageDraw.Draw(mask)
    match rng.randrange(4):
        case 0:
            icon = chr(0xF000 + 16 * rng.randrange(32) + rng.randrange(15))
            return glyph(icon, ICONS, 176).rotate(rng.choice([45, 90, 180, 270]))
        case 1:
            angles = rng.uniform(0, 7) + np.linspace(0, 2 * np.pi, rng.randint(3, 12), endpoint=False)
            corners = [128 * (1 + 1j) + rng.uniform(30, 110) * np.exp(1j * angle) for angle in angles]
            pen.polygon([(corner.real, corner.imag) for corner in corners], 255)
        case 2:
            for part in range(rng.randint(2, 5)):
                x, y, width, height = (rng.uniform(*span) for span in [(80, 176)] * 2 + [(16, 76)] * 2)
                pen.ellipse((x - width, y - height, x + width, y + height), 0 if part == 3 else 255)
        case _:
            text = "".join(rng.choices("ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789&%", k=rng.randint(1, 3)))
            return glyph(text, FONTS / rng.choice(FACES), rng.uniform(190, 240) / len(text) ** 0.65)
    return mask


def masks(seed: int, count: int) -> Tensor:
    """The twelve named shapes, then about `count` others. One that is all but a named shape is left out."""
    rng = Random(seed)
    drawn = [glyph(chr(code), ICONS, 176) for code in SHAPES.values()] + [nameless(rng) for _ in range(count)]
    named, others = small(drawn).split([len(SHAPES), count])
    overlaps = torch.minimum(named, others[:, None]).sum((2, 3, 4)) / torch.maximum(named, others[:, None]).sum(
        (2, 3, 4)
    )
    return torch.cat([named, others[overlaps.amax(1) < 0.7]])


def small(drawn: list[Image.Image]) -> Tensor:
    return torch.stack([torch.tensor(np.array(mask.reduce(LARGE // SIDE)))[None] / 255 for mask in drawn])


def paint(outlines: Tensor, rough: float) -> tuple[Tensor, Tensor, Tensor]:
    """Pictures of `outlines`, a little moved, with their inks and grounds. `rough` warps, blurs and stains them."""
    count = len(outlines)
    strength = rough * torch.rand(count, 1, 1, 1)
    pose = torch.eye(2, 3) * (1 + 0.04 * torch.randn(count, 1, 1)) + 0.025 * torch.randn(count, 2, 3)
    warp = interpolate(0.04 * strength * torch.randn(count, 2, 6, 6), SIDE, mode="bilinear").permute(0, 2, 3, 1)
    cover = grid_sample(outlines, affine_grid(pose, list(outlines.shape), False) + warp, align_corners=False)
    cover = cover.lerp(avg_pool2d(cover, 3, 1, 1), strength)
    ink, ground = torch.rand(count, len(COLOURS)).argsort(1)[:, :2].T
    paints = [(PALETTE[own] + 0.08 * torch.randn(count, 3))[..., None, None] for own in (ground, ink)]
    stains = interpolate(0.12 * strength * torch.randn(count, 3, 8, 8), SIDE, mode="bilinear")
    return (torch.lerp(*paints, cover) + stains).clamp(-1, 1), ink, ground


def meaning(noun: Tensor, ink: Tensor, ground: Tensor) -> Tensor:
    """The text judge's code. -1 leaves a part out, so a cosine grows with the named parts that a picture shows."""
    parts = (noun, len(NOUNS)), (ink, len(COLOURS)), (ground, len(COLOURS))
    return torch.cat([one_hot(index + 1, size + 1)[:, 1:] for index, size in parts], dim=1).float()


def caption(rng: Random) -> tuple[str, list[int]]:
    noun, ink, ground = (rng.randrange(len(own)) if rng.random() < 0.7 else -1 for own in (NOUNS, COLOURS, COLOURS))
    words = [rng.choice(["", "", "a", "a photo of a"]), [*COLOURS, ""][ink], [*NOUNS, ""][noun]]
    return " ".join([*words, f"on {list(COLOURS)[ground]}" * (ground >= 0)]), [noun, ink, ground]


def spectrum(outlines: Tensor) -> Tensor:
    """An outline's 55 lowest cosine coefficients, with the finer ones raised."""
    cosines = torch.cos(math.pi * torch.arange(10)[:, None] * (torch.arange(SIDE) + 0.5) / SIDE)
    order = torch.arange(10)[:, None] + torch.arange(10)
    return (cosines @ outlines[:, 0] @ cosines.T * (1 + order).sqrt())[:, order < 10]


def fit(model: torch.nn.Module, steps: int, attempt: Callable[[], tuple[Tensor, Tensor]]) -> None:
    """Turn the outputs that `attempt` gives towards the codes that it gives."""
    hidden = {weight: None for name, weight in model.named_parameters() if weight.ndim > 1 and "layer" in name}
    optimisers = [Muon(hidden), torch.optim.Adam([weight for weight in model.parameters() if weight not in hidden])]
    for step in range(steps):
        model.zero_grad()
        (1 - torch.cosine_similarity(*attempt())).mean().backward()
        for optimiser in optimisers:
            for group in optimiser.param_groups:
                group["lr"] = 4e-3 * min((step + 1) / 30, 1 - step / steps)
            optimiser.step()


def make_text_judge(bank: Tensor, unseen: Tensor, tokenizer: transformers.CLIPTokenizer) -> torch.nn.Module:
    ends = {f"{end}_token_id": getattr(tokenizer, f"{end}_token_id") for end in ("bos", "eos", "pad")}
    text = TOWER | ends | {"vocab_size": len(tokenizer), "max_position_embeddings": 16, "num_hidden_layers": 2}
    config = transformers.CLIPConfig(text_config=text, vision_config=VISION, projection_dim=len(NOUNS) + 18)
    judge, rng = transformers.CLIPModel(config), Random(0)

    def pictures(outlines: Tensor, count: int, rough: float) -> tuple[Tensor, Tensor]:
        nouns = torch.randint(len(SHAPES) + 6, (count,)).clamp(max=len(SHAPES))
        picked = torch.where(nouns < len(SHAPES), nouns, torch.randint(len(SHAPES), len(outlines), (count,)))
        pixels, ink, ground = paint(outlines[picked], rough)
        return judge.get_image_features(pixels).pooler_output, meaning(nouns, ink, ground)

    def captions(count: int) -> tuple[Tensor, Tensor]:
        texts, labels = zip(*(caption(rng) for _ in range(count)), strict=True)
        tokens = tokenizer(list(texts), padding=True, return_tensors="pt")
        return judge.get_text_features(**tokens).pooler_output, meaning(*torch.tensor(labels).T)

    fit(torch.nn.ModuleList([judge.text_model, judge.text_projection]), 400, lambda: captions(64))
    fit(torch.nn.ModuleList([judge.vision_model, judge.visual_projection]), 2000, lambda: pictures(bank, BATCH, 1))
    with torch.no_grad():
        seen, codes = pictures(unseen, 2000, 0)
        words = [*NOUNS, *COLOURS, *(f"on {colour}" for colour in COLOURS)]
        named = judge.get_text_features(**tokenizer(words, padding=True, return_tensors="pt")).pooler_output
        scores = seen @ normalize(named).T
    for name, part in {"shape": slice(0, 13), "colour": slice(13, 22), "ground": slice(22, 31)}.items():
        right = (scores[:, part].argmax(1) == codes[:, part].argmax(1)).sum()
        print(f"The text judge names the {name} in {right} of 2000 clean pictures.")
    return judge


def make_subject_judge(bank: Tensor, held_out: Tensor) -> torch.nn.Module:
    """Its code is three parts outline to one part colour, and ignores the ground. A grey picture has no colour."""
    judge, typical = transformers.ViTModel(transformers.ViTConfig(**VISION), add_pooling_layer=False), spectrum(bank)

    def attempt() -> tuple[Tensor, Tensor]:
        picked = torch.randint(len(bank), (BATCH,))
        pixels, ink, ground = paint(bank[picked], 1)
        grey = (torch.rand(BATCH) < 0.3) & (((PALETTE[ink] - PALETTE[ground]) @ LUMA).abs() > 0.3)
        pixels[grey] = (pixels[grey].movedim(1, -1) @ LUMA)[:, None]
        code = [3**0.5 * normalize(typical[picked] - typical.mean(0)), one_hot(ink, len(COLOURS)) * ~grey[:, None]]
        return judge(pixels).last_hidden_state[:, 0], torch.cat(code, dim=1)

    fit(judge, 2000, attempt)
    outlines = torch.cat([held_out, bank[: len(SHAPES)]])
    with torch.no_grad():
        first, second = (judge(paint(outlines.repeat(60, 1, 1, 1), 0)[0]).last_hidden_state[:, 0] for _ in range(2))
    which = torch.arange(len(first)) % len(outlines)
    centres = normalize(first.view(60, len(outlines), -1).mean(0))
    right = ((second @ centres.T).argmax(1) == which)[which < len(held_out)]
    print(f"The subject judge knows a held-out shape from 16 others in {right.sum()} of {len(right)} clean pictures.")
    return judge


def held_out_subjects() -> dict[str, tuple[Image.Image, str]]:
    arch, fish, boat = (Image.new("L", (LARGE, LARGE)) for _ in range(3))
    ImageDraw.Draw(arch).rounded_rectangle((44, 42, 212, 214), 84, 255, corners=(True, True, False, False))
    ImageDraw.Draw(arch).rounded_rectangle((94, 100, 162, 256), 34, 0)
    ImageDraw.Draw(fish).ellipse((30, 80, 182, 176), 255)
    ImageDraw.Draw(fish).polygon([(150, 128), (226, 68), (226, 188)], 255)
    ImageDraw.Draw(boat).polygon([(34, 164), (222, 164), (184, 214), (72, 214)], 255)
    ImageDraw.Draw(boat).polygon([(100, 34), (192, 138), (120, 138), (120, 170), (100, 170)], 255)
    return {
        "hourglass": (hourglass(), "blue"),
        "mushroom": (mushroom(), "red"),
        "arch": (arch, "green"),
        "fish": (fish, "orange"),
        "boat": (boat, "purple"),
    }


def photograph(outline: Image.Image, ink: str, folder: Path) -> None:
    """Four photos, on the grounds that differ most from the subject in brightness."""
    folder.mkdir(parents=True)
    rng, luma = Random(folder.name), dict(zip(COLOURS, (PALETTE @ LUMA).tolist(), strict=True))
    for index, ground in enumerate(sorted(COLOURS, key=lambda name: -abs(luma[name] - luma[ink]))[:4]):
        shift = rng.randint(-6, 6), rng.randint(-6, 6)
        photo = Image.new("RGB", outline.size, COLOURS[ground])
        photo.paste(COLOURS[ink], mask=outline.rotate(rng.uniform(-3, 3), Image.Resampling.BICUBIC, translate=shift))
        photo.reduce(LARGE // PHOTO).save(folder / f"{index}.png", optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="the pilot's folder, which has no judges or subjects yet")
    folder = parser.parse_args().folder
    torch.manual_seed(0)
    subjects, bank = held_out_subjects(), masks(0, 6000)
    for name, (outline, ink) in subjects.items():
        photograph(outline, ink, folder / "subjects" / name)
    held_out = small([mask for mask, _ in subjects.values()])

    tokenizer = transformers.CLIPTokenizer.from_pretrained(folder / "tokenizer")
    judges = {"text": make_text_judge(bank, masks(1, 1000), tokenizer), "subject": make_subject_judge(bank, held_out)}
    processor = transformers.ViTImageProcessorPil(size={"height": SIDE, "width": SIDE})
    for name, judge in judges.items():
        judge.half().save_pretrained(folder / f"{name}_judge")
        processor.save_pretrained(folder / f"{name}_judge")
    tokenizer.save_pretrained(folder / "text_judge")


if __name__ == "__main__":
    main()
