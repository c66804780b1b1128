"""Reads lettering back with rapidocr, whose weights come inside its wheel."""

import functools
import importlib.util
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from stratype.errors import StratypeError
from stratype.glyphs.boxes import area, padded, union
from stratype.glyphs.corners import flat_size, is_upright
from stratype.glyphs.line_breaks import segments
from stratype.glyphs.outlines import Box
from stratype.lettering.legibility import (
    Floats,
    Line,
    at_height,
    is_legible,
    sequence_likelihood,
    split_lines,
    with_neighbours,
)
from stratype.lettering.settings import parse_corners

_GLANCE_SIDE = 512
_MAX_ASPECT = 30
_SHORT_TEXT = 3  # Characters. So few fill their box even when they are tilted.
_DETECTOR_INSETS = (0.15, 0)  # In heights of the line.
_MIN_SIMILARITY = 0.5  # A detected line whose best guess is less like the text is not read closely.

# Characters that plain type draws alike: Latin first, then digits and other scripts.
_LOOKALIKES = """O0oΟοОо Il|ΙІ AΑА BΒВ CС EΕЕ HΗН KΚК MΜМ NΝ PΡР TΤТ XΧХ YΥ ZΖ '’‘ "“” -–—一 +十""".split()  # noqa: SIM905


def has_reader() -> bool:
    return all(map(importlib.util.find_spec, ("rapidocr", "onnxruntime")))


def require_reader() -> None:
    if not has_reader():
        raise StratypeError("Reading text back needs the ocr extra: pip install 'stratype[ocr]'.")


class ReadBack(NamedTuple):
    wanted: str
    read: str | None
    """The wanted text if it is legible, or else another that was read, or `""`. `None` if it could not be checked."""

    @property
    def right(self) -> bool:
        return self.read == self.wanted

    @property
    def checked(self) -> bool:
        return self.read is not None

    def __str__(self) -> str:
        if not self.checked:
            return f"{self.wanted!r} is unchecked, since the reader does not know {_unknown_characters(self.wanted)!r}"
        if self.right:
            return f"{self.wanted!r} reads right"
        return f"{self.wanted!r} reads as {self.read!r}" if self.read else f"{self.wanted!r} is not legible"


def read_back(
    picture: Image.Image,
    texts: Sequence[str],
    boxes: Sequence[Box],
    places: Sequence[str] = (),
    left_alone: Collection[int] = (),
) -> Iterator[ReadBack]:
    """The verdict on each text in its box. Case and spacing do not count.

    `places` are the boxes that the user gave. A text between four corners is turned upright first. The texts
    that were `left_alone` stand wherever the model put them.
    """
    picture = picture.convert("RGB")
    for index, (text, (left, top, right, bottom)) in enumerate(zip(texts, boxes, strict=True)):
        if index in left_alone:
            yield read_anywhere(picture, text, at_a_glance=True)
            continue
        box = left * picture.width, top * picture.height, right * picture.width, bottom * picture.height
        line = Line(picture, box)
        if places and not is_upright(corners := parse_corners(places[index])):
            line = _upright(picture, np.multiply(corners, picture.size), flat_size(corners, *picture.size))
        yield ReadBack(text, None if _unknown_characters(text) else _read(text, line))


def _upright(picture: Image.Image, corners: NDArray[np.floating], size: Sequence[float]) -> Line:
    """What lies between four corners, in pixels and clockwise from the top left, warped to a rectangle of `size`."""
    width, height = (max(1, round(side)) for side in size)
    top_left, top_right, bottom_right, bottom_left = corners
    quad = np.concatenate([top_left, bottom_left, bottom_right, top_right]).tolist()
    flat = picture.transform((width, height), Image.Transform.QUAD, quad, Image.Resampling.BICUBIC)
    return Line(flat, (0, 0, width, height))


