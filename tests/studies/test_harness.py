import json
from dataclasses import replace

import diffusers
import pytest
import torch

import stratype
from stratype.pixels import open_picture
from stratype.studies.report import run_study
from stratype.studies.subject_photos import find_subjects
from stratype.studies.subjects import SubjectsStudy
from tests import architectures
from tests.probes import pixels, write_photos

PROMPTS = ["a red star in the snow", "a blue car in space"]


@pytest.fixture
def unet_calls():
    """The size of each batch that any U-Net is given."""
    calls = []

    def note(module, args):
        if type(module).__name__ == "UNet2DConditionModel":
            calls.append(len(args[0]))

    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        yield calls


def test_only_missing_pictures_are_drawn_and_they_are_those_of_generate(make_harness, hasty, unet_calls):
    first = make_harness(hasty, seed=5)
    first.draw(PROMPTS, 2)
    list(first.blanked)[2].unlink()
    unet_calls.clear()
    again = make_harness(hasty, seed=5, batch_size=3).draw(PROMPTS, 2)
    assert set(unet_calls) == {2}  # One picture, with guidance.
    assert [list(files) for files in again] == [[5, 6], [7, 8]]
    [direct] = stratype.generate(first.backbone().pipe, PROMPTS[1], seed=7)
    assert abs(pixels(open_picture(again[1][7])) - pixels(direct.image)).max() <= 1


def test_another_prompt_layer_or_model_is_never_taken_from_the_cache(make_harness, hasty):
    harness = make_harness(hasty)
    harness.draw(PROMPTS[:1], 1)
    harness.draw(PROMPTS[1:], 1)
    harness.draw(PROMPTS[:1], 1, layers={"shape": PROMPTS[1:]})
    harness.draw(PROMPTS[:1], 1, replace(harness.loading, prediction="epsilon"))
    assert len(list((harness.cache / "pictures").iterdir())) == 4


def test_an_interrupted_concept_resumes_and_a_finished_one_is_reused(make_harness, protocol, unet_calls, tmp_path):
    harness = make_harness(protocol=protocol(learning_steps=4, learning_rate=0.03))
    [subject] = find_subjects(harness, write_photos(tmp_path / "toy"))

    def interrupt(*_):
        if len(unet_calls) == 4:
            raise KeyboardInterrupt

    with harness.backbone().pipe.unet.register_forward_hook(interrupt), pytest.raises(KeyboardInterrupt):
        subject.learned(harness, "xti")
    unet_calls.clear()
    resumed = subject.learned(harness, "xti")
    calls = len(unet_calls)
    assert subject.learned(harness, "xti").digest == resumed.digest
    assert len(unet_calls) == calls
    settings = {"steps": 4, "batch_size": 1, "learning_rate": 0.03}
    whole = stratype.learn(harness.backbone().pipe, tmp_path / "toy", name="toy", like=subject.like, **settings)
    assert whole.digest == resumed.digest
    assert calls < len(unet_calls) - calls


def test_subjects_take_the_papers_descriptions_or_else_their_names(make_harness, tmp_path):
    (folder := tmp_path / "subjects").mkdir()
    for name in ("mug_skulls", "wind-up robot"):
        write_photos(folder / name)
    found = [(one.name, one.like, one.description) for one in find_subjects(make_harness(preset="paper"), folder)]
    assert found == [("mug_skulls", "mug", "a cup with a mummy"), ("wind-up_robot", "robot", "a wind up robot")]


def test_blanked_pictures_are_counted_and_left_out(make_harness, hasty, protocol, tmp_path, monkeypatch):
    def blank_the_first(_pipe, images, *_):
        return torch.cat([-torch.ones_like(images[:1]), images[1:]]), [True] + [False] * (len(images) - 1)

    monkeypatch.setattr(diffusers.StableDiffusionPipeline, "run_safety_checker", blank_the_first)
    harness = make_harness(hasty, protocol=protocol(subjects_prompts=["a red {} in the snow", "a green {} in space"]))
    run_study(SubjectsStudy(harness, find_subjects(harness, None)[:1], ["description"]), tmp_path)
    record = json.loads((tmp_path / "results.json").read_text())
    assert record["pictures"] == {"drawn": 2, "blanked": 1}
    assert list(record["results"]["by_group"]["description"]["text_similarity"]) == ["a green {} in space"]


def test_a_model_without_a_protocol_is_studied_with_the_default_trainer_unless_the_preset_is_named(
    make_harness, tmp_path
):
    architectures.build("sd15").save_pretrained(folder := tmp_path / "sd15")
    assert make_harness(folder).protocol.learning_batch_size == 4
    (folder / "stratype.json").write_text('{"learning_steps": 70}')
    assert make_harness(folder).protocol.learning_steps == 70
    paper = make_harness(folder, preset="paper").protocol
    assert (paper.learning_batch_size, paper.learning_steps) == (8, 500)
