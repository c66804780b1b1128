"""The rows of a form that give some layers or some region a prompt of their own, as `--layer` and `--region` do."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import gradio as gr

from stratype.errors import StratypeError
from stratype.generation.request import Request
from stratype.studio.fields import Form
from stratype.studio.offered import default_range
from stratype.studio.tab import Tab

ROWS = range(1, 5)
"""Each row's number is also its colour. The main prompt's is 0."""
NO_PROMPT = '""'
"""What to type for a prompt that is empty on purpose. An empty box is taken for an oversight."""

_PARTS = ("prompt", "layers", "region")


class Row(NamedTuple):
    """As it was typed."""

    number: int
    prompt: str
    layers: str
    region: str

    @property
    def place(self) -> str:
        """The region within its layers, as `--region` writes it."""
        if not self.layers:
            return self.region
        region, at, window = self.region.partition("@")
        return f"{region}:{self.layers}{at}{window}"


def add_layer_prompts(tab: Tab) -> None:
    """An empty row always follows those in use, until there are no more."""
    example = "shape" if "shape" in tab.spec.layers.groups else default_range(tab.spec)
    narrow: dict[str, Any] = {"max_lines": 1, "scale": 3, "min_width": 100}
    containers = []
    for row in ROWS:
        with gr.Row(visible=row == 1, elem_classes=["inked", f"ink{row}", "route"]) as container:
            prompt = gr.Textbox("", label=f"Prompt {row + 1}", placeholder="Another prompt", max_lines=1, scale=5)
            tab.add_field(f"prompt{row}", prompt)
            tab.add_field(f"layers{row}", gr.Textbox("", label="in layers", placeholder=f"e.g. {example}", **narrow))
            tab.add_field(f"region{row}", gr.Textbox("", label="in region", placeholder="e.g. left", **narrow))
        containers.append(container)

    def reveal(form: Form) -> list[Any]:
        last_visible = max((row.number for row in rows_in_use(form)), default=0) + 1
        return [gr.update(visible=row <= last_visible) for row in ROWS]

    tab.on_change(reveal, row_fields(tab), containers)


def row_fields(tab: Tab, numbers: Sequence[int] = ROWS) -> list[str]:
    """The names of the fields in these rows."""
    names = []
    for number in numbers:
        names += [f"{part}{number}" for part in _PARTS]
    return [name for name in names if name in tab.fields]


def rows_in_use(form: Form) -> list[Row]:
    rows = []
    for number in ROWS:
        prompt, layers, region = (form.get(f"{part}{number}", "") for part in _PARTS)
        if (prompt + layers + region).strip():
            rows.append(Row(number, prompt, layers.strip(), region.strip()))
    return rows


def read_prompt(typed: str, label: str) -> str:
    if not typed.strip():
        raise StratypeError(f"Write something in “{label}”. To have no prompt there, type {NO_PROMPT}.")
    return "" if typed.strip() == NO_PROMPT else typed


def routed_request(form: Form) -> Request:
    """A request with the form's main prompt, and those of its rows."""
    main_prompt = read_prompt(form["prompt"], "Prompt")
    layers = []
    regions = []
    for row in rows_in_use(form):
        prompt = read_prompt(row.prompt, f"Prompt {row.number + 1}")
        if row.region:
            regions.append((row.place, prompt))
        elif row.layers:
            layers.append((row.layers, prompt))
        else:
            raise StratypeError(f"Say which layers read {prompt!r}, under “in layers” beside it.")
    return Request(prompts=[main_prompt], layers=layers, regions=regions)


def routed_form(prompt: str, layers: Sequence[Sequence[str]], regions: Sequence[Sequence[str]]) -> Form:
    """The fields that `routed_request` reads as this prompt, with these pairs of a selector or place and a prompt."""
    rows = [(route_prompt, selector, "") for selector, route_prompt in layers]
    for place, route_prompt in regions:
        region, _, selector = place.partition(":")
        rows.append((route_prompt, selector, region))
    if len(rows) > len(ROWS):
        raise StratypeError(
            f"This picture has {len(rows)} prompts for layers or regions, and the page has room for {len(ROWS)}. "
            "The command line can redraw it."
        )
    form = {"prompt": prompt or NO_PROMPT}
    for number, (route_prompt, selector, region) in zip(ROWS, rows, strict=False):
        form |= {f"prompt{number}": route_prompt or NO_PROMPT, f"layers{number}": selector, f"region{number}": region}
    return form
