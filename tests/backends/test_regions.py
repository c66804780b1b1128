from contextlib import ExitStack

import pytest
import torch
from diffusers.models.attention_processor import AttnProcessor, IPAdapterAttnProcessor2_0, SlicedAttnProcessor
from peft import LoraConfig
from torch.testing import assert_close

from stratype import StratypeError, generate, steer
from tests import architectures
from tests.probes import condition, random_concept, seeded, stock_context

SIZE = {"width": 104, "height": 72}  # Odd sides at every level, and rows that cannot pass for columns.
QUICK = {"num_inference_steps": 2, "output_type": "latent", **SIZE}
REGIONS = {(0, 0, 0.5, 1): "a cat", (0.3, 0.55, 0.9, 1): "a toy"}


def steered(pipe, prompt, call=None, **steering):
    with steer(pipe, prompt, **steering) as inputs:
        return pipe(**inputs, generator=seeded(0), **QUICK | (call or {})).images


def transcribed(pipe, prompt, regions, call):
    """Runs each cross-attention once for each prompt, and takes each cell's output from its own region's run."""
    contexts = {box: stock_context(pipe, words) for box, words in regions.items()}
    grid = []

    def note_grid(_block, args):
        grid[:] = args[0].shape[2:]

    def paste(attention, args, kwargs, output):
        rows, columns = grid
        given = kwargs["encoder_hidden_states"]
        for (left, top, right, bottom), context in contexts.items():
            text = (given[0] if isinstance(given, tuple) else given).clone()
            text[-call.get("num_images_per_prompt", 1) :] = context  # The negative half stays as it is.
            own = attention.forward(args[0], (text, given[1]) if isinstance(given, tuple) else text)
            for cell in range(rows * columns):
                row, column = divmod(cell, columns)
                if left <= (column + 0.5) / columns < right and top <= (row + 0.5) / rows < bottom:
                    output[:, cell] = own[:, cell]
        return output

    hooks = []
    for name, module in pipe.unet.named_modules():
        if hasattr(module, "transformer_blocks"):
            hooks.append(module.register_forward_pre_hook(note_grid))
        elif name.endswith("attn2"):
            hooks.append(module.register_forward_hook(paste, with_kwargs=True))
    try:
        return pipe(prompt, generator=seeded(0), **QUICK | call).images
    finally:
        for hook in hooks:
            hook.remove()


def check_against_transcription(pipe, **call):
    ours = steered(pipe, "red", call, regions=REGIONS)
    assert_close(ours, transcribed(pipe, "red", REGIONS, call), atol=1e-3, rtol=1e-4)
    assert not torch.allclose(ours, steered(pipe, "red", call), atol=1e-2)


@pytest.mark.parametrize("family", ["sd15", "sd21", "sdxl"])
@pytest.mark.parametrize(("guidance", "copies"), [(7.5, 1), (1, 2)])
def test_each_cell_reads_the_prompt_of_the_last_region_that_holds_it(request, family, guidance, copies):
    check_against_transcription(request.getfixturevalue(family), guidance_scale=guidance, num_images_per_prompt=copies)


@pytest.mark.parametrize("processor", [AttnProcessor(), SlicedAttnProcessor(1)])
def test_regions_work_with_other_processors_and_a_lora(processor):
    pipe = architectures.build("sd15")
    pipe.unet.add_adapter(LoraConfig(r=2, target_modules=["to_k", "to_v"], init_lora_weights=False))
    pipe.unet.set_attn_processor(processor)
    check_against_transcription(pipe)


def test_an_ip_adapters_picture_reaches_every_region():
    pipe = architectures.build("sd15")
    width = pipe.unet.config.cross_attention_dim
    image_projection = {
        "proj.weight": torch.randn(4 * width, 8, generator=seeded(1)),
        "proj.bias": torch.zeros(4 * width),
    }
    image_projection |= {"norm.weight": torch.ones(width), "norm.bias": torch.zeros(width)}
    adapter = {}
    for index, name in enumerate(pipe.unet.attn_processors):
        shape = pipe.unet.get_submodule(name.removesuffix(".processor")).to_k.weight.shape
        for projection in ("to_k_ip", "to_v_ip"):
            adapter[f"{index}.{projection}.weight"] = 0.1 * torch.randn(shape, generator=seeded(index))
    pipe.unet._load_ip_adapter_weights([{"image_proj": image_projection, "ip_adapter": adapter}])
    assert IPAdapterAttnProcessor2_0 in map(type, pipe.unet.attn_processors.values())
    check_against_transcription(pipe, ip_adapter_image_embeds=[torch.randn(2, 1, 8, generator=seeded(2))])


