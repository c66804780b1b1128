"""FLUX.1 and FLUX.2 klein load from folders, the Hub and single files as stock diffusers has them."""

import shutil
from pathlib import Path

import pytest
import torch
from diffusers.loaders.single_file_utils import convert_flux_transformer_checkpoint_to_diffusers

from stratype.errors import StratypeError
from stratype.loading.describing import describe
from stratype.loading.identity import identify
from stratype.loading.original_keys import _convert_flux1
from stratype.loading.pipelines import for_learning, load_pipeline
from stratype.loading.settings import LoadConfig
from tests.loading.flux_originals import all_in_one_tensors, autoencoder_tensors, transformer_tensors
from tests.loading.originals import save
from tests.loading.pictures import assert_same_weights, edit_json

pytestmark = pytest.mark.usefixtures("hub")

DEV = "black-forest-labs/FLUX.1-dev"


def load(model, **options):
    return load_pipeline(model, device="cpu", **options)


def draw(pipe):
    pipe.set_progress_bar_config(disable=True)
    options = {"width": 32, "height": 32, "max_sequence_length": 24, "output_type": "pt"}
    return pipe(
        prompt="a red toy!", num_inference_steps=2, generator=torch.Generator().manual_seed(0), **options
    ).images


def assert_same_model(pipe, stock):
    assert type(pipe) is type(stock)
    assert_same_weights(pipe, stock)
    torch.testing.assert_close(draw(pipe), draw(stock), atol=1e-4, rtol=0)


def weights(hub):
    return sorted(Path(file).parent.name for file in hub.downloads if file.endswith(".safetensors"))


@pytest.mark.parametrize("name", ["dev", "klein", "klein-base"])
def test_a_folder_draws_what_the_stock_pipeline_draws(name, flux, saved):
    pipe = load(saved(name))
    assert_same_model(pipe, flux(name))
    assert pipe.config.get("is_distilled") == flux(name).config.get("is_distilled")


def test_an_offloaded_model_draws_the_same(flux, saved):
    torch.testing.assert_close(draw(load(saved("dev"), offload=True)), draw(flux("dev")), atol=1e-4, rtol=0)


def test_a_repository_gives_only_the_files_that_are_needed(hub, flux, saved, tmp_path):
    hub.repositories["someone/klein"] = shutil.copytree(saved("klein"), tmp_path / "klein")
    (tmp_path / "klein/flux-2-klein-4b.safetensors").write_text("spare")
    assert describe(LoadConfig(model="someone/klein")).steps == 4
    assert weights(hub) == []
    assert_same_model(load("someone/klein"), flux("klein"))
    assert weights(hub) == ["text_encoder", "transformer", "vae"]


def test_a_gated_repository_says_what_to_do_also_when_a_file_needs_it(hub, flux, saved, tmp_path):
    hub.repositories[DEV] = saved("dev")
    hub.gated.add(DEV)
    file = save(transformer_tensors(flux("dev").transformer), tmp_path / "mine.safetensors")
    with pytest.raises(StratypeError, match=f"Cannot get {DEV}: it is gated.*hf auth login"):
        load(DEV)
    with pytest.raises(StratypeError, match=f"Cannot get {DEV}: it is gated.*mine.safetensors needs.*`config`"):
        load(file)


@pytest.mark.parametrize(("name", "repository"), [("dev", DEV), ("schnell", "black-forest-labs/FLUX.1-schnell")])
def test_a_lone_transformer_takes_the_rest_from_its_official_repository(name, repository, hub, flux, saved, tmp_path):
    file = save(transformer_tensors(flux(name).transformer), tmp_path / "mine.safetensors")
    assert describe(LoadConfig(model=file)).layers.names == ("D00", "D01", "S00", "S01", "POOLED")
    assert not hub.requests
    hub.repositories[repository] = saved(name)
    assert_same_model(load(file), flux(name))
    assert weights(hub) == ["text_encoder", "text_encoder_2", "vae"]


