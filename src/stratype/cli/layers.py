"""`stratype layers`."""

import typer

from stratype.cli.options import with_settings
from stratype.loading.settings import LoadConfig


@with_settings
def layers(*, loading: LoadConfig) -> None:
    """List the model's cross-attention layers, with their names and groups."""
    from stratype.loading.pipelines import describe

    model = describe(loading)
    blocks = {layer.name: layer for layer in model.layers.blocks}
    rows = [("layer", "paper", "diffusers", "map", "groups")]
    for name in model.layers.names:
        groups = ", ".join(group for group, names in model.layers.groups.items() if name in names and group != "all")
        if layer := blocks.get(name):
            cells = model.size // model.vae_scale_factor >> layer.level
            rows.append((name, layer.paper_name, layer.path, f"{cells}x{cells}", groups))
        else:
            rows.append((name, "-", "-", "-", groups))
    for row in rows:
        typer.echo("{:8}{:11}{:28}{:9}{}".format(*row))
