from dataclasses import replace

import peft
import pytest
import torch
from diffusers.models.attention_processor import AttnProcessor

from stratype.backends.unet.backbone import UNetBackbone
from stratype.backends.unet.step import UNetStep
from tests import architectures


def step_of(pipe, grid=(8, 8)):
    generator, config = torch.Generator().manual_seed(0), pipe.unet.config
    arguments = {"encoder_hidden_states": torch.randn(2, 7, config.cross_attention_dim, generator=generator)}
    if config.addition_embed_type:
        arguments["added_cond_kwargs"] = {"text_embeds": torch.ones(2, 24), "time_ids": torch.ones(2, 6)}
    latents = torch.randn(2, 4, *grid, generator=generator)
    return UNetStep(UNetBackbone(pipe), pipe.unet, latents, torch.tensor(500), arguments, arguments)


def layout_layers(step, side):
    return step.backbone.spec.layers.layout_layers(step.grid, side)


def stock_maps(step, layer, kind):
    """The mean of the maps that diffusers' own unfused processor computes in a layer."""
    found = []
    with pytest.MonkeyPatch.context() as patch:
        for block in step.unet.get_submodule(layer.path).transformer_blocks:
            module = block.attn1 if kind == "self" else block.attn2

            def scores(*args, stock=module.get_attention_scores):
                found.append(maps := stock(*args))
                return maps

            patch.setattr(module, "processor", AttnProcessor())
            patch.setitem(vars(module), "get_attention_scores", scores)
        step.predict()
    return torch.cat([maps.unflatten(0, (2, -1)) for maps in found], dim=1).mean(1)


def tapped_maps(step, layer, kind):
    return torch.stack([picture.maps().flatten(0, 1) for picture in step.read_attention([layer], kind)[layer]])


@pytest.mark.parametrize("kind", ["self", "cross"])
def test_the_maps_are_those_that_diffusers_computes_in_an_oblong_picture(any_pipe, kind):
    step = step_of(any_pipe, (9, 14))
    layer = layout_layers(step, 1)[-1]
    assert torch.allclose(tapped_maps(step, layer, kind), stock_maps(step, layer, kind), atol=1e-6)


def test_the_pass_stops_at_the_last_layer_needed_and_leaves_no_hooks(sd15):
    step, reached = step_of(sd15), []
    with sd15.unet.up_blocks[2].resnets[0].register_forward_pre_hook(lambda *_: reached.append(True)):
        step.read_attention(layout_layers(step, 1), "self")
        assert not reached
        step.predict()
        assert reached
    assert not any(module._forward_pre_hooks for module in sd15.unet.modules())


@pytest.mark.parametrize(
    ("grid", "side", "names", "size"),
    [
        ((64, 64), 16, ["OUT03", "OUT04", "OUT05"], (16, 16)),
        ((64, 64), 64, ["OUT09", "OUT10", "OUT11"], (64, 64)),
        ((96, 64), 16, ["OUT03", "OUT04", "OUT05"], (24, 16)),
        ((32, 32), 16, ["OUT06", "OUT07", "OUT08"], (16, 16)),
        ((16, 16), 64, ["OUT09", "OUT10", "OUT11"], (16, 16)),
    ],
)
def test_layers_are_chosen_by_the_size_of_their_maps(sd15, grid, side, names, size):
    layers = layout_layers(step_of(sd15, grid), side)
    assert [layer.name for layer in layers] == names
    assert layers[0].grid(grid) == size


def test_fused_projections_and_checkpointing_change_neither_maps_nor_gradients():
    step = step_of(architectures.build("sd15"))
    layer, unet = layout_layers(step, 1)[-1], step.unet

    def gradient():
        inputs = step.sample.clone().requires_grad_()
        return torch.autograd.grad(tapped_maps(replace(step, sample=inputs), layer, "self").square().sum(), inputs)[0]

    expected = gradient()
    unet.fuse_qkv_projections()
    unet.enable_gradient_checkpointing()
    assert torch.allclose(gradient(), expected, atol=1e-3 * expected.abs().max())
    assert unet.is_gradient_checkpointing


def test_a_lora_is_read_at_the_scale_of_the_call_and_keeps_its_own():
    plain = step_of(architectures.build("sd15"))
    layer = layout_layers(plain, 1)[-1]
    without = tapped_maps(plain, layer, "self")
    plain.unet.add_adapter(peft.LoraConfig(target_modules=["to_q", "to_k"], init_lora_weights=False))
    before = plain.predict()
    step = replace(plain, kwargs={**plain.kwargs, "cross_attention_kwargs": {"scale": 0.5}})
    maps = tapped_maps(step, layer, "self")
    assert torch.allclose(maps, stock_maps(step, layer, "self"), atol=1e-6)
    assert not torch.allclose(maps, without, atol=1e-4)
    assert torch.equal(plain.predict(), before)
