import functools
import json
import signal

import diffusers
import pytest
import safetensors.torch
import torch

from stratype import StratypeError, learn
from stratype.backends.unet.backbone import UNetBackbone
from stratype.signals import uninterrupted
from stratype.training.checkpoints import TrainingCheckpoint
from stratype.training.loss_digests import digest_of
from stratype.training.weights import changed_parts
from tests import architectures
from tests.probes import seeded, write_photos


@pytest.fixture
def run(tmp_path):
    photos = write_photos(tmp_path / "photos", count=1)
    options = {"name": "toy", "like": "cat", "batch_size": 1, "size": 32, "checkpoint": tmp_path / "run.checkpoint"}
    return lambda pipe, steps=1, **changes: learn(pipe, photos, steps=steps, **options | changes)


def write_lora(pipe, path, size=0.1):
    """A LoRA for one layer of the U-Net."""
    layer = "mid_block.attentions.0.transformer_blocks.0.attn2.to_v"
    rows, columns = pipe.unet.get_submodule(layer).weight.shape
    tensors = {
        f"unet.{layer}.lora_A.weight": size * torch.randn(2, columns, generator=seeded(0)),
        f"unet.{layer}.lora_B.weight": size * torch.randn(rows, 2, generator=seeded(1)),
    }
    safetensors.torch.save_file(tensors, path)
    return path


def samples_with_lora(path, weight, *, fused, dtype=torch.float32):
    pipe = architectures.build("sd15").to(dtype)
    pipe.load_lora_weights(path, adapter_name="ink")
    pipe.set_adapters("ink", weight)
    if fused:
        pipe.fuse_lora()
        pipe.unload_lora_weights()
    return UNetBackbone(pipe).sample_weights()


def test_another_model_of_the_same_width_is_refused(sd15, run):
    run(sd15)
    with pytest.raises(StratypeError, match="other values in the U-Net, the VAE, the text encoder"):
        run(architectures.build("sd15", seed=1))


@pytest.mark.parametrize(
    ("schedule", "cause"),
    [
        ({"prediction_type": "v_prediction"}, "prediction type was epsilon"),
        ({"rescale_betas_zero_snr": True}, "noise schedule"),
        ({"beta_end": 0.0121}, "noise schedule"),
    ],
)
def test_another_noise_schedule_is_refused_and_another_sampler_is_not(run, schedule, cause):
    pipe = architectures.build("sd15")
    run(pipe)
    pipe.scheduler = diffusers.EulerDiscreteScheduler.from_config(pipe.scheduler.config)
    assert run(pipe, steps=2).settings["steps"] == 2
    pipe.scheduler = diffusers.EulerDiscreteScheduler.from_config(pipe.scheduler.config, **schedule)
    with pytest.raises(StratypeError, match=cause):
        run(pipe)


def test_a_lora_counts_by_its_effect_whether_attached_or_fused(sd15, tmp_path):
    lora = write_lora(sd15, tmp_path / "ink.safetensors")
    attached = samples_with_lora(lora, 0.8, fused=False)
    assert changed_parts(attached, UNetBackbone(sd15).sample_weights()) == ["U-Net"]
    assert changed_parts(attached, samples_with_lora(lora, 0.79, fused=True)) == ["U-Net"]
    assert changed_parts(attached, samples_with_lora(lora, 0.8, fused=True)) == []
    for fused in (False, True):
        assert changed_parts(attached, samples_with_lora(lora, 0.8, fused=fused, dtype=torch.bfloat16)) == []


def test_an_attached_lora_too_faint_to_move_a_half_precision_weight_still_counts(sd15, tmp_path):
    lora = write_lora(sd15, tmp_path / "ink.safetensors", size=0.005)
    strong, weak = (samples_with_lora(lora, weight, fused=False, dtype=torch.bfloat16) for weight in (0.8, 0.7))
    assert changed_parts(strong, weak) == ["attached LoRAs"]


