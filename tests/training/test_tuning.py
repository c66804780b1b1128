import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import stratype
from stratype import StratypeError
from stratype.backends.unet.backbone import UNetBackbone
from stratype.loading.sources import MINI_SUBJECTS
from stratype.training.baselines import train_dreambooth, train_lora
from stratype.training.batches import Dataset
from stratype.training.loop import make_trainer
from stratype.training.muon import orthogonalise
from stratype.training.plan import TrainingPlan
from stratype.training.preservation import Preservation
from stratype.training.settings import TrainingConfig
from tests.probes import condition, seeded, stock_context, tuned_concept, write_photos

DUCK = MINI_SUBJECTS / "duck"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("tuning") / "photos")


def plan_for(pipe, photos, name="toy", like="cat", **settings):
    return TrainingPlan([photos], name, like, TrainingConfig(**settings), UNetBackbone(pipe).spec)


def tune(pipe, photos, **settings):
    return stratype.learn(pipe, photos, **{"name": "toy", "like": "cat", "tune": True, "size": 32, **settings})


def test_the_defaults_on_a_real_model_are_ed_loras(sd15, photos):
    plan = plan_for(sd15, photos, tune=True)
    assert (plan.steps, plan.batch_size, plan.learning_rate) == (3 * 125, 4, 1e-3)
    assert (plan.tuning.rank, plan.tuning.learning_rate, plan.tuning.optimiser) == (4, 1e-4, "adam")
    assert plan_for(sd15, photos).tuning is None


def test_every_attention_projection_learns_and_the_model_is_left_as_it_was(any_pipe, photos):
    stock_context(any_pipe, "a cat")  # transformers adds hooks of its own at an encoder's first call.
    before = condition(any_pipe)
    concept = tune(any_pipe, photos, steps=1, batch_size=1)
    assert condition(any_pipe) == before
    suffixes = ("to_q", "to_k", "to_v", "to_out.0")
    assert set(concept.weights) == {path for path, _ in any_pipe.unet.named_modules() if path.endswith(suffixes)}
    assert {len(down) for down, _ in concept.weights.values()} == {4}
    # At this size the innermost layer has one cell, so its self-attention has nothing to choose among.
    assert all(up.any() for path, (_, up) in concept.weights.items() if path.endswith(("to_v", "to_out.0")))
    assert concept.differs_by_layer


def test_the_gradient_is_the_same_in_one_pass_or_with_checkpointing(mini):
    backbone = UNetBackbone(mini)
    plan = plan_for(mini, DUCK, like="thing", tune=True, size=32)
    dataset = Dataset(backbone, plan.files, plan.captions, plan.size, seed=0)
    batch = Preservation(backbone, plan.tuning, (4, 8, 8), seed=0).added_to(dataset.balanced_batch(0, 2), 0)
    trainer = make_trainer(backbone, plan)
    trainer.step(batch)
    gradients = []
    for trainer.pass_size in (3, 0):
        trainer.accumulate(batch)
        gradients.append(torch.cat([parameter.grad.flatten() for parameter in trainer.parameters]))
    assert_close(*gradients, atol=1e-5, rtol=1e-3)


def test_a_preserved_sample_costs_nothing_until_the_weights_change(mini):
    backbone = UNetBackbone(mini)
    plan = plan_for(mini, DUCK, like="thing", tune=True, size=32)
    batch = Dataset(backbone, plan.files, plan.captions, plan.size, seed=0).balanced_batch(0, 2)
    preserved = Preservation(backbone, plan.tuning, (4, 8, 8), seed=0).added_to(batch, 0)[2:]
    trainer = make_trainer(backbone, plan)
    assert trainer.validation_loss(preserved) < 1e-9
    trainer.step(batch)
    assert trainer.validation_loss(preserved) > 1e-5


def test_an_added_loss_sees_only_the_samples_that_have_the_concept(mini, photos):
    seen = []

    def watching(attempt):
        seen.extend(attempt.token_positions)
        return attempt.prediction.mean()

    tune(mini, photos, steps=1, batch_size=2, losses=watching)
    assert [len(positions) for positions in seen] == [1, 1]


