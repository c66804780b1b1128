"""The papers' claims on Stable Diffusion's own weights: `pytest -m real_weights -rs`. See docs/studies.md.

The default test run rehearses the same checks on `mini`, with a few pictures and without their thresholds.
"""

import os
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from stratype import StratypeError
from stratype.loading.settings import LoadConfig
from stratype.loading.sources import MINI_FOLDER
from stratype.studies.harness import EvalHarness
from stratype.studies.settings import PAPER_MODEL, EvalConfig


class RehearsalHarness(EvalHarness):
    """Keeps the paper's sampler, and cuts its steps."""

    @property
    def sampling(self):
        return replace(super().sampling, steps=4)


@contextmanager
def needed():
    """Skips for weights that cannot be had. Any other error is a failure."""
    try:
        yield
    except StratypeError as error:
        if not str(error).startswith("Cannot get"):
            raise
        pytest.skip(str(error))


@pytest.fixture(
    scope="session",
    params=[pytest.param(False, id="mini"), pytest.param(True, id="real", marks=pytest.mark.real_weights)],
)
def real(request):
    """Whether the checks run on real weights, at their full counts and against their thresholds."""
    return request.param


@pytest.fixture(scope="session")
def harness(real, tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")  # Never a lasting cache, which would hide a change in the code.
    if not real:
        settings = EvalConfig(
            preset="paper",
            text_judge=str(MINI_FOLDER / "text_judge"),
            subject_judge="facebook/dinov2-small",
        )
        return RehearsalHarness(LoadConfig(model="mini"), settings, cache)
    loading = LoadConfig(model=os.environ.get("STRATYPE_MODEL", PAPER_MODEL))
    with needed():
        made = EvalHarness(loading, EvalConfig(preset="paper"), cache)
        made.backbone()
    return made


@pytest.fixture
def judges(harness):
    with needed():
        return harness.judge("text"), harness.judge("subject")


@pytest.fixture
def subjects_folder(real):
    if not real:
        return MINI_FOLDER / "subjects"
    if not os.environ.get("STRATYPE_SUBJECTS"):
        pytest.skip("Set STRATYPE_SUBJECTS to a folder of photos, or of subfolders of photos.")
    return Path(os.environ["STRATYPE_SUBJECTS"])
