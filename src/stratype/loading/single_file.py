"""Reads the header of an SD checkpoint in the original key layout, as A1111, ComfyUI and kohya's scripts use them.

Imports no torch.
"""

import re
from pathlib import Path

from stratype.core.families import SD1, SD2, SDXL, Family
from stratype.core.profile import PROFILE_FILE, Profile
from stratype.errors import StratypeError, option
from stratype.file_kinds import CHECKPOINT, OTHER_NETWORK, UNSUPPORTED_UNETS, kind_of
from stratype.headers import Header
from stratype.loading.default_configs import default_configs
from stratype.loading.folders import ModelFolder, check_input_channels, unsupported
from stratype.loading.prediction_metadata import EPSILON, VELOCITY, declared_prediction

_UNET = "model.diffusion_model."
_VAE = "first_stage_model."
_ENCODERS = {
    "sd1": {"text_encoder": "cond_stage_model.transformer."},
    "sd2": {"text_encoder": "cond_stage_model.model."},
    "sdxl": {
        "text_encoder": "conditioner.embedders.0.transformer.",
        "text_encoder_2": "conditioner.embedders.1.model.",
    },
}


class SingleFile:
    """Made from the file's header alone. `config_folder` replaces the default configs and tokenizers."""

    def __init__(
        self, path: Path, header: Header, family: Family, config_folder: ModelFolder | None, prediction: str | None
    ) -> None:
        self.path = path
        self.header = header
        self.family = family
        self.config_folder = config_folder
        self.prefixes = {"unet": _UNET, "vae": _VAE} | _ENCODERS[family.name]
        self.profile = profile_beside(path)

        self.prediction = prediction or declared_prediction(path, header) or self._default_prediction()
        self.has_zero_terminal_snr = "ztsnr" in header.shapes and self.prediction == VELOCITY
        scheduler_config = config_folder.scheduler_config if config_folder else {}
        self.scheduler_config = scheduler_config | {"prediction_type": self.prediction}
        self.configs = config_folder.configs if config_folder else default_configs(family, self.prediction)
        self._check_configs()

    def _default_prediction(self) -> str:
        """For a checkpoint that does not say. SD 2 comes in both kinds, and the others nearly always predict noise."""
        named_as_velocity = re.search(r"v[-_ ]?pred", self.path.stem, re.IGNORECASE)
        if named_as_velocity or (self.family is SD2 and not self.config_folder):
            raise StratypeError(
                f"{self.path} does not say whether it predicts noise or velocity, and a wrong guess would draw noise. "
                f"Pass {option('prediction', VELOCITY)} (SD 2 at 768 pixels, and v-pred fine-tunes) "
                f"or {option('prediction', EPSILON)}."
            )
        scheduler_config = self.config_folder.scheduler_config if self.config_folder else {}
        return str(scheduler_config.get("prediction_type", EPSILON))

    def _check_configs(self) -> None:
        to_k = self.header.find(rf"^{_UNET}.*attn2\.to_k\.weight")
        width = to_k[-1] if to_k else 0
        expected = self.configs["unet"].get("cross_attention_dim")
        if width != expected:
            raise StratypeError(
                f"{self.path} reads text vectors of width {width}, not {expected}. "
                f"Pass {option('config')} with a diffusers folder of the same architecture."
            )


def unet_family_of(path: Path, header: Header) -> Family:
    """Refuses a file that is not a checkpoint of one of the three families."""
    name = str(path)
    shapes = header.shapes
    conv_in = shapes.get(f"{_UNET}input_blocks.0.0.weight", ())
    proj_in = shapes.get(f"{_UNET}middle_block.1.proj_in.weight", ())
    if len(conv_in) != 4 or not proj_in:
        kind = kind_of(shapes)
        if kind is None or kind in (CHECKPOINT, OTHER_NETWORK):
            raise unsupported(name, "not a checkpoint with a Stable Diffusion U-Net or a Flux transformer")
        raise unsupported(name, kind.describe())
    variant = kind_of(shapes, UNSUPPORTED_UNETS)
    if variant:
        raise unsupported(name, variant.title)
    check_input_channels(name, conv_in[1])
    if f"{_UNET}label_emb.0.0.weight" in shapes:
        return SDXL
    return SD2 if len(proj_in) == 2 else SD1  # SD 2's projection is linear, and SD 1's is a convolution.


def profile_beside(checkpoint: Path) -> Profile:
    path = checkpoint.with_suffix(f".{PROFILE_FILE}")
    return Profile.read(path) if path.is_file() else Profile()
