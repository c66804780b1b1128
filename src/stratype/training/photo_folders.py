"""Sorts the files in and around a folder into photos, their masks, their captions, and what belongs to none."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cache
from pathlib import Path, PurePosixPath

from stratype.errors import StratypeError
from stratype.training import photo_names as names
from stratype.training.caption_files import read_caption_table
from stratype.training.photo_masks import looks_like_map, looks_like_mask
from stratype.training.photo_names import fold

_CAPTION_TABLE_PREFIXES = ("meta", "caption")
"""A table of such a name is meant for us, so a fault in it stops the run. Any other may belong to another tool."""


def list_folder(folder: Path) -> list[Path]:
    """A folder's entries in the order of their names, without what operating systems and editors leave behind."""
    entries = [path for path in folder.iterdir() if not names.LITTER.fullmatch(fold(path.name))]
    return sorted(entries, key=lambda path: (fold(path.name), path.name))


def is_companion(folder: Path) -> bool:
    """Whether a folder holds the masks, captions or previews that go with another. Photos of masks are a subject."""
    owner = names.masked_folder(folder.name)
    if owner is None:
        return names.is_companion_folder(folder.name)
    if owner and any(fold(path.name) == owner for path in _folders_beside(folder)):
        return True
    return not any(map(names.is_picture, list_folder(folder))) or full_of_masks(folder)


def full_of_masks(folder: Path) -> bool:
    """Whether a folder is named for masks, and holds them."""
    return names.masked_folder(folder.name) is not None and holds_masks(folder)


def holds_masks(folder: Path) -> bool:
    """Whether a folder's first few pictures all look like masks."""
    pictures = [path for path in list_folder(folder) if names.is_picture(path)]
    return bool(pictures) and all(map(looks_like_mask, pictures[:4]))