def test_a_noise_range_holds_every_timestep_and_covers_it(sd15, photos):
    plan = plan_for(sd15, photos, size=32)
    dataset = Dataset(UNetBackbone(sd15), plan.files, plan.captions, plan.size, 0, noise_range=(0.2, 0.8))
    batch = dataset.balanced_batch(0, 200)
    assert 200 <= batch.timesteps.min() < 210
    assert 790 < batch.timesteps.max() < 800
    assert batch.weights.isfinite().all()


@pytest.mark.parametrize("model", ["mini", "sd15"])
def test_a_resumed_run_ends_exactly_where_an_unbroken_one_does(model, request, photos, tmp_path):
    pipe = request.getfixturevalue(model)
    checkpoint = tmp_path / "run.checkpoint"
    tune(pipe, photos, steps=1, batch_size=1, checkpoint=checkpoint)
    resumed = tune(pipe, photos, steps=2, batch_size=1, checkpoint=checkpoint)
    assert resumed.digest == tune(pipe, photos, steps=2, batch_size=1).digest
    for change, message in (({"rank": 3}, "its rank was"), ({"tune": False}, "its tune was True")):
        with pytest.raises(StratypeError, match=message):
            tune(pipe, photos, steps=3, batch_size=1, checkpoint=checkpoint, **change)


def test_going_on_from_a_tuned_concept_keeps_its_weights(sd15, photos):
    start = tuned_concept(sd15, layers="MID")
    seen = []
    tune(sd15, photos, from_=start, steps=1, batch_size=1, on_progress=seen.append)
    assert seen[0].concept.digest == start.digest != seen[1].concept.digest
    for change, message in (({"tune": False}, "would be lost"), ({"rank": 8}, "of rank 2, not 8")):
        with pytest.raises(StratypeError, match=message):
            tune(sd15, photos, from_=start, **change)


@pytest.mark.parametrize("settings", [{"rank": 8}, {"tune_learning_rate": 0.1}, {"tune": True, "preset": "paper"}])
def test_a_setting_that_cannot_act_is_refused(settings):
    with pytest.raises(StratypeError, match="`tune`"):
        TrainingConfig(**settings)


def test_a_plain_lora_keeps_its_trigger_words(sd15, photos):
    backbone = UNetBackbone(sd15)
    concept = train_lora(backbone, plan_for(sd15, photos, tune=True, steps=2, batch_size=1, size=32))
    assert torch.equal(concept.vectors[0][0], backbone.embed_words("sks cat")[0])
    assert any(up.any() for _, up in concept.weights.values())


def test_dreambooth_fits_two_subjects_in_a_copy_of_the_model(mini):
    backbone = UNetBackbone(mini)
    plans = [plan_for(mini, MINI_SUBJECTS / name, name, "thing", size=32) for name in ("duck", "teapot")]
    before = condition(mini)
    model = train_dreambooth(backbone, plans, steps=2, batch_size=1, learning_rate=1e-4)
    latents = torch.randn(1, 4, 8, 8, generator=seeded(0))
    with backbone.with_denoiser_parameters(model.parameters):
        tuned = stratype.predict(mini, "a <duck>", model.triggers[:1], latents, 500)
    assert condition(mini) == before
    assert not torch.equal(tuned, stratype.predict(mini, "a <duck>", model.triggers[:1], latents, 500))
    assert model.triggers[0].digest != model.triggers[1].digest


@given(rows=st.integers(1, 12), extra=st.integers(8, 30), tall=st.booleans(), scale=st.floats(1e-3, 1e3))
def test_muons_updates_have_singular_values_near_one(rows, extra, tall, scale):
    matrices = scale * torch.randn(2, rows, rows + extra, generator=seeded(rows))
    singular_values = torch.linalg.svdvals(orthogonalise(matrices.mT if tall else matrices))
    assert singular_values.min() > 0.6
    assert singular_values.max() < 1.25
