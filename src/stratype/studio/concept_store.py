"""The library: the concepts that the page's prompts can name. Each has a file, so that a command can name it too."""

import logging
import threading
from dataclasses import dataclass, replace
from pathlib import Path

from stratype.concepts.concept import Concept, check_fits
from stratype.concepts.files import load_concept, save_concept
from stratype.concepts.names import MAX_NAME_LENGTH, check_name, normalise_name
from stratype.core.spec import ModelSpec
from stratype.errors import StratypeError
from stratype.generation.prompts import PromptReader
from stratype.generation.request import Request
from stratype.storage import next_number
from stratype.studio.concept_index import ConceptIndex

UNFINISHED = "unfinished"
"""The key in a concept's settings which says that its run was stopped early."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Version:
    """One concept file. Files are never changed or deleted, so commands that name them keep working."""

    path: Path
    concept: Concept
    """It has the name that the user last gave it."""
    name_in_file: str
    digest: str

    @property
    def name(self) -> str:
        return self.concept.name

    @property
    def full_name(self) -> str:
        """A name for this version alone, such as `duck.3`, from the number of its file."""
        prefix = self.path.name[:5]
        return _with_suffix(self.name, f".{int(prefix) if prefix.isdecimal() else self.digest[:6]}")

    @property
    def steps(self) -> int | None:
        steps = self.concept.settings.get("steps")
        return steps if isinstance(steps, int) else None

    @property
    def is_finished(self) -> bool:
        return not self.concept.settings.get(UNFINISHED)

    @property
    def is_tuned(self) -> bool:
        return bool(self.concept.weights)

    @property
    def thumbnail(self) -> Path:
        return self.path.parent / "thumbnails" / f"{self.digest}.png"


class ConceptStore:
    """A folder of numbered concept files. A name stands for the version that was last chosen, else for its latest."""

    def __init__(self, folder: Path, spec: ModelSpec) -> None:
        self._folder = folder
        self._spec = spec
        self._lock = threading.RLock()
        self._index = ConceptIndex(folder / "library.json")
        self._versions: dict[str, Version] = {}
        self._strengths: dict[str, float] = {}
        """By file, the strength that the command line gave for this session."""
        self._recalled: dict[str, Concept] = {}
        """The concepts that dropped pictures need, under names that the library has no other use for."""
        for path in sorted(folder.glob("*.safetensors")):
            try:
                concept = load_concept(path)
                check_fits(concept, spec)
                self._register(path, concept)
            except StratypeError as error:
                logger.info("Leaving out %s. %s", path, error)

    # What names mean

    @property
    def versions(self) -> list[Version]:
        """From the oldest to the newest, without those that were removed."""
        return [version for version in list(self._versions.values()) if not self._is_removed(version)]

    @property
    def removed(self) -> list[Version]:
        return [version for version in list(self._versions.values()) if self._is_removed(version)]

    @property
    def chosen(self) -> dict[str, Version]:
        """The version that each name stands for."""
        by_choice = sorted(self.versions, key=lambda version: self._index.rank(version.path.name))
        return {version.name: version for version in by_choice}

    @property
    def by_name(self) -> dict[str, Concept]:
        """What each name stands for, without the names of single versions."""
        concepts = dict(self._recalled)
        for name, version in self.chosen.items():
            concepts[name] = replace(version.concept, strength=self._strengths.get(version.path.name, 1.0))
        return concepts

    def supply(self, request: Request) -> Request:
        """The request for one picture, with the concepts that its prompts mention when generation reads them."""
        available = list(self._all_names().values())
        reader = PromptReader(replace(request, concepts=available), self._spec.added_tokens)
        [prompt] = request.prompts
        route_prompts = [str(route_prompt) for route_prompt in request.route_prompts]
        mentions = reader.read(prompt, route_prompts, request.sampling.negative_prompt).mentions
        return replace(request, concepts=[concept for concept in available if concept.name in mentions])

    def recall(self, name: str, digest: str, strength: float) -> Concept | None:
        """The concept that a picture was drawn with, under a name that means it. No name changes its meaning."""
        with self._lock:
            versions = [version for version in self.versions if version.digest == digest]
            if not versions:
                return None
            full_name = versions[0].full_name
            meanings = self._all_names()
            for candidate in (name, full_name, _with_suffix(full_name, f"-at-{strength:.6g}".replace("+", ""))):
                meaning = meanings.get(candidate)
                if meaning is None:
                    meaning = replace(versions[0].concept, name=candidate, strength=strength)
                    self._recalled[candidate] = meaning
                if meaning.digest == digest and meaning.strength == strength:
                    return meaning
            return None

    def version_of(self, concept: Concept) -> Version:
        """The file that holds a concept which this store gave out."""
        digest = concept.digest
        copies = [version for version in list(self._versions.values()) if version.digest == digest]
        return next((version for version in copies if version.name == concept.name), copies[0])

    def version_in(self, file_name: str) -> Version:
        return self._versions[file_name]

    # Changes

    def add(self, concept: Concept, *, choose: bool = True) -> Version:
        """Write its file, unless there is one. Without `choose`, a name that is in use keeps its meaning."""
        check_fits(concept, self._spec)
        with self._lock:
            earlier_choice = self.chosen.get(concept.name)
            version = self._same_as(concept)
            if version is None:
                path = self._folder / f"{next_number(self._folder):05d}-{concept.name}.safetensors"
                if earlier_choice:
                    self._index.choose(earlier_choice.path.name)  # It may have been chosen only by being the latest.
                save_concept(concept, path)
                version = self._register(path, concept)
            self._strengths[version.path.name] = concept.strength
            if choose or earlier_choice is None:
                self.choose(version)
            elif self._is_removed(version):
                self.put_back(version)
            return version

    def choose(self, version: Version) -> None:
        with self._lock:
            self._index.choose(version.path.name)
            self._recalled.pop(version.name, None)

    def rename(self, name: str, new_name: str) -> None:
        """Rename all of a concept's versions."""
        new_name = normalise_name(new_name)
        check_name(new_name)
        with self._lock:
            if new_name == name:
                return
            if new_name in self._all_names():
                raise StratypeError(f"<{new_name}> already names another concept. Choose another name.")
            versions = [version for version in self.versions if version.name == name]
            self._index.rename([version.path.name for version in versions], new_name)
            for version in versions:
                self._versions[version.path.name] = replace(version, concept=replace(version.concept, name=new_name))

    def remove(self, version: Version) -> None:
        """Take it out of use. Its file stays, so that it can be put back."""
        with self._lock:
            self._index.remove(version.path.name)
            self._recalled = {
                name: concept for name, concept in self._recalled.items() if concept.digest != version.digest
            }

    def put_back(self, version: Version) -> None:
        """Undo `remove`. If its name has another version, the name keeps its meaning."""
        with self._lock:
            earlier_choice = self.chosen.get(version.name)
            self.choose(version)
            if earlier_choice:
                self.choose(earlier_choice)

    def _register(self, path: Path, concept: Concept) -> Version:
        name = self._index.names.get(path.name, concept.name)
        version = Version(path, replace(concept, name=name, strength=1.0), concept.name, concept.digest)
        self._versions[path.name] = version
        return version

    def _same_as(self, concept: Concept) -> Version | None:
        wanted = (concept.name, concept.digest, not concept.settings.get(UNFINISHED))
        for version in self._versions.values():
            if (version.name, version.digest, version.is_finished) == wanted:
                return version
        return None

    def _is_removed(self, version: Version) -> bool:
        return version.path.name in self._index.removed

    def _all_names(self) -> dict[str, Concept]:
        single_versions = {
            version.full_name: replace(version.concept, name=version.full_name) for version in self.versions
        }
        return single_versions | self.by_name


def _with_suffix(name: str, suffix: str) -> str:
    return name[: MAX_NAME_LENGTH - len(suffix)] + suffix
