"""The protocols, and the generation and lettering code behind them, serve a model that is no U-Net."""

import math

import pytest
import torch
from PIL import Image
from torch.overrides import TorchFunctionMode

from stratype.backends.protocols import PipelineBackbone
from stratype.core.attention import attention_maps
from stratype.core.backbone import Backbone
from stratype.core.conditioning import Conditioning
from stratype.core.step import StepHook
from stratype.errors import StratypeError
from stratype.generation.request import Request
from stratype.generation.resolve import resolve
from stratype.generation.run import generate_pictures
from stratype.generation.settings import SamplingConfig
from stratype.generation.steering import steered_inputs
from stratype.lettering.settings import Lettering
from tests.backends.flux import PATCHES, TEXT_TOKENS, FluxBackbone, build

SIGN = 'a sign that says "A"'
BOX = "0.1,0.2,0.5,0.8"
SIZE = {"width": 128, "height": 96}  # Not square, so that rows cannot pass for columns.


@pytest.fixture(scope="module")
def flux():
    return FluxBackbone(build())


@pytest.fixture(scope="module")
def undistilled():
    return FluxBackbone(build(distilled=False))


class Recorder(StepHook):
    """Keeps each step as the scheduler left it, and what the hooks before this one made of it and of its estimate."""

    def __init__(self):
        self.steps = []
        self.edited_steps = []
        self.estimates = []

    def edit_latents(self, step):
        self.edited_steps.append(step)

    def edit_x0(self, step, x0):
        self.steps.append(step)
        self.estimates.append(x0)


def draw(backbone, prompt, *, hooks=(), steps=3, sampling=None, **request):
    config = SamplingConfig(seed=0, steps=steps, **SIZE, **sampling or {})
    [picture] = generate_pictures(backbone, Request(prompts=[prompt], sampling=config, **request), hooks=hooks)
    return picture.image.tobytes()


def draw_stock(pipe, prompt=None, steps=3, **arguments):
    generator = torch.Generator().manual_seed(0)
    return pipe(prompt, num_inference_steps=steps, generator=generator, **SIZE, **arguments).images[0].tobytes()


def first_step(backbone, prompt, **request):
    recorder = Recorder()
    draw(backbone, prompt, hooks=[recorder], steps=1, **request)
    return recorder.steps[0]


def test_the_trial_backend_has_all_of_the_protocol(flux):
    members = {name for name in (*vars(Backbone), *vars(PipelineBackbone)) if not name.startswith("_")}
    assert members <= set(dir(flux))


def test_without_routes_the_picture_is_the_stock_one(flux):
    assert draw(flux, "a red cat", sampling={"guidance": 2}) == draw_stock(flux.pipe, "a red cat", guidance_scale=2)


def test_a_negative_prompt_may_take_a_second_call(undistilled):
    recorder = Recorder()
    picture = draw(undistilled, "a cat", hooks=[recorder], sampling={"negative_prompt": "blue", "guidance": 3})
    assert picture == draw_stock(undistilled.pipe, "a cat", negative_prompt="blue", true_cfg_scale=3)
    assert len(recorder.steps) == 3


def test_with_every_layer_routed_the_picture_is_that_of_the_other_prompt(flux):
    picture = draw(flux, "a red cat", layers=[("all", "a blue car")])
    assert picture == draw_stock(flux.pipe, "a blue car")
    assert picture != draw_stock(flux.pipe, "a red cat")


@torch.no_grad()
def test_a_split_equals_a_text_stream_for_each_prompt(flux):
    step = first_step(flux, "a red cat", layers=[("shape", "a blue car")])
    model = flux.pipe.transformer
    cat, pooled, text_ids = flux.pipe.encode_prompt("a red cat")
    car, _, _ = flux.pipe.encode_prompt("a blue car")
    time = model.time_text_embed(step.timestep[None], torch.tensor([3500.0]), pooled)
    rotation = model.pos_embed(torch.cat([text_ids, flux.pipe._prepare_latent_image_ids(1, 6, 8, "cpu", cat.dtype)]))

    texts = [model.context_embedder(cat), model.context_embedder(car)]
    picture = model.x_embedder(flux.pipe._pack_latents(step.latents.contiguous(), *step.latents.shape))
    for block, chosen in zip([*model.transformer_blocks, *model.single_transformer_blocks], (0, 1, 1, 0), strict=True):
        texts, pictures = zip(*(block(picture, text, time, rotation) for text in texts), strict=True)
        picture = pictures[chosen]
    expected = model.proj_out(model.norm_out(picture, time))

    torch.testing.assert_close(PATCHES.pack(step.predict()), expected)
    assert not torch.allclose(step.predict(), step.with_base_prompt().predict(), atol=1e-4)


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


@pytest.mark.parametrize(("kind", "keys"), [("cross", slice(TEXT_TOKENS)), ("self", slice(TEXT_TOKENS, None))])
@torch.no_grad()
def test_attention_maps_are_those_that_the_model_uses(flux, kind, keys):
    step = first_step(flux, "a red cat", layers=[("shape", "a blue car")])
    conditioning = Conditioning.routed(step.encoded, step.prompts, flux.spec.layers, 0)
    with AttentionSpy() as spy:
        flux.predict(step.latents, step.timestep, conditioning)
    maps = attention_maps(flux.read_attention(step.latents, step.timestep, conditioning, flux.spec.layers.blocks, kind))

    for ours, real, stream in zip(maps.values(), spy.maps, (0, 1, 1, 0), strict=True):
        torch.testing.assert_close(ours[0], real[stream, TEXT_TOKENS:, keys].unflatten(0, (6, 8)), atol=1e-7, rtol=1e-4)


