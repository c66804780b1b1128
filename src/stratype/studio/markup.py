"""The HTML of results and messages. `Markup.format` escapes what it is given, so users' text stays text.

It reaches the page as the value of a `gr.HTML`. Gradio's toasts and Markdown would read `<teapot>` as a tag, and its
`{{templates}}` are evaluated as JavaScript, so neither is ever given a user's words.
"""

import base64
from collections.abc import Iterable, Mapping
from pathlib import Path

from markupsafe import Markup
from PIL import Image

from stratype.concepts.concept import Concept
from stratype.generation.pictures import png_bytes
from stratype.generation.sheets import thumbnail
from stratype.studio.jobs import Job


def asset(name: str) -> str:
    return (Path(__file__).parent / "static" / name).read_text("utf-8")


def box(css_class: str, *parts: str | Iterable[str]) -> Markup:
    children = []
    for part in parts:
        if isinstance(part, str):
            children.append(part)
        else:
            children.extend(part)
    return Markup('<div class="{}">{}</div>').format(css_class, Markup().join(children))


def chip(text: str, colour: int | None = None) -> Markup:
    """`colour` is the number of a prompt, as in the drawing of the layers."""
    return Markup('<span class="chip {}">{}</span>').format("" if colour is None else f"ink{colour}", text)


def figure(url: str | None, title: str, *caption: str) -> Markup:
    """A picture that fills its column however small it is, and downloads when clicked, or else the place for one."""
    link = Markup('<a href="{0}" download><img src="{0}" alt="{1}"></a>').format(url, title)
    frame = box("frame", link if url else box("blank"), box("over"))
    return box("figure", frame, box("title", title), box("caption", caption))


def inline_image(picture: Image.Image) -> Markup:
    """A thumbnail that is only for looking at, and has no file."""
    data = base64.b64encode(png_bytes(thumbnail(picture))).decode()
    return Markup('<img src="data:image/png;base64,{}" alt="">').format(data)


def download(url: str, name: str) -> Markup:
    return Markup('<a class="saved" href="{0}" download="{1}">↓ {1}</a>').format(url, name)


def command(line: str) -> Markup:
    spans = [Markup("<span>{}</span>").format(word) for word in line.split(" ")]  # No line break within an option.
    words = Markup(" ").join(spans)
    return box("command", Markup('<code>{}</code><button class="copy">Copy</button>').format(words))


def status(job: Job) -> Markup:
    notes = [box(f"note {kind}", text) for kind, text in job.notes]
    stage = job.stage  # Another thread may change it.
    if stage is None:
        return box("status done", notes)
    bar = Markup('<span>{}</span><progress value="{:.3f}"></progress>').format(stage, job.progress)
    return box("status busy", box("stage", bar), notes)


def concept_list(concepts: Mapping[str, Concept]) -> Markup:
    chips = []
    for name, concept in concepts.items():
        strength = "" if concept.strength == 1 else f" × {concept.strength:g}"
        chips.append(chip(f"<{name}>{strength}"))
    return box("caption concept-list", "Concepts:" if chips else "No concepts yet.", chips)
