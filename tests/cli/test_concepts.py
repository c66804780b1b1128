import json
import shutil

import pytest
import torch
import typer
from typer.testing import CliRunner

from stratype.backends.unet.backbone import UNetBackbone
from stratype.cli.concepts import convert, inspect
from stratype.concepts.concept import Concept
from stratype.concepts.files import save_concept
from tests.api.test_exporting import TEAPOT
from tests.probes import random_concept


def run(*arguments):
    app = typer.Typer()
    app.command()(inspect)
    app.command()(convert)
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


@pytest.fixture
def teapot(sdxl, tmp_path):
    vectors = (torch.ones(12, 2, 16), torch.ones(12, 2, 25))
    concept = Concept("teapot", vectors, UNetBackbone(sdxl).spec.layers.names, "sdxl", {"like": "toy"})
    save_concept(concept, tmp_path / "teapot.safetensors")
    return tmp_path / "teapot.safetensors"


def test_inspect_gives_json_that_counts_sdxl_blocks_without_the_pooled_vector(teapot):
    facts = json.loads(run("inspect", teapot, "--json").stdout)
    wanted = {"format": "stratype", "family": "sdxl", "layers": 11, "vectors": 2, "widths": [16, 25], "norms": [4, 5]}
    assert {key: facts[key] for key in wanted} == wanted
    assert facts["layer_names"][-1] == "POOLED"


def test_inspect_tells_a_person_how_to_write_the_concept(teapot):
    text = run("inspect", teapot).stdout
    assert all(words in text for words in ("<teapot>", "SDXL", "11 (XTI", "like='toy'"))


def test_convert_prints_each_file_and_overwrites_only_when_asked(teapot, tmp_path):
    command = ("convert", teapot, "--to", "diffusers", "--out", tmp_path / "pot.bin")
    assert run(*command).stdout.splitlines() == [str(tmp_path / "pot.bin"), str(tmp_path / "pot_2.bin")]
    assert "already exists" in str(run(*command).exception)
    assert run(*command, "--overwrite").exit_code == 0


def test_a_converted_concept_is_plain_ti(teapot, tmp_path):
    run("convert", teapot, "--to", "a1111", "--out", tmp_path / "pot.safetensors")
    facts = json.loads(run("inspect", tmp_path / "pot.safetensors", "--json").stdout)
    assert (facts["name"], facts["format"], facts["layers"], facts["vectors"]) == ("pot", "sdxl", 1, 2)


def test_convert_never_replaces_its_source(teapot):
    before = teapot.read_bytes()
    assert "onto itself" in str(run("convert", teapot, "--to", "a1111", "--out", teapot, "--overwrite").exception)
    assert teapot.read_bytes() == before


def test_convert_to_lora_writes_files_that_generate_loads(stratype):
    shutil.copy(TEAPOT, "teapot.safetensors")
    converted = stratype("convert teapot.safetensors --to lora --out models")
    lora, embedding = converted.files
    assert "% of the difference" in converted.err
    assert stratype(f"generate 'a <teapot>' --lora {lora} --concept {embedding} --steps 1").files


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--to a1111 --out toy.pt", "--to lora"),
        ("--to lora --out toy.safetensors/models", "Cannot write"),
        ("--to lora --out models --offload", "Leave out --offload"),
    ],
)
def test_convert_refuses_before_it_loads_the_model(options, cause, stratype, mini):
    save_concept(random_concept(mini), "toy.safetensors")
    refused = stratype(f"convert toy.safetensors {options}")
    assert cause in refused.code
    assert "Loading" not in refused.err


def test_convert_says_that_an_exact_export_reads_no_model(stratype, teapot):
    assert "--model has no effect" in stratype(f"convert {teapot} --to a1111 --out pot.pt --model other").err
