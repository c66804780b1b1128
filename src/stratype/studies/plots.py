"""What the studies' plots have in common."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from stratype.studies.estimates import Estimate

BLUE = "#2a6fb0"
ORANGE = "#e8872b"
GREEN = "#3a9a62"
GREY = "#9a9aa2"

_CLUSTER_WIDTH = 0.8


def means(estimates: Sequence[Estimate]) -> list[float]:
    return [estimate.mean for estimate in estimates]


def error_bars(estimates: Sequence[Estimate]) -> NDArray[np.float64]:
    """`[2, estimates]`: how far each interval reaches below and above its mean."""
    reaches = []
    for estimate in estimates:
        low, high = estimate.interval or (estimate.mean, estimate.mean)
        reaches.append((abs(estimate.mean - low), abs(high - estimate.mean)))
    return np.array(reaches).T


def bar_chart(axes: Axes, rows: Mapping[str, Mapping[str, Estimate]], measures: Mapping[str, str]) -> None:
    """A cluster for each row, with a bar for each measure that it has. `measures` gives their keys and labels."""
    width = _CLUSTER_WIDTH / len(measures)
    for index, (measure, label) in enumerate(measures.items()):
        offset = (index + 0.5) * width - _CLUSTER_WIDTH / 2
        positions = []
        estimates = []
        for cluster, row in enumerate(rows.values()):
            if measure in row:
                positions.append(cluster + offset)
                estimates.append(row[measure])
        errors = error_bars(estimates) if estimates else None
        axes.bar(positions, means(estimates), width, yerr=errors, color=(BLUE, ORANGE, GREEN)[index], label=label)
    _, top = axes.get_ylim()
    axes.set_ylim(0, min(top, 1.02))  # Every measure is at most 1, though its interval may reach further.
    axes.set_xticks(range(len(rows)), list(rows), rotation=30, ha="right")
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3 if len(measures) > 2 else 1)
