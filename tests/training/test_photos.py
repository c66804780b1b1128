import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from stratype.errors import StratypeError
from stratype.training.photos import find_photos, load_photo


def photo(path, size=(48, 32), colour="red", mode="RGB"):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new(mode, size, colour).save(path)
    return path


def left_half(path, size=(32, 32)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.uint8([[255, 0]])).resize(size, Image.Resampling.NEAREST).save(path)


def names(source):
    return [file.path.name for file in find_photos(source)]


def test_a_folder_gives_its_photos_in_order_and_passes_over_litter(tmp_path, caplog):
    for name in ("b.JPG", "急須.webp", "A.png", "c [1].HEIC"):
        photo(tmp_path / name)
    for name in (".DS_Store", "._b.JPG", "Thumbs.db", "A.npz", "b.AAE", "A.txt"):
        (tmp_path / name).write_bytes(b"litter")
    assert names(tmp_path) == ["A.png", "b.JPG", "c [1].HEIC", "急須.webp"]
    assert not caplog.text


def test_whatever_else_is_left_out_is_named(tmp_path, caplog):
    photo(tmp_path / "a.png")
    photo(tmp_path / "2024_rejects" / "b.png")
    (tmp_path / "c.DNG").touch()
    assert names(tmp_path) == ["a.png"]
    assert "2024_rejects, c.DNG" in caplog.text


def test_files_can_be_given_singly_or_by_a_shell_pattern(tmp_path):
    first, second = photo(tmp_path / "a.png"), photo(tmp_path / "b.png")
    left_half(tmp_path / "a-masklabel.png", (48, 32))
    (tmp_path / "a.txt").write_text("a cat")
    assert names([second, first, second]) == ["b.png", "a.png"]
    assert find_photos(sorted(tmp_path.iterdir())) == find_photos(tmp_path)
    assert find_photos(first) == find_photos(tmp_path)[:1]


def test_kohyas_numbered_subfolders_are_searched(tmp_path, caplog):
    for name in ("10_sks teapot/a.png", "5_lid/b.png", "0_unused/c.png", "samples/d.png"):
        photo(tmp_path / name)
    assert names(tmp_path) == ["a.png", "b.png"]
    assert "one concept from 10_sks teapot, 5_lid" in caplog.text


def test_no_photos_is_an_error(tmp_path):
    with pytest.raises(StratypeError, match="no photos in"):
        find_photos(tmp_path)
    with pytest.raises(StratypeError, match="absent: No such file"):
        find_photos(tmp_path / "absent")


def test_a_damaged_photo_is_named_while_finding(tmp_path):
    data = photo(tmp_path / "a.jpg", (400, 400)).read_bytes()
    (tmp_path / "b.jpg").write_bytes(data[:-500])
    with pytest.raises(StratypeError, match=r"b\.jpg: it is damaged"):
        find_photos(tmp_path)


@pytest.mark.parametrize(
    ("name", "data", "caption"),
    [
        ("café.txt", b"a <cat>, (small)", "a <cat>, (small)"),
        ("CAFÉ.TXT", b"\xef\xbb\xbf\r\n a cat \r\n\r\n", "a cat"),
        ("cafe\u0301.caption", "un chat à café".encode(), "un chat à café"),
        ("café.txt", b"\n", None),
        ("other.txt", b"a dog", None),
    ],
)
def test_a_caption_reads_the_same_however_it_was_saved(name, data, caption, tmp_path):
    photo(tmp_path / "café.png")
    (tmp_path / name).write_bytes(data)
    assert find_photos(tmp_path)[0].caption == caption


def test_lines_after_a_captions_first_are_not_dropped_in_silence(tmp_path, caplog):
    photo(tmp_path / "a.png")
    (tmp_path / "a.txt").write_text("a cat\na kitten")
    assert find_photos(tmp_path)[0].caption == "a cat"
    assert "first line" in caplog.text


@pytest.mark.parametrize(
    ("data", "cause"), [(bytes(range(256)), "damaged"), (b"cat " * 5000, "over the limit")], ids=["binary", "long"]
)
def test_an_unreadable_caption_is_named(data, cause, tmp_path):
    photo(tmp_path / "a.png")
    (tmp_path / "a.txt").write_bytes(data)
    with pytest.raises(StratypeError, match=rf"a\.txt is {cause}"):
        find_photos(tmp_path)


def test_the_digest_follows_what_is_learned_from_and_not_its_name(tmp_path):
    def digest():
        return find_photos(tmp_path)[0].digest

    path = photo(tmp_path / "a.png")
    seen = [digest()]
    path.rename(tmp_path / "b.png")
    assert digest() == seen[0]
    photo(tmp_path / "b.png", colour="blue")
    seen.append(digest())
    (tmp_path / "b.txt").write_text("a cat")
    seen.append(digest())
    left_half(tmp_path / "b-masklabel.png", (48, 32))
    assert len({*seen, digest()}) == 4


