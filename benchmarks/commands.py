"""Times each command and its Python call, on a small input and a large one.

    python -m benchmarks.commands [--model mini|mini/flux|sd15|sdxl] [--only generate mend] [--steps 2]

`sd15` and `sdxl` are the full-size architectures with random weights. A command runs in a fresh process, so its time
includes starting and loading. A call is given the loaded pipeline. Both are in CPU seconds, on one thread.
"""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from PIL import Image, ImageDraw

import stratype
from benchmarks.timing import timed
from stratype.backends.selection import backbone_of
from stratype.loading.sources import MINI_FOLDER
from tests import architectures
from tests.probes import random_concept

TEAPOT = Path(__file__).parents[1] / "tests" / "released" / "304ecce" / "teapot.safetensors"
LONG_PROMPT = "a red striped cat on the beach, " * 40
SIGN = "a blue sign in a meadow"
STUDIES = {"analyze": ("attention", "attributes", "density"), "evaluate": ("subjects", "mixing", "text")}


@dataclass(frozen=True)
class Job:
    title: str
    command: list
    call: Callable | None = None
    needs_model: bool = True


def drawing(title, prompt, flags=(), **keywords):
    """`keywords` say in Python what `flags` say."""
    return Job(
        title, ["generate", prompt, *flags], lambda pipe, **steps: stratype.generate(pipe, prompt, **keywords, **steps)
    )


def concept_files(folder, pipe, count):
    """There are none for a model that reads no concepts."""
    if not backbone_of(pipe).spec.reads_concepts:
        return []
    paths = [folder / f"toy{index}.safetensors" for index in range(count)]
    for index, path in enumerate(paths):
        if not path.exists():
            stratype.save_concept(random_concept(pipe, name=path.stem, seed=index), path)
    return paths


def inspect(concept, _pipe, **_steps):
    stratype.inspect_concept(concept)


def quick_jobs(folder, pipe):
    yield Job("`--help`", ["--help"], needs_model=False)
    yield Job("`layers`", ["layers"])
    for concept in concept_files(folder, pipe, 1):
        yield Job("`inspect`", ["inspect", concept], partial(inspect, concept), needs_model=False)
    yield Job("`generate --dry-run`", ["generate", "a cat", "--dry-run"])


def generate_jobs(folder, pipe):
    yield drawing("`generate`", "a red cat")
    yield drawing("A prompt of 280 words", LONG_PROMPT)
    if concepts := concept_files(folder, pipe, 50):
        mentions = " ".join(f"<{path.stem}>" for path in concepts)
        flags = [f"--concept={path}" for path in concepts]
        yield drawing("50 concepts in a prompt", mentions, flags, concepts=concepts)


def batch_jobs(folder, _pipe):
    prompts = [f"a cat {index}" for index in range(200)]
    (folder / "prompts.txt").write_text("\n".join(prompts), encoding="utf-8")
    command = ["generate", "--prompts", folder / "prompts.txt", "--steps=1"]
    yield Job("200 prompts, one step each", command, lambda pipe, **_: stratype.generate(pipe, prompts, steps=1))


def mix_jobs(_folder, _pipe):
    command = ["mix", "--shape=a boot", "--look=a red heart"]
    yield Job("`mix`", command, partial(stratype.mix, shape="a boot", look="a red heart"))
    yield Job("`mix --sweep`", [*command, "--sweep"], partial(stratype.sweep, shape="a boot", look="a red heart"))
    yield Job("`layers --probe`", ["layers", "--probe", "a boot", "a red heart"])


def lettering_jobs(_folder, _pipe):
    yield drawing("Lettering a word", SIGN, ["--text=OPEN"], text="OPEN")
    yield drawing("The same, with `--verify`", SIGN, ["--text=OPEN", "--verify"], text="OPEN", verify=True)
    yield drawing("The same, by `textit`", SIGN, ["--text=OK", "--text-method=textit"], text="OK", text_method="textit")


