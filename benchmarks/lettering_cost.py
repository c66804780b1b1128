"""Times the default lettering against a plain picture, by turns, on the full-size SD 1.5 architecture.

    python -m benchmarks.lettering_cost [--steps 50] [--rounds 1] [--device cpu]

The weights are random: the work does not depend on their values. Lettering adds a fixed amount of it, so its share is
larger with fewer steps.
"""

import argparse
import statistics
import time

import torch

import stratype
from tests import architectures

PROMPT = 'a sign that says "OK"'


def timed_picture(pipe, text, steps):
    began = time.perf_counter()
    with stratype.steer(pipe, PROMPT, text=text) as inputs:
        (picture,) = pipe(**inputs, num_inference_steps=steps, generator=torch.Generator().manual_seed(0)).images
    return time.perf_counter() - began, picture


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=1, help="how many pictures of each kind")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--narrow", action="store_true", help="only check this script, on the narrowed model")
    options = parser.parse_args()

    pipe = architectures.build("sd15", narrow=options.narrow).to(options.device)
    timed_picture(pipe, None, steps=1)  # The first call pays for setting kernels up.
    seconds, pictures = {None: [], "OK": []}, {}
    for turn in range(options.rounds):
        for text in reversed(seconds) if turn % 2 else seconds:
            took, pictures[text] = timed_picture(pipe, text, options.steps)
            seconds[text].append(took)
            print(f"{'lettered' if text else 'plain':9}{took:7.1f} s", flush=True)
        if pictures["OK"] == pictures[None]:
            raise SystemExit("The lettering did not act, so the times mean nothing. Use more steps.")
    ratio = statistics.median(seconds["OK"]) / statistics.median(seconds[None])
    print(f"Lettering costs {ratio:.2f} times a plain picture: {pictures[None].width} pixels, {options.steps} steps.")


if __name__ == "__main__":
    main()
