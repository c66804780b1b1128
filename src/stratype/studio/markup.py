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


def box(kind: str, *parts: str | Iterable[str]) -> Markup:
    flat = [each for part in parts for each in ([part] if isinstance(part, str) else part)]
    return Markup('<div class="{}">{}</div>').format(kind, Markup().join(flat))


def chip(text: str, colour: int | None = None) -> Markup:
    """`colour` is the number of a prompt, as in the drawing of the layers."""
    return Markup('<span class="chip {}">{}</span>').format("" if colour is None else f"ink{colour}", text)


def figure(address: str | None, title: str, *caption: str) -> Markup:
    """A picture that fills its column however small it is, and downloads when clicked, or else the place for one."""
    link = Markup('<a href="{0}" download><img src="{0}" alt="{1}"></a>').format(address, title)
    frame = box("frame", link if address else box("blank"), box("over"))
    return box("figure", frame, box("title", title), box("caption", caption))


def small(picture: Image.Image) -> Markup:
    """A picture that is only for looking at, and has no file."""
    data = base64.b64encode(png_bytes(thumbnail(picture))).decode()
    return Markup('<img src="data:image/png;base64,{}" alt="">').format(data)


def download(address: str, name: str) -> Markup:
    return Markup('<a class="saved" href="{0}" download="{1}">↓ {1}</a>').format(address, name)


def command(line: str) -> Markup:
    words = Markup(" ").join(map(Markup("<span>{}</span>").format, line.split(" ")))  # No break within --an-option.
    return box("command", Markup('<code>{}</code><button class="copy">Copy</button>').format(words))


def status(job: Job) -> Markup:
    notes = [box(f"note {kind}", text) for kind, text in job.notes]
    if (stage := job.stage) is None:
        return box("status done", notes)
    bar = Markup('<span>{}</span><progress value="{:.3f}"></progress>').format(stage, job.share)
    return box("status busy", box("stage", bar), notes)


def shelf(concepts: Mapping[str, Concept]) -> Markup:
    names = [f"<{own.name}>" + f" × {own.strength:g}" * (own.strength != 1) for own in concepts.values()]
    return box("caption shelf", "Concepts:" if names else "No concepts yet.", map(chip, names))
