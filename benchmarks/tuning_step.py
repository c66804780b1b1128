"""A step of `learn --tune` beside one of diffusers' DreamBooth LoRA example, on the full-size SD 1.5 architecture.

    python -m benchmarks.tuning_step FILE [--device cuda --dtype bfloat16]

FILE is a copy of diffusers' `train_dreambooth_lora.py`, which needs torchvision. It runs unedited, at our batch size
and rank. A step is the time from one update of the LoRA to the next, so all that either loop does is counted.
"""

import argparse
import runpy
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

import stratype
from stratype.core.profile import TuningProfile
from tests import architectures
from tests.probes import write_photos

RECIPE = TuningProfile()
WARM_UP_STEPS = 3


@contextmanager
def step_times():
    """Yield a list, which afterwards holds the seconds between the updates of one optimiser."""
    updates = {}
    seconds = []

    def note(optimiser, *_):
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        updates.setdefault(optimiser, []).append(time.perf_counter())

    with register_optimizer_step_post_hook(note):
        yield seconds
    moments = next(iter(updates.values()))[WARM_UP_STEPS - 1 :]
    seconds += [later - earlier for earlier, later in pairwise(moments)]


def run_ours(model, photos, options):
    pipe = stratype.load_pipeline(model, device=options.device, dtype=options.dtype)
    out = photos.parent / "toy.safetensors"
    stratype.learn(pipe, photos, name="toy", like="toy", tune=True, steps=options.steps, out=out)


def run_example(model, photos, options):
    precision = {"float16": "fp16", "bfloat16": "bf16"}.get(options.dtype, "no")
    sys.argv[1:] = [
        f"--pretrained_model_name_or_path={model}",
        f"--instance_data_dir={photos}",
        f"--output_dir={photos.parent / 'example'}",
        "--instance_prompt=a photo of a toy",
        f"--resolution={64 if options.narrow else 512}",
        f"--train_batch_size={RECIPE.batch_size}",
        f"--rank={RECIPE.rank}",
        f"--max_train_steps={options.steps}",
        f"--mixed_precision={precision}",
        "--report_to=all",
    ]
    runpy.run_path(options.example, run_name="__main__")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("example", metavar="FILE")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--narrow", action="store_true", help="only check this script, on the narrowed model")
    options = parser.parse_args()

    means = {}
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch) / "model"
        pipe = architectures.build("sd15", options.narrow, device=options.device, dtype=getattr(torch, options.dtype))
        pipe.save_pretrained(model)
        photos = write_photos(Path(scratch) / "photos", count=RECIPE.batch_size)
        for name, run in (("ours", run_ours), ("the example", run_example)):
            with step_times() as seconds:
                run(model, photos, options)
            means[name] = statistics.mean(seconds)
            print(f"{name}: {means[name]:.3g} s a step (median {statistics.median(seconds):.3g})", flush=True)
    print(f"Ours is {means['the example'] / means['ours']:.2f} times as fast.")


if __name__ == "__main__":
    main()
