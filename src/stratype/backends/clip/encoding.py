"""Encodes prompts for every layer, with concepts' vectors in place of their names, in one call of each text encoder.

An ordinary token holds a concept's place, and a hook on the embedding table swaps in the concept's vectors. So the
tokenizer and the table never change, and only those vectors get gradients (section 3.2 of P+).
"""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from transformers import CLIPTextModel, CLIPTokenizer

from stratype.backends.clip.locating import positions_of
from stratype.backends.clip.tokens import Token, chunks_of, framed, token_ids
from stratype.core.conditioning import ConceptVectors, EncodedPrompts
from stratype.core.devices import send
from stratype.core.prompts import Mention, Prompt
from stratype.errors import StratypeError


@dataclass(frozen=True)
class ClipReading:
    """How a family reads its CLIP encoders. Clip skip counts as in A1111, where 2 is the penultimate layer."""

    min_clip_skip: int = 1
    missing_layers: int = 0
    """diffusers' copy of SD 2's encoder lacks the last layer."""
    final_norm: bool = True
    pooled: bool = False
    renormalises_emphasis: bool = True


class _Row(NamedTuple):
    """One row of the encoders' batch: a prompt, with its concepts' vectors for one layer."""

    prompt: Prompt
    layer: int


class ClipEncoders:
    """A model's CLIP encoders, each with its tokenizer. Their outputs are joined side by side."""

    def __init__(self, encoders: Sequence[tuple[CLIPTokenizer, CLIPTextModel]], reading: ClipReading) -> None:
        self.tokenizers = [tokenizer for tokenizer, _ in encoders]
        self.models = [model for _, model in encoders]
        self.widths = tuple(int(model.config.hidden_size) for model in self.models)
        self._reading = reading

    def encode(
        self,
        prompts: Sequence[Prompt],
        vectors: ConceptVectors,
        layers: Sequence[str],
        clip_skip: int,
        device: torch.device,
        dtype: torch.dtype,
    ) -> EncodedPrompts:
        """All prompts come out as long as the longest, since they may share a batch."""
        rows: list[_Row] = []
        row_numbers = {}
        for prompt in dict.fromkeys(prompts):
            variants = max((len(vectors[name][0]) for name in prompt.mentions), default=1)
            row_numbers[prompt] = {layer: len(rows) + index % variants for index, layer in enumerate(layers)}
            rows += [_Row(prompt, index) for index in range(variants)]

        tokenized = self.tokenize(list(row_numbers), vectors)
        embeddings = []
        pooled = None
        for index, (tokenizer, model) in enumerate(zip(self.tokenizers, self.models, strict=True)):
            tokens = [tokenized[row.prompt][index] for row in rows]
            encoder_vectors = {name: per_encoder[index] for name, per_encoder in vectors.items()}
            ids = send(torch.tensor(_column(tokens, "id")), device)
            with _substituting(model, tokens, rows, encoder_vectors):
                states, pooled = self._run(model, ids.view(-1, tokenizer.model_max_length), clip_skip)
            states = self._with_emphasis(states, tokens)
            embeddings.append(states.reshape(len(rows), -1, states.shape[-1]))

        if pooled is not None:  # That of the last encoder, on each row's first chunk.
            chunks_per_row = len(pooled) // len(rows)
            pooled = pooled[::chunks_per_row].to(dtype)
        return EncodedPrompts(torch.cat(embeddings, dim=-1).to(dtype), pooled, row_numbers)

    def tokenize(self, prompts: Sequence[Prompt], vectors: ConceptVectors) -> dict[Prompt, list[list[Token]]]:
        """Each prompt's tokens for each text encoder, all padded to one number of chunks."""
        vector_counts = {name: per_encoder[0].shape[1] for name, per_encoder in vectors.items()}
        chunks = {}
        most_chunks = 0
        for prompt in prompts:
            chunks[prompt] = [chunks_of(prompt, tokenizer, vector_counts) for tokenizer in self.tokenizers]
            most_chunks = max(most_chunks, *map(len, chunks[prompt]))

        tokens = {}
        for prompt, per_encoder in chunks.items():
            pairs = zip(per_encoder, self.tokenizers, strict=True)
            tokens[prompt] = [framed(encoder_chunks, tokenizer, most_chunks) for encoder_chunks, tokenizer in pairs]
        return tokens

    def token_positions(
        self, prompt: Prompt, vectors: ConceptVectors, target: str | Mention, preceded_by: str
    ) -> list[int]:
        tokens = self.tokenize([prompt], vectors)[prompt][0]
        if isinstance(target, str):
            return positions_of(target, preceded_by, tokens, self.tokenizers[0])
        return [position for position, token in enumerate(tokens) if token.slot and token.slot[0] == target.name]

    def embed_words(self, words: str, device: torch.device) -> tuple[Tensor, ...]:
        pairs = zip(self.tokenizers, self.models, strict=True)
        return tuple(_look_up(model, token_ids(tokenizer, words), device) for tokenizer, model in pairs)

    def vocabulary(self, device: torch.device) -> list[Tensor]:
        pairs = zip(self.tokenizers, self.models, strict=True)
        return [_look_up(model, range(tokenizer.vocab_size), device) for tokenizer, model in pairs]

    def _run(self, model: CLIPTextModel, ids: Tensor, clip_skip: int) -> tuple[Tensor, Tensor | None]:
        """The hidden states that the denoiser reads, and the pooled vector where the encoder projects one."""
        reading = self._reading
        from_end = max(clip_skip, reading.min_clip_skip) - reading.missing_layers
        if from_end > model.config.num_hidden_layers:
            raise StratypeError(f"Clip skip {clip_skip} leaves none of this text encoder's layers.")
        output = model(ids, output_hidden_states=from_end > 1)
        pooled = output.get("text_embeds") if reading.pooled else None
        if from_end == 1:
            return output.last_hidden_state, pooled
        states = output.hidden_states[-from_end]
        if reading.final_norm:
            states = model.final_layer_norm(states)
        return states, pooled

    def _with_emphasis(self, states: Tensor, tokens: Sequence[Sequence[Token]]) -> Tensor:
        weights = _column(tokens, "weight")
        if all(set(row) == {1} for row in weights):
            return states
        by_chunk = torch.tensor(weights, device=states.device).view(len(states), -1)
        return weighted(states, by_chunk, restore_mean=self._reading.renormalises_emphasis)


