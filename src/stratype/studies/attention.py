"""P+ section 4.1 and figure 5: which layers attend to a prompt's object, and which to its appearance?"""

import io
from collections.abc import Collection, Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter
from torch import Tensor
from torch.utils._pytree import tree_map_only
from tqdm import tqdm

from stratype.errors import StratypeError
from stratype.generation.drawing import Drawing
from stratype.model.editing import Step
from stratype.model.routing import Arguments
from stratype.model.taps import read_attention
from stratype.prompts.tokens import token_ids
from stratype.studies.bench import Bench
from stratype.studies.estimates import Scores, factor_of, gain, grouped, mean_of
from stratype.studies.plots import BLUE, ORANGE, means, whiskers
from stratype.studies.protocol import fill
from stratype.studies.report import Findings, Study


class Attention(Study):
    name, title = "attention", "Attention on the object against the appearance (P+ figure 5)"

    def __init__(self, bench: Bench) -> None:
        self.bench, protocol = bench, bench.protocol
        self.inputs = {
            "objects": protocol.attention_objects,
            "appearances": protocol.attention_appearances,
            "prompts": protocol.attention_prompts,
            "count": protocol.attention_count,
        }

    def measure(self) -> Findings:
        bench, protocol, layers = self.bench, self.bench.protocol, self.bench.blueprint.layers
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
        axes, layers = figure.subplots(), self.bench.blueprint.layers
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


def attention_paid(drawing: Drawing) -> Iterator[Tensor | None]:
    """`[layers, tokens]` for each picture: the mean over heads, places and steps. A blanked picture gives `None`."""
    model, steps, waiting = drawing.model, [], list[Tensor]()
    guided = (drawing.request.sampling.guidance or 0) > 1 and not model.unet.config.time_cond_proj_dim

    def tap(_unet: Any, args: tuple[Tensor, Tensor], arguments: Arguments) -> None:
        pictures = len(args[0]) // (1 + guided)
        positive = tree_map_only(Tensor, lambda tensor: tensor[-pictures:], arguments)
        found = read_attention(Step(model, args[0][-pictures:], args[1], positive), model.layers.blocks, "cross")
        steps.append(torch.stack([torch.stack([own.maps().mean((0, 1)) for own in row]) for row in found.values()], 1))

    with model.unet.register_forward_pre_hook(tap, with_kwargs=True):
        for picture in drawing.here():
            if not waiting:  # The first of a batch, whose other pictures are drawn too by now.
                waiting += torch.stack(steps).mean(0).cpu()
                steps.clear()
            paid = waiting.pop(0)
            yield None if picture.blanked else paid


def _attention_files(drawing: Drawing) -> Iterator[bytes]:
    for paid in attention_paid(drawing):
        buffer = io.BytesIO()
        if paid is not None:
            np.save(buffer, paid.numpy())
        yield buffer.getvalue()
