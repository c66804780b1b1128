"""The Learn tab: from photos to a concept, and from a concept to other tools' files."""

import dataclasses
import logging
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import gradio as gr
from markupsafe import Markup

from stratype.api.exporting import export_concept
from stratype.backends.selection import training_backbone_of
from stratype.concepts.concept import Concept
from stratype.concepts.export import Tool
from stratype.errors import StratypeError
from stratype.generation.previews import draw_previews, preview_due
from stratype.pixels import open_picture
from stratype.settings import choices
from stratype.storage import next_number
from stratype.studio import markup
from stratype.studio.fields import Form, read_settings
from stratype.studio.jobs import Job, Updates
from stratype.studio.tab import EVENT_OPTIONS, Tab
from stratype.training.loop import Progress, train
from stratype.training.memory import optional_preview
from stratype.training.plan import TrainingPlan
from stratype.training.settings import TrainingConfig

_MAX_THUMBNAILS = 12
_NATIVE_FORMAT = "stratype"
_CURVE = Markup('<svg viewBox="0 0 760 150"><path d="M60 4V128H752"/><polyline points="{}"/>{}</svg>')
_DOT = Markup('<circle cx="{}" cy="{}" r="3"/>')
_LABEL = Markup('<text x="{}" y="{}">{}</text>')

logger = logging.getLogger(__name__)


class LearnTab(Tab):
    title = "Learn"
    tagline = "Teach the model a new word from a few photos. Then write it as <name> in any tab."

    def controls(self) -> None:
        label = "Photos: four to six are enough"
        self.add_field("photos", gr.File(label=label, file_count="multiple", elem_classes="drop"))
        self._thumbnails = self.add_view()
        with gr.Row():
            for name, label in (("name", "Name"), ("like", "A word to start from")):
                self.add_field(name, gr.Textbox("", label=label, placeholder=self.placeholder(name), max_lines=1))
        self.add_actions({"Learn": self._learn}, stop_label="Stop and keep")
        with gr.Accordion("How to learn", open=False):
            names = [field.name for field in dataclasses.fields(TrainingConfig) if field.name != "checkpoint_every"]
            self.add_settings(TrainingConfig, *names)

    def results(self) -> None:
        self._curve = self.add_view(_curve({}, 0))
        self._previews = self.add_view(_previews([]))
        self._command = self.add_view()
        with gr.Row(elem_classes="export"):
            self._concept = gr.Dropdown([], label="Concept", filterable=False, interactive=True)
            self._tool = gr.Dropdown([_NATIVE_FORMAT, *choices(Tool)], label="Format", filterable=False)
            self._export = gr.Button("Export", scale=0, min_width=110)
        self._exported = self.add_view()

    def connect(self) -> None:
        self.on_change(_thumbnails, ["photos"], self._thumbnails)
        self._export.click(self._run_export, [self._concept, self._tool], self._exported, **EVENT_OPTIONS)

    def fill_example(self, form: Form) -> Updates:
        folder = Path(tempfile.mkdtemp(dir=self.fields["photos"].GRADIO_CACHE)) / "photos"
        shutil.copytree(form["photos"], folder)
        return self.fill({**form, "photos": sorted(map(str, folder.iterdir()))})

    def _learn(self, job: Job, form: Form) -> None:
        if not form["photos"]:
            raise StratypeError("Drop in some photos first.")
        config = read_settings(TrainingConfig, form)
        folder = self.state.save_uploads(form["photos"])
        plan = TrainingPlan([folder], form["name"].strip(), form["like"], config, self.spec)
        latest: Progress | None = None
        losses: dict[int, float] = {}
        previews: list[str] = []

        def show(progress: Progress) -> None:
            nonlocal latest
            if latest is None or progress.probe_loss != latest.probe_loss:  # It is not measured at every step.
                losses[progress.step] = progress.probe_loss
                job.updates[self._curve] = _curve(losses, progress.steps)
            latest = progress
            job.stage = f"Step {progress.step} of {progress.steps}"
            job.advance(progress.step / progress.steps)
            if preview_due(progress.step, progress.steps):
                with optional_preview(progress.step):
                    previews.append(self._preview(plan, progress))
                    job.updates[self._previews] = _previews(previews)

        job.begin("Reading the photos")
        job.updates |= {self._curve: _curve({}, plan.steps), self._previews: _previews([]), self._command: ""}
        try:
            train(training_backbone_of(self.state.backbone.pipe), plan, on_progress=show)
        finally:  # A run that is stopped, or fails, keeps its last good step.
            if latest and latest.step > 0:
                self._keep(job, folder, plan, latest)

    def _preview(self, plan: TrainingPlan, progress: Progress) -> str:
        caption = plan.captions[0][0].source
        pictures = draw_previews(self.state.backbone, progress.concept, caption, plan.size)
        images = [markup.inline_image(picture.image) for picture in pictures]
        return markup.box("figure", images, markup.box("caption", f"step {progress.step}"))

    def _keep(self, job: Job, photos: Path, plan: TrainingPlan, progress: Progress) -> None:
        """Store the concept, and show the command that learns it as far as this step."""
        state = self.state
        path = state.concepts.add(progress.concept).path
        logger.info("Kept <%s> after %d steps, as %s.", progress.concept.name, progress.step, path)
        config = dataclasses.replace(plan.config, steps=progress.step)
        dtype = str(state.backbone.dtype).removeprefix("torch.")
        command = state.commands.learn(photos, plan.name, plan.like, config, dtype)
        job.updates[self._command] = markup.command(command)

    def _concept_choices(self) -> Any:
        names = list(self.state.concepts.by_name)
        return gr.update(choices=names, value=names[-1] if names else None)

    def _run_export(self, name: str | None, tool: Any) -> str:
        links: list[str] = []

        def export(_: Job) -> None:
            concept = self.state.concepts.by_name.get(name or "")
            if concept is None:
                raise StratypeError("There is no concept to export yet. Learn one, or drop its file in at the top.")
            links.extend(self._export_links(concept, tool))

        job = Job(self.spell)
        job.run(export)
        return markup.box("stack", links, markup.status(job))

    def _export_links(self, concept: Concept, tool: Any) -> list[str]:
        """Other tools take the trigger word from the file's name, so the number goes on its folder."""
        state = self.state
        file_name = f"{concept.name}.safetensors"
        if tool == _NATIVE_FORMAT:
            path = state.concepts.add(concept).path
            return [markup.download(state.publish(path), file_name)]
        exports = state.out / "exports"
        folder = exports / f"{next_number(exports):05d}-{tool}"
        links: list[str] = []
        if tool == "lora":
            for path in export_concept(concept, tool, folder, pipe=state.backbone.pipe):
                links.append(markup.box("caption", f"For the {path.parent.name} folder"))
                links.append(markup.download(state.publish(path), path.name))
        else:
            for path in export_concept(concept, tool, folder / file_name):
                links.append(markup.download(state.publish(path), path.name))
        return [*links, markup.command(state.commands.convert(concept, tool, file_name))]


