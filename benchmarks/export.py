"""How faithful `convert --to lora` is on the built-in model, in stock diffusers: python -m benchmarks.export FOLDER

The concepts, their exports and a sheet of pictures are left in FOLDER. Concepts that are already there are reused.
With --time FAMILY, it times one export on that full-size architecture with random weights instead.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from diffusers import StableDiffusionPipeline

import stratype
from benchmarks.likeness import Mini
from mini.held_out import NEW_PLACES, SUBJECTS, photograph
from stratype.generation.sheets import Cell, Row, draw_sheet
from stratype.loading.sources import MINI_FOLDER
from tests import architectures
from tests.probes import pixels, random_concept, seeded

RECOLOURED = ("a purple {} in a studio", "a photo of a white {} in the desert")
WITHOUT_CONCEPT = (
    "a blue checkered house in the desert",
    "a pink cat in a meadow",
    "a photo of an orange striped fish under the sea",
    "a white rocket in a city",
    "a purple dotted mushroom in a studio",
    "a red thing on a table",
)


def draw(pipe, seeds, **inputs):
    generators = [seeded(seed) for seed in seeds]
    return pipe(**inputs, num_inference_steps=20, guidance_scale=4, generator=generators).images


def draw_with_stratype(pipe, prompts, seeds, concepts=()):
    with stratype.steer(pipe, prompts, concepts=list(concepts)) as inputs:
        return draw(pipe, seeds, **inputs)


def stock_pipeline(name, lora, embedding):
    pipe = StableDiffusionPipeline.from_pretrained(MINI_FOLDER, dtype=torch.float32)
    pipe.set_progress_bar_config(disable=True)
    pipe.load_lora_weights(str(lora))
    pipe.load_textual_inversion(str(embedding), f"<{name}>")
    return pipe


def learned(world, name, folder, tune):
    path = folder / (f"{name}-tuned.safetensors" if tune else f"{name}.safetensors")
    if not path.exists():
        photograph(name, folder / name)
        settings = {"tune": True} if tune else {"steps": 64}
        stratype.learn(world.pipe, folder / name, name=name, like=world.like, out=path, **settings)
    return stratype.load_concept(path)


def difference(pictures, references):
    """The mean and the worst picture's mean absolute difference, of 255."""
    each = [np.abs(pixels(one) - pixels(other)).mean() for one, other in zip(pictures, references, strict=True)]
    return f"{np.mean(each):.1f} ({max(each):.1f})"


def compare(folder, tune):
    world = Mini()
    rows = []
    print("| Subject | The mean vector, from XTI | The export, from XTI | Without the concept, from the base model |")
    print("|---|---|---|---|")
    for number, name in enumerate(SUBJECTS, start=1):
        concept = learned(world, name, folder, tune)
        mean = replace(concept, vectors=concept.vectors[0].mean(0, keepdim=True), layers=(), weights={})
        files = stratype.export_concept(concept, "lora", folder, pipe=world.pipe, overwrite=True)
        stock = stock_pipeline(name, *files)

        prompts = [world.prompt(f"<{name}>", place) for place in NEW_PLACES]
        prompts += [template.format(f"<{name}>") for template in RECOLOURED]
        others = list(WITHOUT_CONCEPT)
        seeds = range(1000 * number, 1000 * number + len(prompts))
        xti = draw_with_stratype(world.pipe, prompts, seeds, [concept])
        averaged = draw_with_stratype(world.pipe, prompts, seeds, [mean])
        exported = draw(stock, seeds, prompt=prompts)
        base = draw(world.pipe, seeds, prompt=others)
        leaked = draw(stock, seeds, prompt=others)

        print(f"| {name} | {difference(averaged, xti)} | {difference(exported, xti)} | {difference(leaked, base)} |")
        rows.append(Row(name, "Stratype", [Cell(picture) for picture in xti + base]))
        rows.append(Row("", "The export", [Cell(picture) for picture in exported + leaked]))
    draw_sheet("Exports", rows).save(folder / "sheet.png")


def time_export(family, folder):
    pipe = architectures.build(family, narrow=False)
    began = time.perf_counter()
    cpu_began = time.process_time()
    lora, _ = stratype.export_concept(random_concept(pipe), "lora", folder, pipe=pipe, overwrite=True)
    cpu_time = time.process_time() - cpu_began
    print(f"{family}: {time.perf_counter() - began:.0f} s, {cpu_time:.0f} CPU s, {lora.stat().st_size / 1e6:.1f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--time", choices=["sd15", "sd21", "sdxl"])
    parser.add_argument("--tune", action="store_true", help="Export tuned concepts.")
    arguments = parser.parse_args()
    if arguments.time:
        time_export(arguments.time, arguments.folder)
    else:
        compare(arguments.folder, arguments.tune)


if __name__ == "__main__":
    main()
