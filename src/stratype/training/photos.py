"""Finds the photos of a subject, with their captions and masks, and cuts them to the model's size."""

from __future__ import annotations

import hashlib
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageChops

from stratype.errors import StratypeError
from stratype.pixels import PictureSource, as_picture, open_picture
from stratype.training import photo_names as names
from stratype.training.caption_files import read_caption
from stratype.training.photo_folders import PhotoFolder, full_of_masks, holds_masks, is_companion
from stratype.training.photo_masks import open_subject_mask

if TYPE_CHECKING:
    from torch import Tensor

logger = logging.getLogger(__name__)

_BACKDROP = (128, 128, 128)
_MOST_NAMES_SHOWN = 30
_DIGEST_LENGTH = 16


@dataclass(frozen=True)
class PhotoFile:
    path: Path
    """For a picture that was given in memory, this only names it in messages, as in `photos[2]`."""
    caption: str | None
    mask: Path | None
    digest: str
    """A hash of the photo, its mask and its caption, whatever their files are called."""
    image: Image.Image | None = field(default=None, compare=False)
    """A copy of the picture, if it was given in memory."""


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


def find_photos(source: PictureSource | Iterable[PictureSource]) -> list[PhotoFile]:
    """The photos in the given files, folders and PIL images. Each is decoded, so that a damaged one is named now."""
    sources = _as_sources(source)
    try:
        files = _Search(sources).run()
    except OSError as error:
        raise StratypeError(f"Cannot read {error.filename}: {error.strerror}.") from error
    if not files:
        raise StratypeError(
            f"There are no photos in {', '.join(map(str, sources)) or 'an empty list'}. "
            "Give picture files, or a folder that holds them directly or in subfolders named like 10_teapot."
        )
    for file in files:
        _open(file)
    masked = sum(file.mask is not None for file in files)
    captioned = sum(file.caption is not None for file in files)
    if masked or captioned:
        logger.info("Photos: %d, of which %d with a mask and %d with a caption.", len(files), masked, captioned)
    return files


