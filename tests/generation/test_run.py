from pathlib import Path
from typing import get_args

import diffusers
import numpy as np
import pytest
import torch
from diffusers.pipelines.stable_diffusion import StableDiffusionSafetyChecker
from PIL import Image
from transformers import CLIPConfig, CLIPImageProcessorPil

from stratype import Lettering, StratypeError, generate
from stratype.backends.unet.backbone import UNetBackbone
from stratype.core.schedulers import SchedulerName
from stratype.generation.request import Request
from stratype.generation.run import RETRIES, generate_pictures
from stratype.generation.settings import SamplingConfig
from stratype.lettering.edges import edge_maps
from stratype.lettering.layout import Layout
from stratype.lettering.reading import misread
from stratype.loading.prediction import with_zero_terminal_snr
from tests.probes import condition, judged, pixels, random_concept, seeded, stock_context

STAR, SEVEN = "a red star in the snow", 'a red sign that says "7" in the snow'


def same(first, second, within=0):
    return np.abs(pixels(first) - pixels(second)).max() <= within


def test_the_defaults_are_the_models_own_and_the_picture_is_stock(mini):
    [picture] = generate(mini, STAR, seed=3)
    assert same(picture.image, mini(STAR, num_inference_steps=20, guidance_scale=4, generator=seeded(3)).images[0])


def test_each_family_draws_as_stock_diffusers_does_with_its_defaults(any_pipe):
    [picture] = generate(any_pipe, "a cat", seed=3, steps=13, width=64, height=32)
    assert same(
        picture.image, any_pipe("a cat", num_inference_steps=13, width=64, height=32, generator=seeded(3)).images[0]
    )


def test_sd1_defaults_are_the_papers(sd15):
    sampling = generate(sd15, "a cat", width=32, height=32)[0].recipe["sampling"]
    assert (sampling["steps"], sampling["guidance"]) == (50, 7.5)


@pytest.mark.parametrize("scheduler", get_args(SchedulerName))
def test_every_scheduler_draws_the_prompt_and_leaves_the_pipelines_own(mini, scheduler):
    own = mini.scheduler
    [picture] = generate(mini, STAR, seed=0, scheduler=scheduler)
    assert judged(picture.image, "object", "colour", "place") == ("star", "red", "snow")
    assert mini.scheduler is own


def test_a_scheduler_that_would_drop_zero_terminal_snr_is_refused(sd21):
    pipe = diffusers.StableDiffusionPipeline(**sd21.components | {"scheduler": with_zero_terminal_snr(sd21.scheduler)})
    assert pixels(generate(pipe, "a cat", scheduler="dpm++", steps=2)[0].image).std() > 0
    with pytest.raises(StratypeError, match="zero terminal SNR"):
        generate(pipe, "a cat", scheduler="pndm")


