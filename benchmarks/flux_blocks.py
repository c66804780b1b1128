"""Measures whether the Flux miniature obeys its prompts, and whether its blocks part shape from colour.

    python -m benchmarks.flux_blocks [--count 96] [--shape D00-S03 S04-S07] [--sheet FILE] [--tuning]

Each `--shape` names the blocks that read one prompt, while the rest read another with a different object, colour and
texture. Settings were chosen with `--tuning`, whose prompts and seeds are not those reported.
"""

import argparse
from pathlib import Path
from random import Random

import stratype
from mini.judges import Tagger
from mini.trials import BATCH_SIZE, mixed_trials, plain_trials, share_right, verdicts
from stratype.generation.sheets import Cell, Row, draw_sheet

MODEL = Path(__file__).parents[1] / "mini" / "flux"
SHOWN = 8


def draw(pipe, trials, shape, options):
    prompts = [trial.look or trial.prompt for trial in trials]
    layers = {shape: [trial.prompt for trial in trials]} if shape else None
    seed = 0 if options.tuning else 60_000
    settings = {"seed": seed, "guidance": options.guidance, "batch_size": BATCH_SIZE}
    return [picture.image for picture in stratype.generate(pipe, prompts, layers=layers, **settings)]


def shares(judge, trials, images, *criteria):
    expected = [trial.expected for trial in trials]
    seen = verdicts(judge, images)
    return "   ".join(f"{' and '.join(keys)} {share_right(expected, seen, *keys):.0%}" for keys in criteria)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=96, help="pictures for each line")
    parser.add_argument("--shape", nargs="+", help="measure these splits, in place of plain prompts")
    parser.add_argument("--guidance", type=float)
    parser.add_argument("--sheet", type=Path, help="save the first pictures of each line here")
    parser.add_argument("--tuning", action="store_true")
    options = parser.parse_args()

    pipe = stratype.load_pipeline(MODEL, device="cpu")
    pipe.set_progress_bar_config(disable=True)
    judge = Tagger(MODEL / "text_judge")
    rng = Random("tune Flux" if options.tuning else "measure Flux")
    criteria = [("object",), ("colour",), ("texture",)]
    if options.shape:
        trials = list(mixed_trials(rng, options.count))
        criteria.append(("object", "colour"))
    else:
        trials = list(plain_trials(rng, options.count))
        criteria += [("place",), ("object", "colour", "place")]

    rows = []
    for shape in options.shape or [None]:
        images = draw(pipe, trials, shape, options)
        title = shape or "One prompt"
        print(f"{title:16}{shares(judge, trials, images, *criteria)}", flush=True)
        captions = [f"{trial.prompt}\nlook: {trial.look}" if shape else trial.prompt for trial in trials]
        rows.append(Row(title, "", list(map(Cell, images[:SHOWN], captions))))
    if options.sheet:
        draw_sheet("The Flux miniature", rows).save(options.sheet)


if __name__ == "__main__":
    main()
