import functools
import shutil
import threading

import pytest

from tests.loading.hub import Hub


@pytest.fixture(scope="session")
def flux():
    """A narrowed Flux pipeline, by name. Leave it as you found it."""
    from tests import flux_models

    return functools.cache(flux_models.build)


@pytest.fixture(scope="session")
def saved(tmp_path_factory, flux):
    """The diffusers folder of a narrowed architecture, by name. Leave it as you found it."""

    @functools.cache
    def save(name, seed=0):
        from tests import architectures, flux_models

        pipe = flux(name) if name in flux_models.NAMES else architectures.build(name, seed=seed)
        pipe.save_pretrained(folder := tmp_path_factory.mktemp("saved") / name)
        return folder

    return save


@pytest.fixture
def folder(saved, tmp_path):
    """A narrowed SD 1.5 folder that the test may change."""
    return shutil.copytree(saved("sd15"), tmp_path / "dreams")


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Points the Hub's client at an empty local server, with an empty cache and no token."""
    from huggingface_hub import constants

    from stratype.loading.sources import open_repository

    with Hub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        open_repository.cache_clear()
        yield server
        open_repository.cache_clear()
        server.shutdown()
