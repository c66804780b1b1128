from dataclasses import replace

import diffusers
import pytest
import torch
from diffusers.models.attention_processor import AttnProcessor2_0
from torch.testing import assert_close

from stratype.backends.unet.backbone import UNetBackbone
from stratype.concepts.density import Density
from stratype.errors import StratypeError
from stratype.prompts.syntax import parse
from stratype.training.batches import Dataset
from stratype.training.loop import make_trainer
from stratype.training.objective import Attempt, density_penalty, forward_pass, vocabulary_densities
from stratype.training.plan import TrainingPlan
from stratype.training.settings import TrainingConfig
from stratype.training.trainer import Trainer
from tests import architectures
from tests.probes import SD_PATHS, seeded, write_photos


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("trainer") / "photos")


def prepared(pipe, photos, losses=(), **settings):
    backbone = UNetBackbone(pipe)
    plan = TrainingPlan([photos], "toy", "cat", TrainingConfig(**settings), backbone.spec)
    dataset = Dataset(backbone, plan.files, plan.captions, plan.size, seed=0)
    return make_trainer(backbone, plan, losses), dataset.random_batch(0, 3)


def scatter(trainer):
    for vectors in trainer.parameters:
        vectors.data += 0.02 * torch.randn(vectors.shape, generator=seeded(0))


class FixedContext(AttnProcessor2_0):
    def __init__(self, context):
        self.context = context

    def __call__(self, attention, states, encoder_hidden_states=None, **_):
        return super().__call__(attention, states, self.context)


def naive_xti(pipe, vectors, batch):
    """Section 3.2 as written: 16 new tokens in the table, and a call of the encoder for each layer."""
    tokens = [[f"<t{layer}-{index}>" for index in range(vectors.shape[1])] for layer in range(16)]
    pipe.tokenizer.add_tokens([token for row in tokens for token in row])
    table = pipe.text_encoder.resize_token_embeddings(len(pipe.tokenizer), mean_resizing=False).weight
    rows = torch.tensor([pipe.tokenizer.convert_tokens_to_ids(row) for row in tokens])
    table.requires_grad_().data[rows] = vectors
    for path, row in zip(SD_PATHS, tokens, strict=True):
        captions = [caption.source.replace("<toy>", " ".join(row)) for caption in batch.captions]
        context = pipe.text_encoder(pipe.tokenizer(captions, padding="max_length", return_tensors="pt").input_ids)[0]
        pipe.unet.get_submodule(path).transformer_blocks[0].attn2.set_processor(FixedContext(context))
    scheduler, noising = (
        diffusers.DDPMScheduler.from_config(pipe.scheduler.config),
        (batch.latents, batch.noise, batch.timesteps),
    )
    target = batch.noise if scheduler.config.prediction_type == "epsilon" else scheduler.get_velocity(*noising)
    loss = torch.nn.functional.mse_loss(
        pipe.unet(scheduler.add_noise(*noising), batch.timesteps, context).sample, target
    )
    return loss, torch.autograd.grad(loss, table)[0][rows]


def assert_gradients_agree(ours, theirs):
    assert theirs.abs().max() > 0
    assert_close(ours, theirs, rtol=1e-3, atol=1e-4 * theirs.abs().max().item())


@pytest.mark.parametrize(("family", "vectors", "pass_size"), [("sd15", 1, 3), ("sd21", 2, 2), ("sd15", 1, 0)])
def test_loss_and_gradients_equal_a_naive_transcription_of_the_paper(photos, family, vectors, pass_size):
    """For epsilon and v-prediction, in one pass, in uneven passes, and with gradient checkpointing."""
    pipe = architectures.build(family)
    trainer, batch = prepared(pipe, photos, vectors=vectors)
    trainer.pass_size = pass_size
    scatter(trainer)
    [loss, *_] = trainer.accumulate(batch)
    naive_loss, naive_gradient = naive_xti(pipe, trainer.parameters[0].detach(), batch)
    assert len(set(batch.captions)) > 1
    assert_close(loss, naive_loss.detach())
    for ours, theirs in zip(trainer.parameters[0].grad, naive_gradient, strict=True):
        assert_gradients_agree(ours, theirs)


