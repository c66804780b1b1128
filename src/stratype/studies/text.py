"""TextIT's claims: lettering spells better than the base model, keeps its scene, and stays as varied across seeds."""

from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from itertools import combinations
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from tqdm import tqdm

from stratype.errors import StratypeError
from stratype.generation.sheets import Cell, Row, draw_sheet, thumbnail
from stratype.glyphs.shaping import shape_text
from stratype.lettering.reading import require_reader
from stratype.lettering.settings import Lettering, Method
from stratype.prompts.finding.texts import find_texts
from stratype.settings import choices
from stratype.studies.estimates import gain, grouped, mean_of, share_of
from stratype.studies.harness import EvalHarness
from stratype.studies.plots import bars
from stratype.studies.report import Findings, Study
from stratype.studies.spelling import nearest, readings

BASE = "base"
PANELS = (
    {"exact": "Exact match", "edit_distance": "Edit distance (less is better)"},
    {"pixels_kept": "Pixels kept from the base picture", "likeness": "Likeness to the base picture"},
    {"diversity": "Diversity across seeds"},
)
MEASURES = [key for panel in PANELS for key in panel]
KEPT_WITHIN = 26
"""A pixel is kept if no channel moves by more than this, a tenth of its range."""
_SHOWN = 8

Pictures = Mapping[int, Image.Image]


class Text(Study):
    """No `methods` means all that the model can run."""

    name, title = "text", "Lettering against the base model, with 95% intervals"

    def __init__(
        self, bench: EvalHarness, prompts: Sequence[str], methods: Sequence[Any] = (), controlnet: str | None = None
    ) -> None:
        require_reader()
        self.bench, self.prompts, self.controlnet, model = bench, prompts, controlnet, bench.spec
        self.texts = [list(dict.fromkeys(found.text for found in find_texts(prompt))) for prompt in prompts]
        for prompt, texts in zip(prompts, self.texts, strict=True):
            if not texts:
                raise StratypeError(f"The prompt {prompt!r} asks for no text. Put the words to letter in quotes.")
            for text in texts:
                shape_text(text)  # Refuses a character that the font lacks.
        has_edges = bool(controlnet or (model.edge_controlnet))
        if "edges" in methods and not has_edges:
            raise StratypeError("We know of no edge ControlNet for this model. Name one with --controlnet.")
        methods = methods or [method for method in choices(Method) if method != "edges" or has_edges]
        self.rows = {BASE: None} | {method: Lettering(method=method) for method in methods}
        self.inputs = {
            "prompts": prompts,
            "count": bench.protocol.text_count,
            "rows": list(self.rows),
            "controlnet": controlnet and controlnet.rstrip("/").rpartition("/")[2],
            "reader": f"rapidocr {version('rapidocr')}",
        }
        self.dino = bench.judge("subject")

    def measure(self) -> Findings:
        read: dict[str, list[list[str]]] = {row: [] for row in self.rows}
        groups, shown, base = {}, [], self._draw(BASE)
        for row in tqdm(self.rows, "Methods"):
            drawn, scores = self._draw(row), list[tuple[str, int, float]]()
            for at, pictures in enumerate(tqdm(drawn, "Reading", leave=False, unit="prompt")):
                found = [[nearest(text, seen) for text in self.texts[at]] for seen in map(readings, pictures.values())]
                scores += [("exact", at, not any(distance for distance, _ in own)) for own in found]
                scores += [("edit_distance", at, fmean(distance for distance, _ in own)) for own in found]
                scores += [(key, at, score) for key, score in self._compare(pictures, base[at], row)]
                read[row].append([" / ".join(words for _, words in own) for own in found])
            every = {key: grouped((at, score) for own, at, score in scores if own == key) for key in MEASURES}
            groups[row] = {key: own for key, own in every.items() if own or key in PANELS[0]}
            picked = [at for at in range(0, len(drawn), -(-len(drawn) // _SHOWN)) if drawn[at]]
            captions = {at: f"{self.prompts[at]}\nread: {read[row][at][0]}" for at in picked}
            shown.append(Row(row, "", [Cell(thumbnail(drawn[at][min(drawn[at])]), captions[at]) for at in picked]))

        rows = {
            row: {key: (share_of if key == "exact" else mean_of)(scores) for key, scores in own.items()}
            for row, own in groups.items()
        }
        leads = {
            row: {key: gain(scores, groups[BASE][key]) for key, scores in own.items() if key in groups[BASE]}
            for row, own in groups.items()
            if row != BASE
        }
        return Findings(
            {"rows": rows, "minus_base": leads, "read": read},
            [("row", *MEASURES), *((row, *(own.get(key, "-") for key in MEASURES)) for row, own in rows.items())],
            draw_sheet("The first seed of some prompts", shown),
            "The base row's pixels_kept and likeness are between its own seeds: what chance keeps.",
        )

    def plot(self, figure: Figure, results: Mapping[str, Any]) -> None:
        for axes, measures in zip(figure.subplots(1, len(PANELS)), PANELS, strict=True):
            bars(axes, results["rows"], measures)
        figure.axes[1].set_xlabel("base: against its other seeds")

    def _draw(self, row: str) -> Sequence[Pictures]:
        controlnet = self.controlnet if row == "edges" else None
        count = self.bench.protocol.text_count
        return self.bench.draw(self.prompts, count, lettering=self.rows[row], controlnet=controlnet)

    def _compare(self, pictures: Pictures, base: Pictures, row: str) -> Iterator[tuple[str, float]]:
        """One prompt's pictures with each other, and with the base model's of the same seeds."""
        if not (pictures and base):
            return
        seen, before = (dict(zip(own, self.dino.pictures(list(own.values())), strict=True)) for own in (pictures, base))
        others = list(combinations(pictures, 2))
        for first, second in others:
            yield "diversity", 1 - float(seen[first] @ seen[second])
        for first, second in others if row == BASE else [(seed, seed) for seed in pictures if seed in base]:
            change = np.abs(np.asarray(pictures[first], int) - np.asarray(base[second], int)).max(2)
            yield "pixels_kept", float((change <= KEPT_WITHIN).mean())
            yield "likeness", float(seen[first] @ before[second])
