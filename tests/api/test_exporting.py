import logging
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from diffusers import StableDiffusionPipeline

import stratype
from stratype import StratypeError, export_concept
from stratype.backends.unet.backbone import UNetBackbone
from stratype.loading.sources import MINI_FOLDER
from stratype.prompts.syntax import parse
from tests import architectures
from tests.probes import SD_PATHS, condition, pixels, random_concept, seeded, tuned_concept

TEAPOT = Path(__file__).parents[1] / "released" / "304ecce" / "teapot.safetensors"


def follow_diffusers_usage(pipe, message):
    """Run the lines of Python that the export prints."""
    lines = re.findall(r"^  (.*)$", message, re.MULTILINE)
    exec("\n".join(lines), {"pipe": pipe, "safetensors": safetensors})


def draw(pipe, **inputs):
    generators = [seeded(7), seeded(8)]
    images = pipe(**inputs, num_inference_steps=10, guidance_scale=4, generator=generators).images
    return np.stack([pixels(image) for image in images])


def test_stock_diffusers_draws_our_pictures_and_leaves_other_prompts_alone(mini, tmp_path, caplog):
    teapot = stratype.load_concept(TEAPOT)
    with caplog.at_level(logging.INFO, "stratype"):
        export_concept(teapot, "lora", tmp_path, pipe=mini)
    stock = StableDiffusionPipeline.from_pretrained(MINI_FOLDER, dtype=torch.float32)
    follow_diffusers_usage(stock, caplog.text)

    prompts = ["a <teapot> on a beach", "a <teapot> in a city"]
    with stratype.steer(mini, prompts, concepts=[teapot]) as inputs:
        ours = draw(mini, **inputs)
    assert np.abs(draw(stock, prompt=prompts) - ours).mean() < 6
    others = ["a green car in the snow", "a yellow bird in space"]
    assert np.abs(draw(stock, prompt=others) - draw(mini, prompt=others)).mean() < 3


@pytest.mark.parametrize("family", ["sd15", "sd21", "sdxl"])
def test_each_layer_of_a_stock_pipeline_gets_nearer_to_its_own_keys_and_values(family, tmp_path, caplog):
    pipe = architectures.build(family)  # Loading the export changes a pipeline for good.
    backbone = UNetBackbone(pipe)
    concept = random_concept(pipe, count=2)
    mean = tuple(vectors.mean(0, keepdim=True) for vectors in concept.vectors)
    prompt = parse("a <toy> on a table")
    xti = backbone.encode_prompts([prompt], {"toy": concept.vectors})
    averaged = backbone.encode_prompts([prompt], {"toy": mean}).embeddings
    wanted = {}
    for layer in backbone.spec.layers.blocks:
        for path, module in pipe.unet.get_submodule(layer.path).named_modules(prefix=layer.path):
            if path.endswith(("attn2.to_k", "attn2.to_v")):
                wanted[path] = module(xti.at(layer.name, [prompt])), module(averaged)

    before = condition(pipe)
    with caplog.at_level(logging.INFO, "stratype"), torch.inference_mode():
        export_concept(concept, "lora", tmp_path, pipe=pipe)
    assert condition(pipe) == before
    follow_diffusers_usage(pipe, caplog.text)
    context, *others = pipe.encode_prompt(
        prompt.source, device="cpu", num_images_per_prompt=1, do_classifier_free_guidance=False
    )
    errors = []
    for path, (target, unfitted) in wanted.items():
        projection = pipe.unet.get_submodule(path)
        assert projection.lora_B
        errors.append((projection(context) - target).square().sum() / (unfitted - target).square().sum())
    assert torch.stack(errors).mean() < 0.5
    if family == "sdxl":
        torch.testing.assert_close(others[1], xti.at("POOLED", [prompt]))


