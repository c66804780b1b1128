from dataclasses import replace

import pytest
import torch
from PIL import Image

from mini.held_out import SUBJECTS
from stratype import StratypeError, generate, learn
from stratype.backends.unet.backbone import UNetBackbone
from stratype.core.profile import Profile
from stratype.loading.sources import MINI_FOLDER
from stratype.training.objective import vocabulary_densities
from stratype.training.plan import TrainingPlan
from stratype.training.settings import TrainingConfig
from tests import architectures
from tests.probes import condition, judged, pixels, write_photos

QUICK = {"name": "toy", "like": "cat", "batch_size": 2}


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path / "photos")


@pytest.fixture
def spec(sd15):
    return UNetBackbone(sd15).spec


def test_a_learned_subject_appears_in_a_new_setting_and_the_regulariser_does_not_stop_it(mini):
    [density], likelihoods = vocabulary_densities(UNetBackbone(mini)), []
    for for_mixing in (False, True):
        seen = []
        options = {"for_mixing": for_mixing, "steps": 25, "on_progress": seen.append}
        concept = learn(mini, MINI_FOLDER / "subjects" / "teapot", name="pot", like="thing", **options)
        assert seen[-1].probe_loss < seen[0].probe_loss
        [picture] = generate(mini, "a <pot> on the beach", concepts=[concept], seed=0)
        assert judged(picture.image, "object", "colour", "place", objects=SUBJECTS) == ("teapot", "blue", "beach")
        likelihoods.append(density.log_density(concept.vectors[0]).mean())
    assert likelihoods[1] > likelihoods[0]


@pytest.mark.parametrize("method", ["xti", "ti"])
def test_every_family_learns_a_concept_that_it_can_draw(any_pipe, photos, method):
    concept = learn(any_pipe, photos, steps=1, method=method, vectors=2, kind="style", for_mixing=True, **QUICK)
    backbone = UNetBackbone(any_pipe)
    assert (concept.widths, concept.count) == (backbone.spec.widths, 2)
    assert concept.layers == (backbone.spec.layers.names if method == "xti" else ())
    assert pixels(generate(any_pipe, "<toy>", concepts=[concept], steps=1)[0].image).std() > 0


def test_only_our_vectors_learn_and_each_photo_is_encoded_once(photos):
    pipe, encoded = architectures.build("sd15"), []
    for part in (pipe.unet, pipe.text_encoder):
        part.requires_grad_(True)
    before = condition(pipe)
    with pipe.vae.encoder.register_forward_hook(lambda _, args, __: encoded.append(len(args[0]))):
        learn(pipe, photos, steps=3, **QUICK)
    assert sum(encoded) == 3
    assert condition(pipe) == before


@pytest.mark.parametrize(
    ("method", "count", "steps", "rate"), [("xti", 3, 500, 0.005), ("ti", 3, 5000, 0.005), ("xti", 1, 500, 0.001)]
)
def test_the_paper_preset_overrides_a_models_own_settings(photos, spec, method, count, steps, rate):
    settings, profile = TrainingConfig(preset="paper", method=method), Profile(learning_rate=0.02, learning_steps=7)
    plan = TrainingPlan(sorted(photos.iterdir())[:count], "toy", "cat", settings, replace(spec, profile=profile))
    assert (plan.steps, plan.learning_rate, plan.batch_size, plan.density_weight) == (steps, rate, 8, 0)


def test_the_default_takes_at_most_the_papers_steps_at_its_rate_with_half_its_batch(photos, spec):
    plan = TrainingPlan([photos], "toy", "cat", TrainingConfig(), spec)
    assert (plan.steps, plan.learning_rate, plan.record["batch_size"]) == (500, 0.005, 4)


def test_for_mixing_turns_on_the_papers_lambda(photos, spec):
    assert TrainingPlan([photos], "toy", "cat", TrainingConfig(for_mixing=True), spec).density_weight == 0.002


@pytest.mark.parametrize("caption", ["a <toy> (red)", "a {} (red)", "a Toy (red)"])
def test_a_photos_own_caption_is_used_as_plain_text(photos, spec, caption):
    (photos / "1.txt").write_text(caption)
    captions = TrainingPlan([photos], "toy", "cat", TrainingConfig(), spec).captions
    assert [caption.source for caption in captions[1]] == ["a <toy> (red)"]
    assert {piece.weight for piece in captions[1][0].sections[0]} == {1}
    assert len(captions[0]) > 1


