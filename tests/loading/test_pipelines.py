import json
import logging
import shutil
import subprocess
import sys

import diffusers
import pytest
import torch
import torch._inductor.config
import transformers
from safetensors.torch import load_file

from stratype import generate, learn
from stratype.backends.unet.backbone import UNetBackbone
from stratype.errors import StratypeError
from stratype.loading.pipelines import describe, load_pipeline
from stratype.loading.settings import LoadConfig
from tests.loading.originals import save
from tests.loading.pictures import assert_same_model, draw, edit_json
from tests.probes import write_photos

pytestmark = pytest.mark.usefixtures("hub")

FAMILIES = ["sd15", "sd21", "sdxl"]
UNET = "unet/diffusion_pytorch_model.safetensors"


def load(model, **options):
    return load_pipeline(model, device="cpu", **options)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_folder_draws_what_stock_diffusers_draws_from_it(name, saved):
    pipe, stock = load(saved(name)), diffusers.DiffusionPipeline.from_pretrained(saved(name))
    assert type(pipe) is type(stock)
    assert type(pipe.scheduler) is type(stock.scheduler)
    assert torch.equal(draw(pipe), draw(stock))
    models = [part for part in pipe.components.values() if isinstance(part, torch.nn.Module)]
    assert not any(weight.requires_grad or model.training for model in models for weight in model.parameters())


@pytest.mark.parametrize("name", FAMILIES)
def test_a_folder_without_weights_is_described_as_the_loaded_model_is(name, saved, tmp_path, request):
    bare = shutil.copytree(saved(name), tmp_path / "bare", ignore=shutil.ignore_patterns("*.safetensors"))
    spec, model = describe(LoadConfig(model=str(bare))), UNetBackbone(request.getfixturevalue(name))
    for fact in ("family", "widths", "size", "vae_scale_factor", "profile"):
        assert getattr(spec, fact) == getattr(model.spec, fact)
    assert (spec.layers.blocks, spec.layers.groups) == (model.spec.layers.blocks, model.spec.layers.groups)
    with pytest.raises(StratypeError, match="no safetensors weights for its unet"):
        load(bare)


@pytest.mark.parametrize("name", ["sd15", "sdxl"])
def test_an_offloaded_model_draws_the_same_and_is_refused_for_learning(name, saved, tmp_path):
    pipes = load(saved(name)), load(saved(name), offload=True)
    plain, offloaded = (generate(pipe, "a cat", layers={"look": "a dog"}, steps=2, seed=0)[0] for pipe in pipes)
    assert offloaded.image == plain.image
    with pytest.raises(StratypeError, match="Leave out `offload`"):
        learn(pipes[1], write_photos(tmp_path / "photos"), name="toy", like="cat")


def test_compiled_blocks_learn_and_draw_the_same(saved, tmp_path):
    """The blocks are traced as for a GPU. Only the generation of kernels, which takes minutes, is left out."""
    photos, results, graphs = write_photos(tmp_path / "photos"), [], []
    with torch.compiler.set_stance(force_backend=lambda graph, _: graphs.append(graph) or graph):
        for pipe in (load(saved("sd15")), load(saved("sd15"), compile=True)):
            graphs.clear()  # Loading compiles something small, to try the compiler.
            concept = learn(pipe, photos, name="toy", like="cat", steps=1)
            results.append((concept.digest, generate(pipe, "<toy>", concepts=[concept], steps=1, seed=0)[0].image))
    assert graphs
    assert results[0] == results[1]


def test_compiling_with_no_compiler_is_refused_before_the_weights_are_read(folder, tmp_path):
    (folder / UNET).write_bytes(b"")
    torch.compiler.reset()
    no_compiler = torch._inductor.config.patch({"cpp.cxx": (str(tmp_path / "absent-compiler"),)})
    with no_compiler, pytest.raises(StratypeError, match=r"No working C\+\+ compiler.*leave out `compile`") as caught:
        load(folder, compile=True)
    assert "\n" not in str(caught.value)


def test_mini_comes_with_its_profile(mini):
    assert UNetBackbone(mini).spec.profile == describe(LoadConfig(model="mini")).profile
    assert UNetBackbone(mini).spec.profile.steps


def test_a_load_says_which_device_and_precision_it_took(folder, caplog):
    with caplog.at_level(logging.INFO, "stratype"):
        assert load(folder).unet.dtype == torch.float32
        pipe = load_pipeline(LoadConfig(model=str(folder), device="CPU"), dtype="bfloat16")
    assert {part.dtype for part in (pipe.unet, pipe.vae, pipe.text_encoder)} == {torch.bfloat16}
    assert caplog.messages == [f"Loading {folder} (SD 1) on cpu in {dtype}." for dtype in ("float32", "bfloat16")]


