"""Tests Stratype on your GPU, measures it there, and prints a table to paste into a bug report.

    python -m benchmarks.gpu [--out report.md]

It downloads nothing: the models are the full-size SD 1.5 and SDXL architectures with random weights, which cost the
same to run as real ones. To rehearse it without a GPU, add `--device cpu --narrow --steps 2`.
"""

import argparse
import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import torch

from benchmarks import contenders
from benchmarks.timing import random_pipeline, timed
from stratype.backends.unet.backbone import UNetBackbone
from stratype.errors import is_out_of_memory
from stratype.loading.pipelines import learns_in_bfloat16
from stratype.loading.weights import quiet_libraries
from stratype.training.memory import release_memory
from stratype.training.settings import BATCH_SIZE, PAPER_BATCH_SIZE, PAPER_STEPS

ROOT = Path(__file__).parents[1]
GIB = 2**30
MODELS = {"sd15": "SD 1.5", "sdxl": "SDXL"}
SMALL_CARDS = {"sd15": 6, "sdxl": 12}
"""In GB. A batch of eight should be learned on a card of this size."""
CUDA_CONTEXT = GIB // 2
"""What such a card loses to the driver."""
PAPER_RUN = f"The paper's {PAPER_STEPS} usual steps"
MAX_TURNS = 9
SECONDS_A_JOB = 1.5
"""A job takes turns until it has had this long, and the median is reported."""


@dataclass(frozen=True)
class Job:
    title: str
    contender: Callable
    against: str | None = None
    """The title of its peer."""
    batch_size: int = 1
    card_gb: int | None = None
    """Run it with only this much of the card."""
    warm_up: bool = True


@dataclass(frozen=True)
class Result:
    seconds: float
    peak_gib: float | None


def learning_jobs(model):
    bare = Job(f"The bare U-Net, batch {BATCH_SIZE}", contenders.floor, batch_size=BATCH_SIZE)
    usual = Job(f"The usual XTI step, batch {BATCH_SIZE}", contenders.usual_step, batch_size=BATCH_SIZE)
    paper = replace(usual, title=f"The usual XTI step, batch {PAPER_BATCH_SIZE}", batch_size=PAPER_BATCH_SIZE)
    ours = Job(f"Our step, batch {PAPER_BATCH_SIZE}", contenders.our_step, paper.title, PAPER_BATCH_SIZE)
    card_gb = SMALL_CARDS[model]
    return [
        bare,
        usual,
        Job(f"Our step, batch {BATCH_SIZE}", contenders.our_step, usual.title, BATCH_SIZE),
        paper,
        ours,
        replace(ours, title=f"The same, on a card of {card_gb} GB", card_gb=card_gb),
        Job("Our tuning step, batch 4", partial(contenders.our_step, tune=True), batch_size=4),
        Job("A probe", contenders.probe),
        Job("A preview", contenders.preview),
        Job(contenders.WHOLE_RUN, contenders.whole_run, PAPER_RUN, BATCH_SIZE, warm_up=False),
    ]


STOCK = "A picture from stock diffusers"
DRAWING_JOBS = [
    Job(STOCK, contenders.stock_picture),
    Job("A prompt for each layer", contenders.sixteen_prompts, STOCK),
    Job("Two regions", contenders.two_regions("left", "right"), STOCK),
    Job("Lettered, by default", contenders.lettered("prior", "OK"), STOCK),
    Job("Lettered by `textit`", contenders.lettered("textit", "A"), STOCK),
]


def device_tests(device):
    """The last line that pytest prints, after the names of any tests that failed."""
    workers = min(16, os.cpu_count() or 1)
    command = [sys.executable, "-m", "pytest", "-q", "--tb=line", "-n", str(workers), "tests/gpu/test_commands.py"]
    command += ["-k", "not subjects_study"]  # That one downloads its judge.
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    if device.type != "cuda":
        environment["CUDA_VISIBLE_DEVICES"] = ""
    run = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)
    *lines, summary = (run.stdout or run.stderr).strip().splitlines()
    return [line for line in lines if line.startswith(("FAILED", "ERROR"))] + [summary], run.returncode == 0


