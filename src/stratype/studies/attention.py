"""P+ section 4.1 and figure 5: which layers attend to a prompt's object, and which to its appearance?"""

import io
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

from stratype.backends.protocols import PipelineBackbone
from stratype.core.attention import attention_maps
from stratype.core.prompts import EMPTY_PROMPT
from stratype.core.step import Step, StepHook
from stratype.distributed import map_across, num_processes
from stratype.errors import StratypeError
from stratype.generation.resolve import CheckedRequest
from stratype.generation.run import Generation
from stratype.prompts.syntax import parse_plain
from stratype.studies.estimates import GroupMeans, geometric_mean, group_means, mean_of, paired_difference
from stratype.studies.harness import EvalHarness, FilesBySeed
from stratype.studies.plots import BLUE, ORANGE, error_bars, means
from stratype.studies.protocol import fill_slots
from stratype.studies.report import Study, StudyResults


class Case(NamedTuple):
    prompt: str
    positions: Mapping[str, list[int]]
    """Where the `object` and the `appearance` lie among the prompt's tokens."""


Recordings = dict[str, list[tuple[Case, FilesBySeed]]]
"""For each object, its prompts with the attention that was recorded for them."""


class AttentionStudy(Study[Recordings]):
    name = "attention"
    title = "Attention on the object against the appearance (P+ figure 5)"

    def __init__(self, harness: EvalHarness) -> None:
        if not {"coarse", "shape"} <= harness.spec.layers.groups.keys():
            raise StratypeError(
                f"This study compares coarse layers with fine ones, which {harness.spec.family.title} does not have. "
                "`stratype analyze attributes` shows what its layers carry."
            )
        self.harness = harness
        protocol = harness.protocol
        self.inputs = {
            "objects": protocol.attention_objects,
            "appearances": protocol.attention_appearances,
            "prompts": protocol.attention_prompts,
            "count": protocol.attention_count,
        }

    def sample(self) -> Recordings:
        protocol = self.harness.protocol
        cases_by_object = {noun: self._cases(noun) for noun in protocol.attention_objects}
        recordings = {}
        for noun, cases in tqdm(cases_by_object.items(), "Objects"):
            prompts = [case.prompt for case in cases]
            files = self.harness.draw(
                prompts, protocol.attention_count, make_files=_attention_files, folder="attention", suffix=".npy"
            )
            recordings[noun] = list(zip(cases, files, strict=True))
        return recordings

    def score(self, samples: Recordings) -> StudyResults:
        layers = self.harness.spec.layers
        ratios = []
        for noun, recordings in samples.items():
            ratios += [(noun, _ratio_by_layer(case, files)) for case, files in recordings if files]

        def log_ratios(names: Collection[str]) -> GroupMeans:
            is_chosen = [layer.name in names for layer in layers.blocks]
            return group_means((noun, np.log(ratio[is_chosen]).mean()) for noun, ratio in ratios)

        by_layer = {}
        arithmetic_means = {}
        for index, layer in enumerate(layers.blocks):
            by_layer[layer.name] = geometric_mean(mean_of(log_ratios([layer.name])))
            arithmetic_means[layer.name] = mean_of(group_means((noun, ratio[index]) for noun, ratio in ratios))
        by_group = {}
        for group in ("coarse", "fine", "shape", "look"):
            by_group[group] = geometric_mean(mean_of(log_ratios(layers.groups[group])))
        difference = paired_difference(log_ratios(layers.groups["coarse"]), log_ratios(layers.groups["fine"]))
        coarse_over_fine = geometric_mean(difference)

        results = {
            "layers": by_layer,
            "groups": by_group,
            "coarse_over_fine": coarse_over_fine,
            "arithmetic_means": arithmetic_means,
        }
        headings = ("layers", "object / appearance")
        summary = [headings, *by_layer.items(), *by_group.items(), ("coarse / fine", coarse_over_fine)]
        return StudyResults(results, summary)

    def plot(self, figure: Figure, results: Mapping[str, Any]) -> None:
        axes = figure.subplots()
        layers = self.harness.spec.layers
        for group, colour in (("coarse", BLUE), ("fine", ORANGE)):
            in_group = layers.blocks_in(group)
            positions = [layers.blocks.index(layer) for layer in in_group]
            ratios = [results["layers"][layer.name] for layer in in_group]
            heights = np.subtract(means(ratios), 1)
            axes.bar(positions, heights, bottom=1, yerr=error_bars(ratios), color=colour, label=f"{group} layers")
        labels = [f"{layer.name}, {layer.paper_name}" for layer in layers.blocks]
        axes.set_xticks(range(len(labels)), labels, rotation=40, ha="right")
        axes.axhline(1, color="black", linewidth=0.6, linestyle="--")
        axes.set(yscale="log", ylabel="Geometric mean, with 95% interval")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(LogFormatter())
        axes.legend()

    def _cases(self, noun: str) -> list[Case]:
        protocol = self.harness.protocol
        cases = []
        for appearance, template in product(protocol.attention_appearances, protocol.attention_prompts):
            words = {"object": noun, "appearance": appearance}
            positions = slot_positions(self.harness.backbone(), template, words)
            cases.append(Case(fill_slots(template, words), positions))
        return cases


