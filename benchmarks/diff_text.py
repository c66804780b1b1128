"""Scores the `edges` method on `mini`, with and without each of Diff-Text's two additions to a ControlNet.

    python -m benchmarks.diff_text FOLDER [--rows controlnet diff-text] [--tuning]

The signs and the measures are those of `benchmarks.lettering`. FOLDER gets a contact sheet of each row and set,
and a sheet that is already there is scored without being drawn again.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import stratype
from benchmarks.lettering import BATCH_SIZE, load_sheet, save_sheet, score_line
from benchmarks.lettering_sets import sign_sets
from stratype.backends.protocols import PromptBatch, SamplerOptions
from stratype.backends.selection import backbone_of
from stratype.generation.prompts import read_prompts
from stratype.generation.request import Request
from stratype.lettering.diff_text import PLAIN_CONTROLNET, DiffTextConfig
from stratype.lettering.edges import EdgeControl, edge_maps
from stratype.lettering.layout import Layout
from stratype.loading.components import load_controlnet

ROWS = {
    "controlnet": PLAIN_CONTROLNET,
    "localised": replace(PLAIN_CONTROLNET, attention_end=DiffTextConfig().attention_end),
    "contrastive": DiffTextConfig(attention_end=0),
    "diff-text": DiffTextConfig(),
}


def make_sampler(controlnet):
    pipe = stratype.load_pipeline("mini", device="cpu", dtype="float32")
    pipe.set_progress_bar_config(disable=True)
    backbone = backbone_of(pipe)
    spec = backbone.spec
    network = load_controlnet(controlnet, pipe)
    options = SamplerOptions(
        steps=spec.steps, guidance=spec.guidance, width=spec.size, height=spec.size, controlnet=network
    )
    return backbone.sampler(options), Layout(spec.size, spec.size, None)


def sample(sampler, layout, signs, config):
    """`generate` has no setting for the additions, so this calls its sampler."""
    pictures = []
    for first in range(0, len(signs), BATCH_SIZE):
        batch = signs[first : first + BATCH_SIZE]
        prompts = PromptBatch(read_prompts(Request(prompts=[sign.prompt for sign in batch])), {})
        maps = [edge_maps([sign.text], stratype.Lettering(), layout, sign.seed) for sign in batch]
        samples = sampler.sample(prompts, [sign.seed for sign in batch], [], EdgeControl(maps, config), lambda _: None)
        for drawn, picture_maps in zip(samples, maps, strict=True):
            pictures.append(stratype.Picture(drawn.image, {}, boxes=picture_maps.boxes))
    return pictures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where the contact sheets are kept")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--sets", nargs="+", default=["characters", "words"], help="of benchmarks.lettering's signs")
    parser.add_argument("--count", type=int, help="take only so many pictures of each set")
    parser.add_argument("--controlnet", default="mini", help="another ControlNet, such as a draft")
    parser.add_argument("--tuning", action="store_true", help="use the strings and seeds that settings were tuned on")
    options = parser.parse_args()

    sampler, layout = make_sampler(options.controlnet)
    options.folder.mkdir(parents=True, exist_ok=True)
    for row in options.rows:
        for name in options.sets:
            signs = sign_sets(options.tuning)[name].items[: options.count]
            path = options.folder / f"{'tuning-' if options.tuning else ''}{row}-{name}.png"
            if not path.exists():
                started = time.process_time()
                save_sheet(sample(sampler, layout, signs, ROWS[row]), path)
                print(f"Drew {path} at {(time.process_time() - started) / len(signs):.2f} CPU seconds a picture.")
            print(f"{row:12}{name:12}{score_line(signs, load_sheet(path), [])}", flush=True)


if __name__ == "__main__":
    main()
