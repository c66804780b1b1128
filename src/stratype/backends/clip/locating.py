"""Finds which of a prompt's tokens spell some of its words.

Their ids cannot be searched for, since words split differently in company: `'STOP'` is `'s`, `top`, `'`.
"""

import re
from collections.abc import Sequence

from transformers import CLIPTokenizer

from stratype.backends.clip.tokens import Token, token_ids

_WORD_END = "</w>"


def positions_of(words: str, lead: str, tokens: Sequence[Token], tokenizer: CLIPTokenizer) -> list[int]:
    """The positions of `words` in framed `tokens`: where they follow `lead`, or else last stand as whole words."""
    letters, owners, edges, inside = "", list[int](), {0}, False
    for position, token in enumerate(tokens):
        inside &= token.id != tokenizer.eos_token_id
        if inside and not token.slot:
            piece = tokenizer.convert_ids_to_tokens(token.id)
            letters += piece.removesuffix(_WORD_END)
            owners += [position] * (len(letters) - len(owners))
            edges |= {len(letters)} if piece.endswith(_WORD_END) else set()
        inside |= token.id == tokenizer.bos_token_id
    wanted, before = _letters(words, tokenizer), _letters(lead[-40:], tokenizer)

    def fitness(start: int) -> tuple[int, bool, int]:
        shared = max(
            size for size in range(len(before) + 1) if letters.endswith(before[len(before) - size :], 0, start)
        )
        return shared, {start, start + len(wanted)} <= edges, start

    start = max(
        (match.start() for match in re.finditer(f"(?={re.escape(wanted)})", letters)), key=fitness, default=None
    )
    return [] if start is None else sorted(set(owners[start : start + len(wanted)]))


def _letters(text: str, tokenizer: CLIPTokenizer) -> str:
    """The text as the tokenizer spells it: in lower case, byte by byte, without spaces."""
    return "".join(
        piece.removesuffix(_WORD_END) for piece in tokenizer.convert_ids_to_tokens(token_ids(tokenizer, text))
    )
