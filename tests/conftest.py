import hypothesis
import pytest

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def mini():
    from stratype.loading.pipelines import load_pipeline

    pipe = load_pipeline("mini", device="cpu")
    pipe.set_progress_bar_config(disable=True)
    return pipe


@pytest.fixture(scope="session")
def sd15():
    return _build("sd15")


@pytest.fixture(scope="session")
def sd21():
    return _build("sd21")


@pytest.fixture(scope="session")
def sdxl():
    return _build("sdxl")


@pytest.fixture(params=["sd15", "sd21", "sdxl"])
def any_pipe(request):
    return request.getfixturevalue(request.param)


def _build(name):
    from tests import architectures  # Parser tests need no torch, so it is imported on first use.

    return architectures.build(name)


def pytest_collection_modifyitems(items):
    """The slowest folders go first, so that no worker is left to finish one of their files alone."""
    items.sort(key=lambda item: item.path.parent.name not in ("gpu", "studio", "studies"))
