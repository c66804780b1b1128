import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stratype.backends.unet.backbone import UNetBackbone
from stratype.training.batches import Dataset
from stratype.training.plan import TrainingPlan
from stratype.training.settings import TrainingConfig
from tests.probes import write_photos


def dataset_of(pipe, folder, **options):
    backbone = UNetBackbone(pipe)
    plan = TrainingPlan([write_photos(folder / "photos")], "toy", "cat", TrainingConfig(), backbone.spec)
    return Dataset(backbone, plan.files, plan.captions, plan.size, seed=0, **options)


@pytest.fixture(scope="module")
def dataset(sd15, tmp_path_factory):
    dataset = dataset_of(sd15, tmp_path_factory.mktemp("batches"))
    dataset.deviations.zero_()  # So that a latent tells which photo it is.
    return dataset


@settings(max_examples=20)
@given(st.integers(0, 10_000), st.integers(1, 8))
def test_photos_take_equal_turns_and_a_batch_shares_its_caption(dataset, round_, size):
    batches = [dataset.balanced_batch(3 * round_ + step, size) for step in range(3)]
    _, counts = torch.cat([batch.latents for batch in batches]).unique(dim=0, return_counts=True)
    assert counts.tolist() == [size] * 3
    assert all(len(set(batch.captions)) == 1 for batch in batches)


@settings(max_examples=20)
@given(st.integers(0, 10_000))
def test_timesteps_cover_the_schedule_more_evenly_than_chance(dataset, step):
    timesteps = torch.cat([dataset.balanced_batch(step + later, 8).timesteps for later in range(5)])
    assert np.histogram(timesteps, 5, (0, 1000))[0] == pytest.approx([8] * 5, abs=2)
    assert dataset.balanced_batch(step, 8).weights.eq(1).all()


def test_v_prediction_draws_more_noisy_timesteps_and_weighs_them_back_to_uniform(mini, tmp_path):
    batch = dataset_of(mini, tmp_path).balanced_batch(0, 1000)
    counts, _ = np.histogram(batch.timesteps, 5, (0, 1000))
    weighed, _ = np.histogram(batch.timesteps, 5, (0, 1000), weights=batch.weights.mean((1, 2, 3)).numpy())
    assert counts[-1] > 4 * counts[0]
    assert weighed == pytest.approx([200] * 5, rel=0.03)


def test_the_papers_timesteps_are_uniform_and_each_sample_has_its_own_caption(dataset):
    batch = dataset.random_batch(0, 1000)
    assert np.quantile(batch.timesteps, [0.1, 0.5, 0.9]) == pytest.approx([100, 500, 900], abs=50)
    assert len(set(batch.captions)) > 5


@given(st.integers(1, 9), st.integers(1, 9))
def test_shards_hold_each_sample_once_and_differ_by_one_at_most(dataset, size, count):
    batch = dataset.balanced_batch(0, size)
    shards = [batch.shard(index, count) for index in range(count)]
    assert torch.equal(torch.cat([shard.noise for shard in shards]), batch.noise)
    assert max(map(len, shards)) - min(map(len, shards)) <= 1


@pytest.mark.parametrize(("noise_range", "timesteps"), [(None, [312, 437, 562, 687]), ((0.6, 1), [725, 775, 825, 875])])
def test_the_probe_covers_the_middle_half_of_the_trained_timesteps(sd15, tmp_path, noise_range, timesteps):
    probe = dataset_of(sd15, tmp_path, noise_range=noise_range).probe(4)
    assert probe.timesteps.tolist() == pytest.approx(timesteps, abs=1)
