"""FLUX.1 and FLUX.2 klein against stock diffusers, and against naive transcriptions of what we do."""

import math

import diffusers
import pytest
import torch
from PIL import Image
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close

from stratype import generate, steer
from stratype.backends.flux.passes import PATCHES
from stratype.backends.flux.spec import flux_spec
from stratype.backends.protocols import PipelineBackbone
from stratype.backends.selection import backbone_of, training_backbone_of
from stratype.core.attention import attention_maps
from stratype.core.backbone import Backbone
from stratype.core.conditioning import Conditioning
from stratype.core.layers import POOLED
from stratype.core.profile import Profile
from stratype.core.prompts import LayeredPrompt, Prompt, Words
from stratype.errors import StratypeError
from tests.backends.flux_runs import SIZE, TOKEN_GRID, Recorder, draw, draw_stock, first_step, latents_of
from tests.flux_models import NAMES, shared
from tests.probes import named_concept

BOTH = pytest.mark.parametrize("name", ["dev", "klein"])
SPLIT = [("D01-S00", "a blue car")]


def test_the_backbone_has_all_of_the_protocol():
    members = {name for name in (*vars(Backbone), *vars(PipelineBackbone)) if not name.startswith("_")}
    assert members <= set(dir(backbone_of(shared("dev"))))


@pytest.mark.parametrize("name", NAMES)
def test_without_options_the_picture_is_the_stock_one(name):
    pipe = shared(name)
    guidance = backbone_of(pipe).spec.guidance
    assert draw(pipe, "a red cat") == draw_stock(pipe, "a red cat", guidance_scale=guidance)


@pytest.mark.parametrize("name", NAMES)
def test_with_every_layer_routed_the_picture_is_that_of_the_other_prompt(name):
    pipe = shared(name)
    picture = draw(pipe, "a red cat", layers=[("all", "a blue car")])
    assert picture == draw(pipe, "a blue car")
    assert picture != draw(pipe, "a red cat")


@pytest.mark.parametrize(
    ("name", "ours", "stock"),
    [
        ("schnell", {"guidance": 3}, {"true_cfg_scale": 3}),
        ("dev", {"guidance": 2, "true_cfg": 3}, {"guidance_scale": 2, "true_cfg_scale": 3}),
    ],
)
def test_a_negative_prompt_takes_a_second_call_that_hooks_do_not_see(name, ours, stock):
    recorder = Recorder()
    picture = draw(shared(name), "a cat", hooks=[recorder], sampling={"negative_prompt": "blue", **ours})
    assert picture == draw_stock(shared(name), "a cat", negative_prompt="blue", **stock)
    assert len(recorder.steps) == 3


def test_kleins_base_model_reads_a_negative_prompt():
    pipe = shared("klein-base")
    negative, _ = pipe.encode_prompt("blue")
    picture = draw(pipe, "a cat", sampling={"negative_prompt": "blue"})
    assert picture == draw_stock(pipe, "a cat", negative_prompt_embeds=negative, guidance_scale=4)


def naive_prediction(pipe, step, prompts, choices):
    """Runs each block once for each prompt, and pastes the pictures together. `choices` has each cell's prompt."""
    calls = []
    for prompt in prompts:
        length = backbone_of(pipe).padded_length([], {})
        calls.append(pipe.encode_prompt(prompt, max_sequence_length=length))
    texts = torch.cat([call[0] for call in calls])

    def share_picture(choice, _block, _args, output):
        text, picture = output if isinstance(output, tuple) else output.tensor_split([texts.shape[1]], dim=1)
        cells = torch.as_tensor(choice).expand(TOKEN_GRID).flatten()
        picture = picture[cells, torch.arange(len(cells))].expand_as(picture)
        return (text, picture) if isinstance(output, tuple) else torch.cat([text, picture], dim=1)

    blocks = [*pipe.transformer.transformer_blocks, *pipe.transformer.single_transformer_blocks]
    handles = []
    for block, choice in zip(blocks, choices, strict=True):
        handles.append(block.register_forward_hook(lambda *call, choice=choice: share_picture(choice, *call)))
    kwargs = step.select([0] * len(prompts)).kwargs | {"encoder_hidden_states": texts}
    if len(calls[0]) == 3:
        kwargs["pooled_projections"] = calls[0][1].expand(len(prompts), -1)
    try:
        return PATCHES.unpack(pipe.transformer(**kwargs)[0][:1], step.grid)
    finally:
        for handle in handles:
            handle.remove()


