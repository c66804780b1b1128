import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from stratype import load_concept
from stratype.storage import claimed
from tests.probes import write_photos

LEARN = "learn photos --name toy --like thing --batch-size 1"
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and resource limits")


@pytest.fixture(autouse=True)
def photos(tmp_path):
    return write_photos(tmp_path / "photos")


def test_learning_leaves_a_concept_and_previews_and_nothing_else(stratype):
    run = stratype(f"{LEARN} --steps 2")
    assert run.files == [Path("toy.previews/00001-step-2.png"), Path("toy.safetensors")]
    assert sorted(map(str, Path().iterdir())) == ["photos", "toy.previews", "toy.safetensors"]
    assert "probe loss" in run.err
    assert run.err.index("--method ti exports whole") < run.err.index("Learning <toy>")
    facts = json.loads(stratype("inspect toy.safetensors --json").out)
    assert (facts["layers"], facts["settings"]["steps"], facts["settings"]["model"]) == (16, 2, "mini")


@pytest.mark.parametrize(
    ("file", "options", "cause"),
    [
        ("toy.safetensors", "", "already exists"),
        ("toy.checkpoint", "", "--resume"),
        ("toy.checkpoint", "--resume", "damaged"),
        ("toy.previews", "", "Cannot write"),
        ("file", "--out file/toy.safetensors", "Cannot write"),
        ("file", "--out toy.pt", ".safetensors"),
        ("photos/9.jpg", "", "9.jpg"),
    ],
)
def test_trouble_is_named_before_the_weights_load_and_nothing_is_lost(stratype, file, options, cause):
    Path(file).write_text("mine")
    run = stratype(f"{LEARN} {options}")
    assert cause in run.code
    assert "Loading" not in run.err
    assert Path(file).read_text() == "mine"


def test_two_runs_cannot_work_towards_one_file(stratype):
    with claimed(Path("toy.safetensors")):
        assert "Another run" in stratype(LEARN).code


def start(options, **popen):
    command = f"exec '{sys.executable}' -m stratype {LEARN} {options}"
    return subprocess.Popen(command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **popen)


@posix
def test_a_run_broken_by_each_signal_in_turn_ends_with_the_vectors_of_an_unbroken_one(stratype):
    """Each run is stopped once it has printed a preview, which it does every 25 steps."""
    options = "--steps 100 --size 32 --checkpoint-every 10"
    for number, code in ((signal.SIGINT, 130), (signal.SIGKILL, -9), (signal.SIGTERM, 143)):
        process = start(f"{options} --resume", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
        reached = int(Path(process.stdout.readline().strip()).stem.rpartition("-")[2])
        process.send_signal(number)
        messages = process.communicate()[1]
        assert (process.returncode, "Traceback" in messages) == (code, False)
    resumed = stratype(f"{LEARN} {options} --resume --no-previews")
    assert int(resumed.err.partition("Resuming after step ")[2].partition(".")[0]) >= reached
    [unbroken] = stratype(f"{LEARN} {options} --no-previews --out unbroken.safetensors").files
    assert load_concept(*resumed.files).digest == load_concept(unbroken).digest


@posix
def test_a_full_disk_damages_neither_the_old_concept_nor_the_checkpoint(stratype):
    import resource

    stratype(f"{LEARN} --steps 1 --no-previews")
    before = Path("toy.safetensors").read_bytes()

    def fill():  # Room for the first checkpoint, but not for one with the optimiser's moments.
        resource.setrlimit(resource.RLIMIT_FSIZE, (24_000, 24_000))

    process = start("--steps 3 --no-previews --overwrite --checkpoint-every 2", preexec_fn=fill)
    assert process.communicate()[1].endswith("Error: File too large: toy.checkpoint.\n")
    assert Path("toy.safetensors").read_bytes() == before
    assert not list(Path().glob(".*"))
    assert "Resuming after step 0" in stratype(f"{LEARN} --steps 3 --no-previews --overwrite --resume").err
