"""Each command gives on the GPU what it gives on the CPU. One file, so that one worker process serves them all."""

import json
import os
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import diffusers
import numpy as np
import pytest
import torch
from PIL import Image

from stratype import generate, load_concept, load_pipeline
from stratype import learn as learn_concept
from stratype.loading.sources import MINI_FOLDER
from tests import architectures, flux_models
from tests.gpu.worker import DEVICE, run_command
from tests.loading import originals
from tests.studies.conftest import hasty as hasty

ROOT = Path(__file__).parents[2]
PHOTOS = shlex.quote(str(MINI_FOLDER / "subjects" / "teapot"))
TEAPOT = shlex.quote(str(ROOT / "tests" / "released" / "304ecce" / "teapot.safetensors"))

PICTURE_TOLERANCE = {"float32": 0.5, "float16": 1, "bfloat16": 3}
"""The mean difference of a channel, out of 255. CUDA convolves float32 in TF32, which has the digits of float16."""
LEARNING_TOLERANCE = {"float16": 0.3, "bfloat16": 0.45}
"""The distance between two concepts, as a share of how far the vectors moved in learning."""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Where the commands run. It holds a narrowed SDXL, as a folder and as a single file, and other inputs."""
    folder = tmp_path_factory.mktemp("gpu")
    sdxl = architectures.build("sdxl")
    sdxl.save_pretrained(folder / "sdxl")
    originals.save(originals.checkpoint_tensors(sdxl), folder / "sdxl.safetensors")
    originals.save(originals.kohya_tensors(originals.random_lora(sdxl), sdxl), folder / "lora.safetensors")

    Image.open(MINI_FOLDER / "subjects" / "duck" / "meadow.png").save(folder / "duck.png")
    mask = Image.new("L", (96, 96))
    mask.paste(255, (24, 24, 72, 72))
    mask.save(folder / "mask.png")
    return folder


@pytest.fixture(scope="module")
def stratype(in_worker, folder):
    """Runs a command line, with `--out` a new path, and gives the lines that it printed. A repeat is not run again."""
    printed = {}

    def run(command, suffix=""):
        if command not in printed:
            out = f"out-{len(list(folder.glob('out-*')))}{suffix}"
            printed[command] = in_worker(run_command, f"{command} --out {out}", folder)
        return printed[command]

    return run


@pytest.fixture
def draw(stratype, folder):
    """The pixels of the first picture that a command draws."""

    def run(command, device, dtype="float32"):
        printed = stratype(f"{command} --seed 0 --device {device} --dtype {dtype}")
        return np.asarray(Image.open(folder / printed[0]).convert("RGB"), float)

    return run


def difference(picture, other):
    return np.abs(picture - other).mean()


def assert_draws_as_the_cpu(draw, command, dtype="float16"):
    expected = draw(command, "cpu")
    assert expected.std() > 10  # Two blank pictures would agree too.
    assert difference(draw(command, DEVICE, dtype), expected) < PICTURE_TOLERANCE[dtype]


def assert_has_the_cpus_effect(draw, command, baseline):
    """The GPU's picture is much nearer to the CPU's than the `baseline` command's is, however small the effect."""
    expected = draw(command, "cpu")
    effect = difference(expected, draw(baseline, "cpu"))
    assert difference(draw(command, DEVICE, "float16"), expected) < effect / 2


LAYERED = (
    f"generate 'a (red:1.3) <teapot> in the snow' --concept {TEAPOT}:0.8 --layer 'look@0.3-1=a green cat' "
    "--negative '[striped]' --model mini --steps 4"
)
LAYERED_SDXL = "generate 'a (red:1.3) cat' --lora lora.safetensors:0.5 --steps 2 --layer 'shape=a dog'"


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_layer_prompts_weights_and_a_concept(draw, dtype):
    assert_draws_as_the_cpu(draw, LAYERED, dtype)


def test_regions_and_an_edit(draw):
    regions = "--region 'left+isolated=a red [heart:star:1]' --region 'right:shape=a green tree'"
    assert_draws_as_the_cpu(draw, f"generate 'a blue car' {regions} --model mini --width 192 --steps 4")


def test_sdxl_with_layer_prompts_and_a_lora(draw):
    unlayered = LAYERED_SDXL.partition(" --layer")[0]
    assert_has_the_cpus_effect(draw, f"{LAYERED_SDXL} --model sdxl", f"{unlayered} --model sdxl")
    assert_draws_as_the_cpu(draw, f"{LAYERED_SDXL} --model sdxl")


@pytest.mark.parametrize(
    "command", [LAYERED, f"{LAYERED_SDXL} --model sdxl.safetensors --config sdxl"], ids=["mini", "SDXL's single file"]
)
def test_offloading_changes_no_picture(draw, command):
    offloaded = draw(f"{command} --offload", DEVICE, "float16")
    assert difference(offloaded, draw(command, "cpu")) < PICTURE_TOLERANCE["float16"]


