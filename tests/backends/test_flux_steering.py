"""`steer` round a Flux pipeline as people really set one up."""

import copy
import threading

import accelerate
import diffusers
import pytest
import torch
from peft import LoraConfig
from torch import nn
from torch.testing import assert_close

from stratype import steer
from stratype.core.step import StepHook
from stratype.errors import StratypeError
from tests.backends.flux_runs import Recorder, draw, draw_stock, first_step, latents_of
from tests.flux_models import TEXT_TOKENS, build, shared

BOTH = pytest.mark.parametrize("name", ["dev", "klein-base"])
CPU = torch.device("cpu")


def steered(pipe, **arguments):
    """Two streams, and a gradient through both at each step."""

    def descend(step):
        with torch.enable_grad():
            latents = step.latents.clone().requires_grad_()
            [maps] = step.attention("S01", "self", latents).values()
            [gradient] = torch.autograd.grad(maps[..., 0].log().sum(), latents)
        return step.latents - gradient

    with steer(pipe, "a red cat", layers={"D01-S00": "a blue car"}, on_step=descend) as inputs:
        return latents_of(pipe, **inputs, **arguments)


@pytest.fixture(scope="module")
def expected():
    return {name: steered(shared(name)) for name in ("dev", "klein-base")}


def offload_in_groups(pipe):
    pipe.transformer.enable_group_offload(CPU, CPU, "block_level", num_blocks_per_group=2)


def compile_in_a_wrapper(pipe):
    pipe.transformer = torch.compile(pipe.transformer, backend="eager", fullgraph=True)


SET_UPS = {
    "model offload": lambda pipe: pipe.enable_model_cpu_offload(device="cpu"),
    "sequential offload": lambda pipe: accelerate.cpu_offload(pipe.transformer, CPU),
    "group offload": offload_in_groups,
    "fused projections": lambda pipe: pipe.transformer.fuse_qkv_projections(),
    "gradient checkpointing": lambda pipe: pipe.transformer.enable_gradient_checkpointing(),
}
COMPILERS = {
    "in a wrapper": compile_in_a_wrapper,
    "in place": lambda pipe: pipe.transformer.compile(backend="eager", fullgraph=True),
    "by block": lambda pipe: pipe.transformer.compile_repeated_blocks(backend="eager", fullgraph=True),
}


@BOTH
@pytest.mark.parametrize("set_up", SET_UPS)
def test_the_way_that_a_model_is_set_up_changes_nothing(expected, name, set_up):
    pipe = build(name)
    SET_UPS[set_up](pipe)
    for _ in range(2):  # Offloading sets its hooks anew after each run.
        assert_close(steered(pipe), expected[name], atol=1e-4, rtol=0)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_model_that_was_compiled_and_run_before_is_steered(expected, compiler):
    pipe = build("dev")
    COMPILERS[compiler](pipe)
    plain = draw_stock(pipe, "a blue car")
    assert_close(steered(pipe), expected["dev"], atol=1e-4, rtol=0)
    with steer(pipe, "a red cat", layers={"all": "a blue car"}) as inputs:
        assert draw_stock(pipe, **inputs) == plain


class Int8Linear(nn.Module):
    """As bitsandbytes' and GGUF's layers do, it keeps whole numbers in a shape of its own and unpacks them to run."""

    def __init__(self, linear):
        super().__init__()
        self.shape = linear.weight.shape
        self.scale = float(linear.weight.abs().max()) / 127
        self.weight = nn.Parameter((linear.weight / self.scale).round().to(torch.int8).flatten(), requires_grad=False)
        self.bias = linear.bias

    def unpacked(self):
        return self.weight.view(self.shape) * self.scale

    def forward(self, states):
        return nn.functional.linear(states, self.unpacked(), self.bias)


@BOTH
def test_quantised_layers_act_as_their_values_would(name):
    quantised = build(name)
    rounded = build(name)
    for path, module in rounded.transformer.named_modules():
        if isinstance(module, nn.Linear):
            layer = Int8Linear(module)
            module.weight.copy_(layer.unpacked())
            quantised.transformer.set_submodule(path, layer)
    assert_close(steered(quantised), steered(rounded))


def test_weights_that_are_stored_in_fp8_act_as_their_values_would():
    stored = build("dev")
    stored.transformer.enable_layerwise_casting(torch.float8_e4m3fn, compute_dtype=torch.float32)
    rounded = build("dev")
    rounded.transformer.load_state_dict(stored.transformer.state_dict())
    assert_close(steered(stored), steered(rounded))


@pytest.mark.parametrize("scale", [1, 0.5])
def test_a_lora_acts_in_every_stream_at_the_calls_scale(expected, scale):
    pipe = build("dev")
    torch.manual_seed(0)
    lora = LoraConfig(r=2, target_modules=["to_q", "to_k", "add_k_proj", "add_v_proj"], init_lora_weights=False)
    pipe.transformer.add_adapter(lora, "ink")
    merged = copy.deepcopy(pipe)
    merged.transformer.fuse_lora(lora_scale=scale)
    latents = steered(pipe, joint_attention_kwargs={"scale": scale})
    assert_close(latents, steered(merged), atol=1e-4, rtol=0)
    assert not torch.allclose(latents, expected["dev"], atol=1e-3)


