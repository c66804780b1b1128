"""Finds the photos of a subject, with their captions and masks, and cuts them to the model's size."""

import hashlib
import logging
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageChops
from torch import Tensor

from stratype.errors import StratypeError
from stratype.pixels import open_mask, open_picture

logger = logging.getLogger(__name__)

MAX_CAPTION_BYTES = 16 * 2**10

_PICTURES = (
    ".png",
    ".jpg",
    ".jpeg",
    ".jfif",
    ".webp",
    ".avif",
    ".heic",
    ".heif",
    ".hif",
    ".tif",
    ".tiff",
    ".bmp",
    ".gif",
)
_CAPTIONS = (".txt", ".caption")
_NOT_A_PHOTO = re.compile(
    r"\..*|thumbs\.db|desktop\.ini|__macosx|.*\.(txt|caption|npz|aae|xmp)|.*-(mask|cond)label\.\w+"
)
_MASK_FOLDER = re.compile(r"masks?|.*_mask")
_KOHYA_FOLDER = re.compile(r"0*[1-9]\d*_.+")
_BACKDROP = (128, 128, 128)

_Listing = Callable[[Path], Mapping[str, Path]]


@dataclass(frozen=True)
class PhotoFile:
    path: Path
    caption: str | None
    mask: Path | None
    digest: str
    """A hash of the photo, its mask and its caption, whatever their files are called."""


@dataclass(frozen=True, eq=False)
class Photo:
    pixels: Tensor
    """`[3, size, size]`, in [-1, 1]."""
    mask: Tensor | None
    """`[1, size, size]`, from 0 (ignore) to 1 (the subject)."""
    original_size: tuple[int, int]
    """Height and width of the upright photo, for SDXL's size conditioning (Podell et al. 2023, section 2.2)."""
    crop: tuple[int, int]
    """Top and left of the square, measured after scaling, for SDXL's crop conditioning."""


def find_photos(source: Path | Sequence[Path]) -> list[PhotoFile]:
    """The photos in the given files and folders. Each is decoded and let go, so that a damaged one is named now."""
    sources = [Path(source)] if isinstance(source, str | Path) else [Path(each) for each in source]
    listing = cache(_listing)
    try:
        paths = dict.fromkeys(path for each in sources for path in _photo_paths(each))
        files = [_describe(path, listing) for path in paths]
    except OSError as error:
        raise StratypeError(f"Cannot read {error.filename}: {error.strerror}.") from error
    if not files:
        raise StratypeError(
            f"There are no photos in {', '.join(map(str, sources)) or 'an empty list'}. "
            "Give picture files, or a folder that holds them directly or in subfolders named like 10_teapot."
        )
    for file in files:
        _open(file)
    return files


