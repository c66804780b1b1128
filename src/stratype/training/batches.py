"""Photos as latent distributions, and the noised batches that are drawn from them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from stratype.core.backbone import TrainingBackbone
from stratype.core.prompts import Prompt
from stratype.training.photos import PhotoFile, load_photo

_GOLDEN = (5**0.5 - 1) / 2
"""Strides of this share of a circle cover it evenly, however many are taken."""
_LEAST_ODDS = 0.15
"""The odds of a timestep rise in a line from this to 1 more, much as the size of a v-prediction model's gradient does.
Epsilon's loss is that one times the squared signal, which levels its gradient, so its timesteps have equal odds."""


@dataclass(frozen=True)
class Batch:
    captions: Sequence[Prompt]
    latents: Tensor
    noise: Tensor
    timesteps: Tensor
    weights: Tensor
    """How much each latent cell counts, 1 on average: the photo's mask, divided by the odds of the timestep."""
    geometry: Tensor
    """SDXL's `time_ids`: the photo's own size, the corner of its crop, and the size trained at."""

    def __len__(self) -> int:
        return len(self.captions)

    def to(self, device: torch.device | str) -> Self:
        moved: dict[str, Any] = {key: own.to(device) for key, own in vars(self).items() if isinstance(own, Tensor)}
        return replace(self, **moved)

    def split(self, size: int) -> list[Self]:
        columns = [getattr(self, field.name) for field in fields(self)]
        return [type(self)(*(column[at : at + size] for column in columns)) for at in range(0, len(self), size)]


class Dataset:
    """Each photo goes through the VAE once. A batch depends on the seed and its step alone, so a run can resume."""

    def __init__(
        self,
        model: TrainingBackbone,
        files: Sequence[PhotoFile],
        captions: Sequence[Sequence[Prompt]],
        size: int,
        seed: int,
    ) -> None:
        self.captions, self.seed = captions, seed
        self.train_timesteps, rise = model.spec.num_train_timesteps, model.spec.prediction_type == "v_prediction"
        odds = _LEAST_ODDS + np.linspace(0, float(rise), self.train_timesteps)
        self.odds = odds / odds.mean()
        columns = zip(*(_encode(model, file, size) for file in files), strict=True)
        self.means, self.deviations, self.weights, self.geometry = map(torch.cat, columns)

    def random_batch(self, step: int, size: int) -> Batch:
        """The paper's: each sample draws its own photo, timestep and caption."""
        random = np.random.default_rng([self.seed, 1, step])
        photos, timesteps = (random.integers(count, size=size) for count in (len(self.means), self.train_timesteps))
        return self._gather(random, photos.tolist(), timesteps.tolist(), random.random(size).tolist())

    def balanced_batch(self, step: int, size: int) -> Batch:
        """Ours: photos take turns, and timesteps are spread evenly by their odds. The expected loss is the paper's.

        One template serves the whole batch, which saves most text encoding.
        """
        random, samples = np.random.default_rng([self.seed, 1, step]), range(step * size, (step + 1) * size)
        evenly = (np.random.default_rng([self.seed, 2]).random() + _GOLDEN * np.array(samples)) % 1
        timesteps = self.odds.cumsum()[:-1].searchsorted(evenly * self.train_timesteps)
        batch = self._gather(random, list(map(self._turn, samples)), timesteps.tolist(), [random.random()] * size)
        return replace(batch, weights=batch.weights / batch.weights.new_tensor(self.odds[timesteps]).view(-1, 1, 1, 1))

    def probe(self, size: int) -> Batch:
        """A fixed batch, spread evenly over photos and noise levels, whose loss can be compared from step to step."""
        photos = [index % len(self.means) for index in range(size)]
        timesteps = [int((index + 0.5) * self.train_timesteps / size) for index in range(size)]
        return self._gather(np.random.default_rng([self.seed, 0]), photos, timesteps, [0.0] * size)

    def _turn(self, sample: int) -> int:
        """The photo of a sample. Each round goes through all of them, in a new order."""
        round_, place = divmod(sample, len(self.means))
        return int(np.random.default_rng([self.seed, 3, round_]).permutation(len(self.means))[place])

    def _gather(self, random: np.random.Generator, photos: list[int], steps: list[int], picks: list[float]) -> Batch:
        normal = random.standard_normal((2, len(photos), *self.means.shape[1:]), dtype=np.float32)
        spread, noise = torch.from_numpy(normal).to(self.means.device)
        options = [self.captions[photo] for photo in photos]
        return Batch(
            captions=[own[int(pick * len(own))] for own, pick in zip(options, picks, strict=True)],
            latents=self.means[photos] + self.deviations[photos] * spread,
            noise=noise,
            timesteps=torch.tensor(steps, device=noise.device),
            weights=self.weights[photos],
            geometry=self.geometry[photos],
        )


def _encode(model: TrainingBackbone, file: PhotoFile, size: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    photo = load_photo(file, size)
    mean, deviation = model.encode_image(photo.pixels[None])
    mask = (
        torch.ones_like(mean[:, :1])
        if photo.mask is None
        else avg_pool2d(photo.mask[None], model.spec.vae_scale_factor).to(mean)
    )
    return mean, deviation, mask / mask.mean(), mean.new_tensor([[*photo.original_size, *photo.crop, size, size]])