def _thumbnails(form: Form) -> str:
    pictures = []
    for path in (form["photos"] or ())[:_MAX_THUMBNAILS]:
        with suppress(StratypeError):  # A caption, or a damaged photo, which learning will name.
            pictures.append(markup.inline_image(open_picture(Path(path))))
    return markup.box("photos", pictures)


def _curve(losses: Mapping[int, float], steps: int) -> str:
    """The axis spans only the losses so far, since a whole run may move them by little."""
    lowest = min(losses.values(), default=0)
    highest = max(losses.values(), default=0)

    def y_of(loss: float) -> int:
        return round(12 + 104 * (highest - loss) / (highest - lowest or 1))

    points = []
    marks = []
    for step, loss in losses.items():
        x = round(60 + 692 * step / steps)
        points.append(f"{x},{y_of(loss)}")
        marks.append(_DOT.format(x, y_of(loss)))
    if losses:
        marks += [_LABEL.format(52, y_of(loss) + 4, f"{loss:.4f}") for loss in {lowest, highest}]
        marks.append(_LABEL.format(752, 145, f"step {steps}"))
    drawing = _CURVE.format(" ".join(points), Markup().join(marks))
    return markup.box("curve", drawing, markup.box("caption", "How far it still is from your photos: the probe loss"))


def _previews(figures: list[str]) -> str:
    waiting = markup.box("caption", "Previews appear here as it learns.")
    return markup.box("grid sweep", figures) if figures else waiting
