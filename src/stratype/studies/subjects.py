"""P+ section 4.2.2 and figure 8: does a concept look like its photos, and does it still obey a prompt?"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from matplotlib.figure import Figure
from PIL import Image
from tqdm import tqdm

from stratype.concepts.concept import Concept, check_fits
from stratype.errors import StratypeError
from stratype.generation.sheets import Cell, Row, draw_sheet, thumbnail
from stratype.loading.identity import identify
from stratype.loading.loras import Lora
from stratype.loading.pipelines import describe
from stratype.loading.settings import LoadConfig
from stratype.studies.corpus import Subject
from stratype.studies.estimates import gain, grouped, mean_of
from stratype.studies.harness import EvalHarness
from stratype.studies.report import Findings, Study

MEASURES = ("text_similarity", "subject_similarity")
_SHOWN = 8

Pictures = list[dict[int, Image.Image]]


@dataclass(frozen=True)
class Tuned:
    """A model that was fine-tuned on one subject, and the words that call it up."""

    loading: LoadConfig
    trigger: str


class Subjects(Study):
    """`rows` are from `ROWS`. `own` are further rows by label, each with a concept or a model for every subject."""

    name, title = "subjects", "Text similarity and subject similarity (P+ figure 8)"

    def __init__(
        self,
        bench: EvalHarness,
        subjects: Sequence[Subject],
        rows: Sequence[str],
        own: Mapping[str, Mapping[str, Concept | Tuned]] = {},
    ) -> None:
        self.bench, self.subjects, self.prompts = bench, subjects, bench.protocol.subjects_prompts
        if "reference" in rows and (lone := [subject.name for subject in subjects if len(subject.photos) < 2]):
            raise StratypeError(f"The reference row compares photos, and {lone[0]} has one. Choose others with --row.")
        self.rows: dict[str, Callable[[Subject], Pictures]] = {row: partial(self._standard, row) for row in rows}
        self.rows |= {label: partial(self._own, entries) for label, entries in own.items()}
        self.inputs = {
            "prompts": self.prompts,
            "count": bench.protocol.subjects_count,
            "learning_steps": bench.protocol.learning_steps,
            "learning_batch_size": bench.protocol.learning_batch_size,
            "subjects": {subject.name: subject.record for subject in subjects},
            "rows": list(self.rows),
            "own": {label: {name: self._vet(entry) for name, entry in row.items()} for label, row in own.items()},
        }
        self.clip, self.dino = bench.judge("text"), bench.judge("subject")

    def measure(self) -> Findings:
        scores: dict[str, dict[str, list[Any]]] = {row: {key: [] for key in MEASURES} for row in self.rows}
        shown: dict[str, list[Cell]] = {row: [] for row in self.rows}
        for subject, row in tqdm([(subject, row) for subject in self.subjects for row in self.rows], "Subjects"):
            photos = self.dino.pictures(subject.pictures(self.bench.spec.size))
            texts = self.clip.texts([prompt.replace("{}", subject.description) for prompt in self.prompts])
            drawn = self.rows[row](subject)
            for prompt, text, by_seed in zip(self.prompts, texts, drawn, strict=True):
                if not (pictures := list(by_seed.values())):
                    continue
                likeness = self.dino.pictures(pictures) @ photos.T
                if row == "reference":  # No photo is compared with itself.
                    likeness = (likeness.sum() - likeness.trace()) / (likeness.numel() - len(photos))
                group = subject.name if len(self.subjects) > 1 else prompt
                scores[row]["text_similarity"].append((group, (self.clip.pictures(pictures) @ text).mean()))
                scores[row]["subject_similarity"].append((group, likeness.mean()))
            shown[row] += self._examples(subject, drawn, row)

        groups = {row: {key: grouped(own[key]) for key in MEASURES} for row, own in scores.items()}
        rows = {row: {key: mean_of(own[key]) for key in MEASURES} for row, own in groups.items()}
        others = [row for row in groups if row != "xti" and "xti" in groups]
        leads = {row: {key: gain(groups["xti"][key], groups[row][key]) for key in MEASURES} for row in others}
        return Findings(
            {"rows": rows, "xti_minus": leads, "by_group": groups},
            [("row", "text similarity", "subject similarity"), *((row, *own.values()) for row, own in rows.items())],
            draw_sheet("The first seed of some prompts", [Row(row, "", own[:_SHOWN]) for row, own in shown.items()]),
        )

    def plot(self, figure: Figure, results: Mapping[str, Any]) -> None:
        rows = results["rows"]
        learned = [row for row in rows if row not in ("reference", "description")]
        panels = {"All rows": list(rows)} | (
            {"The learned rows alone": learned} if 1 < len(learned) < len(rows) else {}
        )
        for axes, (title, shown) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
            for row in shown:
                (x, y), colour = (rows[row][key] for key in MEASURES), f"C{list(rows).index(row)}"
                axes.errorbar(x.mean, y.mean, y.error, x.error, "o", color=colour, capsize=2, label=row)
            axes.set(title=title, xlabel="Text similarity", ylabel="Subject similarity")
            axes.locator_params(nbins=5)
        figure.legend(
            *figure.axes[0].get_legend_handles_labels(), loc="outside right center", title="Bars: standard error"
        )

    def _standard(self, row: str, subject: Subject) -> Pictures:
        if row == "reference":
            return [dict(enumerate(subject.pictures(self.bench.spec.size)))] * len(self.prompts)
        return self._draw(subject.description if row == "description" else subject.learned(self.bench, row))

    def _own(self, entries: Mapping[str, Concept | Tuned], subject: Subject) -> Pictures:
        entry = entries[subject.name]
        return self._draw(entry.trigger, entry.loading) if isinstance(entry, Tuned) else self._draw(entry)

    def _draw(self, subject: Concept | str, loading: LoadConfig | None = None) -> Pictures:
        words, concepts = (subject, []) if isinstance(subject, str) else (f"<{subject.name}>", [subject])
        prompts = [prompt.replace("{}", words) for prompt in self.prompts]
        return self.bench.draw(prompts, self.bench.protocol.subjects_count, loading, concepts=concepts)

    def _examples(self, subject: Subject, drawn: Pictures, row: str) -> list[Cell]:
        """Each subject starts at another prompt, so that the sheet shows a spread of both."""
        each, start = max(_SHOWN // len(self.subjects), 1), 3 * self.subjects.index(subject)
        picked = dict.fromkeys((start + index) % len(drawn) for index in range(each))
        words = subject.description if row == "description" else f"<{subject.name}>"
        captions = [subject.name if row == "reference" else own.replace("{}", words) for own in self.prompts]
        return [Cell(thumbnail(drawn[at][min(drawn[at])]), captions[at]) for at in picked if drawn[at]]

    def _vet(self, entry: Concept | Tuned) -> object:
        """Refuse what could not be drawn later, and give its record."""
        if isinstance(entry, Tuned):
            model = describe(entry.loading)
            for lora in entry.loading.loras:
                Lora.open(lora).check(model.family, model.widths)
            return asdict(identify(entry.loading)) | {"trigger": entry.trigger}
        model = self.bench.spec
        check_fits(entry, model)
        return {"concept": entry.digest}
