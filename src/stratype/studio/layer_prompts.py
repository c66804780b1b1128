"""The rows of a form that give some layers a prompt of their own, as `--layer` does."""

from collections.abc import Sequence
from typing import Any

import gradio as gr

from stratype.errors import StratypeError
from stratype.studio.fields import Form
from stratype.studio.tab import Tab

ROWS = range(1, 5)
"""Each row's number is also its colour. The main prompt's is 0."""
NAMES = [f"{part}{row}" for row in ROWS for part in ("layers", "prompt")]


def add_layer_prompts(tab: Tab) -> None:
    """An empty row always follows those in use, until there are no more."""
    rows = []
    for row in ROWS:
        with gr.Row(visible=row == 1, elem_classes=["inked", f"ink{row}"]) as line:
            hint = "Another prompt" if row > 1 else "A prompt for some layers"
            tab.add(f"prompt{row}", gr.Textbox("", label=f"Prompt {row + 1}", placeholder=hint, max_lines=1, scale=3))
            where = gr.Textbox("", label="in layers", placeholder="such as shape", max_lines=1, scale=2, min_width=110)
            tab.add(f"layers{row}", where)
        rows.append(line)

    def reveal(form: Form) -> list[Any]:
        last = max((row for row in ROWS if form[f"layers{row}"] or form[f"prompt{row}"]), default=0)
        return [gr.update(visible=row <= last + 1) for row in ROWS]

    tab.follow(reveal, NAMES, rows)


def read_layers(form: Form) -> dict[int, tuple[str, str]]:
    """The selector and the prompt of each row in use."""
    rows = {row: (form[f"layers{row}"].strip(), form[f"prompt{row}"]) for row in ROWS}
    if homeless := [prompt for selector, prompt in rows.values() if prompt.strip() and not selector]:
        raise StratypeError(f"Say which layers read {homeless[0]!r}, such as shape, look or IN08-OUT03.")
    return {row: pair for row, pair in rows.items() if pair[0]}


def layers_form(layers: Sequence[Sequence[str]]) -> Form:
    if len(layers) > len(ROWS):
        raise StratypeError(
            f"This picture has {len(layers)} layer prompts, and the page has room for {len(ROWS)}. "
            "Redraw it with stratype generate --from."
        )
    return dict(zip(NAMES, (str(part) for pair in layers for part in pair), strict=False))
