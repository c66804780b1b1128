"""Encodes prompts for every layer, with concepts' vectors in place of their names, in one call of each text encoder."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from stratype.concepts.concept import Concept
from stratype.errors import StratypeError
from stratype.model.devices import send
from stratype.model.families import SD1, SDXL
from stratype.model.layers import POOLED
from stratype.model.model import Model
from stratype.prompts.syntax import Prompt
from stratype.prompts.tokens import Token, chunks_of, framed, token_ids

Vectors = Mapping[str, Sequence[Tensor]]
"""By concept name, what `Concept.vectors` holds. Gradients flow back to them."""


@dataclass(frozen=True)
class Encoded:
    """A row for each prompt, or for each layer of a prompt that holds an XTI concept."""

    contexts: Tensor
    pooled: Tensor | None
    rows: Mapping[Prompt, Mapping[str, int]]

    @property
    def tensors(self) -> list[Tensor]:
        return [self.contexts] if self.pooled is None else [self.contexts, self.pooled]

    def detach(self) -> "Encoded":
        return Encoded(self.contexts.detach(), None if self.pooled is None else self.pooled.detach(), self.rows)

    def at(self, layer: str, prompts: Sequence[Prompt]) -> Tensor:
        """What `layer` is given for a batch of prompts."""
        table = self.pooled if layer == POOLED and self.pooled is not None else self.contexts
        return torch.stack([table[self.rows[prompt][layer]] for prompt in prompts])


def encode(model: Model, prompts: Sequence[Prompt], vectors: Vectors, clip_skip: int = 1) -> Encoded:
    """Encode each distinct prompt once. All come out as long as the longest, since they may share a batch."""
    inputs: list[tuple[Prompt, int]] = []
    rows = {}
    for prompt in dict.fromkeys(prompts):
        variants = max((len(vectors[name][0]) for name in prompt.mentions), default=1)
        rows[prompt] = {name: len(inputs) + index % variants for index, name in enumerate(model.layers.names)}
        inputs += [(prompt, index) for index in range(variants)]

    tokenised, states, pooled = tokenise(model, list(rows), vectors), [], None
    for which, (tokenizer, encoder) in enumerate(model.encoders):
        tokens = [tokenised[prompt][which] for prompt, _ in inputs]
        own = {name: per_encoder[which] for name, per_encoder in vectors.items()}
        ids = send(torch.tensor([[token.id for token in row] for row in tokens]), model.device)
        with _substituting(encoder, tokens, [layer for _, layer in inputs], own):
            state, pooled = _run(model, encoder, ids.view(-1, tokenizer.model_max_length), clip_skip)
        if any(token.weight != 1 for row in tokens for token in row):
            weights = torch.tensor([[token.weight for token in row] for row in tokens], device=state.device)
            state = weighted(state, weights.view(len(state), -1), restore_mean=model.family is not SDXL)
        states.append(state.reshape(len(inputs), -1, state.shape[-1]))
    if pooled is not None:  # That of the last encoder, on each prompt's first chunk.
        pooled = pooled[:: len(pooled) // len(inputs)].to(model.unet.dtype)
    return Encoded(torch.cat(states, dim=-1).to(model.unet.dtype), pooled, rows)


def tokenise(model: Model, prompts: Sequence[Prompt], vectors: Vectors) -> dict[Prompt, list[list[Token]]]:
    """Each prompt's tokens for each text encoder, all padded to one number of chunks."""
    counts = {name: per_encoder[0].shape[1] for name, per_encoder in vectors.items()}
    tokenizers = [tokenizer for tokenizer, _ in model.encoders]
    chunks = {prompt: [chunks_of(prompt, tokenizer, counts) for tokenizer in tokenizers] for prompt in prompts}
    longest = max(len(own) for per_encoder in chunks.values() for own in per_encoder)
    return {
        prompt: [framed(own, tokenizer, longest) for own, tokenizer in zip(per_encoder, tokenizers, strict=True)]
        for prompt, per_encoder in chunks.items()
    }