def test_a_gradient_recomputes_the_blocks_and_does_not_keep_their_activations():
    step = first_step(shared("dev"), "a red cat", layers=[("D01-S00", "a blue car")])
    blocks = step.backbone.spec.layers.blocks

    def gradient_and_saved_values(layers):
        saved = []
        latents = step.latents.requires_grad_()
        with torch.autograd.graph.saved_tensors_hooks(
            lambda each: saved.append(each.numel()) or each, lambda each: each
        ):
            [last] = step.with_latents(latents).read_attention(layers, "self")[blocks[-1]]
        return torch.autograd.grad(last.queries[0, 0, 0].sum(), latents)[0], sum(saved)

    gradient, saved = gradient_and_saved_values(blocks[-1:])
    kept_gradient, kept = gradient_and_saved_values(blocks)
    assert_close(gradient, kept_gradient)
    assert saved < kept / 4


def test_the_pipeline_is_left_as_it_was_even_after_an_exception():
    pipe = shared("dev")

    def state():
        return [dict(vars(part)) for part in (*pipe.transformer.modules(), pipe.vae)], "step" in vars(pipe.scheduler)

    def fail(step):
        step.attention("D01")
        raise ZeroDivisionError

    before = state()
    with pytest.raises(ZeroDivisionError), steer(pipe, "a", layers={"S00": "a cat"}, on_step=fail) as inputs:
        latents_of(pipe, **inputs)
    assert state() == before


def test_a_call_without_our_inputs_is_left_alone_even_from_another_thread_during_our_pass():
    pipe = shared("dev")
    step = first_step(pipe, "a red cat")
    plain = step.predict()
    seen = []

    def call_from_another_thread(*_):
        handle.remove()
        thread = threading.Thread(target=lambda: seen.append(step.predict()))
        thread.start()
        thread.join()

    stock = draw_stock(pipe, "a red cat")
    with steer(pipe, "a red cat", layers={"S00": "a blue car"}) as inputs:
        assert draw_stock(pipe, "a red cat") == stock
        handle = pipe.transformer.transformer_blocks[1].register_forward_hook(call_from_another_thread)
        assert draw_stock(pipe, **inputs) != stock
    assert_close(seen, [plain])


@BOTH
def test_several_pictures_for_each_prompt_are_routed(name):
    pipe = shared(name)
    with steer(pipe, ["a", "a"], layers={"all": ["a cat", "a dog"]}) as inputs:
        latents = latents_of(pipe, **inputs, num_images_per_prompt=2)
    length = TEXT_TOKENS if name == "dev" else 512
    stock = latents_of(pipe, prompt=["a cat", "a dog"], num_images_per_prompt=2, max_sequence_length=length)
    assert_close(latents, stock, atol=1e-4, rtol=0)


class Nudge(StepHook):
    def edit_latents(self, step):
        return step.latents + 1


def test_both_calls_of_a_step_and_the_scheduler_take_the_edited_latents():
    pipe = shared("schnell")
    recorder = Recorder()
    picture = draw(pipe, "a cat", hooks=[Nudge(), recorder], steps=1, sampling={"negative_prompt": "a", "guidance": 3})
    latents = recorder.steps[0].kwargs["hidden_states"] + 1
    stock = draw_stock(pipe, "a cat", 1, negative_prompt="a", true_cfg_scale=3, latents=latents)
    assert max(abs(ours - theirs) for ours, theirs in zip(picture.tobytes(), stock.tobytes(), strict=True)) <= 1


def test_a_prompt_that_equals_its_negative_is_still_told_from_it():
    pipe = shared("schnell")
    picture = draw(pipe, "a cat", layers=[("all", "a dog")], sampling={"negative_prompt": "a cat", "guidance": 3})
    assert picture == draw_stock(pipe, "a dog", negative_prompt="a cat", true_cfg_scale=3)


def test_a_negative_prompt_that_no_call_reads_is_named(caplog):
    with steer(shared("dev"), "a cat", negative_prompt="blue") as inputs:
        latents_of(shared("dev"), **inputs, true_cfg_scale=2)
    assert not caplog.text
    with steer(shared("dev"), "a cat", negative_prompt="blue") as inputs:
        latents_of(shared("dev"), **inputs)
    assert "true_cfg_scale" in caplog.text


def test_inputs_that_were_changed_or_have_expired_are_refused():
    pipe = shared("dev")
    with steer(pipe, "a cat", layers={"S00": "a dog"}) as inputs, pytest.raises(StratypeError, match="were changed"):
        latents_of(pipe, **inputs | {"prompt_embeds": 2 * inputs["prompt_embeds"]})
    with pytest.raises(StratypeError, match="only inside"):
        latents_of(pipe, **inputs)


def with_cache(pipe):
    pipe.transformer.enable_cache(diffusers.FirstBlockCacheConfig())


def with_another_processor(pipe):
    attention = pipe.transformer.transformer_blocks[0].attn
    attention.set_processor(type("TheirProcessor", (type(attention.processor),), {})())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (with_cache, "disable_cache"),
        (with_another_processor, "TheirProcessor"),
        (lambda pipe: setattr(pipe, "text_encoder_2", None), "text_encoder_2"),
    ],
)
def test_a_pipeline_that_would_be_steered_wrongly_is_refused(change, message):
    pipe = build("dev")
    change(pipe)
    with pytest.raises(StratypeError, match=message):
        steered(pipe)
