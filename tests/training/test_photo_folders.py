import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from stratype.errors import StratypeError
from stratype.training.photos import find_photos

FAULTS = Path(__file__).parents[1] / "faults/photos"


def write(folder, *names):
    """A photo for each `.jpg`, a caption for each `.txt`, and a mask for anything else."""
    for name in names:
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".txt":
            path.write_text(name)
        elif path.suffix == ".jpg":
            Image.fromarray(np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)).save(path)
        else:
            Image.fromarray(np.uint8([[255, 0]])).resize((16, 16), Image.Resampling.NEAREST).save(path)


def masks(source):
    return {file.path.name: file.mask and file.mask.name for file in find_photos(source)}


def captions(source):
    return [file.caption for file in find_photos(source)]


@pytest.fixture(params=["folder", "glob"])
def given(request):
    return lambda folder: folder if request.param == "folder" else sorted(folder.iterdir())


def test_masks_with_suffixes_are_used_as_masks(given, caplog):
    assert masks(given(FAULTS / "suffix_masks")) == {"01.jpg": "01_mask.png", "02.jpg": "02-mask.png"}
    assert masks(given(FAULTS / "masks_unmatched")) == {"01.jpg": "01_mask.png", "02.jpg": "02.jpg.png"}
    assert "Not used" not in caplog.text


def test_captions_are_found_under_other_names_and_the_rest_named(given, caplog):
    assert captions(given(FAULTS / "metadata_jsonl")) == ["a pot on a table"] * 2
    assert captions(given(FAULTS / "cap_utf16")) == ["a teapot"]
    assert "Not used" not in caplog.text
    assert captions(given(FAULTS / "caption_unmatched")) == ["a teapot"] * 2
    assert "caption_unmatched: captions.txt\n" in caplog.text


@pytest.mark.parametrize(
    "mask",
    [
        *("01.mask.png", "01 Mask.bmp", "01mask.png", "mask_01.png", "01.jpg_mask.png", "01_mask_00001_.png"),
        *("01.png", "01.jpg.png", "01_matte.png", "01_mask.png.png", "masks/mask-01.png", "pot_masks/01.png"),
        *("../pot-mask/01.png", "../pot_masks/01_mask.png", "../masks/01.png", "../masks/pot/01.png"),
    ],
)
def test_a_mask_goes_to_its_photo_however_it_is_named_and_given(mask, tmp_path, caplog):
    write(tmp_path / "pot", "01.jpg", "02.jpg", mask)
    everything = [path for path in sorted(tmp_path.rglob("*")) if path.is_file()]
    for source in (tmp_path / "pot", sorted(tmp_path.iterdir()), sorted(tmp_path.glob("pot/*")), everything):
        assert masks(source) == {"01.jpg": Path(mask).name, "02.jpg": None}
    assert "Not used" not in caplog.text


def test_a_dataset_may_keep_images_masks_and_captions_apart(tmp_path, caplog):
    write(tmp_path, "images/image_01.jpg", "masks/mask_01.png", "captions/image_01.txt")
    assert masks(tmp_path) == {"image_01.jpg": "mask_01.png"}
    assert captions(tmp_path) == ["captions/image_01.txt"]
    assert "Not used" not in caplog.text


def test_masks_and_captions_with_no_photo_are_named_even_if_the_shell_left_them_out(tmp_path, caplog):
    write(tmp_path, "01.jpg", "02.jpg", "02.txt", "03_mask.png", "03.txt", "masks/04.png")
    assert masks([tmp_path / "01.jpg"]) == {"01.jpg": None}
    assert ": 03.txt, 03_mask.png, masks/04.png\n" in caplog.text


def test_masks_that_two_subjects_could_claim_are_named(tmp_path, caplog):
    write(tmp_path, "pot/01.jpg", "mug/01.jpg", "masks/01.png")
    assert masks(tmp_path / "pot") == {"01.jpg": None}
    assert "name it pot_mask" in caplog.text


def test_photos_of_masks_are_photos(tmp_path, given):
    write(tmp_path / "masks", "mask_01.jpg", "venetian_mask.jpg", "venetian_mask_mask.png", "a.jpg", "a_matte.jpg")
    found = masks(given(tmp_path / "masks"))
    assert found.pop("venetian_mask.jpg") == "venetian_mask_mask.png"
    assert found == {"a.jpg": None, "a_matte.jpg": None, "mask_01.jpg": None}


def test_a_photo_that_is_named_as_anothers_mask_stops_the_run(tmp_path):
    write(tmp_path, "face.jpg", "face_mask.jpg")
    with pytest.raises(StratypeError, match=r"face_mask\.jpg is taken for a mask .* if it is a photo, rename"):
        find_photos(tmp_path)


def test_masks_alone_are_not_learned(tmp_path, given):
    write(tmp_path, "pot_mask/01.png", "loose/01_mask.png")
    for folder in ("pot_mask", "loose"):
        with pytest.raises(StratypeError, match="no photos"):
            find_photos(given(tmp_path / folder))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pot/metadata.csv", 'file_name,text\r\n01.jpg,"a pot, red"\r\n'),
        ("pot/metadata.csv", "My photos\n\nCaption;File Name\na pot, red;./01.JPG\n;\n"),
        ("metadata.jsonl", '{"file_name": "pot/01.jpg", "caption": "a pot, red"}\n\n'),
        ("meta_cap.json", json.dumps({"01": {"caption": "a pot", "tags": "red"}})),
        ("pot/meta_lat.json", json.dumps({"C:\\old\\01.jpg": {"tags": "a pot, red", "train_resolution": [8, 8]}})),
        ("pot/captions.json", json.dumps({"01.jpg": "a pot, red"})),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_table_gives_captions(name, text, encoding, tmp_path, caplog):
    write(tmp_path, "pot/01.jpg", "pot/02.jpg")
    (tmp_path / name).write_text(text, encoding)
    assert captions(tmp_path / "pot") == ["a pot, red", None]
    assert "Not used" not in caplog.text