@pytest.mark.parametrize("name", ["dev", "klein"])
def test_an_all_in_one_checkpoint_needs_no_other_weights(name, flux, saved, tmp_path, caplog):
    bare = shutil.copytree(saved(name), tmp_path / "bare", ignore=shutil.ignore_patterns("*.safetensors"))
    tensors = {
        key.replace("_norm.scale", "_norm.weight"): value for key, value in all_in_one_tensors(flux(name)).items()
    }
    assert_same_model(load(save(tensors, tmp_path / "whole.safetensors"), config=bare), flux(name))
    assert "no use for" not in caplog.text


def test_a_pruned_model_keeps_its_blocks_and_a_spare_tensor_is_named(flux, saved, tmp_path, caplog):
    tensors = transformer_tensors(flux("dev").transformer)
    pruned = {key: tensor for key, tensor in tensors.items() if not key.startswith("double_blocks.1.")}
    pipe = load(save(pruned | {"extra.weight": torch.ones(1)}, tmp_path / "lite.safetensors"), config=saved("dev"))
    assert len(pipe.transformer.transformer_blocks) == 1
    assert "has no use for part of" in caplog.text
    assert "'extra.weight'" in caplog.text


@pytest.mark.parametrize(("name", "scale_key"), [("dev", None), ("dev", "scale_weight"), ("klein", "weight_scale")])
def test_fp8_weights_are_widened_with_their_scales(name, scale_key, flux, saved, tmp_path, caplog):
    tensors = transformer_tensors(flux(name).transformer)
    expected = dict(tensors)
    for key in [key for key in tensors if tensors[key].ndim == 2]:
        scale = tensors[key].abs().max() / 448 if scale_key else torch.tensor(1.0)
        tensors[key] = (tensors[key] / scale).to(torch.float8_e4m3fn)
        expected[key] = tensors[key].float() * scale
        if scale_key:
            tensors[key.removesuffix("weight") + scale_key] = scale
            tensors[key.removesuffix("weight") + "input_scale"] = torch.tensor(0.5)
    tensors["scaled_fp8"] = torch.zeros(0, dtype=torch.float8_e4m3fn)
    pipe = load(save(tensors, tmp_path / "fp8.safetensors"), config=saved(name))
    torch.testing.assert_close(transformer_tensors(pipe.transformer), expected)
    assert "no use for" not in caplog.text


@pytest.mark.parametrize("name", ["dev", "klein"])
def test_another_vae_may_be_an_original_file_or_a_folder(name, flux, saved, tmp_path):
    other = flux(name, seed=1).vae
    other.save_pretrained(tmp_path / "vae")
    for source in (save(autoencoder_tensors(other), tmp_path / "ae.safetensors"), tmp_path / "vae"):
        torch.testing.assert_close(load(saved(name), vae=source).vae.state_dict(), other.state_dict())
    with pytest.raises(StratypeError, match=r"for another model|not AutoencoderKLFlux2"):
        load(saved(name), vae="mini")


@pytest.mark.parametrize(
    ("stem", "steps"), [("flux-2-klein-4b", 4), ("flux-2-klein-base-4b-fp8", 50), ("myKleinMix_v2", None)]
)
def test_only_a_released_name_tells_whether_a_klein_file_is_distilled(stem, steps, flux, tmp_path):
    tensors = transformer_tensors(flux("klein").transformer) | {"txt_in.weight": torch.zeros(1, 7680)}
    loading = LoadConfig(model=save(tensors, tmp_path / f"{stem}.safetensors"))
    if steps:
        assert describe(loading).steps == steps
    else:
        with pytest.raises(StratypeError, match=r"whether it is distilled.*FLUX\.2-klein-4B.*FLUX\.2-klein-base-4B"):
            describe(loading)


