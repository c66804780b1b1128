"""A tuned concept's weights act as a merged LoRA would, and only where the concept is read."""

import threading
from contextlib import contextmanager
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

import stratype
from stratype import StratypeError
from stratype.backends.unet.backbone import UNetBackbone
from stratype.concepts.embedding import concept_weights
from tests import architectures
from tests.probes import condition, seeded, tuned_concept


@contextmanager
def merged(pipe, weights, strength=1.0):
    """The textbook LoRA: W + BA, in the U-Net's own weights."""
    originals = {path: pipe.unet.get_submodule(path).weight.data for path in weights}
    for path, (down, up) in weights.items():
        update = (up @ down.flatten(1)).view_as(originals[path])
        pipe.unet.get_submodule(path).weight.data = originals[path] + strength * update
    yield
    for path, original in originals.items():
        pipe.unet.get_submodule(path).weight.data = original


def untuned(concept):
    return replace(concept, weights={})


def sample(pipe, prompt, *concepts, **options):
    with stratype.steer(pipe, prompt, concepts=concepts, **options) as inputs:
        generators = [seeded(0) for _ in inputs["prompt_embeds"]]
        size = {"width": 64, "height": 64}
        return pipe(**inputs, **size, num_inference_steps=2, generator=generators, output_type="latent").images


def assert_same(latents, expected):
    assert_close(latents, expected, atol=2e-4 * float(expected.abs().max()), rtol=0)


@pytest.mark.parametrize("strength", [1, 0.5])
def test_the_picture_is_that_of_a_merged_lora_and_the_model_is_left_as_it_was(any_pipe, strength):
    concept = replace(tuned_concept(any_pipe), strength=strength)
    without_weights = sample(any_pipe, "a <toy>", untuned(concept))
    before = condition(any_pipe)
    ours = sample(any_pipe, "a <toy>", concept)
    assert condition(any_pipe) == before
    with merged(any_pipe, concept.weights, strength):
        assert_same(ours, sample(any_pipe, "a <toy>", untuned(concept)))
    assert (ours - without_weights).abs().mean() > 0.01


def test_a_picture_without_the_concept_is_exactly_the_base_models_even_in_the_same_batch(sd15):
    concept = tuned_concept(sd15)
    prompts = ["a <toy>", "a cat"]
    tuned = sample(sd15, prompts, concept)
    plain = sample(sd15, prompts, untuned(concept))
    assert torch.equal(tuned[1], plain[1])
    assert not torch.equal(tuned[0], plain[0])


def test_at_strength_zero_it_is_the_starting_word(sd15):
    assert_same(sample(sd15, "a <toy>", replace(tuned_concept(sd15), strength=0)), sample(sd15, "a cat"))


def test_in_a_mix_each_concepts_weights_act_in_the_layers_that_read_it(sd15):
    first = tuned_concept(sd15, "first", seed=1)
    second = tuned_concept(sd15, "second", seed=2)
    layers = {"IN07-OUT05": "a <second>"}
    inner = ("down_blocks.2.", "mid_block.", "up_blocks.1.")
    weights = {path: (second if path.startswith(inner) else first).weights[path] for path in first.weights}
    ours = sample(sd15, "a <first>", first, second, layers=layers)
    with merged(sd15, weights):
        assert_same(ours, sample(sd15, "a <first>", untuned(first), untuned(second), layers=layers))


def test_two_concepts_in_one_prompt_add_their_weights(sd15):
    first = tuned_concept(sd15, "first", seed=1)
    second = tuned_concept(sd15, "second", seed=2)
    ours = sample(sd15, "<first> and <second>", first, second)
    with merged(sd15, first.weights), merged(sd15, second.weights):
        assert_same(ours, sample(sd15, "<first> and <second>", untuned(first), untuned(second)))


def test_weights_wait_for_their_window(sd15):
    concept = tuned_concept(sd15)
    late = {"all@0.6-1": "a <toy>"}

    def by_step(concept):
        latents = []
        sample(sd15, "a cat", concept, layers=late, on_step=lambda step: latents.append(step.latents.clone()))
        return latents

    assert torch.equal(by_step(concept)[1], by_step(untuned(concept))[1])
    assert not torch.equal(
        sample(sd15, "a cat", concept, layers=late), sample(sd15, "a cat", untuned(concept), layers=late)
    )