@pytest.mark.parametrize("family", ["sd15", "sdxl"])
def test_precision_layout_and_added_tokens_do_not_change_a_model(family):
    pipe = architectures.build(family)
    seen = [UNetBackbone(pipe).sample_weights()]
    pipe.unet.to(memory_format=torch.channels_last)
    pipe.fuse_qkv_projections()
    pipe.tokenizer.add_tokens("<duck>")
    pipe.text_encoder.resize_token_embeddings(len(pipe.tokenizer), mean_resizing=False)
    for dtype in (torch.float16, torch.bfloat16, torch.float32):
        samples = UNetBackbone(pipe.to(dtype)).sample_weights()
        for earlier in seen:
            assert changed_parts(earlier, samples) == changed_parts(samples, earlier) == []
        seen.append(samples)


def test_a_run_keeps_its_recorded_learning_rate_unless_another_is_asked_for(sd15, run):
    unbroken = run(sd15, steps=2, learning_rate=0.03, checkpoint=None)
    run(sd15, learning_rate=0.03)
    assert run(sd15, steps=2).digest == unbroken.digest
    with pytest.raises(StratypeError, match="learning rate"):
        run(sd15, steps=3, learning_rate=0.005)


def test_another_precision_resumes_and_says_so(sd15, run, caplog):
    run(architectures.build("sd15").to(torch.float16))
    assert run(sd15, steps=2).settings["steps"] == 2
    assert "was in float16 and goes on in float32" in caplog.text


def pull(attempt, weight=0.1):
    return weight * attempt.vectors[0].square().mean()


def pull_with(weight):
    calls = 0

    def term(attempt):
        nonlocal calls
        calls += 1
        return pull(attempt, weight)

    return term


class Pull(torch.nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.weight = weight
        self.calls = 0

    def forward(self, attempt):
        self.calls += 1
        return pull(attempt, self.weight)


@pytest.mark.parametrize("make", [pull_with, Pull, lambda weight: functools.partial(pull, weight=weight)])
def test_other_losses_are_refused_and_a_losss_running_state_is_not(sd15, run, make):
    term = make(0.1)
    run(sd15, losses=[term])
    with pytest.raises(StratypeError, match=r"list of losses was (?i:pull).*, and is now none"):
        run(sd15)
    with pytest.raises(StratypeError, match="losses' code and numbers"):
        run(sd15, losses=[make(0.2)])
    assert run(sd15, steps=2, losses=[term]).settings["steps"] == 2


def test_losses_of_one_name_are_told_apart_by_their_code():
    terms = [
        lambda attempt: 0.1 * attempt.target.mean(),
        lambda attempt: 0.2 * attempt.target.mean(),
        lambda attempt: 0.1 + attempt.target.mean(),
        lambda attempt: 0.1 * attempt.target.sum(),
        lambda attempt: 0.1 * attempt.target.mean(),
    ]
    digests = [digest_of([term]) for term in terms]
    assert len(set(digests)) == 4
    assert digests[0] == digests[-1]


def test_a_version_1_checkpoint_from_python_resumes_and_names_what_it_cannot_check(sd15, sd21, run, tmp_path, caplog):
    run(sd15)
    path = tmp_path / "run.checkpoint"
    saved = TrainingCheckpoint.read(path)
    record = {key: saved.identity.facts[key] for key in ("seed", "like", "set_of_photos_and_captions")}
    metadata = {"stratype.checkpoint": "1", "run": json.dumps(record | {"model": "SD 1 (32,)"})}
    safetensors.torch.save_file(dict(saved.state), path, metadata)

    with pytest.raises(StratypeError, match=r"architecture was SD 1 \(32,\)"):
        run(sd21)
    assert run(sd15, steps=2).digest == run(sd15, steps=2, checkpoint=None).digest
    [warning] = [message for message in caplog.messages if "on trust" in message]
    assert "the model's weights" in warning
    assert "added losses" in warning


def test_a_signal_waits_until_a_save_is_over():
    events = []
    previous = signal.signal(signal.SIGTERM, lambda *_: events.append("stopped"))
    try:
        with uninterrupted():
            signal.raise_signal(signal.SIGTERM)
            events.append("saved")
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert events == ["saved", "stopped"]
