import logging
import zipfile

import pytest
import safetensors.torch
import torch

from stratype import export_concept
from stratype.backends.unet.backbone import UNetBackbone
from stratype.concepts.concept import Concept
from stratype.concepts.export import plan_export, write_lora
from stratype.concepts.files import load_concept
from stratype.concepts.lora_fit import LoraFit
from stratype.errors import StratypeError
from stratype.prompts.syntax import parse
from tests import architectures


def concept_for(pipe, xti=True, widths=None):
    model, generator = UNetBackbone(pipe), torch.Generator().manual_seed(0)
    layers = model.spec.layers.names if xti else ()
    vectors = tuple(
        torch.randn(len(layers) or 1, 2, width, generator=generator) for width in widths or model.spec.widths
    )
    return Concept("teapot", vectors, layers, model.spec.family.name)


def entries_of(path):
    return safetensors.torch.load_file(path) if path.suffix == ".safetensors" else torch.load(path, weights_only=True)


@pytest.mark.parametrize("suffix", [".safetensors", ".pt"])
def test_kohya_gets_exactly_its_16_keys_in_forward_order(suffix, sd15, tmp_path):
    concept = concept_for(sd15)
    (path,) = export_concept(concept, "kohya", tmp_path / f"pot{suffix}")
    entries = entries_of(path)
    assert tuple(entries) == UNetBackbone(sd15).spec.layers.names
    assert torch.equal(torch.cat(list(entries.values())), concept.vectors[0].flatten(0, 1))  # As its loader joins them.
    assert load_concept(path).digest == concept.digest


def test_kohya_has_no_xti_for_sdxl(sdxl, tmp_path):
    with pytest.raises(StratypeError, match="no SDXL form"):
        export_concept(concept_for(sdxl), "kohya", tmp_path / "pot.safetensors")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", [".safetensors", ".pt"])
@pytest.mark.parametrize("tool", ["kohya", "a1111", "diffusers"])
def test_plain_ti_exports_whole(tool, suffix, any_pipe, tmp_path, caplog):
    concept = concept_for(any_pipe, xti=False, widths=UNetBackbone(any_pipe).spec.family.widths)
    back = load_concept(export_concept(concept, tool, tmp_path / f"teapot{suffix}")[0])
    assert (back.name, back.family, back.digest) == (concept.name, concept.family, concept.digest)
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.parametrize("tool", ["a1111", "diffusers"])
def test_xti_is_never_reduced_to_an_embedding_alone(tool, sd15, tmp_path):
    with pytest.raises(StratypeError, match='to="lora"'):
        export_concept(concept_for(sd15), tool, tmp_path / "pot.safetensors")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kept", [-0.2, float("nan")])
def test_a_lora_that_is_no_better_than_the_mean_is_not_written(kept, sd15, tmp_path):
    export = plan_export(concept_for(sd15), "lora", tmp_path, overwrite=False, name=None)
    with pytest.raises(StratypeError, match="nothing was written"):
        write_lora(export, LoraFit(concept_for(sd15, xti=False), {}, kept=kept, leak=0), {})
    assert not list(tmp_path.iterdir())


def test_a1111_gets_its_keys_and_its_trigger_word(any_pipe, tmp_path, caplog):
    concept = concept_for(any_pipe, xti=False)
    with caplog.at_level(logging.INFO, "stratype"):
        (path,) = export_concept(concept, "a1111", tmp_path / "mypot.safetensors")
    keys = ["clip_l", "clip_g"] if concept.family == "sdxl" else ["emb_params"]
    shapes = {key: tuple(value.shape) for key, value in entries_of(path).items()}
    assert shapes == {key: (2, width) for key, width in zip(keys, concept.widths, strict=True)}
    assert load_concept(path).digest == concept.digest
    for words in ("trigger word is mypot", "embedding:mypot"):
        assert words in caplog.text


def test_a_pickle_for_a1111_has_its_layout_and_none_of_the_zip_members_that_it_refuses(sd15, tmp_path):
    (path,) = export_concept(concept_for(sd15, xti=False), "a1111", tmp_path / "pot.pt")
    entries = entries_of(path)
    assert (entries["name"], entries["string_to_param"]["*"].shape) == ("pot", (2, 32))
    assert not zipfile.is_zipfile(path)


@pytest.mark.parametrize(("family", "suffix"), [("sd15", ".safetensors"), ("sd15", ".bin"), ("sdxl", ".safetensors")])
def test_diffusers_loads_the_export_and_encodes_it_as_we_do(family, suffix, tmp_path):
    pipe = architectures.build(family)  # Loading an embedding changes a pipeline for good.
    backbone = UNetBackbone(pipe)
    concept = concept_for(pipe, xti=False)
    prompt = parse("a <teapot> on a table")
    encoders = list(zip(backbone.clip.tokenizers, backbone.clip.models, strict=True))
    ours = backbone.encode_prompts([prompt], {"teapot": concept.vectors}).at("MID", [prompt])
    paths = export_concept(concept, "diffusers", tmp_path / f"learned_embeds{suffix}")
    assert [path.stem for path in paths] == ["learned_embeds", "learned_embeds_2"][: len(encoders)]
    for path, (tokenizer, encoder) in zip(paths, encoders, strict=True):
        pipe.load_textual_inversion(str(path), tokenizer=tokenizer, text_encoder=encoder)
    theirs, *_ = pipe.encode_prompt(
        prompt.source, device="cpu", num_images_per_prompt=1, do_classifier_free_guidance=False
    )
    torch.testing.assert_close(theirs, ours)


def test_layers_that_agree_reduce_to_their_common_vectors(sdxl, tmp_path):
    plain, layers = concept_for(sdxl, xti=False), UNetBackbone(sdxl).spec.layers.names
    tied = Concept("teapot", tuple(each.expand(len(layers), -1, -1) for each in plain.vectors), layers)
    (path,) = export_concept(tied, "a1111", tmp_path / "pot.safetensors")
    assert load_concept(path).digest == plain.digest


def test_neither_sdxl_file_is_written_if_one_would_be_overwritten(sdxl, tmp_path):
    (tmp_path / "pot_2.safetensors").write_bytes(b"precious")
    with pytest.raises(StratypeError, match=r"pot_2\.safetensors already exists"):
        export_concept(concept_for(sdxl, xti=False), "diffusers", tmp_path / "pot.safetensors")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"precious"]


@pytest.mark.parametrize(("tool", "name", "cause"), [("a1111", "pot.zip", "extension"), ("comfy", "pot.pt", "a1111")])
def test_an_unknown_tool_or_extension_lists_the_known_ones(tool, name, cause, sd15, tmp_path):
    with pytest.raises(StratypeError, match=cause):
        export_concept(concept_for(sd15), tool, tmp_path / name)