def test_the_files_have_kohyas_keys_and_comfyuis_folders(sd15, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "stratype"):
        lora, embedding = export_concept(random_concept(sd15), "lora", tmp_path, pipe=sd15, name="pot")
    assert (lora, embedding) == (tmp_path / "loras/pot.safetensors", tmp_path / "embeddings/pot.safetensors")
    keys = set()
    for path in SD_PATHS:
        for projection in ("to_k", "to_v"):
            module = f"lora_unet_{path.replace('.', '_')}_transformer_blocks_0_attn2_{projection}"
            keys |= {f"{module}.lora_down.weight", f"{module}.lora_up.weight", f"{module}.alpha"}
    assert set(safetensors.torch.load_file(lora)) == keys
    assert list(safetensors.torch.load_file(embedding)) == ["emb_params"]
    for words in ("% of the difference", "embedding:pot", "pot <lora:pot:1>", "load_lora_weights"):
        assert words in caplog.text


@pytest.mark.parametrize("folder", ["loras", "embeddings"])
def test_neither_file_is_written_if_one_exists(folder, sd15, tmp_path):
    (tmp_path / folder).mkdir()
    (tmp_path / folder / "toy.safetensors").write_bytes(b"precious")
    with pytest.raises(StratypeError, match="already exists"):
        export_concept(random_concept(sd15), "lora", tmp_path, pipe=sd15)
    assert [path.read_bytes() for path in tmp_path.glob("*/*")] == [b"precious"]


def test_the_embedding_never_replaces_its_source(sd15, tmp_path):
    source = tmp_path / "embeddings" / "toy.safetensors"
    stratype.save_concept(random_concept(sd15), source)
    with pytest.raises(StratypeError, match="onto itself"):
        export_concept(source, "lora", tmp_path, pipe=sd15, overwrite=True)


def test_a_wrong_request_writes_nothing(sd15, sd21, tmp_path):
    concept = random_concept(sd15)
    plain = replace(concept, vectors=concept.vectors[0][:1], layers=())
    requests = {
        "Give `pipe`": (concept, "out", None),
        "and not its name": (concept, "out", "mini"),
        "was learned for SD 1": (concept, "out", sd21),
        "a folder": (concept, "toy.safetensors", sd15),
        "needs no LoRA": (plain, "out", sd15),
    }
    for message, (source, out, pipe) in requests.items():
        with pytest.raises(StratypeError, match=message):
            export_concept(source, "lora", tmp_path / out, pipe=pipe)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("family", ["sd15", "sd21", "sdxl"])
def test_a_tuned_embedding_exports_exactly(family, tmp_path, caplog):
    pipe = architectures.build(family)
    concept = tuned_concept(pipe, xti=False)
    options = {"width": 64, "height": 64, "num_inference_steps": 1, "output_type": "latent"}
    with stratype.steer(pipe, "a <toy>", concepts=[concept]) as inputs:
        ours = pipe(**inputs, **options, generator=seeded(0)).images
    with caplog.at_level(logging.INFO, "stratype"):
        export_concept(concept, "lora", tmp_path, pipe=pipe)
    follow_diffusers_usage(pipe, caplog.text)
    stock = pipe("a <toy>", **options, generator=seeded(0)).images
    torch.testing.assert_close(stock, ours, atol=0.002 * float(ours.abs().max()), rtol=0)  # The file is in fp16.
    assert "apply them to every prompt" in caplog.text


def test_a_tuned_xti_concept_draws_the_same_in_stock_diffusers(mini, tmp_path, caplog):
    weights = tuned_concept(mini, layers="all").weights
    teapot = replace(stratype.load_concept(TEAPOT), weights=weights)
    with caplog.at_level(logging.INFO, "stratype"):
        export_concept(teapot, "lora", tmp_path, pipe=mini)
    stock = StableDiffusionPipeline.from_pretrained(MINI_FOLDER, dtype=torch.float32)
    follow_diffusers_usage(stock, caplog.text)

    prompts = ["a <teapot> on a beach", "a <teapot> in a city"]
    differences = []
    exported = draw(stock, prompt=prompts)
    for concept in (teapot, replace(teapot, weights={})):
        with stratype.steer(mini, prompts, concepts=[concept]) as inputs:
            differences.append(np.abs(exported - draw(mini, **inputs)).mean())
    assert differences[0] < 6 < differences[1]
