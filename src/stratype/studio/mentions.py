"""Rewrites a prompt so that it names its concepts by other names."""

import re
from collections.abc import Mapping

from stratype.concepts.names import NAME, normalise_name
from stratype.core.prompts import Mention
from stratype.prompts.syntax import parse

_ESCAPE_OR_MENTION = re.compile(rf"\\.|<{NAME}>|(?<!\w)(?i:embedding):(?:[\w.-]++[/\\](?=\w))*+{NAME}(?<![.-])")


def rename_mentions(prompt: str, new_names: Mapping[str, str]) -> str:
    def renamed(match: re.Match[str]) -> str:
        is_escape = match[0].startswith("\\")
        pieces = [] if is_escape else parse(match[0]).pieces
        for name, new_name in new_names.items():
            if pieces == [Mention(normalise_name(name))]:
                return f"<{new_name}>"
        return match[0]

    return _ESCAPE_OR_MENTION.sub(renamed, prompt) if new_names else prompt
