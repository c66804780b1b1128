"""The concepts that the page's prompts can name. Each has a file, so that a command line can name it too."""

import logging
import threading
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from stratype.concepts.concept import Concept, check_fits
from stratype.concepts.files import load_concept, save_concept
from stratype.core.spec import ModelSpec
from stratype.errors import StratypeError
from stratype.generation.prompts import PromptReader
from stratype.generation.request import Request
from stratype.storage import next_number

logger = logging.getLogger(__name__)


class _Entry(NamedTuple):
    concept: Concept
    path: Path


class ConceptStore:
    """A folder of numbered concept files. A name stands for the latest concept that was given it."""

    def __init__(self, folder: Path, spec: ModelSpec) -> None:
        self._folder = folder
        self._spec = spec
        self._lock = threading.Lock()
        self._entries: list[_Entry] = []
        for path in sorted(folder.glob("*.safetensors")):
            try:
                concept = load_concept(path)
                check_fits(concept, spec)
            except StratypeError as error:
                logger.info("Leaving out %s. %s", path, error)
            else:
                self._entries.append(_Entry(concept, path))

    @property
    def by_name(self) -> dict[str, Concept]:
        return {concept.name: concept for concept, _ in self._entries}

    def add(self, concept: Concept) -> Path:
        """Returns the concept's file, which is written unless the store already has it."""
        check_fits(concept, self._spec)
        with self._lock:
            path = self.path_of(concept)
            if path is None:
                path = self._folder / f"{next_number(self._folder):05d}-{concept.name}.safetensors"
                save_concept(concept, path)
            self._entries.append(_Entry(concept, path))
        return path

    def path_of(self, concept: Concept) -> Path | None:
        for stored, path in self._entries:
            if stored.name == concept.name and stored.digest == concept.digest:
                return path
        return None

    def recall(self, name: str, digest: str, strength: float) -> Concept | None:
        """Let `name` stand again for the concept that a picture was drawn with, if the store has it."""
        for stored, _ in self._entries:
            if stored.digest == digest:
                concept = replace(stored, name=name, strength=strength)
                self.add(concept)
                return concept
        return None

    def supply(self, request: Request) -> Request:
        """The request for one picture, with the concepts that its prompts mention when generation reads them."""
        available = list(self.by_name.values())
        reader = PromptReader(replace(request, concepts=available), self._spec.added_tokens)
        [prompt] = request.prompts
        layer_prompts = [str(layer_prompt) for _, layer_prompt in request.layers]
        mentions = reader.read(prompt, layer_prompts, request.sampling.negative_prompt).mentions
        return replace(request, concepts=[concept for concept in available if concept.name in mentions])
