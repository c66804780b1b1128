"""The text judge and the segmenter. They learn from drawn pictures alone, and never see the model's."""

from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import ResNetConfig, ResNetForImageClassification, ViTImageProcessorPil

from mini.training import Batch, pixels
from mini.world.canvas import SIZE, X, Y, inside
from mini.world.looks import COLOURS, TEXTURES
from mini.world.places import PLACES
from mini.world.scenes import (
    SIGN,
    Subject,
    compose,
    compose_with_outline,
    draw_object,
    draw_sign,
    draw_thing,
    with_named_look,
)
from mini.world.subjects import HELD_OUT_OBJECTS, OBJECTS, named, nameless
from stratype.studies.segmenter import SEGMENTER_FILE, Segmenter

OTHER = "other"
_NAMED = (*OBJECTS, *HELD_OUT_OBJECTS)
ANSWERS = {
    "object": (*_NAMED, SIGN, OTHER),
    "colour": tuple(COLOURS),
    "texture": tuple(TEXTURES),
    "place": tuple(PLACES),
}
_TAGS = list(chain.from_iterable(ANSWERS.values()))
_GROUP_SIZES = [len(answers) for answers in ANSWERS.values()]

Labels = Mapping[str, str | None]


class Tagger(nn.Module):
    """The text judge. It gives each object, colour, texture and place a separate probability."""

    def __init__(self, folder: Path | None = None) -> None:
        super().__init__()
        if folder:
            self.net = ResNetForImageClassification.from_pretrained(folder, dtype=torch.float32)
        else:
            config = _config(id2label=dict(enumerate(_TAGS)), problem_type="multi_label_classification")
            self.net = ResNetForImageClassification(config)

    def forward(self, pictures: Tensor, tags: Tensor) -> Tensor:
        """Within each group of tags, a softmax loss and a lighter sigmoid one. An unlabelled group is left out."""
        strength = _random_strength(pictures)
        logits = self.net(_degrade(_warp(pictures, strength), strength)).logits.float()
        loss = torch.zeros(())
        for group_logits, truth in zip(logits.split(_GROUP_SIZES, 1), tags.split(_GROUP_SIZES, 1), strict=True):
            sigmoid_loss = F.binary_cross_entropy_with_logits(group_logits, truth, reduction="none").sum(1)
            softmax_loss = F.cross_entropy(group_logits, truth, reduction="none")
            label_count = truth.sum(1)
            loss = loss + ((softmax_loss + 0.2 * sigmoid_loss) * label_count).mean()
        return loss

    @staticmethod
    def draw_batch(rng: Random, size: int, _progress: float) -> Batch:
        pictures, labels = draw_examples(rng, size)
        multi_hot = []
        for picture_labels in labels:
            multi_hot.append([float(tag in picture_labels.values()) for tag in _TAGS])
        return pictures, torch.tensor(multi_hot)

    @torch.no_grad()
    def read(self, pictures: Tensor, objects: Sequence[str] = ANSWERS["object"]) -> list[Labels]:
        """Each picture's object, chosen among `objects`, and its colour, texture and place."""
        logits = self.net(pictures.to(self.net.device)).logits.cpu()
        groups = dict(zip(ANSWERS, logits.split(_GROUP_SIZES, 1), strict=True))
        is_excluded = [name not in objects for name in ANSWERS["object"]]
        groups["object"][:, is_excluded] = -torch.inf
        labels: list[Labels] = []
        for index in range(len(pictures)):
            labels.append({key: ANSWERS[key][int(group[index].argmax())] for key, group in groups.items()})
        return labels


