"""A spec that is made from config files is the one that the real modules give."""

import dataclasses
import inspect

import diffusers
import pytest
import torch

from stratype.backends.selection import backbone_of
from stratype.backends.unet import spec as unet_spec
from stratype.core import devices
from stratype.core.devices import choose_dtype
from stratype.loading.describing import describe
from stratype.loading.pipelines import continuing, load_pipeline
from stratype.loading.settings import LoadConfig
from tests import flux_models
from tests.loading.full_width import save_full_width


def facts(spec):
    values = {field.name: getattr(spec, field.name) for field in dataclasses.fields(spec)}
    del values["identity"], values["added_tokens"]  # Only a loaded model knows these.
    return values | {"layers": vars(spec.layers)}


@pytest.mark.parametrize("name", ["sd15", "sd21", "sdxl", *flux_models.NAMES])
def test_configs_give_the_spec_of_the_pipeline_and_name_its_real_modules(name, saved, flux, request):
    is_flux = name in flux_models.NAMES
    pipe = flux(name) if is_flux else request.getfixturevalue(name)
    spec = describe(LoadConfig(model=saved(name)))
    assert facts(spec) == facts(backbone_of(pipe).spec)

    denoiser = pipe.transformer if is_flux else pipe.unet
    kind = "TransformerBlock" if is_flux else "Transformer2DModel"
    paths = {path for path, module in denoiser.named_modules() if type(module).__name__.endswith(kind)}
    assert {layer.path for layer in spec.layers.blocks} == paths


def test_what_a_config_leaves_out_is_as_in_diffusers():
    parameters = inspect.signature(diffusers.UNet2DConditionModel).parameters
    assert {key: parameters[key].default for key in unet_spec._UNET_DEFAULTS} == unet_spec._UNET_DEFAULTS


@pytest.mark.parametrize(
    ("name", "widths", "device", "is_native", "expected"),
    [
        ("sd15", (768,), "cpu", True, torch.bfloat16),
        ("sd15", (768,), "cpu", False, torch.float32),
        ("sd15", (32,), "cpu", True, torch.float32),
        ("sd15", (768,), "cuda", True, torch.float16),
        ("klein", (4096,), "cpu", True, torch.bfloat16),
        ("dev", (16, 24), "cpu", True, torch.float32),
        ("dev", (768, 4096), "cuda", False, torch.bfloat16),
    ],
)
def test_the_default_precision(name, widths, device, is_native, expected, saved, monkeypatch):
    monkeypatch.setattr(devices, "cpu_has_bfloat16", lambda: is_native)
    spec = dataclasses.replace(describe(LoadConfig(model=saved(name))), widths=widths)
    assert choose_dtype(None, torch.device(device), spec) == expected
    assert choose_dtype("float32", torch.device(device), spec) == torch.float32


def test_a_load_says_why_it_took_bfloat16_and_earlier_work_keeps_float32(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(devices, "cpu_has_bfloat16", lambda: True)
    loading = LoadConfig(model=save_full_width(tmp_path), device="cpu")
    with caplog.at_level("INFO", "stratype"):
        assert load_pipeline(loading).unet.dtype == torch.bfloat16
    assert "in bfloat16, which this CPU has natively" in caplog.text
    assert [continuing(loading, earlier).dtype for earlier in ("float32", None, "bfloat16")] == [
        "float32",
        "float32",
        None,
    ]
    assert continuing(dataclasses.replace(loading, dtype="bfloat16"), "float32").dtype == "bfloat16"
