import threading

import diffusers
import pytest
import torch
from accelerate import cpu_offload_with_hook
from peft import LoraConfig
from torch.testing import assert_close

from stratype import StratypeError, generate, predict, steer
from stratype.backends.unet.attention import capture_attention
from stratype.backends.unet.backbone import UNetBackbone
from stratype.backends.unet.routing import routing, with_contexts
from stratype.concepts.embedding import word_vectors
from tests import architectures
from tests.probes import SD_NAMES, condition, contexts_seen, random_concept, seeded, stock_context

QUICK = {"num_inference_steps": 2, "output_type": "latent"}


@pytest.mark.parametrize("family", ["mini", "sd15", "sd21", "sdxl"])
@pytest.mark.parametrize("negative", [None, "a red toy"])
def test_with_no_layer_option_the_picture_is_stock_diffusers(request, family, negative):
    pipe, options = request.getfixturevalue(family), {"num_inference_steps": 3, "output_type": "pt"}
    stock = pipe("a red star on white", negative_prompt=negative, generator=seeded(1), **options).images
    with steer(pipe, "a red star on white", negative_prompt=negative) as inputs:
        ours = pipe(**inputs, generator=seeded(1), **options).images
    # SDXL's pooled projection rounds differently for two prompts in one batch than for each alone.
    assert_close(ours, stock, rtol=0, atol=1e-5 if family == "sdxl" and negative else 0)


@pytest.fixture(scope="module")
def burdened():
    """With a LoRA on every cross-attention, and gradient checkpointing."""
    pipe = architectures.build("sd15")
    pipe.unet.add_adapter(LoraConfig(r=2, target_modules=["to_k", "to_v"], init_lora_weights=False))
    pipe.unet.enable_gradient_checkpointing()
    return pipe


@pytest.mark.parametrize("which", ["sd15", "burdened"])
@pytest.mark.parametrize(("guidance", "prompts", "copies"), [(7.5, 1, 1), (1, 2, 1), (1, 1, 2), (7.5, 2, 2), (1, 2, 2)])
def test_each_layer_gets_exactly_its_own_prompt(request, which, guidance, prompts, copies):
    pipe = request.getfixturevalue(which)
    layers = {name: [f"{name} cat {index}" for index in range(prompts)] for name in SD_NAMES}
    with steer(pipe, ["a"] * prompts, layers=layers, negative_prompt="toy") as inputs, contexts_seen(pipe) as seen:
        pipe(
            **inputs,
            guidance_scale=guidance,
            num_images_per_prompt=copies,
            cross_attention_kwargs={"scale": 0.5},
            **QUICK,
        )
    for name, calls in zip(SD_NAMES, seen, strict=True):
        expected = stock_context(pipe, ["toy"] * prompts * (guidance > 1) + layers[name]).repeat_interleave(copies, 0)
        assert len(calls) == 3
        for call in calls:
            assert_close(call, expected)


@pytest.mark.parametrize("guidance", [1, 7.5])
def test_a_prompt_that_equals_its_negative_is_still_told_from_it(sd15, guidance):
    with steer(sd15, "", layers={"MID": "cat"}) as inputs, contexts_seen(sd15) as seen:
        sd15(**inputs, guidance_scale=guidance, num_images_per_prompt=2, **QUICK)
    assert_close(seen[6][0], stock_context(sd15, ["", ""] * (guidance > 1) + ["cat", "cat"]))


def test_later_selectors_win_within_their_windows(sd15):
    layers = [("all", "cat"), ("MID@0.5-1", "toy")]
    with steer(sd15, "red", layers=layers) as inputs, contexts_seen(sd15) as seen:
        sd15(**inputs, guidance_scale=1, num_inference_steps=4, output_type="latent")
    assert sd15.scheduler.timesteps.tolist() == [751, 501, 501, 251, 1]
    assert_close(torch.cat(seen[6]), stock_context(sd15, ["cat", "cat", "cat", "toy", "toy"]))
    assert_close(torch.cat(seen[5]), stock_context(sd15, ["cat"] * 5))


def test_a_window_that_holds_no_step_is_an_error(sd15):
    with pytest.raises(StratypeError, match="holds none"), steer(sd15, "a", layers={"MID@0.1-0.2": "cat"}) as inputs:
        sd15(**inputs, **QUICK)


