"""What the four tabs have in common: a form, examples that fill it, and buttons that run it as a job."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import gradio as gr

from stratype.settings import Settings
from stratype.studio import markup
from stratype.studio.examples import examples_for
from stratype.studio.fields import Form, control_for
from stratype.studio.jobs import Job, Owner, Updates
from stratype.studio.state import AppState
from stratype.studio.wording import without_field

Action = Callable[[Job, Form], object]

EVENT_OPTIONS: dict[str, Any] = {"show_progress": "hidden", "api_visibility": "private", "queue": False}
"""For every event, which is then one short request. Work on the model goes in a job, which `sync` reports on.

Gradio's queue answers over a stream that it closes when idle, and it loses an event that joins at that moment.
"""


class Tab:
    """A tab lays out its `controls` on the left and its `results` on the right."""

    title: ClassVar[str]
    tagline: ClassVar[str]
    field_names: ClassVar[Mapping[str, str]] = {}
    """By a setting's Python keyword, the name of its field, where the two differ."""

    def __init__(self, state: AppState) -> None:
        self.state = state
        self.spec = state.backbone.spec
        self.fields: dict[str, Any] = {}
        """A reload keeps the value of each of these."""
        self.views: list[Any] = []
        self.memos: dict[str, gr.HTML] = {}
        self._examples = self.examples()
        self._actions: dict[gr.Button, Action] = {}

        with gr.Tab(self.title, id=self.title, elem_id=self.title.lower(), render_children=True):
            with gr.Row(elem_classes="examples"):
                gr.HTML(markup.box("tagline", self.tagline), js_on_load=None, scale=1)
                buttons = [gr.Button(f"Try: {label}", size="sm", scale=0, min_width=0) for label in self._examples]
            with gr.Row():
                with gr.Column(scale=2, min_width=340):
                    self.controls()
                with gr.Column(scale=3, min_width=340):
                    self.results()
        self._defaults = {name: field.value for name, field in self.fields.items()}
        self._connect_actions(buttons)
        self.connect()

    def examples(self) -> Mapping[str, Form]:
        return examples_for(self.title, self.state.backbone.spec.profile.words)

    def controls(self) -> None:
        raise NotImplementedError

    def results(self) -> None:
        raise NotImplementedError

    def connect(self) -> None:
        """Add this tab's events, once all of its parts exist."""

    def add_field(self, name: str, field: Any) -> None:
        self.fields[name] = field

    def add_setting(self, config: type[Settings], name: str, **options: Any) -> None:
        """`options` are those of `control_for`."""
        declared = {field.name: field for field in dataclasses.fields(config)}
        self.add_field(name, control_for(declared[name], **options))

    def add_settings(self, config: type[Settings], *names: str) -> None:
        for name in names:
            self.add_setting(config, name)

    def add_actions(self, actions: Mapping[str, Action], stop_label: str = "Stop") -> None:
        """A button for each, and below them the job's progress and messages. Examples and Enter run the first."""
        with gr.Row(elem_classes="actions"):
            for label, action in actions.items():
                button = gr.Button(label, variant="secondary" if self._actions else "primary", min_width=70)
                self._actions[button] = action
            self._stop_button = gr.Button(stop_label, interactive=False, min_width=70)
        self._status = gr.HTML(js_on_load=markup.asset("status.js"))
        self.views += [self._stop_button, self._status]

    def add_view(self, value: str = "", js_on_load: str | None = None, **options: Any) -> gr.HTML:
        """A part of the page that jobs fill, through `job.updates`."""
        view = gr.HTML(value, js_on_load=js_on_load, apply_default_css=False, **options)
        self.views.append(view)
        return view

    def add_memo(self, name: str) -> None:
        """A view that is never shown. A job leaves text in it, which `on_change` reads as it does a field."""
        self.memos[name] = self.add_view(html_template="")

    def placeholder(self, name: str) -> str:
        """A field's value in the first example, which is in words that this model knows."""
        first_example = next(iter(self._examples.values()))
        return f"such as {first_example[name]}"

    def spell(self, keyword: str, value: str | None) -> str:
        """The tab's `Spelling`: a setting goes by its field's label, and never by its flag."""
        field = self.fields.get(self.field_names.get(keyword, keyword))
        if field is None:
            return without_field(keyword, value)
        return f"“{field.label}”" if value is None else f"“{field.label}” set to {value}"

    def on_change(self, render: Callable[[Form], Any], names: Sequence[str], outputs: Any) -> None:
        """Keep `outputs` up to date with the named fields and memos."""
        fields = [(self.fields | self.memos)[name] for name in names]

        def update(*values: Any) -> Any:
            return render(dict(zip(names, values, strict=True)))

        gr.on([field.change for field in fields], update, fields, outputs, trigger_mode="always_last", **EVENT_OPTIONS)

    def fill(self, form: Form) -> Updates:
        """Updates that set every control: to its value in `form`, or else to its default."""
        return {field: form.get(name, self._defaults[name]) for name, field in self.fields.items()}

    def fill_example(self, form: Form) -> Updates:
        return self.fill(form)

    def stop(self, request: gr.Request) -> None:
        self.state.jobs.stop(Owner(request.session_hash, self.title))

    def shown(self, page: str | None) -> Updates:
        """What this tab's `views` should hold on one page. Any that it leaves out stay as they are."""
        job = self.state.jobs.latest.get(Owner(page, self.title))
        if job is None:
            return {}
        # The results are read last, so that a job that is shown as over has all of them.
        stop_button = gr.update(interactive=job.stage is not None)
        return {self._stop_button: stop_button, self._status: markup.status(job), **job.results()}

    def _connect_actions(self, example_buttons: Sequence[gr.Button]) -> None:
        self._stop_button.click(self.stop, **EVENT_OPTIONS)
        for button, action in self._actions.items():
            self._run_on(button.click, action)

        main_action = next(iter(self._actions.values()))
        fields = list(self.fields.values())
        for button, example in zip(example_buttons, self._examples.values(), strict=True):
            filled = button.click(partial(self.fill_example, example), outputs=fields, **EVENT_OPTIONS)
            self._run_on(filled.success, main_action)
        if "prompt" in self.fields:
            submits = [field.submit for field in fields if isinstance(field, gr.Textbox)]
            self._run_on(partial(gr.on, submits), main_action)

    def _run_on(self, trigger: Callable[..., Any], action: Action) -> None:
        def start(request: gr.Request, *values: Any) -> None:
            form = dict(zip(self.fields, values, strict=True))
            owner = Owner(request.session_hash, self.title)
            self.state.jobs.start(owner, Job(self.spell), lambda job: action(job, form))

        trigger(start, list(self.fields.values()), trigger_mode="always_last", **EVENT_OPTIONS)