@pytest.mark.parametrize("selector", ["all", "shape", "all@0.5-1", "IN01,MID@0-0.5"])
def test_a_region_of_the_whole_picture_is_a_layer_prompt(sd15, selector):
    options = {"concepts": [random_concept(sd15)], "negative_prompt": "red"}
    layers = [("look", "a cat")]
    expected = steered(sd15, "a", layers=[*layers, (selector, "a <toy>")], **options)
    ours = steered(sd15, "a", layers=layers, regions={f"0,0,1,1:{selector}": "a <toy>"}, **options)
    assert_close(ours, expected, atol=1e-3, rtol=1e-4)


def test_each_picture_of_a_batch_has_its_own_regions(sd15):
    with steer(sd15, ["a", "red"], regions={"top": ["a cat", "a toy"]}) as inputs:
        both = sd15(**inputs, generator=[seeded(0), seeded(0)], **QUICK).images
    alone = [steered(sd15, "a", regions="top=a cat"), steered(sd15, "red", regions="top=a toy")]
    assert_close(both, torch.cat(alone), atol=1e-3, rtol=1e-4)


def test_a_cell_attends_only_to_its_own_regions_tokens(sd15):
    maps = []
    before = condition(sd15)
    steered(sd15, "a", regions="left=a cat", on_step=lambda step: maps.append(step.attention("IN01")["IN01"][0]))
    assert maps[0].shape[:2] == (9, 13)
    assert_close(maps[0][:, :6, 77:154].sum(-1), torch.ones(9, 6))
    assert_close(maps[0][:, 6:, :77].sum(-1), torch.ones(9, 7))
    assert condition(sd15) == before


@pytest.mark.parametrize(
    ("place", "cause"), [("0,0,0.01,1", "too small"), ("left@0.1-0.2", "holds none"), ("left:IN99", "no layer")]
)
def test_a_region_that_would_do_nothing_is_an_error(sd15, place, cause):
    with pytest.raises(StratypeError, match=cause):
        steered(sd15, "a", regions={place: "a cat"})


def test_an_isolated_region_is_normalised_as_a_picture_of_its_own(sd15):
    def by_halves(norm, args, _output):
        return torch.cat([norm.forward(half) for half in args[0].chunk(2, dim=3)], dim=3)

    call = {"width": 128, "height": 128}
    before = condition(sd15)
    ours = steered(sd15, "a", call, regions={"left+isolated": "a cat", "right+isolated": "a toy"})
    assert condition(sd15) == before
    with ExitStack() as hooks:
        for module in sd15.unet.modules():
            if isinstance(module, torch.nn.GroupNorm):
                hooks.enter_context(module.register_forward_hook(by_halves))
        expected = transcribed(sd15, "a", {(0, 0, 0.5, 1): "a cat", (0.5, 0, 1, 1): "a toy"}, call)
    assert_close(ours, expected, atol=1e-3, rtol=1e-4)
    assert not torch.allclose(ours, steered(sd15, "a", call, regions={"left": "a cat", "right": "a toy"}), atol=1e-2)


def test_isolation_leaves_plain_calls_and_steps_outside_its_window_alone(sd15):
    expected = sd15("a", generator=seeded(0), **QUICK).images
    with steer(sd15, "a", regions="left+isolated=a cat") as inputs:
        sd15(**inputs, **QUICK)
        assert torch.equal(sd15("a", generator=seeded(0), **QUICK).images, expected)

    def first_latents(place):
        latents = []
        steered(sd15, "a", regions={place: "a cat"}, on_step=lambda step: latents.append(step.latents))
        return latents[1]

    assert torch.equal(first_latents("left+isolated@0.9-1"), first_latents("left@0.9-1"))


def test_the_pooled_vector_has_no_place(sdxl):
    with pytest.raises(StratypeError, match="whole picture"):
        steered(sdxl, "a", regions="left:pooled=a cat")


@pytest.mark.parametrize(("width", "is_isolated"), [(192, True), (128, False)])
def test_minis_profile_isolates_a_region_as_large_as_its_pictures(mini, width, is_isolated):
    def draw(place):
        [picture] = generate(mini, "a red star", regions={place: "a blue car"}, width=width, steps=1, seed=0)
        return picture.image

    assert (draw("left") == draw("left+isolated")) == is_isolated
