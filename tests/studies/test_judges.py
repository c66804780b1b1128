import json
import shutil

import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.nn.functional import normalize

from stratype import StratypeError, generate
from stratype.studies.judges import Judge
from tests.architectures import tokenizer

CPU = torch.device("cpu")
SMALL = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
PICTURES = [Image.effect_mandelbrot((300, 240), (-2, -1, 1, 1), 50).convert("RGB"), Image.new("RGB", (64, 64), "red")]


@pytest.fixture
def clip(tmp_path):
    torch.manual_seed(0)
    text = SMALL | {"vocab_size": len(tokenizer()), "eos_token_id": 2, "bos_token_id": 0}
    model = transformers.CLIPModel(transformers.CLIPConfig(text_config=text, vision_config=SMALL, projection_dim=8))
    for part in (model.eval(), tokenizer(), transformers.CLIPImageProcessorPil()):
        part.save_pretrained(tmp_path / "clip")
    return model, tmp_path / "clip"


def test_text_similarity_is_clips_own_cosine(clip):
    model, folder = clip
    judge, texts = Judge(str(folder), "text", CPU), ["a cat", "a photo of a toy on a beach", "toy " * 100]
    tokens = tokenizer()(texts, padding=True, truncation=True, return_tensors="pt")
    with torch.no_grad():
        stock = model(**tokens, **transformers.CLIPImageProcessorPil()(PICTURES, return_tensors="pt"))
        cosines = stock.logits_per_image / model.logit_scale.exp()
    torch.testing.assert_close(judge.pictures(PICTURES) @ judge.texts(texts).T, cosines)
    assert judge.record["name"] == "clip"


def test_a_judge_stored_as_the_first_dino_is_gives_its_class_token(tmp_path):
    """That is: no pooler, weights in a .bin, and a preprocessor under its old name."""
    model = transformers.ViTModel(transformers.ViTConfig(**SMALL), add_pooling_layer=False).eval()
    model.save_pretrained(tmp_path)
    torch.save(load_file(weights := tmp_path / "model.safetensors"), tmp_path / "pytorch_model.bin")
    weights.unlink()
    steps = {"size": 224, "image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
    old = steps | {"feature_extractor_type": "ViTFeatureExtractor"}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(old))
    with torch.no_grad():
        stock = model(**transformers.ViTImageProcessorPil(**steps)(PICTURES, return_tensors="pt")).last_hidden_state
    torch.testing.assert_close(Judge(str(tmp_path), "subject", CPU).pictures(PICTURES), normalize(stock[:, 0]))


def test_a_classifier_scores_a_text_by_the_labels_that_it_names(tmp_path):
    labels = dict(enumerate(["cat", "red", "car"]))
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], id2label=labels)
    model, processor = transformers.ResNetForImageClassification(config).eval(), transformers.ViTImageProcessorPil()
    for part in (model, processor):
        part.save_pretrained(tmp_path)
    judge = Judge(str(tmp_path), "text", CPU)
    with torch.no_grad():
        chances = model(**processor(PICTURES, return_tensors="pt")).logits.sigmoid()
    torch.testing.assert_close(judge.pictures(PICTURES), normalize(chances))
    torch.testing.assert_close(judge.texts(["A Red cat, on a carpet"]), normalize(torch.tensor([[1.0, 1, 0]])))
    with pytest.raises(StratypeError, match="knows no word of 'a dog'"):
        judge.texts(["a dog"])


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_judge_is_never_code(clip, tmp_path):
    _, folder = clip
    (folder / "model.safetensors").unlink()
    torch.save({"weight": Trap(tmp_path / "ran")}, folder / "pytorch_model.bin")
    with pytest.raises(StratypeError, match="cannot be loaded"):
        Judge(str(folder), "text", CPU)
    assert not (tmp_path / "ran").exists()


def test_a_judge_of_the_wrong_kind_or_with_weights_missing_is_refused(clip):
    _, folder = clip
    with pytest.raises(StratypeError, match="vit or dinov2 model"):
        Judge(str(folder), "subject", CPU)
    weights = {
        key: value.clone() for key, value in load_file(folder / "model.safetensors").items() if "text_p" not in key
    }
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(StratypeError, match="has no text_projection"):
        Judge(str(folder), "text", CPU)


def test_minis_text_judge_matches_its_pictures_to_their_prompts(make_harness, mini):
    prompts = ["a red star in space", "a red heart in space", "a blue star in space", "a red star in the snow"]
    judge, pictures = (
        make_harness().judge("text"),
        [picture.image for picture in generate(mini, prompts, seed=0, steps=8)],
    )
    assert (judge.pictures(pictures) @ judge.texts(prompts).T).argmax(1).tolist() == [0, 1, 2, 3]


def test_a_models_own_subject_judge_may_be_a_resnet_and_comes_before_the_protocols(make_harness, hasty, tmp_path):
    folder = shutil.copytree(hasty, tmp_path / "model", symlinks=True)
    model = transformers.ResNetModel(transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1])).eval()
    processor = transformers.ViTImageProcessorPil()
    for part in (model, processor):
        part.save_pretrained(folder / "subject_judge")
    with torch.no_grad():
        stock = model(**processor(PICTURES, return_tensors="pt")).pooler_output.flatten(1)
    torch.testing.assert_close(make_harness(folder).judge("subject").pictures(PICTURES), normalize(stock))
