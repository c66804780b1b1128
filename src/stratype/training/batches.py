"""Photos as latent distributions, and the batches of latents, noise and timesteps that are drawn from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from stratype.core.backbone import TrainingBackbone
from stratype.core.devices import send
from stratype.core.prompts import Prompt
from stratype.training.alignment import aligned
from stratype.training.photos import Photo, PhotoFile, load_photo

_GOLDEN_RATIO = (5**0.5 - 1) / 2
"""Its multiples, modulo 1, cover the interval evenly however many are taken: a low-discrepancy sequence."""

_LOWEST_IMPORTANCE = 0.15
"""Importance sampling of timesteps. A v-prediction model's gradient grows with the noise, so the chance of a timestep
rises linearly from 0.15 to 1.15. An epsilon model's gradient is level, so its timesteps stay uniform."""

# Each use of the seed has a random stream to itself.
_PROBE_STREAM = 0
_STEP_STREAM = 1
_TIMESTEP_STREAM = 2
_EPOCH_STREAM = 3


@dataclass(frozen=True)
class Batch:
    captions: Sequence[Prompt]
    latents: Tensor
    noise: Tensor
    timesteps: Tensor
    weights: Tensor
    """How much each latent pixel counts, 1 on average: the photo's mask, times the timestep's importance weight."""
    masks: Tensor
    """`[batch, 1, rows, columns]`: the share of each latent pixel that shows the subject."""
    crops: Tensor
    """`[batch, 6]`: the photo's original size, the corner of its crop and the size trained at, as SDXL's `time_ids`."""

    def __len__(self) -> int:
        return len(self.captions)

    def __getitem__(self, samples: slice) -> Self:
        return replace(self, **{name: column[samples] for name, column in vars(self).items()})

    def __add__(self, other: Self) -> Self:
        joined: dict[str, Any] = {"captions": [*self.captions, *other.captions]}
        for name, column in vars(self).items():
            if isinstance(column, Tensor):
                joined[name] = torch.cat([column, getattr(other, name)])
        return replace(self, **joined)

    def to(self, device: torch.device | str) -> Self:
        moved: dict[str, Any] = {}
        for name, column in vars(self).items():
            if isinstance(column, Tensor):
                moved[name] = column.to(device)
        return replace(self, **moved)

    def split(self, size: int) -> list[Self]:
        return [self[start : start + size] for start in range(0, len(self), size)]

    def shard(self, index: int, count: int) -> Self:
        """One of `count` parts that are as equal as can be. It is empty if there are too few samples."""
        size, remainder = divmod(len(self), count)
        start = index * size + min(index, remainder)
        return self[start : start + (size + 1 if index < remainder else size)]


