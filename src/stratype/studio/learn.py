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

from stratype.concepts.concept import Concept
from stratype.concepts.export import Tool, export_concept
from stratype.errors import StratypeError
from stratype.generation.previews import draw_previews, preview_due
from stratype.pixels import open_picture
from stratype.settings import choices
from stratype.storage import next_number
from stratype.studio import markup
from stratype.studio.fields import Form, read
from stratype.studio.jobs import Job
from stratype.studio.tab import QUIET, Tab
from stratype.training.loop import Progress, train
from stratype.training.memory import optional_preview
from stratype.training.plan import TrainingPlan
from stratype.training.settings import TrainingConfig

_MOST_THUMBNAILS = 12
_OWN_FORMAT = "stratype"
_CURVE = Markup('<svg viewBox="0 0 760 150"><path d="M60 4V128H752"/><polyline points="{}"/>{}</svg>')
_DOT, _LABEL = Markup('<circle cx="{}" cy="{}" r="3"/>'), Markup('<text x="{}" y="{}">{}</text>')

logger = logging.getLogger(__name__)


class LearnTab(Tab):
    title = "Learn"
    pitch = "Teach the model a new word from a few photos. Then write it as <name> in any tab."

    def controls(self) -> None:
        self.add("photos", gr.File(label="Photos: four to six are enough", file_count="multiple", elem_classes="drop"))
        self._photos = self.view()
        with gr.Row():
            self.add("name", gr.Textbox("", label="Name", placeholder=self.hint("name"), max_lines=1))
            self.add("like", gr.Textbox("", label="A word to start from", placeholder=self.hint("like"), max_lines=1))
        self.actions({"Learn": self._learn}, stop="Stop and keep")
        with gr.Accordion("How to learn", open=False):
            names = [field.name for field in dataclasses.fields(TrainingConfig) if field.name != "checkpoint_every"]
            self.settings(TrainingConfig, *names)

    def results(self) -> None:
        self._curve, self._previews = self.view(_curve({}, 0)), self.view(_previews([]))
        self._command = self.view()
        with gr.Row(elem_classes="export"):
            self._concept = gr.Dropdown([], label="Concept", filterable=False, interactive=True)
            self._tool = gr.Dropdown([_OWN_FORMAT, *choices(Tool)], label="Format", filterable=False)
            self._export = gr.Button("Export", scale=0, min_width=110)
        self._exported = self.view()

    def connect(self) -> None:
        self.follow(_thumbnails, ["photos"], self._photos)
        self.shelf.change(self._concepts, None, self._concept, **QUIET)
        self._export.click(self._run_export, [self._concept, self._tool], self._exported, **QUIET)

    def example(self, form: Form) -> dict[Any, Any]:
        folder = Path(tempfile.mkdtemp(dir=self.fields["photos"].GRADIO_CACHE)) / "photos"
        shutil.copytree(form["photos"], folder)
        return self.fill({**form, "photos": sorted(map(str, folder.iterdir()))})

    def _learn(self, job: Job, form: Form) -> None:
        if not form["photos"]:
            raise StratypeError("Drop in some photos first.")
        workshop, model, learning = self.workshop, self.model, read(TrainingConfig, form)
        folder = workshop.keep(form["photos"])
        plan = TrainingPlan([folder], form["name"].strip(), form["like"], learning, model.spec.profile, model.spec.size)
        latest: Progress | None = None
        losses: dict[int, float] = {}
        previews: list[str] = []

        def show(progress: Progress) -> None:
            nonlocal latest
            latest, job.stage = progress, f"Step {progress.step} of {progress.steps}"
            if progress.probe_loss not in list(losses.values())[-1:]:
                losses[progress.step] = progress.probe_loss
                job.shown[self._curve] = _curve(losses, progress.steps)
            job.advance(progress.step / progress.steps)
            if preview_due(progress.step, progress.steps):
                with optional_preview(progress.step):
                    pictures = [
                        markup.small(picture.image)
                        for picture in draw_previews(model, progress.concept, plan.captions[0][0].source, plan.size)
                    ]
                    previews.append(markup.box("figure", pictures, markup.box("caption", f"step {progress.step}")))
                    job.shown[self._previews] = _previews(previews)

        job.begin("Reading the photos")
        job.shown |= {self._curve: _curve({}, plan.steps), self._previews: _previews([]), self._command: ""}
        try:
            train(model, plan, (), None, show)
        finally:  # A run that is stopped, or fails, keeps its last good step.
            if latest and latest.step:
                self._keep(latest)
                learning = dataclasses.replace(learning, steps=latest.step)
                dtype = str(model.dtype).removeprefix("torch.")
                line = workshop.commands.learn(folder, plan.name, plan.like, learning, dtype)
                job.shown |= {self._command: markup.command(line), self.shelf: markup.shelf(workshop.library.named)}

    def _keep(self, progress: Progress) -> None:
        path = self.workshop.library.add(progress.concept)
        logger.info("Kept <%s> after %d steps, as %s.", progress.concept.name, progress.step, path)

    def _concepts(self) -> Any:
        names = list(self.workshop.library.named)
        return gr.update(choices=names, value=names[-1] if names else None)

    def _run_export(self, name: str | None, tool: Any) -> str:
        def export(job: Job) -> None:
            if not (concept := workshop.library.named.get(name or "")):
                raise StratypeError("There is no concept to export yet. Learn one, or drop its file in at the top.")
            parts.extend(self._files(concept, tool))

        workshop, job, parts = self.workshop, Job(), list[str]()
        job.run(export)
        return markup.box("stack", parts, markup.status(job))

    def _files(self, concept: Concept, tool: Any) -> list[str]:
        """Other tools take the trigger word from the file's name, so the number goes on its folder."""
        workshop, name = self.workshop, f"{concept.name}.safetensors"
        if tool == _OWN_FORMAT:
            return [markup.download(workshop.publish(workshop.library.add(concept)), name)]
        folder = workshop.out / "exports"
        paths = export_concept(concept, tool, folder / f"{next_number(folder):05d}-{tool}" / name)
        links = [markup.download(workshop.publish(path), path.name) for path in paths]
        return [*links, markup.command(workshop.commands.convert(concept, tool, name))]


def _thumbnails(form: Form) -> str:
    pictures = []
    for path in (form["photos"] or ())[:_MOST_THUMBNAILS]:
        with suppress(StratypeError):  # A caption, or a damaged photo, which learning will name.
            pictures.append(markup.small(open_picture(Path(path))))
    return markup.box("photos", pictures)


def _curve(losses: Mapping[int, float], steps: int) -> str:
    """The axis spans only the losses so far, since a whole run may move them by little."""
    low, high = min(losses.values(), default=0), max(losses.values(), default=0)
    heights = {loss: round(12 + 104 * (high - loss) / (high - low or 1)) for loss in losses.values()}
    points = [(round(60 + 692 * step / steps), heights[loss]) for step, loss in losses.items()]
    marks = [_DOT.format(*point) for point in points]
    if losses:
        marks += [_LABEL.format(52, heights[loss] + 4, f"{loss:.4f}") for loss in {low, high}]
        marks.append(_LABEL.format(752, 145, f"step {steps}"))
    drawing = _CURVE.format(" ".join(f"{x},{y}" for x, y in points), Markup().join(marks))
    return markup.box("curve", drawing, markup.box("caption", "How far it still is from your photos: the probe loss"))


def _previews(figures: list[str]) -> str:
    waiting = markup.box("caption", "Previews appear here as it learns.")
    return markup.box("grid sweep", figures) if figures else waiting
