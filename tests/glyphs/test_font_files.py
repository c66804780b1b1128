import gzip
import shutil

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from fontTools.ttLib import TTFont
from fontTools.ttLib.tables.DefaultTable import DefaultTable
from hypothesis import given
from hypothesis import strategies as st

from stratype.errors import StratypeError
from stratype.glyphs.font_files import open_face
from stratype.glyphs.shaping import shape_text


def small_font():
    """A is a triangle, and the smiley has no outline, as in an emoji font."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    pen.lineTo((400, 700))
    pen.lineTo((800, 0))
    pen.closePath()
    glyphs = {".notdef": TTGlyphPen(None).glyph(), "A": pen.glyph(), "smiley": TTGlyphPen(None).glyph()}
    builder = FontBuilder(1000)
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap({ord("A"): "A", ord("😀"): "smiley"})
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
    builder.setupHorizontalHeader(ascent=1000, descent=0)
    return builder.font


def saved(font, path, flavor=None):
    font.flavor = flavor
    font.save(path)
    return path


def with_table(font, tag):
    font[tag] = DefaultTable(tag)
    font[tag].data = bytes(16)
    return font


@pytest.mark.parametrize("flavor", ["woff", "woff2"])
def test_a_web_font_gives_the_same_outlines_whatever_its_suffix(tmp_path, flavor):
    plain = shape_text("AA", saved(small_font(), tmp_path / "plain.ttf"))
    web = shape_text("AA", saved(small_font(), tmp_path / "web.ttf", flavor))
    assert np.array_equal(web.outline.curves, plain.outline.curves)


@pytest.mark.parametrize("flavor", ["woff", "woff2"])
def test_a_web_font_that_is_cut_short_is_damaged(tmp_path, flavor):
    path = saved(small_font(), tmp_path / f"cut.{flavor}", flavor)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(StratypeError, match="is damaged"):
        open_face(path)


@pytest.mark.parametrize(("tag", "kind"), [("CBDT", "a colour bitmap font"), ("EBDT", "a bitmap font")])
def test_a_font_of_bitmaps_alone_is_named(tmp_path, tag, kind):
    font = with_table(TTFont(saved(small_font(), tmp_path / "plain.ttf")), tag)
    del font["glyf"], font["loca"]
    with pytest.raises(StratypeError, match=f"emoji.ttf is {kind}"):
        open_face(saved(font, tmp_path / "emoji.ttf"))


@pytest.mark.parametrize("tag", ["sbix", "COLR", "SVG "])
def test_a_colour_font_gives_the_outlines_that_it_has_and_is_named_for_the_rest(tmp_path, tag):
    path = saved(with_table(small_font(), tag), tmp_path / "emoji.ttf")
    assert shape_text("A", path).characters == ("A",)
    for text in ("😀", "B"):
        with pytest.raises(StratypeError, match=rf"a colour .*font \({tag.strip()}\)"):
            shape_text(text, path)


def test_a_zip_of_fonts_is_named(tmp_path):
    (tmp_path / "family").mkdir()
    saved(small_font(), tmp_path / "family" / "regular.ttf")
    shutil.make_archive(tmp_path / "family", "zip", tmp_path / "family")
    with pytest.raises(StratypeError, match=r"is a zip archive\. Unpack it"):
        open_face(tmp_path / "family.zip")


@pytest.mark.parametrize(
    ("beginning", "kind"),
    [
        (b"\x80\x01\x10\x00\x00\x00%!PS-AdobeFont-1.0: CMR10", "a PostScript Type 1 font"),
        (b"%!PS-AdobeFont-1.0: CMR10", "a PostScript Type 1 font"),
        (b"STARTFONT 2.1\n", "a bitmap font"),
        (gzip.compress(b"font", mtime=0), "an archive"),
        (bytes(8) + b"\x01\x00\x02\x00" + bytes(22) + b"LP", "an Embedded OpenType font"),
        (b'<?xml version="1.0"?>\n<svg><defs><font>', "an SVG font"),
        (b"\n<!DOCTYPE html>\n<html><svg>", "a web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"),
    ],
)
def test_another_kind_of_file_is_named(tmp_path, beginning, kind):
    (tmp_path / "font.ttf").write_bytes(beginning)
    with pytest.raises(StratypeError, match=f"font.ttf is {kind}"):
        open_face(tmp_path / "font.ttf")


@given(st.sampled_from([b"", b"wOFF", b"wOF2", b"OTTO", b"ttcf", b"\x00\x01\x00\x00"]), st.binary(max_size=80))
def test_any_other_bytes_are_one_clear_error(tmp_path_factory, signature, rest):
    path = tmp_path_factory.getbasetemp() / "noise.ttf"
    path.write_bytes(signature + rest)
    with pytest.raises(StratypeError, match=r"noise\.ttf is "):
        open_face(path)
