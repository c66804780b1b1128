"""What all tabs of all open pages share: the model, its queue, the concepts and the output folder."""

import hashlib
import secrets
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from stratype.backends.unet.backbone import UNetBackbone
from stratype.concepts.concept import Concept
from stratype.generation.output_folder import OutputFolder
from stratype.generation.recipes import digest_of
from stratype.loading.identity import identify
from stratype.loading.pipelines import load_pipeline
from stratype.loading.settings import LoadConfig
from stratype.storage import prepare_folder, write_file
from stratype.studio.commands import Commands
from stratype.studio.jobs import Jobs
from stratype.studio.library import Library


class Workshop:
    def __init__(self, loading: LoadConfig, out: Path, concepts: Sequence[Concept] = ()) -> None:
        prepare_folder(out)
        self.loading, self.out, self.model = loading, out, UNetBackbone(load_pipeline(loading))
        self.model.pipe.set_progress_bar_config(disable=True)
        self.model_name = identify(loading).model.name
        self.album, self.library = OutputFolder(out), Library(out / "concepts", self.model)
        self.jobs, self.commands = Jobs(), Commands(loading, self.library)
        self.published: dict[str, Path] = {}
        for concept in concepts:
            self.library.add(concept)

    def publish(self, path: Path) -> str:
        """The address of a file that we wrote. No other file of the output folder has one."""
        self.published[key := secrets.token_hex(8)] = path
        return f"/results/{key}/{quote(path.name)}"

    def keep(self, uploads: Sequence[str]) -> Path:
        """A lasting folder with these files, for a command line to name. The same files always give the same folder."""
        files = sorted(map(Path, uploads), key=lambda path: path.name)
        contents = repr([(path.name, digest_of(path)) for path in files])
        prepare_folder(folder := self.out / "inputs" / hashlib.sha256(contents.encode()).hexdigest()[:8])
        for index, path in enumerate(files):
            repeated = index and path.name == files[index - 1].name  # Phones call every photo image.jpg.
            if not (copy := folder / (f"{index}-{path.name}" if repeated else path.name)).exists():
                write_file(copy, path.read_bytes())
        return folder