def load_photo(file: PhotoFile, size: int) -> Photo:
    """Scale the shorter side to `size`, and cut the square around the subject's mask, or else the middle."""
    import torch  # Photos are found and checked without it, so that a refusal comes at once.

    picture, mask = _open(file)
    side = min(picture.size)
    subject_box = mask.getbbox() if mask else None
    x0, y0, x1, y1 = subject_box or (0, 0, *picture.size)
    left = min(max((x0 + x1 - side) // 2, 0), picture.width - side)
    top = min(max((y0 + y1 - side) // 2, 0), picture.height - side)

    def cut(image: Image.Image, resample: Image.Resampling) -> Tensor:
        square = image.resize((size, size), resample, box=(left, top, left + side, top + side))
        return torch.from_numpy(np.atleast_3d(np.array(square))).permute(2, 0, 1).contiguous() / 255

    weights = cut(mask, Image.Resampling.BOX) if mask else None
    if weights is not None and not weights.any():
        raise StratypeError(f"None of the subject is left when {file.path} is cut to a square. Crop it closer.")
    pixels = cut(picture, Image.Resampling.LANCZOS) * 2 - 1
    crop = (round(top * size / side), round(left * size / side))
    return Photo(pixels, weights, original_size=(picture.height, picture.width), crop=crop)


def _as_sources(given: object) -> list[Path | Image.Image]:
    is_one = isinstance(given, str | bytes) or hasattr(given, "__dlpack__")  # An array or a tensor is one picture.
    listed = given if isinstance(given, Iterable) and not is_one else [given]
    sources: list[Path | Image.Image] = []
    for source in listed:
        if isinstance(source, Image.Image):
            sources.append(source)
        elif isinstance(source, str | PathLike):
            sources.append(Path(source))
        else:
            raise StratypeError(
                f"A photo must be a PIL image or the path of a file or folder, not {type(source).__name__}."
            )
    return sources


def _in_memory(image: Image.Image, index: int) -> PhotoFile:
    picture = as_picture(image)
    digest = hashlib.sha256(f"{picture.mode} {picture.width} {picture.height} ".encode())
    digest.update(picture.tobytes())
    return PhotoFile(Path(f"photos[{index}]"), None, None, digest.hexdigest()[:_DIGEST_LENGTH], picture)


def _open(file: PhotoFile) -> tuple[Image.Image, Image.Image | None]:
    """The RGB photo and its mask. The colours that transparency hides are replaced before anything can blur them in."""
    picture = open_picture(file.path) if file.image is None else file.image
    mask = None
    if picture.mode == "RGBA":
        mask = picture.getchannel("A")
        picture = Image.composite(picture.convert("RGB"), Image.new("RGB", picture.size, _BACKDROP), mask)
    if file.mask:
        drawn = open_subject_mask(file.mask)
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


class _Search:
    """Goes through the files and folders that were given. A shell's `*` brings masks and captions along with photos."""

    def __init__(self, sources: Sequence[Path | Image.Image]) -> None:
        self.sources = sources
        self.paths = [source for source in sources if isinstance(source, Path)]
        self.folders: dict[Path, PhotoFolder] = {}
        self.left_out: dict[Path, list[str]] = defaultdict(list)
        self.given_pictures = {_absolute(path) for path in self.paths if _may_be_picture(path)}

    def run(self) -> list[PhotoFile]:
        for path in self.paths:
            path.stat()  # Raises if it is missing.
        companion_sources = _in_companion_folders(self.paths)
        files = []
        seen = set()
        for index, source in enumerate(self.sources):
            if isinstance(source, Image.Image):
                files.append(_in_memory(source, index))
            elif source not in companion_sources:
                photos = self._photos_in(source) if source.is_dir() else self._photo_at(source)
                for photo in photos:
                    if _absolute(photo) not in seen:
                        seen.add(_absolute(photo))
                        files.append(self._describe(photo))
        self._report_left_out(companion_sources)
        return files

    def _report_left_out(self, companion_sources: set[Path]) -> None:
        for source in map(_absolute, companion_sources):
            if not any({source, *source.parents[:2]} & folder.companions for folder in self.folders.values()):
                self.left_out[source.parent].append(source.name)
        for path, folder in self.folders.items():
            self.left_out[path] += folder.unused
        for path, unused in self.left_out.items():
            _report_unused(path, unused)

    def _folder(self, path: Path) -> PhotoFolder:
        path = _absolute(path)
        if path not in self.folders:
            self.folders[path] = PhotoFolder(path, self.given_pictures)
        return self.folders[path]

    def _photo_at(self, source: Path) -> Iterator[Path]:
        folder = self._folder(source.parent)
        path = _absolute(source)
        if path in folder.companions or names.LITTER.fullmatch(names.fold(source.name)):
            return
        if path in self.given_pictures:
            yield source
        else:
            self.left_out[folder.path].append(source.name)

    def _photos_in(self, source: Path) -> Iterator[Path]:
        folder = self._folder(source)
        subfolders = []
        if not folder.photos:
            directories = [entry for entry in folder.entries if entry.is_dir() and not is_companion(entry)]
            subfolders = [entry for entry in directories if names.KOHYA_FOLDER.fullmatch(entry.name)]
            subfolders = subfolders or [entry for entry in directories if names.is_photo_folder(entry.name)]
        if len(subfolders) > 1:
            listed = ", ".join(subfolder.name for subfolder in subfolders)
            logger.warning("Learning one concept from %s, each photo equally often.", listed)

        yield from (source / photo.name for photo in folder.photos)
        used = {*folder.photos, *folder.companions, *subfolders}
        for subfolder in subfolders:
            yield from self._photos_in(source / subfolder.name)
            used |= self._folder(subfolder).companions
        self.left_out[folder.path] += [entry.name for entry in folder.entries if entry not in used]

    def _describe(self, path: Path) -> PhotoFile:
        folder = self._folder(path.parent)
        photo = _absolute(path)
        mask = folder.masks.get(photo)
        caption_file = folder.caption_files.get(photo)
        caption = read_caption(caption_file) if caption_file else folder.table_captions.get(photo)
        digest = hashlib.sha256((caption or "").encode(errors="replace"))
        for part in filter(None, (path, mask)):
            with part.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return PhotoFile(path, caption, mask, digest.hexdigest()[:_DIGEST_LENGTH])


def _in_companion_folders(sources: Sequence[Path]) -> set[Path]:
    """The sources that are folders of masks, captions or previews, or lie in one."""
    homes = {source: _absolute(source if source.is_dir() else source.parent) for source in sources}
    folders = set(homes.values())
    if len(folders) == 1:  # A folder that is given alone is meant, whatever its name, unless it is full of masks.
        companions = {folder for folder in folders if full_of_masks(folder)}
    else:
        companions = {folder for folder in folders if _accompanies(folder, folders)}
    return {source for source, home in homes.items() if home in companions}


def _accompanies(folder: Path, others: set[Path]) -> bool:
    """Whether a folder goes with one of the others, as `masks/teapot` and `teapot/labels` do with `teapot`."""
    if is_companion(folder):
        return True
    if names.masked_folder(folder.parent.name) == "" and folder.parent.parent / folder.name in others:
        return True
    return folder.parent in others and holds_masks(folder) and not holds_masks(folder.parent)


def _absolute(path: Path) -> Path:
    """Without `..`, but with links as they are: a linked photo's caption lies beside the link."""
    if ".." not in path.parts:
        return path.absolute()
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def _may_be_picture(path: Path) -> bool:
    return not path.is_dir() and path.suffix.lower() not in (*names.CAPTIONS, *names.TABLES, ".toml", ".md")


def _report_unused(folder: Path, unused: list[str]) -> None:
    shown = sorted(set(unused))
    if len(shown) > _MOST_NAMES_SHOWN:
        shown[_MOST_NAMES_SHOWN:] = [f"and {len(shown) - _MOST_NAMES_SHOWN} more"]
    if shown:
        logger.warning("Not used as photos, masks or captions, in %s: %s", folder, ", ".join(shown))