@BOTH
def test_a_split_equals_a_whole_pass_for_each_prompt(name):
    pipe = shared(name)
    step = first_step(pipe, "a red cat", layers=[*SPLIT, ("S01", "a tree")])
    assert_close(step.predict(), naive_prediction(pipe, step, ["a red cat", "a blue car", "a tree"], (0, 1, 1, 2)))
    assert not torch.allclose(step.predict(), step.with_base_prompt().predict(), atol=1e-4)


@BOTH
def test_regions_equal_a_whole_pass_for_each_prompt_pasted_together(name):
    pipe = shared(name)
    step = first_step(pipe, "a red cat", layers=[("S01", "a tree")], regions=[("left:D01-S01", "a blue car")])
    is_left = torch.arange(TOKEN_GRID[1]) < TOKEN_GRID[1] // 2
    choices = (0, is_left.long(), is_left.long(), torch.where(is_left, 1, 2))
    assert_close(step.predict(), naive_prediction(pipe, step, ["a red cat", "a blue car", "a tree"], choices))


@BOTH
def test_an_isolated_region_is_predicted_as_a_picture_of_its_own(name):
    def right_half(place):
        step = first_step(shared(name), "a", regions=[(place, "a blue car")])
        conditioning = Conditioning.routed(step.encoded, [LayeredPrompt(step.prompts[0].regions[0].prompt)], layers, 0)
        if POOLED in layers.names:
            conditioning.prompts[POOLED] = [step.prompts[0].base]
        alone = step.backbone.predict(step.latents.chunk(2, dim=-1)[1], step.timestep, conditioning)
        return step.predict().chunk(2, dim=-1)[1], alone

    layers = backbone_of(shared(name)).spec.layers
    assert_close(*right_half("right+isolated"))
    assert not torch.allclose(*right_half("right"), atol=1e-4)


def test_the_pooled_vector_takes_a_prompt_as_stock_takes_its_first():
    pipe = shared("dev")
    picture = draw(pipe, "a red cat", layers=[("POOLED", "a blue car")])
    assert picture == draw_stock(pipe, "a blue car", prompt_2="a red cat")


@BOTH
def test_a_second_prompt_costs_its_tokens_and_no_second_picture(name):
    pipe = shared(name)
    step = first_step(pipe, "a red cat", layers=SPLIT)
    with AttentionSpy() as spy:
        step.predict()
    text = step.encoded.embeddings.shape[1]
    assert sum(len(real[0]) * len(real) for real in spy.maps) == 4 * (math.prod(TOKEN_GRID) + 2 * text)


@pytest.mark.parametrize("steered", [{"layers": {"all@0.2-1": "a blue car"}}, {"prompt": "[a red cat:a blue car:1]"}])
def test_windows_go_by_noise_level_and_edits_by_steps(steered):
    pipe = shared("schnell")  # Its sigmas are 1, 0.9, 0.8 and so on.
    car, pooled, _ = pipe.encode_prompt("a blue car", max_sequence_length=24)

    def switch(_module, _args, kwargs):
        is_late = kwargs["timestep"][0] < 0.85
        return (), kwargs | ({"encoder_hidden_states": car, "pooled_projections": pooled} if is_late else {})

    with pipe.transformer.register_forward_pre_hook(switch, with_kwargs=True):
        expected = latents_of(pipe, prompt="a red cat", num_inference_steps=10, max_sequence_length=24)
    with steer(pipe, **{"prompt": "a red cat"} | steered) as inputs:
        assert_close(latents_of(pipe, **inputs, num_inference_steps=10), expected)


class AttentionSpy(TorchFunctionMode):
    """Keeps the mean over heads of each attention that is really computed."""

    def __init__(self):
        super().__init__()
        self.maps = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.nn.functional.scaled_dot_product_attention:
            queries, keys = args[:2] or (kwargs["query"], kwargs["key"])
            self.maps.append((queries @ keys.mT / math.sqrt(keys.shape[-1])).softmax(-1).mean(1))
        return function(*args, **kwargs)