def test_a_caption_without_the_concept_gets_its_name(photos, spec):
    (photos / "1.txt").write_text("a toyshop")
    [caption] = TrainingPlan([photos], "toy", "cat", TrainingConfig(), spec).captions[1]
    assert caption.source == "<toy>, a toyshop"


@pytest.mark.parametrize("trouble", ["nan", "memory"])
def test_trouble_keeps_the_last_good_step_and_resuming_equals_an_unbroken_run(sdxl, photos, tmp_path, trouble):
    failing_steps = {2}

    def sabotage(attempt):
        if attempt.step in failing_steps and trouble == "memory":
            torch.empty(2**60)
        return attempt.vectors[0].sum() * (torch.nan if attempt.step in failing_steps else 0)

    options, seen = {"steps": 4, "checkpoint": tmp_path / "run.checkpoint", "losses": [sabotage], **QUICK}, []
    with pytest.raises((StratypeError, RuntimeError), match=r"not finite at step 3|allocate"):
        learn(sdxl, photos, **options)
    failing_steps.clear()
    resumed = learn(sdxl, photos, on_progress=seen.append, **options)
    assert [progress.step for progress in seen] == [2, 3, 4]
    assert resumed.digest == learn(sdxl, photos, steps=4, **QUICK).digest


def test_resuming_with_fewer_steps_keeps_what_was_learned(sd15, photos, tmp_path):
    options = {"checkpoint": tmp_path / "run.checkpoint", **QUICK}
    learned, kept = learn(sd15, photos, steps=2, **options), learn(sd15, photos, steps=1, **options)
    assert (kept.digest, kept.settings["steps"]) == (learned.digest, 2)


def test_a_checkpoint_of_another_run_is_refused_and_kept(sd15, photos, tmp_path):
    options = {"steps": 1, "checkpoint": (path := tmp_path / "run.checkpoint"), **QUICK}
    learn(sd15, photos, **options)
    saved = path.read_bytes()
    with pytest.raises(StratypeError, match="its seed was 0"):
        learn(sd15, photos, seed=1, **options)
    (photos / "0.txt").write_text("a <toy>")
    with pytest.raises(StratypeError, match="photos and captions"):
        learn(sd15, photos, **options)
    assert path.read_bytes() == saved


@pytest.mark.parametrize(
    "like",
    [
        "../teapot.safetensors",
        "<duck>",
        "a <duck>",
        "embedding:ink",
        "ink.PT",
        "ink.bin:0.5",
        r"C:\ink",
        "~/ink",
        "a.png",
    ],
)
def test_a_concept_or_a_file_is_refused_as_the_starting_word(photos, spec, like):
    with pytest.raises(StratypeError, match=r"ordinary word.*To go on from a concept"):
        TrainingPlan([photos], "toy", like, TrainingConfig(), spec)


@pytest.mark.parametrize("like", ["teapot", "St. Bernard", "t-shirt", "bin", "café", "photos"])
def test_an_ordinary_word_is_accepted_even_if_a_folder_has_its_name(photos, spec, like, monkeypatch):
    monkeypatch.chdir(photos.parent)
    assert TrainingPlan([photos], "toy", like, TrainingConfig(), spec).like == like


def test_a_name_with_decomposed_accents_is_composed(photos, spec):
    assert TrainingPlan([photos], "cafe\u0301", "cat", TrainingConfig(), spec).name == "caf\u00e9"


def test_a_concept_records_its_model_where_that_is_known(mini, sd15, photos):
    settings = learn(mini, photos, steps=1, size=32, **QUICK).settings
    assert (settings["model"], settings["model_hash"]) == ("mini", UNetBackbone(mini).spec.identity.model.hash)
    assert "model" not in learn(sd15, photos, steps=1, **QUICK).settings


def test_pictures_in_memory_teach_what_their_files_do(sd15, photos):
    pictures = [Image.open(path) for path in sorted(photos.iterdir())]
    assert learn(sd15, pictures, steps=1, **QUICK).digest == learn(sd15, photos, steps=1, **QUICK).digest
