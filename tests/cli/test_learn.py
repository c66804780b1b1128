import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

from stratype import learn, load_concept
from stratype.storage import claimed
from stratype.training.checkpoints import TrainingCheckpoint
from tests.probes import write_photos
from tests.training.test_resuming import write_lora

LEARN = "learn photos --name toy --like thing --batch-size 1"
SMALL = f"{LEARN} --size 32 --no-previews"
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and resource limits")


@pytest.fixture(autouse=True)
def photos(tmp_path):
    return write_photos(tmp_path / "photos")


@contextmanager
def before_each_unet_call(act):
    def hook(module, args):
        if type(module).__name__ == "UNet2DConditionModel":
            act(args[0])

    with torch.nn.modules.module.register_module_forward_pre_hook(hook):
        yield


def failing_at_call(number):
    """Acts as Ctrl-C does."""
    calls = []

    def count(_latents):
        calls.append(1)
        if len(calls) == number:
            raise KeyboardInterrupt

    return before_each_unet_call(count)


@pytest.fixture
def interrupt(stratype):
    """Starts a run of four steps, and stops it after two."""

    def run(options=""):
        with failing_at_call(1 + 3):  # The probe, then the third step.
            assert stratype(f"{SMALL} --steps 4 --pass-size 8 {options}").code == 130
        assert TrainingCheckpoint.read(Path("toy.checkpoint")).steps == 2

    return run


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
        ("duck.safetensors", "--like duck.safetensors", "ordinary word"),
        ("photos/9.jpg", "", "9.jpg"),
    ],
)
def test_trouble_is_named_before_the_weights_load_and_nothing_is_lost(stratype, file, options, cause):
    Path(file).write_text("mine")
    run = stratype(f"{LEARN} {options}")
    assert cause in run.code
    assert "Loading" not in run.err
    assert Path(file).read_text() == "mine"


@pytest.mark.usefixtures("stratype")
def test_a_run_is_refused_before_torch_is_imported():
    Path("toy.checkpoint").write_text("mine")
    command = [sys.executable, "-X", "importtime", "-m", "stratype", *LEARN.split(), "--model", "mini"]
    messages = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    assert "holds an unfinished run" in messages
    assert "torch" not in {line.rpartition("|")[2].strip() for line in messages.splitlines()}


def test_two_runs_cannot_work_towards_one_file(stratype):
    with claimed(Path("toy.safetensors")):
        assert "Another run" in stratype(LEARN).code


def start(options, **popen):
    command = f"exec '{sys.executable}' -m stratype {LEARN} {options}"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, shell=True, text=True, **pipes | popen)


def wait_for_checkpoint(process, later_than):
    path = Path("toy.checkpoint")
    while process.poll() is None:
        steps = TrainingCheckpoint.read(path).steps if path.exists() else 0
        if steps > later_than:
            return steps
        time.sleep(0.05)
    pytest.fail(f"The run ended early: {process.communicate()[1]}")


