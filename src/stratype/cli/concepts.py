"""`stratype inspect` and `stratype convert`."""

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from stratype.cli.options import typed, with_settings
from stratype.core.families import FAMILIES
from stratype.errors import option
from stratype.loading.settings import LoadConfig

if TYPE_CHECKING:
    from stratype.concepts.export import Export

logger = logging.getLogger(__name__)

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


@with_settings
def convert(
    context: typer.Context,
    file: ConceptFile,
    *,
    to: Annotated[
        Literal["kohya", "a1111", "diffusers", "lora"],
        typer.Option(
            help="What to write. For XTI, kohya or lora: a LoRA and an embedding for any tool, fitted on --model. "
            "For plain TI, any but lora; a1111 also serves ComfyUI. For a tuned concept, lora."
        ),
    ],
    out: Annotated[Path, typer.Option(help="The file to write: .safetensors, .pt or .bin. For lora, a folder.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace files that exist.")] = False,
    name: Name = None,
    loading: LoadConfig,
) -> None:
    """Write a concept in another tool's format."""
    if to == "lora":
        _check_model_takes(file, name, loading)

    from stratype.concepts.export import plan_export, write_embedding

    export = plan_export(file, to, out, overwrite, name)
    if to == "lora":
        paths = _convert_to_lora(export, loading)
    else:
        for setting in typed(context, "loading", loading):
            logger.warning("%s has no effect, since only --to lora loads a model.", option(setting))
        paths = write_embedding(export)
    for path in paths:
        typer.echo(path)


def _check_model_takes(file: Path, name: str | None, loading: LoadConfig) -> None:
    """This imports no torch, so a refusal comes at once."""
    from stratype.concepts.fitting import check_fits
    from stratype.concepts.reading import peek
    from stratype.loading.describing import describe_for_learning

    check_fits(peek(file, name), describe_for_learning(loading))


def _convert_to_lora(export: "Export", loading: LoadConfig) -> list[Path]:
    from stratype.api.exporting import export_lora
    from stratype.loading.pipelines import load_pipeline
    from stratype.training.memory import check_not_offloaded

    check_not_offloaded(loading.offload)
    export.prepare_lora_files()
    return export_lora(export, load_pipeline(loading))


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
        "tuned": f"a LoRA of {facts['tuned_modules']} modules" if facts["tuned_modules"] else "no",
        "digest": facts["digest"],
        "settings": ", ".join(f"{key}={value!r}" for key, value in facts["settings"].items()) or "not recorded",
    }
    return "\n".join(f"{label:11}{value}" for label, value in rows.items())
