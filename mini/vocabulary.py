"""The words that the model knows, and the open vocabulary that lets it learn subjects that it has no word for.

Textual inversion works on Stable Diffusion because some word vector lies near every subject. A model with two dozen
nouns has no such space. So each nameless subject is captioned `thing`, and a code of its outline, colours and texture
is added to that word's vector. The code is thrown away after training, and inversion finds it again.
"""

import re
from itertools import product

import numpy as np
from tokenizers.pre_tokenizers import ByteLevel
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

from mini.world.canvas import LUMA, SIZE, Array, X, Y
from mini.world.looks import COLOURS, TEXTURES
from mini.world.places import PLACES
from mini.world.scenes import OPENINGS, SIGN, THING, WORDINGS
from mini.world.subjects import OBJECTS

TOKENS = 48
WIDTH = 128

_PHRASES = (*OPENINGS, *WORDINGS, *(place.phrase for place in PLACES.values()))
WORDS = sorted({*OBJECTS, *COLOURS, *TEXTURES, THING, SIGN, "an", *re.findall("[a-z]+", " ".join(_PHRASES))})

_COSINES = np.cos(np.pi * np.arange(11)[:, None] * X[0])
_TYPICAL_OUTLINE = np.clip(1.6 - 3 * np.hypot(X - 0.5, Y - 0.5), 0, 1)


def build_tokenizer() -> CLIPTokenizer:
    """CLIP's tokenizer, with a token for each known word. Any other word is spelled out, so every prompt runs.

    Words are merged from their last letter backwards. Only one merge can then apply at a time, and none spoils another.
    """
    letters = sorted(ByteLevel.alphabet())
    pairs = set()
    for word in WORDS:
        for i in range(len(word) - 1):
            pairs.add((word[i], f"{word[i + 1 :]}</w>"))
    merges = sorted(pairs)
    tokens = [*letters, *(f"{letter}</w>" for letter in letters), *map("".join, merges)]
    vocab = {token: i for i, token in enumerate([*tokens, "<|startoftext|>", "<|endoftext|>"])}
    return CLIPTokenizer(vocab=vocab, merges=merges, model_max_length=TOKENS)


def build_clip(tokenizer: CLIPTokenizer, width: int, heads: int, layers: int) -> CLIPTextModel:
    """An untrained text encoder for that tokenizer."""
    config = CLIPTextConfig(
        vocab_size=len(tokenizer),
        hidden_size=width,
        intermediate_size=2 * width,
        num_attention_heads=heads,
        num_hidden_layers=layers,
        max_position_embeddings=TOKENS,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    return CLIPTextModel(config)


def subject_code(sprite: Array) -> Array:
    """What a sprite adds to the vector of `thing`. Subjects that look alike get codes that lie close."""
    outline = sprite[..., 3]
    colour = np.tensordot(outline, sprite[..., :3]) / outline.sum()
    markings = (sprite[..., :3] - colour) * outline[..., None]
    brightness = markings @ LUMA
    contrast = np.tensordot(brightness, markings) / outline.sum() / (0.02 + brightness.std())
    parts = [
        2.0 * _low_frequencies(outline - _TYPICAL_OUTLINE, orders=11),
        1.2 * (colour - 0.5),
        *(4.0 * _low_frequencies(markings[..., channel], orders=5)[1:] for channel in range(3)),
        0.8 * contrast,
        4.0 * _band_amplitudes(brightness),
    ]
    code = np.concatenate(parts).astype(np.float32)
    return np.pad(code, (0, WIDTH - len(code)))


def _low_frequencies(mask: Array, orders: int) -> Array:
    """The lowest DCT coefficients, with the finer ones raised so that they are not lost beside the rest."""
    order = np.add.outer(range(orders), range(orders))
    spectrum = _COSINES[:orders] @ mask @ _COSINES[:orders].T / SIZE**2
    return np.asarray(spectrum * np.sqrt(1 + order))[order < orders]


def _band_amplitudes(mask: Array) -> Array:
    """The amplitude in two bands of frequency and four directions, which tells stripes from spots wherever they lie."""
    down, across = np.meshgrid(np.fft.fftfreq(32, 1 / 32), np.arange(17), indexing="ij")
    power = abs(np.fft.rfft2(mask[1::3, 1::3], norm="forward")) ** 2
    bands = np.digitize(np.hypot(down, across), [2.5, 4, 7])
    directions = np.round(np.arctan2(down, across) * 4 / np.pi) % 4
    energies = []
    for band, direction in product((1, 2), range(4)):
        energies.append(power[(bands == band) & (directions == direction)].sum())
    return np.sqrt(energies)
