from dataclasses import replace
from pathlib import Path

import pytest

from stratype.generation.mixing import Mix
from stratype.generation.request import Request
from stratype.generation.run import Generation
from stratype.generation.settings import SamplingConfig
from stratype.lettering.settings import Lettering
from stratype.loading.settings import LoadConfig
from stratype.studio.workshop import Workshop
from tests.probes import random_concept

QUICK = SamplingConfig(seed=2**63 - 1, steps=2)


@pytest.fixture
def workshop(tmp_path):
    return Workshop(LoadConfig(model="mini", device="cpu"), tmp_path / "it's $HOME")


def drawn(workshop, request):
    [picture] = Generation(workshop.model, request)
    return workshop.album.add(picture)[0].read_bytes()


@pytest.mark.parametrize("prompt", ["-a star", "--help", "", 'it\'s "$HOME" `id` * ; ! \\(x\\)\nstar=é'])
def test_the_line_draws_the_same_file_whatever_the_prompt(workshop, shell, prompt):
    sampling = replace(QUICK, negative_prompt=prompt, guidance=0.0, scheduler="euler", width=48, plain=True)
    request = Request(prompts=[prompt], layers=[("shape@0-0.9", prompt + " heart")], text=None, sampling=sampling)
    [file] = shell(workshop.commands.generate(request))
    assert file.read_bytes() == drawn(workshop, request)


def test_the_line_gives_texts_and_boxes(workshop, shell):
    lettering = Lettering(boxes=("0,0,0.5,1", "0.5,0,1,1"), hold=0.85)
    request = Request(prompts=["a sign"], text=["A\nB", "-$"], lettering=lettering, sampling=QUICK)
    [file] = shell(workshop.commands.generate(request))
    assert file.read_bytes() == drawn(workshop, request)


def test_the_line_gives_a_concept_its_name_and_strength(workshop, shell):
    toy = random_concept(workshop.model.pipe)
    workshop.library.add(toy)
    workshop.library.recall("doll", toy.digest, 0.00005)
    [doll] = workshop.library.mentioned(["a <doll>"])
    mixed = Mix(doll, "-green star", "-a {} on white")
    [file] = shell(workshop.commands.mix(mixed, "MID-OUT08", QUICK))
    assert file.read_bytes() == drawn(workshop, mixed.request("MID-OUT08", QUICK))


def test_uploads_of_one_name_are_all_kept_and_only_once(workshop, tmp_path):
    uploads = [tmp_path / folder / "image.jpg" for folder in "ab"]
    for upload in uploads:
        upload.parent.mkdir()
        upload.write_text(upload.parent.name)
    folder = workshop.keep(uploads)
    assert workshop.keep(uploads) == folder != workshop.keep(uploads[:1])
    assert sorted(map(Path.read_text, folder.iterdir())) == ["a", "b"]
