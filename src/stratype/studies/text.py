"""TextIT's claims: lettering spells better than the base model, keeps its scene, and stays as varied across seeds."""

import math
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from itertools import combinations
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from stratype.distributed import on_main
from stratype.errors import StratypeError
from stratype.generation.prompts import texts_in
from stratype.generation.resolve import edge_controlnet
from stratype.generation.sheets import Cell, Row, draw_sheet, thumbnail
from stratype.glyphs.shaping import shape_text
from stratype.lettering.methods import Method
from stratype.lettering.reading import require_reader
from stratype.lettering.settings import Lettering
from stratype.settings import choices
from stratype.studies.estimates import Estimate, GroupMeans, group_means, mean_of, paired_difference, share_of
from stratype.studies.harness import EvalHarness, FilesBySeed, open_pictures
from stratype.studies.plots import bar_chart
from stratype.studies.report import Study, StudyResults
from stratype.studies.spelling import match_texts

BASE = "base"
SPELLING_MEASURES = {"exact": "Exact match", "edit_distance": "Edit distance (less is better)"}
SCENE_MEASURES = {"pixels_kept": "Pixels kept from the base picture", "likeness": "Likeness to the base picture"}
DIVERSITY_MEASURES = {"diversity": "Diversity across seeds"}
MEASURES = [*SPELLING_MEASURES, *SCENE_MEASURES, *DIVERSITY_MEASURES]
KEPT_WITHIN = 26
"""A pixel is kept if no channel moves by more than this, a tenth of its range."""
_SHOWN = 8

Drawn = dict[str, list[FilesBySeed]]
"""For each row, the pictures of each prompt."""
PicturesBySeed = Mapping[int, Image.Image]


