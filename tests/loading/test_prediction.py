from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import diffusers
import pytest
import torch

from stratype.backends.unet.backbone import UNetBackbone
from stratype.errors import StratypeError
from stratype.headers import Header
from stratype.loading.pipelines import load_pipeline
from stratype.loading.prediction import with_prediction
from stratype.loading.prediction_metadata import declared_prediction
from stratype.loading.prediction_probe import check_prediction
from tests.loading.originals import checkpoint_tensors, save

V_YAML = '\ufeffmodel:\r\n  params:\r\n    parameterization: "v"  # 768\r\n'
PLAIN_YAML = "model:\n  params:\n    # parameterization: v\n    linear_start: 0.00085\n"


@pytest.mark.parametrize(
    ("keys", "metadata", "yaml", "expected"),
    [
        ([], {}, None, None),
        (["v_pred"], {}, None, "v_prediction"),
        (["ztsnr"], {}, None, "v_prediction"),
        (["v_pred"], {"modelspec.prediction_type": "epsilon"}, PLAIN_YAML, "v_prediction"),
        ([], {"modelspec.prediction_type": "v"}, None, "v_prediction"),
        ([], {"modelspec.prediction_type": "epsilon"}, None, "epsilon"),
        ([], {"modelspec.predict_key": "v"}, None, "v_prediction"),
        ([], {"modelspec.architecture": "stable-diffusion-v2-768-v"}, None, "v_prediction"),
        ([], {}, V_YAML, "v_prediction"),
        ([], {}, PLAIN_YAML, "epsilon"),
    ],
)
def test_each_way_of_declaring_the_prediction_is_read(keys, metadata, yaml, expected, tmp_path):
    if yaml:
        (tmp_path / "v2.1.yaml").write_bytes(yaml.encode())
    assert declared_prediction(tmp_path / "v2.1.safetensors", Header(dict.fromkeys(keys, (0,)), metadata)) == expected


def test_any_other_prediction_is_refused():
    with pytest.raises(StratypeError, match="predicts 'flow'"):
        declared_prediction(Path("absent.safetensors"), Header({}, {"modelspec.prediction_type": "flow"}))


@pytest.mark.parametrize("actual", ["epsilon", "v_prediction"])
@pytest.mark.parametrize("taken", ["epsilon", "v_prediction"])
def test_a_trained_u_net_gives_away_what_it_predicts(actual, taken):
    pipe = load_pipeline("mini", device="cpu")
    trained = UNetBackbone(pipe).noise_level(torch.tensor([999]))
    twin = replace(trained, prediction_type=actual)

    def restate(_unet, inputs, output):
        x0 = trained.x0(inputs[0], output.sample)
        output.sample = twin.target(x0, trained.epsilon(inputs[0], x0))

    pipe.unet.register_forward_hook(restate)
    pipe.scheduler = with_prediction(pipe.scheduler, taken)
    with nullcontext() if taken == actual else pytest.raises(StratypeError, match=f'Pass `prediction="{actual}"`'):
        check_prediction(pipe, "mini")


def test_a_v_prediction_file_that_does_not_say_so_is_caught_by_its_behaviour(mini, sd15, tmp_path):
    mini = diffusers.StableDiffusionPipeline(**mini.components | {"vae": sd15.vae})  # One with SD's four levels.
    mini.save_pretrained(config := tmp_path / "config")
    with_prediction(mini.scheduler, "epsilon").save_pretrained(config / "scheduler")
    path = save(checkpoint_tensors(mini), tmp_path / "unmarked.safetensors")
    with pytest.raises(StratypeError, match='Pass `prediction="v_prediction"`'):
        load_pipeline(path, config=str(config), device="cpu")
    pipe = load_pipeline(path, config=str(config), device="cpu", prediction="v_prediction")
    assert pipe.scheduler.config.prediction_type == "v_prediction"
