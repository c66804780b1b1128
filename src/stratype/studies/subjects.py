"""P+ section 4.2.2 and figure 8: does a concept look like its photos, and does it still obey a prompt?"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import product
from typing import Any

from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from stratype.concepts.concept import Concept, check_fits
from stratype.distributed import on_main
from stratype.errors import StratypeError, option
from stratype.generation.sheets import Cell, Row, draw_sheet, thumbnail
from stratype.loading.identity import identify
from stratype.loading.loras import Lora
from stratype.loading.pipelines import describe
from stratype.loading.settings import LoadConfig
from stratype.studies.cut_outs import CutOut, cut_out, outline_overlap
from stratype.studies.dreambooth import DreamBoothRun
from stratype.studies.estimates import GroupMeans, group_means, mean_of, paired_difference
from stratype.studies.harness import EvalHarness, FilesBySeed, open_pictures
from stratype.studies.report import Study, StudyResults
from stratype.studies.subject_photos import WHOLE_PICTURES, Subject, segmenter_for

_SHOWN = 8

Drawn = dict[tuple[str, str], list[FilesBySeed]]
"""By the names of a row and a subject, the pictures of each prompt. The reference row draws none."""


@dataclass(frozen=True)
class TunedModel:
    """A model that was fine-tuned on one subject, and the words that call the subject up."""

    loading: LoadConfig
    trigger: str


CustomRow = Mapping[str, Concept | TunedModel]
"""What stands for each subject, by its name, in a row that the user adds."""


@dataclass(frozen=True)
class _View:
    """Some pictures, as the subject judge sees them."""

    features: Tensor
    cut_outs: Sequence[CutOut]
    """Empty if it sees them whole."""


class SubjectsStudy(Study[Drawn]):
    """`rows` are names from `settings.ROWS`. `custom_rows` are further rows, by their labels."""

    name = "subjects"
    title = "Text similarity and subject similarity (P+ figure 8)"

    def __init__(
        self,
        harness: EvalHarness,
        subjects: Sequence[Subject],
        rows: Sequence[str],
        custom_rows: Mapping[str, CustomRow] = {},
    ) -> None:
        self.harness = harness
        self.subjects = subjects
        self.prompts = harness.protocol.subjects_prompts
        self.rows = list(dict.fromkeys([*rows, *custom_rows]))
        self.custom_rows = custom_rows
        for subject in subjects:
            if "reference" in rows and len(subject.photos) < 2:
                advice = f"Choose others with {option('row')}."
                raise StratypeError(f"The reference row compares photos, and {subject.name} has one. {advice}")

        custom_records = {}
        for label, row in custom_rows.items():
            custom_records[label] = {name: self._checked_record(entry) for name, entry in row.items()}
        self.inputs = {
            "prompts": self.prompts,
            "count": harness.protocol.subjects_count,
            "learning_steps": harness.protocol.learning_steps,
            "learning_batch_size": harness.protocol.learning_batch_size,
            "tuning_steps": harness.protocol.tuning_steps,
            "dreambooth": harness.protocol.dreambooth_settings,
            "subjects": {subject.name: subject.record for subject in subjects},
            "rows": self.rows,
            "own": custom_records,
            "cut_out": on_main(self._load_judges),
        }

    def sample(self) -> Drawn:
        drawn = {}
        for subject, row in tqdm(list(product(self.subjects, self.rows)), "Subjects"):
            if row != "reference":
                drawn[row, subject.name] = self._draw(row, subject)
        return drawn

    def score(self, samples: Drawn) -> StudyResults:
        by_group = {}
        rows = {}
        summary: list[Sequence[object]] = []
        sheet_rows = []
        for row in tqdm(self.rows, "Scoring"):
            by_group[row] = self._score_row(row, samples)
            rows[row] = {measure: mean_of(scores) for measure, scores in by_group[row].items()}
            summary.append((row, *rows[row].values()))
            sheet_rows.append(Row(row, "", self._examples(row, samples)))
        measures = list(rows[self.rows[0]])
        summary.insert(0, ("row", *(measure.replace("_", " ") for measure in measures)))

        xti_minus = {}
        for row, baseline in by_group.items():
            if row != "xti" and "xti" in by_group:
                xti = by_group["xti"]
                xti_minus[row] = {measure: paired_difference(xti[measure], baseline[measure]) for measure in measures}
        sheet = draw_sheet("The first seed of some prompts", sheet_rows)
        advice = (
            "Subjects were cut out before they were compared with the photos." if self.segmenter else WHOLE_PICTURES
        )
        return StudyResults({"rows": rows, "xti_minus": xti_minus, "by_group": by_group}, summary, sheet, advice)

    def plot(self, figure: Figure, results: Mapping[str, Any]) -> None:
        panels = {"All rows": self.rows}
        learned_rows = [row for row in self.rows if row not in ("reference", "description")]
        if 1 < len(learned_rows) < len(self.rows):
            panels["The learned rows alone"] = learned_rows

        [all_axes] = figure.subplots(1, len(panels), squeeze=False)
        for axes, (title, rows) in zip(all_axes, panels.items(), strict=True):
            for row in rows:
                x = results["rows"][row]["text_similarity"]
                y = results["rows"][row]["subject_similarity"]
                axes.errorbar(
                    x.mean, y.mean, y.error, x.error, "o", color=f"C{self.rows.index(row)}", capsize=2, label=row
                )
            axes.set(title=title, xlabel="Text similarity", ylabel="Subject similarity")
            axes.locator_params(nbins=5)
        handles, labels = all_axes[0].get_legend_handles_labels()
        figure.legend(handles, labels, loc="outside right center", title="Bars: standard error")

    def _checked_record(self, entry: Concept | TunedModel) -> object:
        """Refuse an entry that could not be drawn later, and return what results.json says of it."""
        if isinstance(entry, Concept):
            check_fits(entry, self.harness.spec)
            return {"concept": entry.digest}
        spec = describe(entry.loading)
        for lora in entry.loading.loras:
            Lora.open(lora).check(spec.family, spec.widths)
        return asdict(identify(entry.loading)) | {"trigger": entry.trigger}

    def _load_judges(self) -> bool:
        """Returns whether subjects will be cut out."""
        self.text_judge = self.harness.judge("text")
        self.subject_judge = self.harness.judge("subject")
        self.prompt_features = {}
        for subject in self.subjects:
            self.prompt_features[subject.name] = self.text_judge.texts(self._prompts_for(subject.description))
        self.segmenter = segmenter_for(self.harness, self.subjects)
        return self.segmenter is not None

    def _prompts_for(self, words: str) -> list[str]:
        return [prompt.replace("{}", words) for prompt in self.prompts]

    def _draw(self, row: str, subject: Subject) -> list[FilesBySeed]:
        count = self.harness.protocol.subjects_count
        if row == "description":
            return self.harness.draw(self._prompts_for(subject.description), count)
        if row == "dreambooth":
            fine_tune = DreamBoothRun(self.harness, [subject])
            return self.harness.draw(self._prompts_for(f"<{subject.name}>"), count, fine_tune=fine_tune)
        entry = self.custom_rows[row][subject.name] if row in self.custom_rows else subject.learned(self.harness, row)
        if isinstance(entry, TunedModel):
            return self.harness.draw(self._prompts_for(entry.trigger), count, entry.loading)
        return self.harness.draw(self._prompts_for(f"<{entry.name}>"), count, concepts=[entry])

    def _pictures(self, row: str, subject: Subject, prompt_index: int, drawn: Drawn) -> list[Image.Image]:
        if row == "reference":
            return subject.pictures(self.harness.spec.size)
        return open_pictures(drawn[row, subject.name][prompt_index])

    def _score_row(self, row: str, drawn: Drawn) -> dict[str, GroupMeans]:
        """The groups are the subjects, or the prompts if there is one subject."""
        scores = defaultdict(list)
        for subject in self.subjects:
            photos = self._view(subject.pictures(self.harness.spec.size))
            for index, prompt in enumerate(self.prompts):
                pictures = self._pictures(row, subject, index, drawn)
                if not pictures:
                    continue
                group = subject.name if len(self.subjects) > 1 else prompt
                to_prompt = self.text_judge.pictures(pictures) @ self.prompt_features[subject.name][index]
                scores["text_similarity"].append((group, float(to_prompt.mean())))
                seen = photos if row == "reference" else self._view(pictures)
                for measure, score in _likeness(seen, photos):
                    scores[measure].append((group, score))
        measures = ["text_similarity", "subject_similarity"]
        if self.segmenter:
            measures.append("outline_overlap")
        return {measure: group_means(scores[measure]) for measure in measures}

    def _view(self, pictures: Sequence[Image.Image]) -> _View:
        if self.segmenter is None:
            return _View(self.subject_judge.pictures(pictures), [])
        cut_outs = cut_out(self.segmenter, pictures)
        return _View(self.subject_judge.pictures([subject.on_grey() for subject in cut_outs]), cut_outs)

    def _examples(self, row: str, drawn: Drawn) -> list[Cell]:
        """Each subject starts at another prompt, so that the sheet shows a spread of both."""
        per_subject = min(max(_SHOWN // len(self.subjects), 1), len(self.prompts))
        cells = []
        for subject_index, subject in enumerate(self.subjects):
            captions = self._prompts_for(subject.description if row == "description" else f"<{subject.name}>")
            for offset in range(per_subject):
                index = (3 * subject_index + offset) % len(self.prompts)
                pictures = self._pictures(row, subject, index, drawn)
                if pictures:
                    cells.append(Cell(thumbnail(pictures[0]), subject.name if row == "reference" else captions[index]))
        return cells[:_SHOWN]


def _likeness(pictures: _View, photos: _View) -> Iterator[tuple[str, float]]:
    """Each picture's scores, with their measures. A photo is never compared with itself."""
    for index, features in enumerate(pictures.features):
        others = list(range(len(photos.features)))
        if pictures is photos:
            others.remove(index)
        yield "subject_similarity", float((photos.features[others] @ features).mean())
        if pictures.cut_outs:
            originals = [photos.cut_outs[other] for other in others]
            yield "outline_overlap", outline_overlap(pictures.cut_outs[index], originals)
