"""What the four tabs have in common: a form, examples that fill it, and buttons that run it as a job."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from functools import partial
from typing import Any, ClassVar

import gradio as gr

from stratype.generation.pictures import Picture
from stratype.generation.request import Request
from stratype.generation.run import generate_pictures
from stratype.generation.settings import SamplingConfig
from stratype.settings import Settings
from stratype.studio import markup
from stratype.studio.examples import examples_for
from stratype.studio.fields import Form, control, read
from stratype.studio.jobs import Job
from stratype.studio.workshop import Workshop

Work = Callable[[Job, Form], object]

QUIET: dict[str, Any] = {"show_progress": "hidden", "api_visibility": "private", "concurrency_limit": None}
"""For every event. Jobs wait their turn in our own queue, and show their own progress."""
_POLL_SECONDS = 0.2


def reseeded(work: Work) -> Work:
    return lambda job, form: work(job, {**form, "seed": ""})


class Tab:
    """A tab lays out its `controls` on the left and its `results` on the right."""

    title: ClassVar[str]
    pitch: ClassVar[str]

    def __init__(self, workshop: Workshop, shelf: gr.HTML) -> None:
        """`shelf` lists the concepts, in the page's header."""
        self.workshop, self.model, self.shelf = workshop, workshop.model, shelf
        self._examples = examples_for(self.title, workshop.model_name)
        self.fields: dict[str, Any] = {}
        self.views: list[Any] = [shelf]
        self._actions: list[tuple[gr.Button, Work]] = []
        with gr.Tab(self.title, id=self.title, elem_id=self.title.lower(), render_children=True):
            with gr.Row(elem_classes="examples"):
                gr.HTML(markup.box("pitch", self.pitch), js_on_load=None, scale=1)
                buttons = [gr.Button(f"Try: {label}", size="sm", scale=0, min_width=0) for label in self._examples]
            with gr.Row():
                with gr.Column(scale=2, min_width=340):
                    self.controls()
                with gr.Column(scale=3, min_width=340):
                    self.results()
        self._defaults = {name: field.value for name, field in self.fields.items()}
        self._stop.click(self.stop, **QUIET)
        for button, work in self._actions:
            self._run_on(button.click, work)
        for button, example in zip(buttons, self._examples.values(), strict=True):
            filled = button.click(partial(self.example, example), outputs=list(self.fields.values()), **QUIET)
            self._run_on(filled.success, self._actions[0][1])
        if "prompt" in self.fields:
            typed = [field.submit for field in self.fields.values() if isinstance(field, gr.Textbox)]
            # By default, Gradio drops an Enter that comes before the last job's stream has closed.
            self._run_on(partial(gr.on, typed, trigger_mode="multiple"), self._actions[0][1])
        self.connect()

    def controls(self) -> None:
        raise NotImplementedError

    def results(self) -> None:
        raise NotImplementedError

    def connect(self) -> None:
        """Add the tab's own events, once all of its parts exist."""

    def add(self, name: str, field: Any) -> Any:
        self.fields[name] = field
        return field

    def hint(self, name: str) -> str:
        """A placeholder in words that this model knows."""
        return f"such as {next(iter(self._examples.values()))[name]}"

    def settings(self, kind: type[Settings], *names: str, **usual: object) -> None:
        """A control for each named setting, and for each in `usual`, which says what an empty box stands for."""
        declared = {field.name: field for field in dataclasses.fields(kind)}
        for name in (*names, *usual):
            self.add(name, control(declared[name], usual.get(name, "")))

    def sampling_settings(self) -> None:
        model = self.model
        with gr.Accordion("Seed and sampling", open=False):
            self.settings(SamplingConfig, seed="random", steps=model.spec.steps, guidance=model.spec.guidance)
            self.settings(SamplingConfig, width=model.spec.size, height=model.spec.size)
            self.settings(SamplingConfig, "negative_prompt", "scheduler", "timestep_spacing", "clip_skip", "plain")
        self.views.append(self.fields["seed"])

    def actions(self, works: Mapping[str, Work], stop: str = "Stop") -> None:
        """A button for each, and below them the job's progress and messages. Examples and Enter run the first."""
        with gr.Row(elem_classes="actions"):
            for label, work in works.items():
                button = gr.Button(label, variant="secondary" if self._actions else "primary", min_width=70)
                self._actions.append((button, work))
            self._stop = gr.Button(stop, interactive=False, min_width=70)
        self.status = gr.HTML(js_on_load=None)

    def view(self, value: str = "", **options: Any) -> gr.HTML:
        """A part of the page that jobs fill, through `job.shown`."""
        self.views.append(view := gr.HTML(value, **{"js_on_load": None, "apply_default_css": False, **options}))
        return view

    def follow(self, show: Callable[[Form], Any], names: Sequence[str], outputs: Any) -> None:
        """Keep `outputs` up to date with the named controls."""
        fields = [self.fields[name] for name in names]

        def update(*values: Any) -> Any:
            return show(dict(zip(names, values, strict=True)))

        gr.on([field.change for field in fields], update, fields, outputs, trigger_mode="always_last", **QUIET)

    def fill(self, form: Form) -> dict[Any, Any]:
        """Updates that set every control: to its value in `form`, or else to its default."""
        return {field: form.get(name, self._defaults[name]) for name, field in self.fields.items()}

    def example(self, form: Form) -> dict[Any, Any]:
        return self.fill(form)

    def sampling(self, job: Job, form: Form) -> SamplingConfig:
        """A random seed is written into the form, so that the next picture differs only by what the user changes."""
        sampling = read(SamplingConfig, form)
        if sampling.seed is None:
            sampling = dataclasses.replace(sampling, seed=sampling.seed_or_random())
            job.shown[self.fields["seed"]] = str(sampling.seed)
        return sampling

    def draw(self, job: Job, stage: str, request: Request) -> tuple[Picture, list[str]]:
        """The picture, with the addresses of its file and of any trace."""
        job.begin(stage)
        [picture] = generate_pictures(self.model, request, job.advance)
        return picture, [self.workshop.publish(path) for path in self.workshop.album.add(picture)]

    def stop(self, request: gr.Request) -> None:
        self.workshop.jobs.stop((request.session_hash, self.title))

    def _run_on(self, trigger: Callable[..., Any], work: Work) -> None:
        def run(request: gr.Request, *values: Any) -> Iterator[dict[Any, Any]]:
            owner, form = (request.session_hash, self.title), dict(zip(self.fields, values, strict=True))
            job, future = self.workshop.jobs.start(owner, lambda job: work(job, form))
            sent: dict[Any, Any] = {}
            while self.workshop.jobs.latest[owner] is job:
                over = future.done() or (job.stopping and future.cancel())
                if over:
                    job.stage = None
                now = {**job.shown, self.status: markup.status(job), self._stop: gr.update(interactive=not over)}
                yield {part: value for part, value in now.items() if value != sent.get(part)} or gr.skip()
                if over:
                    return
                sent = now
                wait([future], _POLL_SECONDS)

        trigger(run, list(self.fields.values()), [*self.views, self.status, self._stop], **QUIET)