def mending_jobs(folder, _pipe):
    for side in (512, 4096):
        image = folder / f"street-{side}.png"
        mask = folder / f"mask-{side}.png"
        Image.open(MINI_FOLDER / "subjects/duck/meadow.png").resize((side, side)).save(image)
        painted = Image.new("L", (side, side))
        ImageDraw.Draw(painted).rectangle((0.4 * side, 0.1 * side, 0.6 * side, 0.18 * side), 255)
        painted.save(mask)
        flags = [f"--image={image}", f"--mask={mask}", "--text=OPEN"]
        yield drawing(f"Mending a picture of {side:,} px", SIGN, flags, image=image, mask=mask, text="OPEN")


def learning_jobs(folder, pipe, count):
    if not backbone_of(pipe).spec.reads_concepts:
        return
    photos = folder / f"photos-{count}"
    photos.mkdir()
    for index in range(count):
        pattern = Image.effect_mandelbrot((400, 300), (-2, -1, 1, 1), 10 + index)
        pattern.resize((4000, 3000), Image.Resampling.NEAREST).convert("RGB").save(photos / f"{index}.jpg")
    command = ["learn", photos, "--name=toy", "--like=thing", "--steps=1", "--no-previews"]

    def call(pipe, **_):
        stratype.learn(pipe, photos, name="toy", like="thing", steps=1)

    yield Job(f"`learn`, one step, from {count} photos of 12 megapixels", command, call)


def convert_jobs(folder, pipe):
    for concept in concept_files(folder, pipe, 1):
        command = ["convert", concept, "--to=kohya", "--out=toy.safetensors"]
        yield Job("`convert --to kohya`", command, needs_model=False)
    if backbone_of(pipe).spec.identity.model.name == "mini":  # Only a learned concept has a LoRA.
        yield Job("`convert --to lora`", ["convert", TEAPOT, "--to=lora", "--out=exported"])


def study_jobs(_folder, _pipe):
    for command, studies in STUDIES.items():
        for study in studies:
            yield Job(f"`{command} {study} --quick`", [command, study, "--quick"])


JOBS = {
    "quick": quick_jobs,
    "generate": generate_jobs,
    "batch": batch_jobs,
    "mix": mix_jobs,
    "lettering": lettering_jobs,
    "mend": mending_jobs,
    "learn": partial(learning_jobs, count=5),
    "photos": partial(learning_jobs, count=200),
    "convert": convert_jobs,
    "studies": study_jobs,
}


def time_command(arguments):
    """Its CPU seconds and peak MiB. GNU time starts it, since a fork of this process would count our memory too."""
    with tempfile.TemporaryDirectory() as scratch:
        command = ["time", "--format=%U %S %M", sys.executable, "-m", "stratype", *map(str, arguments)]
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        run = subprocess.run(command, cwd=scratch, env=environment, capture_output=True, text=True, check=False)
    if run.returncode:
        sys.exit(run.stderr)
    user, system, kibibytes = map(float, run.stderr.splitlines()[-1].split())
    return user + system, kibibytes / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="mini")
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--steps", type=int, help="of each picture, in place of the model's default")
    parser.add_argument("--no-calls", action="store_true", help="time only the commands")
    options = parser.parse_args()
    torch.set_num_threads(1)
    logging.getLogger("stratype").setLevel(logging.ERROR)

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        model = Path(options.model).absolute() if Path(options.model, "model_index.json").exists() else options.model
        if model in ("sd15", "sdxl"):
            architectures.build(model, narrow=False, dtype=torch.float16).save_pretrained(folder / "model")
            model = folder / "model"
        pipe = stratype.load_pipeline(model, device="cpu")
        pipe.set_progress_bar_config(disable=True)
        steps = {"steps": options.steps} if options.steps else {}

        print("| Job | Command, seconds | Its peak, MiB | Python call, seconds |\n|---|---|---|---|")
        for name in options.only:
            for job in JOBS[name](folder, pipe):
                flags = [f"--model={model}", "--device=cpu"] if job.needs_model else []
                if steps and job.command[0] in ("generate", "mix"):
                    flags.append(f"--steps={options.steps}")
                seconds, mebibytes = time_command([*job.command, *flags])
                call = ""
                if job.call and not options.no_calls:
                    call = f"{timed(partial(job.call, pipe, **steps), pipe.device, time.process_time):.2f}"
                print(f"| {job.title} | {seconds:.2f} | {mebibytes:.0f} | {call} |", flush=True)


if __name__ == "__main__":
    main()