def test_an_xti_concept_gives_each_layer_its_own_vector_in_the_negative_too(sd15):
    words = "abcdefghijklmnop"
    concept = random_concept(sd15)
    concept.vectors[0].copy_(torch.stack([word_vectors(UNetBackbone(sd15), word, 1)[0] for word in words]))
    with steer(sd15, "a <toy>", negative_prompt="<toy>", concepts=[concept]) as inputs, contexts_seen(sd15) as seen:
        sd15(**inputs, **QUICK)
    for word, calls in zip(words, seen, strict=True):
        assert_close(calls[0], stock_context(sd15, [word, f"a {word}"]))


def test_sdxl_routes_its_blocks_and_its_pooled_vector(sdxl):
    def run(prompt, **layers):
        with steer(sdxl, prompt, layers=layers) as inputs:
            return sdxl(**inputs, generator=seeded(0), **QUICK).images

    assert_close(run("a cat", all="a toy"), run("a toy"), atol=1e-3, rtol=1e-4)
    assert not torch.allclose(run("a cat", pooled="a toy"), run("a cat"), atol=1e-3)
    with contexts_seen(sdxl, ["up_blocks.0.attentions.0", "up_blocks.0.attentions.1"]) as (shape, look):
        run("a cat", look="a toy")
    assert_close(torch.cat([shape[0][1:], look[0][1:]]), stock_context(sdxl, ["a cat", "a toy"]))
    assert not look[0][0].any()


def test_layers_and_the_negative_are_padded_to_the_longest_prompt(sd15):
    with steer(sd15, "a cat", layers={"MID": "(toy) " * 80}) as inputs, contexts_seen(sd15) as seen:
        sd15(**inputs, **QUICK)
    assert {calls[0].shape[:2] for calls in seen} == {(2, 154)}


def test_each_distinct_prompt_is_encoded_once_in_one_batch(sd15):
    batches = []
    layers = {"shape": "cat", "OUT11": "cat", "IN01": ["a", "toy"]}
    watch = sd15.text_encoder.register_forward_pre_hook(lambda _, args: batches.append(len(args[0])))
    with watch, steer(sd15, ["a", "a"], layers=layers) as inputs:
        sd15(**inputs, **QUICK)
    assert batches == [4]


def test_the_pipeline_is_left_as_it_was_even_after_an_exception(mini):
    def fail(*_):
        raise ZeroDivisionError

    before, options = condition(mini), {"concepts": [random_concept(mini)], "text": "A", "layers": {"look": "<toy>"}}
    with pytest.raises(ZeroDivisionError), steer(mini, "the letter A", **options) as inputs:
        mini(**inputs, callback_on_step_end=fail)
    assert condition(mini) == before


@pytest.mark.parametrize("steered", ["a cat", ""])
@pytest.mark.parametrize("prompt", ["a toy", "a cat", ["a cat", "a toy"]])
def test_a_call_without_our_inputs_is_left_alone(sd15, steered, prompt):
    stock = sd15(prompt, generator=seeded(0), **QUICK).images
    with steer(sd15, steered, layers={"all": "red"}):
        assert torch.equal(sd15(prompt, generator=seeded(0), **QUICK).images, stock)


def test_inputs_that_were_changed_are_refused_and_not_drawn_unsteered(sd15):
    with steer(sd15, "a cat", layers={"all": "red"}) as inputs, pytest.raises(StratypeError, match="were changed"):
        sd15(**inputs | {"prompt_embeds": 1.1 * inputs["prompt_embeds"]}, **QUICK)


def test_the_mark_on_our_inputs_does_not_reach_the_result(sd15):
    with steer(sd15, "a cat", layers={"all": "red"}) as inputs:
        assert type(sd15(**inputs, **QUICK).images) is torch.Tensor


def test_a_failed_step_leaves_nothing_for_the_next_call(sd15):
    def fail(*_):
        raise ZeroDivisionError

    stock = sd15("a toy", generator=seeded(0), **QUICK).images
    with steer(sd15, "a cat", on_step=lambda step: step.latents + 1) as inputs:
        with sd15.unet.conv_in.register_forward_pre_hook(fail), pytest.raises(ZeroDivisionError):
            sd15(**inputs, **QUICK)
        assert torch.equal(sd15("a toy", generator=seeded(0), **QUICK).images, stock)


