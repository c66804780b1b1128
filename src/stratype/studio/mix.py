"""The Mix tab: one subject's shape with another's look."""

import gradio as gr

from stratype.errors import StratypeError
from stratype.generation.mixing import Mix, Subject, shape_ranges
from stratype.studio import markup
from stratype.studio.fields import Form
from stratype.studio.jobs import Job
from stratype.studio.tab import Tab, reseeded
from stratype.studio.unet import draw_unet

_TITLES = ("The shape alone", "The mix", "The look alone")


class MixTab(Tab):
    title = "Mix"
    pitch = "Draw one subject's shape with another's look. Each can be a concept or a few words."

    def controls(self) -> None:
        self._ranges = shape_ranges(self.model.spec)
        for side, colour in (("shape", 1), ("look", 2)):
            with gr.Row(elem_classes=["inked", f"ink{colour}"]):
                label, hint = f"The {side} of", "Words, or a <concept>"
                self.add(side, gr.Textbox("", label=label, placeholder=hint, max_lines=1))
        hint = "Optional. `{}` is where the subject goes."
        self.add("prompt", gr.Textbox("", label="Scene", info=hint, placeholder=self.hint("prompt")))
        usual = 1 + [*map(self.model.spec.layers.select, self._ranges)].index(self.model.spec.layers.groups["shape"])
        hint = "How far the shape spreads from the middle layers outwards."
        self.add("reach", gr.Slider(1, len(self._ranges), usual, step=1, precision=0, label="Range", info=hint))
        self.actions({"Mix": self._mix, "Sweep": self._sweep, "New seed": reseeded(self._mix)})
        self.sampling_settings()

    def results(self) -> None:
        self._unet = self.view(self._drawing({"reach": self.fields["reach"].value}))
        self._pictures = self.view(markup.box("grid", (markup.figure(None, title) for title in _TITLES)))

    def connect(self) -> None:
        self.follow(self._drawing, ["reach"], self._unet)

    def _drawing(self, form: Form) -> str:
        selector = self._selector(form)
        legend = markup.chip("shape", 1), markup.chip("look", 2), self._count(selector)
        return draw_unet(self.model, {2: "all", 1: selector}, *legend)

    def _mix(self, job: Job, form: Form) -> None:
        mixed, sampling, selector = self._read(form), self.sampling(job, form), self._selector(form)
        shape, look = markup.chip(form["shape"], 1), markup.chip(form["look"], 2)
        captions: list[list[str]] = [[shape], [shape, look, f"seed {sampling.seed}"], [look]]
        figures = []
        for title, layers, caption in zip(_TITLES, ("all", selector, None), captions, strict=True):
            _, [address] = self.draw(job, f"Drawing {title.lower()}", mixed.request(layers, sampling))
            figures.append(markup.figure(address, title, *caption))
        line = self.workshop.commands.mix(mixed, selector, sampling)
        job.shown[self._pictures] = markup.box("grid", figures) + markup.command(line)

    def _sweep(self, job: Job, form: Form) -> None:
        mixed, sampling, figures = self._read(form), self.sampling(job, form), []
        line = markup.command(self.workshop.commands.mix(mixed, None, sampling))
        for reach, selector in enumerate([None, *self._ranges]):
            stage = f"Drawing {reach + 1} of {len(self._ranges) + 1}"
            _, [address] = self.draw(job, stage, mixed.request(selector, sampling))
            labels = (f"Range {reach}", self._count(selector)) if selector else (_TITLES[-1], "")
            figures.append(markup.figure(address, *labels))
            job.shown[self._pictures] = markup.box("grid sweep", figures) + line

    def _read(self, form: Form) -> Mix:
        return Mix(self._side(form, "shape"), self._side(form, "look"), form["prompt"].strip() or None)

    def _side(self, form: Form, side: str) -> Subject:
        if not (words := form[side].strip()):
            raise StratypeError(f"Say what gives the {side}: a few words, or a concept.")
        concepts = self.workshop.library.mentioned([words])
        if concepts and words != f"<{concepts[0].name}>":
            raise StratypeError(f"Write <{concepts[0].name}> alone for the {side}, and put other words in the scene.")
        return concepts[0] if concepts else str(words)

    def _selector(self, form: Form) -> str:
        return self._ranges[int(form["reach"]) - 1]

    def _count(self, selector: str) -> str:
        layers = self.model.spec.layers
        return f"{len(layers.select(selector))} of {len(layers.names)} layers read the shape"
