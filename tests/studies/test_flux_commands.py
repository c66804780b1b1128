"""The studies and the mixes that a model without published groups needs, from the command line."""

import json

import pytest
from PIL import Image

from stratype.loading.sources import MINI_FOLDER
from stratype.studies import attributes
from tests import flux_models

JUDGE = MINI_FOLDER / "text_judge"


@pytest.fixture(scope="module")
def klein(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "klein"
    flux_models.shared("klein").save_pretrained(folder)
    (folder / "stratype.json").write_text('{"steps": 2}')
    return folder


def test_the_groups_that_analyze_attributes_prints_are_those_that_mix_then_takes(stratype, study, klein, monkeypatch):
    mix = f"mix --shape cat --look car --seed 0 --model {klein}"
    assert "analyze attributes" in stratype(mix).code
    assert stratype(f"{mix} --sweep --steps 1").files

    monkeypatch.setattr(attributes, "recommend", lambda _: "D01-S00")  # Random weights carry no shape.
    protocol = {
        "attributes_words": {"object": ["cat", "car"], "colour": ["red", "blue"]},
        "attributes_prompt": "{colour} {object}",
    }
    record = study(f"analyze attributes --model {klein} --text-judge {JUDGE}", attributes_pairs=1, **protocol)
    assert {"none", "D00", "D00-S00", "D01-S00", "S00-S01", "S01", "all"} <= set(record["results"]["subsets"])
    printed = record["printed"]
    groups = json.loads(printed[printed.index("{") : printed.rindex("}") + 1])
    (klein / "stratype.json").write_text(json.dumps({"steps": 2} | groups))
    [by_default] = stratype(mix).files
    [by_name] = stratype(f"{mix} --shape-layers D01-S00").files
    assert Image.open(by_default).tobytes() == Image.open(by_name).tobytes()


def test_evaluate_text_compares_lettering_with_the_base_model(study, klein):
    command = f"evaluate text --model {klein} --subject-judge {JUDGE} --text-method prior"
    rows = study(command, text_prompts=['a sign that says "A"'])["results"]["rows"]
    assert rows["prior"]["pixels_kept"]["mean"] < 1
    assert rows["base"]["exact"]["mean"] == 0


def test_the_study_of_coarse_and_fine_layers_is_refused(stratype, klein):
    assert "analyze attributes" in stratype(f"analyze attention --model {klein}").code
