"""Which model to load, and how. Imports no torch, so that `--help` answers at once."""

from dataclasses import dataclass
from typing import Literal

from stratype.settings import Settings, setting

DEFAULT_MODEL = "stable-diffusion-v1-5/stable-diffusion-v1-5"
MINI = "mini"

Precision = Literal["float32", "float16", "bfloat16"]
Prediction = Literal["epsilon", "v_prediction"]


@dataclass(frozen=True, kw_only=True)
class Loading(Settings):
    model: str = setting(
        DEFAULT_MODEL, "A Hub name, a diffusers folder, a .safetensors checkpoint, or mini, the built-in miniature."
    )
    device: str | None = setting(None, "Such as cuda, cuda:1, mps or cpu. The default is the best at hand.")
    dtype: Precision | None = setting(None, "The weights' precision. The default is float16, or float32 on a CPU.")
    loras: tuple[str, ...] = setting((), "A LoRA to apply, as FILE or FILE:WEIGHT. Repeat for several.", flag="--lora")
    vae: str | None = setting(None, "A VAE to use instead of the model's: a Hub name, a folder or a .safetensors file.")
    config: str | None = setting(
        None, "For a single-file checkpoint, the diffusers folder or Hub name to take configs and tokenizers from."
    )
    prediction: Prediction | None = setting(None, "What the U-Net predicts, for a checkpoint that does not say.")
