"""Writes the command line that gives the same result as the page, for a POSIX shell."""

import dataclasses
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stratype.concepts.concept import Concept
from stratype.generation.mixing import Mix, Subject
from stratype.generation.request import AUTO, Request
from stratype.generation.settings import SamplingConfig
from stratype.loading.settings import LoadConfig
from stratype.settings import Settings, flags
from stratype.studio.concept_store import ConceptStore
from stratype.training.settings import TrainingConfig


class Commands:
    def __init__(self, loading: LoadConfig, concepts: ConceptStore) -> None:
        self._loading = loading
        self._concepts = concepts

    def generate(self, request: Request, image: Path | None = None, mask: Path | None = None) -> str:
        """`image` and `mask` are the files of the request's own."""
        options = []
        for selector, prompt in request.layers:
            options += ["--layer", f"{selector}={prompt}"]
        for place, prompt in request.regions:
            options += ["--region", f"{place}={prompt}"]
        for flag, value in (("--image", image), ("--mask", mask), ("--mask-redraws", request.mask_redraws)):
            if value:
                options += [flag, str(value)]
        for concept in request.concepts:
            options += ["--concept", self._subject(concept)]
        if request.text is None:
            options.append("--no-text")
        elif request.text != AUTO:
            for text in request.text:
                options += ["--text", text.replace("\n", r"\n")]
        options += _options(request.lettering) + _options(request.sampling) + _options(self._loading)
        return _command_line("generate", request.prompts[0], options)

    def mix(self, mix: Mix, shape_layers: str | None, sampling: SamplingConfig) -> str:
        """Without `shape_layers`, the command draws the sweep."""
        options = ["--shape", self._subject(mix.shape), "--look", self._subject(mix.look)]
        options += ["--shape-layers", shape_layers] if shape_layers else ["--sweep"]
        options += _options(sampling) + _options(self._loading)
        return _command_line("mix", mix.prompt, options)

    def learn(self, photos: Path, name: str, like: str, training: TrainingConfig, dtype: Any) -> str:
        """Left to itself, `learn` may choose another precision than the one that the studio's model has."""
        loading = self._loading if dtype == "float32" else dataclasses.replace(self._loading, dtype=dtype)
        options = ["--name", name, "--like", like, *_options(training), *_options(loading)]
        return _command_line("learn", str(photos), options)

    def convert(self, concept: Concept, tool: str, file_name: str) -> str:
        version = self._concepts.version_of(concept)
        options = ["--out", tool, *_options(self._loading)] if tool == "lora" else ["--out", f"{tool}/{file_name}"]
        if concept.name != version.name_in_file:
            options += ["--name", concept.name]
        return _command_line("convert", str(version.path), ["--to", tool, *options])

    def _subject(self, subject: Subject) -> str:
        """Words as they are, and a concept as `[NAME=]FILE[:STRENGTH]`."""
        if isinstance(subject, str):
            return subject
        version = self._concepts.version_of(subject)
        argument = str(version.path)
        if subject.name != version.name_in_file:
            argument = f"{subject.name}={argument}"
        if subject.strength != 1:
            argument += f":{np.format_float_positional(subject.strength, trim='-')}"
        return argument


def _options(settings: Settings) -> list[str]:
    """Each field that is not at its default, and always the model, whose default the environment can change."""
    options = []
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        if value == field.default and field.name != "model":
            continue
        flag = flags(field)[0]
        if value is True:
            options.append(flag)
        elif isinstance(value, tuple):
            for item in value:
                options += [flag, str(item)]
        else:
            options += [flag, str(value)]
    return options


def _command_line(command: str, argument: str | None, options: Sequence[str]) -> str:
    if argument is None:
        words = options
    elif argument.startswith("-"):
        words = [*options, "--", argument]
    else:
        words = [argument, *options]
    return shlex.join(["stratype", command, *words])