def test_what_a_table_has_to_spare_is_named(tmp_path, caplog):
    write(tmp_path, "01.jpg", "01.txt")
    (tmp_path / "metadata.csv").write_text("file_name,text\n01.jpg,a pot\n02.jpg,a mug\n")
    (tmp_path / "other.json").write_text("{")
    assert captions(tmp_path) == ["01.txt"]
    assert "other.json, the caption of 01.jpg in metadata.csv, the caption of 02.jpg in" in caplog.text


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("metadata.jsonl", "{}\n{", "line 2 is not JSON"),
        ("metadata.csv", "file_name,text\n01.jpg,a pot, red", "line 2 has more cells"),
        ("metadata.csv", "file_name,text\n01.jpg,a pot\n01.jpg,a mug", "two different captions"),
    ],
)
def test_a_faulty_table_is_named(name, text, cause, tmp_path):
    write(tmp_path, "01.jpg")
    (tmp_path / name).write_text(text)
    with pytest.raises(StratypeError, match=cause):
        find_photos(tmp_path)


def test_the_digest_is_the_one_in_released_checkpoints(tmp_path):
    write(tmp_path, "01.jpg", "01.txt", "01-masklabel.png", "masks/01.png", "01.jpg.txt")
    shutil.copy(tmp_path / "01.jpg", tmp_path / "masks/01.png")
    parts = [hashlib.sha256((tmp_path / name).read_bytes()).digest() for name in ("01.jpg", "01-masklabel.png")]
    assert find_photos(tmp_path)[0].digest == hashlib.sha256(b"01.txt" + b"".join(parts)).hexdigest()[:16]


def scene(path):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)).save(path)


DEPTH = Image.linear_gradient("L").point(lambda level: 60 + level // 2)
COLOURED_DEPTH = Image.merge("RGB", [DEPTH, DEPTH.point(lambda level: 255 - level), DEPTH])
DISC = Image.radial_gradient("L").point(lambda level: 255 * (level < 100))


def test_a_ground_truth_mask_is_used(given, tmp_path):
    write(tmp_path, "00.jpg", "00_gt.png")
    assert masks(given(tmp_path)) == {"00.jpg": "00_gt.png"}


@pytest.mark.parametrize(
    ("photo", "name", "picture"),
    [
        ("00.jpg", "00_depth.png", DISC),
        ("00.jpg", "00_depth.jpg", COLOURED_DEPTH),
        ("00.jpg", "depth_00.png", DEPTH),
        ("00.jpg", "00.jpg.canny.png", DISC),
        ("00_rgb.jpg", "00_depth.png", DEPTH),
        ("00.jpg", "00_bg.png", DISC),
        ("00.jpg", "00_0.png", DISC),
        ("00.jpg", "00d.jpg", DEPTH),
        ("00.webp", "00.png", DEPTH),
        ("00.jpg", "00-marigold.png", COLOURED_DEPTH),
    ],
)
def test_a_map_or_a_mask_of_unknown_meaning_is_left_out_and_named(photo, name, picture, given, tmp_path, caplog):
    scene(tmp_path / photo)
    picture.save(tmp_path / name)
    assert masks(given(tmp_path)) == {photo: None}
    assert f"{name} (taken for a mask or map of {photo}" in caplog.text


@pytest.mark.parametrize("folder", ["depth", "labels"])
def test_a_folder_of_maps_is_left_out_and_named(folder, given, tmp_path, caplog):
    write(tmp_path, "00.jpg", f"{folder}/00.png")
    assert masks(given(tmp_path)) == {"00.jpg": None}
    assert caplog.text.rstrip().endswith(f": {folder}")


def test_photos_whose_names_extend_one_another_are_all_learned(given, tmp_path, caplog):
    for name in ("pot.jpg", "pot_side.jpg", "pot copy.png", "depth_of_field.jpg"):
        scene(tmp_path / name)
    Image.open(tmp_path / "pot.jpg").convert("L").save(tmp_path / "pot_2.jpg")
    assert len(find_photos(given(tmp_path))) == 5
    assert "Not used" not in caplog.text


def test_a_map_that_is_given_without_its_photo_is_learned(tmp_path):
    scene(tmp_path / "00.jpg")
    DEPTH.save(tmp_path / "00_depth.png")
    assert masks(tmp_path / "00_depth.png") == {"00_depth.png": None}


def test_a_json_file_beside_a_photo_is_its_caption_or_is_named_whole(given, tmp_path, caplog):
    write(tmp_path, "00.jpg", "01.jpg", "02.jpg")
    (tmp_path / "00.json").write_text('{"caption": "a teapot", "url": "x"}')
    (tmp_path / "01.json").write_text('{"camera": "X100", "lens": "23mm"}')
    (tmp_path / "02.jpg.json").write_text('{"tags": ["teapot", "red"]}')
    assert captions(given(tmp_path)) == ["a teapot", None, "teapot, red"]
    assert caplog.text.rstrip().endswith(": 01.json")


def test_a_table_may_have_windows_paths_and_lists_of_captions(given, tmp_path, caplog):
    write(tmp_path, "00.jpg", "01.jpg")
    rows = [{"file_name": ".\\00.jpg", "text": ["a teapot", "a pot"]}, {"file_name": "./01.jpg", "text": None}]
    (tmp_path / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert captions(given(tmp_path)) == ["a teapot", None]
    assert "only the first is used" in caplog.text
    assert "Not used" not in caplog.text
