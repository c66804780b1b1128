"""The captions that a concept is learned under: the set Pi in section 3.2 of P+. The templates are our own."""

import logging
import re
import unicodedata
from collections.abc import Sequence

from stratype.core.profile import Profile
from stratype.core.prompts import Prompt
from stratype.prompts.syntax import parse_plain
from stratype.training.photos import PhotoFile

logger = logging.getLogger(__name__)

TEMPLATES = {
    "subject": (
        "a photo of a {}",
        "a picture of a {}",
        "an image of the {}",
        "a snapshot of a {}",
        "a photograph showing a {}",
        "a sharp photo of the {}",
        "a casual photo of our {}",
        "a well-lit picture of a {}",
        "a detailed view of the {}",
        "a {} seen from nearby",
        "a {}, photographed",
        "this is a {}",
    ),
    "style": (
        "an artwork in the style of {}",
        "an image in the style of {}",
        "a scene in the style of {}",
        "an illustration in the style of {}",
        "a detailed piece in the style of {}",
        "a study drawn in the style of {}",
        "a composition in the manner of {}",
        "a finished work, {} style",
    ),
}

_WITH_NAME = {"subject": "{mention}, {caption}", "style": "{caption}, in the style of {mention}"}
_PLACEHOLDERS = re.compile(r"\[name\]|\[trigger\]")
"""A1111's and ai-toolkit's."""


def captions_for(files: Sequence[PhotoFile], name: str, kind: str, profile: Profile) -> list[list[Prompt]]:
    """For each photo, its own caption if it has one, else the templates."""
    mention = f"<{name}>"
    templates = profile.captions.get(kind, TEMPLATES[kind])
    shared = [parse_plain(template.replace("{}", mention), [name]) for template in templates]

    captions = []
    completed = []
    for file in files:
        if not file.caption:
            captions.append(shared)
            continue
        prompt = _with_mentions(file.caption, name)
        if not prompt.mentions:  # Such a caption would teach nothing.
            prompt = parse_plain(_WITH_NAME[kind].format(mention=mention, caption=file.caption), [name])
            completed.append(prompt.source)
        captions.append([prompt])
    if completed:
        count = "1 caption" if len(completed) == 1 else f"{len(completed)} captions"
        logger.warning("Added %s to %s that did not mention it, as in %r.", mention, count, completed[0])
    return captions


def _with_mentions(caption: str, name: str) -> Prompt:
    """The concept's place is marked `<name>` or `{}`, or else by the bare name, as kohya's users write it."""
    mention = f"<{name}>"
    prompt = parse_plain(caption.replace("{}", mention), [name])
    if prompt.mentions:
        return prompt
    spellings = "|".join(re.escape(unicodedata.normalize(form, name)) for form in ("NFC", "NFD"))
    # A combining accent after the name makes it another word.
    bare_name = rf"<(?:{spellings})>|(?<![\w-])(?:{spellings})(?![\w\u0300-\u036f-])"
    caption = re.sub(bare_name, mention, caption, flags=re.IGNORECASE)
    return parse_plain(_PLACEHOLDERS.sub(mention, caption), [name])
