import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stratype import learn
from stratype.backends.unet.backbone import UNetBackbone
from stratype.core.profile import Profile, TuningProfile
from stratype.loading.sources import MINI_FOLDER
from stratype.training.checkpoints import TrainingCheckpoint
from stratype.training.loop import train
from stratype.training.plan import TrainingPlan
from stratype.training.settings import TrainingConfig
from stratype.training.stopping import reason_to_stop, variance_ratio

TEAPOT = MINI_FOLDER / "subjects" / "teapot"
SMALL = {"name": "pot", "like": "thing", "size": 32}


def stopping_step(loss_at, limit=1600):
    probe_losses = {}
    for step in range(0, limit, 16):
        probe_losses[step] = loss_at(step)
        if reason_to_stop(probe_losses, fewest_steps=64):
            return step
    return None


@pytest.mark.parametrize("loss_at", [lambda step: 1 - 1e-6 * step, lambda step: 1 - 0.01 * step**0.5])
def test_a_loss_that_keeps_falling_is_never_level_however_slowly_it_falls(loss_at):
    assert stopping_step(loss_at) is None


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.floats(1, 300), st.floats(1e-4, 10), st.floats(0, 10))
def test_a_decaying_loss_stops_once_it_has_fallen_whatever_its_pace_and_scale(pace, fall, floor):
    step = stopping_step(lambda step: floor + fall * np.exp(-step / pace))
    assert np.exp(-step / pace) < 0.04
    assert step <= max(64, 5 * pace + 16)


def test_a_loss_that_rises_again_is_level_and_one_that_never_fell_says_so():
    assert variance_ratio({0: 1.0, 16: 0.5, 32: 0.5, 48: 0.7, 64: 0.9}) == 0
    assert "never fell" in reason_to_stop({0: 1.0, 32: 1.2, 64: 1.1}, fewest_steps=64)
    assert reason_to_stop({0: 1.0, 32: 1.2}, fewest_steps=64) is None


@pytest.mark.parametrize(
    ("options", "stops_itself", "fewest_steps"),
    [
        ({}, True, 64),
        ({"batch_size": 1}, True, 256),
        ({"batch_size": 64}, True, 64),
        ({"method": "ti"}, True, 320),
        ({"tune": True}, True, 188),
        ({"steps": 900}, False, 64),
        ({"preset": "paper"}, False, 64),
    ],
)
def test_which_runs_stop_themselves_and_how_soon(mini, options, stops_itself, fewest_steps):
    plan = TrainingPlan(TEAPOT, "pot", "thing", TrainingConfig(**options), UNetBackbone(mini).spec)
    assert (plan.stops_itself, plan.fewest_steps) == (stops_itself, fewest_steps)


def test_a_run_stops_by_itself_says_why_and_stops_at_the_same_step_however_it_was_broken(mini, tmp_path, caplog):
    caplog.set_level("INFO", "stratype")
    path = tmp_path / "run.checkpoint"
    broken = tmp_path / "broken.checkpoint"
    seen = []

    def watch(progress):
        seen.append(progress)
        if progress.step == 50:
            shutil.copyfile(path, broken)

    concept = learn(mini, TEAPOT, checkpoint=path, on_progress=watch, **SMALL)
    *earlier, last = seen
    assert {(progress.steps, progress.stops_itself, progress.stop_reason) for progress in earlier} == {
        (500, True, None)
    }
    assert 64 <= last.step == last.steps == concept.settings["steps"] <= 128
    assert f"Stopped after {last.step} steps: the probe loss has hardly fallen" in caplog.text
    assert learn(mini, TEAPOT, checkpoint=path, **SMALL).digest == concept.digest

    assert learn(mini, TEAPOT, checkpoint=broken, steps=53, **SMALL).digest == seen[53].concept.digest
    assert learn(mini, TEAPOT, checkpoint=broken, **SMALL).digest == concept.digest
    assert TrainingCheckpoint.read(broken).probe_losses == TrainingCheckpoint.read(path).probe_losses
    assert learn(mini, TEAPOT, checkpoint=path, steps=last.step + 2, **SMALL).settings["steps"] == last.step + 2


def test_a_released_checkpoint_is_judged_from_the_start_of_its_run(mini, tmp_path):
    path = shutil.copyfile(Path(__file__).parents[1] / "released" / "304ecce" / "pot.checkpoint", tmp_path / "run")
    saved = TrainingCheckpoint.read(path)
    seen = []
    learn(mini, TEAPOT, name="pot", like="thing", steps=1, checkpoint=path, on_progress=seen.append)
    learn(mini, TEAPOT, name="pot", like="thing", steps=saved.steps + 1, checkpoint=path)
    assert not saved.probe_losses
    assert TrainingCheckpoint.read(path).probe_losses[0] > seen[0].probe_loss


@pytest.mark.parametrize("tune", [False, True])
def test_a_run_that_reaches_the_models_limit_says_so(mini, tune):
    backbone = UNetBackbone(mini)
    spec = replace(backbone.spec, profile=Profile(learning_steps=2, tuning=TuningProfile(steps=2)))
    seen = []
    train(
        backbone,
        TrainingPlan(TEAPOT, "pot", "thing", TrainingConfig(size=32, tune=tune), spec),
        on_progress=seen.append,
    )
    assert [progress.step for progress in seen] == [0, 1, 2]
    assert "may still have been improving" in seen[-1].stop_reason
