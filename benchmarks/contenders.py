"""The jobs that the speed benchmarks time. Each is a context that sets itself up on a pipeline, and yields its turn."""

import runpy
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import torch
from torch.nn.functional import mse_loss

import stratype
from stratype.backends.unet.backbone import UNetBackbone
from stratype.backends.unet.routing import routing, with_contexts
from stratype.core.layers import POOLED
from stratype.generation.previews import draw_previews
from stratype.loading.sources import MINI_FOLDER
from stratype.training.batches import Dataset
from stratype.training.loop import make_trainer
from stratype.training.plan import TrainingPlan
from stratype.training.settings import TrainingConfig
from stratype.training.stopping import PROBE_SIZE
from tests.probes import seeded, write_photos

CLIP_WORDS = 49_408
PHOTOS = MINI_FOLDER / "subjects" / "duck"
TYPICAL_STEPS = 64
"""The length of the runs in `benchmarks.convergence`."""
WHOLE_RUN = f"A whole run of {TYPICAL_STEPS} steps"


def passes(backbone, options):
    """The batch, split as our trainer splits it, so that every contender gives the U-Net the same work."""
    pass_size = max(1, backbone.samples_that_fit(backbone.spec.size))
    return [len(part) for part in torch.arange(options.batch_size).split(pass_size)]


def noise_like(backbone, *shape):
    return torch.randn(shape, device=backbone.device, dtype=backbone.dtype)


def added_conditions(backbone, count):
    """What SDXL's U-Net reads besides the text."""
    if POOLED not in backbone.spec.layers.names:
        return None
    pooled = noise_like(backbone, count, backbone.spec.widths[-1])
    return {"text_embeds": pooled, "time_ids": noise_like(backbone, count, 6)}


@contextmanager
def floor(pipe, options):
    """The U-Net's forward and backward pass, and nothing else."""
    backbone = UNetBackbone(pipe)
    side = backbone.spec.size // backbone.spec.vae_scale_factor
    counts = passes(backbone, options)

    def turn():
        for count in counts:
            latents = noise_like(backbone, count, 4, side, side)
            context = noise_like(backbone, count, 77, sum(backbone.spec.widths)).requires_grad_()
            prediction = pipe.unet(latents, 500, context, added_cond_kwargs=added_conditions(backbone, count)).sample
            mse_loss(prediction, latents).backward()

    yield turn


def plan_of(backbone, **settings):
    return TrainingPlan([PHOTOS], "toy", "toy", TrainingConfig(**settings), backbone.spec)


def dataset_of(backbone, plan, photo_count=1):
    """A step costs the same with any number of photos, and one is the quickest to encode."""
    return Dataset(backbone, plan.files[:photo_count], plan.captions, plan.size, seed=0)


@contextmanager
def encoding_photos(pipe, _options):
    backbone = UNetBackbone(pipe)
    plan = plan_of(backbone)
    yield lambda: dataset_of(backbone, plan, len(plan.files))


@contextmanager
def our_step(pipe, options, **settings):
    backbone = UNetBackbone(pipe)
    plan = plan_of(backbone, batch_size=options.batch_size, **settings)
    dataset = dataset_of(backbone, plan)
    trainer = make_trainer(backbone, plan)
    with trainer.replaying(options.batch_size):
        yield lambda: trainer.step(dataset.balanced_batch(trainer.steps, options.batch_size))


@contextmanager
def probe(pipe, _options):
    backbone = UNetBackbone(pipe)
    plan = plan_of(backbone)
    batch = dataset_of(backbone, plan).probe(PROBE_SIZE)
    yield partial(make_trainer(backbone, plan).validation_loss, batch)


@contextmanager
def preview(pipe, _options):
    backbone = UNetBackbone(pipe)
    plan = plan_of(backbone)
    concept = make_trainer(backbone, plan).result()
    yield partial(draw_previews, backbone, concept, plan.captions[0][0].source, plan.size)


@contextmanager
def whole_run(pipe, options):
    """From five photos to the concept's file, with the probes, previews and checkpoints of the command.

    Random weights learn nothing, so the run is told how long to be.
    """

    def turn():
        with tempfile.TemporaryDirectory() as scratch:
            out = Path(scratch) / "toy.safetensors"
            steps = options.run_steps or TYPICAL_STEPS
            stratype.learn(pipe, PHOTOS, name="toy", like="toy", steps=steps, out=out, previews=True)

    yield turn


