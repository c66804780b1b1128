"""Gives each block a prompt of its own: P+'s `U(x | t, p_1, ..., p_n)`, where the blocks rewrite the text.

A block cannot be handed a fresh embedding, since it expects the text as the blocks before it left it. So every
distinct prompt is a stream of tokens that passes through all the blocks, and reads itself and the one picture. A block
chooses only which stream the picture reads. The sequence is the streams end to end, and then the picture.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from stratype.backends.timeline import is_isolated
from stratype.core.conditioning import Conditioning, EncodedPrompts
from stratype.core.layers import POOLED, Grid, Layer
from stratype.core.prompts import LayeredPrompt, Prompt
from stratype.core.regions import WHOLE_PICTURE, Region
from stratype.core.spec import ModelSpec


class Stream(NamedTuple):
    prompts: tuple[Prompt, ...]
    """One for each picture of the batch."""
    isolated: Region | None = None
    """If the stream is an isolated region's, it sees only that part of the picture."""


Reading = tuple[tuple[Region, Stream], ...]
"""The stream that each part of the picture reads in one block. The first is the whole picture's, and later ones win."""


@dataclass(frozen=True)
class Routing:
    """What every block reads in one call of the transformer."""

    encoded: EncodedPrompts
    readings: dict[Layer, Reading]
    pooled_prompts: Sequence[Prompt]

    @classmethod
    def of_conditioning(cls, conditioning: Conditioning, spec: ModelSpec) -> Self:
        readings: dict[Layer, Reading] = {}
        for layer in spec.layers.blocks:
            readings[layer] = ((WHOLE_PICTURE, Stream(tuple(conditioning.prompts[layer.name]))),)
        return cls(conditioning.encoded, readings, conditioning.prompts.get(POOLED, ()))

    @classmethod
    def of_prompts(
        cls, encoded: EncodedPrompts, prompts: Sequence[LayeredPrompt], progress: float, grid: Grid, spec: ModelSpec
    ) -> Self:
        routing = cls.of_conditioning(Conditioning.routed(encoded, prompts, spec.layers, progress), spec)
        regions_of_pictures = [prompt.regions_by_layer(spec.layers, progress) for prompt in prompts]
        for layer in spec.layers.blocks:
            for routes in zip(*(regions[layer.name] for regions in regions_of_pictures), strict=True):
                region = routes[0].region
                isolated = region if is_isolated(routes[0], grid, spec) else None
                routing.readings[layer] += ((region, Stream(tuple(route.prompt for route in routes), isolated)),)
        return routing

    @property
    def streams(self) -> list[Stream]:
        """Those that any block reads, in their order in the sequence."""
        streams = []
        for reading in self.readings.values():
            streams += [stream for _, stream in reading]
        return list(dict.fromkeys(streams))

    def text(self) -> Tensor:
        """`[batch, streams * tokens, width]`"""
        any_layer = next(iter(self.readings)).name
        return torch.cat([self.encoded.at(any_layer, stream.prompts) for stream in self.streams], dim=1)


class Group(NamedTuple):
    """Runs of positions in the sequence. These queries attend to these keys alone."""

    queries: list[slice]
    keys: list[slice]


@dataclass(frozen=True)
class TokenLayout:
    """Where the streams and the picture lie in the sequence."""

    streams: Sequence[Stream]
    stream_length: int
    grid: Grid
    """Of the picture's tokens."""
    reference_length: int
    """The tokens of any reference pictures, which follow the picture's own."""

    @property
    def picture_tokens(self) -> slice:
        start = len(self.streams) * self.stream_length
        return slice(start, start + math.prod(self.grid))

    def tokens_of(self, stream: Stream) -> Tensor:
        return torch.arange(self.stream_length) + self.streams.index(stream) * self.stream_length

    def text_positions(self, ids: Tensor) -> Tensor:
        """Each stream has a lone prompt's `ids`, which put it at the top left corner of the picture that it sees."""
        positions = []
        for stream in self.streams:
            rows, columns = (stream.isolated or WHOLE_PICTURE).cells(self.grid)
            stream_ids = ids.clone()
            stream_ids[..., 1] += rows.start
            stream_ids[..., 2] += columns.start
            positions.append(stream_ids)
        return torch.cat(positions, dim=-2)

    def groups(self, reading: Reading) -> list[Group]:
        """One for each stream. Every token is a query in exactly one."""
        stream_read = torch.empty(self.grid, dtype=torch.long)
        for region, stream in reading:
            stream_read[region.cells(self.grid)] = self.streams.index(stream)
        cells = torch.arange(self.picture_tokens.start, self.picture_tokens.stop).view(self.grid)
        references = torch.arange(self.reference_length) + self.picture_tokens.stop
        _, main_stream = reading[0]

        groups = []
        for index, stream in enumerate(self.streams):
            text = self.tokens_of(stream)
            queries = [text, cells[stream_read == index]]
            if stream == main_stream:
                queries.append(references)
            visible_cells = cells[(stream.isolated or WHOLE_PICTURE).cells(self.grid)]
            keys = [text, visible_cells.flatten(), references]
            groups.append(Group(_runs(torch.cat(queries)), _runs(torch.cat(keys))))
        return groups


def _runs(positions: Tensor) -> list[slice]:
    """Rising positions, as the fewest slices. A GPU copies a slice much faster than it gathers by an index."""
    starts = (positions.diff() != 1).nonzero().flatten() + 1
    return [slice(int(run[0]), int(run[-1]) + 1) for run in positions.tensor_split(starts)]
