"""Commands under `accelerate launch`, as two CPU processes on loopback, against the same commands in one process."""

import json
import os
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from stratype import load_concept
from tests.probes import write_photos

# Runs several commands in one launch, and notes how many U-Net rows each process took. The second is short of memory.
SCRIPT = """
import functools, json, os, sys
import diffusers, torch
from stratype.cli.app import app
from stratype.errors import StratypeError
from stratype.crew import Crew, run_launched
from stratype.loading.pipelines import load_pipeline
from stratype.backends.unet.backbone import Model

@functools.wraps(diffusers.UNet2DConditionModel.forward)
def counted(unet, sample, *args, stock=diffusers.UNet2DConditionModel.forward, **kwargs):
    if os.environ["RANK"] == "1" and torch.is_grad_enabled() and not unet.is_gradient_checkpointing:
        raise torch.OutOfMemoryError("The second process has room only for gradient checkpointing.")
    print(len(sample), file=rows, flush=True)
    return stock(unet, sample, *args, **kwargs)

def refuse(_model, share):
    if share:
        raise StratypeError(f"from process {os.environ['RANK']}")

def same(model):
    return model

def commands():
    for command in json.loads(sys.argv[1]):
        app(command, standalone_mode=False)
    model = Model(load_pipeline("mini"))
    try:
        Crew(model, same, model).map(refuse, [0, 1])
    except StratypeError as error:
        print(error)

rows = open(f"rows-{os.environ['RANK']}", "w")
diffusers.UNet2DConditionModel.forward = counted
run_launched(commands)
"""


def launch(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--multi_gpu --num_processes 2 --main_process_ip 127.0.0.1 --main_process_port {port}"
    command = [sys.executable, "-m", "accelerate.commands.launch", *options.split(), *arguments]
    quiet = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "CUDA_VISIBLE_DEVICES": ""}
    run = subprocess.run(command, capture_output=True, text=True, timeout=600, env=os.environ | quiet)
    assert run.returncode == 0, run.stderr
    return run.stdout


def assert_same_pictures(first, second):
    assert [path.name for path in first] == [path.name for path in second]
    for one, other in zip(first, second, strict=True):
        assert np.abs(np.asarray(Image.open(one), int) - np.asarray(Image.open(other), int)).max() <= 1


def test_generate_prints_the_files_of_one_process_once(stratype):
    command = "generate 'a sign that says 7' --count 3 --seed 5 --steps 6 --device cpu --out"
    shared = [Path(line) for line in launch("-m", "stratype", *shlex.split(command), "two").splitlines()]
    assert len(shared) == 4  # With the contact sheet.
    assert_same_pictures(shared[:3], stratype(f"{command} one").files[:3])


def test_each_process_takes_its_share_and_an_error_comes_back_to_the_first(stratype):
    write_photos(Path("photos"))
    Path("script.py").write_text(SCRIPT)
    learn = "learn photos --name toy --like cat --steps 3 --batch-size 3 --for-mixing --no-previews --device cpu --out"
    draw = "generate 'a red star on white' --count 3 --seed 0 --steps 1 --scheduler ddim --device cpu"
    printed = launch("script.py", json.dumps([shlex.split(f"{learn} two.safetensors"), shlex.split(draw)]))

    assert Path("rows-1").read_text().split() == ["1", "1", "1", "2"]  # A sample a step, then one guided picture.
    assert printed.splitlines()[-1] == "from process 1"
    [alone] = stratype(f"{learn} one.safetensors").files
    torch.testing.assert_close(load_concept("two.safetensors").vectors, load_concept(alone).vectors, atol=2e-4, rtol=0)
