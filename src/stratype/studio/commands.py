"""Writes the command line that gives the same result as the page, for a POSIX shell."""

import dataclasses
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stratype.concepts.concept import Concept
from stratype.generation.mixing import Mix, Subject
from stratype.generation.request import AUTO, Request
from stratype.generation.settings import SamplingConfig
from stratype.loading.settings import LoadConfig
from stratype.settings import Settings, flags
from stratype.studio.library import Library
from stratype.training.settings import TrainingConfig


class Commands:
    def __init__(self, loading: LoadConfig, library: Library) -> None:
        self._loading, self._library = loading, library

    def generate(self, request: Request) -> str:
        options = [word for selector, prompt in request.layers for word in ("--layer", f"{selector}={prompt}")]
        options += [word for concept in request.concepts for word in ("--concept", self._side(concept))]
        if request.text is None:
            options.append("--no-text")
        elif request.text != AUTO:
            options += [word for text in request.text for word in ("--text", text.replace("\n", r"\n"))]
        settings = *_options(request.lettering), *_options(request.sampling), *_options(self._loading)
        return _line("generate", request.prompts[0], [*options, *settings])

    def mix(self, mixed: Mix, shape_layers: str | None, sampling: SamplingConfig) -> str:
        """With no `shape_layers`, the sweep."""
        options = ["--shape", self._side(mixed.shape), "--look", self._side(mixed.look)]
        options += ["--shape-layers", shape_layers] if shape_layers else ["--sweep"]
        return _line("mix", mixed.prompt, [*options, *_options(sampling), *_options(self._loading)])

    def learn(self, photos: Path, name: str, like: str, learning: TrainingConfig, dtype: Any) -> str:
        """Left to itself, `learn` may choose another precision than the one that the studio's model has."""
        loading = self._loading if dtype == "float32" else dataclasses.replace(self._loading, dtype=dtype)
        return _line("learn", str(photos), ["--name", name, "--like", like, *_options(learning), *_options(loading)])

    def convert(self, concept: Concept, tool: str, name: str) -> str:
        return _line("convert", str(self._library.path_of(concept)), ["--to", tool, "--out", f"{tool}/{name}"])

    def _side(self, side: Subject) -> str:
        """Words as they are, and a concept as `FILE[:STRENGTH]`."""
        if isinstance(side, str):
            return side
        strength = f":{np.format_float_positional(side.strength, trim='-')}"
        return f"{self._library.path_of(side)}{strength * (side.strength != 1)}"


def _options(settings: Settings) -> Iterator[str]:
    """Each field that is not at its default, and always the model, whose default the environment can change."""
    for field in dataclasses.fields(settings):
        if (value := getattr(settings, field.name)) != field.default or field.name == "model":
            for each in value if isinstance(value, tuple) else (value,):
                yield from [flags(field)[0]] if each is True else [flags(field)[0], str(each)]


def _line(command: str, argument: str | None, options: Sequence[str]) -> str:
    if argument is None:
        return shlex.join(["stratype", command, *options])
    words = [*options, "--", argument] if argument.startswith("-") else [argument, *options]
    return shlex.join(["stratype", command, *words])
