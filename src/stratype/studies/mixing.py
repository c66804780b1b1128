"""P+ section 5 and figure 14: how much of one concept's shape, and of the other's colour and pattern, has a mix?"""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations, permutations
from typing import Any

from matplotlib.figure import Figure
from tqdm import tqdm

from stratype.distributed import on_main
from stratype.errors import StratypeError
from stratype.generation.sheets import Cell, Row, draw_sheet, thumbnail
from stratype.studies.dreambooth import DreamBoothRun
from stratype.studies.estimates import GroupMeans, group_means, mean_of, paired_difference
from stratype.studies.harness import EvalHarness, FilesBySeed, open_pictures
from stratype.studies.mix_scores import CutOutScorer, WholePictureScorer
from stratype.studies.plots import bar_chart
from stratype.studies.protocol import fill_slots
from stratype.studies.report import Study, StudyResults
from stratype.studies.settings import DEFAULT_MIXING_ROWS
from stratype.studies.subject_photos import WHOLE_PICTURES, Subject, segmenter_for

MEASURES = {"shape": "The one's shape", "colour": "The other's colour", "pattern": "The other's pattern"}
_SHOWN = 7

Mixes = dict[tuple[str, str], FilesBySeed]
"""One row's pictures, by the names of the shape's subject and the look's."""


class MixingStudy(Study[dict[str, Mixes]]):
    name = "mixing"
    title = "Mixing two learned concepts (P+ figure 14)"

    def __init__(
        self,
        harness: EvalHarness,
        subjects: Sequence[Subject],
        shape_layers: str = "shape",
        rows: Sequence[str] = DEFAULT_MIXING_ROWS,
    ) -> None:
        if len(subjects) < 2:
            raise StratypeError("Mixing needs two subjects or more, each in a subfolder of its own.")
        self.harness = harness
        self.subjects = subjects
        self.shape_layers = shape_layers
        self.rows = list(dict.fromkeys(rows))
        protocol = harness.protocol
        self.inputs = {
            "prompt": protocol.mixing_prompt,
            "phrase": protocol.mixing_phrase,
            "look_kind": protocol.mixing_look_kind,
            "looks": protocol.mixing_looks,
            "patterns": protocol.mixing_patterns,
            "count": protocol.mixing_count,
            "shape_layers": harness.spec.layers.select(shape_layers),
            "learning_steps": protocol.learning_steps,
            "learning_batch_size": protocol.learning_batch_size,
            "tuning_steps": protocol.tuning_steps,
            "dreambooth": protocol.dreambooth_settings,
            "rows": self.rows,
            "subjects": {subject.name: subject.record for subject in subjects},
            "cut_out": on_main(self._load_judges),
        }

    def sample(self) -> dict[str, Mixes]:
        drawn: dict[str, Mixes] = {row: {} for row in self.rows}
        for pair in tqdm(list(combinations(self.subjects, 2)), "Pairs"):
            dreambooth = DreamBoothRun(self.harness, pair)  # One model serves both orders.
            for shape, look in permutations(pair):
                for row in self.rows:
                    drawn[row][shape.name, look.name] = self._draw_mix(row, shape, look, dreambooth)
        return drawn

    def score(self, samples: dict[str, Mixes]) -> StudyResults:
        by_pair = {}
        rows = {}
        summary: list[Sequence[object]] = [("row", *MEASURES)]
        for row, mixes in tqdm(samples.items(), "Scoring"):
            by_pair[row] = self._score_row(mixes)
            rows[row] = {measure: mean_of(scores) for measure, scores in by_pair[row].items()}
            summary.append((row, *rows[row].values()))

        xti_minus = {}
        for row, baseline in by_pair.items():
            if row != "xti" and "xti" in by_pair:
                xti = by_pair["xti"]
                xti_minus[row] = {measure: paired_difference(xti[measure], baseline[measure]) for measure in MEASURES}

        photo_cells = [Cell(pictures[0], name) for name, pictures in self.photos.items()]
        sheet_rows = [Row("photos", "", photo_cells[:_SHOWN])]
        sheet_rows += [Row(row, "", _examples(mixes)) for row, mixes in samples.items()]
        sheet = draw_sheet("The first seed of some pairs", sheet_rows)
        advice = "The unmixed row is the floor for colour and pattern, and look-alone is the floor for shape."
        if not self.inputs["cut_out"]:
            advice += f" {WHOLE_PICTURES}"
        return StudyResults({"rows": rows, "xti_minus": xti_minus, "by_pair": by_pair}, summary, sheet, advice)

    def plot(self, figure: Figure, results: Mapping[str, Any]) -> None:
        axes = figure.subplots()
        bar_chart(axes, results["rows"], MEASURES)
        axes.set_ylabel("Match with the photos, with 95% interval")

    def _load_judges(self) -> bool:
        """Returns whether subjects will be cut out."""
        self.photos = {subject.name: subject.pictures(self.harness.spec.size) for subject in self.subjects}
        segmenter = segmenter_for(self.harness, self.subjects)
        self.scorer = (
            CutOutScorer(segmenter, self.photos) if segmenter else WholePictureScorer(self.harness, self.photos)
        )
        return segmenter is not None

    def _draw_mix(self, row: str, shape: Subject, look: Subject, dreambooth: DreamBoothRun) -> FilesBySeed:
        harness = self.harness
        protocol = harness.protocol
        shape_prompt = protocol.mixing_prompt.replace("{}", f"<{shape.name}>")
        look_prompt = protocol.mixing_prompt.replace("{}", f"<{look.name}>")
        phrase = fill_slots(protocol.mixing_phrase, {"shape": f"<{shape.name}>", "look": f"<{look.name}>"})
        joint_prompt = protocol.mixing_prompt.replace("{}", phrase)
        if row == "dreambooth":
            [files] = harness.draw([joint_prompt], protocol.mixing_count, fine_tune=dreambooth)
            return files

        layers = {}
        if row == "unmixed":
            prompt = shape_prompt
            concepts = [shape.learned(harness, "xti")]
        elif row == "look-alone":
            prompt = look_prompt
            concepts = [look.learned(harness, "xti")]
        elif row == "ti-10x":
            prompt = joint_prompt
            concepts = [shape.learned(harness, row), look.learned(harness, row, protocol.mixing_look_kind)]
        else:
            prompt = look_prompt
            layers[self.shape_layers] = [shape_prompt]
            concepts = [shape.learned(harness, row), look.learned(harness, row)]
        [files] = harness.draw([prompt], protocol.mixing_count, layers=layers, concepts=concepts)
        return files

    def _score_row(self, mixes: Mixes) -> dict[str, GroupMeans]:
        """For each measure, each pair's mean score."""
        scores: dict[str, list[tuple[str, float]]] = {measure: [] for measure in MEASURES}
        for (shape, look), files in mixes.items():
            for picture in open_pictures(files):
                for measure, score in self.scorer.score(picture, shape, look).items():
                    scores[measure].append((f"{shape}, {look}", score))
        return {measure: group_means(scores[measure]) for measure in MEASURES}


def _examples(mixes: Mixes) -> list[Cell]:
    stride = math.ceil(len(mixes) / _SHOWN)
    cells = []
    for (shape, look), files in list(mixes.items())[::stride]:
        if files:
            cells.append(Cell(thumbnail(open_pictures(files)[0]), f"shape: {shape}\nlook: {look}"))
    return cells