class PhotoFolder:
    """`given` are files that the user named, which are pictures whatever their extension."""

    def __init__(self, path: Path, given: Collection[Path] = ()) -> None:
        self.path = path
        self.masks: dict[Path, Path] = {}
        self.caption_files: dict[Path, Path] = {}
        self.table_captions: dict[Path, str] = {}
        self.companions: set[Path] = set()
        """Every file and folder that is a mask or a caption, or holds them, whether or not it is used."""
        self.unused: list[str] = []
        """The masks and captions that go with no photo."""

        self.entries = list_folder(path)
        self._subfolders = [entry for entry in self.entries if entry.is_dir()]
        self._siblings = _folders_beside(path)
        pictures = [entry for entry in self.entries if names.is_picture(entry) or entry in given]
        masks_beside = _masks_among(pictures)
        self.companions.update(masks_beside)
        others = [picture for picture in pictures if picture not in self.companions]
        for picture, photo in _maps_among(others, given).items():
            self.companions.add(picture)
            self.unused.append(
                f"{picture.name} (taken for a mask or map of {photo.name}: "
                f"name it {photo.stem}_mask{picture.suffix} if it is a mask, or another name if it is a photo)"
            )
        self.photos = [picture for picture in pictures if picture not in self.companions]
        if self.photos:
            self._find_masks(masks_beside)
            self._find_captions()
        else:
            self._note_unused(masks_beside)

    def _find_masks(self, masks_beside: list[Path]) -> None:
        labels = [mask for mask in masks_beside if names.is_onetrainer_label(mask)]
        candidates = _by_extension(labels)
        for folder in self._mask_folders():
            self.companions.add(folder)
            candidates += _by_extension(filter(names.is_picture, list_folder(folder)))
        candidates += [mask for mask in masks_beside if mask not in labels]
        self.masks = self._pair(candidates, _mask_keys)

    def _mask_folders(self) -> list[Path]:
        inside = [folder for folder in self._subfolders if names.masked_folder(folder.name) is not None]
        inside.sort(key=lambda folder: (fold(folder.name) != "masks", fold(folder.name) != "mask"))
        name = fold(self.path.name)
        beside = [folder for folder in self._siblings if name and names.masked_folder(folder.name) == name]
        beside.sort(key=lambda folder: fold(folder.name) != f"{name}_mask")

        shared = [folder for folder in self._siblings if names.masked_folder(folder.name) == ""]
        for folder in filter(is_companion, shared):
            entries = list_folder(folder)
            for_this_subject = [entry for entry in entries if entry.is_dir() and fold(entry.name) == name]
            if for_this_subject:
                self.companions.add(folder)
                beside += for_this_subject
            elif self._owns_siblings():
                beside.append(folder)
            elif _match(self.photos, filter(names.is_picture, entries), _mask_keys):
                self.unused.append(f"../{folder.name} (if it is for these photos, name it {self.path.name}_mask)")
        return inside + beside

    def _owns_siblings(self) -> bool:
        """Whether a `masks` or `captions` folder beside this one can only be meant for it."""
        if names.is_photo_folder(self.path.name):
            return True
        return all(names.is_companion_folder(folder.name) for folder in self._siblings)

    def _find_captions(self) -> None:
        folders = self._subfolders + (self._siblings if self._owns_siblings() else [])
        entries = list(self.entries)
        for folder in folders:
            if names.CAPTION_FOLDER.fullmatch(fold(folder.name)):
                self.companions.add(folder)
                entries += list_folder(folder)
        texts = [entry for entry in entries if entry.suffix.lower() in names.CAPTIONS and not entry.is_dir()]
        texts.sort(key=lambda text: (text.parent != self.path, names.CAPTIONS.index(text.suffix.lower())))
        self.companions.update(texts)
        self.caption_files = self._pair(texts, lambda text: [fold(text.stem), names.captioned_key(text)])

        photos_by_name = {fold(photo.stem): photo for photo in self.photos}
        photos_by_name |= {fold(photo.name): photo for photo in self.photos}
        for table in filter(_is_table, self.entries):
            self._take_captions(table, photos_by_name)
        for table in filter(_is_table, _entries_beside(self.path)):
            if fold(table.name).startswith(_CAPTION_TABLE_PREFIXES):
                self._take_captions(table, photos_by_name)

    def _take_captions(self, table: Path, photos: dict[str, Path]) -> None:
        """A table in the folder above may describe other folders too, so only its matches are of interest."""
        inside = table.parent == self.path
        try:
            captions = read_caption_table(table)
        except StratypeError:
            if inside and fold(table.name).startswith(_CAPTION_TABLE_PREFIXES):
                raise
            captions = {}
        self.companions.add(table)
        if not captions:
            self._note_unused([table])
            return

        bare_names_are_ours = inside or self._owns_siblings()
        unused = []
        names_a_photo = False
        for name, caption in captions.items():
            named = PurePosixPath(fold(name).replace("\\", "/"))
            photo = photos.get(named.name)
            names_a_photo |= photo is not None
            if not named.parent.name:
                ours = bare_names_are_ours
            elif named.parent.name == fold(self.path.name):
                ours = True
            elif inside:  # kohya records full paths, which no longer hold once the folder is moved or renamed.
                ours = not (self.path / name).exists()
            else:
                continue
            if photo and ours and photo not in self.caption_files:
                self.table_captions.setdefault(photo, caption)
            used = photo is not None and self.table_captions.get(photo) == caption
            if not used and (inside or photo):
                unused.append(name)
        if inside and not names_a_photo:  # It may be no table of captions at all.
            self._note_unused([table])
        else:
            self.unused += [f"the caption of {name} in {table.name}" for name in unused]

    def _pair(self, candidates: list[Path], keys_of: Callable[[Path], list[str]]) -> dict[Path, Path]:
        pairs = _match(self.photos, candidates, keys_of)
        used = set(pairs.values())
        self._note_unused(candidate for candidate in candidates if candidate not in used)
        return pairs

    def _note_unused(self, paths: Iterable[Path]) -> None:
        for path in paths:
            if path.is_relative_to(self.path):
                self.unused.append(path.relative_to(self.path).as_posix())
            else:
                self.unused.append(f"../{path.relative_to(self.path.parent).as_posix()}")