class Dataset:
    """Each photo goes through the VAE once. A batch depends on the seed and its step alone, so a run can resume."""

    def __init__(
        self,
        backbone: TrainingBackbone,
        files: Sequence[PhotoFile],
        captions: Sequence[Sequence[Prompt]],
        size: int,
        seed: int,
        *,
        noise_range: tuple[float, float] | None = None,
        align: bool = False,
    ) -> None:
        self.captions = captions
        self.seed = seed
        self.num_train_timesteps = backbone.spec.num_train_timesteps
        slope = 1.0 if backbone.spec.prediction_type == "v_prediction" else 0.0
        importance = _LOWEST_IMPORTANCE + np.linspace(0, slope, self.num_train_timesteps)
        if noise_range:  # This changes the objective: its timesteps weigh alike, and the others nothing.
            low, high = noise_range
            shares = np.arange(1, self.num_train_timesteps + 1) / self.num_train_timesteps
            importance = ((shares > low) & (shares <= high)).astype(float)
        self.timestep_importance = importance / importance.mean()

        loaded = (load_photo(file, size) for file in files)
        photos = [_encode(backbone, photo, size) for photo in (aligned(list(loaded)) if align else loaded)]
        self.means = torch.cat([photo.mean for photo in photos])
        self.deviations = torch.cat([photo.deviation for photo in photos])
        self.masks = torch.cat([photo.mask for photo in photos])
        self.weights = torch.cat([photo.mask / photo.mask.mean() for photo in photos])
        self.crops = torch.cat([photo.crop for photo in photos])

    def __len__(self) -> int:
        return len(self.means)

    def random_batch(self, step: int, size: int) -> Batch:
        """The paper's: each sample draws a photo, a timestep and a caption at random."""
        random = self._random(_STEP_STREAM, step)
        photos = random.integers(len(self), size=size).tolist()
        timesteps = random.integers(self.num_train_timesteps, size=size).tolist()
        caption_draws = random.random(size).tolist()
        return self._batch(random, photos, timesteps, caption_draws)

    def balanced_batch(self, step: int, size: int) -> Batch:
        """Ours: photos take turns, and timesteps are spread evenly by importance. The expected loss is the paper's.

        One template serves the whole batch, which saves most text encoding.
        """
        samples = range(step * size, (step + 1) * size)
        photos = [self._photo_of(sample) for sample in samples]
        offset = self._random(_TIMESTEP_STREAM).random()
        quantiles = (offset + _GOLDEN_RATIO * np.array(samples)) % 1
        timesteps = self.timestep_importance.cumsum()[:-1].searchsorted(quantiles * self.num_train_timesteps)

        random = self._random(_STEP_STREAM, step)
        batch = self._batch(random, photos, timesteps.tolist(), caption_draws=[random.random()] * size)
        importance = torch.from_numpy(self.timestep_importance[timesteps]).float().view(-1, 1, 1, 1)
        return replace(batch, weights=batch.weights / send(importance, batch.weights.device))

    def probe(self, size: int) -> Batch:
        """A fixed batch, spread evenly over the photos and the middle half of the timesteps that are trained on.

        With less noise, a concept hardly changes the loss. With more, one sample's loss wanders from step to step.
        """
        photos = [index % len(self) for index in range(size)]
        trained = np.flatnonzero(self.timestep_importance)
        quantiles = 0.25 + 0.5 * (np.arange(size) + 0.5) / size
        timesteps = np.quantile(trained, quantiles, method="nearest").tolist()
        return self._batch(self._random(_PROBE_STREAM), photos, timesteps, caption_draws=[0.0] * size)

    def _random(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *stream])

    def _photo_of(self, sample: int) -> int:
        """Each epoch goes through all the photos, in a new order."""
        epoch, position = divmod(sample, len(self))
        return int(self._random(_EPOCH_STREAM, epoch).permutation(len(self))[position])

    def _batch(
        self, random: np.random.Generator, photos: list[int], timesteps: list[int], caption_draws: list[float]
    ) -> Batch:
        """A draw from 0 to 1 picks among a photo's captions."""
        captions = []
        for photo, draw in zip(photos, caption_draws, strict=True):
            choices = self.captions[photo]
            captions.append(choices[int(draw * len(choices))])

        normal = random.standard_normal((2, len(photos), *self.means.shape[1:]), dtype=np.float32)
        vae_noise, noise = send(torch.from_numpy(normal), self.means.device)
        rows = send(torch.tensor(photos), noise.device)
        return Batch(
            captions=captions,
            latents=self.means[rows] + self.deviations[rows] * vae_noise,
            noise=noise,
            timesteps=send(torch.tensor(timesteps), noise.device),
            weights=self.weights[rows],
            masks=self.masks[rows],
            crops=self.crops[rows],
        )


class _EncodedPhoto(NamedTuple):
    """Each is a batch of one."""

    mean: Tensor
    deviation: Tensor
    mask: Tensor
    crop: Tensor


def _encode(backbone: TrainingBackbone, photo: Photo, size: int) -> _EncodedPhoto:
    mean, deviation = backbone.encode_image(photo.pixels[None])
    if photo.mask is None:
        mask = torch.ones_like(mean[:, :1])
    else:
        mask = avg_pool2d(photo.mask[None], backbone.spec.vae_scale_factor).to(mean)
    crop = mean.new_tensor([[*photo.original_size, *photo.crop, size, size]])
    return _EncodedPhoto(mean, deviation, mask, crop)
