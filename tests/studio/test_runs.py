"""Learning runs and exports, without a browser."""

import html
import re
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from stratype import load_concept
from stratype.cli.options import as_flag
from stratype.loading.settings import LoadConfig
from stratype.studio.exports import export_markup, formats_for, start_export
from stratype.studio.loss_chart import loss_chart
from stratype.studio.page import build_page
from stratype.studio.run_record import Losses, RunRequest
from stratype.studio.runs import Runs, displaces
from stratype.studio.state import AppState
from stratype.training.settings import TrainingConfig
from tests import flux_models
from tests.probes import random_concept, write_photos
from tests.studio.test_concept_store import store_for
from tests.studio.test_jobs import finish


@pytest.fixture
def state(tmp_path):
    state = AppState(LoadConfig(model="mini", device="cpu"), tmp_path / "studio")
    with state.jobs:
        yield state


def learned(mini, steps, *, unfinished=False, seed=0):
    return replace(random_concept(mini, seed=seed), settings={"steps": steps, "unfinished": unfinished})


def test_a_short_run_is_kept_without_taking_the_name(state, mini, tmp_path, shell):
    good = state.concepts.add(learned(mini, 50))
    photos = state.save_uploads(list(write_photos(tmp_path / "photos").iterdir()))
    runs = Runs(state, as_flag)
    settings = asdict(TrainingConfig(steps=2, batch_size=1, size=32))
    runs.start(RunRequest("toy", "thing", photos.name, settings, False, state.model_hash))
    finish(state.jobs)

    assert state.concepts.chosen["toy"] is good
    assert "did not take the name <toy>. Write <toy.2>" in runs.job.notes[-1][1]
    assert (list(runs.latest.losses), runs.unfinished) == ([0, 1, 2], [])
    short = state.concepts.versions[-1]
    assert short.is_finished
    assert load_concept(shell(f"{runs.command} --no-previews")[0]).digest == short.digest


@pytest.mark.parametrize(
    ("new", "rival", "is_full_length", "expected"),
    [
        ((30, False), (50, False), True, True),
        ((60, False), (50, False), False, True),
        ((2, False), (50, False), False, False),
        ((60, False), (None, False), False, False),
        ((60, True), (50, False), False, False),
        ((60, True), (50, True), False, True),
        ((2, False), (50, True), False, False),
    ],
)
def test_which_run_takes_a_name_in_use(mini, tmp_path, new, rival, is_full_length, expected):
    rival_version = store_for(mini, tmp_path).add(learned(mini, rival[0], unfinished=rival[1]))
    concept = learned(mini, new[0], unfinished=new[1], seed=1)
    assert displaces(concept, rival_version, is_full_length=is_full_length) == expected


def test_a_dropped_folder_is_rebuilt_and_no_name_leaves_it(state, tmp_path):
    names = ["01.png", "masks.dir.01.png", "...dir.up.png"]
    for name in names:
        (tmp_path / name).write_text(name)
    folder = state.save_uploads([tmp_path / name for name in names])
    rebuilt = {path.relative_to(folder).as_posix() for path in folder.rglob("*.png")}
    assert rebuilt == {"01.png", "masks/01.png", "...dir.up.png"}


def test_a_lora_export_has_the_files_of_its_command(state, shell, caplog):
    caplog.set_level("INFO", "stratype")  # As the command does.
    version = state.concepts.add(load_concept(Path(__file__).parents[1] / "released/304ecce/teapot.safetensors", "toy"))
    start_export(state, None, version, "lora")
    finish(state.jobs)
    shown = export_markup(state, "any page", version)
    assert "<lora:toy:1>" in html.unescape(shown)

    exported = [state.published[key] for key in re.findall(r"/results/(\w+)/", shown)]
    written = shell(state.commands.convert(version.concept, "lora", "toy.safetensors"))
    assert [path.parent.name for path in exported] == ["loras", "embeddings"]
    assert [path.read_bytes() for path in exported] == [path.read_bytes() for path in written]


def test_only_formats_that_can_hold_a_concept_are_offered(mini, sdxl):
    xti = random_concept(mini)
    plain = replace(xti, vectors=xti.vectors[0][:1], layers=())
    assert formats_for(xti, can_fit_lora=True) == ["stratype", "lora", "kohya"]
    assert formats_for(plain, can_fit_lora=True) == ["stratype", "a1111", "diffusers", "kohya"]
    assert formats_for(random_concept(sdxl), can_fit_lora=False) == ["stratype"]


def test_the_chart_of_a_very_long_run_stays_small():
    assert len(loss_chart({step: Losses(step % 7, 1.0) for step in range(50_000)})) < 50_000


def test_a_model_that_cannot_learn_says_so_and_has_no_form(tmp_path):
    flux_models.build("schnell").save_pretrained(tmp_path / "flux")
    state = AppState(LoadConfig(model=str(tmp_path / "flux"), device="cpu"), tmp_path / "studio")
    page, _ = build_page(state)
    values = [str(getattr(block, "value", "")) for block in page.blocks.values()]
    assert any("learns no concepts on FLUX.1" in value for value in values)
    assert not {"Learn", "Try: Duck"} & set(values)
