import diffusers
import pytest
import torch

from stratype.errors import StratypeError
from stratype.loading.components import load_controlnet, load_vae
from stratype.loading.pipelines import load_pipeline
from tests import architectures
from tests.loading.originals import save, unet_tensors, vae_tensors
from tests.loading.pictures import assert_same_model

pytestmark = pytest.mark.usefixtures("hub")


@pytest.fixture(scope="module")
def swapped():
    """Stock SD 1.5 with another VAE."""
    pipe = architectures.build("sd15")
    pipe.vae = architectures.build("sd15", seed=1).vae
    return pipe


def with_old_names(tensors):
    for new, old in {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}.items():
        tensors = {key.replace(new, old): tensor for key, tensor in tensors.items()}
    return tensors


@pytest.mark.parametrize("form", ["folder", "model", "hub", "original file", "diffusers file", "old diffusers file"])
def test_a_vae_loads_from_any_form(form, swapped, saved, hub, tmp_path):
    model, file, state = saved("sd15", seed=1), tmp_path / "vae.safetensors", swapped.vae.state_dict()
    hub.repositories["someone/vae"] = model / "vae"
    files = {"original": vae_tensors(swapped.vae), "diffusers": state, "old": with_old_names(state)}
    if form.endswith("file"):
        save(files[form.split()[0]], file)
    name = {"folder": model / "vae", "model": model, "hub": "someone/vae"}.get(form, file)
    loaded = load_vae(str(name), dict(swapped.vae.config), torch.float32).state_dict()
    assert all(torch.equal(loaded[key], state[key]) for key in state)


def test_a_vae_replaces_the_models_own(swapped, saved):
    assert_same_model(load_pipeline(saved("sd15"), device="cpu", vae=str(saved("sd15", seed=1))), swapped)


def test_a_vae_file_keeps_the_models_latent_scale(sdxl, saved, tmp_path):
    file = save(vae_tensors(sdxl.vae), tmp_path / "vae.safetensors")
    assert load_pipeline(saved("sdxl"), device="cpu", vae=str(file)).vae.config.scaling_factor == 0.13025


def test_a_vae_for_other_latents_is_refused(sd15, saved, tmp_path):
    wide = vae_tensors(sd15.vae) | {"decoder.conv_in.weight": torch.zeros(16, 16, 3, 3)}
    for name, message in [
        (saved("sdxl"), r"scale of 0\.13025, not .* 0\.18215"),
        (saved("sd15") / "unet", "class UNet2DConditionModel, not AutoencoderKL"),
        (save(wide, tmp_path / "flux.safetensors"), "does not fit the model"),
        (save({"a": torch.zeros(1)}, tmp_path / "a.safetensors"), "of another architecture"),
    ]:
        with pytest.raises(StratypeError, match=message):
            load_pipeline(saved("sd15"), device="cpu", vae=str(name))


@pytest.mark.parametrize("form", ["folder", "original file", "diffusers file"])
def test_a_controlnet_in_any_form_loads_whole_and_frozen(form, any_pipe, tmp_path):
    stock = diffusers.ControlNetModel.from_unet(any_pipe.unet)
    for weight in stock.parameters():
        torch.nn.init.normal_(weight)
    name = tmp_path / "edges.safetensors"
    if form == "folder":
        stock.save_pretrained(name := tmp_path / "edges")
    elif form == "original file":
        save({f"control_model.{key}": tensor for key, tensor in unet_tensors(stock).items()}, name)
    else:
        save(stock.state_dict(), name)
    loaded = load_controlnet(name, any_pipe)
    assert all(torch.equal(a, b) for a, b in zip(loaded.parameters(), stock.parameters(), strict=True))
    assert not loaded.training
    assert not any(weight.requires_grad for weight in loaded.parameters())


@pytest.mark.parametrize("name", ["", "diffusion_pytorch_model.safetensors"])
def test_a_controlnet_of_another_family_is_refused(name, sd15, sdxl, tmp_path):
    diffusers.ControlNetModel.from_unet(sd15.unet).save_pretrained(tmp_path)
    with pytest.raises(StratypeError, match="width 32, and this SDXL model's have 40"):
        load_controlnet(tmp_path / name, sdxl)


def test_a_file_that_is_no_controlnet_is_refused(sd15, saved):
    with pytest.raises(StratypeError, match="is not a ControlNet"):
        load_controlnet(saved("sd15") / "unet/diffusion_pytorch_model.safetensors", sd15)
