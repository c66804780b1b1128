"""The HTML of results and messages. `Markup.format` escapes what it is given, so users' text stays text.

It reaches the page as the value of a `gr.HTML`. Gradio's toasts and Markdown would read `<teapot>` as a tag, and its
`{{templates}}` are evaluated as JavaScript, so neither is ever given a user's words.
"""

import base64
from collections.abc import Iterable
from pathlib import Path

from markupsafe import Markup
from PIL import Image

from stratype.generation.pictures import png_bytes
from stratype.generation.sheets import thumbnail
from stratype.studio.jobs import Job


def asset(name: str) -> str:
    return (Path(__file__).parent / "static" / name).read_text("utf-8")


def dragging(name: str) -> str:
    """A view's script, after the function with which it follows a drag."""
    return asset("drag.js") + asset(name)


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
    link = Markup('<a href="{0}" download draggable="false"><img src="{0}" alt="{1}" draggable="false"></a>').format(
        url, title
    )
    frame = box("frame", link if url else box("blank"), box("over"))
    return box("figure", frame, box("title", title), box("caption", caption))


def inline_image(picture: Image.Image) -> Markup:
    """A thumbnail that is only for looking at, and has no file."""
    return Markup('<img src="{}" alt="">').format(data_url(thumbnail(picture)))


def data_url(picture: Image.Image) -> str:
    return f"data:image/png;base64,{base64.b64encode(png_bytes(picture)).decode()}"


def outline(edges: tuple[float, float, float, float], colour: int) -> Markup:
    """A dashed box to lay over a picture."""
    left, top, right, bottom = edges
    template = Markup('<div class="placed ink{}" style="inset:{:.1%} {:.1%} {:.1%} {:.1%}"></div>')
    return template.format(colour, top, 1 - right, 1 - bottom, left)


def download(url: str, name: str) -> Markup:
    return Markup('<a class="saved" href="{0}" download="{1}">↓ {1}</a>').format(url, name)


def command(line: str) -> Markup:
    spans = [Markup("<span>{}</span>").format(word) for word in line.split(" ")]  # No line break within an option.
    words = Markup(" ").join(spans)
    return box("command", Markup('<code>{}</code><button class="copy">Copy</button>').format(words))


def status(job: Job) -> Markup:
    """It names its job, so that `status.js` can tell a new job's message from the same one of the last."""
    parts = [box(f"note {kind}", text) for kind, text in job.notes]
    stage = job.stage  # Another thread may change it.
    if stage is not None:
        bar = Markup('<span>{}</span><progress value="{:.3f}"></progress>').format(stage, job.progress)
        parts.insert(0, box("stage", bar))
    state = "done" if stage is None else "busy"
    return Markup('<div class="status {}" data-job="{}">{}</div>').format(state, id(job), Markup().join(parts))
