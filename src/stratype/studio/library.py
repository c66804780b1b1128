"""The concepts that the page's prompts can name. Each has a file, so that a command line can name it too."""

import logging
import threading
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from stratype.backends.unet.backbone import UNetBackbone
from stratype.concepts.concept import Concept, check_fits
from stratype.concepts.files import load_concept, save_concept
from stratype.errors import StratypeError
from stratype.storage import next_number

logger = logging.getLogger(__name__)


class Kept(NamedTuple):
    concept: Concept
    path: Path


class Library:
    """A folder of numbered concept files. A name stands for the latest concept that was given it."""

    def __init__(self, folder: Path, model: UNetBackbone) -> None:
        self._folder, self._model, self._lock = folder, model, threading.Lock()
        self._kept: list[Kept] = []
        for path in sorted(folder.glob("*.safetensors")):
            try:
                self._kept.append(Kept(self._fitting(load_concept(path)), path))
            except StratypeError as error:
                logger.info("Leaving out %s. %s", path, error)

    @property
    def named(self) -> dict[str, Concept]:
        return {concept.name: concept for concept, _ in self._kept}

    def add(self, concept: Concept) -> Path:
        with self._lock:
            if not (path := self.path_of(self._fitting(concept))):
                save_concept(
                    concept, path := self._folder / f"{next_number(self._folder):05d}-{concept.name}.safetensors"
                )
            self._kept.append(Kept(concept, path))
        return path

    def path_of(self, concept: Concept) -> Path | None:
        return next(
            (path for own, path in self._kept if (own.name, own.digest) == (concept.name, concept.digest)), None
        )

    def recall(self, name: str, digest: str, strength: float) -> None:
        """Let `name` stand again for the concept that a picture was drawn with, if we have it."""
        if found := next((own for own, _ in self._kept if own.digest == digest), None):
            self.add(replace(found, name=name, strength=strength))

    def mentioned(self, prompts: Iterable[str]) -> list[Concept]:
        text = "\n".join(prompts).replace("\\<", "")
        return [concept for name, concept in self.named.items() if f"<{name}>" in text]

    def _fitting(self, concept: Concept) -> Concept:
        check_fits(concept, self._model.spec)
        return concept
