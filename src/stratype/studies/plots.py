"""What the studies' plots have in common."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from stratype.studies.estimates import Estimate

BLUE, ORANGE, GREEN, GREY = "#2a6fb0", "#e8872b", "#3a9a62", "#9a9aa2"


def means(estimates: Sequence[Estimate]) -> list[float]:
    return [own.mean for own in estimates]


def whiskers(estimates: Sequence[Estimate]) -> NDArray[np.float64]:
    """How far each interval reaches below and above its mean."""
    return np.array([np.abs(np.subtract(own.interval or (own.mean,) * 2, own.mean)) for own in estimates]).T


def bars(axes: Axes, rows: Mapping[str, Mapping[str, Estimate]], measures: Mapping[str, str]) -> None:
    """A cluster for each row, with a bar for each measure. `measures` gives their keys and labels."""
    width = 0.8 / len(measures)
    for index, (key, label) in enumerate(measures.items()):
        places = [place + (index + 0.5) * width - 0.4 for place, own in enumerate(rows.values()) if key in own]
        values, colour = [own[key] for own in rows.values() if key in own], (BLUE, ORANGE, GREEN)[index]
        axes.bar(places, means(values), width, yerr=whiskers(values) if values else None, color=colour, label=label)
    axes.set_ylim(0, min(axes.get_ylim()[1], 1.02))  # All are shares, though an interval may not know it.
    axes.set_xticks(range(len(rows)), list(rows), rotation=30, ha="right")
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3 if len(measures) > 2 else 1)