def _match(photos: list[Path], candidates: Iterable[Path], keys_of: Callable[[Path], list[str]]) -> dict[Path, Path]:
    """Each photo's first candidate. One that has the photo's very name wins over one that merely suggests it."""
    exact: dict[str, Path] = {}
    suggested: dict[str, Path] = {}
    stems = {fold(photo.stem) for photo in photos}
    for candidate in candidates:
        key, *other_keys = keys_of(candidate)
        exact.setdefault(key, candidate)
        if key not in stems:
            for other_key in other_keys:
                suggested.setdefault(other_key, candidate)

    known = suggested | exact
    pairs = {}
    for photo in photos:
        stem, *aliases = names.photo_keys(photo)
        keys = [stem, *(alias for alias in aliases if alias not in stems)]
        if len(photos) == 1:
            keys.append("")  # As in `mask.png`.
        found = [known[key] for key in keys if key in known]
        if found:
            pairs[photo] = found[0]
    return pairs


def _mask_keys(mask: Path) -> list[str]:
    stem = fold(mask.stem)
    if stem.endswith("-masklabel"):
        return [stem.removesuffix("-masklabel")]
    key = names.masked_key(mask)
    return [stem, names.possibly_masked_key(mask) if key is None else key]


def _masks_among(pictures: list[Path]) -> list[Path]:
    """Those named for another picture's mask, and those that look like masks and have a name that could be one's."""
    partners = defaultdict(list)
    for picture in pictures:
        if names.masked_key(picture) is None:
            for key in names.photo_keys(picture)[:2]:
                partners[key].append(picture)

    def is_mask(picture: Path) -> bool:
        if names.is_onetrainer_label(picture):
            return True
        key = names.masked_key(picture)
        if key is not None:
            return key in partners or looks_like_mask(picture)
        others = [other for other in partners.get(names.possibly_masked_key(picture), []) if other != picture]
        return bool(others) and looks_like_mask(picture) and not all(map(looks_like_mask, others))

    return list(filter(is_mask, pictures))


def _maps_among(pictures: list[Path], given: Collection[Path]) -> dict[Path, Path]:
    """The pictures that were made from a photo, such as depth maps and unknown masks, each with its photo."""
    by_name = defaultdict(list)
    for picture in pictures:
        for key in names.photo_keys(picture):
            by_name[key].append(picture)
    is_mask = cache(looks_like_mask)
    is_map = cache(looks_like_map)

    def is_made_from(picture: Path, photo: Path, addition: str) -> bool:
        if picture in given and photo not in given:  # The user chose it over the photo.
            return False
        if names.names_a_map(addition) or (is_mask(picture) and not is_mask(photo)):
            return True
        is_numbered = not any(map(str.isalpha, addition))  # `teapot_2` may be a black-and-white photo.
        return not is_numbered and is_map(picture) and not is_map(photo)

    maps: dict[Path, Path] = {}
    for picture in pictures:
        for name, addition in names.shorter_names(picture):
            for photo in by_name.get(name, []):
                if photo != picture and is_made_from(picture, photo, addition):
                    maps.setdefault(picture, photo)
    return maps


def _by_extension(pictures: Iterable[Path]) -> list[Path]:
    """Lossless PNG comes first, should a mask be there in two formats."""
    ranks = {suffix: rank for rank, suffix in enumerate(names.PICTURES)}
    return sorted(pictures, key=lambda picture: ranks.get(picture.suffix.lower(), len(ranks)))


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in names.TABLES and path.is_file()


def _entries_beside(folder: Path) -> list[Path]:
    try:
        return [path for path in list_folder(folder.parent) if path != folder]
    except PermissionError:  # A folder may be ours to read while the one above it is not.
        return []


def _folders_beside(folder: Path) -> list[Path]:
    return [path for path in _entries_beside(folder) if os.path.isdir(path)]  # noqa: PTH112 (`is_dir` can raise)
