import hashlib
import shutil

import pytest

from stratype.model import identity
from stratype.model.identity import Fingerprint, Identity, identify
from stratype.model.settings import Loading


def test_files_go_by_their_stem_and_the_hash_that_a1111_shows(tmp_path):
    for stem in ("model.v2", "vae", "ink"):
        (tmp_path / f"{stem}.safetensors").write_text(stem)
    model, vae, ink = (str(tmp_path / f"{stem}.safetensors") for stem in ("model.v2", "vae", "ink"))

    def expected(stem):
        return Fingerprint(stem, hashlib.sha256(stem.encode()).hexdigest()[:10], portable=False)

    found = identify(Loading(model=model, vae=vae, loras=(f"{ink}:0.5",)))
    assert found == Identity(expected("model.v2"), expected("vae"), ((expected("ink"), 0.5),))


def test_a_folder_is_known_by_its_weights_wherever_it_is_kept(folder, saved, monkeypatch):
    monkeypatch.chdir(folder)
    first = identify(Loading(model=".")).model
    assert first == Fingerprint("dreams", identify(Loading(model=str(saved("sd15")))).model.hash, portable=False)
    shutil.copy(saved("sd15", seed=1) / "text_encoder/model.safetensors", folder / "text_encoder")
    assert identify(Loading(model=".")).model.hash != first.hash


def test_a_vae_is_the_same_inside_its_model_and_alone(folder):
    inside, alone = (identify(Loading(model="mini", vae=str(path))).vae for path in (folder, folder / "vae"))
    assert inside.hash == alone.hash


@pytest.fixture
def large(tmp_path, monkeypatch):
    monkeypatch.setattr(identity, "LARGE_FILE", 1)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (path := tmp_path / "large.safetensors").write_text("one")
    return path


def test_a_large_file_is_read_again_only_when_it_has_changed(large, caplog):
    caplog.set_level("INFO", "stratype")
    first = identify(Loading(model=str(large)))
    assert identify(Loading(model=str(large))) == first
    assert len(caplog.messages) == 1
    large.write_text("three")
    assert identify(Loading(model=str(large))).model.hash == hashlib.sha256(b"three").hexdigest()[:10]


def test_a_cache_that_cannot_be_written_does_no_harm(large, tmp_path):
    (tmp_path / "cache").touch()
    assert identify(Loading(model=str(large))).model.hash == hashlib.sha256(b"one").hexdigest()[:10]
