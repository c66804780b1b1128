"""What the prompts of a pipeline call read as its run goes on: their edits, their windows and their isolation."""

import logging
from collections.abc import Sequence

from stratype.core.layers import Grid
from stratype.core.prompts import LayeredPrompt, Route, Switch
from stratype.core.selectors import ALWAYS
from stratype.core.spec import ModelSpec
from stratype.errors import StratypeError

logger = logging.getLogger(__name__)


class Timeline:
    """`prompts` share their selectors."""

    def __init__(self, prompts: Sequence[LayeredPrompt]) -> None:
        self.windows = [route.selector.window for route in prompts[0].all_routes]
        self._prompts = prompts
        self._schedule: list[float] = []
        self._steps = 0

    def begin(self, schedule: Sequence[float], steps: int) -> None:
        """A run begins. `schedule` is the progress of its calls, and `steps` counts those that img2img skips too."""
        self._check_windows(schedule)
        self._schedule = sorted(set(schedule))  # Some schedulers call the denoiser twice at a timestep.
        self._steps = steps
        for switch in sorted(set[Switch]().union(*(prompt.switches for prompt in self._prompts))):
            if switch.first_step(steps) >= len(self._schedule):
                message = "The prompt's edit at %g is never made: this run ends first, after %d steps."
                logger.warning(message, switch.when, len(self._schedule))

    def prompts_at(self, progress: float) -> list[LayeredPrompt]:
        """With each edit that has been made by then."""
        step = sum(earlier < progress for earlier in self._schedule)
        return [prompt.at_step(step, self._steps) for prompt in self._prompts]

    def _check_windows(self, schedule: Sequence[float]) -> None:
        for window in self.windows:
            if window != ALWAYS and not any(progress in window for progress in schedule):
                raise StratypeError(
                    f"The window {window} holds none of this run's {len(schedule)} steps, which lie from "
                    f"{schedule[0]:.2f} to {schedule[-1]:.2f}. Widen it, or take more steps."
                )


def is_isolated(route: Route, latent_grid: Grid, spec: ModelSpec) -> bool:
    """Whether a region asks for it, or else holds a whole picture of a model whose profile isolates those."""
    side = spec.size // spec.vae_scale_factor
    holds_a_picture = all(cells.stop - cells.start >= side for cells in route.region.cells(latent_grid))
    return route.isolated or (spec.profile.isolate_regions and holds_a_picture)
