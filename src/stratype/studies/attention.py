"""P+ section 4.1 and figure 5: which layers attend to a prompt's object, and which to its appearance?"""

import io
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter
from torch import Tensor
from tqdm import tqdm

from stratype.backends.clip.tokens import token_ids
from stratype.backends.protocols import PipelineBackbone
from stratype.core.attention import attention_maps
from stratype.core.step import Step, StepHook
from stratype.errors import StratypeError
from stratype.generation.resolve import CheckedRequest
from stratype.generation.run import Generation
from stratype.studies.estimates import Scores, factor_of, gain, grouped, mean_of
from stratype.studies.harness import EvalHarness
from stratype.studies.plots import BLUE, ORANGE, means, whiskers
from stratype.studies.protocol import fill
from stratype.studies.report import Findings, Study


class Attention(Study):
    name, title = "attention", "Attention on the object against the appearance (P+ figure 5)"

    def __init__(self, bench: EvalHarness) -> None:
        self.bench, protocol = bench, bench.protocol
        self.inputs = {
            "objects": protocol.attention_objects,
            "appearances": protocol.attention_appearances,
            "prompts": protocol.attention_prompts,
            "count": protocol.attention_count,
        }

    def measure(self) -> Findings:
        bench, protocol, layers = self.bench, self.bench.protocol, self.bench.spec.layers
        tokenizer, ratios = bench.model().pipe.tokenizer, []
        cases = {
            noun: [
                (template, {"object": noun, "appearance": appearance})
                for appearance, template in product(protocol.attention_appearances, protocol.attention_prompts)
            ]
            for noun in protocol.attention_objects
        }
        spans = {noun: [spans_of(tokenizer, *case) for case in own] for noun, own in cases.items()}
        for noun in tqdm(cases, "Objects"):
            prompts = [fill(template, **words) for template, words in cases[noun]]
            made = bench.make("attention", ".npy", _attention_files, prompts, protocol.attention_count)
            for span, files in zip(spans[noun], made, strict=True):
                if files:
                    paid = np.mean([np.load(file) for file in files.values()], axis=0)
                    ratios.append((noun, paid[:, span["object"]].mean(1) / paid[:, span["appearance"]].mean(1)))

        def logs(names: Collection[str]) -> Scores:
            chosen = [layer.name in names for layer in layers.blocks]
            return grouped((noun, np.log(ratio[chosen]).mean()) for noun, ratio in ratios)

        names = [layer.name for layer in layers.blocks]
        by_layer = {name: factor_of(mean_of(logs([name]))) for name in names}
        by_group = {own: factor_of(mean_of(logs(layers.groups[own]))) for own in ("coarse", "fine", "shape", "look")}
        lead = factor_of(gain(logs(layers.groups["coarse"]), logs(layers.groups["fine"])))
        plain = {name: mean_of(grouped((noun, own[at]) for noun, own in ratios)) for at, name in enumerate(names)}
        return Findings(
            {"layers": by_layer, "groups": by_group, "coarse_over_fine": lead, "arithmetic_means": plain},
            [("layers", "object / appearance"), *by_layer.items(), *by_group.items(), ("coarse / fine", lead)],
        )

    def plot(self, figure: Figure, results: Mapping[str, Any]) -> None:
        axes, layers = figure.subplots(), self.bench.spec.layers
        for group, colour in (("coarse", BLUE), ("fine", ORANGE)):
            places = [at for at, layer in enumerate(layers.blocks) if layer.name in layers.groups[group]]
            ratios = [results["layers"][layers.blocks[at].name] for at in places]
            heights = np.subtract(means(ratios), 1)
            axes.bar(places, heights, bottom=1, yerr=whiskers(ratios), color=colour, label=f"{group} layers")
        labels = [f"{layer.name}, {layer.paper_name}" for layer in layers.blocks]
        axes.set_xticks(range(len(labels)), labels, rotation=40, ha="right")
        axes.axhline(1, color="black", linewidth=0.6, linestyle="--")
        axes.set(yscale="log", ylabel="Geometric mean, with 95% interval")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(LogFormatter())
        axes.legend()


def spans_of(tokenizer: Any, template: str, words: Mapping[str, str]) -> dict[str, slice]:
    """Where each word's tokens lie in the context. A word may take several, and may also occur elsewhere."""
    spans = {}
    for slot, word in words.items():
        before = fill(template.partition(f"{{{slot}}}")[0], **words)
        start, end = (1 + len(token_ids(tokenizer, text)) for text in (before, before + word))
        if not start < end < tokenizer.model_max_length:
            raise StratypeError(f"In {fill(template, **words)!r}, {word!r} is past the model's limit, or not a word.")
        spans[slot] = slice(start, end)
    return spans


class _Recorder(StepHook):
    """Keeps `[pictures, layers, tokens]` for each step of the latest batch: the mean over heads and places."""

    def __init__(self) -> None:
        self.steps: list[Tensor] = []

    def begin(self, step: Step, schedule: Sequence[float]) -> None:
        self.steps = []

    def edit_latents(self, step: Step) -> None:
        maps = attention_maps(step.read_attention(step.backbone.spec.layers.blocks, "cross"))
        self.steps.append(torch.stack([layer.mean((1, 2)) for layer in maps.values()], dim=1))


def attention_paid(model: PipelineBackbone, checked: CheckedRequest) -> Iterator[Tensor | None]:
    """`[layers, tokens]` for each picture: the mean over heads, places and steps. A blanked picture gives `None`."""
    recorder = _Recorder()
    waiting: list[Tensor] = []
    for picture in Generation(model, checked, hooks=[recorder]):
        if not waiting:  # The first of a batch, whose other pictures are drawn too by now.
            waiting += torch.stack(recorder.steps).mean(0).cpu()
        paid = waiting.pop(0)
        yield None if picture.blanked else paid


def _attention_files(model: PipelineBackbone, checked: CheckedRequest) -> Iterator[bytes]:
    for paid in attention_paid(model, checked):
        buffer = io.BytesIO()
        if paid is not None:
            np.save(buffer, paid.numpy())
        yield buffer.getvalue()