def test_captions_of_unequal_length_give_the_gradient_of_one_graph_through_all(any_pipe, photos):
    trainer, batch = prepared(any_pipe, photos)
    scatter(trainer)
    captions = [parse(text) for text in ("a <toy>", "a cat BREAK a <toy>", "a <toy>")]
    trainer.accumulate(batch := replace(batch, captions=captions))
    concept = {"toy": trainer.parameters}
    attempt = forward_pass(trainer.backbone, batch, trainer.backbone.encode_prompts(captions, concept), concept, 0)
    direct = torch.autograd.grad((attempt.prediction - attempt.target).square().mean(), trainer.parameters)
    for vectors, gradient in zip(trainer.parameters, direct, strict=True):
        assert_gradients_agree(vectors.grad, gradient)


def test_channels_last_weights_give_the_same_gradient(photos):
    pipe = architectures.build("sd15")
    (plain, batch), (last, _) = prepared(pipe, photos), prepared(pipe, photos)
    plain.accumulate(batch)
    pipe.unet.to(memory_format=torch.channels_last)
    last.accumulate(batch)
    assert_gradients_agree(last.parameters[0].grad, plain.parameters[0].grad)


@pytest.mark.parametrize("family", ["sd15", "sdxl"])
def test_the_passes_of_a_step_never_make_the_host_wait_for_a_value(photos, family):
    """Tensors on the meta device have no values, so to read one raises."""
    trainer, batch = prepared(pipe := architectures.build(family), photos, pass_size=2)
    start = [vectors.detach().to("meta") for vectors in trainer.parameters]
    trainer.trainable.parameters = [vectors.requires_grad_() for vectors in start]
    blind = Trainer(UNetBackbone(pipe.to("meta")), trainer.trainable, (), pass_size=2, averaged=True)
    blind.accumulate(batch.to("meta"))
    assert [vectors.grad.shape for vectors in blind.parameters] == [vectors.shape for vectors in start]


def test_the_average_weighs_late_steps_most(sd15, photos):
    (ours, batch), path = prepared(sd15, photos, size=32), []
    for _ in range(3):
        ours.step(batch)
        path.append(ours.parameters[0].detach().clone())
    assert_close(ours.learned[0], (path[0] + 4 * path[1] + 10 * path[2]) / 15)


def test_the_paper_preset_is_stock_adam_and_keeps_its_last_step(sd15, photos):
    paper, batch = prepared(sd15, photos, size=32, preset="paper")
    stock = torch.optim.Adam([vectors := paper.parameters[0].detach().clone()], 0.005)
    for _ in range(3):
        paper.step(batch)
        vectors.grad = paper.parameters[0].grad
        stock.step()
    assert torch.equal(paper.learned[0], vectors)


def test_xti_with_tied_vectors_is_ti(any_pipe, photos):
    (xti, batch), (ti, _) = prepared(any_pipe, photos), prepared(any_pipe, photos, method="ti")
    assert_close(xti.accumulate(batch), ti.accumulate(batch))
    for tied, single in zip(xti.parameters, ti.parameters, strict=True):
        assert_gradients_agree(tied.grad.sum(0, keepdim=True), single.grad)


def test_both_of_sdxls_encoders_learn_in_every_block_and_the_second_in_pooling(sdxl, photos):
    trainer, batch = prepared(sdxl, photos)
    trainer.accumulate(batch)
    first, second = (vectors.grad.flatten(1).any(1).tolist() for vectors in trainer.parameters)
    assert (first, second) == ([True] * 11 + [False], [True] * 12)


def test_sdxl_is_told_each_photos_true_size_and_crop(sdxl, photos):
    trainer, batch = prepared(sdxl, photos, size=144)
    seen = []
    with sdxl.unet.register_forward_pre_hook(lambda _, __, kwargs: seen.append(kwargs), with_kwargs=True):
        trainer.validation_loss(batch.split(1)[0])
    assert seen[0]["added_cond_kwargs"]["time_ids"].tolist() == [[72, 80, 0, 8, 144, 144]]


