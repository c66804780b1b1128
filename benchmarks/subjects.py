"""How like its subject each way of learning is on mini, between a floor and a ceiling, and how well it obeys.

    python -m benchmarks.subjects FOLDER [--tuning] [--only NAME...] [--row xti] [--row 'long={"steps": 200}']

A row is one of the names below, or a name with keywords for `stratype.learn` as JSON. With "baseline": "lora" the
vectors stay at a trigger word, and with "baseline": "dreambooth" the keywords go to `train_dreambooth`. Choose settings
with --tuning, on three subjects that are not reported. FOLDER gets sheet.png, the pictures and their cut-outs, and
keeps the floor's and the ceiling's scores for later runs.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from PIL import Image

import stratype
from benchmarks.likeness import RECOLOURINGS, Mini, photograph
from mini.held_out import NEW_PLACES, SUBJECTS, TUNING_SUBJECTS
from mini.world.canvas import SIZE
from stratype.backends.selection import training_backbone_of
from stratype.generation.sheets import Cell, Row, draw_sheet
from stratype.loading.sources import MINI_FOLDER
from stratype.pixels import open_picture
from stratype.studies.cut_outs import cut_out
from stratype.studies.protocol import PROTOCOL_FILE, EvalProtocol
from stratype.training.baselines import train_dreambooth, train_lora
from stratype.training.plan import TrainingPlan
from stratype.training.settings import TrainingConfig

ROWS = {
    "ti": {"method": "ti"},
    "xti": {},
    "tuned": {"tune": True},
    "lora": {"baseline": "lora"},
    "dreambooth": {"baseline": "dreambooth"},
}
MEASURES = ("outline", "dino", "place", "colour", "recoloured_outline")
BOUNDS = ("floor", "ceiling")
_HEADINGS = ("Row", "Outline", "DINOv2", "Gap closed", "Place", "New colour", "Its outline", "CPU s to learn")


def learn_and_score(world, photos, keywords, seed, count):
    """The score, and the CPU seconds that learning took."""
    keywords = dict(keywords)
    baseline = keywords.pop("baseline", None)
    backbone = training_backbone_of(world.pipe)
    parameters = {}
    started = time.process_time()
    if baseline == "lora":
        config = TrainingConfig(**{"tune": True, "seed": seed, **keywords})
        concept = train_lora(backbone, TrainingPlan(photos, photos.name, world.like, config, backbone.spec))
    elif baseline == "dreambooth":
        plan = TrainingPlan(photos, photos.name, world.like, TrainingConfig(seed=seed), backbone.spec)
        protocol = EvalProtocol().updated(MINI_FOLDER / PROTOCOL_FILE)
        model = train_dreambooth(backbone, [plan], **protocol.dreambooth_settings | keywords)
        [concept] = model.triggers
        parameters = model.parameters
    else:
        concept = stratype.learn(world.pipe, photos, name=photos.name, **{"like": world.like, "seed": seed, **keywords})
    seconds = time.process_time() - started
    with backbone.with_denoiser_parameters(parameters):
        return world.score(photos, f"<{concept.name}>", [concept], seed, count), seconds


def measure(world, photos, row, keywords, options):
    """One subject's figures in one row. Its pictures are saved in a strip, above their cut-outs."""
    path = result_path(photos, row, options)
    if row in BOUNDS and path.exists():
        return json.loads(path.read_text())
    seconds = 0
    if row == "floor":
        score = world.floor(photos, options.seed, options.count)
    elif row == "ceiling":
        score = world.ceiling(photos, options.seed, options.count)
    else:
        score, seconds = learn_and_score(world, photos, keywords, options.seed, options.count)

    strip = Image.new("RGB", (SIZE * len(score.pictures), 2 * SIZE))
    for index, subject in enumerate(cut_out(world.segmenter, score.pictures)):
        strip.paste(subject.picture, (SIZE * index, 0))
        strip.paste(subject.on_grey().resize((SIZE, SIZE)), (SIZE * index, SIZE))
    strip.save(path.with_suffix(".png"))
    figures = {name: getattr(score, name) for name in MEASURES} | {"seconds": seconds}
    path.write_text(json.dumps(figures))
    return figures