class SegmenterLoss(nn.Module):
    """Trains the segmenter. It sees no held-out subject, so it cannot mend one's outline from memory."""

    def __init__(self) -> None:
        super().__init__()
        self.net = Segmenter()

    def forward(self, pictures: Tensor, outlines: Tensor) -> Tensor:
        strength = _random_strength(pictures)
        warped = _warp(torch.cat([pictures, outlines], dim=1), strength)
        logits = self.net(_degrade(warped[:, :3], strength)).float()
        return F.binary_cross_entropy_with_logits(logits, warped[:, 3:].float())

    @staticmethod
    def draw_batch(rng: Random, size: int, _progress: float) -> Batch:
        pictures = []
        outlines = []
        for _ in range(size):
            subject = rng.choice([draw_object, draw_thing])(rng)
            if rng.random() < 0.4:
                subject = _broken(rng, subject)
            picture, outline = compose_with_outline(rng, subject, rng.choice(list(PLACES)))
            pictures.append(picture)
            outlines.append(torch.tensor(outline[None]))
        return pixels(pictures), torch.stack(outlines)

    def save(self, folder: Path) -> None:
        weights = {name: weight.cpu().contiguous() for name, weight in self.net.half().state_dict().items()}
        save_file(weights, folder / SEGMENTER_FILE)


def save_judge(judge: Tagger, folder: Path) -> None:
    """As a stock transformers folder, in fp16."""
    judge.net.to("cpu", torch.float16, memory_format=torch.contiguous_format).save_pretrained(folder)
    ViTImageProcessorPil(size={"height": SIZE, "width": SIZE}).save_pretrained(folder)


def draw_examples(rng: Random, count: int) -> tuple[Tensor, list[Labels]]:
    """Pictures with their labels. A subject in its original colours has no label for colour or texture."""
    pictures = []
    labels: list[Labels] = []
    for _ in range(count):
        noun = rng.choice([*ANSWERS["object"], OTHER, OTHER])
        place = rng.choice(ANSWERS["place"])
        if noun == SIGN:
            subject = draw_sign(rng)
        else:
            subject = Subject(nameless(rng) if noun == OTHER else named(noun), noun)
            if rng.random() < 0.8:
                subject = with_named_look(rng, subject)
        pictures.append(compose(rng, subject, place))
        labels.append({"object": noun, "colour": subject.colour, "texture": subject.texture, "place": place})
    return pixels(pictures), labels


def _config(**labels: Any) -> ResNetConfig:
    return ResNetConfig(embedding_size=24, hidden_sizes=[40, 80, 160], depths=[1, 1, 1], layer_type="basic", **labels)


def _broken(rng: Random, subject: Subject) -> Subject:
    """The subject with a band cut out of it, so that the segmenter learns to leave a gap open."""
    angle = rng.uniform(0, np.pi)
    distance = abs((X - 0.5) * np.cos(angle) + (Y - 0.5) * np.sin(angle) - rng.uniform(-0.3, 0.3))
    sprite = subject.sprite.copy()
    sprite[..., 3] *= inside(distance - rng.uniform(0.015, 0.07))
    return Subject(sprite, subject.noun)


def _random_strength(pictures: Tensor) -> Tensor:
    """How much each picture is warped and degraded, so that pictures that are a little off are recognised too."""
    return torch.rand(len(pictures), 1, 1, 1).to(pictures.device)


def _noise(strength: Tensor, *shape: int) -> Tensor:
    return strength * torch.randn(len(strength), *shape).to(strength.device)


def _warp(pictures: Tensor, strength: Tensor) -> Tensor:
    count, _, side, _ = pictures.shape
    grid = F.affine_grid(torch.eye(2, 3).expand(count, 2, 3), list(pictures.shape), align_corners=False)
    warp = F.interpolate(0.045 * _noise(strength, 2, 6, 6), size=side, mode="bilinear").permute(0, 2, 3, 1)
    return F.grid_sample(pictures, grid.to(warp) + warp, padding_mode="border", align_corners=False)


def _degrade(pictures: Tensor, strength: Tensor) -> Tensor:
    """Blur, tint and add noise."""
    side = pictures.shape[-1]
    pictures = pictures.contiguous(memory_format=torch.channels_last)
    blurred = F.avg_pool2d(pictures, 3, 1, 1, count_include_pad=False)
    softened = pictures.lerp(blurred, _noise(strength, 1, 1, 1).abs().clamp(max=1))
    tint = 0.05 * _noise(strength, 3, 1, 1)
    speckle = 0.04 * _noise(strength, 1, side, side)
    return softened + tint + speckle
