"""A small classifier that names what a picture shows. It learns from drawn pictures alone, and never sees the model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from random import Random

import torch
from torch import Tensor, nn
from torch.nn.functional import affine_grid, avg_pool2d, cross_entropy, grid_sample, interpolate

from mini.training import Batch, Machine, Schedule, pixels, train
from mini.world.looks import COLOURS, TEXTURES
from mini.world.places import PLACES
from mini.world.scenes import SIGN, THING, Subject, compose, draw_sign, dress
from mini.world.subjects import HELD_OUT_OBJECTS, OBJECTS, named, nameless
from stratype.errors import StratypeError

ANSWERS = {
    "object": (*OBJECTS, *HELD_OUT_OBJECTS, SIGN, THING),  # `thing` is for a shape that is none of the others.
    "colour": tuple(COLOURS),
    "texture": tuple(TEXTURES),
    "place": tuple(PLACES),
}
UNASKED = -100  # `cross_entropy` skips this label.

Labels = Mapping[str, str | None]


class Judge(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for before, after, stride in [(3, 24, 2), (24, 48, 2), (48, 48, 1), (48, 96, 2), (96, 96, 1), (96, 160, 2)]:
            layers += [nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU()]
        self.body = nn.Sequential(*layers)
        self.head = nn.Linear(2 * 160, sum(map(len, ANSWERS.values())))

    def scores(self, pictures: Tensor) -> Sequence[Tensor]:
        features = self.body(pictures)
        pooled = torch.cat([features.mean((2, 3)), features.amax((2, 3))], dim=1)
        scores: Tensor = self.head(pooled)
        return scores.float().split([len(answers) for answers in ANSWERS.values()], dim=1)  # type: ignore[no-any-return, no-untyped-call]

    def forward(self, pictures: Tensor, labels: Tensor) -> Tensor:
        questions = zip(self.scores(_roughen(pictures)), labels.T, strict=True)
        return torch.stack([cross_entropy(*each, reduction="sum") for each in questions]).sum() / len(pictures)

    @torch.no_grad()
    def read(self, pictures: Tensor, objects: Sequence[str] = ANSWERS["object"]) -> list[Labels]:
        """Each picture's object, chosen among `objects`, and its colour, texture and place."""
        scores = [each.cpu() for each in self.scores(pictures.to(self.head.weight.device))]
        scores[0][:, [name not in objects for name in ANSWERS["object"]]] = -torch.inf
        choices = torch.stack([each.argmax(1) for each in scores], dim=1)
        return [{key: ANSWERS[key][i] for key, i in zip(ANSWERS, row, strict=True)} for row in choices.tolist()]


def draw_examples(rng: Random, count: int) -> tuple[Tensor, list[Labels]]:
    """Pictures with their labels. A subject in its own colours has no label for colour or texture."""
    pictures = []
    labels: list[Labels] = []
    for _ in range(count):
        noun, place = rng.choice([*ANSWERS["object"], THING, THING]), rng.choice(ANSWERS["place"])
        if noun == SIGN:
            subject = draw_sign(rng)
        else:
            subject = Subject(nameless(rng) if noun == THING else named(noun), noun)
            subject = dress(rng, subject) if rng.random() < 0.8 else subject
        pictures.append(compose(rng, subject, place))
        labels.append({"object": noun, "colour": subject.colour, "texture": subject.texture, "place": place})
    return pixels(pictures), labels


def lesson(rng: Random, size: int, _progress: float) -> Batch:
    pictures, labels = draw_examples(rng, size)
    indices = [[ANSWERS[key].index(name) if name else UNASKED for key, name in each.items()] for each in labels]
    return pictures, torch.tensor(indices)


def train_judge(schedule: Schedule, run: Path, machine: Machine) -> Judge:
    torch.manual_seed(schedule.seed)
    train(judge := Judge(), lesson, schedule, run / "judge.pt", machine)
    return judge


def load_judge(run: Path) -> Judge:
    if not (path := run / "judge.pt").is_file():
        raise StratypeError(f"There is no judge in {run}. Run `python -m mini train {run}` first.")
    judge = Judge().eval()
    judge.load_state_dict(torch.load(path, map_location="cpu", weights_only=True)["model"])
    return judge


def _roughen(pictures: Tensor) -> Tensor:
    """Warp, soften, tint and speckle, so that a picture need not be the world's to the pixel to be recognised."""
    count, _, side, _ = pictures.shape
    strength = torch.rand(count, 1, 1, 1).to(pictures.device)

    def noise(*shape: int) -> Tensor:
        return strength * torch.randn(count, *shape).to(pictures.device)

    grid = affine_grid(torch.eye(2, 3).expand(count, 2, 3), list(pictures.shape), align_corners=False)
    warp = interpolate(0.045 * noise(2, 6, 6), size=side, mode="bilinear").permute(0, 2, 3, 1)
    warped = grid_sample(pictures, grid.to(warp) + warp, padding_mode="border", align_corners=False)
    warped = warped.contiguous(memory_format=torch.channels_last)
    soft = avg_pool2d(warped, 3, 1, 1, count_include_pad=False)
    return warped.lerp(soft, noise(1, 1, 1).abs().clamp(max=1)) + 0.05 * noise(3, 1, 1) + 0.04 * noise(1, side, side)