def devices_after_loading_offloaded(folder):
    pipe = load_pipeline(folder / "sdxl.safetensors", config=str(folder / "sdxl"), device=DEVICE, offload=True)
    return {part.device.type for part in (pipe.unet, pipe.vae, pipe.text_encoder, pipe.text_encoder_2)}


def test_an_offloaded_single_file_leaves_nothing_on_the_gpu(in_worker, folder):
    assert in_worker(devices_after_loading_offloaded, folder) == {"cpu"}


@pytest.mark.parametrize("scheduler", ["pndm", "euler-a", "lcm", "dpm++-sde", "dpm++-karras", "unipc"])
def test_samplers_that_keep_state_or_add_noise(draw, scheduler):
    assert_draws_as_the_cpu(draw, f"generate 'a cat' --model sdxl --steps 3 --scheduler {scheduler}")


@pytest.mark.parametrize("model", ["mini", "sdxl"])
@pytest.mark.parametrize("mask", ["", "--mask mask.png"], ids=["img2img", "inpainting"])
def test_redrawing_a_picture(draw, model, mask):
    assert_draws_as_the_cpu(draw, f"generate 'a blue heart' --image duck.png {mask} --model {model} --steps 3")


FLUX_OFFLOADS = {
    "none": lambda pipe, device: pipe.to(device),
    "model": lambda pipe, device: pipe.enable_model_cpu_offload(device=device),
    "sequential": lambda pipe, device: pipe.enable_sequential_cpu_offload(device=device),
    "group": lambda pipe, device: pipe.enable_group_offload(torch.device(device), offload_type="leaf_level"),
}
FLUX_CASES = [
    ("dev", "bfloat16", "none", {"negative_prompt": "red", "true_cfg": 2}),
    ("schnell", "float32", "model", {"text_method": "textit"}),
    ("klein", "bfloat16", "model", {"image": Image.new("RGB", (64, 64), "teal")}),
]
if DEVICE == "cuda":  # These rebuild or rewrite parameters in ways that the second device's tensors do not allow.
    FLUX_CASES += [
        ("klein", "float32", "sequential", {"text_method": "textit"}),
        ("schnell", "float32", "group", {"text_method": "textit"}),
    ]


def draw_with_flux(name, device, dtype, offload, options):
    pipe = flux_models.build(name).to(getattr(torch, dtype))
    FLUX_OFFLOADS[offload](pipe, device)
    routes = {"layers": {"D01-S00": "a blue car"}, "regions": {"left:S00-S01": "a tree"}}
    [picture] = generate(pipe, 'a sign that says "A"', box="0.1,0.1,0.9,0.9", seed=0, steps=3, **routes, **options)
    return np.asarray(picture.image, float)


@pytest.mark.parametrize(("name", "dtype", "offload", "options"), FLUX_CASES)
def test_flux_with_layers_regions_and_lettering(in_worker, name, dtype, offload, options):
    expected = in_worker(draw_with_flux, name, "cpu", "float32", "none", options)
    assert expected.std() > 10
    assert difference(in_worker(draw_with_flux, name, DEVICE, dtype, offload, options), expected) < 3


def test_mixing(draw):
    assert_draws_as_the_cpu(draw, f"mix --shape {TEAPOT} --look 'green cat' --model mini --steps 3")


@pytest.fixture(scope="module")
def controlnet(mini, folder):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = diffusers.ControlNetModel.from_unet(mini.unet, conditioning_embedding_out_channels=(4, 4, 4))
        for parameter in network.parameters():
            if not parameter.any():  # A new ControlNet is made to do nothing.
                torch.nn.init.normal_(parameter, std=0.05)
    network.save_pretrained(folder / "controlnet")
    return "controlnet"


SIGN = "generate 'a red sign that says \"B\" in the snow' --model mini --steps 4"


@pytest.mark.parametrize(
    "method", ["prior", "prior+attention", "textit", "attention", "points", "textit-paper", "edges"]
)
def test_each_lettering_method(draw, controlnet, method):
    command = f"{SIGN} --text-method {method}"
    if method == "edges":
        command += f" --controlnet {controlnet}"
    assert_has_the_cpus_effect(draw, command, f"{SIGN} --no-text")


@pytest.mark.parametrize("method", ["prior", "textit"])
def test_lettering_on_sdxl(draw, method):
    plain = "generate 'a sign' --model sdxl --steps 3 --width 128 --height 128"
    assert_has_the_cpus_effect(draw, f"{plain} --text I --box 0.2,0.1,0.8,0.9 --text-method {method}", plain)


LEARN = f"learn {PHOTOS} --name pot --like cat --for-mixing --steps 3 --batch-size 2 --no-previews"


@pytest.fixture
def learn(stratype, folder):
    """All the vectors of the concept that a command learns."""

    def run(command, device, dtype="float32"):
        [path] = stratype(f"{command} --device {device} --dtype {dtype}", ".safetensors")
        return vectors_in(folder / path)

    return run


def vectors_in(path):
    return torch.cat(load_concept(path).vectors, dim=-1)


