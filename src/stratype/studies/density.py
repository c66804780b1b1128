"""P+ section 4.4 and figure 11: how much do learned vectors resemble those of the vocabulary?"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypedDict

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor
from torch.nn.functional import normalize
from tqdm import tqdm

from stratype.backends.selection import training_backbone_of
from stratype.concepts.concept import Concept, check_fits
from stratype.concepts.density import Density
from stratype.concepts.embedding import concept_vectors
from stratype.studies.estimates import group_means, mean_of, paired_difference
from stratype.studies.harness import EvalHarness
from stratype.studies.plots import GREY
from stratype.studies.report import Study, StudyResults
from stratype.studies.subject_photos import Subject

ROWS = ("ti", "ti-10x", "xti", "xti-regularised")
_NEAREST_WORDS = 3
_BINS = 60
_WORDS_AT_ONCE = 4096

ConceptsByRow = list[tuple[str, Concept]]
"""Each concept, after the name of its row. A row may have several."""


class VectorRecord(TypedDict):
    row: str
    concept: str
    layer: str
    log_density: float
    norm: float
    nearest: list[str]


class DensityStudy(Study[ConceptsByRow]):
    """Of `concepts`, and of each of `subjects` as the paper's methods learn it. It reads the first text encoder."""

    name = "density"
    title = "Learned vectors among the vocabulary (P+ figure 11)"

    def __init__(self, harness: EvalHarness, concepts: Sequence[Concept], subjects: Sequence[Subject]) -> None:
        self.harness = harness
        self.concepts = concepts
        self.subjects = subjects
        for concept in concepts:
            check_fits(concept, harness.spec)
        self.inputs = {
            "bandwidth": "Scott's rule, for each dimension",
            "concepts": [_concept_record(concept) for concept in concepts],
            "subjects": {subject.name: subject.record for subject in subjects},
            "learning_steps": harness.protocol.learning_steps,
            "learning_batch_size": harness.protocol.learning_batch_size,
        }

    def sample(self) -> ConceptsByRow:
        learned = []
        for subject in tqdm(self.subjects, "Subjects"):
            learned += [(row, subject.learned(self.harness, row)) for row in ROWS]
        given = [(_row_name(concept), concept) for concept in self.concepts]
        return learned + given

    def score(self, samples: ConceptsByRow) -> StudyResults:
        word_vectors = training_backbone_of(self.harness.backbone().pipe).vocabulary()[0].cpu()
        density = Density(word_vectors)
        vectors = list(self._describe_vectors(samples, word_vectors, density))

        word_densities = torch.cat([density.log_density(part).mean(1) for part in word_vectors.split(_WORDS_AT_ONCE)])
        counts, edges = np.histogram(word_densities, _BINS)
        vocabulary = {"log_density": word_densities.mean().item(), "norm": word_vectors.norm(dim=1).mean().item()}

        log_densities = {}
        rows = {}
        for row in dict.fromkeys(row for row, _ in samples):
            in_row = [vector for vector in vectors if vector["row"] == row]
            log_densities[row] = group_means((vector["concept"], vector["log_density"]) for vector in in_row)
            norms = group_means((vector["concept"], vector["norm"]) for vector in in_row)
            rows[row] = {"log_density": mean_of(log_densities[row]), "norm": mean_of(norms)}
        baselines = [row for row in ROWS if row != "xti" and row in rows]

        summary: list[Sequence[object]] = [("row", "log density", "norm"), ("vocabulary", *vocabulary.values())]
        summary += [(row, *estimates.values()) for row, estimates in rows.items()]
        for vector in vectors:
            if vector["row"] not in ROWS:
                nearest = ", ".join(map(repr, vector["nearest"]))
                summary.append((f"{vector['row']} {vector['layer']}", vector["log_density"], vector["norm"], nearest))
        results = {
            "vocabulary": vocabulary | {"counts": counts.tolist(), "edges": edges.tolist()},
            "rows": rows,
            "xti_minus": {row: paired_difference(log_densities["xti"], log_densities[row]) for row in baselines},
            "vectors": vectors,
        }
        return StudyResults(results, summary)

    def plot(self, figure: Figure, results: Mapping[str, Any]) -> None:
        density_axes, norm_axes = figure.subplots(1, 2)
        vocabulary = results["vocabulary"]
        layer_names = self.harness.spec.layers.names
        density_axes.stairs(vocabulary["counts"], vocabulary["edges"], fill=True, color=GREY, label="vocabulary")
        norm_axes.axhline(vocabulary["norm"], color=GREY, linewidth=3)
        for index, row in enumerate(results["rows"], 1):
            in_row = [vector for vector in results["vectors"] if vector["row"] == row]
            log_densities = [vector["log_density"] for vector in in_row]
            height = max(vocabulary["counts"]) * (1 + 0.1 * index)
            density_axes.plot(log_densities, [height] * len(in_row), "|", markersize=11, label=row)
            norm_axes.plot(layer_names, [_mean_norm(in_row, layer) for layer in layer_names], ".-")
        density_axes.set(xlabel="Log density, a dimension", ylabel="Words (a tick above is a learned vector)")
        norm_axes.set(xlabel="Layer", ylabel="Mean norm", ylim=0)
        norm_axes.tick_params("x", rotation=90)
        figure.legend(loc="outside right center")

    def _describe_vectors(
        self, concepts: ConceptsByRow, word_vectors: Tensor, density: Density
    ) -> Iterator[VectorRecord]:
        backbone = self.harness.backbone()
        word_directions = normalize(word_vectors)
        for row, concept in concepts:
            in_first_encoder = concept_vectors(backbone, [concept])[concept.name][0].cpu()
            for layer, layer_vectors in zip(concept.layers or ["all"], in_first_encoder, strict=True):
                for vector in layer_vectors:
                    nearest_tokens = (word_directions @ vector).topk(_NEAREST_WORDS).indices.tolist()
                    yield VectorRecord(
                        row=row,
                        concept=concept.name,
                        layer=layer,
                        log_density=density.log_density(vector).mean().item(),
                        norm=vector.norm().item(),
                        nearest=[backbone.token_text(token) for token in nearest_tokens],
                    )


def _mean_norm(vectors: Sequence[VectorRecord], layer: str) -> float:
    return float(np.mean([vector["norm"] for vector in vectors if vector["layer"] in (layer, "all")]))


def _row_name(concept: Concept) -> str:
    return f"<{concept.name}>" if concept.strength == 1 else f"<{concept.name}>:{concept.strength:g}"


def _concept_record(concept: Concept) -> dict[str, object]:
    record: dict[str, object] = {"name": concept.name, "digest": concept.digest}
    if concept.strength != 1:
        record["strength"] = concept.strength
    return record
