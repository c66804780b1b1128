"""`learn` and `predict`, as a researcher calls them."""

from dataclasses import replace

import pytest
import torch
from PIL import Image
from torch.nn.functional import adaptive_avg_pool2d
from torch.testing import assert_close

from stratype import StratypeError, learn, load_concept
from stratype.api.learning import predict
from tests.probes import SD_NAMES, condition, random_concept, seeded, stock_context, write_photos

QUICK = {"name": "toy", "like": "cat", "size": 32}


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path / "photos", count=2)


@pytest.fixture
def masked_photos(photos):
    """The subject is the left half."""
    mask = Image.new("L", (72, 72))
    mask.paste(255, (0, 0, 36, 72))
    for path in list(photos.iterdir()):
        Image.open(path).crop((0, 0, 72, 72)).save(path)
        mask.save(photos / f"{path.stem}-masklabel.png")
    return photos


def attend_to_subject(attempt):
    """The concept's cross-attention should have the shape of the photo's mask."""
    errors = []
    for maps in attempt.attention("IN07-OUT05").values():
        masks = adaptive_avg_pool2d(attempt.mask[:, 0], maps.shape[1:3])
        for sample_maps, positions, mask in zip(maps, attempt.token_positions, masks, strict=True):
            heat = sample_maps[..., positions].mean(-1)
            errors.append((heat / heat.max() - mask).square().mean())
    return 0.1 * torch.stack(errors).mean()


def test_an_attention_loss_falls_as_it_is_trained(mini, masked_photos):
    def final_loss(weight):
        def term(attempt):
            values.append(attend_to_subject(attempt))
            return weight * values[-1]

        values = []
        learn(mini, masked_photos, name="toy", like="thing", size=64, steps=8, losses=term)
        return sum(values[-3:])

    assert final_loss(10) < 0.9 * final_loss(0)


def test_an_attention_loss_is_the_same_in_split_passes_and_with_gradient_checkpointing(sd15, masked_photos):
    def run(pass_size):
        seen = []
        options = {"steps": 2, "pass_size": pass_size, "losses": [attend_to_subject], "on_progress": seen.append}
        return learn(sd15, masked_photos, name="toy", like="cat", **options).vectors, seen[-1].losses

    def refuse_without_checkpointing(*_):
        if torch.is_grad_enabled() and not sd15.unet.is_gradient_checkpointing:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    before = condition(sd15)
    vectors, losses = run(2)
    results = [run(1)]
    with sd15.unet.conv_out.register_forward_pre_hook(refuse_without_checkpointing):
        results.append(run(1))
    for other_vectors, other_losses in results:
        assert_close(other_vectors, vectors, atol=2e-4, rtol=0)
        assert other_losses == pytest.approx(losses, rel=1e-3)
    assert condition(sd15) == before


def test_an_attempt_has_its_maps_tokens_and_mask(sd15, masked_photos):
    def inspect(attempt):
        rows, columns = attempt.batch.latents.shape[2:]
        maps = attempt.attention()
        assert list(maps) == SD_NAMES
        assert maps["IN01"].shape == (2, rows, columns, 77)
        assert_close(maps["MID"].sum(-1), torch.ones(maps["MID"].shape[:3]))
        assert attempt.attention("IN01", "self")["IN01"].shape == (2, rows, columns, rows * columns)
        first = len(sd15.tokenizer("a photo of a").input_ids) - 1
        assert attempt.token_positions == [[first, first + 1]] * 2
        assert attempt.mask[..., 0].eq(1).all()
        assert attempt.mask[..., -1].eq(0).all()
        with pytest.raises(StratypeError, match="'cross' or 'self'"):
            attempt.attention(kind="joint")
        return torch.tensor(7.0)

    for name in ("0.txt", "1.txt"):
        (masked_photos / name).write_text("a photo of a <toy>")
    seen = []
    learn(sd15, masked_photos, steps=1, vectors=2, pass_size=2, losses=[inspect], on_progress=seen.append, **QUICK)
    assert seen[-1].losses["inspect"] == 7


def test_progress_has_each_steps_loss_by_term(sd15, photos):
    errors = []

    def note_error(attempt):
        errors.append((attempt.prediction - attempt.target).square().mean().item())
        return torch.tensor(0.0)

    seen = []
    losses = [note_error, lambda _: torch.tensor(2.0), lambda _: torch.tensor([3.0])]
    learn(sd15, photos, steps=1, pass_size=1, for_mixing=True, losses=losses, on_progress=seen.append, **QUICK)
    assert seen[0].losses == {}
    assert list(seen[1].losses) == ["reconstruction", "note_error", "lambda", "lambda_2", "density"]
    assert list(seen[1].losses.values())[:4] == pytest.approx([sum(errors) / len(errors), 0, 2, 3])


def stop_after_first_step(progress):
    if progress.step == 1:
        raise KeyboardInterrupt


