"""The commands that work on a concept file alone, without a model."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from stratype.core.families import FAMILIES

ConceptFile = Annotated[Path, typer.Argument(help="A concept or embedding, from Stratype or another tool.")]
Name = Annotated[
    str | None, typer.Option(help="The name to give it, or the one to choose from a LoRA that bundles several.")
]


def inspect(
    file: ConceptFile,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    name: Name = None,
) -> None:
    """Say what a concept file holds."""
    from stratype.concepts.inspection import inspect_concept

    facts = inspect_concept(file, name)
    typer.echo(json.dumps(facts) if as_json else _table(facts))


def convert(
    file: ConceptFile,
    to: Annotated[
        Literal["kohya", "a1111", "diffusers"],
        typer.Option(help="The tool to write for; a1111 also serves ComfyUI. Only kohya keeps XTI's layers."),
    ],
    out: Annotated[Path, typer.Option(help="The file to write: .safetensors, .pt or .bin.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file if it exists.")] = False,
    name: Name = None,
) -> None:
    """Write a concept in another tool's format."""
    from stratype.concepts.export import export_concept

    for path in export_concept(file, to, out, overwrite=overwrite, name=name):
        typer.echo(path)


def _table(facts: dict[str, Any]) -> str:
    kind = f"XTI: {' '.join(facts['layer_names'])}" if facts["layer_names"] else "plain TI: the same in every layer"
    rows = {
        "name": f"<{facts['name']}>",
        "format": facts["format"],
        "family": FAMILIES[facts["family"]].title if facts["family"] else "unknown",
        "layers": f"{facts['layers']} ({kind})",
        "vectors": f"{facts['vectors']} for each layer",
        "widths": ", ".join(map(str, facts["widths"])),
        "mean norm": ", ".join(map(str, facts["norms"])),
        "digest": facts["digest"],
        "settings": ", ".join(f"{key}={value!r}" for key, value in facts["settings"].items()) or "not recorded",
    }
    return "\n".join(f"{label:11}{value}" for label, value in rows.items())
