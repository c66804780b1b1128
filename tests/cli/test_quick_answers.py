"""Whatever needs no weights is answered without importing torch, which alone takes over a second."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

TEAPOT = Path(__file__).parents[1] / "released/304ecce/teapot.safetensors"

SCRIPT = """
import contextlib, io, json, shlex, sys
from stratype.cli.app import main

for command in sys.argv[1:]:
    sys.argv = ["stratype", *shlex.split(command)]
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())) as out:
        try:
            main()
        except SystemExit as stop:
            out.seek(0)
            answer = str(stop.code or out.read())
    print(json.dumps([answer, sorted({"torch", "diffusers", "transformers"} & sys.modules.keys())]))
"""

ANSWERS = {
    "layers --model mini": "OUT11",
    "layers --model flux.safetensors": "D00",
    "layers --model absent.safetensors": "does not exist",
    "layers --model kohya.safetensors": "is a concept",
    f"inspect {TEAPOT}": "<teapot>",
    "inspect kohya.safetensors": "SD 1",
    "inspect for-flux.safetensors": "an embedding for Flux or SD 3",
    "inspect flux.safetensors": "It is a Flux model",
    "convert kohya.safetensors --to lora --out out --model mini": "word vectors are 768 wide",
    "convert kohya.safetensors --to lora --out out --model flux.safetensors": "learns no concepts on FLUX.1",
    "generate star --model mini --steps 0": "--steps",
    "generate star --model mini --layer IN99=moon": "There is no layer 'IN99'",
    "generate star --model mini --font absent.ttf": "Cannot read the font",
    "generate star --model mini --lora absent.safetensors": "does not exist",
    "generate <kohya> --model mini --concept kohya.safetensors": "word vectors are 768 wide",
    "generate <kohya> --model flux.safetensors --concept kohya.safetensors": "FLUX.1 cannot read <kohya>",
    "generate star --model flux.safetensors --width 520": "multiples of 16",
    "mix --shape star --look moon --model mini --shape-layers IN99": "There is no layer 'IN99'",
    "learn absent --name toy --like toy --model mini": "absent",
    "learn . --name toy --like toy --model black-forest-labs/FLUX.1-dev": "learns no concepts",
    "evaluate subjects --model flux.safetensors": "learns no concepts",
    "evaluate mixing --model flux.safetensors": "learns no concepts",
    "analyze density --model flux.safetensors": "learns no concepts",
}


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    """One process runs all the commands."""
    folder = tmp_path_factory.mktemp("quick")
    vectors = np.ones((1, 768), np.float16)
    save_file({"emb_params": vectors}, folder / "kohya.safetensors")
    save_file({"clip_l": vectors, "t5": np.ones((1, 4096), np.float16)}, folder / "for-flux.safetensors")
    layers = ["img_in", "txt_in", "vector_in.in_layer", "double_blocks.0.img_attn.qkv", "final_layer.linear"]
    layers += ["single_blocks.0.linear1"]
    save_file({f"{layer}.weight": np.ones((4, 4), np.float16) for layer in layers}, folder / "flux.safetensors")
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-c", SCRIPT, *ANSWERS]
    run = subprocess.run(command, cwd=folder, env=offline, capture_output=True, check=True)
    return dict(zip(ANSWERS, map(json.loads, run.stdout.splitlines()), strict=True))


@pytest.mark.parametrize("command", ANSWERS)
def test_it_is_answered_without_the_heavy_libraries(command, answers):
    answer, imported = answers[command]
    assert ANSWERS[command] in answer
    assert imported == []
