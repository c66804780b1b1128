import pytest

from stratype.studies.subject_photos import find_subjects
from tests.training.test_photo_folders import write


@pytest.mark.parametrize("masks", ["teapot_mask", "teapot_masks", "teapot-mask", "masks", "masks/teapot"])
def test_masks_and_previews_are_not_subjects(masks, make_harness, tmp_path):
    write(tmp_path / "all", "teapot/01.jpg", f"{masks}/01.png", "teapot.previews/step-1.jpg")
    [subject] = find_subjects(make_harness(), tmp_path / "all")
    assert subject.name == "teapot"
    assert [photo.mask for photo in subject.photos] == [tmp_path / "all" / masks / "01.png"]


def test_photos_of_a_mask_are_a_subject(make_harness, tmp_path):
    write(tmp_path / "all", "teapot/01.jpg", "carnival_mask/01.jpg")
    assert [subject.name for subject in find_subjects(make_harness(), tmp_path / "all")] == ["carnival_mask", "teapot"]


def test_a_folder_of_images_and_masks_is_one_subject(make_harness, tmp_path):
    write(tmp_path / "teapot", "images/01.jpg", "masks/01.png")
    assert [subject.name for subject in find_subjects(make_harness(), tmp_path / "teapot")] == ["teapot"]
