import unicodedata

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.t2CharStringPen import T2CharStringPen
from fontTools.ttLib import TTCollection, TTFont
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont

from stratype.errors import StratypeError
from stratype.glyphs.shaping import BUNDLED_FONT, MAX_CHARACTERS, shape_text

PICTURE = (0, 0, 1, 1)


def left_to_right(text, **options):
    glyphs = shape_text(text, **options)
    lefts = [outline.bounds[0] for outline in glyphs.outlines]
    return "".join(glyphs.characters[index] for index in np.argsort(lefts))


@pytest.fixture(scope="module")
def cff_font(tmp_path_factory):
    """O is a disc of cubic curves, T a cross of two bars that overlap, and E is empty."""
    pens = {name: T2CharStringPen(1000, None) for name in (".notdef", "O", "T", "E")}
    pens["O"].moveTo((1000, 500))
    pens["O"].curveTo((1000, 776), (776, 1000), (500, 1000))
    pens["O"].curveTo((224, 1000), (0, 776), (0, 500))
    pens["O"].curveTo((0, 224), (224, 0), (500, 0))
    pens["O"].curveTo((776, 0), (1000, 224), (1000, 500))
    pens["O"].closePath()
    for left, bottom, right, top in [(0, 400, 1000, 600), (400, 0, 600, 1000)]:
        pens["T"].moveTo((left, bottom))
        for corner in [(right, bottom), (right, top), (left, top)]:
            pens["T"].lineTo(corner)
        pens["T"].closePath()
    builder = FontBuilder(1000, isTTF=False)
    builder.setupGlyphOrder(list(pens))
    builder.setupCharacterMap({ord(name): name for name in "OTE"})
    builder.setupCFF("Shapes", {}, {name: pen.getCharString() for name, pen in pens.items()}, {})
    builder.setupHorizontalMetrics(dict.fromkeys(pens, (1000, 0)))
    builder.setupHorizontalHeader(ascent=1000, descent=0)
    path = tmp_path_factory.mktemp("fonts") / "shapes.otf"
    builder.save(path)
    return path


@pytest.mark.parametrize("text", ["A", "g", "&", "Ç", "Ω", "Ж", "ש"])
def test_a_character_looks_as_freetype_draws_it(text):
    canvas = Image.new("L", (900, 900))
    ImageDraw.Draw(canvas).text((100, 100), text, fill=255, font=ImageFont.truetype(BUNDLED_FONT, 512))
    expected = np.array(canvas.crop(canvas.getbbox()).resize((64, 64), Image.Resampling.BOX)) / 255
    glyphs = shape_text(text)
    drawn = glyphs.placed(PICTURE, picture_aspect=glyphs.aspect).outline.coverage(64, 64)
    assert np.abs(drawn - expected).mean() < 0.015


def test_characters_are_in_reading_order_without_spaces_or_optional_ligatures():
    assert shape_text(" fin\tde ").characters == tuple("finde")


def test_pairs_are_kerned():
    first, second = shape_text("AV").outlines
    assert second.bounds[0] < first.bounds[2]


def test_accents_give_the_same_outlines_composed_or_not():
    composed, decomposed = (shape_text(unicodedata.normalize(form, "Việt йά")) for form in ("NFC", "NFD"))
    assert composed.characters == decomposed.characters == tuple("Việtйά")
    assert np.array_equal(composed.outline.curves, decomposed.outline.curves)


def test_an_accent_with_no_composed_form_stays_with_its_letter():
    glyphs = shape_text("x\u0301y")
    assert glyphs.characters == ("x\u0301", "y")
    assert len(glyphs.outlines[0].contours) == 2


def test_arabic_is_joined():
    glyphs = shape_text("سلم")
    assert glyphs.placed(PICTURE, picture_aspect=glyphs.aspect).outline.coverage(200, 50).any(axis=0).all()
    assert shape_text("سلام").characters == ("س", "لا", "م")


