"""What every study can be told. Imports no torch, so that `--help` answers at once."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from stratype.settings import MAX_SEED, Settings, setting

PAPER_MODEL = "CompVis/stable-diffusion-v1-4"
TEXT_JUDGE = "openai/clip-vit-base-patch32"
SUBJECT_JUDGE = "facebook/dino-vits16"

DEFAULT_ROWS = ("reference", "description", "ti", "ti-10x", "xti", "xti-regularised", "xti-one-photo")
ROWS = (*DEFAULT_ROWS, "ti-one-photo", "xti-tuned", "lora", "dreambooth")
"""The rows of `evaluate subjects`. Those that are not drawn by default take much time or memory."""

DEFAULT_MIXING_ROWS = ("unmixed", "look-alone", "ti-10x", "xti", "xti-regularised")
"""The first two are the shape's concept alone and the look's. Each is a floor for the scores of the other's part."""
MIXING_ROWS = (*DEFAULT_MIXING_ROWS, "xti-tuned", "dreambooth")


@dataclass(frozen=True, kw_only=True)
class EvalConfig(Settings):
    out: Path | None = setting(None, "The folder for results.json and the plots. The default is outputs/STUDY.")
    quick: bool = setting(False, "Cut the protocol to a few pictures and steps, to see that everything runs.")
    preset: Literal["paper"] | None = setting(None, "paper pins the P+ paper's model, protocol, sampler and trainer.")
    protocol: Path | None = setting(None, "A JSON file of word lists, prompts and counts, to replace the model's.")
    seed: int = setting(0, "Seeds the pictures, the learning and any choice of prompts.", low=0, high=MAX_SEED // 2)
    count: int | None = setting(None, "Pictures for each prompt. The default is the protocol's.", low=1, high=1000)
    batch_size: int = setting(8, "Pictures drawn at once. More is faster, and needs more memory.", low=1, high=256)
    text_judge: str | None = setting(
        None, f"A CLIP model, as a Hub name or a folder. The default is the model's own, else {TEXT_JUDGE}."
    )
    subject_judge: str | None = setting(
        None, f"A ViT or DINOv2 model, named likewise. The default is the model's own, else {SUBJECT_JUDGE}."
    )
    cache: Path | None = setting(
        None, "Where finished pictures and concepts are kept and found. Runs may share it. The default is OUT/cache."
    )
    overwrite: bool = setting(False, "Replace the results of another run in --out.")
