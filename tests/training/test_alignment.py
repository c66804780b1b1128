import torch
from torch.testing import assert_close

from stratype.loading.sources import MINI_SUBJECTS
from stratype.training.alignment import aligned, warp
from stratype.training.photos import Photo, find_photos, load_photo

POSES = torch.tensor([[0.08, 0.05, 0.1, -0.04], [-0.06, -0.05, -0.08, 0.05], [0.0, 0.0, 0.0, 0.0]])


def posed_ducks():
    """One duck in three known poses, each on a background of another colour, with its mask."""
    [file] = find_photos(MINI_SUBJECTS / "duck" / "snow.png")
    pixels = load_photo(file, 96).pixels
    is_yellow = (pixels[:1] - pixels[2:] > 0.5).float()
    masks = warp(is_yellow.expand(3, -1, -1, -1), POSES)
    ducks = warp(pixels.expand(3, -1, -1, -1), POSES)
    backgrounds = (torch.eye(3) - 0.8)[:, :, None, None]
    return [Photo(*pair, (96, 96), (0, 0)) for pair in zip(torch.lerp(backgrounds, ducks, masks), masks, strict=True)]


def overlap(photos):
    masks = torch.stack([photo.mask > 0.5 for photo in photos])
    return float(masks.all(0).sum() / masks.any(0).sum())


def test_the_subject_and_its_mask_end_in_the_same_place_in_every_photo():
    photos = posed_ducks()
    assert overlap(photos) < 0.5
    assert overlap(aligned(photos)) > 0.9


def test_a_lone_photo_and_equal_photos_stay_as_they_are():
    photo = posed_ducks()[0]
    for moved in aligned([photo]) + aligned([photo, photo]):
        assert_close(moved.pixels, photo.pixels, atol=1e-4, rtol=0)
