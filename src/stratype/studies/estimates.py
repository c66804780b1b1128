"""Means with their uncertainty. Pictures of one subject or prompt are not independent, so groups are what we count."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

import numpy as np

from stratype.errors import StratypeError

Scores = Mapping[Hashable, float]
"""The mean score of each group."""


@dataclass(frozen=True)
class Estimate:
    mean: float
    error: float | None
    """The standard error. One group has none."""
    interval: tuple[float, float] | None
    """At 95%."""
    groups: int

    def __str__(self) -> str:
        return f"{self.mean:.3f}" + (" [{:.3f}, {:.3f}]".format(*self.interval) if self.interval else "")


def grouped(scores: Iterable[tuple[Hashable, float]]) -> Scores:
    groups = defaultdict(list)
    for group, score in scores:
        groups[group].append(float(score))
    return {group: fmean(own) for group, own in groups.items()}


def mean_of(scores: Scores) -> Estimate:
    """With Student's interval."""
    values = _values(scores)
    if len(values) == 1:
        return Estimate(values[0], None, None, 1)
    mean, error = fmean(values), stdev(values) / math.sqrt(len(values))
    reach = _student(len(values) - 1) * error
    return Estimate(mean, error, (mean - reach, mean + reach), len(values))


def share_of(scores: Scores) -> Estimate:
    """With Wilson's interval, as if each group were one trial. That errs wide, and holds at 0 and 1."""
    plain = mean_of(scores)
    share, pull = plain.mean, 1.96**2 / plain.groups
    middle, reach = share + pull / 2, math.sqrt(pull * (share * (1 - share) + pull / 4))
    low, high = ((middle + side * reach) / (1 + pull) for side in (-1, 1))
    return Estimate(share, plain.error, (max(low, 0.0), min(high, 1.0)), plain.groups)


def factor_of(logarithms: Estimate) -> Estimate:
    """The geometric mean, from the mean of logarithms."""
    mean, interval = math.exp(logarithms.mean), logarithms.interval
    error = logarithms.error and mean * logarithms.error
    return Estimate(mean, error, interval and (math.exp(interval[0]), math.exp(interval[1])), logarithms.groups)


def gain(scores: Scores, baseline: Scores) -> Estimate:
    """The paired difference, which is far surer than two intervals side by side."""
    return mean_of({group: scores[group] - baseline[group] for group in scores if group in baseline})


def _values(scores: Scores) -> Sequence[float]:
    if not scores:
        raise StratypeError("The safety checker blanked too many pictures to score a row. Try a larger --count.")
    return list(scores.values())


def _student(freedom: int) -> float:
    """The 97.5% point of Student's t. The density of `atan(t / sqrt(freedom))` is a power of its cosine."""
    edges = np.linspace(0, np.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(0.95, mass / mass[-1], edges[1:]))
