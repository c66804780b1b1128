"""The models that score pictures: CLIP against words, and DINO against other pictures (P+ section 4.2.2)."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from stratype.errors import StratypeError
from stratype.loading.sources import Folder, locate
from stratype.loading.weights import quiet_libraries

_KINDS = {
    "text": {"clip": "CLIPModel", "resnet": "ResNetForImageClassification"},
    "subject": {"resnet": "ResNetModel", "vit": "ViTModel", "dinov2": "Dinov2Model"},
}
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")  # Older judges have only the second, read as tensors alone.
_BATCH = 32


class Judge:
    """Gives unit vectors, so a dot product is a cosine similarity. A `text` judge reads words too.

    A text judge that is a classifier has a dimension for each label. A picture gives each a probability, and a text
    names some of them.
    """

    @quiet_libraries()
    def __init__(self, name: str, role: str, device: torch.device) -> None:
        folder = locate(name, f"{role} judge", f"Name another with --{role}-judge.")
        if not isinstance(folder, Folder):
            raise StratypeError(f"The {role} judge must be a Hub name or a transformers folder, and {name} is a file.")
        config, kinds = folder.config("config.json"), _KINDS[role]
        if str(config.get("model_type")) not in kinds:
            raise StratypeError(f"A {role} judge is a {' or '.join(kinds)} model, and {name} is not.")
        kind = getattr(transformers, kinds[config["model_type"]])
        weights = folder.file(next((file for file in _WEIGHTS if file in folder.files()), _WEIGHTS[0]))
        vocabulary = ["tokenizer.json"] if "tokenizer.json" in folder.files() else ["vocab.json", "merges.txt"]
        is_clip = config["model_type"] == "clip"
        for file in ["preprocessor_config.json", *vocabulary * is_clip]:
            folder.file(file)
        try:
            self._tokenizer: Any = transformers.CLIPTokenizer.from_pretrained(folder.path) if is_clip else None
            self._processor = AutoImageProcessor.from_pretrained(folder.path, backend="pil", trust_remote_code=False)
            model, report = kind.from_pretrained(
                folder.path, config=kind.config_class.from_dict(config), dtype=torch.float32, output_loading_info=True
            )
        except Exception as error:  # Each reader of weights has errors of its own.
            raise StratypeError(f"The {role} judge {name} cannot be loaded: {error}") from error
        if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
            raise StratypeError(f"The {role} judge {name} is incomplete: it has no {missing[0]}.")
        self._model = model.to(device)
        with weights.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()[:10]
        self.record = {"name": Path(name).resolve().name if Path(name).is_dir() else name, "hash": digest}

    @torch.no_grad()
    def pictures(self, pictures: Sequence[Image.Image]) -> Tensor:
        vectors = []
        for start in range(0, len(pictures), _BATCH):
            batch = [picture.convert("RGB") for picture in pictures[start : start + _BATCH]]
            pixels = self._processor(batch, return_tensors="pt").pixel_values.to(self._model.device)
            vectors.append(self._see(pixels))
        return normalize(torch.cat(vectors)).cpu()

    @torch.no_grad()
    def texts(self, texts: Sequence[str]) -> Tensor:
        if not self._tokenizer:
            return torch.stack([self._tags(text) for text in texts])
        room = self._model.config.text_config.max_position_embeddings
        tokens = self._tokenizer(list(texts), padding=True, truncation=True, max_length=room, return_tensors="pt")
        return normalize(self._model.get_text_features(**tokens.to(self._model.device)).pooler_output).cpu()

    def _see(self, pixels: Tensor) -> Any:
        match self._model:
            case transformers.CLIPModel():
                return self._model.get_image_features(pixels).pooler_output
            case transformers.ResNetForImageClassification():
                return self._model(pixels).logits.sigmoid()
            case transformers.ResNetModel():
                return self._model(pixels).pooler_output.flatten(1)
        return self._model(pixels).last_hidden_state[:, 0]

    def _tags(self, text: str) -> Tensor:
        labels = [label for _, label in sorted(self._model.config.id2label.items())]
        named = [bool(re.search(rf"(?<!\w){re.escape(label)}(?!\w)", text, re.IGNORECASE)) for label in labels]
        if not any(named):
            raise StratypeError(f"The text judge knows no word of {text!r}. Name another with --text-judge.")
        return normalize(torch.tensor(named).float(), dim=0)