def weighted(states: Tensor, weights: Tensor, restore_mean: bool) -> Tensor:
    """A1111's emphasis on `[chunks, tokens, width]` states: scale each token's, then restore the chunk's mean."""
    scaled = states.float() * weights[..., None]
    if restore_mean:
        # CLIP's tokens all have means of one sign, which keeps this ratio within the range of the weights. Where an
        # encoder's means cancel out instead, it could be anything, so it is held to that range.
        ratio = (scaled.mean((1, 2)) / states.float().mean((1, 2))).nan_to_num(1.0)
        ratio = ratio.clamp(weights.amin(1).clamp(min=0.1), weights.amax(1))
        scaled = scaled / ratio[:, None, None]
    return scaled.to(states.dtype)


def _column(tokens: Sequence[Sequence[Token]], field: str) -> list[list[float]]:
    return [[getattr(token, field) for token in row] for row in tokens]


@torch.no_grad()
def _look_up(model: CLIPTextModel, ids: Sequence[int], device: torch.device) -> Tensor:
    """The float32 vectors of some tokens, also from a table that has been offloaded."""
    table = model.get_input_embeddings()
    table_device = device if table.weight.is_meta else table.weight.device
    vectors: Tensor = table(torch.tensor(ids, dtype=torch.long, device=table_device))
    return vectors.to(device, torch.float32)


@contextmanager
def _substituting(
    model: CLIPTextModel, tokens: Sequence[Sequence[Token]], rows: Sequence[_Row], vectors: Mapping[str, Tensor]
) -> Iterator[None]:
    """Put concepts' vectors in their slots as they leave the embedding table."""
    places = []
    replacements = []
    # One `unbind` has one kernel in the backward pass, where indexing would have several for each layer.
    unbound = {name: tensor.flatten(0, 1).unbind() for name, tensor in vectors.items()}
    for number, (row_tokens, row) in enumerate(zip(tokens, rows, strict=True)):
        for position, token in enumerate(row_tokens):
            if token.slot:
                name, vector_index = token.slot
                layer = row.layer % len(vectors[name])  # A plain TI concept has one set of vectors for all layers.
                places.append(number * len(row_tokens) + position)
                replacements.append(unbound[name][layer * vectors[name].shape[1] + vector_index])
    thread = threading.get_ident()

    def substitute(_table: object, _ids: object, embedded: Tensor) -> Tensor | None:
        if not places or threading.get_ident() != thread:
            return None
        index = send(torch.tensor(places), embedded.device)
        # MPS has `index_put`, but no `index_copy` before PyTorch 2.8.
        flat = embedded.flatten(0, 1).index_put((index,), torch.stack(replacements).to(embedded))
        return flat.view_as(embedded)

    with model.get_input_embeddings().register_forward_hook(substitute):
        yield