def test_picture_i_uses_seed_plus_i_whatever_the_batch(mini):
    prompts, options = [STAR, "a blue car", "a green tree BREAK in space"], {"steps": 3, "scheduler": "euler-a"}
    batched = generate(mini, prompts, seed=5, count=2, batch_size=3, **options)
    assert [(picture.prompt, picture.seed) for picture in batched] == [(prompts[i // 2], 5 + i) for i in range(6)]
    for picture in batched:
        assert same(picture.image, generate(mini, picture.prompt, seed=picture.seed, **options)[0].image, within=1)


def test_a_concept_need_only_be_used_by_one_prompt_of_the_run(mini):
    pictures = generate(mini, ["a <toy>", STAR], concepts=[random_concept(mini)], steps=1)
    assert [len(picture.recipe["concepts"]) for picture in pictures] == [1, 0]


def test_the_safety_checker_runs_and_we_say_when_it_blanks(mini, caplog):
    tiny = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1}
    checker = StableDiffusionSafetyChecker(CLIPConfig(text_config=tiny, vision_config=tiny, projection_dim=8))
    checker.concept_embeds_weights.fill_(-2)  # Every picture is nearer than this to a forbidden concept.
    guard = {"safety_checker": checker, "feature_extractor": CLIPImageProcessorPil()}
    [picture] = generate(diffusers.StableDiffusionPipeline(**mini.components | guard), STAR, seed=4, steps=1)
    assert picture.blanked
    assert not pixels(picture.image).any()
    assert "blanked the picture of seed 4" in caplog.text


@pytest.fixture
def photo():
    return Image.linear_gradient("L").convert("RGB").resize((64, 64))


@pytest.fixture
def mask():
    (mask := Image.new("L", (64, 64))).paste(255, (8, 8, 56, 56))
    return mask


def test_img2img_is_the_stock_pipelines(any_pipe, photo):
    stock = diffusers.AutoPipelineForImage2Image.from_pipe(any_pipe)
    expected = stock("a cat", image=photo, strength=0.5, num_inference_steps=4, generator=seeded(1)).images[0]
    [picture] = generate(any_pipe, "a cat", image=photo, strength=0.5, steps=4, timestep_spacing="model", seed=1)
    assert same(picture.image, expected)


def test_inpainting_is_the_stock_pipelines_within_the_mask_and_changes_nothing_outside(any_pipe, photo, mask):
    stock = diffusers.AutoPipelineForInpainting.from_pipe(any_pipe)
    options = {"width": 64, "height": 64, "strength": 1.0, "num_inference_steps": 2, "generator": seeded(1)}
    expected = stock("a cat", image=photo, mask_image=mask, guidance_scale=4, **options).images[0]
    [picture] = generate(
        any_pipe, "a cat", image=photo, mask=mask, steps=2, timestep_spacing="model", guidance=4, seed=1
    )
    assert same(picture.image, Image.composite(expected, photo, mask))


def test_inpainting_mends_text(mini):
    (mask := Image.new("L", (96, 96))).paste(255, (24, 20, 72, 72))
    [wrong] = generate(mini, SEVEN.replace("7", "K"), text=None, seed=0)
    [mended] = generate(mini, SEVEN, image=wrong.image, mask=mask, seed=0, verify=True)
    assert (mended.texts, mended.misread, mended.seed) == (("7",), (), 0)


def test_the_edges_method_of_version_1_is_the_stock_controlnet_pipeline(mini, tmp_path):
    torch.manual_seed(0)
    controlnet = diffusers.ControlNetModel.from_unet(mini.unet, conditioning_embedding_out_channels=(4, 4, 4))
    for parameter in controlnet.parameters():
        if not parameter.any():  # A new ControlNet is made to do nothing.
            torch.nn.init.normal_(parameter, std=0.1)
    controlnet.save_pretrained(tmp_path)
    stock = diffusers.StableDiffusionControlNetPipeline(**mini.components, controlnet=controlnet)
    lettering, prompt = Lettering(method="edges"), SEVEN
    options = {"num_inference_steps": 2, "guidance_scale": 4, "generator": seeded(0)}
    edges = edge_maps(["7"], lettering, Layout(96, 96, None), seed=0, as_version_1=True).edges
    expected = stock(prompt, image=edges, **options).images[0]
    request = Request(
        prompts=[prompt, STAR],
        lettering=lettering,
        controlnet=str(tmp_path),
        sampling=SamplingConfig(steps=2, seed=0),
        letters_as_version_1=True,
    )
    ours, plain = generate_pictures(UNetBackbone(mini), request)
    assert same(ours.image, expected)
    assert not same(ours.image, generate(mini, prompt, text=None, steps=2, seed=0)[0].image, within=5)
    assert same(plain.image, generate(mini, STAR, steps=2, seed=1)[0].image)


def test_mini_has_a_controlnet_that_spells_and_a_model_without_one_asks_for_it(mini, sd21):
    [picture] = generate(mini, 'a red sign that says "OK" in the snow', text_method="edges", steps=8, seed=0)
    assert misread(picture.image, picture.texts, picture.boxes) == []
    with pytest.raises(StratypeError, match="`controlnet`"):
        generate(sd21, "a sign", text="A", text_method="edges", width=256, height=256)


@pytest.mark.parametrize(
    ("text", "cause"), [("漢", "漢"), ("FAR TOO MANY LETTERS FOR SO SMALL A PICTURE " * 10 + "AS THIS", "too small")]
)
def test_text_that_cannot_be_drawn_is_an_error_if_asked_for_and_a_message_if_inferred(mini, caplog, text, cause):
    prompt, options = f'a sign that says "{text}"', {"steps": 6, "seed": 0}
    with pytest.raises(StratypeError, match=cause):
        generate(mini, prompt, text=text, **options)
    assert same(generate(mini, prompt, **options)[0].image, generate(mini, prompt, text=None, **options)[0].image)
    assert cause in caplog.text


def test_verify_gives_up_after_a_few_seeds_and_says_so(sd15, caplog):
    runs = []
    with sd15.vae.decoder.register_forward_hook(lambda *_: runs.append(1)):
        options = {"lettering": Lettering(method="attention"), "width": 128, "height": 128, "steps": 1}
        [picture] = generate(sd15, "a sign", text="OK", verify=True, seed=2, **options)
    assert len(runs) >= 1 + RETRIES
    assert (picture.seed, picture.misread[0][0]) == (2, "OK")
    assert "still wrong" in caplog.text


def test_lettering_works_with_concepts_and_layers_and_leaves_the_model_as_it_was(any_pipe):
    stock_context(any_pipe, "a cat")  # transformers adds hooks of its own at an encoder's first call.
    before = condition(any_pipe)
    options = {"concepts": [random_concept(any_pipe)], "layers": {"look": "a <toy>"}, "steps": 5, "seed": 0}
    options |= {"width": 96, "height": 64, "lettering": Lettering(method="prior+attention")}
    [lettered], [base] = (generate(any_pipe, "the letter A", text=text, **options) for text in ("A", None))
    assert not same(lettered.image, base.image)
    assert condition(any_pipe) == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"width": 100}, "multiples of 8"),
        ({"height": 8192}, "4096"),
        ({"guidance": float("nan")}, "guidance"),
        ({"scheduler": "fast"}, "ddim"),
        ({"strength": 0.5}, "`image`"),
        ({"image": Image.new("RGB", (64, 64)), "strength": 0.01}, "none of the 20 steps"),
        ({"image": Image.new("RGB", (64, 64)), "mask": Image.new("L", (64, 64))}, "black all over"),
        ({"image": Image.new("RGB", (64, 64)), "mask": Image.new("L", (64, 32), 255)}, "64×32"),
    ],
)
def test_a_wrong_request_is_named(mini, options, cause):
    with pytest.raises(StratypeError, match=cause):
        generate(mini, STAR, **options)


