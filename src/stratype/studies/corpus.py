"""The subjects that concepts are learned from, and the ways in which the paper learns them."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor

from stratype.concepts.concept import Concept
from stratype.concepts.names import usable_name
from stratype.errors import StratypeError
from stratype.studies.harness import EvalHarness
from stratype.training.photo_folders import is_companion, list_folder
from stratype.training.photo_names import is_photo_folder, is_picture
from stratype.training.photos import PhotoFile, find_photos, load_photo

QUICK_SUBJECTS = 2


@dataclass(frozen=True)
class Subject:
    name: str
    like: str
    description: str
    photos: list[PhotoFile]

    @property
    def record(self) -> dict[str, Any]:
        digests = [photo.digest for photo in self.photos]
        return {"like": self.like, "description": self.description, "photos": digests}

    def pictures(self, size: int) -> list[Image.Image]:
        """The photos as the trainer sees them."""
        return [_picture(load_photo(photo, size).pixels) for photo in self.photos]

    def learned(self, bench: EvalHarness, row: str, kind: str = "subject") -> Concept:
        """Sections 4.2.1, 4.3 and 7.1. `ti` has XTI's steps; TI otherwise has ten times as many."""
        method, _, variant = row.partition("-")
        steps = bench.protocol.learning_steps * (10 if method == "ti" and variant else 1)
        photos = self.photos[:1] if variant == "one-photo" else self.photos
        options = {"method": method, "steps": steps, "for_mixing": variant == "regularised", "kind": kind}
        return bench.learn(self.name, self.like, photos, **options)


def find_subjects(bench: EvalHarness, folder: Path | None) -> list[Subject]:
    """A subject for each subfolder, or just one if `folder` holds the photos itself."""
    if not (folder := folder or bench.carried("subjects")):
        raise StratypeError("Give a folder of subjects, with a subfolder of photos for each. This model brings none.")
    starts = bench.protocol.starts
    descriptions = bench.protocol.descriptions
    subjects: dict[str, Subject] = {}
    for home in _subject_folders(folder)[: QUICK_SUBJECTS if bench.settings.quick else None]:
        name = usable_name(home.resolve().name)
        if name in subjects:
            raise StratypeError(f"Two subjects in {folder} would both be named {name}. Rename one.")
        words = [word for word in re.split("[_-]", name) if word and not word.isdigit()] or [name]  # As in 10_teapot.
        like = starts.get(name, starts.get("*", words[-1]))
        description = descriptions.get(name, descriptions.get("*", f"a {' '.join(words)}"))
        subjects[name] = Subject(name, like, description, find_photos([home]))
    return list(subjects.values())


def _subject_folders(folder: Path) -> list[Path]:
    entries = [path for path in list_folder(folder) if not path.name.startswith("__")]
    if any(map(is_picture, entries)):
        return [folder]
    homes = sorted(path for path in entries if path.is_dir() and not is_companion(path))
    if all(is_photo_folder(home.name) for home in homes):  # As `images` beside `masks`.
        return [folder]
    return homes


def _picture(pixels: Tensor) -> Image.Image:
    return Image.fromarray((pixels * 127.5 + 127.5).round().byte().permute(1, 2, 0).numpy())
