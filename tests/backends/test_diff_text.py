"""Diff-Text's hooks, against a plain sampling loop that builds every attention map."""

import diffusers
import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn.functional import interpolate

import stratype
from stratype.lettering.edges import edge_maps
from stratype.lettering.layout import Layout
from stratype.lettering.settings import Lettering
from tests.probes import pixels

PROMPT = 'a red sign that says "7" on a board'
NEGATIVE = "a blue star"
OPTIONS = {"text_method": "edges", "text": "7", "steps": 4, "seed": 3, "width": 72, "height": 40}


def same(first, second, within=0):
    return np.abs(pixels(first) - pixels(second)).max() <= within


@pytest.fixture(scope="module")
def controlnet(mini, tmp_path_factory):
    return random_controlnet(mini, tmp_path_factory.mktemp("controlnet"))


def random_controlnet(pipe, folder):
    torch.manual_seed(0)
    channels = (4,) * len(pipe.vae.config.block_out_channels)
    network = diffusers.ControlNetModel.from_unet(pipe.unet, conditioning_embedding_out_channels=channels)
    for name, parameter in network.named_parameters():
        if name.startswith("controlnet_"):  # A new ControlNet is made to do nothing.
            torch.nn.init.normal_(parameter, std=0.2 if "embedding" in name else 0.02)
    network.save_pretrained(folder)
    return str(folder)


class Reweighting:
    """An attention processor that multiplies some tokens' columns by six times the mask."""

    def __init__(self, mask):
        self.mask = torch.tensor(mask, dtype=torch.float32)[None, None]
        self.tokens = []

    def __call__(self, attention, hidden_states, encoder_hidden_states=None, attention_mask=None):
        context = hidden_states if encoder_hidden_states is None else encoder_hidden_states
        queries = attention.head_to_batch_dim(attention.to_q(hidden_states))
        keys = attention.head_to_batch_dim(attention.to_k(context))
        values = attention.head_to_batch_dim(attention.to_v(context))
        probabilities = (queries @ keys.mT * attention.scale).softmax(-1)
        if encoder_hidden_states is not None:
            grid = {180: (10, 18), 45: (5, 9), 15: (3, 5), 6: (2, 3)}[hidden_states.shape[1]]
            mask = interpolate(self.mask, grid, mode="bilinear", align_corners=True).flatten()
            for token in self.tokens:
                probabilities[:, :, token] *= 6 * mask
        return attention.to_out[0](attention.batch_to_head_dim(probabilities @ values))


@torch.no_grad()
def transcription(controlnet_folder):
    pipe = stratype.load_pipeline("mini", device="cpu")
    controlnet = diffusers.ControlNetModel.from_pretrained(controlnet_folder)
    maps = edge_maps(["7"], Lettering(), Layout(72, 40, None), seed=3)
    processor = Reweighting(maps.mask)
    pipe.unet.set_attn_processor(processor)
    controlnet.set_attn_processor(processor)
    positive, negative = pipe.encode_prompt(PROMPT, "cpu", 1, True, NEGATIVE)
    tokens = ["<start>", *pipe.tokenizer.tokenize(PROMPT)]
    board = range(len(tokens) - len(pipe.tokenizer.tokenize("board")), len(tokens))
    carriers = [tokens.index("sign</w>"), *board]

    def predict(context, edges):
        processor.tokens = carriers if context is positive and timestep > 700 else []
        hint = torch.tensor(np.array(edges)).permute(2, 0, 1)[None] / 255
        down, mid = controlnet(latents, timestep, context, hint, return_dict=False)
        residuals = {"down_block_additional_residuals": down, "mid_block_additional_residual": mid}
        return pipe.unet(latents, timestep, context, **residuals).sample

    latents = torch.randn(1, 4, 10, 18, generator=torch.Generator().manual_seed(3))
    pipe.scheduler.set_timesteps(4)
    for timestep in pipe.scheduler.timesteps:
        blank = predict(negative, Image.new("RGB", (72, 40)))
        with_edges = predict(negative, maps.edges)
        full = 0.06 * predict(positive, maps.framed_edges) + 0.94 * predict(positive, maps.edges)
        prediction = blank + 2 * (with_edges - blank) + 4 * (full - with_edges)
        latents = pipe.scheduler.step(prediction, timestep, latents).prev_sample
    return pipe.image_processor.postprocess(pipe.vae.decode(latents).sample)[0]


def draw(pipe, prompt, controlnet, **options):
    return [picture.image for picture in stratype.generate(pipe, prompt, controlnet=controlnet, **OPTIONS | options)]


def test_the_picture_is_that_of_a_naive_transcription(mini, controlnet):
    [ours] = draw(mini, PROMPT, controlnet, negative_prompt=NEGATIVE)
    assert same(ours, transcription(controlnet), within=1)


def test_a_batch_draws_each_picture_as_it_is_alone_and_leaves_no_hooks(mini, controlnet):
    prompts = ["a heart", PROMPT]
    together = draw(mini, prompts, controlnet, batch_size=2, steps=2)
    for index, prompt in enumerate(prompts):
        assert same(together[index], draw(mini, prompt, controlnet, seed=3 + index, steps=2)[0], within=1)
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in mini.unet.modules())


def test_each_layer_localises_the_words_of_the_prompt_that_it_reads(mini, tmp_path):
    """This ControlNet is new and does nothing, so the base prompt has no way into the picture."""
    diffusers.ControlNetModel.from_unet(mini.unet, conditioning_embedding_out_channels=(4, 4, 4)).save_pretrained(
        tmp_path
    )
    [routed] = draw(mini, 'a photo of a blue sign that says "7"', tmp_path, layers={"all": PROMPT}, steps=2)
    assert same(routed, draw(mini, PROMPT, tmp_path, steps=2)[0], within=1)


def test_a_region_keeps_its_own_prompt(mini, controlnet):
    [split] = draw(mini, PROMPT, controlnet, regions={"left": "a blue star"}, box=(0.5, 0.1, 1, 0.9), steps=2)
    assert not same(split, draw(mini, PROMPT, controlnet, box=(0.5, 0.1, 1, 0.9), steps=2)[0], within=5)


@pytest.mark.parametrize("task", ["text", "img2img", "inpainting"])
def test_sdxl_draws_what_the_edges_say_in_every_task(sdxl, tmp_path, task):
    options = {"steps": 2, "width": 64, "height": 64}
    if task != "text":
        options |= {"image": Image.new("RGB", (64, 64), "red"), "strength": 1}
    if task == "inpainting":
        options["mask"] = Image.new("L", (64, 64), 255)
    controlnet = random_controlnet(sdxl, tmp_path)
    [left] = draw(sdxl, "a sign", controlnet, box=(0, 0, 0.6, 1), **options)
    [right] = draw(sdxl, "a sign", controlnet, box=(0.4, 0, 1, 1), **options)
    assert not same(left, right)
