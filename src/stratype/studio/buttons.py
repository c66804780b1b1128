"""Buttons inside a view's HTML, for lists whose length changes while the page is open."""

from collections.abc import Callable
from typing import Any

import gradio as gr
from markupsafe import Markup

from stratype.studio import markup
from stratype.studio.tab import EVENT_OPTIONS

Act = Callable[[str | None, str, str, str], object]
"""It takes the page, the button's action and subject, and the text of the form that the button is in."""


def button(label: str, action: str, subject: str, question: str = "") -> Markup:
    """With a `question`, the browser asks it first."""
    template = Markup('<button data-action="{}" data-subject="{}" data-question="{}">{}</button>')
    return template.format(action, subject, question, label)


def button_view(act: Act, **options: Any) -> gr.HTML:
    def pressed(request: gr.Request, press: gr.EventData) -> None:
        act(request.session_hash, press.action, press.subject, press.text)

    script = markup.asset("buttons.js")
    view = gr.HTML(js_on_load=script, apply_default_css=False, elem_classes="buttons", **options)
    view.select(pressed, trigger_mode="multiple", **EVENT_OPTIONS)
    return view
