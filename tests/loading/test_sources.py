import shutil
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stratype.backends.unet.backbone import UNetBackbone
from stratype.core.identity import Fingerprint
from stratype.errors import StratypeError
from stratype.loading.identity import identify
from stratype.loading.pipelines import describe, load_pipeline
from stratype.loading.settings import DEFAULT_MODEL, LoadConfig
from stratype.loading.sources import Folder, locate_model, open_repository
from tests.loading.hub import COMMIT
from tests.loading.pictures import assert_same_model, draw

pytestmark = pytest.mark.usefixtures("hub")

NAME = "someone/dreams"


def weights(hub):
    return sorted(file for file in hub.downloads if not file.endswith((".json", ".txt")))


def test_a_hub_model_is_described_and_identified_without_its_weights(hub, folder):
    hub.repositories[NAME] = folder
    assert describe(LoadConfig(model=NAME)).widths == (32,)
    assert identify(LoadConfig(model=NAME)).model == Fingerprint(NAME, COMMIT[:10], portable=True)
    assert weights(hub) == []


def test_a_hub_model_loads_with_its_profile_and_only_the_files_it_needs(hub, folder, sd15):
    (folder / "stratype.json").write_text('{"steps": 7}')
    for spare in ("whole.safetensors", "unet/diffusion_pytorch_model.bin", "unet/model.non_ema.safetensors", "a.py"):
        (folder / spare).write_text("spare")
    hub.repositories[NAME] = folder
    pipe = load_pipeline(NAME, device="cpu")
    assert_same_model(pipe, sd15)
    assert UNetBackbone(pipe).spec.steps == 7
    assert [Path(file).parent.name for file in weights(hub)] == ["text_encoder", "unet", "vae"]


@pytest.mark.parametrize(("dtype", "half"), [("float16", True), ("bfloat16", True), ("float32", False)])
def test_the_fp16_variant_is_downloaded_only_for_half_precision(dtype, half, hub, folder, sd15):
    sd15.save_pretrained(folder, variant="fp16")
    hub.repositories[NAME] = folder
    load_pipeline(NAME, device="cpu", dtype=dtype)
    assert [".fp16." in file for file in weights(hub)] == [half] * 3


@pytest.mark.parametrize("first", ["float16", "float32"])
def test_bfloat16_downloads_nothing_once_either_variant_is_cached(first, hub, folder, sd15):
    sd15.save_pretrained(folder, variant="fp16")
    hub.repositories[NAME] = folder
    load_pipeline(NAME, device="cpu", dtype=first)
    cached = weights(hub)
    assert load_pipeline(NAME, device="cpu", dtype="bfloat16").unet.dtype == torch.bfloat16
    assert weights(hub) == cached


@pytest.mark.parametrize("trouble", ["offline", "removed"])
def test_a_cached_model_outlives_the_hub(trouble, hub, folder, monkeypatch, caplog):
    hub.repositories[NAME] = folder
    picture = draw(load_pipeline(NAME, device="cpu"))
    open_repository.cache_clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True) if trouble == "offline" else hub.repositories.clear()
    with caplog.at_level("INFO", "stratype"):
        assert torch.equal(draw(load_pipeline(NAME, device="cpu")), picture)
    assert f"Using the cached copy of {NAME}" in caplog.text


def test_a_half_cached_model_says_why_the_rest_cannot_be_had(hub, folder, monkeypatch):
    hub.repositories[NAME] = folder
    describe(LoadConfig(model=NAME))
    open_repository.cache_clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(StratypeError, match=r'HF_HUB_OFFLINE is set, and the cached copy has no .*model="mini"'):
        load_pipeline(NAME)


@pytest.mark.parametrize(
    ("trouble", "reason"),
    [("missing", "no such repository"), ("gated", "gated"), ("offline", "HF_HUB_OFFLINE"), ("down", "be reached")],
)
def test_when_the_default_model_cannot_be_had_the_error_says_why_and_names_mini(
    trouble, reason, hub, folder, monkeypatch
):
    if trouble == "gated":
        hub.repositories[DEFAULT_MODEL] = folder
        hub.gated.add(DEFAULT_MODEL)
    elif trouble == "down":
        hub.shutdown()
        hub.server_close()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", trouble == "offline")
    with pytest.raises(StratypeError, match=f'Cannot get {DEFAULT_MODEL}: .*{reason}.*model="mini"'):
        load_pipeline()


def test_a_hub_that_never_answers_is_given_up_on(hub, monkeypatch):
    hub.shutdown()  # The port stays open.
    monkeypatch.setattr("stratype.loading.sources.HUB_TIMEOUT", 0.05)
    with pytest.raises(StratypeError, match=r"cannot be reached \(timed out"):
        load_pipeline()


def test_a_repository_of_single_files_says_to_download_one(hub, folder):
    (folder / "model_index.json").rename(folder / "dreams.safetensors")
    hub.repositories[NAME] = folder
    with pytest.raises(StratypeError, match=r"Download its \.safetensors file"):
        load_pipeline(NAME)


def test_nothing_large_is_downloaded_if_a_part_has_only_pickles(hub, folder):
    (folder / "text_encoder/model.safetensors").rename(folder / "text_encoder/pytorch_model.bin")
    hub.repositories[NAME] = folder
    with pytest.raises(StratypeError, match="text_encoder, only pickles"):
        load_pipeline(NAME)
    assert weights(hub) == []


@pytest.mark.parametrize(
    "name", ["./dreamz", "dreamz", "models/dreamz", "a/b/c", "/no/where", "~/no/where", "new/a.safetensors", r"C:\sd\a"]
)
def test_a_mistyped_path_does_not_exist_and_the_hub_is_not_asked(name, hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    with pytest.raises(StratypeError, match="does not exist"):
        load_pipeline(name)
    assert not hub.requests


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.ckpt", "pickle, which can run code"),
        ("a.onnx", "not a .safetensors"),
        ("a.gguf", "a GGUF file.*stratype.steer"),
    ],
)
def test_other_kinds_of_file_are_refused_unread(name, message, tmp_path):
    (tmp_path / name).touch()
    with pytest.raises(StratypeError, match=message):
        load_pipeline(tmp_path / name)


def test_mini_is_the_built_in_model_even_beside_a_folder_of_that_name(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.move(folder, "mini")
    assert identify(LoadConfig(model="mini")).model.portable
    assert not identify(LoadConfig(model="./mini")).model.portable


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(name=st.text("ab/.~-: \0é", max_size=8) | st.text(min_size=1).map(lambda text: text * 300))
def test_any_name_is_found_or_refused_with_our_own_error(name):
    try:
        found = locate_model(name)
    except StratypeError:
        return
    assert isinstance(found, Path | Folder)
