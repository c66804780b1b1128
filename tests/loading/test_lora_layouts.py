"""Each tool's spelling of a LoRA gives the weights of a naive merge, or those of the library that wrote it."""

import copy
import json

import diffusers
import peft
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stratype.errors import StratypeError
from stratype.loading.lora_keys import address_of, split_key
from stratype.loading.loras import Lora
from tests import architectures
from tests.loading.originals import _unet_key, kohya_tensors, random_lora, save

ATTENTION = r"(to_[qkv]|to_out\.0|[qkv]_proj|out_proj)$"


def parts_of(pipe):
    return {part: model for part, model in pipe.components.items() if part.startswith(("unet", "text_encoder"))}


def merged(pipe, path, weight=1):
    parts = copy.deepcopy(parts_of(pipe))
    Lora.open(f"{path}:{weight}").merge_into(parts)
    return parts


def naive_merge(pipe, lora, weight):
    parts = copy.deepcopy(parts_of(pipe))
    for (part, name), (down, up, alpha) in lora.items():
        product = torch.einsum("or,r...->o...", up.flatten(1), down)
        parts[part].get_submodule(name).weight.add_(weight * alpha / len(down) * product)
    return parts


def assert_same_weights(parts, expected):
    for part, model in expected.items():
        torch.testing.assert_close(parts[part].state_dict(), model.state_dict())


def kohya_with_diffusers_names(part, name, pipe):
    prefix = {"unet": "lora_unet", "text_encoder": "lora_te1", "text_encoder_2": "lora_te2"}[part]
    return f"{prefix}.{name}".replace(".", "_"), "lora_down", "lora_up"


def kohya_with_original_names(part, name, pipe):
    return kohya_with_diffusers_names(part, _unet_key(name, pipe.unet) if part == "unet" else name, pipe)


def comfyui(part, name, pipe):
    if part == "unet":
        return f"diffusion_model.{_unet_key(name, pipe.unet)}", "lora_down", "lora_up"
    encoder = "clip_g" if part == "text_encoder_2" else "clip_l"
    return f"text_encoders.{encoder}.transformer.{name}", "lora_down", "lora_up"


def peft_with_adapter_name(part, name, pipe):
    return f"base_model.model.{name}", "lora_A.default", "lora_B.default"


def peft_inside_diffusers(part, name, pipe):
    return f"{part}.base_model.model.{name}", "lora_A", "lora_B"


def lycoris(part, name, pipe):
    return f"lycoris_{name}".replace(".", "_"), "lora_down", "lora_up"


def diffusers_before_peft(part, name, pipe):
    matrix = "lora" if part == "unet" else "lora_linear_layer"
    return f"{part}.{name}", f"{matrix}.down", f"{matrix}.up"


@pytest.mark.parametrize(
    ("family", "spell"),
    [
        ("sd15", kohya_with_diffusers_names),
        ("sd15", kohya_with_original_names),
        ("sd15", diffusers_before_peft),
        ("sd15", lycoris),
        ("sd21", comfyui),
        ("sd21", peft_inside_diffusers),
        ("sdxl", kohya_with_diffusers_names),
        ("sdxl", kohya_with_original_names),
        ("sdxl", comfyui),
        ("sdxl", peft_with_adapter_name),
    ],
)
def test_every_linear_and_convolution_layer_is_merged(family, spell, request, tmp_path):
    pipe = request.getfixturevalue(family)
    lora = random_lora(pipe, targets="")
    if spell is peft_with_adapter_name:  # Its keys name no part, so a file holds one text encoder at most.
        lora = {place: matrices for place, matrices in lora.items() if place[0] != "text_encoder"}
    tensors = {}
    for (part, name), (down, up, alpha) in lora.items():
        layer, down_name, up_name = spell(part, name, pipe)
        tensors[f"{layer}.{down_name}.weight"] = down
        tensors[f"{layer}.{up_name}.weight"] = up
        tensors[f"{layer}.alpha"] = torch.tensor(alpha)
    path = save(tensors, tmp_path / "a.safetensors")
    assert_same_weights(merged(pipe, path, 0.5), naive_merge(pipe, lora, 0.5))


@pytest.mark.parametrize("unet_prefix", ["", "unet."])
def test_the_attention_processors_of_early_diffusers_are_merged(unet_prefix, sd15, tmp_path):
    lora = {}
    tensors = {}
    for (part, name), (down, up, _) in random_lora(sd15, targets=ATTENTION).items():
        attention, _, projection = name.removesuffix(".0").rpartition(".")
        if part == "unet":
            layer = f"{unet_prefix}{attention}.processor.{projection}"
        else:
            layer = f"text_encoder.text_model.{attention}.to_{projection.removesuffix('_proj')}"
        tensors[f"{layer}_lora.down.weight"] = down
        tensors[f"{layer}_lora.up.weight"] = up
        lora[part, name] = down, up, len(down)
    assert_same_weights(merged(sd15, save(tensors, tmp_path / "a.safetensors")), naive_merge(sd15, lora, 1))


