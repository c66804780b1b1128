import time
from itertools import combinations, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stratype.glyphs.line_breaks import segments, wrap
from stratype.glyphs.shaping import shape_text


@pytest.mark.parametrize(
    "pieces",
    [
        "欢迎|光临，|北京|大学",
        "今日は|晴れです。|ショップ|「東京」|へ",
        "ยินดี|ต้อนรับ|สู่|ประเทศไทย",
        "안녕하세요 |세계",
        "OPEN |24/7 |drive-in |wait—what?!no",
        "𠮷|野家 |OPEN",
    ],
)
def test_a_line_may_end_between_words_and_never_before_closing_punctuation(pieces):
    assert segments(pieces.replace("|", "")) == pieces.split("|")


@pytest.mark.parametrize(
    ("aspect", "lines"), [(10, "欢迎光临北京大学"), (2, "欢迎光临|北京大学"), (0.5, "欢迎|光临|北京|大学")]
)
def test_chinese_wraps_to_suit_its_box_and_gains_no_spaces(aspect, lines):
    assert wrap("欢迎光临北京大学", len, aspect, 0.2) == lines.split("|")


@given(st.text(st.sampled_from("ab -/。「东京のดี\ud800😀"), max_size=12))
def test_the_segments_join_to_the_paragraph(text):
    assert "".join(segments(text)) == " ".join(text.split())


@given(st.lists(st.integers(1, 9), min_size=1, max_size=6), st.floats(0.1, 30))
def test_no_other_breaking_fits_a_smaller_box(lengths, aspect):
    words = ["a" * length for length in lengths]

    def box_height(lines):
        return max(max(map(len, lines)) / aspect, len(lines) - 0.2)

    heights = []
    for count in range(len(words)):
        for breaks in combinations(range(1, len(words)), count):
            spans = pairwise([0, *breaks, len(words)])
            heights.append(box_height([" ".join(words[start:end]) for start, end in spans]))
    assert box_height(wrap(" ".join(words), len, aspect, 0.2)) == pytest.approx(min(heights))


def test_the_longest_text_wraps_quickly():
    paragraph = "".join(chr(0x4E00 + 7 * index) for index in range(500))
    started = time.process_time()
    lines = wrap(paragraph, lambda text: sum(ord(character) ** 0.5 for character in text) / 150, 1, 0.2)
    assert "".join(lines) == paragraph
    assert time.process_time() - started < 1


def test_a_text_without_spaces_is_shaped_in_several_lines():
    """The bundled font has Lao, which is broken as Thai is."""
    assert shape_text("ພາສາລາວຍິນດີຕ້ອນຮັບ", aspect=1).text.count("\n") >= 2
