"""P+ section 4.4 and figure 11: how like the vocabulary's own vectors are learned ones?"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from torch.nn.functional import normalize
from tqdm import tqdm

from stratype.concepts.concept import Concept, check_fits
from stratype.concepts.density import Density as Kernels
from stratype.concepts.embedding import concept_vectors
from stratype.studies.corpus import Subject
from stratype.studies.estimates import gain, grouped, mean_of
from stratype.studies.harness import EvalHarness
from stratype.studies.plots import GREY
from stratype.studies.report import Findings, Study

ROWS = ("ti", "ti-10x", "xti", "xti-regularised")
_NEAREST, _BINS = 3, 60


class Density(Study):
    """Of `concepts`, and of each of `subjects` as the paper's methods learn it. On SDXL, in the first text encoder."""

    name, title = "density", "Learned vectors among the vocabulary (P+ figure 11)"

    def __init__(self, bench: EvalHarness, concepts: Sequence[Concept], subjects: Sequence[Subject]) -> None:
        self.bench, self.concepts, self.subjects, model = bench, concepts, subjects, bench.spec
        for concept in concepts:
            check_fits(concept, model)
        self.inputs = {
            "bandwidth": "Scott's rule, for each dimension",
            "concepts": [_record(concept) for concept in concepts],
            "subjects": {subject.name: subject.record for subject in subjects},
            "learning_steps": bench.protocol.learning_steps,
            "learning_batch_size": bench.protocol.learning_batch_size,
        }

    def measure(self) -> Findings:
        jobs = [(row, subject) for subject in self.subjects for row in ROWS]
        concepts = [(row, subject.learned(self.bench, row)) for row, subject in tqdm(jobs, "Concepts")]
        concepts += [(_row_name(concept), concept) for concept in self.concepts]
        model = self.bench.model()
        words = model.vocabulary()[0].cpu()
        kernels, directions = Kernels(words), normalize(words)

        vectors = [
            {
                "row": row,
                "concept": concept.name,
                "layer": layer,
                "log_density": kernels.log_density(vector).mean().item(),
                "norm": vector.norm().item(),
                "nearest": [model.token_text(at) for at in (directions @ vector).topk(_NEAREST).indices.tolist()],
            }
            for row, concept in concepts
            for layer, in_layer in zip(
                concept.layers or ["all"], concept_vectors(model, [concept])[concept.name][0].cpu(), strict=True
            )
            for vector in in_layer
        ]
        natural = torch.cat([kernels.log_density(part).mean(1) for part in words.split(4096)])
        counts, edges = np.histogram(natural, _BINS)
        vocabulary = {"log_density": natural.mean().item(), "norm": words.norm(dim=1).mean().item()}
        groups = {
            row: {key: grouped((v["concept"], v[key]) for v in vectors if v["row"] == row) for key in vocabulary}
            for row, _ in concepts
        }
        rows = {row: {key: mean_of(scores) for key, scores in own.items()} for row, own in groups.items()}
        others = [row for row in ROWS if row != "xti" and row in groups]
        summary: list[Sequence[object]] = [("row", "log density", "norm")]
        summary += [(row, *own.values()) for row, own in {"vocabulary": vocabulary, **rows}.items()]
        summary += [
            (f"{v['row']} {v['layer']}", v["log_density"], v["norm"], ", ".join(map(repr, v["nearest"])))
            for v in vectors
            if v["row"] not in ROWS
        ]
        results = {
            "vocabulary": vocabulary | {"counts": counts.tolist(), "edges": edges.tolist()},
            "rows": rows,
            "xti_minus": {row: gain(groups["xti"]["log_density"], groups[row]["log_density"]) for row in others},
            "vectors": vectors,
        }
        return Findings(results, summary)

    def plot(self, figure: Figure, results: Mapping[str, Any]) -> None:
        spread, lengths = figure.subplots(1, 2)
        vocabulary, names = results["vocabulary"], self.bench.spec.layers.names
        tallest = max(vocabulary["counts"])
        spread.stairs(vocabulary["counts"], vocabulary["edges"], fill=True, color=GREY, label="vocabulary")
        lengths.axhline(vocabulary["norm"], color=GREY, linewidth=3)
        for index, row in enumerate(results["rows"], 1):
            own = [vector for vector in results["vectors"] if vector["row"] == row]
            height = tallest * (1 + 0.1 * index)
            spread.plot([v["log_density"] for v in own], [height] * len(own), "|", markersize=11, label=row)
            lengths.plot(names, [np.mean([v["norm"] for v in own if v["layer"] in (at, "all")]) for at in names], ".-")
        spread.set(xlabel="Log density, a dimension", ylabel="Words (a tick above is a learned vector)")
        lengths.set(xlabel="Layer", ylabel="Mean norm", ylim=0)
        lengths.tick_params("x", rotation=90)
        figure.legend(loc="outside right center")


def _row_name(concept: Concept) -> str:
    return f"<{concept.name}>" if concept.strength == 1 else f"<{concept.name}>:{concept.strength:g}"


def _record(concept: Concept) -> dict[str, Any]:
    record: dict[str, Any] = {"name": concept.name, "digest": concept.digest}
    if concept.strength != 1:
        record["strength"] = concept.strength
    return record
