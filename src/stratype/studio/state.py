"""What all tabs of all open pages share: the model, its queue, the concepts and the output folder."""

import hashlib
import secrets
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from stratype.backends.selection import backbone_of, training_backbone_of
from stratype.concepts.concept import Concept
from stratype.errors import StratypeError, options_spelled
from stratype.generation.output_folder import OutputFolder
from stratype.generation.recipes import digest_of
from stratype.loading.identity import identify
from stratype.loading.pipelines import load_pipeline
from stratype.loading.settings import LoadConfig
from stratype.storage import prepare_folder, write_file
from stratype.studio.commands import Commands
from stratype.studio.concept_store import ConceptStore
from stratype.studio.jobs import JobQueue
from stratype.studio.wording import without_field

_SUBFOLDER_MARK = ".dir."
"""An upload has only a name, so `static/page.js` writes this for each slash of a file in a dropped folder."""


class AppState:
    def __init__(self, loading: LoadConfig, out: Path, concepts: Sequence[Concept] = ()) -> None:
        prepare_folder(out)
        self.loading = loading
        self.out = out

        self.backbone = backbone_of(load_pipeline(loading))
        self.backbone.pipe.set_progress_bar_config(disable=True)
        model = identify(loading).model
        self.model_name = model.name
        self.model_hash = model.hash
        self.jobs = JobQueue()

        self.output_folder = OutputFolder(out)
        self.published: dict[str, Path] = {}
        self._keys: dict[Path, str] = {}
        self.concepts = ConceptStore(out / "concepts", self.backbone.spec)
        for concept in concepts:
            self.concepts.add(concept)
        self.commands = Commands(loading, self.concepts)

    def why_it_cannot_learn(self) -> str | None:
        with options_spelled(without_field):
            try:
                training_backbone_of(self.backbone.pipe).check_trainable()
            except StratypeError as error:
                return str(error)
        return None

    def publish(self, path: Path) -> str:
        """Give a URL to a file that we wrote. No other file of the output folder has one."""
        key = self._keys.setdefault(path, secrets.token_hex(8))
        self.published[key] = path
        return f"/results/{key}/{quote(path.name)}"

    def save_uploads(self, uploads: Sequence[str]) -> Path:
        """A lasting folder with these files, for a command line to name. The same files always give the same folder."""
        files = sorted(map(Path, uploads), key=lambda path: path.name)
        contents = repr([(path.name, digest_of(path)) for path in files])
        folder = self.out / "inputs" / hashlib.sha256(contents.encode()).hexdigest()[:8]
        prepare_folder(folder)
        for index, path in enumerate(files):
            name_repeats = index > 0 and path.name == files[index - 1].name  # Phones call every photo image.jpg.
            copy = folder / _path_in_folder(path.name)
            if name_repeats:
                copy = copy.with_name(f"{index}-{copy.name}")
            if not copy.exists():
                prepare_folder(copy.parent)
                write_file(copy, path.read_bytes())
        return folder


def _path_in_folder(upload_name: str) -> Path:
    parts = upload_name.split(_SUBFOLDER_MARK)
    stays_inside = all(part and not part.startswith(".") and Path(part).name == part for part in parts)
    return Path(*parts) if stays_inside else Path(upload_name)
