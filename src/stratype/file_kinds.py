"""Tells from a file's keys what it really is, so that one given in the wrong place is named."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from stratype.errors import option


@dataclass(frozen=True)
class FileKind:
    title: str
    pattern: str
    """A regular expression that is found in a key of such a file."""
    keyword: str | None = None
    """The setting that takes such a file, if there is one."""

    def describe(self) -> str:
        """Words to follow "It is", without a full stop."""
        return f"{self.title}. Load it with {option(self.keyword)}" if self.keyword else self.title


TRANSFORMER_LORA = FileKind(
    "a LoRA for Flux, SD 3 or another transformer",
    r"(^(lora_|lycoris_(single_)?)?transformer[._]|(double|single|joint)_blocks).{0,100}(lora|lokr|hada)",
    "loras",
)
UNSUPPORTED_ADAPTERS = (
    FileKind(
        "a LoRA in cloneofsimo's layout, which numbers its layers and names none",
        r"^(unet|text_encoder):\d+:(up|down)$",
    ),
    FileKind("a ControlNet in the form of a LoRA (Control-LoRA or LLLite)", r"^lora_controlnet$|^lllite_"),
    FileKind("a DoRA in kohya's layout", r"dora_scale"),
    FileKind("a LyCORIS adapter (LoHa, LoKr or Tucker)", r"\.(hada|lokr)_|\.lora_mid\."),
    FileKind("an orthogonal adapter (OFT or BOFT)", r"\.b?oft_"),
)
UNSUPPORTED_UNETS = (
    FileKind("the SDXL refiner", r"^conditioner\.embedders\.0\.model\."),
    FileKind("an EDM model, such as Playground 2.5 or CosXL", r"^edm_"),
    FileKind("a video model", r"\.time_stack\."),
    FileKind("an unCLIP model", r"^embedder\.model\.visual\."),
)
LORA = FileKind("a LoRA", r"(^|[._])lora[._]", "loras")
CHECKPOINT = FileKind("a whole checkpoint", r"^(model\.diffusion_model|cond_stage_model)\.|^state_dict$", "model")
OTHER_NETWORK = FileKind("a file with the weights of a network, such as a text encoder", r"\.(weight|bias)$")
CONCEPT = FileKind("a concept", r"^(em[bp]_params|emb2?|clip_[lg]|stratype)$|^bundle_emb\.", "concepts")

KINDS = (
    *UNSUPPORTED_ADAPTERS,
    TRANSFORMER_LORA,
    LORA,
    FileKind("a Chroma model", r"distilled_guidance_layer\."),
    FileKind("a ControlNet for Flux", r"^controlnet_(blocks|x_embedder)\."),
    FileKind("a Flux model, or one that is built like it", r"double_blocks\.0\."),
    FileKind("the transformer of a diffusers folder, which must be named as a whole", r"^single_transformer_blocks\."),
    FileKind("an SD 3 model", r"joint_blocks\.0\.|^context_embedder\."),
    FileKind("a Stable Cascade model", r"clip_txt_mapper\.|effnet_mapper\."),
    *UNSUPPORTED_UNETS,
    CHECKPOINT,
    FileKind("a ControlNet", r"input_hint_block\.|^controlnet_"),
    FileKind("a VAE", r"^decoder\.conv_in\.", "vae"),
    FileKind("one part of a diffusers folder, which must be named as a whole", r"^down_blocks\.0\."),
    OTHER_NETWORK,
    CONCEPT,
)
"""The first kind that matches counts, so the more specific kinds come first."""


def kind_of(keys: Collection[str], among: Sequence[FileKind] = KINDS) -> FileKind | None:
    for kind in among:
        pattern = re.compile(kind.pattern)
        if any(pattern.search(key) for key in keys):
            return kind
    return None