@posix
def test_a_run_broken_by_each_signal_in_turn_ends_with_the_vectors_of_an_unbroken_one(stratype):
    """Each run is stopped once it has written a checkpoint of a later step."""
    options = "--steps 100 --size 32 --checkpoint-every 10 --no-previews"
    reached = 0
    for number, code in ((signal.SIGINT, 130), (signal.SIGKILL, -9), (signal.SIGTERM, 143)):
        process = start(f"{options} --resume", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
        reached = wait_for_checkpoint(process, later_than=reached + 10)
        process.send_signal(number)
        messages = process.communicate()[1]
        assert (process.returncode, "Traceback" in messages) == (code, False)
    resumed = stratype(f"{LEARN} {options} --resume")
    assert int(resumed.err.partition("Resuming after step ")[2].partition(".")[0]) >= reached
    [unbroken] = stratype(f"{LEARN} {options} --out unbroken.safetensors").files
    assert load_concept(*resumed.files).digest == load_concept(unbroken).digest


@posix
def test_a_full_disk_damages_neither_the_old_concept_nor_the_checkpoint(stratype):
    import resource

    stratype(f"{LEARN} --steps 1 --no-previews")
    before = Path("toy.safetensors").read_bytes()
    with failing_at_call(1 + 1):  # The probe, then the first step.
        stratype(f"{LEARN} --steps 3 --no-previews --out first.safetensors --pass-size 8")
    room = Path("first.checkpoint").stat().st_size + 4000

    def fill():  # Room for the first checkpoint, but not for one with the optimiser's moments.
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    process = start("--steps 3 --no-previews --overwrite --checkpoint-every 2", preexec_fn=fill)
    assert process.communicate()[1].endswith("Error: File too large: toy.checkpoint.\n")
    assert Path("toy.safetensors").read_bytes() == before
    assert not list(Path().glob(".*"))
    assert "Resuming after step 0" in stratype(f"{LEARN} --steps 3 --no-previews --overwrite --resume").err


@pytest.mark.parametrize("overwrite", ["", "--overwrite"])
def test_keeping_what_is_learned_leaves_the_run_able_to_go_on(stratype, interrupt, overwrite):
    interrupt()
    for asked, reached in ((1, 2), (3, 3), (1, 3)):
        [kept] = stratype(f"{SMALL} --resume --steps {asked} {overwrite}").files
        assert load_concept(kept).settings["steps"] == reached
    [resumed] = stratype(f"{SMALL} --resume --steps 4 {overwrite}").files
    [unbroken] = stratype(f"{SMALL} --steps 4 --out unbroken.safetensors").files
    assert load_concept(resumed).digest == load_concept(unbroken).digest
    assert not Path("toy.checkpoint").exists()

    assert "already holds 4 steps" in stratype(f"{SMALL} --resume --steps 1 {overwrite}").code
    assert load_concept(resumed).digest == load_concept(unbroken).digest


def test_resuming_replaces_no_concept_but_the_runs_own(stratype, interrupt):
    interrupt()
    stratype(f"{SMALL} --resume --steps 1")
    [other] = stratype(f"{SMALL} --steps 1 --seed 1 --out other.safetensors").files
    other.replace("toy.safetensors")
    assert "already exists" in stratype(f"{SMALL} --resume --steps 4").code


@pytest.mark.parametrize("call", [1, 3])
def test_an_overwrite_that_fails_early_leaves_the_earlier_run(stratype, interrupt, call):
    interrupt()
    earlier = Path("toy.checkpoint").read_bytes()
    with failing_at_call(call):
        run = stratype(f"{SMALL} --overwrite --seed 1 --pass-size 8")
    assert "still holds the earlier run" in run.err
    assert Path("toy.checkpoint").read_bytes() == earlier
    [replaced] = stratype(f"{SMALL} --overwrite --seed 1 --steps 1").files
    assert load_concept(replaced).settings["steps"] == 1


def test_a_concept_that_cannot_be_saved_is_still_in_the_checkpoint(stratype):
    with before_each_unet_call(lambda _: Path("toy.safetensors").mkdir(exist_ok=True)):
        assert "toy.safetensors" in stratype(f"{SMALL} --steps 2").code
    Path("toy.safetensors").rmdir()
    assert "Resuming after step 2" in stratype(f"{SMALL} --steps 2 --resume").err
    assert load_concept("toy.safetensors").settings["steps"] == 2


def test_other_files_or_settings_are_named_before_the_weights_load(stratype, interrupt, mini):
    write_lora(mini, "ink.safetensors")
    interrupt("--lora ink.safetensors:0.8")
    for options, cause in (
        ("--lora ink.safetensors:0.5", "its LoRA weight was 0.8, and is now 0.5"),
        ("", "VAE and LoRA files was ink"),
        ("--lora ink.safetensors:0.8 --prediction epsilon", "its prediction type was v_prediction"),
    ):
        run = stratype(f"{SMALL} --steps 4 --resume {options}")
        assert cause in run.code
        assert "Loading" not in run.err
    Path("ink.safetensors").rename("renamed.safetensors")
    assert stratype(f"{SMALL} --steps 4 --resume --lora renamed.safetensors:0.8").code == 0


def test_a_run_moves_between_the_command_and_python(stratype, interrupt, mini):
    interrupt()
    options = {"name": "toy", "like": "thing", "batch_size": 1, "size": 32}
    learn(mini, "photos", steps=3, checkpoint="toy.checkpoint", **options)
    run = stratype(f"{SMALL} --steps 4 --resume")
    assert "Resuming after step 3" in run.err
    assert "Warning" not in run.err
    assert load_concept(*run.files).digest == learn(mini, "photos", steps=4, **options).digest


def test_a_preview_that_runs_out_of_memory_does_not_end_the_run(stratype):
    def refuse_to_draw(latents):
        if len(latents) > 1:  # Guidance doubles a picture's batch.
            raise torch.OutOfMemoryError("CUDA out of memory.")

    with before_each_unet_call(refuse_to_draw):
        run = stratype(f"{LEARN} --size 32 --steps 2 --pass-size 1")
    assert run.files == [Path("toy.safetensors")]
    assert "no preview of step 2" in run.err


def start_in_a_terminal(options, on_hangup):
    """Returns the process and the terminal's other end, once the first preview has been printed."""
    import pty

    terminal, device = pty.openpty()
    process = start(options, stdout=device, stderr=device, preexec_fn=lambda: signal.signal(signal.SIGHUP, on_hangup))
    os.close(device)
    printed = b""
    while b"step-25.png" not in printed:
        try:
            printed += os.read(terminal, 4096)
        except OSError:
            pytest.fail(f"The run ended before its first preview: {printed.decode()}")
    return process, terminal


@posix
@pytest.mark.usefixtures("stratype")
def test_a_closed_terminal_saves_the_latest_step_however_often_it_signals():
    process, terminal = start_in_a_terminal("--steps 100 --size 32 --checkpoint-every 1000", signal.SIG_DFL)
    os.close(terminal)
    while process.poll() is None:
        process.send_signal(signal.SIGHUP)
        time.sleep(0.001)
    assert process.returncode in (129, -signal.SIGHUP)  # Python drops its handlers in the last moment of its exit.
    assert 25 <= TrainingCheckpoint.read(Path("toy.checkpoint")).steps < 100


@posix
@pytest.mark.usefixtures("stratype")
def test_under_nohup_a_run_outlives_its_terminal():
    process, terminal = start_in_a_terminal("--steps 30 --size 32", signal.SIG_IGN)
    os.close(terminal)
    process.send_signal(signal.SIGHUP)
    assert process.wait() == 0
    assert load_concept("toy.safetensors").settings["steps"] == 30


@posix
def test_a_run_outlives_the_reader_of_its_pipe(stratype, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        patch.setattr(sys, "stderr", pipe)
        code = stratype(f"{LEARN} --size 32 --steps 1").code
    assert code == 0
    assert load_concept("toy.safetensors").settings["steps"] == 1