@BOTH
@pytest.mark.parametrize("kind", ["cross", "self"])
def test_attention_maps_are_those_that_the_stock_blocks_use(name, kind):
    pipe = shared(name)
    step = first_step(pipe, "a red cat", layers=SPLIT)
    text = step.encoded.embeddings.shape[1]
    with AttentionSpy() as spy:
        naive_prediction(pipe, step, ["a red cat", "a blue car"], (0, 1, 1, 0))
    maps = attention_maps(step.read_attention(step.backbone.spec.layers.blocks, kind))

    keys = slice(text) if kind == "cross" else slice(text, None)
    for ours, real, stream in zip(maps.values(), spy.maps[-4:], (0, 1, 1, 0), strict=True):
        assert_close(ours[0], real[stream, text:, keys].unflatten(0, TOKEN_GRID), atol=1e-7, rtol=1e-4)


def test_with_regions_each_cell_attends_to_its_own_prompt_alone():
    step = first_step(shared("dev"), "a red cat", regions=[("left", "a blue car")])
    blocks = step.backbone.spec.layers.blocks[-1:]
    [cross] = attention_maps(step.read_attention(blocks, "cross")).values()
    [within] = attention_maps(step.read_attention(blocks, "self")).values()
    to_main, to_region = (half.sum(-1)[0] for half in cross.chunk(2, dim=-1))
    is_left = (torch.arange(TOKEN_GRID[1]) < TOKEN_GRID[1] // 2).expand(TOKEN_GRID)
    assert torch.equal(to_region > 0, is_left)
    assert torch.equal(to_main > 0, ~is_left)
    assert_close(cross.sum(-1) + within.sum(-1), torch.ones(1, *TOKEN_GRID))


@BOTH
def test_a_call_of_our_own_equals_the_pipelines(name):
    step = first_step(shared(name), "a red cat", layers=SPLIT)
    conditioning = Conditioning.routed(step.encoded, step.prompts, step.backbone.spec.layers, 0)
    assert_close(step.backbone.predict(step.latents, step.timestep, conditioning), step.predict())


@BOTH
def test_pictures_are_encoded_and_decoded_as_the_stock_pipelines_do(name):
    pipe = shared(name)
    backbone = backbone_of(pipe)
    last = {}
    arguments = {"callback_on_step_end": lambda _pipe, _step, _time, tensors: last.update(tensors) or {}}
    pixels = latents_of(pipe, prompt="a cat", output_type="pt", **arguments) * 2 - 1
    latents = PATCHES.unpack(last["latents"], (2 * TOKEN_GRID[0], 2 * TOKEN_GRID[1]))
    assert_close(backbone.decode(latents), pixels, atol=1e-4, rtol=0)

    mean, _ = backbone.encode_image(pixels)
    unscaled = pipe.vae.decode(pipe.vae.encode(pixels).latent_dist.mean).sample
    assert_close(backbone.decode(mean), unscaled.clamp(-1, 1), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "pipeline", "masked"),
    [
        ("dev", "FluxImg2ImgPipeline", False),
        ("dev", "FluxInpaintPipeline", True),
        ("klein", "Flux2KleinInpaintPipeline", False),
        ("klein", "Flux2KleinInpaintPipeline", True),
    ],
)
def test_redrawing_equals_the_stock_pipeline(name, pipeline, masked):
    pipe = shared(name)
    image = Image.radial_gradient("L").resize((SIZE["width"], SIZE["height"])).convert("RGB")
    box = (0, 0, SIZE["width"] // 2, SIZE["height"]) if masked else (0, 0, *image.size)
    mask = Image.new("L", image.size)
    mask.paste(255, box)
    stock = getattr(diffusers, pipeline)(**pipe.components, **({"is_distilled": True} if name == "klein" else {}))
    arguments = {"image": image, "strength": 0.7, "guidance_scale": backbone_of(pipe).spec.guidance}
    if "Inpaint" in pipeline:
        arguments["mask_image"] = mask
    expected = draw_stock(stock, "a blue car", **arguments)
    redrawn = {"image": image, "mask": mask if masked else None, "sampling": {"strength": 0.7}}
    assert draw(pipe, "a red cat", layers=[("all", "a blue car")], **redrawn).crop(box) == expected.crop(box)
    assert draw(pipe, "a red cat", layers=SPLIT, **redrawn).crop(box) != expected.crop(box)


@BOTH
def test_a_batch_draws_what_each_picture_would_alone(name):
    prompts = ["a red cat", "a blue car"]  # The second picture has one distinct prompt, and the first has two.
    options = {"layers": dict(SPLIT), "steps": 2, **SIZE}
    together = generate(shared(name), prompts, seed=0, batch_size=2, **options)
    [alone] = generate(shared(name), prompts[1], seed=1, **options)
    assert max(abs(a - b) for a, b in zip(together[1].image.tobytes(), alone.image.tobytes(), strict=True)) <= 1


@BOTH
def test_a_text_is_found_among_the_tokens_where_the_prompt_asks_for_it(name):
    backbone = backbone_of(shared(name))
    source = 'a cat that says " cat" by a cat'
    prompt = Prompt(source, ((Words(source),),))
    lead = 6 if name == "klein" else 0  # Its chat template comes first.
    assert backbone.token_positions(prompt, {}, "CAT", 'a cat that says " ') == [lead + 6]
    assert backbone.token_positions(prompt, {}, "cat") == [lead + 10]
    assert backbone.token_positions(prompt, {}, "dog") == []


def spec_at_depth(name, double, single, **profile):
    pipe = shared(name)
    transformer = {**pipe.transformer.config, "num_layers": double, "num_single_layers": single}
    return flux_spec(transformer, pipe.vae.config, pipe.scheduler.config, pipe.config, Profile(**profile))


def test_flux_1s_groups_are_splitfluxs():
    layers = spec_at_depth("dev", 19, 38).layers
    assert layers.select("block.20-block.29") == layers.select("S00-S09")
    assert layers.groups["shape"] == layers.select("block.1-block.29")
    assert layers.groups["look"] == layers.select("block.30-block.57,POOLED")


@pytest.mark.parametrize("depth", [("klein", 5, 20), ("klein", 19, 38), ("dev", 8, 38)])
def test_where_nothing_is_published_only_a_profile_gives_groups(depth):
    with pytest.raises(StratypeError, match=r"nothing is published.*analyze attributes"):
        spec_at_depth(*depth).layers.select("shape")
    assert spec_at_depth(*depth, groups={"shape": "D00-D01"}).layers.select("look")[0] == "D02"


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("dev", {"width": 104}, "multiples of 16: try 96"),
        ("dev", {"scheduler": "ddim"}, "cannot sample with ddim"),
        ("dev", {"clip_skip": 2}, "means nothing to FLUX.1"),
        ("dev", {"layers": {"MID": "a"}}, "such as D00-S00"),
        ("dev", {"layers": {"S00": "a (red:1.3) cat"}}, r"'\(red:1.3\)' means nothing to FLUX.1"),
        ("dev", {"negative_prompt": "((blurry))"}, r"'\(\(blurry\)\)' means nothing"),
        ("klein", {"prompt": "a cat BREAK a dog"}, "'BREAK' means nothing to FLUX.2 klein"),
        ("klein", {"prompt": "a <toy>"}, "'<toy>' means nothing"),
        ("klein", {"prompt": "a <toy>", "concepts": [named_concept("toy")]}, "cannot read <toy>"),
        ("klein", {"layers": {"all@0.6-0.7": "a"}}, "holds none of this run's 4 steps"),
        ("schnell", {"true_cfg": 2}, "Here, use .*guidance"),
    ],
)
def test_what_means_nothing_to_the_model_is_refused(name, options, message):
    with pytest.raises(StratypeError, match=message):
        generate(shared(name), **{"prompt": "a cat"} | options)


@pytest.mark.parametrize(("prompt", "plain"), [("a (big) [red] cat (16:9", False), ("a (cat:1.3) BREAK", True)])
def test_brackets_reach_the_encoder_as_they_were_written(prompt, plain):
    pipe = shared("dev")
    assert draw(pipe, prompt, sampling={"plain": plain}) == draw_stock(pipe, prompt)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("dev", {"negative_prompt": "blue"}, "negative prompt does nothing. It needs"),
        ("klein", {"guidance": 4}, "distilled to run without guidance"),
        ("dev", {"prompt": "a cat " * 20}, "reads only the first 24"),
        ("dev", {"prompt": "a (cat)++"}, "Compel's weighting, which is not read.\n"),
    ],
)
def test_what_is_left_unused_is_named(caplog, name, options, message):
    generate(shared(name), **{"prompt": "a cat", "steps": 1} | options)
    assert message in caplog.text


def test_no_concept_is_learned_on_it():
    with pytest.raises(StratypeError, match="learns no concepts on FLUX"):
        training_backbone_of(shared("klein"))
