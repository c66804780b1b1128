"""What the names of files and folders say about them, by the conventions of trainers and masking tools."""

import re
import unicodedata
from pathlib import Path

PICTURES = (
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
CAPTIONS = (".txt", ".caption")
TABLES = (".jsonl", ".json", ".csv", ".tsv")

LITTER = re.compile(r"\..*|thumbs\.db|desktop\.ini|__macosx|.*\.(npz|aae|xmp)")
KOHYA_FOLDER = re.compile(r"0*[1-9]\d*_.+")
_PHOTO_FOLDER = re.compile(r"images?|imgs?|photos|pictures|train")
CAPTION_FOLDER = re.compile(r"captions?")
_MASK_FOLDER = re.compile(r"(?:(?P<before>.+)[-_. ])?masks?|masks?[-_. ](?P<after>.+)")

_MASK_STEM = re.compile(
    r"(?P<before>.+?)[-_. ]{0,3}\(?mask(?:label|s)?\)?(?:[-_ ]?\d+_?)?|masks?[-_. ]{0,3}(?P<after>.*)", re.DOTALL
)
_POSSIBLE_MASK_STEM = re.compile(r"(.+)[-_. ](?:matte|alpha|seg|segmentation|silhouette|masked|msk|m|gt)", re.DOTALL)
_MAP_WORD = re.compile(
    r"(?:depth|disp|disparity|normals?|canny|edges?|softedge|hed|mlsd|lineart|scribble|(?:open|dw|dense)?pose"
    r"|midas|zoe|cond|conditioning|control|controlnet|hint|tri)(?:maps?)?"
)
_MAP_FOLDER = re.compile(rf"{_MAP_WORD.pattern}(?:[-_ ](?:maps|images))?")
_WORD_BREAK = re.compile(r"[-_. ]+|(?<=\d)(?=[a-z])|(?<=[a-z])(?=\d)")
_NUMBERED_PHOTO = re.compile(r"(?:image|img|photo|pic)[-_ ]?(.+)|(.+)[-_ ](?:image|img|photo|rgb|input|original)")
_CAPTION_ENDING = re.compile(r"(?:[-_ ](?:caption|tags|prompt))?(?:\.txt|\.caption)+$")


def fold(name: str) -> str:
    """Names match as they do on macOS, whose folders reach other systems with mixed case and decomposed accents."""
    return unicodedata.normalize("NFC", name).casefold()


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in PICTURES and not path.is_dir()


def is_onetrainer_label(path: Path) -> bool:
    return fold(path.stem).endswith(("-masklabel", "-condlabel"))


def photo_keys(photo: Path) -> list[str]:
    """What a mask or caption may call this photo: `image_01`, `image_01.jpg` or `01`."""
    keys = [fold(photo.stem), fold(photo.name)]
    numbered = _NUMBERED_PHOTO.fullmatch(keys[0])
    return [*keys, numbered[1] or numbered[2]] if numbered else keys


def masked_key(path: Path) -> str | None:
    """`01` for `01_mask.png` or `mask_01.png`, an empty string for `mask.png`, and `None` if no mask is named."""
    stem = fold(path.stem)
    stem = stem.removesuffix(path.suffix.lower())  # Windows hides extensions, so people type them twice.
    match = _MASK_STEM.fullmatch(stem)
    if match is None:
        return None
    return match["before"] or match["after"] or ""


def possibly_masked_key(path: Path) -> str:
    """`01` for `01_matte.png`, or for `01.png`. Such a file is a mask only if it looks like one."""
    stem = fold(path.stem)
    match = _POSSIBLE_MASK_STEM.fullmatch(stem)
    return match[1] if match else stem


def shorter_names(path: Path) -> list[tuple[str, str]]:
    """Each name that this one extends, with what it adds: `01_depth.png` gives `(01, depth)` and `(depth, 01)`."""
    stem = fold(path.stem)
    splits = [(stem, path.suffix.lower())]  # `01.png` may go with `01.jpg`.
    for match in _WORD_BREAK.finditer(stem):
        before = stem[: match.start()]
        after = stem[match.end() :]
        splits += [(before, after), (after, before)]
    return splits


def names_a_map(words: str) -> bool:
    """Whether part of a name says that a picture is a conditioning map, such as ControlNet takes."""
    return any(map(_MAP_WORD.fullmatch, _WORD_BREAK.split(words)))


def captioned_key(path: Path) -> str:
    """`01` for `01.txt`, `01.txt.txt` or `01_caption.txt`."""
    return _CAPTION_ENDING.sub("", fold(path.name))


def masked_folder(name: str) -> str | None:
    """`teapot` for `teapot_masks`, an empty string for `masks`, and `None` if no masks are named."""
    match = _MASK_FOLDER.fullmatch(fold(name))
    if match is None:
        return None
    return match["before"] or match["after"] or ""


def is_photo_folder(name: str) -> bool:
    """Whether a folder has a name such as `images`, which says nothing of its subject."""
    return bool(_PHOTO_FOLDER.fullmatch(fold(name)))


def is_companion_folder(name: str) -> bool:
    """Whether a folder is named for masks, captions or maps, or is the `NAME.previews` that `learn` writes."""
    if masked_folder(name) is not None:
        return True
    folded = fold(name)
    return bool(CAPTION_FOLDER.fullmatch(folded) or _MAP_FOLDER.fullmatch(folded)) or folded.endswith(".previews")