@contextmanager
def only(card_gb, device):
    """Fill the rest of the card, and yield the bytes that this took."""
    if card_gb is None or device.type != "cuda":
        yield 0
        return
    free, _ = torch.cuda.mem_get_info(device)
    allowed = card_gb * 10**9 - CUDA_CONTEXT - torch.cuda.memory_reserved(device)
    ballast = torch.empty(max(0, free - allowed), dtype=torch.uint8, device=device)
    yield len(ballast)


def measure(job, pipe, options):
    device = pipe.device
    is_cuda = device.type == "cuda"
    with only(job.card_gb, device) as ballast:
        if is_cuda:
            torch.cuda.reset_peak_memory_stats(device)
        with job.contender(pipe, argparse.Namespace(**vars(options), batch_size=job.batch_size)) as turn:
            if job.warm_up:
                turn()
            times = [timed(turn, device)]
            while job.warm_up and len(times) < options.turns and sum(times) < SECONDS_A_JOB:
                times.append(timed(turn, device))
        peak_gib = (torch.cuda.max_memory_allocated(device) - ballast) / GIB if is_cuda else None
    return Result(statistics.median(times), peak_gib)


def table(model, jobs, dtype, options):
    """Yield a row as each job ends. One that does not fit the card says so, and the rest go on."""
    pipe = random_pipeline(model, dtype, options)
    options = argparse.Namespace(**vars(options) | {"steps": options.steps or UNetBackbone(pipe).spec.steps})
    yield f"\n| {MODELS[model]}, {str(dtype).removeprefix('torch.')} | Seconds | Peak GiB | Time against its peer |"
    yield "|---|---|---|---|"
    seconds = {}
    for job in jobs:
        try:
            result = measure(job, pipe, options)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            result = None
        release_memory(pipe.device)
        if result is None:
            yield f"| {job.title} | Out of memory | | |"
            continue
        seconds[job.title] = result.seconds
        if job.contender is contenders.usual_step and job.batch_size == PAPER_BATCH_SIZE:
            seconds[PAPER_RUN] = PAPER_STEPS * result.seconds
        memory = "" if result.peak_gib is None else f"{result.peak_gib:.1f}"
        ratio = ""
        if job.against in seconds:
            ratio = f"{result.seconds / seconds[job.against]:.3f} × {job.against[0].lower()}{job.against[1:]}"
        yield f"| {job.title} | {result.seconds:.3g} | {memory} | {ratio} |"


def machine(device):
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{platform.machine()} CPU"
    libraries = [f"{library} {version(library)}" for library in ("stratype", "torch", "diffusers", "transformers")]
    return f"{name}, {platform.system()}, Python {platform.python_version()}, {', '.join(libraries)}"


def precisions(device):
    """For learning and for drawing, as the commands choose them."""
    if device.type != "cuda":
        return torch.float32, torch.float32
    return torch.bfloat16 if learns_in_bfloat16(device) else torch.float16, torch.float16


@quiet_libraries()
def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, help="also write the report to this file")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--no-tests", action="store_true", help="only measure")
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--narrow", action="store_true", help="only check this script, on narrowed models")
    parser.add_argument("--steps", type=int, help="of a picture and of a whole run, in place of the defaults")
    parser.add_argument("--turns", type=int, default=MAX_TURNS, help="the most times that a job is timed")
    options = parser.parse_args(arguments)
    if options.device.type == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device. To rehearse without one, add --device cpu --narrow --steps 2.")
    options.run_steps = options.steps

    began = time.perf_counter()
    report = []

    def say(line):
        print(line, flush=True)
        report.append(line)
        if options.out:
            options.out.write_text("\n".join(report) + "\n", encoding="utf-8")

    say(machine(options.device))
    say("Narrowed models: these times mean nothing." if options.narrow else "Full-size models with random weights.")
    passed = True
    if not options.no_tests:
        lines, passed = device_tests(options.device)
        say("\nDevice tests, in fp16 and bf16: " + "\n".join(lines))
    learning_dtype, drawing_dtype = precisions(options.device)
    for model in options.models:
        for jobs, dtype in ((learning_jobs(model), learning_dtype), (DRAWING_JOBS, drawing_dtype)):
            for row in table(model, jobs, dtype, options):
                say(row)
    say(f"\nThis took {time.perf_counter() - began:.0f} s.")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
