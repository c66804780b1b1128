"""The subjects that concepts are learned from, and the ways in which the paper learns them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image
from torch import Tensor

from stratype.concepts.concept import Concept
from stratype.concepts.names import usable_name
from stratype.errors import StratypeError
from stratype.studies.harness import EvalHarness
from stratype.studies.segmenter import SEGMENTER_FILE, Segmenter
from stratype.training.photo_folders import is_companion, list_folder
from stratype.training.photo_names import is_photo_folder, is_picture
from stratype.training.photos import PhotoFile, find_photos, load_photo

QUICK_SUBJECTS = 2
WHOLE_PICTURES = "Whole pictures were compared with the photos, so their backdrops count too."


@dataclass(frozen=True)
class Subject:
    name: str
    like: str
    """The word that learning starts from."""
    description: str
    """What stands for the subject in plain words."""
    photos: list[PhotoFile]

    @property
    def record(self) -> dict[str, object]:
        digests = [photo.digest for photo in self.photos]
        return {"like": self.like, "description": self.description, "photos": digests}

    def pictures(self, size: int) -> list[Image.Image]:
        """The photos as the trainer sees them."""
        return [_as_picture(load_photo(photo, size).pixels) for photo in self.photos]

    def learned(self, harness: EvalHarness, row: str, kind: str = "subject") -> Concept:
        """The concept of one of `settings.ROWS` (sections 4.2.1, 4.3 and 7.1).

        The row `ti` has as many steps as XTI. TI's other rows have ten times as many, as in the paper.
        """
        if row in ("xti-tuned", "lora"):
            options = {"method": "xti", "tune": True, "steps": harness.protocol.tuning_steps}
            return harness.learn(self.name, self.like, self.photos, plain_lora=row == "lora", **options)

        method, _, variant = row.partition("-")
        steps = harness.protocol.learning_steps
        if method == "ti" and variant:
            steps *= 10
        photos = self.photos[:1] if variant == "one-photo" else self.photos
        for_mixing = variant == "regularised"
        return harness.learn(self.name, self.like, photos, method=method, steps=steps, for_mixing=for_mixing, kind=kind)


def find_subjects(harness: EvalHarness, folder: Path | None) -> list[Subject]:
    """A subject for each subfolder, or just one if `folder` holds the photos itself."""
    folder = folder or harness.bundled("subjects")
    if folder is None:
        raise StratypeError("Give a folder of subjects, with a subfolder of photos for each. This model brings none.")
    subject_folders = _subject_folders(folder)
    if harness.settings.quick:
        subject_folders = subject_folders[:QUICK_SUBJECTS]

    starts = harness.protocol.starts
    descriptions = harness.protocol.descriptions
    subjects: dict[str, Subject] = {}
    for subject_folder in subject_folders:
        name = usable_name(subject_folder.resolve().name)
        if name in subjects:
            raise StratypeError(f"Two subjects in {folder} would both be named {name}. Rename one.")
        words = _words_of(name)
        like = starts.get(name, starts.get("*", words[-1]))
        description = descriptions.get(name, descriptions.get("*", f"a {' '.join(words)}"))
        subjects[name] = Subject(name, like, description, find_photos([subject_folder]))
    return list(subjects.values())


def segmenter_for(harness: EvalHarness, subjects: Sequence[Subject]) -> Segmenter | None:
    """The model's segmenter, if the photos are among those that the model brings. It knows no other backdrops."""
    weights = harness.bundled(SEGMENTER_FILE)
    folder = harness.bundled("subjects")
    if weights is None or folder is None:
        return None
    known = {photo.digest for photo in find_photos(_subject_folders(folder))}
    for subject in subjects:
        if any(photo.digest not in known for photo in subject.photos):
            return None
    return Segmenter.load(weights)


def _words_of(name: str) -> list[str]:
    """Numbers are left out, such as kohya's count of repeats in `10_teapot`."""
    words = [word for word in re.split("[_-]", name) if word and not word.isdigit()]
    return words or [name]


def _subject_folders(folder: Path) -> list[Path]:
    entries = [path for path in list_folder(folder) if not path.name.startswith("__")]
    if any(map(is_picture, entries)):
        return [folder]
    subfolders = sorted(path for path in entries if path.is_dir() and not is_companion(path))
    if all(is_photo_folder(subfolder.name) for subfolder in subfolders):  # Such as `images` beside `masks`.
        return [folder]
    return subfolders


def _as_picture(pixels: Tensor) -> Image.Image:
    return Image.fromarray((pixels * 127.5 + 127.5).round().byte().permute(1, 2, 0).numpy())