def read_anywhere(picture: Image.Image, text: str, *, at_a_glance: bool = False) -> ReadBack:
    """The verdict on a text whose place is not known. It must be one whole line, or several that follow each other.

    `at_a_glance` is quicker and stricter: lines are looked for in a small copy, and near misses are not read closely.
    """
    if _unknown_characters(text):
        return ReadBack(text, None)
    picture = picture.convert("RGB")
    found = _detected_boxes(picture, max(1, round(max(picture.size) / _GLANCE_SIDE)) if at_a_glance else 1)
    min_similarity = 1 if at_a_glance else _MIN_SIMILARITY
    guesses = [""]
    for count in range(1, min(len(found), len(segments(text))) + 1):
        for first in range(len(found) - count + 1):
            run = found[first : first + count]
            guess = " ".join(line_guess for line_guess, _ in run)
            guesses.append(guess)
            is_alike = _similarity(guess, text) >= min_similarity or len(guess) == len(text) <= _SHORT_TEXT
            if is_alike and _reads_in_lines(picture, text, [box for _, box in run]):
                return ReadBack(text, text)
    nearest = max(guesses, key=lambda guess: (_similarity(guess, text), len(guess)))
    return ReadBack(text, "" if folded(nearest) == folded(text) else nearest)


def misread(
    picture: Image.Image,
    texts: Sequence[str],
    boxes: Sequence[Box],
    places: Sequence[str] = (),
    left_alone: Collection[int] = (),
) -> list[ReadBack]:
    """Each text that did not pass: those that are wrong, and those that could not be checked."""
    return [verdict for verdict in read_back(picture, texts, boxes, places, left_alone) if not verdict.right]


def read_line(picture: Image.Image) -> str:
    """The one line that fills a picture. The detector is left out, since it often misses a lone character."""
    output = _reader()(_recogniser_input(picture), use_det=False, use_cls=False)
    text = "".join(output.txts or ())
    return unicodedata.normalize("NFKC", text).strip()  # It often gives full-width signs.


def read_lines(picture: Image.Image) -> list[str]:
    """Each line that the detector finds."""
    return list(getattr(_detect(picture), "txts", None) or ())


def folded(text: str) -> str:
    """The text without its case and spacing."""
    return _unspaced(text).casefold()


def _detected_boxes(picture: Image.Image, reduction: int) -> list[tuple[str, Box]]:
    """The detector's lines in reading order: the best guess at each, and the upright box round it, in pixels."""
    output = _detect(picture.reduce(reduction))
    if not getattr(output, "txts", None):
        return []
    lines = []
    for index in _reading_order(output):
        left, top = (reduction * output.boxes[index].min(axis=0)).tolist()
        right, bottom = (reduction * output.boxes[index].max(axis=0)).tolist()
        lines.append((output.txts[index], (left, top, right, bottom)))
    return lines


def _reads_in_lines(picture: Image.Image, text: str, detected: Sequence[Box]) -> bool:
    """The detector's boxes are loose, and may take in a sign's frame, so tighter ones are tried too."""
    line_height = min(bottom - top for _, top, _, bottom in detected)
    for inset in _DETECTOR_INSETS:
        box = padded(union(detected), -inset * line_height, -inset * line_height)
        if area(box) > 0 and _read(text, Line(picture, box)) == text:
            return True
    return False


def _similarity(guess: str, text: str) -> float:
    return SequenceMatcher(None, folded(guess), folded(text)).ratio()


def _read(text: str, block: Line) -> str:
    guess = ""
    for lines in _candidate_lines(text, block):
        if not lines:
            continue
        guess = " ".join(read_line(with_neighbours(line)) for line in lines)
        if is_legible(lines, functools.partial(_likelihood, text)):
            has_extra_letters = len(_unspaced(guess)) > len(_unspaced(text))
            return guess if has_extra_letters else text
    return "" if folded(guess) == folded(text) else guess  # A lucky guess at illegible marks is no reading.


def _candidate_lines(text: str, block: Line) -> Iterator[list[Line]]:
    """The ways in which a text may lie in its box: filling it, in a part of it or in several lines, or aslant."""
    yield [block]
    lines = split_lines(block)
    box_is_loose = sum(area(line.box) for line in lines) < area(block.box) / 2
    if box_is_loose or 1 < len(lines) <= len(segments(text)):
        yield lines
    if len(text) > _SHORT_TEXT:
        yield _detected_lines(block)


def _detected_lines(block: Line) -> list[Line]:
    """The lines that the detector finds in a text's box, each warped upright."""
    crop = with_neighbours(block)
    output = _detect(crop)
    lines = []
    for index in _reading_order(output):
        top_left, top_right, _, bottom_left = output.boxes[index]
        width = float(np.linalg.norm(top_right - top_left))
        height = float(np.linalg.norm(bottom_left - top_left))
        lines.append(_upright(crop, output.boxes[index], (width, height)))
    return lines


