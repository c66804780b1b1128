import diffusers
import pytest
import torch

from stratype.backends.unet.backbone import UNetBackbone
from stratype.core.families import FAMILIES
from stratype.errors import StratypeError
from stratype.loading import single_file
from stratype.loading.default_configs import default_configs
from stratype.loading.folders import ModelFolder, class_of
from stratype.loading.pipelines import describe, load_pipeline
from stratype.loading.settings import DEFAULT_MODEL, LoadConfig
from stratype.loading.sources import Folder
from stratype.loading.weights import empty_model
from tests.loading.originals import checkpoint_tensors, save
from tests.loading.pictures import assert_same_model, draw

pytestmark = pytest.mark.usefixtures("hub")

NAMES = ["sd15", "sd21", "sdxl"]
MARK = torch.empty(0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "dreams v1.5.safetensors"


@pytest.fixture
def load(path, saved):
    return lambda name, **options: load_pipeline(path, config=str(saved(name)), device="cpu", **options)


def save_outline(path, shapes):
    """A checkpoint of zeros with these keys."""
    return save({key: torch.zeros(shape, dtype=torch.float16) for key, shape in shapes.items()}, path)


def outline(width, linear, inputs=4):
    """The few keys by which a U-Net is told apart."""
    shapes = {
        "input_blocks.0.0.weight": (1, inputs, 3, 3),
        "middle_block.1.proj_in.weight": (1, 1) if linear else (1, 1, 1, 1),
        "middle_block.1.transformer_blocks.0.attn2.to_k.weight": (1, width),
    } | ({"label_emb.0.0.weight": (1, 2816)} if width == 2048 else {})
    return {f"model.diffusion_model.{key}": shape for key, shape in shapes.items()}


@pytest.mark.parametrize("name", NAMES)
def test_a_single_file_draws_the_same_picture_as_its_folder_and_as_stock_diffusers(name, path, load, saved, request):
    original = request.getfixturevalue(name)
    save(checkpoint_tensors(original), path)
    assert_same_model(pipe := load(name), original)
    assert_same_model(pipe, type(original).from_single_file(str(path), config=str(saved(name))))


@pytest.mark.parametrize("name", NAMES)
def test_without_a_config_folder_only_a_tokenizer_is_downloaded(name, path, hub, saved, request, monkeypatch):
    original, narrowed = request.getfixturevalue(name), ModelFolder(Folder(name, saved(name))).configs
    monkeypatch.setattr(single_file, "default_configs", lambda *_: narrowed)
    hub.repositories[DEFAULT_MODEL] = saved("sd15")
    save(checkpoint_tensors(original), path, {"modelspec.prediction_type": "v" if name == "sd21" else "epsilon"})
    assert_same_model(load_pipeline(path, device="cpu"), original)
    assert {file.partition("/")[0] for file in hub.downloads} == {"model_index.json", "tokenizer"}


@pytest.mark.parametrize(
    ("family", "counts"),
    [
        ("sd1", [859_520_964, 83_653_863, 123_060_480]),
        ("sd2", [865_910_724, 83_653_863, 340_387_840]),
        ("sdxl", [2_567_463_684, 83_653_863, 123_060_480, 694_659_840]),
    ],
)
def test_the_built_in_configs_make_models_of_the_released_sizes(family, counts):
    models = [
        empty_model(class_of(part), config) for part, config in default_configs(FAMILIES[family], "epsilon").items()
    ]
    assert [sum(weight.numel() for weight in model.parameters()) for model in models] == counts


@pytest.mark.parametrize(
    ("shapes", "prediction", "facts"),
    [
        (outline(768, linear=False), None, ("sd1", (768,), 512, 16)),
        (outline(1024, linear=True), "epsilon", ("sd2", (1024,), 512, 16)),
        (outline(1024, linear=True), "v_prediction", ("sd2", (1024,), 768, 16)),
        (outline(2048, linear=True), None, ("sdxl", (768, 1280), 1024, 11)),
    ],
)
def test_a_full_size_checkpoint_is_described_from_its_header_with_no_network(shapes, prediction, facts, path, hub):
    found = describe(LoadConfig(model=str(save_outline(path, shapes)), prediction=prediction))
    assert (found.family.name, found.widths, found.size, len(found.layers.blocks)) == facts
    assert not hub.requests


def test_without_the_hub_the_error_names_the_way_to_give_a_tokenizer(path):
    parts = {"first_stage_model.x": (1,), "cond_stage_model.transformer.x": (1,)}
    with pytest.raises(StratypeError, match=r"needs its tokenizer\. Pass `config` with an SD 1"):
        load_pipeline(save_outline(path, outline(768, linear=False) | parts))


def test_half_precision_old_encoder_keys_and_the_litter_of_merges_change_nothing(sd15, path, load):
    tensors = {key.replace("text_model.", ""): tensor.half() for key, tensor in checkpoint_tensors(sd15).items()}
    litter = ["model_ema.decay", "control_model.input_hint_block.0.bias", "lora_te_text_model_encoder.alpha"]
    save(tensors | dict.fromkeys(litter, torch.ones(4)), path)
    pipe = load("sd15")
    assert pipe.unet.dtype == torch.float32
    torch.testing.assert_close(draw(pipe), draw(sd15), atol=0.02, rtol=0)


def test_sdxl_may_hold_its_text_projection_as_a_linear_layer(sdxl, path, load):
    tensors, key = checkpoint_tensors(sdxl), "conditioner.embedders.1.model.text_projection"
    tensors[f"{key}.weight"] = tensors.pop(key).T
    save(tensors, path)
    assert torch.equal(load("sdxl").text_encoder_2.text_projection.weight, sdxl.text_encoder_2.text_projection.weight)


def test_a_profile_beside_the_file_is_used(sd15, path, load):
    save(checkpoint_tensors(sd15), path)
    path.with_name("dreams v1.5.stratype.json").write_text('{"guidance": 2}')
    assert UNetBackbone(load("sd15")).spec.guidance == 2


@pytest.mark.parametrize("name", ["sd15", "sdxl"])
def test_the_marks_of_a_v_prediction_fine_tune_set_the_scheduler(name, path, load, request):
    save(checkpoint_tensors(request.getfixturevalue(name)) | {"v_pred": MARK, "ztsnr": MARK}, path)
    pipe = load(name)
    assert draw(pipe).isfinite().all()
    assert pipe.scheduler.config.prediction_type == "v_prediction"
    assert diffusers.DDIMScheduler.from_config(pipe.scheduler.config).config.prediction_type == "v_prediction"
    assert pipe.scheduler.timesteps[0] == 999
    assert pipe.scheduler.alphas_cumprod[-1] < 1e-7


def test_sd_2_that_does_not_say_what_it_predicts_is_asked_about(path):
    with pytest.raises(StratypeError, match="Pass `prediction"):
        describe(LoadConfig(model=str(save_outline(path, outline(1024, linear=True)))))


@pytest.mark.parametrize(
    "stem", ["noobaiXL_vPred10", "NoobAI-XL-Vpred-v1.0", "fluffy-v-pred", "XLVPRED", "a_v_prediction"]
)
def test_an_unmarked_file_named_for_v_prediction_is_asked_about(stem, tmp_path):
    path = save_outline(tmp_path / f"{stem}.safetensors", outline(768, linear=False))
    with pytest.raises(StratypeError, match="Pass `prediction"):
        describe(LoadConfig(model=str(path)))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"double_blocks.0.img_attn.norm.key_norm.scale": (1,)}, "a Flux model"),
        ({"model.diffusion_model.joint_blocks.0.x_block.attn.qkv.weight": (1,)}, "an SD 3 model"),
        (outline(1280, linear=True) | {"conditioner.embedders.0.model.text_projection": (1,)}, "the SDXL refiner"),
        (outline(2048, linear=True) | {"edm_mean": (1,)}, "an EDM model"),
        (outline(768, linear=False, inputs=9), "an inpainting model"),
        (outline(32, linear=False), "width 32, not 768. Pass `config`"),
        ({"lora_unet_mid_block_attentions_0_proj_in.lora_up.weight": (1,)}, "`loras`"),
        ({"decoder.conv_in.weight": (1,)}, "`vae`"),
        ({"emb_params": (1, 768)}, "`concepts`"),
        ({"control_model.input_hint_block.0.weight": (1,)}, "a ControlNet"),
        ({"anything": (1,)}, "not a checkpoint with a Stable Diffusion U-Net"),
    ],
)
def test_another_kind_of_file_is_refused_by_name(shapes, message, path):
    with pytest.raises(StratypeError, match=message):
        describe(LoadConfig(model=str(save_outline(path, shapes))))


