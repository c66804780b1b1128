import hashlib
import shutil

import pytest
import torch

from stratype.backends.selection import backbone_of
from stratype.concepts.concept import Concept
from stratype.concepts.provenance import warn_if_learned_elsewhere
from stratype.core.identity import Fingerprint, Identity
from stratype.loading import identity
from stratype.loading.identity import identify
from stratype.loading.pipelines import load_pipeline
from stratype.loading.settings import DEFAULT_MODEL, LoadConfig


def test_files_go_by_their_stem_and_the_hash_that_a1111_shows(tmp_path):
    for stem in ("model.v2", "vae", "ink"):
        (tmp_path / f"{stem}.safetensors").write_text(stem)
    model, vae, ink = (str(tmp_path / f"{stem}.safetensors") for stem in ("model.v2", "vae", "ink"))

    def expected(stem):
        return Fingerprint(stem, hashlib.sha256(stem.encode()).hexdigest()[:10], portable=False)

    found = identify(LoadConfig(model=model, vae=vae, loras=(f"{ink}:0.5",)))
    assert found == Identity(expected("model.v2"), expected("vae"), ((expected("ink"), 0.5),))


def test_a_folder_is_known_by_its_weights_wherever_it_is_kept(folder, saved, monkeypatch):
    monkeypatch.chdir(folder)
    first = identify(LoadConfig(model=".")).model
    assert first == Fingerprint("dreams", identify(LoadConfig(model=str(saved("sd15")))).model.hash, portable=False)
    shutil.copy(saved("sd15", seed=1) / "text_encoder/model.safetensors", folder / "text_encoder")
    assert identify(LoadConfig(model=".")).model.hash != first.hash


def test_a_vae_is_the_same_inside_its_model_and_alone(folder):
    inside, alone = (identify(LoadConfig(model="mini", vae=str(path))).vae for path in (folder, folder / "vae"))
    assert inside.hash == alone.hash


@pytest.fixture
def large(tmp_path, monkeypatch):
    monkeypatch.setattr(identity, "LARGE_FILE", 1)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (path := tmp_path / "large.safetensors").write_text("one")
    return path


def test_a_large_file_is_read_again_only_when_it_has_changed(large, caplog):
    caplog.set_level("INFO", "stratype")
    first = identify(LoadConfig(model=str(large)))
    assert identify(LoadConfig(model=str(large))) == first
    assert len(caplog.messages) == 1
    large.write_text("three")
    assert identify(LoadConfig(model=str(large))).model.hash == hashlib.sha256(b"three").hexdigest()[:10]


def test_a_cache_that_cannot_be_written_does_no_harm(large, tmp_path):
    (tmp_path / "cache").touch()
    assert identify(LoadConfig(model=str(large))).model.hash == hashlib.sha256(b"one").hexdigest()[:10]


def test_a_pipeline_keeps_its_identity_after_its_files_have_moved(folder, sd15):
    expected = identify(LoadConfig(model=str(folder)))
    pipe = load_pipeline(folder, device="cpu")
    folder.rename(folder.with_name("elsewhere"))
    assert backbone_of(pipe).spec.identity == expected
    assert backbone_of(sd15).spec.identity is None


def test_a_folder_without_vae_weights_is_identified_when_another_vae_is_given(folder, saved):
    (folder / "vae/diffusion_pytorch_model.safetensors").unlink()
    pipe = load_pipeline(folder, device="cpu", vae=str(saved("sd15")))
    assert backbone_of(pipe).spec.identity.model.name == "dreams"


@pytest.mark.parametrize(
    ("settings", "name", "expected"),
    [
        ({}, "dreams", None),
        ({"model": "dreams"}, "dreams", None),
        ({"model": "re\u0302ves"}, "r\u00eaves", None),
        ({"model": "mini"}, "dreams", "'mini', and this model is 'dreams'"),
        ({"model": "renamed", "model_hash": "0123456789"}, "dreams", None),
        ({"model": "dreams", "model_hash": "ffffffffff"}, "dreams", "another version of 'dreams'"),
        ({"sd_checkpoint": "0123456789", "sd_checkpoint_name": "renamed"}, "dreams", None),
        ({"sd_checkpoint": "ffffffff", "sd_checkpoint_name": "subfolder_dreams"}, "dreams", None),
        ({"sd_checkpoint": "6ce0161689", "sd_checkpoint_name": "v1-5-pruned-emaonly"}, DEFAULT_MODEL, None),
        ({"sd_checkpoint": "ffffffffff", "sd_checkpoint_name": "anime"}, "dreams", "'anime', and this model is"),
    ],
)
def test_one_line_says_that_a_concept_was_learned_on_another_model(settings, name, expected, caplog):
    concept = Concept("cat", (torch.ones(1, 1, 4),), settings=settings)
    warn_if_learned_elsewhere(concept, Identity(Fingerprint(name, "0123456789", portable=False)))
    assert len(caplog.messages) == (expected is not None)
    assert expected is None or f"<cat> was learned on {expected}" in caplog.text