@contextmanager
def usual_step(pipe, options):
    """XTI as other trainers do it: the VAE each step, an encoder call for each layer, and AdamW on the whole table."""
    backbone = UNetBackbone(pipe)
    encoders = backbone.clip.models
    tables = [encoder.get_input_embeddings().weight.requires_grad_() for encoder in encoders]
    optimiser = torch.optim.AdamW(tables, 0.005)
    originals = [table.detach().clone() for table in tables]
    caption = pipe.tokenizer("a photo of a toy", padding="max_length", return_tensors="pt").input_ids
    caption = caption.to(backbone.device)
    layers = [layer.name for layer in backbone.spec.layers.blocks]
    counts = passes(backbone, options)

    def turn():
        for count in counts:
            with torch.no_grad():
                pixels = noise_like(backbone, count, 3, backbone.spec.size, backbone.spec.size)
                latents = pipe.vae.encode(pixels).latent_dist.sample()
            contexts = {}
            for index, layer in enumerate(layers, 1):
                tokens = caption.repeat(count, 1)
                tokens[:, 5] = len(tables[0]) - index
                contexts[layer] = torch.cat([encoder(tokens).last_hidden_state for encoder in encoders], dim=-1)
            arguments = {
                "encoder_hidden_states": contexts["MID"],
                "added_cond_kwargs": added_conditions(backbone, count),
            }
            with routing(pipe.unet, backbone.spec.layers):
                mse_loss(pipe.unet(latents, 500, **with_contexts(arguments, contexts)).sample, latents).backward()
        optimiser.step()
        optimiser.zero_grad()
        for table, original in zip(tables, originals, strict=True):
            table.data[: -len(layers)] = original[: -len(layers)]

    try:
        yield turn
    finally:
        for table in tables:
            table.requires_grad_(False).grad = None


@contextmanager
def example_step(pipe, options):
    """diffusers' own script for plain TI, unedited. It is handed the loaded model, so that loading is not timed."""
    flipless = mock.Mock(**{"transforms.RandomHorizontalFlip.return_value": lambda image: image})
    sys.modules["torchvision"] = flipless  # The script wants it for one mirror image.
    main = runpy.run_path(options.example)["main"]
    pipe.tokenizer.add_tokens([f"<{index}>" for index in range(len(pipe.tokenizer), CLIP_WORDS - 1)])
    pipe.text_encoder.float().requires_grad_()
    parts = {"CLIPTokenizer": pipe.tokenizer, "CLIPTextModel": pipe.text_encoder, "DDPMScheduler": pipe.scheduler}
    for name, part in (parts | {"AutoencoderKL": pipe.vae, "UNet2DConditionModel": pipe.unet}).items():
        main.__globals__[name] = mock.Mock(**{"from_pretrained.return_value": part})
    counts = passes(UNetBackbone(pipe), options)
    precision = {"float16": "fp16", "bfloat16": "bf16"}.get(options.dtype, "no")

    def turn():
        with tempfile.TemporaryDirectory() as scratch:
            sys.argv[1:] = f"""--pretrained_model_name_or_path loaded --max_train_steps 1 --output_dir {scratch}
                --train_data_dir {write_photos(Path(scratch) / "photos")} --resolution {UNetBackbone(pipe).spec.size}
                --placeholder_token <toy{len(pipe.tokenizer)}> --initializer_token toy --mixed_precision {precision}
                --train_batch_size {counts[0]} --gradient_accumulation_steps {len(counts)} --report_to all""".split()
            main()

    yield turn


@contextmanager
def stock_picture(pipe, options):
    yield lambda: pipe("a red cube", num_inference_steps=options.steps, generator=seeded(0))


@contextmanager
def our_picture(pipe, options, prompt="a red cube", **steering):
    def turn():
        with stratype.steer(pipe, prompt, **steering) as inputs:
            pipe(**inputs, num_inference_steps=options.steps, generator=seeded(0))

    yield turn


def sixteen_prompts(pipe, options):
    return our_picture(pipe, options, layers={name: f"a cube {name}" for name in UNetBackbone(pipe).spec.layers.names})


def two_regions(left, right):
    return partial(our_picture, prompt="", regions={left: "a red cube", right: "a green lizard"})


def lettered(method, text):
    return partial(
        our_picture, prompt=f'a sign that says "{text}"', text=text, lettering=stratype.Lettering(method=method)
    )


CONTESTS = {
    "training": {"floor": floor, "ours": our_step, "usual": usual_step, "example": example_step},
    "sampling": {
        "stock": stock_picture,
        "sixteen": sixteen_prompts,
        "regions": two_regions("left", "right"),
        "isolated": two_regions("left+isolated", "right+isolated"),
    },
    "lettering": {
        "stock": stock_picture,
        "prior": lettered("prior", "OK"),
        "prior+attention": lettered("prior+attention", "OK"),
        "textit": lettered("textit", "A"),
    },
}
