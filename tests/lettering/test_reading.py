import sys

import numpy as np
import pytest
from PIL import Image

from stratype.errors import StratypeError
from stratype.lettering.glyphs import shape_text
from stratype.lettering.reading import misread, require_reader

TOP, BOTTOM = (0.1, 0.05, 0.9, 0.4), (0.1, 0.55, 0.9, 0.95)


def written(*texts):
    ink = sum(
        shape_text(text).placed(box).outline.coverage(192, 192) for text, box in zip(texts, (TOP, BOTTOM), strict=False)
    )
    return Image.fromarray((255 - 255 * ink).astype(np.uint8)).convert("RGB")


def test_only_the_wrong_text_is_reported():
    assert misread(written("STQP", "Café"), ["STOP", "Café"], [TOP, BOTTOM]) == [("STOP", "STQP")]


@pytest.mark.parametrize("text", ["O", "?", "Deep\nLearning"])
def test_lone_characters_and_several_lines_are_read(text):
    assert misread(written(text), [text], [TOP]) == []


def test_a_missing_text_is_wrong():
    assert misread(Image.new("RGB", (96, 96), "white"), ["NO WAY"], [TOP]) == [("NO WAY", "")]


def test_a_script_that_the_reader_does_not_know_is_passed_with_a_warning(caplog):
    assert misread(written("سلام"), ["سلام"], [TOP]) == []
    assert "cannot check" in caplog.text


def test_a_missing_reader_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "rapidocr", None)
    with pytest.raises(StratypeError, match=r"stratype\[ocr\]"):
        require_reader()
