"""Commands under `accelerate launch`, on the CPU and over loopback, against the same commands in one process."""

import json
import os
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from stratype import learn, load_concept
from stratype.training.checkpoints import TrainingCheckpoint
from tests.probes import write_photos

LEARN = "learn photos --name toy --like thing --size 32 --device cpu"

# Runs several commands in one launch, and notes how many U-Net rows each process took. The second is short of memory.
SCRIPT = """
import functools, json, os, shlex, sys
import diffusers, torch
from stratype.cli import app
from stratype.distributed import map_across
from stratype.errors import StratypeError

@functools.wraps(diffusers.UNet2DConditionModel.forward)
def counted(unet, sample, *args, stock=diffusers.UNet2DConditionModel.forward, **kwargs):
    if os.environ["RANK"] == "1" and torch.is_grad_enabled() and not unet.is_gradient_checkpointing:
        raise torch.OutOfMemoryError("The second process has room only for gradient checkpointing.")
    print(len(sample), file=rows, flush=True)
    return stock(unet, sample, *args, **kwargs)

def refuse(item):
    if item:
        raise StratypeError(f"from process {os.environ['RANK']}")

def fail_at_step_2(attempt):
    if attempt.step == 2 and os.environ["RANK"] == "1":
        raise StratypeError("The second process gave up.")
    return attempt.batch.timesteps.float().mean()

def print_losses(progress):
    print(json.dumps(progress.losses))

def commands():
    import stratype
    for command in json.loads(sys.argv[1]):
        app.app(shlex.split(command), standalone_mode=False)
        print("|", file=rows)
    try:
        map_across(refuse, [0, 1])
    except StratypeError as error:
        print(error)
    pipe = stratype.load_pipeline("mini", device="cpu")
    learn = functools.partial(stratype.learn, pipe, "photos", name="toy", like="thing", size=32)
    try:
        learn(seed=int(os.environ["RANK"]))
    except StratypeError as error:
        print(error)
    learn(checkpoint="failed.checkpoint", losses=[fail_at_step_2], on_progress=print_losses)

rows = open(f"rows-{os.environ['RANK']}", "w")
diffusers.UNet2DConditionModel.forward = counted
app._run = commands
app.main()
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def launch(port, options, arguments, folder="."):
    options = f"--multi_gpu --num_processes 2 --main_process_ip 127.0.0.1 --main_process_port {port} {options}"
    command = [sys.executable, "-m", "accelerate.commands.launch", *options.split(), *arguments]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "CUDA_VISIBLE_DEVICES": ""}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=folder, text=True, env=os.environ | loopback, **pipes)


def assert_same_picture(path, other):
    assert path.name == other.name
    assert np.abs(np.asarray(Image.open(path), int) - np.asarray(Image.open(other), int)).max() <= 1


def assert_same_concept(path, other):
    torch.testing.assert_close(load_concept(path).vectors, load_concept(other).vectors, atol=2e-4, rtol=0)


def test_two_machines_share_the_work_and_the_errors_and_get_what_one_process_gets(stratype, mini):
    for machine in (Path(), Path("other")):
        machine.mkdir(exist_ok=True)
        write_photos(machine / "photos")
        (machine / "photos" / "1.txt").write_text("a <toy> BREAK white")  # Longer than the others' captions.
    Path("script.py").write_text(SCRIPT)

    options = {"name": "toy", "like": "thing", "size": 32}
    learn(mini, "photos", steps=1, batch_size=3, for_mixing=True, checkpoint="resumed.checkpoint", **options)
    resume = f"{LEARN} --steps 3 --for-mixing --no-previews"
    lone_sample = f"{LEARN} --steps 1 --batch-size 1"
    draw = "generate 'a sign that says 7' --count 3 --steps 4 --scheduler ddim --device cpu"
    commands = [f"{resume} --resume --out resumed.safetensors", f"{lone_sample} --out lone.safetensors", draw, "layers"]
    arguments = [str(Path("script.py").resolve()), json.dumps(commands)]
    port = free_port()
    main = launch(port, "--num_machines 2 --machine_rank 0", arguments)
    other = launch(port, "--num_machines 2 --machine_rank 1", arguments, "other")
    printed, messages = main.communicate(timeout=300)
    other_printed, other_messages = other.communicate(timeout=60)

    assert "Error: The second process gave up." in messages, messages
    assert (main.returncode, other.returncode) == (1, 1)
    assert "goes on with gradient checkpointing" in messages
    assert messages.count("Resuming after step 1") == printed.count("IN01") == 1
    assert other_printed == ""
    assert "Loading" not in other_messages
    assert sorted(path.name for path in Path("other").iterdir()) == ["photos", "rows-1"]
    resumed_rows, lone_rows, drawn_rows, *_ = Path("other/rows-1").read_text().split("|")
    assert resumed_rows.split() == ["2"] + ["1"] * (2 + 2)  # Half a probe, a sample a step, and half a probe.
    assert lone_rows.split() == ["2", "2"]  # The probes alone.
    assert drawn_rows.split().count("2") == 4  # The steps of one guided picture.

    assert_same_concept("resumed.safetensors", *stratype(f"{resume} --batch-size 3 --out one.safetensors").files)
    [alone] = stratype(f"{lone_sample} --no-previews --out alone.safetensors").files
    assert_same_concept("lone.safetensors", alone)
    pictures = [Path(line) for line in printed.splitlines() if line.startswith("outputs")]
    assert len(pictures) == 4  # With the contact sheet.
    seed = json.loads(Image.open(pictures[0]).text["stratype"])["sampling"]["seed"]
    for shared, unshared in zip(pictures[:3], stratype(f"{draw} --seed {seed} --out one").files, strict=False):
        assert_same_picture(shared, unshared)

    *_, caught, refused, _, first_losses, _ = printed.splitlines()
    assert caught == "from process 1"
    assert "Process 1 was given another run than the main process: seed 1 instead of 0." in refused
    assert TrainingCheckpoint.read(Path("failed.checkpoint")).steps == 2
    seen = []
    mean_timestep = [lambda attempt: attempt.batch.timesteps.float().mean()]
    learn(mini, "photos", steps=1, losses=mean_timestep, on_progress=seen.append, **options)
    assert list(json.loads(first_losses).values()) == pytest.approx(list(seen[1].losses.values()), rel=1e-4)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.usefixtures("stratype")
def test_a_launch_that_is_stopped_saves_its_latest_step():
    write_photos(Path("photos"))
    command = f"-m stratype {LEARN} --steps 100 --checkpoint-every 1000"
    process = launch(free_port(), "", shlex.split(command))
    first_line = process.stdout.readline()
    process.send_signal(signal.SIGTERM)
    messages = process.communicate(timeout=25)[1]  # The launcher kills what is left after 30 seconds.
    assert first_line.endswith("step-25.png\n"), messages
    assert 25 <= TrainingCheckpoint.read(Path("toy.checkpoint")).steps < 100
