"""The Learn tab: from photos to a concept, above the library."""

import dataclasses
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import gradio as gr
from markupsafe import Markup

from stratype.errors import StratypeError
from stratype.pixels import open_picture
from stratype.studio import markup
from stratype.studio.buttons import button, button_view
from stratype.studio.fields import Form, read_settings
from stratype.studio.jobs import Job, Owner, Updates
from stratype.studio.learning_examples import learning_examples
from stratype.studio.library import Library
from stratype.studio.loss_chart import loss_chart
from stratype.studio.run_record import RunRecord, RunRequest
from stratype.studio.runs import Runs
from stratype.studio.state import AppState
from stratype.studio.tab import Tab
from stratype.training.settings import TrainingConfig

_MAX_THUMBNAILS = 12
_MAX_PREVIEWS = 5
_NOT_IN_ACCORDION = ("tune", "checkpoint_every")


class LearnTab(Tab):
    title = "Learn"
    tagline = "Teach the model a new word from a few photos. Then write it as <name> in any tab."

    def __init__(self, state: AppState) -> None:
        self._runs = Runs(state, self.spell)
        super().__init__(state)

    def examples(self) -> Mapping[str, Form]:
        return learning_examples(self.state.backbone.spec.profile.words)

    def controls(self) -> None:
        label = "4 to 6 photos, or their folder"
        self.add_field("photos", gr.File(label=label, file_count="multiple", elem_classes="drop"))
        self._thumbnails = self.add_view()
        with gr.Row():
            for name, label in (("name", "Name"), ("like", "A word to start from")):
                self.add_field(name, gr.Textbox("", label=label, placeholder=self.placeholder(name), max_lines=1))
        self.add_actions({"Learn": self._learn}, stop_label="Stop and keep")
        self.add_settings(TrainingConfig, "tune")
        hint = "For A1111, ComfyUI and diffusers. The library can also do this later."
        self.add_field("exports_lora", gr.Checkbox(False, label="Then export as a LoRA", info=hint))
        with gr.Accordion("How to learn", open=False):
            names = [field.name for field in dataclasses.fields(TrainingConfig) if field.name not in _NOT_IN_ACCORDION]
            self.add_settings(TrainingConfig, *names)

    def results(self) -> None:
        self._run = button_view(self._act, elem_id="run")
        self._library = Library(self.state)
        self.views += [self._run, *self._library.views]

    def connect(self) -> None:
        self.on_change(_thumbnails, ["photos"], self._thumbnails)

    def fill_example(self, form: Form) -> Updates:
        folder = Path(tempfile.mkdtemp(dir=self.fields["photos"].GRADIO_CACHE)) / "photos"
        shutil.copytree(form["photos"], folder)
        return self.fill({**form, "photos": sorted(map(str, folder.iterdir()))})

    def spell(self, keyword: str, value: str | None) -> str:
        if keyword == "from_":
            return "the “from” option of the learn command"
        return super().spell(keyword, value)

    def stop(self, request: gr.Request) -> None:
        super().stop(request)
        self._runs.stop()

    def shown(self, page: str | None) -> Updates:
        """The run's progress goes under the buttons, on every page, after what this page's last press has to say."""
        runs = self._runs
        press = self.state.jobs.latest.get(Owner(page, self.title))
        can_stop = runs.is_learning or (press is not None and press.stage is not None)
        statuses = [markup.status(job) for job in (press, runs.job) if job and (job.stage or job.notes)]
        return {
            self._stop_button: gr.update(interactive=can_stop),
            self._status: markup.box("stack", statuses) if statuses else "",
            self._run: self._run_markup(),
            **self._library.shown(page),
        }

    def _learn(self, job: Job, form: Form) -> None:
        self._runs.check_idle()
        name = form["name"].strip().removeprefix("<").removesuffix(">")
        if not form["photos"]:
            raise StratypeError("Drop in some photos first.")
        if not name:
            raise StratypeError("Give the concept a name, to write in prompts.")
        if not form["like"].strip():
            raise StratypeError(f"Give a word to start from, {self.placeholder('like')}.")
        config = read_settings(TrainingConfig, form)
        if form["exports_lora"] and config.method == "ti" and not config.tune:
            raise StratypeError("Plain TI exports exactly, and needs no LoRA. Untick “Then export as a LoRA”.")

        job.begin("Reading the photos")
        photos = self.state.save_uploads(form["photos"])
        settings = dataclasses.asdict(config)
        self._runs.start(
            RunRequest(name, form["like"], photos.name, settings, form["exports_lora"], self.state.model_hash)
        )

    def _act(self, page: str | None, action: str, folder_name: str, _text: str) -> None:
        act = self._runs.resume if action == "continue" else self._runs.discard
        self.state.jobs.run_now(Owner(page, self.title), Job(self.spell), lambda _: act(folder_name))

    def _run_markup(self) -> str:
        runs = self._runs
        parts = [_offer(record, can_continue=not runs.is_learning) for record in runs.unfinished]
        record = runs.latest
        if record is None:
            parts.append(markup.box("caption", "The loss and previews appear here as it learns."))
        else:
            parts += [loss_chart(dict(record.losses)), self._previews(record)]
        if runs.command:
            parts.append(markup.command(runs.command))
        return markup.box("stack", parts)

    def _previews(self, record: RunRecord) -> str:
        """The first, to compare with, and the latest few."""
        previews = sorted(dict(record.previews).items())
        figures = []
        for step, paths in previews[:1] + previews[1:][1 - _MAX_PREVIEWS :]:
            images = [Markup('<img src="{}" alt="">').format(self.state.publish(path)) for path in paths]
            figures.append(markup.box("preview", images, markup.box("caption", f"step {step}")))
        return markup.box("previews", figures)


def add_tab_that_cannot_learn(state: AppState, reason: str) -> list[Library]:
    """The Learn tab without its form. It has the library only if the model reads concepts."""
    with gr.Tab(LearnTab.title, id=LearnTab.title, elem_id="learn", render_children=True):
        gr.HTML(markup.box("note", f"This model cannot learn. {reason}"), js_on_load=None, apply_default_css=False)
        return [Library(state)] if state.backbone.spec.reads_concepts else []


def _offer(record: RunRecord, *, can_continue: bool) -> str:
    name = record.request.name
    text = markup.box("offer-text", f"The run for <{name}> is unfinished, at step {record.step}.")
    question = f"Discard the run for <{name}>? It can then never go on. The library stays as it is."
    buttons = [button("Continue", "continue", record.folder.name)] if can_continue else []
    buttons.append(button("Discard", "discard", record.folder.name, question))
    return markup.box("note warning offer", text, buttons)


def _thumbnails(form: Form) -> str:
    pictures = []
    for path in (form["photos"] or ())[:_MAX_THUMBNAILS]:
        with suppress(StratypeError):  # A caption, or a damaged photo, which learning will name.
            pictures.append(markup.inline_image(open_picture(Path(path))))
    return markup.box("photos", pictures)
