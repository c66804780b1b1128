"""The models that score pictures: CLIP against words, and DINO against other pictures (P+ section 4.2.2)."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, cast

import torch
import transformers
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from stratype.errors import StratypeError, option
from stratype.loading.sources import Folder, locate
from stratype.loading.weights import load_complete, quiet_libraries

JudgeRole = Literal["text", "subject"]

_CLASS_NAMES = {
    "text": {"clip": "CLIPModel", "resnet": "ResNetForImageClassification"},
    "subject": {"resnet": "ResNetModel", "vit": "ViTModel", "dinov2": "Dinov2Model"},
}
"""For each role, the transformers class of each `model_type` that can fill it."""
_BATCH_SIZE = 32


class Judge:
    """Embeds pictures as unit vectors, so that a dot product is a cosine similarity. A text judge embeds texts too.

    A text judge that is a classifier has a dimension for each label. A picture gives each label a probability, and a
    text names some of the labels.
    """

    @quiet_libraries()
    def __init__(self, name: str, role: JudgeRole, device: torch.device) -> None:
        folder = locate(name, f"{role} judge", f"Name another with {option(f'{role}_judge')}.")
        if not isinstance(folder, Folder):
            raise StratypeError(f"The {role} judge must be a Hub name or a transformers folder, and {name} is a file.")
        config = folder.config("config.json")
        model_type = str(config.get("model_type"))
        class_names = _CLASS_NAMES[role]
        if model_type not in class_names:
            raise StratypeError(f"A {role} judge is a {' or '.join(class_names)} model, and {name} is not.")

        is_clip = model_type == "clip"
        weights = _fetch_files(folder, with_tokenizer=is_clip)
        what = f"The {role} judge {name}"
        try:
            self._tokenizer = transformers.CLIPTokenizer.from_pretrained(folder.path) if is_clip else None
            self._processor = AutoImageProcessor.from_pretrained(folder.path, backend="pil", trust_remote_code=False)
        except Exception as error:  # Each kind of file raises different errors.
            raise StratypeError(f"{what} cannot be loaded: {error}") from error
        model_class = getattr(transformers, class_names[model_type])
        model = load_complete(model_class, folder.path, config, what, may_lack=("pooler.",), dtype=torch.float32)
        self._model = model.to(device)

        with weights.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()[:10]
        name_without_path = Path(name).resolve().name if Path(name).is_dir() else name
        self.record = {"name": name_without_path, "hash": digest}

    @torch.no_grad()
    def pictures(self, pictures: Sequence[Image.Image]) -> Tensor:
        """`[pictures, width]`"""
        features = []
        for start in range(0, len(pictures), _BATCH_SIZE):
            batch = [picture.convert("RGB") for picture in pictures[start : start + _BATCH_SIZE]]
            pixels = self._processor(batch, return_tensors="pt").pixel_values.to(self._model.device)
            features.append(self._image_features(pixels))
        return normalize(torch.cat(features)).cpu()

    @torch.no_grad()
    def texts(self, texts: Sequence[str]) -> Tensor:
        """`[texts, width]`"""
        if not self._tokenizer:
            return torch.stack([self._labels_named(text) for text in texts])
        limit = self._model.config.text_config.max_position_embeddings
        tokens = self._tokenizer(list(texts), padding=True, truncation=True, max_length=limit, return_tensors="pt")
        features = self._model.get_text_features(**tokens.to(self._model.device)).pooler_output
        return normalize(features).cpu()

    def _image_features(self, pixels: Tensor) -> Tensor:
        if isinstance(self._model, transformers.CLIPModel):
            features = self._model.get_image_features(pixels).pooler_output
        elif isinstance(self._model, transformers.ResNetForImageClassification):
            features = self._model(pixels).logits.sigmoid()
        elif isinstance(self._model, transformers.ResNetModel):
            features = self._model(pixels).pooler_output.flatten(1)
        else:  # A ViT's class token.
            features = self._model(pixels).last_hidden_state[:, 0]
        return cast(Tensor, features)

    def _labels_named(self, text: str) -> Tensor:
        is_named = []
        for _, label in sorted(self._model.config.id2label.items()):
            as_whole_word = rf"(?<!\w){re.escape(label)}(?!\w)"
            is_named.append(bool(re.search(as_whole_word, text, re.IGNORECASE)))
        if not any(is_named):
            raise StratypeError(f"The text judge knows no word of {text!r}. Name another with {option('text_judge')}.")
        return normalize(torch.tensor(is_named).float(), dim=0)


def _fetch_files(folder: Folder, *, with_tokenizer: bool) -> Path:
    """Download what a judge needs, and return its weights. Older judges have only a .bin, which is read as tensors."""
    files = folder.files()
    has_only_bin = "pytorch_model.bin" in files and "model.safetensors" not in files
    weights = folder.file("pytorch_model.bin" if has_only_bin else "model.safetensors")
    folder.file("preprocessor_config.json")
    if with_tokenizer:
        tokenizer_files = ["tokenizer.json"] if "tokenizer.json" in files else ["vocab.json", "merges.txt"]
        for file in tokenizer_files:
            folder.file(file)
    return weights
