import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms

from stratype.errors import StratypeError
from stratype.pixels import as_mask, as_picture, decode_picture, open_picture

SCENE = Image.fromarray(np.uint8([[[200, 40, 40], [40, 160, 60]], [[40, 80, 200], [128, 128, 128]]])).resize(
    (96, 64), Image.Resampling.NEAREST
)


def encoded(image, format, **options):
    image.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def distance(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


@pytest.fixture
def file(tmp_path):
    def write(data):
        (tmp_path / "picture.jpg").write_bytes(data)
        return tmp_path / "picture.jpg"

    return write


@pytest.mark.parametrize(
    ("mode", "format"),
    [
        *(("RGB", format) for format in ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF")),
        *(("CMYK", "JPEG"), ("CMYK", "TIFF"), ("LAB", "TIFF"), ("P", "PNG"), ("RGBA", "PNG")),
    ],
)
def test_every_format_and_mode_gives_the_same_rgb_whatever_the_extension(mode, format, file):
    source = SCENE.quantize() if mode == "P" else SCENE.convert(mode)
    picture = open_picture(path := file(encoded(source, format)))
    assert picture.mode == "RGB"
    assert distance(decode_picture(path).convert("RGB"), SCENE) < 5
    assert distance(picture, SCENE) < 5


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF"])
def test_a_photo_taken_sideways_is_turned_upright_once(format, file):
    exif = Image.Exif()
    exif[0x0112] = 6
    path = file(encoded(SCENE.transpose(Image.Transpose.ROTATE_90), format, exif=exif.tobytes()))
    assert distance(open_picture(path), SCENE) < 5
    assert not open_picture(path).getexif()
    assert decode_picture(path).size == SCENE.size


GREY = np.asarray(SCENE.convert("L"))


@pytest.mark.parametrize(
    ("values", "format"),
    [
        (GREY, "PNG"),
        (GREY.astype("<u2") * 257, "PNG"),
        ((GREY.astype("<u2") * 257).astype(">u2"), "TIFF"),
        (GREY.astype("<u2"), "TIFF"),
        (GREY.astype(np.float32) / 255, "TIFF"),
        (GREY.astype(np.float32), "TIFF"),
        (GREY.astype(np.float32) * 257, "TIFF"),
        (GREY.astype(np.int32), "TIFF"),
        (GREY.astype(np.int32) * 257, "TIFF"),
    ],
)
def test_grey_of_any_depth_keeps_its_tones(values, format, file):
    path = file(encoded(Image.fromarray(values), format))
    assert distance(open_picture(path), GREY[..., None]) == distance(decode_picture(path), GREY) == 0


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_zeros_and_ones_are_black_and_white(dtype, file):
    path = file(encoded(Image.fromarray(np.array([[0, 1]], dtype)), "TIFF"))
    assert np.asarray(decode_picture(path)).tolist() == [[0, 255]]


def test_floats_may_overshoot_a_little(file):
    path = file(encoded(Image.fromarray(np.float32([[-0.02, 0.2, 1.02]])), "TIFF"))
    assert np.asarray(decode_picture(path)).tolist() == [[0, 51, 255]]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (np.float32([[0, np.nan]]), "NaN or infinite"),
        (np.float32([[0, np.inf]]), "NaN or infinite"),
        (np.float32([[-1, 1]]), "from -1 to 1"),
        (np.float32([[0, 4.5]]), "from 0 to 4.5"),
        (np.int32([[0, 4095]]), "from 0 to 4095"),
        (np.int32([[0, 100_000]]), "from 0 to 100000"),
    ],
)
def test_deep_grey_on_no_known_scale_is_refused(values, cause, file):
    with pytest.raises(StratypeError, match=cause):
        open_picture(file(encoded(Image.fromarray(values), "TIFF")))


def test_colours_are_taken_through_the_embedded_profile(file):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    picture = open_picture(file(encoded(SCENE, "PNG", icc_profile=swapped)))
    assert distance(picture, np.asarray(SCENE)[..., ::-1]) < 1
    assert "icc_profile" not in picture.info
    assert distance(open_picture(file(encoded(SCENE.convert("L"), "PNG", icc_profile=srgb))), GREY[..., None]) < 1


def test_a_broken_profile_is_reported_and_the_picture_kept(file, caplog):
    assert distance(open_picture(file(encoded(SCENE, "PNG", icc_profile=b"junk"))), SCENE) == 0
    assert "colour profile" in caplog.text


