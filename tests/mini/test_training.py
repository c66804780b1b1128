from random import Random

import pytest
import torch
from torch import nn

from mini import training
from mini.training import Machine, Schedule, train
from stratype.errors import StratypeError
from stratype.training.muon import orthogonalise

SCHEDULE = Schedule(steps=60, batch=16, rate=0.05)


class Regression(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 4))

    def forward(self, x):
        return (self.layers(x + 0.01 * torch.randn_like(x)) - x.flip(1)).square().mean()


def draw_batch(rng, size, _progress):
    return (torch.tensor([[rng.gauss() for _ in range(4)] for _ in range(size)]),)


def test_training_learns(tmp_path):
    train(model := Regression(), draw_batch, SCHEDULE, tmp_path / "run.pt", Machine())
    assert model(torch.eye(4)) < 0.05 * Regression()(torch.eye(4))


def test_a_run_that_was_cut_off_between_saves_resumes_to_the_same_weights(tmp_path, monkeypatch):
    def cut_off(rng, size, progress):
        if progress > 0.6:
            raise KeyboardInterrupt
        return draw_batch(rng, size, progress)

    monkeypatch.setattr(training, "SAVE_EVERY", 25)
    train(unbroken := Regression(), draw_batch, SCHEDULE, tmp_path / "unbroken.pt", Machine())
    with pytest.raises(KeyboardInterrupt):
        train(Regression(), cut_off, SCHEDULE, tmp_path / "resumed.pt", Machine())
    assert train(Regression(), draw_batch, SCHEDULE, tmp_path / "resumed.pt", Machine(), until=0) == 25
    train(resumed := Regression(), draw_batch, SCHEDULE, tmp_path / "resumed.pt", Machine())
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), rtol=0, atol=0)


def test_sharing_a_batch_between_threads_gives_the_whole_batchs_gradient(monkeypatch):
    monkeypatch.setattr(torch, "randn_like", torch.zeros_like)
    monkeypatch.setattr(Machine, "autocast", lambda _: torch.autocast("cpu", enabled=False))
    gradients = []
    for shares in (1, 2):
        training._backward(model := Regression(), draw_batch(Random(0), 16, 0), shares, Machine())
        gradients.append([weight.grad for weight in model.parameters()])
    torch.testing.assert_close(*gradients)


def test_a_checkpoint_refuses_another_schedule(tmp_path):
    train(Regression(), draw_batch, SCHEDULE, tmp_path / "run.pt", Machine(), until=1)
    with pytest.raises(StratypeError, match=r"run\.pt was begun with .*steps=60"):
        train(Regression(), draw_batch, Schedule(90, 16, 0.05), tmp_path / "run.pt", Machine())


@pytest.mark.parametrize("shape", [(3, 8, 40), (3, 40, 8)])
def test_orthogonalising_evens_out_singular_values_whatever_the_scale(shape):
    matrices = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * torch.tensor([1e-4, 1, 1e4]).view(
        3, 1, 1
    )
    assert (torch.linalg.svdvals(orthogonalise(matrices)) - 1).abs().max() < 0.35
