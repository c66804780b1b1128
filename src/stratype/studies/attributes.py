"""P+ section 4.1 and figures 6 and 7: as a second prompt takes over more layers, which attributes follow it?"""

from collections.abc import Mapping
from random import Random
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure
from tqdm import tqdm

from stratype.core.families import SDXL
from stratype.generation.sheets import Cell, Row, draw_sheet, thumbnail
from stratype.studies.estimates import grouped, mean_of, share_of
from stratype.studies.harness import EvalHarness
from stratype.studies.plots import BLUE, ORANGE, means, whiskers
from stratype.studies.protocol import fill
from stratype.studies.report import Findings, Study

NONE = "none"
PAPER_SUBSETS = (NONE, "MID", "IN08-MID", "IN08-OUT03", "IN07-OUT03", "IN07-OUT04", "IN07-OUT05", "all")  # Section 8.1
WIDER_SUBSETS = ("IN07-OUT08", "IN04-OUT08")
"""Ours. The paper's last step adds nine layers at once, and a checkpoint's shape may lie among them."""
_SHOWN_PAIRS, _SHOWN_SEEDS = 3, 2


class Attributes(Study):
    name, title = "attributes", "Which layers carry each attribute (P+ figure 7)"

    def __init__(self, bench: EvalHarness) -> None:
        self.bench, protocol, family = bench, bench.protocol, bench.spec.family
        self.subsets = (
            (NONE, *bench.spec.shape_sweep) if family is SDXL else (*PAPER_SUBSETS[:-1], *WIDER_SUBSETS, "all")
        )
        rng, words = Random(bench.settings.seed), protocol.attributes_words
        self.pairs = [  # The two prompts differ in every attribute, or there would be nothing to tell apart.
            {key: rng.sample(list(dict.fromkeys(own)), 2) for key, own in words.items()}
            for _ in range(protocol.attributes_pairs)
        ]
        self.first, self.second = (
            [fill(protocol.attributes_prompt, **{key: own[side] for key, own in pair.items()}) for pair in self.pairs]
            for side in (0, 1)
        )
        self.inputs = {
            "pairs": list(zip(self.first, self.second, strict=True)),
            "count": protocol.attributes_count,
            "subsets": {own: () if own == NONE else bench.spec.layers.select(own) for own in self.subsets},
        }
        self.clip = bench.judge("text")

    def measure(self) -> Findings:
        keys = list(self.pairs[0])
        subsets: dict[str, dict[str, Any]] = {subset: {} for subset in self.subsets}
        words = [{key: self.clip.texts(own) for key, own in pair.items()} for pair in self.pairs]
        grid: dict[tuple[int, int], list[Cell]] = {}
        for subset in tqdm(self.subsets, "Subsets"):
            layers = {} if subset == NONE else {subset: self.second}
            drawn = self.bench.draw(self.first, self.bench.protocol.attributes_count, layers=layers)
            seen = {pair: self.clip.pictures(list(own.values())) for pair, own in enumerate(drawn) if own}
            for key in keys:
                scores = [(pair, row) for pair, own in seen.items() for row in own @ words[pair][key].T]
                subsets[subset][key] = {
                    "first": mean_of(grouped((pair, row[0]) for pair, row in scores)),
                    "second": mean_of(grouped((pair, row[1]) for pair, row in scores)),
                    "follows_second": share_of(grouped((pair, row[1] > row[0]) for pair, row in scores)),
                }
            for pair, own in enumerate(drawn[:_SHOWN_PAIRS]):
                for seed in list(own)[:_SHOWN_SEEDS]:
                    grid.setdefault((pair, seed), []).append(Cell(thumbnail(own[seed]), subset))

        shares = {subset: {key: own[key]["follows_second"] for key in keys} for subset, own in subsets.items()}
        best = recommend({subset: {key: own[key].mean for key in keys} for subset, own in shares.items()})
        rows = [Row(self.first[at], f"to {self.second[at]}\nseed {seed}", own) for (at, seed), own in grid.items()]
        return Findings(
            {"subsets": subsets, "shape_layers": best},
            [("second prompt in", *keys), *((subset, *own.values()) for subset, own in shares.items())],
            draw_sheet("The layers that read the second prompt (P+ figure 6)", rows),
            f"Mix with --shape-layers {best}" if best else "No subset takes the object and leaves the look.",
        )

    def plot(self, figure: Figure, results: Mapping[str, Any]) -> None:
        keys = list(self.pairs[0])
        labels = [own + "*" * (own in WIDER_SUBSETS) for own in self.subsets]
        for axes, key in zip(figure.subplots(1, len(keys), sharey=True), keys, strict=True):
            for side, colour in (("first", ORANGE), ("second", BLUE)):
                values = [own[key][side] for own in results["subsets"].values()]
                axes.errorbar(labels, means(values), whiskers(values), fmt="o-", color=colour, label=f"{side} prompt")
            axes.set_title(key)
            axes.tick_params("x", rotation=90)
        figure.axes[0].set_ylabel("Similarity to the word, with 95% interval")
        figure.axes[0].legend()
        figure.axes[len(keys) // 2].set_xlabel("Layers that read the second prompt (* not in the paper)")


def recommend(shares: Mapping[str, Mapping[str, float]]) -> str | None:
    """The first subset whose object follows it furthest beyond its other attributes, if most objects follow at all."""

    def split(subset: str) -> float:
        return shares[subset]["object"] - fmean(share for key, share in shares[subset].items() if key != "object")

    fit = [own for own in shares if own not in (NONE, "all") and shares[own]["object"] > 0.5 and split(own) > 0]
    return max(fit, key=split, default=None)