def result_path(photos, row, options):
    return options.folder / f"{photos.name}-{row}-seed{options.seed}-count{options.count}.json"


def print_row(label, figures, start, ceiling):
    """The gap is that between `start` and the ceiling."""
    closed = [(figures[name] - start[name]) / (ceiling[name] - start[name]) for name in ("outline", "dino")]
    cells = [
        label,
        f"{figures['outline']:.3f}",
        f"{figures['dino']:.3f}",
        f"{closed[0]:.0%}, {closed[1]:.0%}",
        f"{figures['place']:.0%}",
        f"{figures['colour']:.0%}",
        f"{figures['recoloured_outline']:.3f}",
        f"{figures['seconds']:.0f}",
    ]
    print("|", " | ".join(cells), "|", flush=True)


def print_headings(title):
    print(f"\n{title}\n")
    print("|", " | ".join(_HEADINGS), "|")
    print("|---" * len(_HEADINGS) + "|")


def mean_figures(subjects_figures):
    return {name: np.mean([figures[name] for figures in subjects_figures]) for name in subjects_figures[0]}


def save_sheet(subjects, rows, options):
    """Each subject's first picture in every new place and new colour."""
    first_recoloured = len(NEW_PLACES) * options.count
    columns = [*range(len(NEW_PLACES)), *range(first_recoloured, first_recoloured + len(RECOLOURINGS))]
    sheet_rows = []
    for photos in subjects:
        for row in rows:
            strip = open_picture(result_path(photos, row, options).with_suffix(".png"))
            cells = [Cell(strip.crop((SIZE * column, 0, SIZE * (column + 1), SIZE))) for column in columns]
            sheet_rows.append(Row(row, photos.name, cells))
    draw_sheet("New places, then new colours", sheet_rows).save(options.folder / "sheet.png")


def parse_row(argument):
    name, _, keywords = argument.partition("=")
    if name in BOUNDS or not (keywords or name in ROWS):
        raise argparse.ArgumentTypeError(f"Give one of {', '.join(ROWS)}, or a new name and its keywords.")
    return name, json.loads(keywords) if keywords else ROWS[name]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--row", type=parse_row, action="append", help=f"The default is all of {', '.join(ROWS)}.")
    parser.add_argument("--tuning", action="store_true", help="Use the tuning subjects.")
    parser.add_argument("--only", nargs="+", choices=[*SUBJECTS, *TUNING_SUBJECTS], help="Use these subjects.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=2, help="Pictures for each place and each new colour.")
    options = parser.parse_args()
    subjects = photograph(options.only or (TUNING_SUBJECTS if options.tuning else SUBJECTS), options.folder / "photos")
    rows = dict.fromkeys(BOUNDS) | dict(options.row or ROWS)

    world = Mini()
    results = {row: [] for row in rows}
    print_headings("Each subject. The gap runs from the floor to the ceiling.")
    for photos in subjects:
        for row, keywords in rows.items():
            results[row].append(measure(world, photos, row, keywords, options))
            if row != "floor":
                floor = results["floor"][-1]
                ceiling = results["ceiling"][-1]
                print_row(f"{photos.name}: {row}", results[row][-1], floor, ceiling)

    means = {row: mean_figures(figures) for row, figures in results.items()}
    for start in ("floor", "xti"):
        if start in means:
            print_headings(f"The mean of {len(subjects)} subjects. The gap runs from {start} to the ceiling.")
            for row, figures in means.items():
                print_row(row, figures, means[start], means["ceiling"])
    save_sheet(subjects, rows, options)
    print(f"\n{options.folder / 'sheet.png'}")


if __name__ == "__main__":
    main()
