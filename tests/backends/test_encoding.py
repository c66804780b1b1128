from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from stratype import StratypeError, steer
from stratype.backends.clip.encoding import weighted
from stratype.backends.unet.backbone import UNetBackbone
from stratype.concepts.embedding import concept_vectors, word_vectors
from stratype.prompts.syntax import parse
from tests import architectures
from tests.probes import random_concept, seeded, stock_context


@torch.no_grad()
def context(pipe, source, vectors=None, layer="MID", **options):
    prompt = parse(source)
    return UNetBackbone(pipe).encode_prompts([prompt], vectors or {}, **options).at(layer, [prompt])


def test_a_plain_prompt_is_encoded_as_diffusers_does(any_pipe):
    assert torch.equal(context(any_pipe, "a photo of a cat!"), stock_context(any_pipe, "a photo of a cat!"))


def test_a_concept_with_a_words_vectors_is_that_word(any_pipe):
    vectors = {"pet": tuple(vectors[None] for vectors in word_vectors(UNetBackbone(any_pipe), "red cat", 2))}
    assert torch.equal(context(any_pipe, "a <pet> toy", vectors), stock_context(any_pipe, "a red cat toy"))


def test_sdxl_pools_at_the_end_of_the_prompt_and_not_at_the_concept(sdxl):
    vectors = {"pet": tuple(vectors[None] for vectors in word_vectors(UNetBackbone(sdxl), "cat", 1))}
    _, _, pooled, _ = sdxl.encode_prompt("a cat toy", do_classifier_free_guidance=False)
    assert torch.equal(context(sdxl, "a <pet> toy", vectors, "POOLED"), pooled)


def test_a_long_prompt_is_encoded_whole_in_chunks(any_pipe):
    chunks = stock_context(any_pipe, ["cat " * 75, "red toy"])
    assert_close(context(any_pipe, "cat " * 75 + "red toy"), chunks.flatten(0, 1)[None])
    assert_close(context(any_pipe, "a BREAK red toy")[0, 77:], chunks[1])


def test_a_concept_is_never_split_between_chunks(sd15):
    prompt = parse("cat " * 74 + "<toy>")
    [tokens] = UNetBackbone(sd15).clip.tokenize([prompt], {"toy": random_concept(sd15, count=2).vectors})[prompt]
    assert [position for position, token in enumerate(tokens) if token.slot] == [78, 79]


def test_a_concept_too_long_for_a_chunk_is_refused(mini):
    with pytest.raises(StratypeError, match="47 vectors"):
        context(mini, "<toy>", {"toy": random_concept(mini, count=47).vectors})


def test_weights_scale_states_and_restore_the_mean_as_a1111_does():
    states = torch.randn(2, 77, 768, generator=seeded(0)) - 0.1  # CLIP-L's states have a mean near -0.1.
    weights = torch.ones(2, 77)
    weights[0, 3], weights[1, 2:9] = 1.5, 0.4
    scaled = states * weights[..., None]
    assert_close(weighted(states, weights, False), scaled)
    assert_close(weighted(states, weights, True), scaled * (states.mean((1, 2)) / scaled.mean((1, 2)))[:, None, None])


@pytest.mark.parametrize("weight", [-1, 0, 0.5, 1.5, 100])
def test_weights_are_safe_on_an_encoder_whose_states_have_no_mean(sd15, weight):
    plain, emphasised = context(sd15, "a red cat"), context(sd15, f"a (red:{weight}) cat")
    ratios = (emphasised * plain).sum(-1)[0] / plain.square().sum(-1)[0]
    assert 0.0099 < ratios[1] < 10.1
    assert ratios[2] / ratios[1] == pytest.approx(weight, abs=1e-3)


def test_clip_skip_counts_as_in_a1111(sd15, sd21, sdxl):
    ids = sd15.tokenizer("a cat", padding="max_length", return_tensors="pt").input_ids
    penultimate = sd15.text_encoder(ids, output_hidden_states=True).hidden_states[-2]
    assert torch.equal(context(sd15, "a cat", clip_skip=2), sd15.text_encoder.final_layer_norm(penultimate))
    for pipe in (sd21, sdxl):
        assert torch.equal(context(pipe, "a cat", clip_skip=2), stock_context(pipe, "a cat"))
    with pytest.raises(StratypeError, match="leaves none"):
        context(sd15, "a cat", clip_skip=12)


def test_strength_runs_from_the_start_word_to_the_concept(sd15):
    model, concept = UNetBackbone(sd15), random_concept(sd15)
    [none], [half] = (concept_vectors(model, [replace(concept, strength=strength)])["toy"] for strength in (0, 0.5))
    assert torch.equal(context(sd15, "a <toy>", {"toy": [none]}), stock_context(sd15, "a cat"))
    assert_close(half, (none + concept.vectors[0]) / 2)


def test_an_embedding_that_diffusers_loaded_keeps_all_its_vectors():

    pipe = architectures.build("sd15")
    [vectors] = random_concept(pipe, count=3, xti=False).vectors
    pipe.load_textual_inversion({"<theirs>": vectors[0]})
    with steer(pipe, "a <theirs> toy") as inputs:
        assert_close(inputs["prompt_embeds"], stock_context(pipe, "a <theirs> toy"))