def test_transparency_is_kept_however_it_is_stored(file):
    opaque = GREY != 128
    alpha = Image.fromarray(opaque).convert("L")
    palette = SCENE.quantize()
    for data in (
        encoded(Image.merge("RGBA", (*SCENE.split(), alpha)), "WEBP", lossless=True),
        encoded(Image.merge("LA", (SCENE.convert("L"), alpha)), "PNG"),
        encoded(palette, "PNG", transparency=palette.getpixel((95, 63))),
        encoded(SCENE, "PNG", transparency=(128, 128, 128)),
        encoded(Image.fromarray(GREY.astype("<u2") * 257), "PNG", transparency=128 * 257),
    ):
        assert distance(open_picture(file(data)).getchannel("A"), alpha) == 0
        assert distance(decode_picture(file(data)).convert("RGBA").getchannel("A"), alpha) == 0


def test_alpha_that_hides_nothing_is_not_transparency(file):
    assert open_picture(file(encoded(Image.new("RGBA", (8, 8), (1, 2, 3, 254)), "PNG"))).mode == "RGB"


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "HEIF"])
@pytest.mark.parametrize("share", [0, 0.1, 0.8])
def test_a_picture_that_is_cut_short_is_named(format, share, file):
    data = encoded(SCENE, format)
    with pytest.raises(StratypeError, match=r"picture\.jpg.* is damaged"):
        open_picture(file(data[: int(len(data) * share)]))


def test_a_missing_picture_is_named(tmp_path):
    with pytest.raises(StratypeError, match=r"absent\.png: No such file"):
        decode_picture(tmp_path / "absent.png")


@pytest.mark.parametrize("side", [13_000, 100_000])
def test_a_picture_over_the_limit_is_refused_from_its_header(side, file):
    data = bytearray(encoded(SCENE, "PNG"))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(StratypeError, match="over the limit of 160 megapixels"):
        open_picture(file(data))


SMALL = [encoded(SCENE.resize((8, 8)), format) for format in ("JPEG", "PNG", "WEBP", "HEIF", "TIFF", "BMP", "GIF")]


@settings(max_examples=200)
@given(st.sampled_from(SMALL), st.floats(0, 1), st.binary(min_size=1, max_size=2))
def test_any_mutated_picture_gives_pixels_or_our_own_error(tmp_path_factory, data, where, patch):
    at = int(where * len(data))
    (path := tmp_path_factory.getbasetemp() / "any.png").write_bytes(data[:at] + patch + data[at + len(patch) :])
    try:
        modes = open_picture(path).mode, decode_picture(path).convert("RGBA").mode
    except StratypeError:
        return
    assert modes in (("RGB", "RGBA"), ("RGBA", "RGBA"))


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA", "I;16"])
def test_a_picture_in_memory_is_treated_as_its_file_is(mode, tmp_path):
    image = SCENE.convert("L").convert("I").convert(mode) if mode == "I;16" else SCENE.convert(mode)
    if "A" in mode:
        image.putalpha(SCENE.convert("L"))
    image.getexif()[0x0112] = 6
    path = tmp_path / "picture.png"
    image.save(path, exif=image.getexif())
    before = image.tobytes()

    for source in (image, str(path), path):
        assert as_picture(source).size == SCENE.size[::-1]
        assert as_picture(source).tobytes() == open_picture(path).tobytes()
        assert as_mask(source).tobytes() == decode_picture(path).tobytes()
    assert image.tobytes() == before
    assert image.getexif()[0x0112] == 6


@pytest.mark.parametrize("mode", Image.MODES)
def test_a_picture_in_memory_may_have_any_mode(mode):
    image = Image.new(mode, (4, 3))
    assert as_picture(image).mode == ("RGBA" if mode in ("LA", "La", "PA", "RGBA", "RGBa") else "RGB")
    assert as_mask(image).convert("RGBA").size == (4, 3)


@pytest.mark.parametrize("convert", [as_picture, as_mask])
@pytest.mark.parametrize("source", [None, 3, b"a.png", np.zeros((4, 4)), [SCENE], Image.new("RGB", (0, 4))])
def test_what_is_no_picture_is_refused(convert, source):
    with pytest.raises(StratypeError, match="PIL image"):
        convert(source)


def test_a_picture_whose_file_was_closed_unread_is_refused(file):
    with Image.open(file(encoded(SCENE, "PNG"))) as image:
        pass
    with pytest.raises(StratypeError, match="closed before it was read"):
        as_picture(image)
