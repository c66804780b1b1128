import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mini.vocabulary import TOKENS, WIDTH, WORDS, build_tokenizer, subject_code
from mini.world.canvas import box, disc
from mini.world.looks import COLOURS, HELD_OUT_TEXTURES, TEXTURES, accent, repaint
from mini.world.subjects import HELD_OUT_OBJECTS


@pytest.fixture(scope="module")
def tokenizer():
    return build_tokenizer()


def code(outline, colour="red", texture="plain"):
    return subject_code(repaint(np.dstack([outline] * 4), COLOURS[colour], accent(COLOURS[colour]), TEXTURES[texture]))


def test_each_known_word_is_one_token_and_no_held_out_word_is(tokenizer):
    assert [tokenizer.tokenize(word) for word in WORDS] == [[f"{word}</w>"] for word in WORDS]
    assert all(len(tokenizer.tokenize(word)) > 1 for word in [*HELD_OUT_OBJECTS, *HELD_OUT_TEXTURES])


@given(st.text(max_size=80))
def test_any_prompt_has_tokens(tokenizer, prompt):
    assert len(tokenizer(prompt, padding="max_length", truncation=True).input_ids) == TOKENS
    assert tokenizer.unk_token not in tokenizer.tokenize(prompt)


def test_outline_colour_and_texture_each_move_the_code_more_than_a_nudge_does():
    ball = disc(0.5, 0.5, 0.45)
    start = code(ball)
    others = [code(box(0.5, 0.5, 0.9, 0.5)), code(ball, colour="orange"), code(ball, texture="dotted")]
    nudge = np.linalg.norm(code(disc(0.505, 0.5, 0.45)) - start)
    assert start.shape == (WIDTH,)
    assert min(np.linalg.norm(other - start) for other in others) > 3 * nudge


def test_the_code_says_where_each_colour_lies():
    ball, top = disc(0.5, 0.5, 0.45), box(0.5, 0, 2, 1)
    sprite = np.dstack([top, top, 1 - top, ball])
    assert np.linalg.norm(subject_code(sprite) - subject_code(sprite[::-1])) > 1
