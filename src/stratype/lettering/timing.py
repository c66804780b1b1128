"""Times lettering by noise level, so that its windows mean the same to every kind of model.

The windows are fractions of a Stable Diffusion run. A flow model is given the fraction at which Stable Diffusion has
the same signal-to-noise ratio: 0.2 is a sigma of 0.84, 0.4 of 0.70, 0.6 of 0.54 and 0.8 of 0.36.
"""

import numpy as np

_BETAS = np.linspace(0.00085**0.5, 0.012**0.5, 1000) ** 2
_ALPHA_BARS = np.cumprod(1 - _BETAS)[::-1]
_SIGNALS = np.sqrt(_ALPHA_BARS)
_FLOW_PROGRESS = _SIGNALS / (_SIGNALS + np.sqrt(1 - _ALPHA_BARS))
_DIFFUSION_PROGRESS = np.linspace(0, 1, len(_BETAS))


class RunClock:
    """Tells how much of a run is done. One that starts part-way, as img2img does, thus has every window."""

    def __init__(self, first_progress: float = 0, *, is_flow: bool = False) -> None:
        self.is_flow = is_flow
        self._start = self._as_diffusion(first_progress)
        self._length = max(1 - self._start, 1e-6)

    def fraction(self, progress: float) -> float:
        """Rounding keeps a step that falls on a window's edge on the same side of it."""
        return round((self._as_diffusion(progress) - self._start) / self._length, 2)

    def progress(self, fraction: float) -> float:
        """The inverse of `fraction`."""
        progress = self._start + fraction * self._length
        return float(np.interp(progress, _DIFFUSION_PROGRESS, _FLOW_PROGRESS)) if self.is_flow else progress

    def _as_diffusion(self, progress: float) -> float:
        return float(np.interp(progress, _FLOW_PROGRESS, _DIFFUSION_PROGRESS)) if self.is_flow else progress
