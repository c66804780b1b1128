"""P+ section 5 and figure 14: how often does a mix have one concept's shape and the other's look?

The paper shows pictures and gives no number, so both tests are ours. Each asks which of the two subjects' photos a
picture is nearer: for shape, to the subject judge with the colour taken out; for look, by how the text judge ranks a
list of colours and textures.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import permutations
from typing import Any

import torch
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize
from tqdm import tqdm

from stratype.errors import StratypeError
from stratype.generation.sheets import Cell, Row, draw_sheet, thumbnail
from stratype.studies.corpus import Subject
from stratype.studies.estimates import gain, grouped, share_of
from stratype.studies.harness import EvalHarness
from stratype.studies.plots import bars
from stratype.studies.protocol import fill
from stratype.studies.report import Findings, Study

ROWS = ("unmixed", "ti-10x", "xti", "xti-regularised")
"""`unmixed` is the shape's concept alone. It tests the tests: it should have the shape, and not the look."""
MEASURES = {"shape": "The one's shape", "look": "The other's look", "both": "Both"}
_SHOWN = 7


class Mixing(Study):
    name, title = "mixing", "Mixing two learned concepts (P+ figure 14)"

    def __init__(self, bench: EvalHarness, subjects: Sequence[Subject], shape_layers: str = "shape") -> None:
        if len(subjects) < 2:
            raise StratypeError("Mixing needs two subjects or more, each in a subfolder of its own.")
        self.bench, self.subjects, self.shape_layers, protocol = bench, subjects, shape_layers, bench.protocol
        self.inputs = {
            "prompt": protocol.mixing_prompt,
            "phrase": protocol.mixing_phrase,
            "look_kind": protocol.mixing_look_kind,
            "looks": protocol.mixing_looks,
            "count": protocol.mixing_count,
            "shape_layers": bench.spec.layers.select(shape_layers),
            "learning_steps": protocol.learning_steps,
            "learning_batch_size": protocol.learning_batch_size,
            "subjects": {subject.name: subject.record for subject in subjects},
        }
        self.clip, self.dino = bench.judge("text"), bench.judge("subject")
        self.looks = self.clip.texts(protocol.mixing_looks)

    def measure(self) -> Findings:
        photos = {own.name: own.pictures(self.bench.spec.size) for own in self.subjects}
        shapes = {name: normalize(self._shapes(own).mean(0), dim=0) for name, own in photos.items()}
        looks = {name: normalize(self._looks(own).mean(0), dim=0) for name, own in photos.items()}
        pairs = list(permutations(self.subjects, 2))
        scores: dict[str, dict[str, list[Any]]] = {row: {key: [] for key in MEASURES} for row in ROWS}
        shown = defaultdict(list)
        for index, (shape, look) in enumerate(tqdm(pairs, "Pairs")):
            for row in ROWS:
                if not (pictures := self._mix(row, shape, look)):
                    continue
                has_shape = self._shapes(pictures) @ (shapes[shape.name] - shapes[look.name]) > 0
                has_look = self._looks(pictures) @ (looks[look.name] - looks[shape.name]) > 0
                for key, verdicts in zip(MEASURES, (has_shape, has_look, has_shape & has_look), strict=True):
                    scores[row][key].append((f"{shape.name}, {look.name}", verdicts.float().mean()))
                if index % -(-len(pairs) // _SHOWN) == 0:
                    shown[row].append(Cell(thumbnail(pictures[0]), f"shape: {shape.name}\nlook: {look.name}"))

        groups = {row: {key: grouped(own[key]) for key in MEASURES} for row, own in scores.items()}
        rows = {row: {key: share_of(own[key]) for key in MEASURES} for row, own in groups.items()}
        leads = {row: gain(groups["xti"]["both"], groups[row]["both"]) for row in ROWS if row != "xti"}
        originals = Row("photos", "", [Cell(own[0], name) for name, own in photos.items()][:_SHOWN])
        return Findings(
            {"rows": rows, "xti_minus": leads, "by_pair": groups},
            [("row", *MEASURES), *((row, *own.values()) for row, own in rows.items())],
            draw_sheet("The first seed of some pairs", [originals, *(Row(row, "", shown[row]) for row in ROWS)]),
        )

    def plot(self, figure: Figure, results: Mapping[str, Any]) -> None:
        bars(axes := figure.subplots(), results["rows"], MEASURES)
        axes.set_ylabel("Share of pictures, with 95% interval")

    def _mix(self, row: str, shape: Subject, look: Subject) -> list[Image.Image]:
        bench, protocol = self.bench, self.bench.protocol
        names = {"shape": f"<{shape.name}>", "look": f"<{look.name}>"}
        prompts = {key: [protocol.mixing_prompt.replace("{}", words)] for key, words in names.items()}
        request: dict[str, Any]
        if row == "unmixed":
            request = {"prompts": prompts["shape"], "concepts": [shape.learned(bench, "xti")]}
        elif row == "ti-10x":
            prompt = protocol.mixing_prompt.replace("{}", fill(protocol.mixing_phrase, **names))
            concepts = [shape.learned(bench, row), look.learned(bench, row, protocol.mixing_look_kind)]
            request = {"prompts": [prompt], "concepts": concepts}
        else:
            request = {"prompts": prompts["look"], "layers": {self.shape_layers: prompts["shape"]}}
            request["concepts"] = [shape.learned(bench, row), look.learned(bench, row)]
        return list(bench.draw(count=protocol.mixing_count, **request)[0].values())

    def _shapes(self, pictures: Sequence[Image.Image]) -> Tensor:
        return self.dino.pictures([picture.convert("L") for picture in pictures])

    def _looks(self, pictures: Sequence[Image.Image]) -> Tensor:
        similarities = self.clip.pictures(pictures) @ self.looks.T
        return normalize(similarities - torch.mean(similarities, 1, keepdim=True))
