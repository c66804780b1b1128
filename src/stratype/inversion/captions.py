"""The captions that a concept is learned under: the set Pi in section 3.2 of P+. The templates are our own."""

import re
from collections.abc import Sequence

from stratype.errors import StratypeError
from stratype.inversion.photos import PhotoFile
from stratype.model.profile import Profile
from stratype.prompts.syntax import Prompt, parse_plain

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


def captions_for(files: Sequence[PhotoFile], name: str, kind: str, profile: Profile) -> list[list[Prompt]]:
    """For each photo, its own caption if it has one, else the templates."""
    templates = profile.captions.get(kind, TEMPLATES[kind])
    shared = [parse_plain(template.replace("{}", f"<{name}>"), [name]) for template in templates]
    return [[_own_caption(file, file.caption, name)] if file.caption else shared for file in files]


def _own_caption(file: PhotoFile, caption: str, name: str) -> Prompt:
    """The concept's place is marked `<name>` or `{}`, or else by the bare name, as kohya's users write it."""
    if f"<{name}>" not in (caption := caption.replace("{}", f"<{name}>")):
        caption = re.sub(rf"(?<![\w-]){re.escape(name)}(?![\w-])", f"<{name}>", caption, flags=re.IGNORECASE)
    if not (prompt := parse_plain(caption, [name])).mentions:
        raise StratypeError(
            f"The caption of {file.path} does not mention <{name}>, so that photo would teach nothing. "
            f"Put <{name}> in the caption, or remove its file."
        )
    return prompt
