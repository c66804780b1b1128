"""Turns a parsed prompt into chunks of tokens, each as long as the text encoder's window."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from transformers import CLIPTokenizer

from stratype.core.prompts import Mention, Piece, Prompt
from stratype.errors import StratypeError


class Token(NamedTuple):
    id: int
    weight: float = 1.0
    slot: tuple[str, int] | None = None
    """The concept, and which of its vectors, that takes this token's place."""


def token_ids(tokenizer: CLIPTokenizer, text: str) -> list[int]:
    """The ids of `text`, however long. An embedding that diffusers loaded as `<x>`, `<x>_1`… gets all its tokens."""
    ids: list[int] = []
    added = tokenizer.get_added_vocab()
    names = {index: name for name, index in added.items()}
    for index in tokenizer(text, add_special_tokens=False, verbose=False).input_ids:
        ids.append(index)
        extra = 1
        while index in names and (name := f"{names[index]}_{extra}") in added:
            ids.append(added[name])
            extra += 1
    return ids


def chunks_of(prompt: Prompt, tokenizer: CLIPTokenizer, counts: Mapping[str, int]) -> list[list[Token]]:
    """Split as A1111 does: at each `BREAK` and where a chunk is full, but never within a concept's vectors."""
    room = tokenizer.model_max_length - 2
    chunks: list[list[Token]] = []
    for section in prompt.sections:
        chunks.append([])
        units = chain.from_iterable(_unsplittable_units(piece, tokenizer, counts) for piece in section)
        for unit in units:
            if len(unit) > room:
                raise StratypeError(f"A concept of {len(unit)} vectors does not fit this model's {room} tokens.")
            if len(chunks[-1]) + len(unit) > room:
                chunks.append([])
            chunks[-1] += unit
    return chunks


def framed(chunks: Sequence[list[Token]], tokenizer: CLIPTokenizer, count: int) -> list[Token]:
    """`count` chunks end to end, each between its start and end tokens and padded. The U-Net attends to padding too."""
    empty_chunks: list[list[Token]] = [[]] * (count - len(chunks))
    tokens = []
    for chunk in [*chunks, *empty_chunks]:
        padding = [Token(tokenizer.pad_token_id)] * (tokenizer.model_max_length - 2 - len(chunk))
        tokens += [Token(tokenizer.bos_token_id), *chunk, Token(tokenizer.eos_token_id), *padding]
    return tokens


def _unsplittable_units(piece: Piece, tokenizer: CLIPTokenizer, counts: Mapping[str, int]) -> list[list[Token]]:
    if isinstance(piece, Mention):
        # Any ordinary token can hold the place. Adding one would change the tokenizer, and move SDXL's pooling.
        [holder] = token_ids(tokenizer, "a")
        return [[Token(holder, piece.weight, (piece.name, index)) for index in range(counts[piece.name])]]
    return [[Token(index, piece.weight)] for index in token_ids(tokenizer, piece.text)]