def test_a_step_hook_may_predict_with_the_runs_own_prompt(sd15):
    predictions = []

    def on_step(step):
        predictions.append(predict(sd15, "a cat", None, step.latents, step.timestep))

    generate(sd15, "a cat", steps=2, scheduler="ddim", on_step=on_step)
    assert len(predictions) == 2


def test_reading_attention_leaves_another_threads_pass_alone(sd15):
    latents = torch.zeros(1, 4, 8, 8)
    context = stock_context(sd15, ["a toy"])
    outputs = []

    def run():
        other = threading.Thread(target=lambda: outputs.append(sd15.unet(latents, 500, context).sample))
        other.start()
        other.join()
        sd15.unet(latents, 500, context)

    capture_attention(sd15.unet, run, (8, 8), UNetBackbone(sd15).spec.layers.blocks_in("MID"), "self")
    assert torch.equal(outputs[0], sd15.unet(latents, 500, context).sample)


def test_a_step_with_the_base_prompt_has_sdxls_base_pooled_vector_too(sdxl):
    def first_prediction(layers):
        predictions = []
        with steer(sdxl, "a cat", layers=layers, on_step=lambda step: predictions.append(step._step)) as inputs:
            sdxl(**inputs, generator=seeded(0), **QUICK)
            return predictions[0].with_base_prompt().predict()

    assert_close(first_prediction({"all": "a toy"}), first_prediction(None), atol=1e-4, rtol=1e-4)


def test_an_ip_adapter_is_refused_where_its_picture_cannot_be_given():
    pipe = architectures.build("sd15")
    pipe.unet.encoder_hid_proj = torch.nn.Identity()
    with pytest.raises(StratypeError, match="IP-Adapter works only"):
        generate(pipe, "a cat")
    with pytest.raises(StratypeError, match="IP-Adapter works only"):
        predict(pipe, "a cat", None, torch.zeros(1, 4, 8, 8), 5)


def test_threads_take_turns_on_one_unet(sd15):
    def run(word):
        with steer(sd15, "a", layers={"all": word}) as inputs:
            results[word] = sd15(**inputs, generator=seeded(0), **QUICK).images

    results, words = {}, ["cat", "toy", "red"]
    threads = [threading.Thread(target=run, args=[word]) for word in words]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    for word in words:
        assert_close(results[word], sd15(word, generator=seeded(0), **QUICK).images, atol=1e-3, rtol=1e-4)


def test_steering_twice_at_once_is_an_error_and_not_a_deadlock(sd15):
    with steer(sd15, "a"), pytest.raises(StratypeError, match="already being steered"), steer(sd15, "b"):
        pass


def test_an_ip_adapters_image_tokens_are_kept(sd15):
    block, seen = sd15.unet.mid_block.attentions[0], []

    def stop(_block, _args, kwargs):
        seen.append(kwargs["encoder_hidden_states"])
        raise ZeroDivisionError

    with (
        routing(sd15.unet, UNetBackbone(sd15).spec.layers),
        block.register_forward_pre_hook(stop, with_kwargs=True),
        pytest.raises(ZeroDivisionError),
    ):
        block(None, **with_contexts({"encoder_hidden_states": ("base", ["image"])}, {"MID": "own"}))
    assert seen == [("own", ["image"])]


def test_routing_reaches_blocks_that_were_compiled_and_run_before():
    pipe = architectures.build("sd15")
    pipe.unet.mid_block.attentions[0].transformer_blocks[0].compile(backend="eager")  # As compile_repeated_blocks does.
    expected = pipe("a toy", generator=seeded(0), **QUICK).images
    with steer(pipe, "a cat", layers={"all": "a toy"}) as inputs:
        assert_close(pipe(**inputs, generator=seeded(0), **QUICK).images, expected, atol=1e-3, rtol=1e-4)


def test_a_unet_compiled_whole_is_refused(sd15):
    pipe = diffusers.StableDiffusionPipeline(**sd15.components | {"unet": torch.compile(sd15.unet, backend="eager")})
    with pytest.raises(StratypeError, match="compile_repeated_blocks"), steer(pipe, "a"):
        pass


def test_clip_skip_given_to_the_pipeline_is_not_ignored_in_silence(sd15):
    with pytest.raises(StratypeError, match="Pass it to steer"), steer(sd15, "a") as inputs:
        sd15(**inputs, clip_skip=1, **QUICK)


