import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stratype.errors import StratypeError
from stratype.loading.loras import bundled_concepts
from stratype.loading.pipelines import load_pipeline
from stratype.loading.settings import LoadConfig, split_weight
from tests import architectures
from tests.loading.originals import diffusers_tensors, kohya_tensors, random_lora, save
from tests.loading.pictures import draw


def assert_merged(pipe, base, *weighted):
    """Each layer is `W + weight * alpha / rank * up @ down`, summed over the LoRAs."""
    for part, name in weighted[0][0]:
        expected = getattr(base, part).get_submodule(name).weight.clone()
        for lora, weight in weighted:
            down, up, alpha = lora[part, name]
            expected += (weight * alpha / len(down) * up.flatten(1) @ down.flatten(1)).view_as(expected)
        merged = getattr(pipe, part).get_submodule(name).weight
        torch.testing.assert_close(merged, expected, msg=f"{part}.{name}")
        assert not merged.requires_grad


@pytest.mark.parametrize("name", ["sd15", "sd21", "sdxl"])
def test_loras_in_both_layouts_add_up_at_their_weights(name, saved, tmp_path, request):
    base = request.getfixturevalue(name)
    first, second = random_lora(base, seed=1), random_lora(base, seed=2)
    kohya = save(kohya_tensors(first, base), tmp_path / "ink v1.0.safetensors")
    peft = save(diffusers_tensors(second), tmp_path / "pytorch_lora_weights.safetensors")
    before = {file: file.read_bytes() for file in saved(name).rglob("*.safetensors")}
    pipe = load_pipeline(saved(name), device="cpu", loras=(f"{kohya}:-0.5", str(peft)))
    assert_merged(pipe, base, (first, -0.5), (second, 1))
    assert all(file.read_bytes() == data for file, data in before.items())


def test_a_lora_draws_what_stock_diffusers_draws_with_it(saved, tmp_path):
    stock = architectures.build("sd15")
    lora = {place: (down, up, 1.0) for place, (down, up, _) in random_lora(stock).items()}
    plain, path = draw(stock), save(kohya_tensors(lora, stock), tmp_path / "ink.safetensors")
    stock.load_lora_weights(path, adapter_name="ink")
    stock.set_adapters("ink", 0.7)
    picture = draw(load_pipeline(saved("sd15"), device="cpu", loras=(f"{path}:0.7",)))
    torch.testing.assert_close(picture, draw(stock), atol=1e-3, rtol=0)
    assert (picture - plain).abs().max() > 0.05


def test_the_alpha_that_diffusers_saves_as_metadata_counts(sd15, saved, tmp_path):
    place = "unet", "mid_block.attentions.0.transformer_blocks.0.attn2.to_k"
    down, up, _ = random_lora(sd15)[place]
    layers = {f"{place[1]}.lora_A.weight": down, f"{place[1]}.lora_B.weight": up}
    config = {"r": len(down), "lora_alpha": 7, "target_modules": [place[1]]}
    sd15.save_lora_weights(tmp_path, layers, unet_lora_adapter_metadata=config)
    pipe = load_pipeline(saved("sd15"), device="cpu", loras=(str(tmp_path / "pytorch_lora_weights.safetensors"),))
    assert_merged(pipe, sd15, ({place: (down, up, 7)}, 1))


@pytest.mark.parametrize("part", ["unet", "text_encoder"])
def test_a_lora_may_touch_one_part_alone(part, sd15, saved, tmp_path):
    lora = {place: matrices for place, matrices in random_lora(sd15).items() if place[0] == part}
    path = save(kohya_tensors(lora, sd15), tmp_path / "INK.SAFETENSORS")
    assert_merged(load_pipeline(saved("sd15"), device="cpu", loras=(str(path),)), sd15, (lora, 1))


def pair(name, columns, rows=32):
    return {f"{name}.lora_down.weight": torch.ones(2, columns), f"{name}.lora_up.weight": torch.ones(rows, 2)}