def _reading_order(output: Any) -> list[int]:
    """The detector's boxes, row by row. Its own order mixes up lines that are only a few pixels high."""
    quadrilaterals = getattr(output, "boxes", None)
    if quadrilaterals is None:
        return []
    centres = np.mean(quadrilaterals, axis=1)
    heights = np.linalg.norm(quadrilaterals[:, 3] - quadrilaterals[:, 0], axis=1)
    rows: list[list[int]] = []
    for index in np.argsort(centres[:, 1]).tolist():
        if not rows or centres[index, 1] - centres[rows[-1][0], 1] > heights[index] / 2:
            rows.append([])
        rows[-1].append(index)
    order = []
    for row in rows:
        order += sorted(row, key=lambda index: centres[index, 0])
    return order


def _likelihood(text: str, lines: Sequence[Image.Image]) -> float:
    """The recogniser's probability that the lines, one after another, spell the text."""
    frames = np.concatenate([_probabilities(line) for line in lines])
    blank = frames[:, _classes()[""]].sum(axis=1)
    characters = []
    repeats = []
    previous = ""
    for word in map(_unspaced, text.split()):
        for character in word:
            classes = _classes_for(character, alone=len(word) == 1)
            characters.append(frames[:, classes].sum(axis=1))
            repeats.append(character.lower() == previous.lower())
            previous = character
    return sequence_likelihood(blank, np.stack(characters, axis=1), repeats)


def _probabilities(line: Image.Image) -> Floats:
    """`[frames, classes]`. rapidocr's own call returns only the best guess, and its mean confidence."""
    recogniser = _recogniser()
    pixels = _recogniser_input(at_height(line, 48))
    height, width, _ = pixels.shape
    batch = recogniser.resize_norm_img(pixels, max(2, width / height + 0.5))[None]
    frames: Floats = recogniser.session(batch)[0]
    return frames


def _classes_for(character: str, *, alone: bool = False) -> list[int]:
    """The recogniser's classes that count as a character: its other case, and what is drawn just like it."""
    accepted = {character, character.upper(), character.lower()}
    for group in _LOOKALIKES:
        if character in group:
            accepted.update(group)
    if alone and character == "L":
        accepted.remove("l")  # A bare stroke is an l only within a word.
    if alone and character in "Il":
        accepted.add("1")
    classes = []
    for form in accepted:
        classes += _classes().get(form, [])
    return classes


def _unknown_characters(text: str) -> str:
    unknown = {character for character in _unspaced(text) if not _classes_for(character)}
    return "".join(sorted(unknown))


def _unspaced(text: str) -> str:
    """The text without spaces, and without invisible marks such as soft hyphens."""
    plain = "".join(unicodedata.normalize("NFKC", text).split())
    return "".join(character for character in plain if unicodedata.category(character) != "Cf")


def _recogniser_input(picture: Image.Image) -> NDArray[np.uint8]:
    pixels = np.asarray(picture.convert("RGB"))[..., ::-1]  # rapidocr takes arrays in BGR.
    rows = picture.height // 16
    columns = picture.height // 5
    return np.pad(pixels, ((rows, rows), (columns, columns), (0, 0)), "edge")


def _detect(picture: Image.Image) -> Any:
    least_side = max(picture.size) // _MAX_ASPECT  # The detector fails on a sliver, so that is padded.
    if min(picture.size) < least_side:
        picture = picture.crop((0, 0, max(picture.width, least_side), max(picture.height, least_side)))
    return _reader()(picture.convert("RGB"), use_det=True, use_cls=False)


@functools.cache
def _reader() -> Any:
    require_reader()
    from rapidocr import RapidOCR

    # Its own default enlarges every picture to 736 pixels, which is slow and makes small pictures' letters huge.
    options = {"Det.limit_side_len": 128, "EngineConfig.onnxruntime.intra_op_num_threads": 1}
    return RapidOCR(params={"Global.log_level": "error", **options})


@functools.cache
def _recogniser() -> Any:
    read_line(Image.new("RGB", (48, 48)))  # It is loaded on first use.
    return _reader().text_rec


@functools.cache
def _classes() -> dict[str, list[int]]:
    """The recogniser's classes by the character that they stand for. CTC's blank and the spaces stand for `""`."""
    classes = defaultdict(list, {"": [0]})
    for index, character in enumerate(_recogniser().postprocess_op.character[1:], 1):
        classes[_unspaced(character)].append(index)
    return dict(classes)