def test_lettering_leaves_the_callers_callback_in_place(mini):
    steps = []
    with steer(mini, 'a sign that says "7"', text="auto") as inputs:
        mini(**inputs, num_inference_steps=8, callback_on_step_end=lambda _, step, __, kw: steps.append(step) or kw)
    assert steps == list(range(8))


def test_a_concept_of_another_family_is_refused(sd15, sdxl):
    with pytest.raises(StratypeError, match=r"SD 1.*SDXL"), steer(sdxl, "<toy>", concepts=[random_concept(sd15)]):
        pass


@pytest.mark.parametrize(("copies", "guidance"), [(1, 3), (2, 3), (1, 1)])
def test_a_pipeline_that_batches_in_its_own_way_is_refused_and_not_ignored(copies, guidance):
    pipe = diffusers.AutoPipelineForText2Image.from_pipe(architectures.build("sd15"), enable_pag=True)
    with steer(pipe, "a cat", layers={"all": "a dog"}) as inputs, pytest.raises(StratypeError, match="PAG"):
        pipe(**inputs, **QUICK, pag_scale=1, guidance_scale=guidance, num_images_per_prompt=copies)


def test_words_are_looked_up_where_an_offloaded_table_rests():
    pipe = architectures.build("sd15")
    for part in (pipe.text_encoder, pipe.unet, pipe.vae):
        cpu_offload_with_hook(part, "meta")  # Stands in for a GPU.
    seen = []
    with pipe.text_encoder.get_input_embeddings().register_forward_pre_hook(lambda _, ids: seen.append(ids[0].device)):
        [vectors] = word_vectors(UNetBackbone(pipe), "cat", 1)
    assert (seen[0].type, vectors.device.type) == ("cpu", "meta")


def test_inputs_that_need_the_hooks_are_refused_after_their_block(sd15):
    with steer(sd15, "a cat", layers={"MID": "a toy"}) as inputs:
        copied = dict(inputs)
    with pytest.raises(StratypeError, match="only inside"):
        sd15(**copied, **QUICK)


def test_inputs_that_need_no_hooks_still_work_after_their_block(sd15):
    with steer(sd15, "a cat") as inputs:
        pass
    expected = sd15("a cat", generator=seeded(0), **QUICK).images
    assert_close(sd15(**inputs, generator=seeded(0), **QUICK).images, expected)


@pytest.mark.parametrize("timestep", [500, torch.tensor([500, 500])])
@pytest.mark.parametrize("by_name", [False, True])
def test_a_direct_call_of_the_unet_is_routed(timestep, by_name):
    pipe = architectures.build("sd15")
    latents = torch.randn(2, 4, 8, 8, generator=seeded(0))
    expected = pipe.unet(latents, timestep, stock_context(pipe, ["a toy"] * 2)).sample
    with steer(pipe, "a cat", layers={"all": "a toy"}) as inputs:
        call = {
            "sample": latents,
            "timestep": timestep,
            "encoder_hidden_states": inputs["prompt_embeds"].repeat(2, 1, 1),
        }
        output = pipe.unet(**call) if by_name else pipe.unet(*call.values())
    assert_close(output.sample, expected)


def test_a_text_encoders_lora_is_scaled_as_the_error_says_and_never_ignored():
    pipe = architectures.build("sd15")
    lora = LoraConfig(r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    pipe.text_encoder.add_adapter(lora, "ink")
    scaled = {"cross_attention_kwargs": {"scale": 0.5}}
    expected = pipe("a cat", generator=seeded(0), **scaled, **QUICK).images
    with steer(pipe, "a cat") as inputs, pytest.raises(StratypeError, match="set_adapters"):
        pipe(**inputs, **scaled, **QUICK)
    pipe.set_adapters("ink", adapter_weights=0.5)
    with steer(pipe, "a cat") as inputs:
        assert_close(pipe(**inputs, generator=seeded(0), **QUICK).images, expected, atol=1e-3, rtol=1e-4)


def test_a_negative_prompt_without_guidance_is_not_ignored_in_silence(sd15, caplog):
    with steer(sd15, "a cat", negative_prompt="red") as inputs:
        sd15(**inputs, guidance_scale=1, **QUICK)
    assert caplog.text.count("negative prompt does nothing") == 1