@pytest.mark.parametrize("source", ["set", "set/10_cat"])
@pytest.mark.parametrize(
    "mask", ["10_cat/a-masklabel.png", "10_cat/masks/a.png", "10_cat/Mask/a.bmp", "10_cat_mask/a.png"]
)
def test_a_mask_is_found_by_each_convention_and_is_not_a_photo(mask, source, tmp_path):
    photo(tmp_path / "set/10_cat/a.jpg", (64, 64))
    left_half(tmp_path / "set" / mask)
    (file,) = find_photos(tmp_path / source)
    weights = load_photo(file, 8).mask
    torch.testing.assert_close(weights, (torch.arange(8) < 4).float().expand(1, 8, 8), atol=0.05, rtol=0)


@pytest.mark.parametrize(("size", "colour", "cause"), [((32, 48), 255, "not the shape"), ((48, 32), 0, "hides the")])
def test_a_mask_that_cannot_be_meant_is_named(size, colour, cause, tmp_path):
    photo(tmp_path / "a.png")
    photo(tmp_path / "a-masklabel.png", size, colour, "L")
    with pytest.raises(StratypeError, match=rf"a-masklabel\.png .*{cause}"):
        find_photos(tmp_path)


def test_transparency_is_a_mask_and_what_it_hides_does_not_leak(tmp_path):
    for hidden in ("lime", "blue"):
        picture = Image.new("RGB", (50, 50), hidden)
        picture.putalpha(0)
        picture.paste((255, 0, 0, 255), (13, 13, 37, 37))
        picture.save(tmp_path / f"{hidden}.png")
    first, second = (load_photo(file, 16) for file in find_photos(tmp_path))
    assert torch.equal(first.pixels, second.pixels)
    assert first.pixels[:, 8, 8].tolist() == [1, -1, -1]
    assert (first.mask[0, 8, 8], first.mask[0, 0, 0]) == (1, 0)


def test_a_wide_photo_is_cut_in_the_middle_and_not_squashed(tmp_path):
    Image.fromarray(np.uint8([[0, 255, 0]])).resize((300, 100), Image.Resampling.NEAREST).save(tmp_path / "a.png")
    loaded = load_photo(find_photos(tmp_path)[0], 20)
    assert (loaded.original_size, loaded.crop, loaded.mask) == ((100, 300), (0, 20), None)
    assert loaded.pixels[..., 3:-3].min() == 1


def test_the_square_follows_a_masked_subject(tmp_path):
    picture = Image.new("RGBA", (100, 300))
    picture.paste("white", (30, 260, 70, 300))
    picture.save(tmp_path / "a.png")
    loaded = load_photo(find_photos(tmp_path)[0], 20)
    assert (loaded.crop, loaded.mask.sum()) == ((40, 0), 64)


@given(st.integers(1, 300), st.integers(1, 300), st.integers(1, 64))
def test_any_shape_gives_a_square_from_within_the_photo(tmp_path_factory, width, height, size):
    (file,) = find_photos(photo(tmp_path_factory.mktemp("shape") / "a.png", (width, height)))
    loaded = load_photo(file, size)
    assert torch.equal(loaded.pixels, torch.tensor([1.0, -1, -1])[:, None, None].expand(3, size, size))
    for corner, side in zip(loaded.crop, (height, width), strict=True):
        assert 0 <= corner <= side * size / min(width, height) - size + 0.5


def noise(mode):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (24, 40, 4), np.uint8)).convert(mode)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA", "P"])
def test_a_photo_in_memory_loads_as_its_png_file_does(mode, tmp_path):
    image = noise(mode)
    image.getexif()[0x0112] = 6
    image.save(tmp_path / "a.png", exif=image.getexif())
    in_memory, on_disk = (load_photo(file, 16) for file in find_photos([image, tmp_path]))
    assert torch.equal(in_memory.pixels, on_disk.pixels)
    assert in_memory.mask is on_disk.mask is None if mode == "RGB" else torch.equal(in_memory.mask, on_disk.mask)
    assert (in_memory.original_size, in_memory.crop) == ((40, 24), on_disk.crop)


def test_photos_in_memory_keep_their_order_and_are_identified_by_their_pixels(tmp_path):
    image = noise("RGB")
    image.save(tmp_path / "a.png")
    files = find_photos([noise("L"), tmp_path / "a.png", image])
    assert [file.path.name for file in files] == ["photos[0]", "a.png", "photos[2]"]
    assert find_photos(noise("RGB"))[0].digest == files[2].digest != files[0].digest

    image.paste(0, (0, 0, 40, 24))
    assert files[2].image.tobytes() == noise("RGB").tobytes()


@pytest.mark.parametrize("source", [None, [3], np.zeros((4, 4, 3)), torch.zeros(3, 4, 4), b"photos"])
def test_what_is_neither_a_path_nor_a_pil_image_is_refused(source):
    with pytest.raises(StratypeError, match="must be a PIL image or the path"):
        find_photos(source)
