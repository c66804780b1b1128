"""The rows of a form that give some layers a prompt of their own, as `--layer` does."""

from collections.abc import Sequence
from typing import Any

import gradio as gr

from stratype.errors import StratypeError, option
from stratype.studio.fields import Form
from stratype.studio.tab import Tab

ROWS = range(1, 5)
"""Each row's number is also its colour. The main prompt's is 0."""


def add_layer_prompts(tab: Tab) -> None:
    """An empty row always follows those in use, until there are no more."""
    containers = []
    names = []
    for row in ROWS:
        with gr.Row(visible=row == 1, elem_classes=["inked", f"ink{row}"]) as container:
            hint = "Another prompt" if row > 1 else "A prompt for some layers"
            prompt = gr.Textbox("", label=f"Prompt {row + 1}", placeholder=hint, max_lines=1, scale=3)
            layers = gr.Textbox("", label="in layers", placeholder="such as shape", max_lines=1, scale=2, min_width=110)
        tab.add_field(f"prompt{row}", prompt)
        tab.add_field(f"layers{row}", layers)
        containers.append(container)
        names += [f"prompt{row}", f"layers{row}"]

    def reveal(form: Form) -> list[Any]:
        in_use = [row for row in ROWS if form[f"layers{row}"] or form[f"prompt{row}"]]
        last_visible = max(in_use, default=0) + 1
        return [gr.update(visible=row <= last_visible) for row in ROWS]

    tab.on_change(reveal, names, containers)


def read_layers(form: Form) -> dict[int, tuple[str, str]]:
    """The selector and the prompt of each row in use."""
    rows = {}
    for row in ROWS:
        selector = form[f"layers{row}"].strip()
        prompt = form[f"prompt{row}"]
        if selector:
            rows[row] = (selector, prompt)
        elif prompt.strip():
            raise StratypeError(f"Say which layers read {prompt!r}, such as shape, look or IN08-OUT03.")
    return rows


def layers_form(layers: Sequence[Sequence[str]]) -> Form:
    """The rows that show these pairs of a selector and a prompt."""
    if len(layers) > len(ROWS):
        raise StratypeError(
            f"This picture has {len(layers)} layer prompts, and the page has room for {len(ROWS)}. "
            f"Redraw it with stratype generate {option('source')}."
        )
    form = {}
    for row, (selector, prompt) in zip(ROWS, layers, strict=False):
        form[f"layers{row}"] = selector
        form[f"prompt{row}"] = prompt
    return form