def test_loading_prints_nothing_and_leaves_the_libraries_as_loud_as_they_were():
    script = """
import logging, diffusers, transformers
from stratype.loading.pipelines import load_pipeline
def state():
    return [(log.get_verbosity(), log.is_progress_bar_enabled()) for log in (diffusers.logging, transformers.logging)]
before = state()
load_pipeline("mini", device="cpu")
assert state() == before
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert (run.returncode, run.stdout, run.stderr) == (0, "", "")


@pytest.mark.parametrize("device", ["gpu", "cuda:99", "meta", "xla", "cpu:x"])
def test_a_device_that_cannot_work_is_refused(device):
    with pytest.raises(StratypeError, match=f"cannot use the device '{device}'"):
        load_pipeline("mini", device=device)


def test_a_safety_checker_that_is_listed_and_gone_is_not_dropped_in_silence(folder):
    edit_json(folder / "model_index.json", safety_checker=["stable_diffusion", "StableDiffusionSafetyChecker"])
    with pytest.raises(StratypeError, match="take that entry out"):
        load(folder)


def test_the_safety_checker_of_a_model_is_kept_and_runs(folder):
    small = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.CLIPConfig(text_config=small, vision_config=small, projection_dim=8)
    checker = diffusers.pipelines.stable_diffusion.StableDiffusionSafetyChecker(config)
    checker.concept_embeds_weights.fill_(-2)  # Every picture passes this threshold.
    checker.save_pretrained(folder / "safety_checker")
    (folder / "feature_extractor").mkdir()
    legacy = {"feature_extractor_type": "CLIPFeatureExtractor", "size": 224, "crop_size": 224}
    (folder / "feature_extractor/preprocessor_config.json").write_text(json.dumps(legacy))
    edit_json(folder / "model_index.json", safety_checker=["stable_diffusion", "StableDiffusionSafetyChecker"])
    result = load(folder)("a cat", num_inference_steps=2, output_type="np")
    assert result.nsfw_content_detected == [True]
    assert not result.images.any()


@pytest.mark.parametrize(
    "options", [{"variant": "fp16"}, {"max_shard_size": "1MB"}, {"variant": "fp16", "max_shard_size": "1MB"}]
)
def test_variants_and_shards_load(options, sd15, tmp_path):
    sd15.save_pretrained(tmp_path / "model", **options)
    assert_same_model(load(tmp_path / "model"), sd15)


def test_a_wrong_prediction_type_in_a_folder_can_be_overruled(folder):
    assert load(folder, prediction="v_prediction").scheduler.config.prediction_type == "v_prediction"


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("model_index.json", {"_class_name": "Flux2Pipeline"}, "is a Flux2 model"),
        ("model_index.json", {"_class_name": "StableDiffusion3Pipeline"}, "is a StableDiffusion3 model"),
        ("model_index.json", {"_class_name": ["pipeline", "Mine"]}, "custom pipeline"),
        ("model_index.json", {"text_encoder": [None, None], "text_encoder_2": ["transformers", "X"]}, "SDXL refiner"),
        ("model_index.json", {"unet": ["my_unet", "UNet2DConditionModel"]}, "only the stock UNet2DConditionModel"),
        ("model_index.json", {"scheduler": ["my_scheduler", "DDIMScheduler"]}, "not one of diffusers'"),
        ("model_index.json", {"scheduler": ["diffusers", "EDMEulerScheduler"]}, "another noise process"),
        ("scheduler/scheduler_config.json", {"beta_schedule": "wavy"}, "scheduler"),
        ("unet/config.json", {"in_channels": 9}, "an inpainting model"),
        ("unet/config.json", {"mid_block_type": None}, "pruned model"),
        ("unet/config.json", {"block_out_channels": [16]}, "no model that diffusers can build"),
    ],
)
def test_another_architecture_is_refused_by_name_from_its_configs(file, changes, message, folder):
    edit_json(folder / file, **changes)
    with pytest.raises(StratypeError, match=message):
        describe(LoadConfig(model=str(folder)))


def test_code_that_a_folder_names_is_never_run(folder, sd15, tmp_path, hub):
    (folder / "tokenizer/mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit_json(folder / "model_index.json", tokenizer=["mine", "Tokenizer"])
    edit_json(folder / "tokenizer/tokenizer_config.json", auto_map={"AutoTokenizer": ["mine.Tokenizer", None]})
    edit_json(folder / "text_encoder/config.json", attn_implementation="someone/kernel")
    assert_same_model(load(folder), sd15)
    assert not (tmp_path / "ran").exists()
    assert not hub.requests


def test_pickled_weights_are_refused_with_the_reason(folder):
    (folder / UNET).rename((folder / UNET).with_suffix(".bin"))
    with pytest.raises(StratypeError, match="only pickles, which can run code"):
        load(folder)


@pytest.mark.parametrize("file", [UNET, "text_encoder/model.safetensors"])
def test_a_missing_tensor_is_named_and_not_made_up(file, folder):
    tensors = {key: tensor.clone() for key, tensor in load_file(folder / file).items()}
    key, _ = tensors.popitem()
    save(tensors, folder / file, {"format": "pt"})
    with pytest.raises(StratypeError, match=f"incomplete: it has no {key}"):
        load(folder)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        (UNET, b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (UNET, b"", "cut short"),
        (UNET, b"<!DOCTYPE html><html>Log in</html>", "not in the safetensors format"),
        ("unet/config.json", b"{", "Cannot read unet/config.json"),
        ("model_index.json", b"[]", "not a JSON object"),
        ("model_index.json", None, "has no model_index.json"),
        ("tokenizer/tokenizer.json", None, "no vocabulary"),
        ("tokenizer/tokenizer.json", b"{}", "tokenizer of .* cannot be read"),
        ("stratype.json", b'{"groups": {"shape": "IN03"}}', "profile.*no layer 'IN03'"),
    ],
)
def test_a_damaged_file_is_named(file, content, message, folder):
    (folder / file).unlink() if content is None else (folder / file).write_bytes(content)
    with pytest.raises(StratypeError, match=message):
        load(folder)


def test_configs_are_only_for_single_files(folder):
    with pytest.raises(StratypeError, match="`config` is for single-file"):
        load(folder, config=str(folder))