@pytest.mark.parametrize("module", ["resnets.0.conv1", "attentions.0.transformer_blocks.0.attn2.to_v"])
def test_in_a_region_weights_change_only_its_cells_and_its_prompts_tokens(sd15, module):
    path = f"down_blocks.0.{module}"
    concept = tuned_concept(sd15)
    concept = replace(concept, weights={path: concept.weights[path]})

    def first_output(concept):
        outputs = []
        with (
            stratype.steer(sd15, "a cat", regions={"right": "a <toy>"}, concepts=[concept]) as inputs,
            sd15.unet.get_submodule(path).register_forward_hook(lambda *call: outputs.append(call[2])),
        ):
            sd15(**inputs, width=64, height=64, num_inference_steps=1, generator=seeded(0), output_type="latent")
        return outputs[0]

    change = (first_output(concept) - first_output(untuned(concept))).abs()
    if change.ndim == 4:
        outside, inside = change.chunk(2, dim=3)
    else:
        outside = change[:, :77]
        inside = change[:, 77:154]
    assert outside.max() == 0
    assert inside.mean() > 0.001


def test_in_the_negative_prompt_alone_it_leaves_the_positive_half_alone(sd15):
    concept = tuned_concept(sd15)

    def halves(concept):
        outputs = []
        with sd15.unet.register_forward_hook(lambda *call: outputs.append(call[2][0])):
            sample(sd15, "a cat", concept, negative_prompt="<toy>")
        return outputs[0]

    negative, positive = (halves(concept) - halves(untuned(concept))).abs()
    assert negative.max() > 0
    assert positive.max() == 0


def test_a_plain_call_inside_the_block_is_the_base_models_from_any_thread(sd15):
    def plain():
        return sd15("a cat", width=64, height=64, num_inference_steps=1, generator=seeded(0), output_type="latent")[0]

    expected = plain()
    with stratype.steer(sd15, "a <toy>", concepts=[tuned_concept(sd15)]) as inputs:
        sd15(**inputs, width=64, height=64, num_inference_steps=1, output_type="latent")
        results = []
        thread = threading.Thread(target=lambda: results.append(plain()))
        thread.start()
        thread.join()
        results.append(plain())
    assert [torch.equal(result, expected) for result in results] == [True, True]


def test_predict_has_the_weights_and_their_gradients_under_checkpointing():
    pipe = architectures.build("sd15")
    pipe.unet.enable_gradient_checkpointing()
    concept = tuned_concept(pipe)
    latents = torch.randn(2, 4, 8, 8, generator=seeded(0))

    def gradient(concept):
        inputs = latents.clone().requires_grad_()
        stratype.predict(pipe, "a <toy>", [concept], inputs, 500).square().sum().backward()
        return inputs.grad

    ours = gradient(concept)
    with merged(pipe, concept.weights):
        assert_same(ours, gradient(untuned(concept)))


def test_weights_that_could_not_act_are_refused(sd15):
    concept = tuned_concept(sd15, modules="attention")
    path = min(concept.weights)
    down, up = concept.weights[path]
    for weights in ({path: (down[:, 1:], up)}, {"conv_in": (down, up)}):
        with pytest.raises(StratypeError, match="<toy> was tuned on another architecture"):
            sample(sd15, "a <toy>", replace(concept, weights=weights))

    fused = architectures.build("sd15")
    fused.unet.fuse_qkv_projections()
    with pytest.raises(StratypeError, match="unfuse_qkv_projections"):
        sample(fused, "a <toy>", concept)
    fused.unet.unfuse_qkv_projections()
    assert_same(sample(fused, "a <toy>", concept), sample(sd15, "a <toy>", concept))


def test_training_and_sampling_apply_the_same_update(sd15):
    concept = tuned_concept(sd15)
    backbone = UNetBackbone(sd15)
    latents = torch.randn(1, 4, 8, 8, generator=seeded(0))
    with backbone.tuned(concept_weights(backbone, [concept])["toy"]):
        trained = stratype.predict(sd15, "a <toy>", [untuned(concept)], latents, 500)
    assert_same(trained, stratype.predict(sd15, "a <toy>", [concept], latents, 500))
