import pytest
import torch
from diffusers.models.attention_processor import AttnProcessor

from stratype import StratypeError
from stratype.backends.selection import backbone_of
from stratype.generation.request import Request
from stratype.generation.resolve import resolve
from stratype.generation.settings import SamplingConfig
from stratype.studies.attention import mean_attention, slot_positions
from tests import architectures
from tests.probes import SD_PATHS, condition, seeded


@pytest.mark.parametrize("ending", ["", " beside a cat"])
def test_a_word_may_take_several_tokens_and_occur_elsewhere(sd15, ending):
    backbone = backbone_of(sd15)
    words = {"object": "cat", "appearance": "zigzag"}
    positions = slot_positions(backbone, "a cat, {appearance} {object}" + ending, words)
    ids = sd15.tokenizer("a cat, zigzag cat").input_ids
    assert positions["object"] == [len(ids) - 2]
    assert len(positions["appearance"]) > 1
    assert sd15.tokenizer.decode([ids[position] for position in positions["appearance"]]) == "zigzag"
    with pytest.raises(StratypeError, match="past the model's limit"):
        slot_positions(backbone, "cat " * 80 + "{object}", {"object": "cat"})


@pytest.mark.parametrize("guidance", [1, 7.5])
def test_the_attention_is_what_stock_diffusers_computes_while_it_draws(guidance):
    pipe, prompts, options = architectures.build("sd15"), ["a cat", "a toy", "a photo"], {"width": 64, "height": 64}
    before = condition(pipe)
    sampling = SamplingConfig(seed=0, steps=2, guidance=guidance, batch_size=2, timestep_spacing="model", **options)
    backbone = backbone_of(pipe)
    checked = resolve(Request(prompts=prompts, sampling=sampling), backbone.spec)
    ours = torch.stack(list(mean_attention(backbone, checked)))
    assert condition(pipe) == before

    pipe.unet.set_attn_processor(AttnProcessor())
    seen = [[] for _ in SD_PATHS]
    for path, calls in zip(SD_PATHS, seen, strict=True):
        module = pipe.unet.get_submodule(path).transformer_blocks[0].attn2

        def scores(*args, stock=module.get_attention_scores, heads=module.heads, calls=calls):
            calls.append((maps := stock(*args)).unflatten(0, (-1, heads))[-3:].mean((1, 2)))
            return maps

        module.get_attention_scores = scores
    pipe(prompts, num_inference_steps=2, guidance_scale=guidance, generator=list(map(seeded, range(3))), **options)
    torch.testing.assert_close(ours, torch.stack([torch.stack(calls).mean(0) for calls in seen], 1))
