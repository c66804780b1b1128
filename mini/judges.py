"""Two small ResNets that score pictures. They learn from drawn pictures alone, and never see the model's."""

from collections.abc import Mapping, Sequence
from itertools import chain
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
from mini.world.scenes import SIGN, THING, Subject, compose, draw_sign, draw_thing, with_named_look
from mini.world.subjects import HELD_OUT_OBJECTS, OBJECTS, named, nameless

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
        logits = self.net(_augment(pictures)).logits.float()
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
        embeddings = F.normalize(self.net(_augment(pictures)).pooler_output.flatten(1).float())
        identity = torch.eye(len(embeddings), device=embeddings.device)
        positives = (subjects[:, None] == subjects).float() - identity
        logits = (embeddings @ embeddings.T).float() / 0.15 - 100 * identity  # No picture is matched with itself.
        return F.cross_entropy(logits, positives / positives.sum(1, keepdim=True))

    @staticmethod
    def draw_batch(rng: Random, size: int, _progress: float) -> Batch:
        """Each shape four times: in colour, two looks twice each, and in grey, four looks that count as one subject."""
        pictures = []
        subject_ids = []
        for index in range(0, size, 4):
            first = draw_thing(rng) if rng.random() < 0.4 else Subject(named(rng.choice(_NAMED)), THING)
            is_grey = index >= size // 2
            if is_grey:
                looks = [first, *(with_named_look(rng, first) for _ in range(3))]
                subject_ids += [index] * 4
            else:
                looks = [first, with_named_look(rng, first)] * 2
                subject_ids += [index, index + 1] * 2
            for look in looks:
                picture = compose(rng, look, rng.choice(list(PLACES)))
                pictures.append((picture @ LUMA)[..., None].repeat(3, 2) if is_grey else picture)
        return pixels(pictures), torch.tensor(subject_ids)


def save_judge(judge: Tagger | Matcher, folder: Path) -> None:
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


def _augment(pictures: Tensor) -> Tensor:
    """Warp, blur, tint and add noise, so that the judges also recognise pictures that are a little off."""
    count, _, side, _ = pictures.shape
    strength = torch.rand(count, 1, 1, 1).to(pictures.device)

    def noise(*shape: int) -> Tensor:
        return strength * torch.randn(count, *shape).to(pictures.device)

    grid = F.affine_grid(torch.eye(2, 3).expand(count, 2, 3), list(pictures.shape), align_corners=False)
    warp = F.interpolate(0.045 * noise(2, 6, 6), size=side, mode="bilinear").permute(0, 2, 3, 1)
    warped = F.grid_sample(pictures, grid.to(warp) + warp, padding_mode="border", align_corners=False)
    warped = warped.contiguous(memory_format=torch.channels_last)
    blurred = F.avg_pool2d(warped, 3, 1, 1, count_include_pad=False)
    softened = warped.lerp(blurred, noise(1, 1, 1).abs().clamp(max=1))
    tint = 0.05 * noise(3, 1, 1)
    speckle = 0.04 * noise(1, side, side)
    return softened + tint + speckle
