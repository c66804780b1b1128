"""The whole recipe, with a narrow U-Net and two steps a stage."""

from random import Random

import pytest
import torch
from diffusers import StableDiffusionPipeline
from PIL import Image

from mini import export, recipe
from mini.autoencoder import AutoencoderLoss
from mini.denoiser import DenoiserLoss, train_denoiser
from mini.judges import Tagger
from mini.measures import Measurement, measure_judge, measure_mixing, measure_prompts, measure_subjects
from mini.training import Machine, Schedule
from mini.trials import mixed_trials, share_right
from stratype.backends.selection import backbone_of
from stratype.errors import StratypeError
from stratype.studies.judges import Judge
from stratype.studies.protocol import PROTOCOL_FILE, EvalProtocol
from stratype.studies.segmenter import SEGMENTER_FILE, Segmenter

BRIEF = Schedule(steps=2, batch=2, rate=1e-3)
TINY = recipe.Plan(BRIEF, BRIEF, BRIEF, BRIEF, channels=(8, 8, 8, 8), split_pairs=1)


@pytest.fixture(scope="module")
def run(fonts, tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(export, "STEPS", 1)
        patch.setattr(export, "SPLITS", export.SPLITS[1:3])
        patch.setattr(export, "SHOWCASE", export.SHOWCASE[:1])
        recipe.make(TINY, run, Machine())
    return run


@pytest.fixture(scope="module")
def pipe(run):
    return StableDiffusionPipeline.from_pretrained(run / "model", dtype=torch.float32)


def test_the_export_is_a_stock_pipeline_that_runs_any_prompt(pipe):
    assert pipe("ein Einhorn 🦄 " * 20, num_inference_steps=1).images[0].size == (96, 96)


def test_it_has_sixteen_layers_on_four_levels_and_a_measured_shape_group(pipe):
    spec = backbone_of(pipe).spec
    assert len(spec.layers.blocks) == 16
    assert {layer.level for layer in spec.layers.blocks} == {0, 1, 2, 3}
    assert spec.profile.groups["shape"] in export.SPLITS


def test_the_studies_can_read_the_protocol_the_judges_and_the_photos_that_it_carries(run):
    protocol = EvalProtocol().updated(run / "model" / PROTOCOL_FILE)
    text = Judge(str(run / "model/text_judge"), "text", torch.device("cpu"))
    segmenter = Segmenter.load(run / "model" / SEGMENTER_FILE)
    photos = [Image.open(path) for path in (run / "model/subjects").glob("*/*.png")]
    assert (text.pictures(photos) @ text.texts(protocol.subjects_prompts).T).shape == (25, 8)
    assert [mask.shape for mask in segmenter.masks(photos)] == [(96, 96)] * 25


def test_the_full_size_model_fits_in_25_megabytes(fonts):
    model = DenoiserLoss(AutoencoderLoss().vae, recipe.PLANS["cpu"].channels)
    assert 2 * sum(weight.numel() for weight in model.parameters()) < 24e6


def test_a_paused_denoiser_resumes_to_the_weights_of_an_unbroken_one(run, tmp_path):
    vae = recipe.train_autoencoder(BRIEF, run, Machine())
    for until in (1, None):
        train_denoiser(vae, TINY.channels, BRIEF, tmp_path, Machine(), until)
    resumed, unbroken = (torch.load(folder / "denoiser.pt")["model"] for folder in (tmp_path, run))
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)


def test_an_untrained_model_and_judge_pass_no_threshold(run, pipe):
    judge = Tagger(run / "model/text_judge")
    results = [
        *measure_judge(judge, 20),
        *measure_prompts(pipe, judge, 4),
        *measure_mixing(pipe, judge, 2),
        *measure_subjects(pipe, judge, 2, run / "model/subjects", steps=1, batch_size=1),
    ]
    shares = [result for result in results if isinstance(result, Measurement) and not result.in_seconds]
    assert len(shares) == 14
    assert all(str(share).endswith("MISSED") for share in shares)


def test_a_mixed_trial_cannot_be_passed_by_either_prompt_alone():
    for trial in mixed_trials(Random(0), 50):
        shape, look, want = set(trial.prompt.split()), set(trial.look.split()), trial.expected
        assert want["object"] in shape - look
        assert {want["colour"], want["texture"]} <= look - shape


def test_a_share_needs_every_key_right_and_skips_pictures_with_no_label():
    expected = [{"object": "cat", "colour": colour} for colour in ("red", "blue", None)]
    seen = [{"object": "cat", "colour": "red"}] * 3
    assert share_right(expected, seen, "object") == 1
    assert share_right(expected, seen, "object", "colour") == 0.5


def test_measuring_before_training_says_what_to_run(tmp_path):
    with pytest.raises(StratypeError, match="python -m mini train"):
        next(recipe.measure(tmp_path, "cpu", 1))
