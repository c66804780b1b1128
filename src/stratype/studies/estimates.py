"""Means with their uncertainty. Pictures of one subject or prompt are not independent, so groups are what we count."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import SupportsFloat

from scipy import stats

from stratype.errors import StratypeError, option

_Z = 1.96  # The 97.5% point of the normal distribution.

GroupMeans = Mapping[Hashable, float]
"""The mean score of each group, such as each subject."""


@dataclass(frozen=True)
class Estimate:
    mean: float
    error: float | None
    """The standard error. One group has none."""
    interval: tuple[float, float] | None
    """The 95% confidence interval."""
    groups: int

    def __str__(self) -> str:
        if self.interval is None:
            return f"{self.mean:.3f}"
        low, high = self.interval
        return f"{self.mean:.3f} [{low:.3f}, {high:.3f}]"


def group_means(scores: Iterable[tuple[Hashable, SupportsFloat]]) -> GroupMeans:
    """From pairs of a group and a score."""
    by_group = defaultdict(list)
    for group, score in scores:
        by_group[group].append(float(score))
    return {group: fmean(values) for group, values in by_group.items()}


def mean_of(scores: GroupMeans) -> Estimate:
    """The mean over groups, with Student's t interval."""
    values = list(scores.values())
    if not values:
        advice = f"Try a larger {option('count')}."
        raise StratypeError(f"The safety checker blanked too many pictures to score a row. {advice}")
    if len(values) == 1:
        return Estimate(values[0], None, None, 1)
    mean = fmean(values)
    error = stdev(values) / math.sqrt(len(values))
    margin = float(stats.t.ppf(0.975, df=len(values) - 1)) * error
    return Estimate(mean, error, (mean - margin, mean + margin), len(values))


def share_of(scores: GroupMeans) -> Estimate:
    """A proportion, with Wilson's interval, as if each group were one trial. That errs wide, and holds at 0 and 1.

    scipy's version takes only whole numbers of successes, and a group's mean is a fraction of one.
    """
    estimate = mean_of(scores)
    share = estimate.mean
    correction = _Z**2 / estimate.groups
    centre = (share + correction / 2) / (1 + correction)
    margin = math.sqrt(correction * (share * (1 - share) + correction / 4)) / (1 + correction)
    interval = (max(centre - margin, 0.0), min(centre + margin, 1.0))
    return Estimate(share, estimate.error, interval, estimate.groups)


def geometric_mean(mean_logarithm: Estimate) -> Estimate:
    mean = math.exp(mean_logarithm.mean)
    if mean_logarithm.error is None or mean_logarithm.interval is None:
        return Estimate(mean, None, None, mean_logarithm.groups)
    low, high = mean_logarithm.interval
    return Estimate(mean, mean * mean_logarithm.error, (math.exp(low), math.exp(high)), mean_logarithm.groups)


def paired_difference(scores: GroupMeans, baseline: GroupMeans) -> Estimate:
    """Over the groups that both have. It is far more precise than two intervals side by side."""
    return mean_of({group: scores[group] - baseline[group] for group in scores if group in baseline})