def weighted(states: Tensor, weights: Tensor, restore_mean: bool) -> Tensor:
    """A1111's emphasis on `[chunks, tokens, width]` states: scale each token's, then restore the chunk's mean."""
    scaled = states.float() * weights[..., None]
    if restore_mean:
        # CLIP's tokens all have means of one sign, which keeps this ratio within the range of the weights. Where an
        # encoder's means cancel out instead, it could be anything, so it is held to that range.
        ratio = (scaled.mean((1, 2)) / states.float().mean((1, 2))).nan_to_num(1.0)
        scaled = scaled / ratio.clamp(weights.amin(1).clamp(min=0.1), weights.amax(1))[:, None, None]
    return scaled.to(states.dtype)


def word_vectors(model: Model, words: str, count: int) -> tuple[Tensor, ...]:
    """`[count, width]` for each encoder: the vectors of the tokens of `words` if it has as many, else their mean."""
    found = []
    for tokenizer, encoder in model.encoders:
        if not (ids := token_ids(tokenizer, words)):
            raise StratypeError("Give a word to start from, such as --like toy.")
        rows = model.look_up(encoder, ids)
        found.append(rows if len(ids) == count else rows.mean(0).expand(count, -1))
    return tuple(found)


def vectors_of(model: Model, concept: Concept) -> tuple[Tensor, ...]:
    """A concept's vectors at its strength: that share of the way from the word it started from to what was learned."""
    learned = tuple(vectors.to(model.device) for vectors in concept.vectors)
    if concept.strength == 1:
        return learned
    starts = word_vectors(model, str(concept.settings.get("like") or "thing"), concept.count)
    return tuple(torch.lerp(start, end, concept.strength) for start, end in zip(starts, learned, strict=True))


@contextmanager
def _substituting(
    encoder: Any, tokens: Sequence[Sequence[Token]], layers: Sequence[int], vectors: Mapping[str, Tensor]
) -> Iterator[None]:
    """Put concepts' vectors in their slots as they leave the embedding table, which itself never changes."""
    places, values, thread = [], [], threading.get_ident()
    for index, (row, layer) in enumerate(zip(tokens, layers, strict=True)):
        for position, token in enumerate(row):
            if token.slot:
                name, which = token.slot
                places.append(index * len(row) + position)
                values.append(vectors[name][layer % len(vectors[name]), which])

    def substitute(_table: Any, _ids: Any, embedded: Tensor) -> Tensor | None:
        if not places or threading.get_ident() != thread:
            return None
        where = send(torch.tensor(places), embedded.device)
        learned = torch.stack(values).to(embedded)
        # MPS has no `index_copy` before PyTorch 2.8.
        return embedded.flatten(0, 1).index_put((where,), learned).view_as(embedded)

    with encoder.get_input_embeddings().register_forward_hook(substitute):
        yield


def _run(model: Model, encoder: Any, ids: Tensor, clip_skip: int) -> tuple[Tensor, Tensor | None]:
    """The states that the U-Net reads, and the pooled vector where the encoder projects one.

    Clip skip counts as in A1111, where 2 is the penultimate layer. SD 2 and SDXL read that one at the latest, and
    diffusers' copy of SD 2's encoder ends there.
    """
    back = clip_skip if model.family is SD1 else max(clip_skip, 2) if model.family is SDXL else max(clip_skip - 1, 1)
    if back > encoder.config.num_hidden_layers:
        raise StratypeError(f"Clip skip {clip_skip} leaves none of this text encoder's layers.")
    output = encoder(ids, output_hidden_states=back > 1)
    if model.family is SDXL:
        return output.hidden_states[-back], output.get("text_embeds")
    return encoder.final_layer_norm(output.hidden_states[-back]) if back > 1 else output.last_hidden_state, None
