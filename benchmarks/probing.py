"""Compares `probe_layers` with the truth, which is a picture really drawn for each one-layer swap.

    python -m benchmarks.probing [MODEL]

The prompts are in `mini`'s words. None of them, and none of the seeds, took part in choosing the method.
"""

import sys
import time

import numpy as np
from scipy.stats import spearmanr

from stratype import load_pipeline
from stratype.backends.selection import backbone_of
from stratype.generation.probing import probe_layers
from stratype.generation.request import Request
from stratype.generation.run import generate_pictures
from stratype.generation.settings import SamplingConfig

FIRST_SEED = 100
PAIRS = [
    ("a teal whale under the sea", "a pink crown under the sea"),
    ("a purple rabbit in a meadow", "a purple cactus in a meadow"),
    ("a yellow bell on a table", "a blue bell on a table"),
    ("a red car in the city", "a red car in the snow"),
    ("a green shirt in a studio", "a green striped shirt in a studio"),
    ("a black bird in the desert", "a white dotted mushroom on the beach"),
    ("a orange pear", "a blue butterfly"),
    ("a pink elephant in space", "a yellow checkered turtle in space"),
]


def main(model="mini"):
    pipe = load_pipeline(model)
    pipe.set_progress_bar_config(disable=True)
    backbone = backbone_of(pipe)
    correlations = []
    for index, (prompt, other) in enumerate(PAIRS):
        sampling = SamplingConfig(seed=FIRST_SEED + index)
        start = time.process_time()
        probe = probe_layers(backbone, prompt, other, sampling=sampling)
        probed = time.process_time()
        truth = true_changes(backbone, prompt, other, sampling)
        cost = (probed - start) / (time.process_time() - probed)

        correlations.append(spearmanr(list(probe.change.values()), list(truth.values())).statistic)
        true_ranking = sorted(truth, key=truth.get, reverse=True)
        print(
            f"{prompt} / {other}: Spearman {correlations[-1]:.2f}, {cost:.0%} of the CPU time, "
            f"top three {probe.ranking[:3]} for {true_ranking[:3]}",
            flush=True,
        )
    print(f"Spearman's rank correlation: mean {np.mean(correlations):.2f}, lowest {min(correlations):.2f}")


def true_changes(backbone, prompt, other, sampling):
    """By layer, the distance in pixels from the picture that has no swap."""

    def pixels(layers):
        [picture] = generate_pictures(backbone, Request(prompts=[prompt], layers=layers, sampling=sampling))
        return np.asarray(picture.image, dtype=float)

    plain = pixels([])
    return {name: np.linalg.norm(pixels([(name, other)]) - plain) for name in backbone.spec.layers.names}


if __name__ == "__main__":
    main(*sys.argv[1:])