def test_out_resume_overwrite_and_previews_act_as_for_the_command(mini, photos, tmp_path):
    options = {"out": tmp_path / "toy.safetensors", "steps": 2, **QUICK}
    with pytest.raises(KeyboardInterrupt):
        learn(mini, photos, on_progress=stop_after_first_step, **options)
    with pytest.raises(StratypeError, match=r"unfinished run\. Pass `resume`, or `overwrite`"):
        learn(mini, photos, **options)

    resumed = learn(mini, photos, resume=True, previews=True, **options)
    assert load_concept(options["out"]).digest == resumed.digest
    assert sorted(path.name for path in tmp_path.glob("toy*")) == ["toy.previews", "toy.safetensors"]
    assert [path.name for path in (tmp_path / "toy.previews").iterdir()] == ["00001-step-2.png"]
    with pytest.raises(StratypeError, match="already exists"):
        learn(mini, photos, **options)
    assert learn(mini, photos, overwrite=True, **options).digest == resumed.digest


def test_a_named_checkpoint_is_kept_and_brings_its_batch_size(sd15, photos, tmp_path):
    options = {"out": tmp_path / "toy.safetensors", "checkpoint": tmp_path / "kept", **QUICK}
    learn(sd15, photos, steps=1, batch_size=3, **options)
    assert learn(sd15, photos, steps=2, **options).digest == learn(sd15, photos, steps=2, batch_size=3, **QUICK).digest
    with pytest.raises(StratypeError, match="its batch size was 3"):
        learn(sd15, photos, batch_size=2, **options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"stepz": 1}, "no setting `stepz`"),
        ({"dtype": "float16"}, "load_pipeline"),
        ({"name": 7}, "`name` must be a text"),
        ({"like": 7}, "`like` must be a text"),
        ({"out": 7}, "`out` must be the path"),
        ({"resume": True}, "`resume` needs a file"),
        ({"previews": True}, "give `out` too"),
        ({"on_progress": 7}, "`on_progress` must be a function"),
        ({"losses": ["l2"]}, "`losses` must be a function"),
        ({"losses": [lambda _: 0.5]}, "must return a tensor"),
        ({"losses": [lambda attempt: attempt.prediction]}, "must return one number"),
    ],
)
def test_a_wrong_argument_is_named(sd15, photos, options, cause):
    with pytest.raises(StratypeError, match=cause):
        learn(sd15, photos, **{**QUICK, "steps": 1, **options})


def test_predict_without_a_concept_is_the_stock_denoiser(sd15):
    latents = torch.randn(2, 4, 8, 8, generator=seeded(0))
    stock = sd15.unet(latents, torch.tensor([10, 900]), stock_context(sd15, ["a cat", "a toy"])).sample
    assert_close(predict(sd15, ["a cat", "a toy"], None, latents, [10, 900]), stock)


def test_predicts_gradient_reaches_the_vectors_and_the_latents(any_pipe):
    concept = random_concept(any_pipe)
    concept = replace(concept, vectors=tuple(vectors.requires_grad_() for vectors in concept.vectors))
    latents = torch.randn(2, 4, 8, 8, generator=seeded(0), requires_grad=True)
    predict(any_pipe, "a <toy>", concept, latents, 500).square().mean().backward()
    assert latents.grad.flatten(1).any(1).all()
    assert concept.vectors[-1].grad.flatten(1).any(1).all()


@pytest.mark.parametrize(
    ("prompt", "shape", "timesteps", "cause"),
    [
        ("a <toy>", (2, 4, 8, 8), 1, "no such concept"),
        (["a", "b", "c"], (2, 4, 8, 8), 1, "one for each of the 2 latents"),
        ("a", (4, 8, 8), 1, "`latents` must be"),
        ("a", (2, 4, 8, 8), [1, 2, 3], "`timesteps` must be"),
        ("a", (2, 4, 8, 8), 1001, "`timesteps` must be"),
    ],
)
def test_predict_names_a_wrong_argument(sd15, prompt, shape, timesteps, cause):
    with pytest.raises(StratypeError, match=cause):
        predict(sd15, prompt, None, torch.zeros(shape), timesteps)


def test_a_term_that_is_not_finite_is_named(sd15, photos):
    def spread(attempt):
        return attempt.vectors[0].sum() * torch.nan

    with pytest.raises(StratypeError, match="The loss spread is not finite at step 1"):
        learn(sd15, photos, steps=1, losses=[spread], **QUICK)


def test_learning_works_under_inference_mode(sd15, photos):
    expected = learn(sd15, photos, steps=1, **QUICK)
    with torch.inference_mode():
        assert learn(sd15, photos, steps=1, **QUICK).digest == expected.digest


def test_predict_refuses_latents_with_other_channels(sd15):
    with pytest.raises(StratypeError, match="4 channels, not 3"):
        predict(sd15, "a cat", None, torch.zeros(1, 3, 8, 8), 5)
