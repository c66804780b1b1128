"""Tells when a run has stopped improving, by the variance of its loss on one fixed batch: DVAR (Voronov et al. 2023).

DVAR divides the variance of the last N losses by that of all. With a fixed N, even a loss that falls in a straight line
passes its test in the end, so N must suit the model and the learning rate. Our window is the later half of the run.
Then the ratio depends only on the curve's shape, and a straight line always has 0.25.
"""

import math
from collections.abc import Mapping

import numpy as np

ProbeLosses = Mapping[int, float]
"""The loss on the probe batch, by step."""

PROBE_SIZE = 4
_SAMPLES_BETWEEN_PROBES = 64
_LEVEL_RATIO = 0.03
"""A loss that decays exponentially reaches this once it has made about 97% of its fall."""


def probe_due(step: int, batch_size: int) -> bool:
    return step % math.ceil(_SAMPLES_BETWEEN_PROBES / batch_size) == 0


def variance_ratio(probe_losses: ProbeLosses) -> float:
    """The variance over the later half of the run, as a share of that over all of it.

    It is taken of the lowest loss so far, so that a loss which wanders or rises counts as level.
    """
    steps = sorted(probe_losses)
    lowest = np.minimum.accumulate([probe_losses[step] for step in steps])
    if lowest[-1] == lowest[0]:
        return 0.0
    every_step = np.interp(np.arange(steps[0], steps[-1] + 1), steps, lowest)
    later_half = every_step[len(every_step) // 2 :]
    return float(later_half.var() / every_step.var())


def reason_to_stop(probe_losses: ProbeLosses, fewest_steps: int) -> str | None:
    """Why the run should end at its latest probe, or None if it should go on."""
    step = max(probe_losses)
    if step < fewest_steps:
        return None
    if min(probe_losses.values()) == probe_losses[0]:
        return "the probe loss never fell below where it began"
    if variance_ratio(probe_losses) < _LEVEL_RATIO:
        return f"the probe loss has hardly fallen since step {step // 2}"
    return None
