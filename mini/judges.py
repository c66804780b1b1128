"""Two small ResNets that score pictures. They learn from drawn pictures alone, and never see the model's."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from random import Random
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import ResNetConfig, ResNetForImageClassification, ResNetModel, ViTImageProcessorPil

from mini.training import Batch, pixels
from mini.world.canvas import LUMA, SIZE
from mini.world.looks import COLOURS, TEXTURES
from mini.world.places import PLACES
from mini.world.scenes import SIGN, THING, Subject, compose, draw_sign, draw_thing, dress
from mini.world.subjects import HELD_OUT_OBJECTS, OBJECTS, named, nameless

OTHER = "other"
_NAMED = (*OBJECTS, *HELD_OUT_OBJECTS)
ANSWERS = {
    "object": (*_NAMED, SIGN, OTHER),
    "colour": tuple(COLOURS),
    "texture": tuple(TEXTURES),
    "place": tuple(PLACES),
}
_TAGS = [tag for answers in ANSWERS.values() for tag in answers]
_SIZES = [len(answers) for answers in ANSWERS.values()]

Labels = Mapping[str, str | None]


class Tagger(nn.Module):
    """The text judge. It gives each object, colour, texture and place a probability of its own."""

    def __init__(self, folder: Path | None = None) -> None:
        super().__init__()
        if folder:
            self.net = ResNetForImageClassification.from_pretrained(folder, dtype=torch.float32)
        else:
            config = _config(id2label=dict(enumerate(_TAGS)), problem_type="multi_label_classification")
            self.net = ResNetForImageClassification(config)

    def forward(self, pictures: Tensor, tags: Tensor) -> Tensor:
        scores, loss = self.net(_roughen(pictures)).logits.float(), torch.zeros(())
        for own, truth in zip(scores.split(_SIZES, 1), tags.split(_SIZES, 1), strict=True):
            each = F.binary_cross_entropy_with_logits(own, truth, reduction="none").sum(1)
            loss = loss + ((F.cross_entropy(own, truth, reduction="none") + 0.2 * each) * truth.sum(1)).mean()
        return loss

    @staticmethod
    def plan(rng: Random, size: int, _progress: float) -> Batch:
        pictures, labels = draw_examples(rng, size)
        return pictures, torch.tensor([[float(tag in own.values()) for tag in _TAGS] for own in labels])

    @torch.no_grad()
    def read(self, pictures: Tensor, objects: Sequence[str] = ANSWERS["object"]) -> list[Labels]:
        """Each picture's object, chosen among `objects`, and its colour, texture and place."""
        scores = self.net(pictures.to(self.net.device)).logits.cpu().split(_SIZES, 1)
        scores[0][:, [name not in objects for name in ANSWERS["object"]]] = -torch.inf
        choices = torch.stack([each.argmax(1) for each in scores], dim=1)
        return [{key: ANSWERS[key][i] for key, i in zip(ANSWERS, row, strict=True)} for row in choices.tolist()]


class Matcher(nn.Module):
    """The subject judge. It brings pictures of one subject together, wherever it stands. In grey, it sees shape alone.

    It starts from the text judge's features. Like that judge, it knows the held-out objects, as DINO knows teapots.
    """

    def __init__(self, start: Tagger) -> None:
        super().__init__()
        self.net = ResNetModel(_config())
        self.net.load_state_dict(start.net.resnet.state_dict())

    def forward(self, pictures: Tensor, subjects: Tensor) -> Tensor:
        """The supervised contrastive loss (Khosla et al. 2020)."""
        seen = F.normalize(self.net(_roughen(pictures)).pooler_output.flatten(1).float())
        itself = torch.eye(len(seen), device=seen.device)
        same = (subjects[:, None] == subjects).float() - itself
        return F.cross_entropy((seen @ seen.T).float() / 0.15 - 100 * itself, same / same.sum(1, keepdim=True))

    @staticmethod
    def plan(rng: Random, size: int, _progress: float) -> Batch:
        """Each shape four times: in colour, two looks twice each, and in grey, four looks that count as one subject."""
        pictures, subjects = [], []
        for index in range(0, size, 4):
            first = draw_thing(rng) if rng.random() < 0.4 else Subject(named(rng.choice(_NAMED)), THING)
            grey = index >= size // 2
            looks = [first, *(dress(rng, first) for _ in range(3))] if grey else [first, dress(rng, first)] * 2
            scenes = [compose(rng, look, rng.choice(list(PLACES))) for look in looks]
            pictures += [(scene @ LUMA)[..., None].repeat(3, 2) for scene in scenes] if grey else scenes
            subjects += [index] * 4 if grey else [index, index + 1] * 2
        return pixels(pictures), torch.tensor(subjects)


def save_judge(judge: Tagger | Matcher, folder: Path) -> None:
    """As a stock transformers folder, in fp16."""
    judge.net.to("cpu", torch.float16, memory_format=torch.contiguous_format).save_pretrained(folder)
    ViTImageProcessorPil(size={"height": SIZE, "width": SIZE}).save_pretrained(folder)


def draw_examples(rng: Random, count: int) -> tuple[Tensor, list[Labels]]:
    """Pictures with their labels. A subject in its own colours has no label for colour or texture."""
    pictures = []
    labels: list[Labels] = []
    for _ in range(count):
        noun, place = rng.choice([*ANSWERS["object"], OTHER, OTHER]), rng.choice(ANSWERS["place"])
        if noun == SIGN:
            subject = draw_sign(rng)
        else:
            subject = Subject(nameless(rng) if noun == OTHER else named(noun), noun)
            subject = dress(rng, subject) if rng.random() < 0.8 else subject
        pictures.append(compose(rng, subject, place))
        labels.append({"object": noun, "colour": subject.colour, "texture": subject.texture, "place": place})
    return pixels(pictures), labels


def _config(**labels: Any) -> Any:
    return ResNetConfig(embedding_size=24, hidden_sizes=[40, 80, 160], depths=[1, 1, 1], layer_type="basic", **labels)


def _roughen(pictures: Tensor) -> Tensor:
    """Warp, soften, tint and speckle, so that a picture need not be the world's to the pixel to be recognised."""
    count, _, side, _ = pictures.shape
    strength = torch.rand(count, 1, 1, 1).to(pictures.device)

    def noise(*shape: int) -> Tensor:
        return strength * torch.randn(count, *shape).to(pictures.device)

    grid = F.affine_grid(torch.eye(2, 3).expand(count, 2, 3), list(pictures.shape), align_corners=False)
    warp = F.interpolate(0.045 * noise(2, 6, 6), size=side, mode="bilinear").permute(0, 2, 3, 1)
    warped = F.grid_sample(pictures, grid.to(warp) + warp, padding_mode="border", align_corners=False)
    warped = warped.contiguous(memory_format=torch.channels_last)
    soft = F.avg_pool2d(warped, 3, 1, 1, count_include_pad=False)
    return warped.lerp(soft, noise(1, 1, 1).abs().clamp(max=1)) + 0.05 * noise(3, 1, 1) + 0.04 * noise(1, side, side)
