"""Each tool's spelling of a Flux LoRA changes the layers that diffusers' converters say, and nothing is left out."""

import copy

import diffusers
import peft
import pytest
import torch
from diffusers.loaders import lora_conversion_utils as converters

from stratype.errors import StratypeError
from stratype.loading.loras import Lora
from stratype.loading.pipelines import load_pipeline
from tests.loading.flux_originals import transformer_tensors
from tests.loading.originals import save

RANK = 2


def parts_of(pipe):
    return {part: model for part, model in pipe.components.items() if part.startswith(("transformer", "text_encoder"))}


def merged(pipe, tensors, path, weight=1):
    parts = copy.deepcopy(parts_of(pipe))
    Lora.open(f"{save(tensors, path / 'lora.safetensors')}:{weight}").merge_into(parts)
    return parts


def random_pair(rows, columns, seed):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(RANK, columns, generator=generator), torch.randn(rows, RANK, generator=generator)


def original_pairs(transformer):
    """A pair of matrices for every linear layer of the original model."""
    pairs = {}
    for seed, (key, tensor) in enumerate(transformer_tensors(transformer).items()):
        if tensor.ndim == 2:
            pairs[key.removesuffix(".weight")] = random_pair(*tensor.shape, seed)
    return pairs


def kohya(layer):
    return "lora_unet_" + layer.replace(".", "_"), "lora_down", "lora_up"


def ai_toolkit(layer):
    return f"diffusion_model.{layer}", "lora_A", "lora_B"


def fal(layer):
    return f"base_model.model.{layer}", "lora_A", "lora_B"


def spelled(pairs, spell):
    tensors = {}
    for layer, (down, up) in pairs.items():
        stem, down_name, up_name = spell(layer)
        tensors |= {f"{stem}.{down_name}.weight": down, f"{stem}.{up_name}.weight": up}
    return tensors


def assert_merged_as_converted(parts, pipe, converted):
    expected = copy.deepcopy(pipe.transformer.state_dict())
    for key, down in converted.items():
        if key.endswith(".lora_A.weight"):
            layer = key.removeprefix("transformer.").removesuffix(".lora_A.weight")
            expected[f"{layer}.weight"] += converted[key.replace("lora_A", "lora_B")] @ down
    torch.testing.assert_close(parts["transformer"].state_dict(), expected)


@pytest.mark.parametrize(("name", "spell"), [("dev", kohya), ("dev", ai_toolkit), ("dev", fal), ("klein", kohya)])
def test_original_names_add_to_the_original_weights_with_their_alphas(name, spell, flux, tmp_path):
    pipe = flux(name)
    pairs = original_pairs(pipe.transformer)
    alphas = {f"{spell(layer)[0]}.alpha": torch.tensor(3.0) for layer in pairs}
    parts = merged(pipe, spelled(pairs, spell) | alphas, tmp_path, weight=0.5)
    expected = transformer_tensors(pipe.transformer)
    for layer, (down, up) in pairs.items():
        expected[f"{layer}.weight"] += 0.5 * 3 / RANK * up @ down
    torch.testing.assert_close(transformer_tensors(parts["transformer"]), expected)


@pytest.mark.parametrize(
    ("name", "spell", "convert"),
    [
        ("dev", kohya, converters._convert_kohya_flux_lora_to_diffusers),
        ("klein", ai_toolkit, converters._convert_non_diffusers_flux2_lora_to_diffusers),
    ],
)
def test_original_names_mean_the_layers_that_diffusers_says(name, spell, convert, flux, tmp_path):
    pipe = flux(name)
    pairs = original_pairs(pipe.transformer)
    if name == "dev":  # diffusers splits this layer at the released width only.
        pairs = {layer: pair for layer, pair in pairs.items() if not layer.endswith("linear1")}
    tensors = spelled(pairs, spell)
    assert_merged_as_converted(merged(pipe, tensors, tmp_path), pipe, convert(dict(tensors)))


