from dataclasses import replace

import pytest
import torch
from scipy.stats import spearmanr

from benchmarks.probing import true_changes
from stratype.backends.selection import backbone_of
from stratype.core.lora import LowRank
from stratype.errors import StratypeError
from stratype.generation.probing import probe_layers
from stratype.generation.settings import SamplingConfig
from tests import flux_models
from tests.probes import random_concept

QUICK = SamplingConfig(seed=0, steps=2, width=32, height=32)


def test_it_ranks_the_layers_as_real_pictures_do_for_a_fraction_of_the_passes(mini):
    backbone = backbone_of(mini)
    prompts = ("a blue boat in the snow", "a orange tree in the snow")
    sampling = SamplingConfig(seed=7, steps=4)
    passes = []
    with mini.unet.conv_in.register_forward_pre_hook(lambda _, inputs: passes.append(len(inputs[0]))):
        probe = probe_layers(backbone, *prompts, sampling=sampling)
        probing_passes = sum(passes)
        truth = true_changes(backbone, *prompts, sampling)
    assert list(probe.change) == list(truth)
    assert spearmanr(list(probe.change.values()), list(truth.values())).statistic > 0.85
    assert max(truth, key=truth.get) in probe.ranking[:3]
    assert probing_passes < (sum(passes) - probing_passes) / 4


def test_the_pooled_vector_is_probed_as_a_layer_and_progress_rises_to_one(sdxl):
    heard = []
    probe = probe_layers(backbone_of(sdxl), "a cat", "a dog", sampling=QUICK, on_progress=heard.append)
    assert probe.change["POOLED"] > 0
    assert heard == sorted(heard)
    assert heard[-1] == 1


@pytest.mark.parametrize("name", ["dev", "klein"])
def test_every_block_of_a_flux_model_is_probed(name):
    backbone = backbone_of(flux_models.shared(name))
    probe = probe_layers(backbone, "a red cat", "a blue car", sampling=QUICK)
    assert tuple(probe.change) == backbone.spec.layers.names
    assert min(probe.change.values()) > 0


def test_prompts_that_read_alike_change_nothing(mini, caplog):
    probe = probe_layers(backbone_of(mini), "a star", "a [heart:star:0]", sampling=QUICK)
    assert set(probe.change.values()) == {0}
    assert "reads the two prompts alike" in caplog.text


def test_a_tuned_concept_acts_in_the_layer_that_reads_it(mini):
    backbone = backbone_of(mini)
    path, (rows, columns) = next(iter(backbone.tunable_shapes(backbone.spec.layers.blocks[-1:], "attention").items()))
    plain = random_concept(mini, "toy")
    weights = {path: LowRank(torch.eye(4, columns), 5 * torch.eye(rows, 4))}
    tuned = replace(plain, name="tuned", weights=weights)
    probe = probe_layers(backbone, "a <toy>", "a <tuned>", sampling=QUICK, concepts=[plain, tuned])
    assert {name: change for name, change in probe.change.items() if change} == {"OUT11": 1}


def test_a_probe_that_is_stopped_leaves_the_model_as_it_was(mini):
    def stop(progress):
        if progress > 0.3:
            raise InterruptedError

    backbone = backbone_of(mini)
    before = probe_layers(backbone, "a star", "a heart", sampling=QUICK)
    with pytest.raises(InterruptedError):
        probe_layers(backbone, "a star", "a heart", sampling=QUICK, on_progress=stop)
    assert probe_layers(backbone, "a star", "a heart", sampling=QUICK) == before


def test_a_mistake_in_the_other_prompt_is_found_before_any_work(mini):
    with pytest.raises(StratypeError, match="no such concept"):
        probe_layers(backbone_of(mini), "a star", "a <toy>", on_progress=pytest.fail)