def test_digits_run_rightwards_inside_text_that_runs_leftwards():
    assert left_to_right("אב 12 גד") == "דג12בא"
    assert left_to_right("باب 25") == "25باب"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_lines_are_centred_and_evenly_spaced(newline):
    bounds = np.array([outline.bounds for outline in shape_text(newline.join("HIT")).outlines])
    assert bounds[:, 0] == pytest.approx(-bounds[:, 2])
    assert (bounds[1:, 1] > bounds[:-1, 3]).all()
    assert bounds[1, 3] - bounds[0, 3] == pytest.approx(bounds[2, 3] - bounds[1, 3])


@pytest.mark.parametrize(
    ("aspect", "lines"), [(20, "FRESH BREAD EVERY DAY"), (4, "FRESH BREAD\nEVERY DAY"), (1, "FRESH\nBREAD\nEVERY\nDAY")]
)
def test_a_long_text_wraps_to_suit_its_box(aspect, lines):
    assert shape_text("FRESH BREAD EVERY DAY", aspect=aspect).text == lines


def test_given_line_breaks_are_kept():
    assert shape_text("NO WAY\nOUT", aspect=0.1).text == "NO WAY\nOUT"


def test_a_wrapped_line_keeps_the_direction_of_its_paragraph():
    *_, last_letter, mark = shape_text("שלום ok!", aspect=1).outlines
    assert mark.bounds[0] < last_letter.bounds[0]


def test_cubic_curves_become_quadratic(cff_font):
    disc = shape_text("O", cff_font).placed(PICTURE).outline
    assert disc.coverage(64, 64).mean() == pytest.approx(np.pi / 4, abs=0.005)


def test_overlaps_are_removed(cff_font):
    cross = shape_text("T", cff_font).outline
    assert (len(cross.contours), len(cross.curves)) == (1, 12)


def test_a_collection_gives_its_first_font(cff_font, tmp_path):
    collection = TTCollection()
    collection.fonts = [TTFont(cff_font)]
    collection.save(tmp_path / "shapes.ttc")
    assert len(shape_text("T", tmp_path / "shapes.ttc").outline.curves) == 12


def test_a_character_that_the_font_lacks_is_named(cff_font):
    with pytest.raises(StratypeError, match=r"DejaVuSans-Bold.ttf lacks '猫' \(U\+732B"):
        shape_text("a 猫")
    with pytest.raises(StratypeError, match="no outline for 'E'"):
        shape_text("TOE", cff_font)


def test_a_missing_font_is_named(tmp_path):
    with pytest.raises(StratypeError, match=r"absent\.ttf: No such file"):
        shape_text("A", tmp_path / "absent.ttf")


@pytest.mark.parametrize("kept", [slice(0), slice(20), slice(400_000), slice(1000, 2000)])
def test_a_damaged_font_is_named(tmp_path, kept):
    (tmp_path / "cut.ttf").write_bytes(BUNDLED_FONT.read_bytes()[kept])
    with pytest.raises(StratypeError, match=r"cut\.ttf is damaged"):
        shape_text("A", tmp_path / "cut.ttf")


def test_a_font_whose_character_map_is_wiped_is_called_damaged(tmp_path):
    data = bytearray(BUNDLED_FONT.read_bytes())
    with TTFont(BUNDLED_FONT) as font:
        table = font.reader.tables["cmap"]
    data[table.offset : table.offset + table.length] = bytes(table.length)
    (tmp_path / "wiped.ttf").write_bytes(data)
    with pytest.raises(StratypeError, match=r"wiped\.ttf is damaged"):
        shape_text("A", tmp_path / "wiped.ttf")


@pytest.mark.parametrize("text", ["", " \n ", "\u200b"])
def test_a_blank_text_is_refused(text):
    with pytest.raises(StratypeError, match="nothing to draw"):
        shape_text(text, aspect=1)


def test_an_overlong_text_is_refused():
    with pytest.raises(StratypeError, match=f"up to {MAX_CHARACTERS}"):
        shape_text("a" * (MAX_CHARACTERS + 1))


@given(st.text(st.characters(max_codepoint=0x6FF) | st.sampled_from(" \n(1)\u200d\u202e\ud800"), max_size=8))
def test_any_text_is_drawn_or_refused(text):
    try:
        glyphs = shape_text(text, aspect=1)
    except StratypeError:
        return
    assert glyphs.placed(PICTURE).outline.coverage(16, 16).sum() > 0
