"""A finished picture, and the PNG that carries its recipe."""

import io
import json
import re
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, UnidentifiedImageError
from PIL.PngImagePlugin import PngInfo

from stratype.errors import StratypeError, file_errors_explained
from stratype.generation.arguments import PICTURE_SUFFIXES
from stratype.generation.migration import upgraded
from stratype.generation.parameters import parameters_text
from stratype.generation.recipes import VERSION, Recipe, as_stored
from stratype.generation.settings import SamplingConfig
from stratype.glyphs.outlines import Box
from stratype.lettering.reading import ReadBack
from stratype.lettering.settings import Lettering
from stratype.storage import prepare_file, write_file
from stratype.validation import validated

_CHUNK = "stratype"


@dataclass(frozen=True)
class Picture:
    image: Image.Image
    recipe: Recipe
    texts: tuple[str, ...] = ()
    """What was lettered."""
    boxes: tuple[Box, ...] = ()
    """Where each text went, as left, top, right and bottom in fractions of the picture."""
    blanked: bool = False
    """Whether the model's safety checker replaced the picture with black."""
    misread: tuple[ReadBack, ...] = ()
    """After `verify`, each text that did not pass, and what was read instead: `None` if it could not be checked."""
    trace: Image.Image | None = None
    """The maps, curves and losses of lettering, if they were asked for."""

    @property
    def prompt(self) -> str:
        return self.recipe["prompt"]

    @property
    def seed(self) -> int:
        return int(self.recipe["sampling"]["seed"])

    @property
    def file_name(self) -> str:
        """The seed and the start of the prompt, in characters that are plain to every file system and shell."""
        words = re.findall(r"[^\W_]+", self.prompt.lower())
        return "-".join([str(self.seed), *words])[:50].rstrip("-") + ".png"

    def png(self) -> bytes:
        chunks = PngInfo()
        chunks.add_text("parameters", parameters_text(self.recipe, self.image.size))
        chunks.add_text(_CHUNK, json.dumps(self.recipe))
        return png_bytes(self.image, chunks)

    @file_errors_explained()
    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        file = validated(Path, path, "the path")
        if file.suffix.lower() in PICTURE_SUFFIXES - {".png"}:
            raise StratypeError(
                f"Name the file {file.with_suffix('.png')}, since only a PNG carries the recipe. "
                "For another format, call picture.image.save."
            )
        prepare_file(file, overwrite=overwrite)
        write_file(file, self.png(), overwrite=overwrite)


def png_bytes(image: Image.Image, chunks: PngInfo | None = None) -> bytes:
    """The default compression takes nearly three times as long, for a file that is 2% smaller."""
    image.save(buffer := io.BytesIO(), "PNG", pnginfo=chunks, compress_level=3)
    return buffer.getvalue()


def read_recipe(path: Path) -> Recipe:
    try:
        with Image.open(path, formats=["PNG"]) as image:
            if _CHUNK not in image.info:
                image.load()  # Optimisers and metadata editors move text behind the pixels.
            stored = json.loads(image.info[_CHUNK])
        version = stored["version"]
    except (UnidentifiedImageError, Image.DecompressionBombError, KeyError, TypeError, ValueError) as error:
        raise StratypeError(
            f"{path} carries no Stratype recipe. Only our own PNGs do, and most editors and websites strip it."
        ) from error
    if version not in (1, VERSION):
        raise StratypeError(f"{path} has a recipe of version {version}. Upgrade Stratype to read it.")
    try:
        recipe: Recipe = validated(Recipe, stored, "the recipe")
        SamplingConfig(**recipe["sampling"])
        Lettering(**recipe.get("lettering", {}))
    except StratypeError as error:
        raise StratypeError(f"The recipe in {path} is damaged. {error}") from error
    return as_stored(upgraded(recipe) if version == 1 else recipe)