def test_pictures_are_encoded_and_decoded_as_the_stock_pipelines_do(flux):
    arguments = {"prompt": "a cat", "num_inference_steps": 1, **SIZE}
    packed = flux.pipe(**arguments, generator=torch.Generator().manual_seed(0), output_type="latent").images
    pixels = flux.pipe(**arguments, generator=torch.Generator().manual_seed(0), output_type="pt").images * 2 - 1
    torch.testing.assert_close(flux.decode(PATCHES.unpack(packed, (12, 16))), pixels, atol=1e-4, rtol=0)

    mean, _ = flux.encode_image(pixels)
    torch.testing.assert_close(mean / 0.3611 + 0.1159, flux.pipe.vae.encode(pixels).latent_dist.mean)


class Nudge(StepHook):
    def edit_latents(self, step):
        return step.latents + 1


def test_both_calls_of_a_step_and_the_scheduler_take_the_edited_latents(undistilled):
    recorder = Recorder()
    sampling = {"negative_prompt": "blue", "guidance": 3}
    picture = draw(undistilled, "a cat", hooks=[Nudge(), recorder], steps=1, sampling=sampling)
    latents = PATCHES.pack(recorder.steps[0].latents + 1)
    stock = draw_stock(undistilled.pipe, "a cat", 1, negative_prompt="blue", true_cfg_scale=3, latents=latents)
    assert max(abs(ours - theirs) for ours, theirs in zip(picture, stock, strict=True)) <= 1


@torch.no_grad()
def test_the_priors_estimate_reaches_the_scheduler_and_leaves_the_rest_alone(flux):
    run = Recorder()
    draw(flux, SIGN, hooks=[run], steps=8, lettering=Lettering(boxes=(BOX,), hold=0.8))
    held = [index for index, step in enumerate(run.steps) if 0.4 <= step.progress < 0.8]
    assert len(held) >= 2

    for index, following in enumerate(run.steps[1:]):
        step = run.edited_steps[index]
        models_x0 = step.noise_level.x0(step.latents, step.predict())
        noise = step.noise_level.epsilon(step.latents, models_x0)
        expected = following.noise_level.add_noise(run.estimates[index], noise)
        torch.testing.assert_close(following.latents, expected, atol=1e-4, rtol=0)

        changed = (run.estimates[index] != models_x0).any(1)[0]
        assert not changed.all()
        assert changed[3:9, 3:7].all() if index in held else not changed.any()


def test_textit_moves_the_latents_only_where_the_text_goes(flux):
    run = Recorder()
    with torch.inference_mode():
        picture = draw(flux, SIGN, hooks=[run], lettering=Lettering(method="textit", boxes=(BOX,)))
    moved = (run.edited_steps[1].latents != run.steps[1].latents).any(1)[0]
    assert moved[3:9, 3:7].all()
    assert not moved.all()
    assert torch.equal(run.edited_steps[0].latents, run.steps[0].latents)  # The model first lays the picture out.
    assert picture != draw(flux, SIGN, text=None)


def test_a_callers_own_call_is_lettered_as_ours_is(flux):
    with steered_inputs(flux, Request(prompts=[SIGN]), None, ()) as inputs:
        picture = draw_stock(flux.pipe, steps=6, **inputs)
    assert picture == draw(flux, SIGN, steps=6)
    assert picture != draw_stock(flux.pipe, SIGN, steps=6)


@pytest.mark.parametrize(
    ("sampling", "message"),
    [
        ({"width": 104}, "multiples of 16: try 96"),
        ({"scheduler": "ddim"}, "cannot sample with ddim"),
        ({"clip_skip": 2}, "means nothing to FLUX.1"),
    ],
)
def test_settings_that_suit_only_a_unet_are_refused_without_weights(flux, sampling, message):
    with pytest.raises(StratypeError, match=message):
        resolve(Request(prompts=["a cat"], sampling=SamplingConfig(**sampling)), flux.spec)


def test_a_picture_to_redraw_is_brought_to_whole_patches(flux):
    checked = resolve(Request(prompts=["a cat"], image=Image.new("RGB", (124, 105))), flux.spec)
    assert checked.init_image.image.size == (112, 96)


def test_an_unknown_layer_is_answered_with_this_models_names(flux):
    with pytest.raises(StratypeError, match="such as D00-S00"):
        flux.spec.layers.select("MID")


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"prompts": ["a"], "regions": [("left", "a cat")]}, "part of the picture"),
        ({"prompts": ["a [cat:toy:0.5]"]}, "cannot follow an edit"),
    ],
)
def test_what_the_backend_does_not_declare_is_refused(flux, asked, cause):
    with pytest.raises(StratypeError, match=cause):
        resolve(Request(**asked), flux.spec)
    with pytest.raises(StratypeError, match=cause), steered_inputs(flux, Request(**asked), None, []):
        pass