def distance(vectors, expected):
    """Every layer starts from the same word, so their spread measures how far they moved."""
    moved = (expected - expected.mean(0)).norm()
    return float((vectors - expected).norm() / moved)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("model", ["mini", "sdxl"])
def test_learning_in_half_precision(learn, model, dtype):
    command = f"{LEARN} --model {model}"
    assert distance(learn(command, DEVICE, dtype), learn(command, "cpu")) < LEARNING_TOLERANCE[dtype]


@pytest.mark.parametrize("model", ["mini", "sdxl"])
def test_tuning_and_drawing_a_tuned_concept_in_half_precision(stratype, folder, draw, model):
    command = f"{LEARN} --tune --size 64 --model {model}"
    [expected] = stratype(f"{command} --device cpu --dtype float32", ".safetensors")
    [learned] = stratype(f"{command} --device {DEVICE} --dtype float16", ".safetensors")
    updates = []
    for path in (expected, learned):
        weights = load_concept(folder / path).weights
        updates.append(torch.cat([up.flatten() for _, up in weights.values()]))
    assert torch.cosine_similarity(*updates, dim=0) > 0.8
    regions = "--region 'left=a <pot>' --width 128 --height 64"
    assert_draws_as_the_cpu(draw, f"generate 'a cat' {regions} --concept {learned} --model {model} --steps 3")


def learn_with_and_without_graphs(tune, waits):
    """A pass that is only as large as the batch leaves no room for a CUDA graph."""
    pipe = architectures.build("sdxl", device=DEVICE, dtype=torch.float16)
    if waits:
        pipe.unet.mid_block.register_forward_hook(lambda _, __, output: output * bool(output.isfinite().all()))
    settings = {"name": "pot", "like": "cat", "steps": 4, "batch_size": 2, "tune": tune}
    concepts = [learn_concept(pipe, MINI_FOLDER / "subjects/teapot", pass_size=size, **settings) for size in (2, 4)]
    torch.randn(1, device=DEVICE)  # A failed recording would have broken the generator.
    return [torch.cat(concept.vectors, dim=-1).numpy() for concept in concepts]


GRAPH_CASES = [(False, False), (True, False), (False, True)] if DEVICE == "cuda" else [(False, False)]


@pytest.mark.parametrize(("tune", "waits"), GRAPH_CASES)
def test_spare_memory_and_its_cuda_graphs_change_nothing_that_is_learned(in_worker, tune, waits):
    without_graphs, with_graphs = map(torch.from_numpy, in_worker(learn_with_and_without_graphs, tune, waits))
    assert distance(with_graphs, without_graphs) < 0.05


def launch_two_workers(command, folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    arguments = [sys.executable, *torchrun.split(), "-m", "tests.gpu.worker", *shlex.split(command)]
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    run = subprocess.run(arguments, cwd=folder, env=environment, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stderr


def test_learning_across_two_workers(learn, folder):
    command = f"{LEARN} --model mini"
    launch_two_workers(f"{command} --device {DEVICE} --dtype float16 --out two.safetensors", folder)
    assert distance(vectors_in(folder / "two.safetensors"), learn(command, "cpu")) < LEARNING_TOLERANCE["float16"]


@pytest.fixture
def study(stratype, folder, hasty):
    """The results of a study of a few pictures, in the device's default precision."""
    protocol = {
        "attention_objects": ["apple", "whale"],
        "attention_appearances": ["red"],
        "subjects_prompts": ["a {} in the snow"],
        "learning_steps": 2,
    }
    (folder / "protocol.json").write_text(json.dumps(protocol))

    def run(command, device):
        printed = stratype(f"{command} --protocol protocol.json --model {shlex.quote(str(hasty))} --device {device}")
        [results] = [line for line in printed if line.endswith("results.json")]
        return json.loads((folder / results).read_text())["results"]

    return run


def test_the_attention_study(study):
    expected = study("analyze attention", "cpu")["layers"]
    measured = study("analyze attention", DEVICE)["layers"]
    assert len(expected) == 16
    for layer, ratio in expected.items():
        assert measured[layer]["mean"] == pytest.approx(ratio["mean"], rel=0.02)


def test_the_subjects_study_learns_draws_and_judges(study):
    command = f"evaluate subjects {PHOTOS} --row xti"
    expected = study(command, "cpu")["rows"]["xti"]
    measured = study(command, DEVICE)["rows"]["xti"]
    for measure in ("text_similarity", "subject_similarity"):
        assert measured[measure]["mean"] == pytest.approx(expected[measure]["mean"], abs=0.03)


def test_a_lora_that_is_fitted_in_half_precision_draws_its_concept(stratype, draw):
    lora, embedding = stratype(f"convert {TEAPOT} --to lora --model mini --device {DEVICE} --dtype float16")
    command = "generate 'a <teapot> on a beach' --model mini --steps 10"
    exported = draw(f"{command} --lora {lora} --concept {embedding}", "cpu")
    assert difference(exported, draw(f"{command} --concept {TEAPOT}", "cpu")) < 6