def slot_positions(backbone: PipelineBackbone, template: str, words: Mapping[str, str]) -> dict[str, list[int]]:
    """Where each slot's word lies among the prompt's tokens. It may take several, and may also occur elsewhere."""
    token_limit = backbone.padded_length([EMPTY_PROMPT], {})
    positions = {}
    for slot, word in words.items():
        # Cutting the prompt after the word makes it the last of its kind, which is the one that the backbone finds.
        before = fill_slots(template.partition(f"{{{slot}}}")[0], words)
        up_to_word = parse_plain(before + word, ())
        positions[slot] = backbone.token_positions(up_to_word, {}, word, before)
        if not positions[slot] or max(positions[slot]) >= token_limit:
            prompt = fill_slots(template, words)
            raise StratypeError(f"In {prompt!r}, {word!r} is past the model's limit, or not a word.")
    return positions


def mean_attention(backbone: PipelineBackbone, checked: CheckedRequest) -> Iterator[Tensor | None]:
    """`[layers, tokens]` for each picture: the mean over heads, pixels and steps. A blanked picture gives `None`."""
    recorder = _Recorder()
    rest_of_batch: list[Tensor] = []
    for picture in Generation(backbone, checked, hooks=[recorder]):
        if not rest_of_batch:  # This is the first picture of a batch, and the recorder holds the whole batch.
            rest_of_batch = list(torch.stack(recorder.steps).mean(0).cpu())
        attention = rest_of_batch.pop(0)
        yield None if picture.blanked else attention


class _Recorder(StepHook):
    """Keeps `[pictures, layers, tokens]` for each step of the latest batch: the mean over heads and pixels."""

    def __init__(self) -> None:
        self.steps: list[Tensor] = []

    def begin(self, step: Step, schedule: Sequence[float]) -> None:
        self.steps = []

    def edit_latents(self, step: Step) -> None:
        maps = attention_maps(step.read_attention(step.backbone.spec.layers.blocks, "cross"))
        self.steps.append(torch.stack([layer_maps.mean((1, 2)) for layer_maps in maps.values()], dim=1))


def _attention_files(backbone: PipelineBackbone, checked: CheckedRequest) -> Iterator[bytes]:
    """A hook sees only its process's pictures, so under a launcher each process draws and records a batch alone."""
    sampling = checked.request.sampling

    def record_batch(start: int) -> list[bytes]:
        request = replace(checked.request, sampling=replace(sampling, seed=sampling.seed_or_random() + start))
        batch = replace(checked, request=request, prompts=checked.prompts[start : start + sampling.batch_size])
        return [_npy_bytes(attention) for attention in mean_attention(backbone, batch)]

    starts = range(0, len(checked.prompts), sampling.batch_size)
    for first in range(0, len(starts), num_processes()):
        for files in map_across(record_batch, starts[first : first + num_processes()]):
            yield from files


def _npy_bytes(attention: Tensor | None) -> bytes:
    buffer = io.BytesIO()
    if attention is not None:
        np.save(buffer, attention.numpy())
    return buffer.getvalue()


def _ratio_by_layer(case: Case, files: FilesBySeed) -> NDArray[np.float32]:
    """The attention on the object over that on the appearance. A word of several tokens counts their mean."""
    attention = np.mean([np.load(file) for file in files.values()], axis=0)
    on_object = attention[:, case.positions["object"]].mean(1)
    on_appearance = attention[:, case.positions["appearance"]].mean(1)
    return np.asarray(on_object / on_appearance)
