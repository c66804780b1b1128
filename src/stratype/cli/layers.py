"""`stratype layers`."""

import json
import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stratype.cli.options import typed, with_settings
from stratype.core.layers import NO_SHAPE_GROUP
from stratype.errors import StratypeError, option
from stratype.generation.settings import SamplingConfig
from stratype.loading.settings import LoadConfig

if TYPE_CHECKING:
    from stratype.core.spec import ModelSpec
    from stratype.generation.probing import LayerProbe

logger = logging.getLogger(__name__)

_BAR_WIDTH = 24
_IGNORED_BY_PROBES = ("count", "batch_size")


@with_settings
def layers(
    context: typer.Context,
    *,
    probe: Annotated[
        tuple[str, str] | None,
        typer.Option(
            metavar="PROMPT OTHER",
            help="Measure how much the picture of PROMPT changes when each layer alone reads OTHER.",
        ),
    ] = None,
    concept: Annotated[
        list[str] | None, typer.Option(metavar="[NAME=]FILE[:STRENGTH]", help="A concept for --probe's prompts.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    sampling: SamplingConfig,
    loading: LoadConfig,
) -> None:
    """List the layers that read a prompt, with their names and groups, or measure what each one does."""
    from stratype.loading.describing import describe

    settings = list(typed(context, "sampling", sampling))
    if not probe and (settings or concept):
        raise StratypeError(f"{option(settings[0] if settings else 'concepts')} acts only with {option('probe')}.")
    for setting in _IGNORED_BY_PROBES:
        if setting in settings:
            raise StratypeError(f"{option('probe')} measures one picture. Leave out {option(setting)}.")

    spec = describe(loading)
    rows = _layer_facts(spec)
    result = _probe(*probe, concept or (), sampling, loading, spec) if probe else None
    if as_json:
        measured = {"change": dict(result.change), "seed": result.seed} if result else {}
        typer.echo(json.dumps({"family": spec.family.name, "layers": rows, **measured}))
        return
    typer.echo(_table(rows, result.change if result else None))
    if result:
        logger.info(
            "A change of 1 is as much as when every layer reads the other prompt. The seed was %d.", result.seed
        )
    elif "shape" not in spec.layers.groups:
        logger.info("This model has no shape or look group: %s", NO_SHAPE_GROUP)


def _probe(
    prompt: str,
    other: str,
    concept_files: Sequence[str],
    sampling: SamplingConfig,
    loading: LoadConfig,
    spec: "ModelSpec",
) -> "LayerProbe":
    from tqdm import tqdm

    from stratype.backends.selection import backbone_of
    from stratype.generation.arguments import read_concept
    from stratype.generation.probing import probe_layers, probe_request
    from stratype.generation.resolve import resolve
    from stratype.loading.pipelines import load_pipeline

    request = probe_request(prompt, other, sampling, [read_concept(file) for file in concept_files])
    resolve(request, spec)  # Refuse before the weights load.
    pipe = load_pipeline(loading)
    pipe.set_progress_bar_config(disable=True)
    with tqdm(desc="Probing", total=100, bar_format="{l_bar}{bar}| {elapsed}<{remaining}", leave=False) as bar:
        return probe_layers(
            backbone_of(pipe),
            prompt,
            other,
            sampling=sampling,
            concepts=request.concepts,
            on_progress=lambda done: bar.update(round(100 * done) - bar.n),
        )


def _layer_facts(spec: "ModelSpec") -> list[dict[str, Any]]:
    """The pooled vector has a name and groups, and nothing else."""
    blocks = {layer.name: layer for layer in spec.layers.blocks}
    latent_side = spec.size // spec.vae_scale_factor
    rows = []
    for name in spec.layers.names:
        layer = blocks.get(name)
        groups = [group for group, members in spec.layers.groups.items() if name in members and group != "all"]
        rows.append(
            {
                "name": name,
                "paper": layer and layer.paper_name,
                "diffusers": layer and layer.path,
                "map": layer and layer.grid((latent_side, latent_side)),
                "groups": groups,
            }
        )
    return rows


def _table(rows: Sequence[Mapping[str, Any]], change: Mapping[str, float] | None) -> str:
    lines = [["layer", "paper", "diffusers", "map", "groups"]]
    for row in rows:
        map_size = "{}x{}".format(*row["map"]) if row["map"] else "-"
        lines.append([row["name"], row["paper"] or "-", row["diffusers"] or "-", map_size, ", ".join(row["groups"])])
    if change is not None:
        largest = max(change.values()) or 1
        lines[0].append("change")
        for line in lines[1:]:
            value = change[line[0]]
            line.append(f"{value:.2f} {'█' * round(_BAR_WIDTH * value / largest)}")
    widths = [max(map(len, column)) + 2 for column in zip(*lines, strict=True)]
    return "\n".join("".join(map(str.ljust, line, widths)).rstrip() for line in lines)
