"""`stratype layers`."""

import typer

from stratype.cli.options import with_settings
from stratype.loading.settings import LoadConfig


@with_settings
def layers(*, loading: LoadConfig) -> None:
    """List the model's cross-attention layers, with their names and groups."""
    from stratype.loading.describing import describe

    spec = describe(loading)
    blocks = {layer.name: layer for layer in spec.layers.blocks}
    latent_side = spec.size // spec.vae_scale_factor
    _print_row("layer", "paper", "diffusers", "map", "groups")
    for name in spec.layers.names:
        groups = [group for group, members in spec.layers.groups.items() if name in members]
        groups.remove("all")
        if name in blocks:
            layer = blocks[name]
            side = latent_side // 2**layer.level
            _print_row(name, layer.paper_name, layer.path, f"{side}x{side}", ", ".join(groups))
        else:
            _print_row(name, "-", "-", "-", ", ".join(groups))


def _print_row(name: str, paper_name: str, path: str, map_size: str, groups: str) -> None:
    typer.echo(f"{name:8}{paper_name:11}{path:28}{map_size:9}{groups}")
