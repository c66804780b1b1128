"""A default run's time against the paper's recipe in the usual trainer, summed from the times of their parts.

    python -m benchmarks.whole_run [--dtype bfloat16] [--rounds 2] [--device cuda]

The model is the full-size SD 1.5 architecture. Its random weights learn nothing, so the run's length is that on mini.
Neither side counts loading the model.
"""

import argparse
import statistics

import torch

from benchmarks import contenders
from benchmarks.contenders import TYPICAL_STEPS
from benchmarks.timing import random_pipeline, timed
from stratype.generation.previews import preview_due
from stratype.loading.weights import quiet_libraries
from stratype.training.settings import BATCH_SIZE, PAPER_BATCH_SIZE, PAPER_STEPS
from stratype.training.stopping import probe_due

PROBES = sum(probe_due(step, BATCH_SIZE) for step in range(TYPICAL_STEPS + 1))
PREVIEWS = sum(preview_due(step, TYPICAL_STEPS) for step in range(1, TYPICAL_STEPS + 1))


@quiet_libraries()
def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--narrow", action="store_true", help="only check this script, on the narrowed model")
    options = parser.parse_args()
    pipe = random_pipeline("sd15", getattr(torch, options.dtype), options)

    def part(title, contender, count, batch_size=BATCH_SIZE):
        """Print the part's row, and return its seconds in a whole run. Its first turn only sets kernels up."""
        with contender(pipe, argparse.Namespace(batch_size=batch_size)) as turn:
            turn()
            seconds = statistics.median(timed(turn, pipe.device) for _ in range(options.rounds))
        print(f"| {title} | {seconds:.3g} | {count} | {count * seconds:.1f} |", flush=True)
        return count * seconds

    print("| Part | Each, in seconds | In a run | Seconds |\n|---|---|---|---|")
    encoding = part("Encoding five photos", contenders.encoding_photos, 1)
    steps = part(f"Our step of {BATCH_SIZE} samples", contenders.our_step, TYPICAL_STEPS)
    probes = part("A probe", contenders.probe, PROBES)
    previews = part("A preview", contenders.preview, PREVIEWS)
    usual = part(f"The usual step of {PAPER_BATCH_SIZE} samples", contenders.usual_step, PAPER_STEPS, PAPER_BATCH_SIZE)
    ours = encoding + steps + probes + previews
    print(f"\nOur run takes {ours:.1f} s, which is {usual / ours:.1f} times less.")
    print(f"Probes and previews are {(probes + previews) / ours:.1%} of it.")


if __name__ == "__main__":
    main()
