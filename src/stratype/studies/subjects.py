"""P+ section 4.2.2 and figure 8: does a concept look like its photos, and does it still obey a prompt?"""

from collections.abc import Mapping, Sequence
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
from stratype.studies.estimates import GroupMeans, group_means, mean_of, paired_difference
from stratype.studies.harness import EvalHarness, FilesBySeed, open_pictures
from stratype.studies.report import Study, StudyResults
from stratype.studies.subject_photos import Subject

MEASURES = ("text_similarity", "subject_similarity")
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
            "subjects": {subject.name: subject.record for subject in subjects},
            "rows": self.rows,
            "own": custom_records,
        }
        on_main(self._load_judges)

    def sample(self) -> Drawn:
        drawn = {}
        for subject, row in tqdm(list(product(self.subjects, self.rows)), "Subjects"):
            if row != "reference":
                drawn[row, subject.name] = self._draw(row, subject)
        return drawn

    def score(self, samples: Drawn) -> StudyResults:
        by_group = {}
        rows = {}
        summary: list[Sequence[object]] = [("row", "text similarity", "subject similarity")]
        sheet_rows = []
        for row in tqdm(self.rows, "Scoring"):
            by_group[row] = self._score_row(row, samples)
            rows[row] = {measure: mean_of(scores) for measure, scores in by_group[row].items()}
            summary.append((row, *rows[row].values()))
            sheet_rows.append(Row(row, "", self._examples(row, samples)))

        xti_minus = {}
        for row, baseline in by_group.items():
            if row != "xti" and "xti" in by_group:
                xti = by_group["xti"]
                xti_minus[row] = {measure: paired_difference(xti[measure], baseline[measure]) for measure in MEASURES}
        sheet = draw_sheet("The first seed of some prompts", sheet_rows)
        return StudyResults({"rows": rows, "xti_minus": xti_minus, "by_group": by_group}, summary, sheet)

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

    def _load_judges(self) -> None:
        self.text_judge = self.harness.judge("text")
        self.subject_judge = self.harness.judge("subject")
        self.prompt_features = {}
        for subject in self.subjects:
            self.prompt_features[subject.name] = self.text_judge.texts(self._prompts_for(subject.description))

    def _prompts_for(self, words: str) -> list[str]:
        return [prompt.replace("{}", words) for prompt in self.prompts]

    def _draw(self, row: str, subject: Subject) -> list[FilesBySeed]:
        count = self.harness.protocol.subjects_count
        if row == "description":
            return self.harness.draw(self._prompts_for(subject.description), count)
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
        text_scores = []
        subject_scores = []
        for subject in self.subjects:
            photo_features = self.subject_judge.pictures(subject.pictures(self.harness.spec.size))
            for index, prompt in enumerate(self.prompts):
                pictures = self._pictures(row, subject, index, drawn)
                if not pictures:
                    continue
                group = subject.name if len(self.subjects) > 1 else prompt
                to_prompt = self.text_judge.pictures(pictures) @ self.prompt_features[subject.name][index]
                text_scores.append((group, to_prompt.mean()))
                to_photos = self.subject_judge.pictures(pictures) @ photo_features.T
                subject_scores.append(
                    (group, _off_diagonal_mean(to_photos) if row == "reference" else to_photos.mean())
                )
        return {"text_similarity": group_means(text_scores), "subject_similarity": group_means(subject_scores)}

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


def _off_diagonal_mean(similarities: Tensor) -> Tensor:
    """Leaves out each photo's similarity to itself."""
    return (similarities.sum() - similarities.trace()) / (similarities.numel() - len(similarities))
