"""A folder of numbered pictures."""

from pathlib import Path

from PIL import Image

from stratype.generation.pictures import Picture, png_bytes
from stratype.storage import next_number, prepare_folder, write_file, write_numbered


class OutputFolder:
    """Numbers files on from those already in the folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._number = next_number(folder)

    def add(self, picture: Picture) -> list[Path]:
        """The picture's file, then its trace's if it has one."""
        path = write_numbered(self.folder, picture.file_name, picture.png(), self._number)
        self._number += 1
        if not picture.trace:
            return [path]
        prepare_folder(traces := self.folder / "traces")
        write_file(traces / path.name, png_bytes(picture.trace))
        return [path, traces / path.name]

    def add_sheet(self, name: str, sheet: Image.Image) -> Path:
        return write_numbered_image(self.folder / "sheets", name, sheet)


def write_numbered_image(folder: Path, name: str, image: Image.Image) -> Path:
    prepare_folder(folder)
    return write_numbered(folder, f"{name}.png", png_bytes(image), next_number(folder))
