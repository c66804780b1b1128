"""What our work costs beside its peers', on the full-size SD 1.5 architecture.

    python -m benchmarks.performance training|sampling|lettering [--rounds 3] [--device cuda --dtype float16]

Contenders take turns, each in a fresh process, so that drift and peak memory fall on the right one. The weights are
random: the work does not depend on their values.
"""

import argparse
import multiprocessing
import resource
import statistics
from concurrent.futures import ProcessPoolExecutor

import torch

from benchmarks import contenders
from benchmarks.timing import random_pipeline, timed

GPU_TURNS = 5  # A turn takes a fraction of a second there, so the median of several is taken.


def measure(contender, options):
    """The seconds of one turn, after a small one that sets kernels up, and the peak memory in GiB."""
    pipe = random_pipeline("sd15", getattr(torch, options.dtype), options)
    pipe.text_encoder.resize_token_embeddings(contenders.CLIP_WORDS, mean_resizing=False).requires_grad_(False)
    with torch.no_grad():
        pipe("a", num_inference_steps=1, width=64, height=64)
    with contender(pipe, options) as turn:
        if pipe.device.type != "cuda":
            seconds = timed(turn, pipe.device)
            return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20  # Linux counts in KiB.
        turn()
        seconds = statistics.median(timed(turn, pipe.device) for _ in range(GPU_TURNS))
    return seconds, torch.cuda.max_memory_allocated() / 2**30


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("contest", choices=contenders.CONTESTS)
    parser.add_argument("--only", nargs="+", help="some of the contenders; the first is the one to compare with")
    parser.add_argument("--example", help="a copy of diffusers' textual_inversion.py, to run as one more trainer")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=50, help="sampling steps")
    parser.add_argument("--batch-size", type=int, default=8, help="training samples")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--narrow", action="store_true", help="only check this script, on the narrowed model")
    options = parser.parse_args()

    contest = contenders.CONTESTS[options.contest]
    turns = {name: [] for name in options.only or contest if name != "example" or options.example}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        for index in range(options.rounds):
            for name in reversed(turns) if index % 2 else turns:
                turns[name].append(fresh.submit(measure, contest[name], options).result())
                print("{}: {:.3g} s, {:.1f} GiB".format(name, *turns[name][-1]), flush=True)
    first = next(iter(turns))
    print(f"\n| | Seconds | Against {first} | Peak GiB |\n|---|---|---|---|")
    for name, own in turns.items():
        seconds, peaks = zip(*own, strict=True)
        ratio = statistics.median(mine / theirs for mine, (theirs, _) in zip(seconds, turns[first], strict=True))
        print(f"| {name} | {statistics.median(seconds):.3g} | {ratio:.2f} | {max(peaks):.1f} |")


if __name__ == "__main__":
    main()
