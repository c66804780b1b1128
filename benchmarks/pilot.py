"""The second small model, on which defaults must also work. It draws one flat figure on a flat ground, in 64 pixels."""

import numpy as np

import stratype
from stratype.backends.unet.backbone import PROFILES
from stratype.core.profile import Profile

COLOURS = {
    "red": (220, 40, 40), "green": (40, 170, 60), "blue": (40, 80, 220), "yellow": (245, 220, 50),
    "orange": (245, 140, 30), "purple": (140, 60, 190), "pink": (250, 150, 200), "white": (245, 245, 245),
    "black": (20, 20, 20),
}  # fmt: skip


def load(folder):
    pipe = stratype.load_pipeline(folder, device="cpu")
    pipe.set_progress_bar_config(disable=True)
    captions = {"subject": ["a {}", "a photo of a {}", "{}"]}
    PROFILES[pipe.unet] = Profile(steps=20, guidance=3.0, captions=captions)
    return pipe


def figure(picture):
    """The mask of what stands out from the ground."""
    distance = np.linalg.norm(np.asarray(picture) - _ground(picture), axis=2)
    return distance >= np.quantile(distance, 0.97) / 2


def colours(picture):
    """The names of the figure's colour and the ground's."""
    seen = np.median(np.asarray(picture)[figure(picture)], axis=0), _ground(picture)
    return tuple(min(COLOURS, key=lambda name: np.linalg.norm(rgb - COLOURS[name])) for rgb in seen)


def _ground(picture):
    pixels = np.asarray(picture, float)
    return np.median(np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]]), axis=0)
