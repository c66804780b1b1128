"""Writes the model as a stock diffusers folder, with the defaults that Stratype reads beside it."""

import json
import logging
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from random import Random

import torch

from mini.held_out import SUBJECTS, photograph
from mini.judges import Tagger
from mini.protocol import PROTOCOL
from mini.trials import Trial, draw, mixed_trials, share_right, verdicts
from mini.vocabulary import WORDS
from stratype.backends.protocols import Pipeline
from stratype.core.profile import PROFILE_FILE, Profile
from stratype.generation.sheets import Cell, Row, draw_sheet
from stratype.studies.protocol import PROTOCOL_FILE

logger = logging.getLogger(__name__)

STEPS = 20
GUIDANCE = 4.0

SPLITS = ("IN08-OUT03", "IN07-OUT06", "IN07-OUT07", "IN07-OUT08", "IN07-OUT09")
"""Candidates for the `shape` group, growing outwards from the P+ paper's choice."""

SHOWCASE = (
    "a red striped cat on the beach", "a rocket in space", "a pink dotted elephant in a meadow",
    "a yellow fish under the sea", "a blue checkered house in the snow", "a green cactus in the desert",
    "a purple outlined butterfly on a table", "a white ghost in the city", "an orange car in a studio",
    "a thing on a table", 'a blue sign that says "A" in a meadow', 'a red sign that says "OPEN" on the beach',
)  # fmt: skip


def export(pipe: Pipeline, folder: Path) -> None:
    """Weights are stored in fp16, which is how `pipe` is left."""
    for part in (pipe.vae, pipe.text_encoder, pipe.unet):
        part.to("cpu", torch.float16, memory_format=torch.contiguous_format)
    pipe.save_pretrained(folder)
    write_profile(folder, groups={})
    (folder / PROTOCOL_FILE).write_text(json.dumps(PROTOCOL, indent=2) + "\n", encoding="utf-8")
    for name in SUBJECTS:
        photograph(name, folder / "subjects" / name)
    card = Path(__file__).with_name("card.md").read_text(encoding="utf-8")
    (folder / "README.md").write_text(card.format(words=", ".join(WORDS)), encoding="utf-8")


def write_profile(folder: Path, groups: Mapping[str, str]) -> None:
    captions = {"subject": ["a {}", "a photo of a {}", "{}"], "style": ["a {} thing", "a photo of a {} thing"]}
    profile = Profile(STEPS, GUIDANCE, groups, learning_rate=0.02, captions=captions, words=WORDS)
    (folder / PROFILE_FILE).write_text(json.dumps(asdict(profile), indent=2) + "\n", encoding="utf-8")


def find_shape_layers(pipe: Pipeline, judge: Tagger, pairs: int) -> str:
    """The split that most often takes the object from one prompt and the colour from the other, as in P+ figure 3."""
    trials = list(mixed_trials(Random("split"), pairs))
    expected = [trial.expected for trial in trials]
    scores = {}
    for split in SPLITS:
        images = draw(pipe, trials, seed=10_000, shape=[split])
        seen = verdicts(judge, images)
        shares = {key: share_right(expected, seen, key) for key in ("object", "colour", "texture")}
        tie_breaker = sum(shares.values())
        scores[split] = (share_right(expected, seen, "object", "colour"), tie_breaker)
        logger.info("shape = %s: %s", split, ", ".join(f"{key} {share:.0%}" for key, share in shares.items()))
    return max(scores, key=scores.__getitem__)


def write_showcase(pipe: Pipeline, path: Path) -> None:
    images = draw(pipe, [Trial(prompt) for prompt in SHOWCASE], seed=0)
    cells = list(map(Cell, images, SHOWCASE))
    rows = [Row("", "", cells[start : start + 6]) for start in range(0, len(cells), 6)]
    draw_sheet("mini", rows).save(path)