KEYS = "lora_unet_mid_block_attentions_0_transformer_blocks_0_attn2_to_k"


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        (pair(KEYS, 2048), r"a LoRA for SDXL \(text width 2048\), and the model is SD 1"),
        (pair(KEYS, 32, rows=5), "does not fit this model"),
        (pair(KEYS, 32) | pair(KEYS.replace("blocks_0", "blocks_9"), 32), "1 of its 2 layers match"),
        (pair(KEYS, 32) | pair("lora_te2_text_model_encoder_layers_0_mlp_fc1", 32), "1 of its 2 layers match"),
        (pair("lora_te_text_model_encoder_layers_0_self_attn_q_proj", 768), "does not fit this model"),
        (pair("something", 32), "does not fit this model"),
        (pair(KEYS, 32) | {f"{KEYS}.dora_scale": torch.ones(1)}, "a DoRA"),
        ({f"{KEYS}.hada_w1_a": torch.ones(1)}, "a LyCORIS"),
        (pair("lora_unet_double_blocks_0_img_attn_qkv", 32), "for Flux"),
        ({"emb_params": torch.ones(1)}, "is not a LoRA. It is a concept"),
        ({"model.diffusion_model.out.0.weight": torch.ones(1)}, "is not a LoRA. It is a whole checkpoint"),
        ({"text_encoder:0:down": torch.ones(1), "text_encoder:0:up": torch.ones(1)}, "cloneofsimo's layout"),
        (pair(KEYS, 32) | {"lora_controlnet": torch.ones(1)}, "a ControlNet"),
        (pair(KEYS, 32) | pair("lora_unet_nowhere", 32), "no layer for 'lora_unet_nowhere.lora_down.weight'"),
        (pair(KEYS, 32) | {f"{KEYS}.lora_E": torch.ones(1)}, "only in part: .*lora_E"),
        (pair(KEYS, 32) | {"unet.conv_in.weight": torch.ones(1)}, "only in part: 'unet.conv_in.weight'"),
        (pair(KEYS, 32) | pair(KEYS.replace("mid_block_attentions_0", "middle_block_1"), 32), "two adapters"),
        (pair(KEYS, 32) | {f"{KEYS}.lora_A.other.weight": torch.ones(2, 32)}, "two adapters"),
        (pair(KEYS, 32) | {f"{KEYS}.alpha": torch.tensor(torch.nan)}, "NaN"),
        (pair(KEYS, 32) | {f"{KEYS}.diff_b": torch.ones(32)}, "does not fit this model"),
        ({f"{KEYS}.lora_down.weight": torch.ones(2, 32)}, "lacks its other matrix"),
    ],
)
def test_a_lora_that_would_not_be_applied_whole_is_refused(tensors, message, saved, tmp_path):
    with pytest.raises(StratypeError, match=message):
        load_pipeline(saved("sd15"), device="cpu", loras=(str(save(tensors, tmp_path / "a.safetensors")),))


def test_a_lora_that_does_not_fit_is_refused_before_any_weights_are_downloaded(hub, folder, tmp_path):
    hub.repositories["someone/dreams"] = folder
    path = save(pair(KEYS, 32, rows=5), tmp_path / "a.safetensors")
    with pytest.raises(StratypeError, match=r"\[5, 2\], and the layer's shape is \[32, 32\]"):
        load_pipeline("someone/dreams", loras=(str(path),))
    assert not any(file.endswith(".safetensors") for file in hub.downloads)


def test_tensors_that_change_nothing_in_the_model_are_named(saved, tmp_path, caplog):
    tensors = pair(KEYS, 32) | pair("lora_te_text_projection", 32) | {"notes": torch.ones(1)}
    load_pipeline(saved("sd15"), device="cpu", loras=(str(save(tensors, tmp_path / "a.safetensors")),))
    (message,) = caplog.messages
    assert "'notes'" in message
    assert "'lora_te_text_projection.lora_up.weight'" in message
    assert KEYS not in message


def test_a_lora_with_embeddings_is_merged_and_hands_them_out(sd15, saved, tmp_path, caplog):
    lora = random_lora(sd15)
    vectors = torch.arange(64.0).view(2, 32)
    bundles = {"bundle_emb.ink.string_to_param.*": vectors, "bundle_emb.late.clip_l_out": vectors}
    first = save(kohya_tensors(lora, sd15) | bundles, tmp_path / "first.safetensors")
    second = save(pair(KEYS, 32) | {"bundle_emb.ink.emb_params": -vectors}, tmp_path / "second.safetensors")
    assert_merged(load_pipeline(saved("sd15"), device="cpu", loras=(str(first),)), sd15, (lora, 1))
    assert not caplog.messages

    (concept,) = bundled_concepts(LoadConfig(loras=(f"{first}:0.5", str(second))))
    assert concept.name == "ink"
    assert torch.equal(concept.vectors[0][0], vectors)
    assert "<late>" in caplog.messages[0]
    assert "an earlier LoRA has that name" in caplog.messages[1]


def test_a_missing_lora_is_named_before_the_model_is_looked_for(hub):
    with pytest.raises(StratypeError, match="The LoRA styles/ink does not exist"):
        load_pipeline(loras=("styles/ink",))
    assert not hub.requests


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a.safetensors", ("a.safetensors", 1)),
        ("a.safetensors:.5", ("a.safetensors", 0.5)),
        (r"C:\loras\a.safetensors", (r"C:\loras\a.safetensors", 1)),
        (r"C:\loras\a:1.safetensors:-2", (r"C:\loras\a:1.safetensors", -2)),
    ],
)
def test_only_a_colon_after_the_file_starts_a_weight(text, expected):
    assert split_weight(text) == expected


@pytest.mark.parametrize("weight", ["", "0,8", "nan", "inf", "1000", "strong"])
def test_a_weight_that_is_no_sensible_number_is_refused(weight):
    with pytest.raises(StratypeError, match="weight is a number"):
        LoadConfig(loras=(f"a.safetensors:{weight}",))


@given(stem=st.text(min_size=1), weight=st.integers(-10_000, 10_000))
def test_any_file_name_survives_beside_its_weight(stem, weight):
    assert split_weight(f"{stem}.safetensors:{weight / 100}") == (f"{stem}.safetensors", weight / 100)
