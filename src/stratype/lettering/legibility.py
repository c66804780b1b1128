"""Judges whether one line of a picture plainly shows a text.

A recogniser answers with its best guess at any marks, and reads fainter and more blurred ones than a person can. So its
guess is not enough: the ink must be clear, and the text must stay likely however the line is shown to it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from stratype.glyphs.outlines import Box

Floats = NDArray[np.floating]

# These were tuned with `python -m benchmarks.verdicts --tuning`.
_MIN_CONTRAST = 25  # Of 255.
_MIN_SHARPNESS = 0.17  # The share of the contrast that edges cross in one pixel, in a line 32 pixels high.
_MIN_LIKELIHOOD = 0.9  # The mean over the views.
_NEIGHBOUR_INK = 0.03  # The share of the strip beside the box that must be ink for it to be read too.

# Lengths in heights of the line.
_MARGIN = 0.2
_TIGHT_MARGIN = 0.1
_LETTER_GAP = 0.4  # Ink that is farther from the box belongs to another word.
_LETTER_WIDTH = 1.1


@dataclass(frozen=True)
class Line:
    """Where a line of text stands in a picture, in pixels."""

    picture: Image.Image
    box: Box

    def crop(self, margin: float = _MARGIN, before: float = 0, after: float = 0) -> Image.Image:
        """The line with a margin all round, and more room to its left and right, all in heights of the line."""
        left, top, right, bottom = self.box
        height = bottom - top
        left = int(np.clip(round(left - (margin + before) * height), 0, self.picture.width - 1))
        top = int(np.clip(round(top - margin * height), 0, self.picture.height - 1))
        right = min(self.picture.width, round(right + (margin + after) * height))
        bottom = min(self.picture.height, round(bottom + margin * height))
        return self.picture.crop((left, top, max(right, left + 1), max(bottom, top + 1)))


def is_legible(lines: Sequence[Line], likelihood: Callable[[Sequence[Image.Image]], float]) -> bool:
    """`likelihood` gives the probability that one picture of each line spells the text."""
    if not lines or not all(map(_has_clear_ink, lines)):
        return False
    views_by_line = [_views(line) for line in lines]
    likelihoods = [likelihood(view) for view in zip(*views_by_line, strict=True)]
    return bool(np.mean(likelihoods) >= _MIN_LIKELIHOOD)


def with_neighbours(line: Line) -> Image.Image:
    """The line, with any letter that adjoins its box. Scenery is left out, since a sign's edge would read as I."""
    left, top, right, bottom = line.box
    height = bottom - top
    band = Line(line.picture, (0, top, line.picture.width, bottom)).crop()
    ink = _ink_in(band, line)
    ink[:, ink[0] & ink[-1]] = False  # What runs past the line both above and below is no letter.

    def extra_width(start: float, end: float) -> float:
        """Room for one more letter, if there is ink between these columns."""
        strip = ink[:, max(0, round(start)) : max(0, round(end))]
        return _LETTER_WIDTH if strip.size and strip.mean() > _NEIGHBOUR_INK else 0

    gap = _LETTER_GAP * height
    return line.crop(before=extra_width(left - gap, left), after=extra_width(right, right + gap))


def split_lines(block: Line) -> list[Line]:
    """The lines of a block of text, split at horizontal gaps in the ink. Accents are too low to be lines."""
    crop = block.crop()
    ink = _ink_in(crop, block)
    row_has_ink = ink.any(axis=1)
    changes = np.diff(row_has_ink, prepend=False, append=False)
    spans = np.flatnonzero(changes).reshape(-1, 2)  # The top and bottom of each run of rows with ink.
    tallest = np.diff(spans).max(initial=0)
    lines = []
    for top, bottom in spans.tolist():
        if bottom - top > tallest / 2:
            columns = np.flatnonzero(ink[top:bottom].any(axis=0)).tolist()
            lines.append(Line(crop, (columns[0], top, columns[-1] + 1, bottom)))
    return lines


def sequence_likelihood(blank: Floats, characters: Floats, repeats: Sequence[bool]) -> float:
    """The probability of a text over all its alignments, by CTC's forward pass (Graves et al., 2006, section 4.1).

    `blank` is `[frames]`, and `characters` is `[frames, length]`. `repeats` says which characters equal the one before.
    """
    frames, length = characters.shape
    emissions = np.empty((frames, 2 * length + 1))
    emissions[:, 0::2] = blank[:, None]
    emissions[:, 1::2] = characters
    may_skip_blank = np.zeros(2 * length + 1, dtype=bool)
    may_skip_blank[1::2] = np.logical_not(repeats)

    forward = np.zeros(2 * length + 1)
    forward[0] = 1
    for emission in emissions:
        padded = np.pad(forward, (2, 0))
        from_previous = padded[1:-1]
        skipping_blank = np.where(may_skip_blank, padded[:-2], 0)
        forward = emission * (forward + from_previous + skipping_blank)
    return float(forward[-2:].sum())


def at_height(picture: Image.Image, height: int, stretch: float = 1) -> Image.Image:
    width = max(2, round(stretch * picture.width * height / picture.height))
    return picture.resize((width, height), Image.Resampling.LANCZOS)


def _views(line: Line) -> list[Image.Image]:
    """Augmentations that leave real letters readable, and upset a lucky guess."""
    usual = at_height(line.crop(), 48)
    grey = Image.fromarray((128 + _principal_grey(usual)).clip(0, 255).astype(np.uint8))
    stretch = 0.65 if usual.width > 1.2 * usual.height else 1.3  # A lone character is narrow already.
    return [usual, line.crop(_TIGHT_MARGIN), grey, at_height(usual, 14), at_height(usual, 48, stretch)]


def _has_clear_ink(line: Line) -> bool:
    values = _principal_grey(at_height(line.crop(_TIGHT_MARGIN), 32))
    darkest, lightest = np.percentile(values, [3, 97])
    contrast = lightest - darkest
    steepest = np.percentile(np.hypot(*np.gradient(values)), 95)
    return bool(contrast >= _MIN_CONTRAST and steepest >= _MIN_SHARPNESS * contrast)


def _principal_grey(picture: Image.Image) -> Floats:
    """The first principal component of the colours, in grey levels. It even shows ink as bright as the background."""
    pixels = np.asarray(picture, float)
    centred = pixels - pixels.mean((0, 1))
    colours = centred.reshape(-1, 3)
    axis = np.linalg.eigh(colours.T @ colours).eigenvectors[:, -1]
    values: Floats = centred @ axis / np.sqrt(3)
    return values if axis.sum() > 0 else -values


def _ink_in(band: Image.Image, line: Line) -> NDArray[np.bool_]:
    """Where `band` has the colour of the line's ink. The background's colour is that of the line's border."""
    pixels = np.asarray(line.crop(_TIGHT_MARGIN), float)
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    background_colour = np.median(border, axis=0)
    distances = np.linalg.norm(pixels - background_colour, axis=2)
    stands_out = distances >= 0.6 * np.percentile(distances, 98)
    ink_colour = np.median(pixels[stands_out], axis=0)

    contrast = np.linalg.norm(ink_colour - background_colour)
    is_ink: NDArray[np.bool_] = np.linalg.norm(np.asarray(band) - ink_colour, axis=2) < contrast / 2
    return is_ink
