"""The rows that train weights: DreamBooth, a plain LoRA and tuned XTI."""

import json
import logging
import shutil
from pathlib import Path

import torch

from stratype.backends.selection import training_backbone_of
from stratype.studies.dreambooth import DreamBoothRun
from stratype.studies.harness import open_pictures
from stratype.studies.subject_photos import find_subjects
from stratype.studies.subjects import SubjectsStudy


def test_dreambooth_draws_with_its_weights_and_trains_only_for_missing_pictures(make_harness, hasty, protocol, caplog):
    caplog.set_level(logging.INFO, "stratype.studies.dreambooth")

    def draw(learning_rate):
        harness = make_harness(hasty, protocol=protocol(dreambooth_learning_rate=learning_rate))
        study = SubjectsStudy(harness, find_subjects(harness, hasty / "subjects/duck"), ["dreambooth"])
        [files] = study.sample()["dreambooth", "duck"]
        return open_pictures(files)[0].tobytes()

    first = draw(1e-3)
    assert draw(1e-3) == first
    assert caplog.text.count("Training DreamBooth") == 1
    assert draw(1e-9) != first


def test_dreambooth_leaves_the_model_as_it_was_for_the_next_row(make_harness, hasty, protocol):
    harness = make_harness(hasty, protocol=protocol(dreambooth_learning_rate=1e-3))
    before = training_backbone_of(harness.backbone().pipe).sample_weights()
    harness.draw(["a <duck>"], 1, fine_tune=DreamBoothRun(harness, find_subjects(harness, hasty / "subjects/duck")))
    after = training_backbone_of(harness.backbone().pipe).sample_weights()
    torch.testing.assert_close(after, before, rtol=0, atol=0)


def test_mixing_trains_one_dreambooth_model_for_both_orders_of_a_pair(stratype, hasty, protocol):
    for name in ("duck", "teapot"):
        shutil.copytree(hasty / "subjects" / name, f"pair/{name}")
    run = stratype(f"evaluate mixing pair --row dreambooth --model {hasty} --protocol {protocol()} --out out")
    record = json.loads(Path("out/results.json").read_text())
    assert run.err.count("Training DreamBooth") == 1
    assert list(record["results"]["by_pair"]["dreambooth"]["pattern"]) == ["duck, teapot", "teapot, duck"]


def test_a_plain_lora_learns_weights_alone_and_tuned_xti_both_even_under_the_preset(make_harness, hasty, protocol):
    harness = make_harness(hasty, preset="paper", protocol=protocol(starts={"*": "thing"}))
    [duck] = find_subjects(harness, hasty / "subjects/duck")
    lora = duck.learned(harness, "lora")
    tuned = duck.learned(harness, "xti-tuned")
    trigger = training_backbone_of(harness.backbone().pipe).embed_words("sks thing")[0]
    assert torch.equal(lora.vectors[0][0], trigger)
    assert len(tuned.layers) == 16
    assert lora.weights
    assert lora.weights.keys() == tuned.weights.keys()
    assert lora.settings["steps"] == tuned.settings["steps"] == 1