def test_configs_of_another_family_are_refused(sd15, path, load):
    save(checkpoint_tensors(sd15), path)
    with pytest.raises(StratypeError, match="an SD 1 model, and `config` names an SDXL one"):
        load("sdxl")


def test_an_interrupted_download_is_named(sd15, path, load):
    path.write_bytes(save(checkpoint_tensors(sd15), path).read_bytes()[:-100])
    with pytest.raises(StratypeError, match="cut short"):
        load("sd15")


@pytest.mark.parametrize("lost", ["out.2.bias", "input_blocks.3.0.op.bias", "final_layer_norm.bias", "quant_conv.bias"])
def test_a_missing_tensor_is_refused(lost, sd15, path, load):
    save({key: tensor for key, tensor in checkpoint_tensors(sd15).items() if not key.endswith(lost)}, path)
    with pytest.raises(StratypeError, match="incomplete"):
        load("sd15")


def test_a_checkpoint_without_a_vae_takes_one_from_elsewhere(sd15, path, load, saved):
    save({key: tensor for key, tensor in checkpoint_tensors(sd15).items() if "first_stage" not in key}, path)
    with pytest.raises(StratypeError, match=r"holds no vae\. Name one with `vae`"):
        load("sd15")
    assert_same_model(load("sd15", vae=str(saved("sd15"))), sd15)