@pytest.mark.parametrize("family", ["sd15", "sdxl"])
def test_a_lone_caption_is_encoded_once_where_there_is_room_and_the_gradient_is_the_same(request, photos, family):
    pipe, calls = request.getfixturevalue(family), []
    (roomy, batch), (tight, _) = prepared(pipe, photos, pass_size=2), prepared(pipe, photos, pass_size=1)
    batch = replace(batch, captions=batch.captions[:1] * len(batch))
    with pipe.text_encoder.register_forward_hook(lambda *_: calls.append(torch.is_grad_enabled())):
        roomy.accumulate(batch)
        assert calls == [True]
        tight.accumulate(batch)
        assert calls == [True, False, True]
    for kept, rebuilt in zip(roomy.parameters, tight.parameters, strict=True):
        assert_gradients_agree(kept.grad, rebuilt.grad)


def test_a_researchers_term_is_added_once_however_the_batch_is_split(sd15, photos):
    plain, batch = prepared(sd15, photos, pass_size=3)
    pulled, _ = prepared(sd15, photos, [lambda attempt: 0.5 * attempt.vectors[0].square().sum()], pass_size=2)
    plain.accumulate(batch)
    pulled.accumulate(batch)
    assert_gradients_agree(pulled.parameters[0].grad - plain.parameters[0].grad, plain.parameters[0].detach())


def test_what_a_mask_leaves_out_does_not_count(sd15, photos):
    attempts = []
    trainer, batch = prepared(sd15, photos, [lambda attempt: attempts.append(attempt) or torch.zeros(())], pass_size=3)
    weights = torch.zeros_like(batch.weights)
    weights[..., : (half := weights.shape[-1] // 2)] = 2
    [loss, *_] = trainer.accumulate(replace(batch, weights=weights))
    assert_close(loss, (attempts[0].prediction - attempts[0].target)[..., :half].square().mean().detach())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_in_half_precision_the_vectors_stay_in_fp32_and_the_gradient_holds(photos, dtype):
    pipe = architectures.build("sd15")
    full, batch = prepared(pipe, photos, size=32)
    full.accumulate(batch)
    half, _ = prepared(pipe.to(dtype), photos, size=32)
    half.step(batch)
    assert half.parameters[0].dtype == torch.float32
    assert torch.cosine_similarity(half.parameters[0].grad.flatten(), full.parameters[0].grad.flatten(), dim=0) > 0.95


def test_the_density_penalty_weighs_one_sum_against_the_other(sd15):
    [density], vectors = (
        vocabulary_densities(UNetBackbone(sd15)),
        0.02 * torch.randn(16, 2, *UNetBackbone(sd15).spec.widths, generator=seeded(0)),
    )
    latents = torch.zeros(8, 4, 64, 64)
    penalty = density_penalty([density], 0.002)(Attempt(0, (vectors,), None, latents, latents, None))
    assert_close(penalty * 4 * 64 * 64, -0.002 * density.log_density(vectors).sum())


def test_at_clips_width_and_scale_the_pull_leaves_room_to_learn():
    """Doubling the norm of all 16 vectors costs about 0.003 in mean squared error; undivided, it would cost 50."""
    vocabulary, latents = 0.014 * torch.randn(49_408, 768, generator=seeded(0)), torch.zeros(1, 4, 64, 64)
    penalty = density_penalty([Density(vocabulary)], 0.002)
    word, doubled = (
        penalty(Attempt(0, (scale * vocabulary[:16, None],), None, latents, latents, None)) for scale in (1, 2)
    )
    assert 0.002 < doubled - word < 0.004


def test_in_fp16_an_overflow_repeats_the_step_and_a_hopeless_gradient_stops_the_run(photos):
    pipe = architectures.build("sd15").to(torch.float16)
    trainer, batch = prepared(pipe, photos, size=32)
    start, trainer.scaler = trainer.parameters[0].detach().clone(), torch.amp.GradScaler("cpu", init_scale=2.0**28)
    trainer.step(batch := batch.split(1)[0])
    assert trainer.scaler.get_scale() < 2.0**28
    assert not torch.equal(trainer.parameters[0], start)

    trainer, _ = prepared(pipe, photos, [lambda attempt: (0 * attempt.vectors[0]).sum().sqrt()], size=32)
    trainer.scaler = torch.amp.GradScaler("cpu", init_scale=4.0)
    with pytest.raises(StratypeError, match="not finite at step 1"):
        trainer.step(batch)
