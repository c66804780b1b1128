from pathlib import Path

import pytest
import torch

from stratype.errors import StratypeError
from stratype.model.loading import load_pipeline
from stratype.model.model import Model
from stratype.model.noise import NoiseLevel
from stratype.model.prediction import check_prediction, declared_prediction, with_prediction
from stratype.model.weights import Header
from tests.model.originals import checkpoint_tensors, save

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
def test_a_trained_u_net_gives_away_what_it_predicts(actual, taken, caplog):
    pipe = load_pipeline("mini", device="cpu")
    own = NoiseLevel.at(pipe.scheduler, torch.tensor(999))
    twin = NoiseLevel(own.signal, own.noise, predicts_velocity=actual == "v_prediction")

    def restate(_unet, inputs, output):
        clean = own.clean(inputs[0], output.sample)
        output.sample = twin.target(clean, (inputs[0] - own.signal * clean) / own.noise)

    pipe.unet.register_forward_hook(restate)
    pipe.scheduler = with_prediction(pipe.scheduler, taken)
    check_prediction(Model(pipe), "mini")
    assert (f"pass --prediction {actual}" in caplog.text) == (taken != actual)


def test_loading_a_single_file_checks_its_behaviour(sd15, saved, tmp_path, caplog):
    path = save(checkpoint_tensors(sd15), tmp_path / "untrained.safetensors")
    load_pipeline(path, config=str(saved("sd15")), device="cpu")
    assert "is loaded as epsilon, and does not behave so" in caplog.text
