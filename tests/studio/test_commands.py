from dataclasses import replace
from pathlib import Path

import pytest

from stratype.generation.mixing import Mix
from stratype.generation.request import Request
from stratype.generation.run import generate_pictures
from stratype.generation.settings import SamplingConfig
from stratype.lettering.settings import Lettering
from stratype.loading.settings import LoadConfig
from stratype.studio.state import AppState
from tests.probes import random_concept

QUICK = SamplingConfig(seed=2**63 - 1, steps=2)


@pytest.fixture
def state(tmp_path):
    return AppState(LoadConfig(model="mini", device="cpu"), tmp_path / "it's $HOME")


def drawn(state, request):
    [picture] = generate_pictures(state.backbone, request)
    return state.output_folder.add(picture)[0].read_bytes()


@pytest.mark.parametrize("prompt", ["-a star", "--help", "", 'it\'s "$HOME" `id` * ; ! \\(x\\)\nstar=é'])
def test_the_line_draws_the_same_file_whatever_the_prompt(state, shell, prompt):
    sampling = replace(QUICK, negative_prompt=prompt, guidance=0.0, scheduler="euler", width=48, plain=True)
    request = Request(prompts=[prompt], layers=[("shape@0-0.9", prompt + " heart")], text=None, sampling=sampling)
    [file] = shell(state.commands.generate(request))
    assert file.read_bytes() == drawn(state, request)


def test_the_line_gives_texts_and_boxes(state, shell):
    lettering = Lettering(boxes=("0,0,0.5,1", "0.5,0,1,1"), hold=0.85)
    request = Request(prompts=["a sign"], text=["A\nB", "-$"], lettering=lettering, sampling=QUICK)
    [file] = shell(state.commands.generate(request))
    assert file.read_bytes() == drawn(state, request)


def test_the_line_gives_a_concept_its_name_and_strength(state, shell):
    toy = random_concept(state.backbone.pipe)
    state.concepts.add(toy)
    state.concepts.recall("doll", toy.digest, 0.00005)
    [doll] = state.concepts.supply(Request(prompts=["a <doll>"])).concepts
    mixed = Mix(doll, "-green star", "-a {} on white")
    [file] = shell(state.commands.mix(mixed, "MID-OUT08", QUICK))
    assert file.read_bytes() == drawn(state, mixed.request("MID-OUT08", QUICK))


def test_uploads_of_one_name_are_all_kept_and_only_once(state, tmp_path):
    uploads = [tmp_path / folder / "image.jpg" for folder in "ab"]
    for upload in uploads:
        upload.parent.mkdir()
        upload.write_text(upload.parent.name)
    folder = state.save_uploads(uploads)
    assert state.save_uploads(uploads) == folder != state.save_uploads(uploads[:1])
    assert sorted(map(Path.read_text, folder.iterdir())) == ["a", "b"]
