"""P+ section 5 and figure 14: how often does a mix have one concept's shape and the other's look?

The paper shows pictures and gives no number, so both tests are ours. Each asks which of the two subjects' photos a
picture is nearer. For shape, the subject judge compares them in grey. For look, the text judge ranks a list of
colours and textures for each, and the rankings are compared.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import permutations
from typing import Any

import torch
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize
from tqdm import tqdm

from stratype.distributed import on_main
from stratype.errors import StratypeError
from stratype.generation.sheets import Cell, Row, draw_sheet, thumbnail
from stratype.studies.estimates import GroupMeans, group_means, paired_difference, share_of
from stratype.studies.harness import EvalHarness, FilesBySeed, open_pictures
from stratype.studies.plots import bar_chart
from stratype.studies.protocol import fill_slots
from stratype.studies.report import Study, StudyResults
from stratype.studies.subject_photos import Subject

ROWS = ("unmixed", "ti-10x", "xti", "xti-regularised")
"""`unmixed` is the shape's concept alone. It checks the tests: it should have the shape, and not the look."""
MEASURES = {"shape": "The one's shape", "look": "The other's look", "both": "Both"}
_SHOWN = 7

Mixes = dict[tuple[str, str], FilesBySeed]
"""One row's pictures, by the names of the shape's subject and the look's."""


class MixingStudy(Study[dict[str, Mixes]]):
    name = "mixing"
    title = "Mixing two learned concepts (P+ figure 14)"

    def __init__(self, harness: EvalHarness, subjects: Sequence[Subject], shape_layers: str = "shape") -> None:
        if len(subjects) < 2:
            raise StratypeError("Mixing needs two subjects or more, each in a subfolder of its own.")
        self.harness = harness
        self.subjects = subjects
        self.shape_layers = shape_layers
        protocol = harness.protocol
        self.inputs = {
            "prompt": protocol.mixing_prompt,
            "phrase": protocol.mixing_phrase,
            "look_kind": protocol.mixing_look_kind,
            "looks": protocol.mixing_looks,
            "count": protocol.mixing_count,
            "shape_layers": harness.spec.layers.select(shape_layers),
            "learning_steps": protocol.learning_steps,
            "learning_batch_size": protocol.learning_batch_size,
            "subjects": {subject.name: subject.record for subject in subjects},
        }
        on_main(self._load_judges)

    def sample(self) -> dict[str, Mixes]:
        drawn: dict[str, Mixes] = {row: {} for row in ROWS}
        for shape, look in tqdm(list(permutations(self.subjects, 2)), "Pairs"):
            for row in ROWS:
                drawn[row][shape.name, look.name] = self._draw_mix(row, shape, look)
        return drawn

    def score(self, samples: dict[str, Mixes]) -> StudyResults:
        photos = {subject.name: subject.pictures(self.harness.spec.size) for subject in self.subjects}
        shapes = {}
        looks = {}
        for name, pictures in photos.items():
            shapes[name] = normalize(self._shape_features(pictures).mean(0), dim=0)
            looks[name] = normalize(self._look_features(pictures).mean(0), dim=0)

        by_pair = {}
        rows = {}
        summary: list[Sequence[object]] = [("row", *MEASURES)]
        for row, mixes in tqdm(samples.items(), "Scoring"):
            by_pair[row] = self._score_row(mixes, shapes, looks)
            rows[row] = {measure: share_of(scores) for measure, scores in by_pair[row].items()}
            summary.append((row, *rows[row].values()))
        baselines = [row for row in ROWS if row != "xti"]
        xti_minus = {row: paired_difference(by_pair["xti"]["both"], by_pair[row]["both"]) for row in baselines}

        photo_cells = [Cell(pictures[0], name) for name, pictures in photos.items()]
        sheet_rows = [Row("photos", "", photo_cells[:_SHOWN])]
        sheet_rows += [Row(row, "", _examples(mixes)) for row, mixes in samples.items()]
        sheet = draw_sheet("The first seed of some pairs", sheet_rows)
        return StudyResults({"rows": rows, "xti_minus": xti_minus, "by_pair": by_pair}, summary, sheet)

    def plot(self, figure: Figure, results: Mapping[str, Any]) -> None:
        axes = figure.subplots()
        bar_chart(axes, results["rows"], MEASURES)
        axes.set_ylabel("Share of pictures, with 95% interval")

    def _load_judges(self) -> None:
        self.text_judge = self.harness.judge("text")
        self.subject_judge = self.harness.judge("subject")
        self.look_word_features = self.text_judge.texts(self.harness.protocol.mixing_looks)

    def _draw_mix(self, row: str, shape: Subject, look: Subject) -> FilesBySeed:
        harness = self.harness
        protocol = harness.protocol
        shape_prompt = protocol.mixing_prompt.replace("{}", f"<{shape.name}>")
        layers = {}
        if row == "unmixed":
            prompt = shape_prompt
            concepts = [shape.learned(harness, "xti")]
        elif row == "ti-10x":
            phrase = fill_slots(protocol.mixing_phrase, {"shape": f"<{shape.name}>", "look": f"<{look.name}>"})
            prompt = protocol.mixing_prompt.replace("{}", phrase)
            concepts = [shape.learned(harness, row), look.learned(harness, row, protocol.mixing_look_kind)]
        else:
            prompt = protocol.mixing_prompt.replace("{}", f"<{look.name}>")
            layers[self.shape_layers] = [shape_prompt]
            concepts = [shape.learned(harness, row), look.learned(harness, row)]
        [files] = harness.draw([prompt], protocol.mixing_count, layers=layers, concepts=concepts)
        return files

    def _score_row(
        self, mixes: Mixes, shapes: Mapping[str, Tensor], looks: Mapping[str, Tensor]
    ) -> dict[str, GroupMeans]:
        """For each measure, the share of each pair's pictures that pass. `shapes` and `looks` are the subjects'."""
        shares: dict[str, list[tuple[str, Tensor]]] = {measure: [] for measure in MEASURES}
        for (shape, look), files in mixes.items():
            if not files:
                continue
            pictures = open_pictures(files)
            has_shape = self._shape_features(pictures) @ (shapes[shape] - shapes[look]) > 0
            has_look = self._look_features(pictures) @ (looks[look] - looks[shape]) > 0
            verdicts = {"shape": has_shape, "look": has_look, "both": has_shape & has_look}
            for measure, passed in verdicts.items():
                shares[measure].append((f"{shape}, {look}", passed.float().mean()))
        return {measure: group_means(scores) for measure, scores in shares.items()}

    def _shape_features(self, pictures: Sequence[Image.Image]) -> Tensor:
        return self.subject_judge.pictures([picture.convert("L") for picture in pictures])

    def _look_features(self, pictures: Sequence[Image.Image]) -> Tensor:
        similarities = self.text_judge.pictures(pictures) @ self.look_word_features.T
        return normalize(similarities - torch.mean(similarities, 1, keepdim=True))


def _examples(mixes: Mixes) -> list[Cell]:
    stride = math.ceil(len(mixes) / _SHOWN)
    cells = []
    for (shape, look), files in list(mixes.items())[::stride]:
        if files:
            cells.append(Cell(thumbnail(open_pictures(files)[0]), f"shape: {shape}\nlook: {look}"))
    return cells
