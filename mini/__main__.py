"""`python -m mini train RUN` makes the model, and `python -m mini measure RUN/model` scores it."""

import logging
import sys
from pathlib import Path
from typing import Annotated, Literal

import torch
import typer

from mini import recipe
from mini.training import Machine
from stratype.core.devices import choose_device
from stratype.errors import StratypeError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

Run = Annotated[Path, typer.Argument(help="The folder that holds the run's checkpoints and its model.")]
Device = Annotated[Literal["cpu", "cuda"], typer.Option(help="Where to compute.")]
_DEFAULT_DEVICE: Literal["cpu", "cuda"] = "cuda" if torch.cuda.is_available() else "cpu"


@app.command()
def train(
    run: Run,
    plan: Annotated[Literal["cpu", "gpu"], typer.Option(help="How much the denoiser trains.")] = "cpu",
    until: Annotated[int | None, typer.Option(min=0, help="Pause at this denoiser step, and export a draft.")] = None,
    device: Device = _DEFAULT_DEVICE,
    workers: Annotated[int, typer.Option(min=0, help="Processes that draw pictures. A GPU needs a dozen.")] = 0,
) -> None:
    """Train the model, or go on from where RUN stopped, and export it to RUN/model."""
    print(recipe.make(recipe.PLANS[plan], run, Machine(choose_device(device).type, workers), until))


@app.command()
def controlnet(
    run: Run,
    until: Annotated[int | None, typer.Option(min=0, help="Pause at this step, and export a draft.")] = None,
    device: Device = _DEFAULT_DEVICE,
    workers: Annotated[int, typer.Option(min=0, help="Processes that draw pictures.")] = 0,
) -> None:
    """Train a Canny ControlNet for RUN/model, or go on from where it stopped, and add it to that folder."""
    print(recipe.make_controlnet(recipe.CONTROLNET, run, Machine(choose_device(device).type, workers), until))


@app.command()
def flux(
    run: Run,
    until: Annotated[int | None, typer.Option(min=0, help="Pause at this step, and export a draft.")] = None,
    device: Device = _DEFAULT_DEVICE,
    workers: Annotated[int, typer.Option(min=0, help="Processes that draw pictures. A GPU needs a dozen.")] = 0,
) -> None:
    """Train the Flux miniature on RUN/model's VAE, or go on from where it stopped, and export it to RUN/flux."""
    machine = Machine(choose_device(device).type, workers)
    print(recipe.make_flux(recipe.FLUX, recipe.FLUX_BLOCKS, run, machine, until))


@app.command()
def measure(
    model: Annotated[Path, typer.Argument(help="An exported model's folder.")],
    sheet: Annotated[Path | None, typer.Option(help="Save the first pictures of each test here.")] = None,
    count: Annotated[int, typer.Option(min=1, help="Pictures per figure. The judge gets ten times as many.")] = 200,
    device: Device = _DEFAULT_DEVICE,
) -> None:
    """Measure a model and its text judge, and say whether each figure passes."""
    for measurement in recipe.measure(model, device, count, sheet):
        print(measurement, flush=True)


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%X")
    logging.getLogger("mini").setLevel(logging.INFO)
    torch.set_flush_denormal(True)  # Gradients that fade into denormals slow a CPU down.
    try:
        app(prog_name="python -m mini")
    except StratypeError as error:
        sys.exit(f"Error: {error}")
