"""Prior preservation: samples of the model's own pictures, which keep a LoRA from forgetting what the photos lack.

DreamBooth trains on such pictures as on photos. Here the target is the frozen model's own prediction, which is less
noisy, and is met exactly when the LoRA changes nothing.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from stratype.core.backbone import TrainingBackbone
from stratype.core.conditioning import Conditioning
from stratype.core.profile import TuningProfile
from stratype.core.prompts import Prompt
from stratype.prompts.syntax import parse_plain
from stratype.training.batches import Batch

_SAMPLING_STEPS = 8
_PICTURES_PER_PASS = 4
_LOWEST_NOISE = 0.4  # As a share of the timesteps. What a picture shows is settled above it.
_PICTURE_STREAM = 4  # These follow the streams of `batches`.
_STEP_STREAM = 5


class Preservation:
    """Draws one picture of each prompt. A batch depends on the seed and its step alone, so a run can resume."""

    def __init__(self, backbone: TrainingBackbone, tuning: TuningProfile, shape: Sequence[int], seed: int) -> None:
        self._backbone = backbone
        self._weight = tuning.preservation_weight
        self._seed = seed
        self._prompts = [parse_plain(prompt, ()) for prompt in tuning.preserved_prompts]
        random = np.random.default_rng([seed, _PICTURE_STREAM])
        pictures = []
        with backbone.frozen(gradient_checkpointing=False):
            self._encoded = backbone.encode_prompts(self._prompts, {})
            for first in range(0, len(self._prompts), _PICTURES_PER_PASS):
                prompts = self._prompts[first : first + _PICTURES_PER_PASS]
                pictures.append(self._sample(prompts, self._noise(random, len(prompts), *shape)))
        self._pictures = torch.cat(pictures)

    def added_to(self, batch: Batch, step: int) -> Batch:
        """The batch with one more sample, whose latents and noise are those that the frozen model predicts."""
        random = np.random.default_rng([self._seed, _STEP_STREAM, step])
        index = step % len(self._prompts)
        prompts = [self._prompts[index]]
        picture = self._pictures[index, None]
        last = self._backbone.spec.num_train_timesteps
        timesteps = batch.timesteps.new_tensor([random.integers(int(_LOWEST_NOISE * last), last)])
        noisy_latents = self._backbone.noise_level(timesteps).add_noise(picture, self._noise(random, *picture.shape))
        with self._backbone.frozen(gradient_checkpointing=False):
            x0, epsilon = self._denoise(noisy_latents, timesteps, prompts)

        mask = torch.zeros_like(batch.masks[:1])
        height, width = (side * self._backbone.spec.vae_scale_factor for side in picture.shape[2:])
        crops = batch.crops.new_tensor([[height, width, 0, 0, height, width]])
        return batch + Batch(prompts, x0, epsilon, timesteps, weights=mask + self._weight, masks=mask, crops=crops)

    def _sample(self, prompts: Sequence[Prompt], noise: Tensor) -> Tensor:
        """DDIM without guidance. The pictures need only lie near those that the model draws."""
        last = self._backbone.spec.num_train_timesteps - 1
        x0 = torch.zeros_like(noise)
        epsilon = noise
        for timestep in np.linspace(last, 0, _SAMPLING_STEPS, endpoint=False, dtype=int):
            timesteps = torch.full((len(noise),), timestep, device=noise.device)
            latents = self._backbone.noise_level(timesteps).add_noise(x0, epsilon)
            x0, epsilon = self._denoise(latents, timesteps, prompts)
        return x0

    @torch.no_grad()
    def _denoise(self, latents: Tensor, timesteps: Tensor, prompts: Sequence[Prompt]) -> tuple[Tensor, Tensor]:
        """The frozen model's estimates of x0 and of the noise."""
        conditioning = Conditioning.uniform(self._encoded, prompts, self._backbone.spec.layers)
        level = self._backbone.noise_level(timesteps)
        x0 = level.x0(latents, self._backbone.predict(latents, timesteps, conditioning))
        return x0, level.epsilon(latents, x0)

    def _noise(self, random: np.random.Generator, *shape: int) -> Tensor:
        return torch.from_numpy(random.standard_normal(shape, dtype=np.float32)).to(self._backbone.device)
