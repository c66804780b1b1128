"""The papers' claims on Stable Diffusion's own weights: `pytest -m real_weights -rs`. See docs/studies.md."""

import os
from contextlib import contextmanager

import pytest

from stratype import StratypeError
from stratype.model.settings import Loading
from stratype.studies.bench import Bench
from stratype.studies.settings import PAPER_MODEL, Studying


@contextmanager
def needed():
    """Skips for weights that cannot be had. Any other error is a failure."""
    try:
        yield
    except StratypeError as error:
        if not str(error).startswith("Cannot get"):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def bench(tmp_path_factory):
    """Never a lasting cache, which would hide a change in the code."""
    loading = Loading(model=os.environ.get("STRATYPE_MODEL", PAPER_MODEL))
    with needed():
        made = Bench(loading, Studying(preset="paper"), tmp_path_factory.mktemp("cache"))
        made.model()
    return made


@pytest.fixture
def judges(bench):
    with needed():
        return bench.judge("text"), bench.judge("subject")