def load_photo(file: PhotoFile, size: int) -> Photo:
    """Scale the shorter side to `size`, and cut the square around the subject's mask, or else the middle."""
    picture, mask = _open(file)
    side = min(picture.size)
    x0, y0, x1, y1 = (mask.getbbox() if mask else None) or (0, 0, *picture.size)
    left = min(max((x0 + x1 - side) // 2, 0), picture.width - side)
    top = min(max((y0 + y1 - side) // 2, 0), picture.height - side)

    def cut(image: Image.Image, resample: Image.Resampling) -> Tensor:
        square = image.resize((size, size), resample, box=(left, top, left + side, top + side))
        return torch.from_numpy(np.atleast_3d(np.array(square))).permute(2, 0, 1).contiguous() / 255

    weights = cut(mask, Image.Resampling.BOX) if mask else None
    if weights is not None and not weights.any():
        raise StratypeError(f"None of the subject is left when {file.path} is cut to a square. Crop it closer.")
    pixels = cut(picture, Image.Resampling.LANCZOS) * 2 - 1
    return Photo(
        pixels, weights, (picture.height, picture.width), (round(top * size / side), round(left * size / side))
    )


def _open(file: PhotoFile) -> tuple[Image.Image, Image.Image | None]:
    """The RGB photo and its mask. The colours that transparency hides are replaced before anything can blur them in."""
    picture, mask = open_picture(file.path), None
    if picture.mode == "RGBA":
        mask = picture.getchannel("A")
        picture = Image.composite(picture.convert("RGB"), Image.new("RGB", picture.size, _BACKDROP), mask)
    if file.mask:
        drawn = open_mask(file.mask)
        if abs(drawn.width * picture.height / (drawn.height * picture.width) - 1) > 0.02:
            raise StratypeError(
                f"The mask {file.mask} is {drawn.width}×{drawn.height}, "
                f"which is not the shape of its {picture.width}×{picture.height} photo."
            )
        drawn = drawn.resize(picture.size, Image.Resampling.BILINEAR)
        mask = ImageChops.multiply(mask, drawn) if mask else drawn
    if mask and not mask.getbbox():
        raise StratypeError(f"{file.mask or file.path} hides the whole photo. The subject must be white, or opaque.")
    return picture, mask


def _photo_paths(source: Path) -> Iterator[Path]:
    if not source.is_dir():
        source.stat()
        if not _NOT_A_PHOTO.fullmatch(_fold(source.name)):  # A shell's `*` also brings captions and masks.
            yield source
        return
    entries = sorted(source.iterdir(), key=lambda path: (_fold(path.name), path.name))
    entries = [path for path in entries if not _NOT_A_PHOTO.fullmatch(_fold(path.name))]
    entries = [path for path in entries if not (path.is_dir() and _MASK_FOLDER.fullmatch(_fold(path.name)))]
    photos = [path for path in entries if path.suffix.lower() in _PICTURES and not path.is_dir()]
    folders = [] if photos else [path for path in entries if path.is_dir() and _KOHYA_FOLDER.fullmatch(path.name)]
    if unused := sorted(path.name for path in {*entries} - {*photos, *folders}):
        logger.warning("Not used as photos, in %s: %s", source, ", ".join(unused))
    if len(folders) > 1:
        logger.warning("Learning one concept from %s, each photo equally often.", ", ".join(f.name for f in folders))
    yield from photos
    for folder in folders:
        yield from _photo_paths(folder)


def _describe(path: Path, listing: _Listing) -> PhotoFile:
    folder, stem = path.absolute().parent, _fold(path.stem)
    beside = listing(folder)
    captions = [beside.get(stem + suffix) for suffix in _CAPTIONS]
    masks = [beside.get(f"{stem}-masklabel{suffix}") for suffix in _PICTURES]  # OneTrainer
    for place in (beside.get("masks"), beside.get("mask"), folder.parent / f"{folder.name}_mask"):  # kohya
        if place and place.is_dir():
            masks += [listing(place).get(stem + suffix) for suffix in _PICTURES]
    caption = next(map(_read_caption, filter(None, captions)), None)
    mask = next(filter(None, masks), None)
    digest = hashlib.sha256((caption or "").encode())
    for part in filter(None, (path, mask)):
        with part.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return PhotoFile(path, caption, mask, digest.hexdigest()[:16])


def _read_caption(path: Path) -> str | None:
    if path.stat().st_size > MAX_CAPTION_BYTES:
        raise StratypeError(f"The caption {path} is over the limit of {MAX_CAPTION_BYTES >> 10} KB.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise StratypeError(f"The caption {path} is not UTF-8 text. Save it as UTF-8.") from error
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if len(lines) > 1:
        logger.warning("Only the first line of %s is used, as in kohya's trainers.", path)
    return lines[0] if lines else None


def _listing(folder: Path) -> dict[str, Path]:
    return {_fold(path.name): path for path in sorted(folder.iterdir())}


def _fold(name: str) -> str:
    """Names match as they do on macOS, whose folders reach other systems with mixed case and decomposed accents."""
    return unicodedata.normalize("NFC", name).casefold()