class TextStudy(Study[Drawn]):
    """Without `methods`, it runs all that the model can."""

    name = "text"
    title = "Lettering against the base model, with 95% intervals"

    def __init__(
        self, harness: EvalHarness, prompts: Sequence[str], methods: Sequence[str] = (), controlnet: str | None = None
    ) -> None:
        self.harness = harness
        self.prompts = prompts
        self.controlnet = controlnet
        self.texts = [_checked_texts(prompt) for prompt in prompts]

        if not methods:
            has_controlnet = bool(controlnet or harness.spec.profile.edge_controlnet or harness.spec.edge_controlnet)
            methods = [method for method in choices(Method) if method != "edges" or has_controlnet]
        if "edges" in methods:
            edge_controlnet(controlnet, harness.spec)  # Refuses a model that has none.
        self.rows: dict[str, Lettering | None] = {BASE: None}
        for method in methods:
            self.rows[method] = Lettering.from_keywords(method=method)

        on_main(self._load_judges)
        self.inputs = {
            "prompts": prompts,
            "count": harness.protocol.text_count,
            "rows": list(self.rows),
            "controlnet": controlnet and controlnet.rstrip("/").rpartition("/")[2],
            "reader": on_main(lambda: f"rapidocr {version('rapidocr')}"),
        }

    def sample(self) -> Drawn:
        count = self.harness.protocol.text_count
        drawn = {}
        for row, lettering in tqdm(self.rows.items(), "Methods"):
            controlnet = self.controlnet if row == "edges" else None
            drawn[row] = self.harness.draw(self.prompts, count, lettering=lettering, controlnet=controlnet)
        return drawn

    def score(self, samples: Drawn) -> StudyResults:
        by_prompt = {}
        read = {}
        rows = {}
        summary: list[Sequence[object]] = [("row", *MEASURES)]
        sheet_rows = []
        for row in tqdm(self.rows, "Scoring"):
            by_prompt[row], read[row] = self._score_row(row, samples)
            rows[row] = {measure: _estimate(measure, scores) for measure, scores in by_prompt[row].items()}
            summary.append((row, *(rows[row].get(measure, "-") for measure in MEASURES)))
            sheet_rows.append(Row(row, "", self._examples(samples[row], read[row])))

        base = by_prompt.pop(BASE)
        minus_base = {}
        for row, scores in by_prompt.items():
            shared = [measure for measure in scores if measure in base]
            minus_base[row] = {measure: paired_difference(scores[measure], base[measure]) for measure in shared}
        return StudyResults(
            {"rows": rows, "minus_base": minus_base, "read": read},
            summary,
            draw_sheet("The first seed of some prompts", sheet_rows),
            "The base row's pixels_kept and likeness compare its seeds with each other, to show what chance keeps.",
        )

    def plot(self, figure: Figure, results: Mapping[str, Any]) -> None:
        spelling_axes, scene_axes, diversity_axes = figure.subplots(1, 3)
        bar_chart(spelling_axes, results["rows"], SPELLING_MEASURES)
        bar_chart(scene_axes, results["rows"], SCENE_MEASURES)
        bar_chart(diversity_axes, results["rows"], DIVERSITY_MEASURES)
        scene_axes.set_xlabel("base: against its other seeds")

    def _load_judges(self) -> None:
        require_reader()
        self.subject_judge = self.harness.judge("subject")

    def _score_row(self, row: str, drawn: Drawn) -> tuple[dict[str, GroupMeans], list[list[str]]]:
        """Each measure's mean for each prompt, and what was read in each picture of each prompt."""
        scores: dict[str, list[tuple[int, float]]] = {measure: [] for measure in MEASURES}
        read = []
        for index, files in enumerate(tqdm(drawn[row], "Reading", leave=False, unit="prompt")):
            pictures = _by_seed(files)
            prompt_readings = []
            for picture in pictures.values():
                matches = match_texts(self.texts[index], picture)
                distances = [match.distance for match in matches]
                scores["exact"].append((index, max(distances) == 0))
                scores["edit_distance"].append((index, fmean(distances)))
                prompt_readings.append(" / ".join(match.reading for match in matches))
            read.append(prompt_readings)
            for measure, score in self._compare(pictures, _by_seed(drawn[BASE][index]), row):
                scores[measure].append((index, score))

        # With one seed, there is nothing to compare across seeds.
        measured = [measure for measure in MEASURES if scores[measure] or measure in SPELLING_MEASURES]
        return {measure: group_means(scores[measure]) for measure in measured}, read

    def _compare(self, pictures: PicturesBySeed, base: PicturesBySeed, row: str) -> Iterator[tuple[str, float]]:
        """Compare one prompt's pictures with each other, and with the base model's of the same seeds."""
        if not pictures or not base:
            return
        features = self._features(pictures)
        base_features = self._features(base)
        different_seeds = list(combinations(pictures, 2))
        same_seeds = [(seed, seed) for seed in pictures if seed in base]

        for seed, other_seed in different_seeds:
            yield "diversity", 1 - float(features[seed] @ features[other_seed])
        for seed, base_seed in different_seeds if row == BASE else same_seeds:
            change = np.abs(np.asarray(pictures[seed], int) - np.asarray(base[base_seed], int)).max(2)
            yield "pixels_kept", float((change <= KEPT_WITHIN).mean())
            yield "likeness", float(features[seed] @ base_features[base_seed])

    def _features(self, pictures: PicturesBySeed) -> dict[int, Tensor]:
        features = self.subject_judge.pictures(list(pictures.values()))
        return dict(zip(pictures, features, strict=True))

    def _examples(self, files_by_prompt: Sequence[FilesBySeed], read: Sequence[Sequence[str]]) -> list[Cell]:
        stride = math.ceil(len(self.prompts) / _SHOWN)
        cells = []
        for index in range(0, len(self.prompts), stride):
            pictures = open_pictures(files_by_prompt[index])
            if pictures:
                cells.append(Cell(thumbnail(pictures[0]), f"{self.prompts[index]}\nread: {read[index][0]}"))
        return cells


def _checked_texts(prompt: str) -> list[str]:
    """The texts that `generate` letters for a prompt, each as often as it does."""
    texts = list(texts_in(prompt))
    if not texts:
        advice = 'Say that the words are written, as in: a sign that says "OPEN". Quotes alone are not enough.'
        raise StratypeError(f"The prompt {prompt!r} asks for no text. {advice}")
    for text in texts:
        shape_text(text)  # Refuses a character that the font lacks.
    return texts


def _by_seed(files: FilesBySeed) -> PicturesBySeed:
    return dict(zip(files, open_pictures(files), strict=True))


def _estimate(measure: str, scores: GroupMeans) -> Estimate:
    return share_of(scores) if measure == "exact" else mean_of(scores)
