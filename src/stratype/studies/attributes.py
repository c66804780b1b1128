"""P+ section 4.1 and figures 6 and 7: as a second prompt takes over more layers, which attributes follow it?"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations
from random import Random
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from stratype.core.layers import POOLED
from stratype.core.profile import PROFILE_FILE
from stratype.core.spec import ModelSpec
from stratype.distributed import on_main
from stratype.errors import option
from stratype.generation.mixing import shape_ranges
from stratype.generation.sheets import Cell, Row, draw_sheet, thumbnail
from stratype.pixels import open_picture
from stratype.studies.estimates import Estimate, group_means, mean_of, share_of
from stratype.studies.harness import EvalHarness, FilesBySeed, open_pictures
from stratype.studies.plots import BLUE, ORANGE, error_bars, means
from stratype.studies.protocol import fill_slots
from stratype.studies.report import Study, StudyResults

NONE = "none"
PAPER_SUBSETS = ("MID", "IN08-MID", "IN08-OUT03", "IN07-OUT03", "IN07-OUT04", "IN07-OUT05")
"""Section 8.1. It begins with no layers, and ends with all."""
WIDER_SUBSETS = ("IN07-OUT08", "IN04-OUT08")
"""Ours. The paper's last step adds nine layers at once, and a checkpoint's shape may lie among them."""
_PAPER_LAYERS = (
    *("IN01", "IN02", "IN04", "IN05", "IN07", "IN08", "MID"),
    *("OUT03", "OUT04", "OUT05", "OUT06", "OUT07", "OUT08", "OUT09", "OUT10", "OUT11"),
)
_SHOWN_PAIRS = 3
_SHOWN_SEEDS = 2

Drawn = dict[str, list[FilesBySeed]]
"""For each subset, the pictures of each pair of prompts."""


class AttributesStudy(Study[Drawn]):
    name = "attributes"
    title = "Which layers carry each attribute (P+ figure 7)"

    def __init__(self, harness: EvalHarness) -> None:
        self.harness = harness
        protocol = harness.protocol
        self.subsets = _subsets(harness.spec)
        self.attributes = list(protocol.attributes_words)

        # The two prompts of a pair differ in every attribute, or there would be nothing to tell apart.
        rng = Random(harness.settings.seed)
        self.pairs: list[dict[str, list[str]]] = []
        for _ in range(protocol.attributes_pairs):
            pair = {}
            for attribute, words in protocol.attributes_words.items():
                pair[attribute] = rng.sample(list(dict.fromkeys(words)), 2)
            self.pairs.append(pair)
        self.first_prompts = [self._prompt(pair, 0) for pair in self.pairs]
        self.second_prompts = [self._prompt(pair, 1) for pair in self.pairs]

        self.inputs = {
            "pairs": list(zip(self.first_prompts, self.second_prompts, strict=True)),
            "count": protocol.attributes_count,
            "subsets": {name: () if name == NONE else harness.spec.layers.select(name) for name in self.subsets},
        }
        on_main(self._load_judge)

    def sample(self) -> Drawn:
        count = self.harness.protocol.attributes_count
        drawn = {}
        for subset in tqdm(self.subsets, "Subsets"):
            layers = {} if subset == NONE else {subset: self.second_prompts}
            drawn[subset] = self.harness.draw(self.first_prompts, count, layers=layers)
        return drawn

    def score(self, samples: Drawn) -> StudyResults:
        subsets = {subset: self._score_subset(files) for subset, files in tqdm(samples.items(), "Scoring")}
        summary: list[tuple[object, ...]] = [("second prompt in", *self.attributes)]
        shares = {}
        for subset, scores in subsets.items():
            follows = {attribute: scores[attribute]["follows_second"] for attribute in self.attributes}
            shares[subset] = {attribute: estimate.mean for attribute, estimate in follows.items()}
            summary.append((subset, *follows.values()))

        best = recommend(shares)
        advice = "No subset takes the object and leaves the look."
        if best:
            advice = f"Mix with {option('shape_layers', best)}"
        if best and "shape" not in self.harness.spec.layers.groups:
            advice += (
                f', or make it the default: put {{"groups": {{"shape": "{best}"}}}} in the model\'s {PROFILE_FILE}.'
            )
        return StudyResults({"subsets": subsets, "shape_layers": best}, summary, self._sheet(samples), advice)

    def plot(self, figure: Figure, results: Mapping[str, Any]) -> None:
        labels = [f"{subset}*" if subset in WIDER_SUBSETS else subset for subset in self.subsets]
        panels = figure.subplots(1, len(self.attributes), sharey=True)
        for axes, attribute in zip(panels, self.attributes, strict=True):
            for side, colour in (("first", ORANGE), ("second", BLUE)):
                values = [scores[attribute][side] for scores in results["subsets"].values()]
                axes.errorbar(labels, means(values), error_bars(values), fmt="o-", color=colour, label=f"{side} prompt")
            axes.set_title(attribute)
            axes.tick_params("x", rotation=90)
        panels[0].set_ylabel("Similarity to the word, with 95% interval")
        panels[0].legend()
        panels[len(panels) // 2].set_xlabel("Layers that read the second prompt (* not in the paper)")

    def _prompt(self, pair: Mapping[str, list[str]], side: int) -> str:
        words = {attribute: both[side] for attribute, both in pair.items()}
        return fill_slots(self.harness.protocol.attributes_prompt, words)

    def _load_judge(self) -> None:
        self.text_judge = self.harness.judge("text")
        self.word_features: list[dict[str, Tensor]] = []
        for pair in self.pairs:
            self.word_features.append({attribute: self.text_judge.texts(both) for attribute, both in pair.items()})

    def _score_subset(self, files_by_pair: list[FilesBySeed]) -> dict[str, dict[str, Estimate]]:
        """For each attribute: the similarity to each prompt's word, and how often the second's is the higher."""
        picture_features = {}
        for pair, files in enumerate(files_by_pair):
            if files:
                picture_features[pair] = self.text_judge.pictures(open_pictures(files))

        scores = {}
        for attribute in self.attributes:
            similarities = []
            for pair, features in picture_features.items():
                for to_first, to_second in features @ self.word_features[pair][attribute].T:
                    similarities.append((pair, to_first, to_second))
            scores[attribute] = {
                "first": mean_of(group_means((pair, first) for pair, first, _ in similarities)),
                "second": mean_of(group_means((pair, second) for pair, _, second in similarities)),
                "follows_second": share_of(group_means((pair, second > first) for pair, first, second in similarities)),
            }
        return scores

    def _sheet(self, drawn: Drawn) -> Image.Image:
        cells: dict[tuple[int, int], list[Cell]] = defaultdict(list)
        for subset, files_by_pair in drawn.items():
            for pair, files in enumerate(files_by_pair[:_SHOWN_PAIRS]):
                for seed in list(files)[:_SHOWN_SEEDS]:
                    cells[pair, seed].append(Cell(thumbnail(open_picture(files[seed])), subset))
        rows = []
        for (pair, seed), row_cells in cells.items():
            rows.append(Row(self.first_prompts[pair], f"to {self.second_prompts[pair]}\nseed {seed}", row_cells))
        return draw_sheet("The layers that read the second prompt (P+ figure 6)", rows)


def recommend(shares: Mapping[str, Mapping[str, float]]) -> str | None:
    """The subset that best takes the object from the second prompt and leaves the rest. Of equals, the first.

    `shares` has, for each subset and attribute, the share of pictures that follow the second prompt.
    """
    leads = {}
    for subset, by_attribute in shares.items():
        look_shares = [share for attribute, share in by_attribute.items() if attribute != "object"]
        lead = by_attribute["object"] - fmean(look_shares)
        if subset not in (NONE, "all") and by_attribute["object"] > 0.5 and lead > 0:
            leads[subset] = lead
    return max(leads, key=lambda subset: leads[subset], default=None)


def _subsets(spec: ModelSpec) -> tuple[str, ...]:
    """The paper's subsets if the model has the paper's sixteen layers, and otherwise those of `mix`'s sweep.

    Where all layers have one resolution, the shape may lie in any stretch of them, so the later stretches are added.
    """
    layers = spec.layers
    if set(_PAPER_LAYERS) <= set(layers.names):
        return (NONE, *PAPER_SUBSETS, *WIDER_SUBSETS, "all")
    subsets = [subset for subset in shape_ranges(spec) if subset != "all"]
    if len({layer.level for layer in layers.blocks}) == 1:
        subsets += _later_stretches([layer.name for layer in layers.blocks])
        subsets += [POOLED] if POOLED in layers.names else []
    return (NONE, *subsets, "all")


def _later_stretches(names: Sequence[str]) -> list[str]:
    """Each run of whole quarters of the layers that leaves out the first."""
    edges = sorted({round(len(names) * quarter / 4) for quarter in range(1, 5)} - {0})
    stretches = []
    for start, end in combinations(edges, 2):
        stretches.append(names[start] if end == start + 1 else f"{names[start]}-{names[end - 1]}")
    return stretches
