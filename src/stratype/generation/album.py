"""A folder of numbered pictures, each signed with the weights that drew it."""

from dataclasses import replace
from pathlib import Path

from stratype.generation.pictures import Picture, png_bytes
from stratype.generation.recipes import record_weights
from stratype.model.model import Model
from stratype.model.settings import Loading
from stratype.storage import next_number, prepare_folder, write_file, write_numbered


class Album:
    """Numbers files on from those already in the folder."""

    def __init__(self, folder: Path, model: Model, loading: Loading) -> None:
        self.folder, self._weights, self._number = folder, record_weights(model, loading), next_number(folder)

    def add(self, picture: Picture) -> list[Path]:
        """The picture's file, then its trace's if it has one."""
        signed = replace(picture, recipe={**picture.recipe, "weights": self._weights})
        path = write_numbered(self.folder, picture.file_name, signed.png(), self._number)
        self._number += 1
        if not picture.trace:
            return [path]
        prepare_folder(traces := self.folder / "traces")
        write_file(traces / path.name, png_bytes(picture.trace))
        return [path, traces / path.name]
