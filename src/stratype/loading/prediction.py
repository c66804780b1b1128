"""Sets a scheduler's prediction type: whether it takes the U-Net's output for noise or for velocity."""

import diffusers
from diffusers import SchedulerMixin


def with_prediction(scheduler: SchedulerMixin, prediction: str) -> SchedulerMixin:
    return type(scheduler).from_config(scheduler.config, prediction_type=prediction)


def with_zero_terminal_snr(scheduler: SchedulerMixin) -> SchedulerMixin:
    """Zero terminal SNR (Lin et al. 2023): the last timestep is pure noise, and sampling starts there."""
    return diffusers.EulerDiscreteScheduler.from_config(
        scheduler.config, rescale_betas_zero_snr=True, timestep_spacing="trailing"
    )
