"""Finds which of a prompt's tokens spell some of its words.

Their ids cannot be searched for, since words split differently in company: `'STOP'` is `'s`, `top`, `'`.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from transformers import CLIPTokenizer

from stratype.backends.clip.tokens import Token, token_ids

_WORD_END = "</w>"
_LONGEST_LEAD = 40


def positions_of(words: str, preceded_by: str, tokens: Sequence[Token], tokenizer: CLIPTokenizer) -> list[int]:
    """The positions of `words` in `tokens`: where they follow `preceded_by`, or else last stand as whole words."""
    spelling = _spell(tokens, tokenizer)
    wanted = _letters(words, tokenizer)
    lead = _letters(preceded_by[-_LONGEST_LEAD:], tokenizer)

    def fitness(start: int) -> tuple[int, bool, int]:
        before = spelling.letters[:start]
        lead_matched = max(size for size in range(len(lead) + 1) if before.endswith(lead[len(lead) - size :]))
        is_whole_words = {start, start + len(wanted)} <= spelling.word_edges
        return lead_matched, is_whole_words, start

    starts = [match.start() for match in re.finditer(f"(?={re.escape(wanted)})", spelling.letters)]
    if not starts:
        return []
    start = max(starts, key=fitness)
    return sorted(set(spelling.positions[start : start + len(wanted)]))


class _Spelling(NamedTuple):
    letters: str
    """The prompt's ordinary tokens, run together."""
    positions: list[int]
    """For each letter, the position of its token."""
    word_edges: set[int]
    """The offsets in `letters` at which a word begins or ends."""


def _spell(tokens: Sequence[Token], tokenizer: CLIPTokenizer) -> _Spelling:
    letters = ""
    positions: list[int] = []
    word_edges = {0}
    in_text = False
    for position, token in enumerate(tokens):
        if token.id in (tokenizer.bos_token_id, tokenizer.eos_token_id):
            in_text = token.id == tokenizer.bos_token_id
        elif in_text and not token.slot:
            piece = tokenizer.convert_ids_to_tokens(token.id)
            piece_letters = piece.removesuffix(_WORD_END)
            letters += piece_letters
            positions += [position] * len(piece_letters)
            if piece.endswith(_WORD_END):
                word_edges.add(len(letters))
    return _Spelling(letters, positions, word_edges)


def _letters(text: str, tokenizer: CLIPTokenizer) -> str:
    """The text as the tokenizer spells it: in lower case, byte by byte, without spaces."""
    return "".join(
        piece.removesuffix(_WORD_END) for piece in tokenizer.convert_ids_to_tokens(token_ids(tokenizer, text))
    )