def test_xlabs_names_mean_the_layers_that_diffusers_says(flux, tmp_path):
    pipe = flux("dev")
    width = pipe.transformer.inner_dim
    shapes = {f"double_blocks.1.processor.qkv_lora{stream}": (3 * width, width) for stream in (1, 2)}
    shapes |= {f"double_blocks.0.processor.proj_lora{stream}": (width, width) for stream in (1, 2)}
    shapes["single_blocks.1.processor.qkv_lora"] = (3 * width, width)
    shapes["single_blocks.0.processor.proj_lora"] = (width, 5 * width)
    pairs = {layer: random_pair(*shape, seed) for seed, (layer, shape) in enumerate(shapes.items())}
    tensors = spelled(pairs, lambda layer: (layer, "down", "up"))
    converted = converters._convert_xlabs_flux_lora_to_diffusers(dict(tensors))
    assert_merged_as_converted(merged(pipe, tensors, tmp_path), pipe, converted)


def test_a_lora_that_diffusers_saved_loads_as_diffusers_fuses_it(flux, saved, tmp_path):
    transformer = copy.deepcopy(flux("dev").transformer)
    config = peft.LoraConfig(r=RANK, lora_alpha=5, target_modules=["to_q", "proj_out"], init_lora_weights=False)
    transformer.add_adapter(config)
    layers = peft.get_peft_model_state_dict(transformer)
    diffusers.FluxPipeline.save_lora_weights(tmp_path, layers, transformer_lora_adapter_metadata=config.to_dict())
    transformer.fuse_lora()
    transformer.unload_lora()
    pipe = load_pipeline(saved("dev"), device="cpu", lora=tmp_path / "pytorch_lora_weights.safetensors")
    torch.testing.assert_close(pipe.transformer.state_dict(), transformer.state_dict())


@pytest.mark.parametrize(
    ("stem", "part", "layer"),
    [
        ("lora_te1_text_model_encoder_layers_0_mlp_fc1", "text_encoder", "encoder.layers.0.mlp.fc1"),
        (
            "lora_te3_encoder_block_0_layer_0_SelfAttention_q",
            "text_encoder_2",
            "encoder.block.0.layer.0.SelfAttention.q",
        ),
        (
            "text_encoders.t5xxl.transformer.encoder.block.0.layer.0.SelfAttention.o",
            "text_encoder_2",
            "encoder.block.0.layer.0.SelfAttention.o",
        ),
        (
            "lora_transformer_single_transformer_blocks_1_proj_mlp",
            "transformer",
            "single_transformer_blocks.1.proj_mlp",
        ),
        ("lycoris_transformer_blocks_1_attn_to_out_0", "transformer", "transformer_blocks.1.attn.to_out.0"),
    ],
)
def test_text_encoders_and_other_trainers_spellings_are_merged(stem, part, layer, flux, tmp_path):
    weight = getattr(flux("dev"), part).get_submodule(layer).weight
    down, up = random_pair(*weight.shape, 0)
    parts = merged(flux("dev"), {f"{stem}.lora_down.weight": down, f"{stem}.lora_up.weight": up}, tmp_path)
    torch.testing.assert_close(parts[part].get_submodule(layer).weight, weight + up @ down)


def test_a_bias_difference_is_split_as_its_layer_is(flux, tmp_path):
    before = transformer_tensors(flux("dev").transformer)["single_blocks.0.linear1.bias"]
    change = torch.arange(len(before)).float()
    parts = merged(flux("dev"), {"diffusion_model.single_blocks.0.linear1.diff_b": change}, tmp_path)
    after = transformer_tensors(parts["transformer"])["single_blocks.0.linear1.bias"]
    torch.testing.assert_close(after, before + change)


@pytest.mark.parametrize(
    ("layer", "shape", "message"),
    [
        ("mid_block.attentions.0.transformer_blocks.0.attn2.to_k", (8, 768), r"LoRA for SD 1.*model is FLUX\.1\.$"),
        ("double_blocks.18.img_attn.proj", (32, 32), "has no layer for"),
        ("single_blocks.0.linear1", (9 * 32, 32), "does not fit this model"),
    ],
)
def test_a_lora_for_another_model_is_refused_before_any_weights_are_downloaded(
    layer, shape, message, hub, saved, tmp_path
):
    hub.repositories["someone/flux"] = saved("dev")
    lora = save(spelled({layer: random_pair(*shape, 0)}, kohya), tmp_path / "lora.safetensors")
    with pytest.raises(StratypeError, match=message):
        load_pipeline("someone/flux", lora=lora)
    assert not any(file.endswith(".safetensors") for file in hub.downloads)