def test_a_drawing_reports_its_steps_and_can_be_abandoned(mini):
    def abandon(share):
        if share > 0.5:
            raise KeyboardInterrupt

    request = Request(prompts=[SEVEN], sampling=SamplingConfig(seed=0, steps=4, scheduler="ddim"))
    shares, before = [], condition(mini)
    [picture] = generate_pictures(UNetBackbone(mini), request, shares.append)
    assert shares == [0.25, 0.5, 0.75, 1]
    assert len(picture.boxes) == 1
    with pytest.raises(KeyboardInterrupt):
        list(generate_pictures(UNetBackbone(mini), request, abandon))
    assert condition(mini) == before


def test_verify_reads_a_picture_that_had_too_few_steps_to_be_lettered(mini):
    options = {"text_method": "textit", "steps": 1, "seed": 0, "scheduler": "ddim"}
    [picture] = generate(mini, f'{STAR}, with the text "77"', verify=True, **options)
    assert picture.boxes == ()
    assert [wanted for wanted, _ in picture.misread] == ["77"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"font": Path("Lobster.otf")}, "Cannot read the font"),
        ({"boxes": ("0,0.5,1,0.7", "0,0.7,1,1")}, "one box for each text"),
        ({"boxes": ("0.2,0,0.8,0.55",)}, "outside the mask"),
    ],
)
def test_a_wrong_font_or_box_is_an_error_even_for_inferred_text(mini, options, cause):
    image, mask = Image.new("RGB", (64, 64)), Image.new("L", (64, 64))
    mask.paste(255, (0, 32, 64, 64))
    with pytest.raises(StratypeError, match=cause):
        generate(mini, "the letter A", lettering=Lettering(**options), image=image, mask=mask)


def test_words_that_the_model_does_not_know_are_named_but_not_those_to_be_shown(mini, sd15, caplog):
    prompts = ['A (Green:1.2) lizard, with the text "KIWI"', "a <toy> on the moon"]
    for pipe in (mini, sd15):
        generate_pictures(
            UNetBackbone(pipe),
            Request(prompts=prompts, layers=[("look", "a red cube")], concepts=[random_concept(pipe)]),
        )
    warnings = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert warnings == ["This model does not know: cube, lizard, moon. Its README.md lists its words."]


def test_the_words_that_we_add_for_a_text_are_not_called_unknown(mini, caplog):
    generate_pictures(UNetBackbone(mini), Request(prompts=["a red heart"], text=["US"]))
    assert "does not know" not in caplog.text


def test_lettering_options_without_a_text_are_not_ignored_in_silence(mini, caplog):
    generate(mini, STAR, steps=2, verify=True)
    assert "no text to letter" in caplog.text