@pytest.mark.parametrize(
    ("name", "changes", "config", "message"),
    [
        ("dev", {"img_in.weight": torch.zeros(32, 384)}, None, "as Fill, Canny and Depth"),
        ("dev", {"img_in.weight": torch.zeros(1024, 1, dtype=torch.uint8)}, None, "quantised.*NF4"),
        ("dev", {"img_in.weight_scale": torch.ones(32, 2)}, None, "quantised"),
        ("dev", {"vector_in.in_layer.weight": None, "distilled_guidance_layer.x": torch.ones(1)}, None, "Chroma"),
        ("klein", {"guidance_in.in_layer.weight": torch.ones(1)}, None, "a FLUX.2 dev model"),
        ("dev", {"single_blocks.1.linear2.bias": None}, "dev", "incomplete.*single_blocks.1.linear2.bias"),
        ("dev", {"single_blocks.1.linear1.weight": torch.ones(7, 32)}, "dev", "does not fit"),
        ("dev", {}, "schnell", "is a FLUX.1 dev model, and .* is not"),
        ("dev", {}, "klein", "is a FLUX.1 model, and `config` names a FLUX.2 klein one"),
    ],
)
def test_a_file_that_cannot_work_is_refused_by_name(name, changes, config, message, flux, saved, tmp_path):
    tensors = transformer_tensors(flux(name).transformer) | changes
    file = save({key: tensor for key, tensor in tensors.items() if tensor is not None}, tmp_path / "a.safetensors")
    with pytest.raises(StratypeError, match=message):
        load(file, config=config and saved(config))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"_class_name": "FluxFillPipeline"}, "is a FluxFill model"),
        ({"transformer": ["mine", "FluxTransformer2DModel"]}, "only the stock FluxTransformer2DModel"),
        ({"scheduler": ["diffusers", "DDIMScheduler"]}, "only the stock FlowMatchEuler"),
        ({"tokenizer_2": ["transformers", "AutoTokenizer"]}, "not one of transformers'"),
    ],
)
def test_a_folder_that_names_other_code_is_refused(changes, message, saved, tmp_path):
    folder = shutil.copytree(saved("dev"), tmp_path / "dev")
    edit_json(folder / "model_index.json", **changes)
    with pytest.raises(StratypeError, match=message):
        load(folder)


def test_a_prediction_type_is_refused(saved):
    with pytest.raises(StratypeError, match=r"`prediction` means nothing to FLUX\.1"):
        describe(LoadConfig(model=saved("dev"), prediction="epsilon"))


def test_learning_is_refused_before_any_download(hub, saved):
    with pytest.raises(StratypeError, match=f"learns no concepts on {DEV}, because"):
        for_learning(LoadConfig(model=DEV))
    assert not hub.requests
    hub.repositories["someone/klein"] = saved("klein")
    with pytest.raises(StratypeError, match=r"learns no concepts on FLUX\.2 klein, because"):
        for_learning(LoadConfig(model="someone/klein"))
    assert weights(hub) == []


def test_a_folder_has_its_profile_and_is_identified_by_its_transformer_too(flux, saved, tmp_path):
    folder = shutil.copytree(saved("dev"), tmp_path / "dev")
    (folder / "stratype.json").write_text('{"steps": 7, "groups": {"shape": "D01-S00"}}')
    spec = describe(LoadConfig(model=folder))
    assert (spec.steps, spec.layers.groups["look"]) == (7, ("D00", "S01", "POOLED"))
    before = identify(LoadConfig(model=folder))
    flux("dev", seed=1).transformer.save_pretrained(folder / "transformer")
    assert identify(LoadConfig(model=folder)).model.hash != before.model.hash


def test_at_the_released_width_a_fused_layer_is_split_as_diffusers_splits_it(flux):
    tensors = transformer_tensors(flux("dev").transformer)
    tensors |= {key: torch.arange(7 * 3072.0) for key in tensors if ".linear1." in key}
    expected = convert_flux_transformer_checkpoint_to_diffusers(dict(tensors))
    torch.testing.assert_close(_convert_flux1(tensors, 3072), expected)
