import json

import pytest

from tests import flux_models


@pytest.fixture(scope="module")
def flux_folders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flux")
    for name in ("dev", "klein"):
        flux_models.build(name).save_pretrained(folder / name)
    return folder


def test_fluxs_blocks_are_listed_in_columns_and_a_missing_group_is_explained(stratype, flux_folders):
    run = stratype(f"layers --model {flux_folders / 'dev'}")
    assert run.out.splitlines() == [
        "layer   paper    diffusers                    map  groups",
        "D00     block.1  transformer_blocks.0         4x4",
        "D01     block.2  transformer_blocks.1         4x4",
        "S00     block.3  single_transformer_blocks.0  4x4",
        "S01     block.4  single_transformer_blocks.1  4x4",
        "POOLED  -        -                            -",
    ]
    assert "analyze attributes" in run.err


def test_the_listing_comes_as_json_too(stratype):
    listing = json.loads(stratype("layers --json").out)
    assert listing.keys() == {"family", "layers"}
    assert listing["layers"][6] == {
        "name": "MID",
        "paper": "8.down.0",
        "diffusers": "mid_block.attentions.0",
        "map": [3, 3],
        "groups": ["shape", "coarse"],
    }


def test_a_probe_finds_colour_among_the_look_layers_and_its_table_shows_the_same(stratype):
    command = 'layers --probe "a red star" "a blue star" --steps 4 --seed 3 --width 64 --height 64'
    result = json.loads(stratype(f"{command} --json").out)
    change = result["change"]
    groups = {layer["name"]: layer["groups"] for layer in result["layers"]}
    strongest = max(change, key=change.get)
    assert (list(change), result["seed"]) == (list(groups), 3)
    assert "look" in groups[strongest]
    rows = {line.split()[0]: line for line in stratype(command).out.splitlines()}
    assert rows[strongest].endswith(f"{change[strongest]:.2f} {'█' * 24}")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--steps 3", "--steps acts only with --probe"),
        ("--concept toy.safetensors", "--concept acts only with --probe"),
        ("--probe a b --count 2", "Leave out --count"),
        ("--probe a '<toy>'", "no such concept is loaded"),
    ],
)
def test_what_cannot_act_is_refused_before_the_model_loads(options, message, stratype):
    run = stratype(f"layers {options}")
    assert message in run.code
    assert "Loading" not in run.err