def test_an_sdxl_locon_in_original_names_gives_stock_diffusers_weights(tmp_path):
    stock = architectures.build("sdxl")
    layers = random_lora(stock, targets=r"(attn2\.to_[kv]|conv[12]|time_emb_proj|conv_shortcut|proj_out)$")
    lora = {place: (down, up, 1.0) for place, (down, up, _) in layers.items()}  # diffusers mixes up unequal alphas.
    path = save(kohya_tensors(lora, stock), tmp_path / "a.safetensors")
    ours = merged(stock, path, 0.7)
    stock.load_lora_weights(path)
    stock.fuse_lora(lora_scale=0.7)
    stock.unload_lora_weights()
    assert_same_weights(ours, parts_of(stock))


def adapted(model, **options):
    torch.manual_seed(0)
    config = peft.LoraConfig(r=4, lora_alpha=6, init_lora_weights=False, **options)
    wrapped = peft.get_peft_model(copy.deepcopy(model), config).requires_grad_(False)
    for name, parameter in wrapped.named_parameters():
        if "lora_" in name:
            parameter.add_(0.1 * torch.randn_like(parameter))
    return wrapped


@pytest.mark.parametrize(
    ("part", "options"),
    [
        ("unet", {"target_modules": ["to_q", "conv1"], "use_rslora": True}),
        ("unet", {"target_modules": ["to_q", "conv1"], "use_dora": True}),
        ("unet", {"target_modules": ["to_out.0"], "lora_bias": True}),
        ("unet", {"target_modules": ["to_q", "to_k"], "alpha_pattern": {"attn2.to_k": 1, r"^mid_block\..*": 9}}),
        ("text_encoder", {"target_modules": ["q_proj", "fc1"], "rank_pattern": {"fc1": 2}}),
    ],
)
def test_what_peft_saves_gives_the_weights_that_peft_merges(part, options, sd15, tmp_path, caplog):
    wrapped = adapted(getattr(sd15, part), **options)
    wrapped.save_pretrained(tmp_path, save_embedding_layers=False)
    ours = merged(sd15, tmp_path / "adapter_model.safetensors")
    assert_same_weights(ours, {part: wrapped.merge_and_unload()})
    assert not caplog.messages


def test_a_dora_that_diffusers_saves_gives_stock_diffusers_weights(tmp_path):
    stock = architectures.build("sd15")
    state = peft.get_peft_model_state_dict(adapted(stock.unet, target_modules=["to_v"], use_dora=True))
    layers = {key.removeprefix("base_model.model."): tensor for key, tensor in state.items()}
    diffusers.StableDiffusionPipeline.save_lora_weights(tmp_path, layers)
    ours = merged(stock, tmp_path / "pytorch_lora_weights.safetensors", 0.7)
    stock.load_lora_weights(tmp_path, weight_name="pytorch_lora_weights.safetensors")
    stock.fuse_lora(lora_scale=0.7)
    stock.unload_lora_weights()
    assert_same_weights(ours, parts_of(stock))


PEFT_LAYER = {
    "base_model.model.conv_in.lora_A.weight": torch.ones(2, 4, 3, 3),
    "base_model.model.conv_in.lora_B.weight": torch.ones(16, 2, 1, 1),
}


def test_a_peft_file_without_its_config_is_merged_and_the_assumed_alpha_is_said(sd15, tmp_path, caplog):
    save(PEFT_LAYER, tmp_path / "adapter_model.safetensors")
    (tmp_path / "adapter_config.json").write_text('{"lora_alpha": 100}')  # It belongs to the file above.
    parts = merged(sd15, save(PEFT_LAYER, tmp_path / "other.safetensors"))
    torch.testing.assert_close(parts["unet"].conv_in.weight, sd15.unet.conv_in.weight + 2)
    assert "alpha is taken to equal its rank" in caplog.text


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("{", "Cannot read the adapter config"),
        ("[]", "not a JSON object"),
        ('{"lora_alpha": "8"}', "not a number"),
        (json.dumps({"alpha_pattern": {"(a+)+b": 1}}), "regular expression"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused(config, message, sd15, tmp_path):
    (tmp_path / "adapter_config.json").write_text(config)
    with pytest.raises(StratypeError, match=message):
        merged(sd15, save(PEFT_LAYER, tmp_path / "adapter_model.safetensors"))


def test_the_whole_differences_that_comfyui_extracts_for_norms_and_biases_are_added(sd15, tmp_path):
    tensors = {"diffusion_model.out.0.diff": torch.ones(16), "diffusion_model.out.0.diff_b": -torch.ones(16)}
    norm = merged(sd15, save(tensors, tmp_path / "a.safetensors"), 0.5)["unet"].conv_norm_out
    torch.testing.assert_close(norm.weight, sd15.unet.conv_norm_out.weight + 0.5)
    torch.testing.assert_close(norm.bias, sd15.unet.conv_norm_out.bias - 0.5)


@given(layer=st.lists(st.sampled_from(["down_blocks", "up", "0", "to_out", "attn1", "conv"]), min_size=1).map(".".join))
def test_kohya_and_peft_keys_of_one_layer_have_one_address(layer):
    kohya_layer, kohya_role = split_key(f"lora_unet_{layer.replace('.', '_')}.lora_up.weight")
    peft_layer, peft_role = split_key(f"unet.{layer}.lora_B.ink.weight")
    assert address_of(kohya_layer) == address_of(peft_layer)
    assert kohya_role == peft_role == "up"
