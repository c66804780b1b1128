"""One XTI step on a full-size architecture with random weights: its memory, and the density regulariser's pull.

python -m benchmarks.full_size sd15|sd21|sdxl
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import torch

from stratype.backends.unet.backbone import UNetBackbone
from stratype.training.batches import Dataset
from stratype.training.loop import make_trainer
from stratype.training.objective import Attempt, density_penalty, vocabulary_densities
from stratype.training.plan import TrainingPlan
from stratype.training.settings import PAPER_DENSITY_WEIGHT, TrainingConfig
from tests import architectures
from tests.probes import write_photos


def peak() -> str:
    return f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB"  # Linux counts in KiB.


def main(family: str) -> None:
    backbone = UNetBackbone(architectures.build(family, narrow=False))
    print(f"{family} at {backbone.spec.size} px in fp32. Weights alone: {peak()}")
    with tempfile.TemporaryDirectory() as scratch:
        photos = write_photos(Path(scratch) / "photos", count=1)
        plan = TrainingPlan([photos], "toy", "toy", TrainingConfig(), backbone.spec)
        batch = Dataset(backbone, plan.files, plan.captions, plan.size, seed=0).probe(1)
    print(f"After the VAE: {peak()}")
    trainer = make_trainer(backbone, plan)
    began = time.process_time()
    start = [vectors.detach().clone().requires_grad_() for vectors in trainer.parameters]
    trainer.step(batch)
    checkpointing = "with" if trainer.pass_size == 0 else "without"
    print(f"One sample, {checkpointing} gradient checkpointing: {time.process_time() - began:.0f} CPU s, {peak()}")

    penalty = density_penalty(vocabulary_densities(backbone), PAPER_DENSITY_WEIGHT)
    pulls = torch.autograd.grad(penalty(Attempt(0, tuple(start), batch, batch.noise, batch.noise, None)), start)
    for vectors, pull in zip(trainer.parameters, pulls, strict=True):
        data = vectors.grad.norm()
        print(f"Width {pull.shape[-1]}: data gradient {data:.2g}, the regulariser's {pull.norm():.2g}")


if __name__ == "__main__":
    main(sys.argv[1])
