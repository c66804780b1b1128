"""Writes the Flux miniature as a stock diffusers folder, with the defaults that Stratype reads beside it."""

import json
import shutil
from pathlib import Path

import torch

from mini.protocol import PROTOCOL
from mini.vocabulary import WORDS
from stratype.backends.protocols import Pipeline
from stratype.core.profile import PROFILE_FILE
from stratype.studies.protocol import PROTOCOL_FILE

PROFILE = {"steps": 20, "guidance": 4.0, "groups": {"shape": "D00-S00"}, "isolate_regions": True, "words": WORDS}
"""`stratype analyze attributes` found that group for the shipped weights. Run it again for new ones."""


def export_flux(pipe: Pipeline, folder: Path, judge: Path) -> None:
    """Weights are stored in fp16, which is how `pipe` is left."""
    for part in (pipe.vae, pipe.text_encoder, pipe.text_encoder_2, pipe.transformer):
        part.to("cpu", torch.float16, memory_format=torch.contiguous_format)
    pipe.vae.register_to_config(_name_or_path="")  # It would name a folder of the machine that trained it.
    pipe.save_pretrained(folder)
    shutil.copytree(judge, folder / judge.name, dirs_exist_ok=True)
    for name, settings in ((PROFILE_FILE, PROFILE), (PROTOCOL_FILE, PROTOCOL)):
        (folder / name).write_text(json.dumps(settings, indent=2) + "\n", encoding="utf-8")
    card = Path(__file__).with_name("flux_card.md").read_text(encoding="utf-8")
    (folder / "README.md").write_text(
        card.format(guidance=PROFILE["guidance"], words=", ".join(WORDS)), encoding="utf-8"
    )
