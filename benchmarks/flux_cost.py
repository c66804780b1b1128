"""Measures what a second prompt and lettering cost on Flux, at its real width and 1,024 pixels.

    python -m benchmarks.flux_cost --device cuda [--model klein] [--blocks 19 38] [--only step lettering textit]

It downloads nothing. The transformer and the VAE have the real architecture with random weights, which cost the same
to run as real ones. The text encoders are stand-ins of one narrow layer, so no figure includes theirs. To rehearse it
on a CPU, add `--narrow --blocks 2 2 --size 256`.
"""

import argparse
import gc
import statistics
import time
from contextlib import ExitStack
from functools import partial

import diffusers
import numpy as np
import torch
import transformers
from accelerate import init_empty_weights
from PIL import Image, ImageDraw, ImageFont

import stratype
from benchmarks.timing import timed
from stratype.backends.selection import backbone_of
from stratype.glyphs.shaping import BUNDLED_FONT
from stratype.lettering.reading import has_reader
from tests import architectures, flux_models

GIB = 2**30
TEXT_TOKENS = 512
DEPTHS = {"dev": (19, 38), "klein": (5, 20)}
GUIDANCE = {"dev": 3.5, "klein": 1.0}
TIMED_STEPS = 8
PROMPT = "a red cat on the beach"
SECOND_PROMPT = "a blue car in the snow"
SIGN = 'a wooden sign that says "OPEN"'


def build(options):
    """A stock pipeline whose transformer and VAE never leave the device."""
    pipe = flux_models.build(options.model, options.blocks if options.narrow else (1, 1))
    if not options.narrow:
        with init_empty_weights():
            transformer, vae = real_architecture(options.model, options.blocks, pipe.vae)
        architectures.fill([transformer, vae], device=options.device, dtype=options.dtype)
        pipe.register_modules(transformer=transformer, vae=vae)
        widen_text_encoders(pipe, options.model)
    if options.model == "dev":
        pipe.tokenizer_2.model_max_length = TEXT_TOKENS
    pipe.vae.register_to_config(sample_size=options.size)
    return pipe.to(options.device, options.dtype)


def real_architecture(model, blocks, narrow_vae):
    sizes = {"num_layers": blocks[0], "num_single_layers": blocks[1], "num_attention_heads": 24}
    if model == "dev":
        transformer = diffusers.FluxTransformer2DModel(**sizes, guidance_embeds=True)
    else:
        transformer = diffusers.Flux2Transformer2DModel(**sizes, joint_attention_dim=7680, guidance_embeds=False)
    real_sizes = {"block_out_channels": (128, 256, 512, 512), "layers_per_block": 2, "norm_num_groups": 32}
    return transformer, type(narrow_vae).from_config({**narrow_vae.config, **real_sizes})


def widen_text_encoders(pipe, model):
    """They stay shallow or hollow, and put out the real width."""
    if model == "dev":
        pipe.text_encoder.config.update({"hidden_size": 768})
        pipe.text_encoder_2.config.update({"d_model": 4096})
        pipe.text_encoder = transformers.CLIPTextModel(pipe.text_encoder.config).eval()
        pipe.text_encoder_2 = transformers.T5EncoderModel(pipe.text_encoder_2.config).eval()
    else:
        pipe.text_encoder.config.update({"hidden_size": 2560, "initializer_range": 0.02})
        pipe.text_encoder = transformers.Qwen3ForCausalLM(pipe.text_encoder.config).eval()


def showing_a_sign(pipe, text, options):
    """Random weights draw noise. The decoder still runs, but placing and reading the text get a picture to work on."""
    side = options.size
    picture = Image.linear_gradient("L").resize((side, side)).point(lambda level: 90 + level // 3).convert("RGB")
    pen = ImageDraw.Draw(picture)
    pen.rectangle((0.2 * side, 0.3 * side, 0.8 * side, 0.6 * side), "wheat")
    pen.text((0.5 * side, 0.45 * side), text, "maroon", ImageFont.truetype(BUNDLED_FONT, 0.14 * side), "mm")
    sign = (torch.from_numpy(np.array(picture)).permute(2, 0, 1) / 127.5 - 1).to(options.device)
    return pipe.vae.decoder.register_forward_hook(lambda _, __, pixels: sign.to(pixels.dtype) + pixels.tanh() / 50)


def call(pipe, options, steps, **arguments):
    size = {"width": options.size, "height": options.size}
    generator = torch.Generator().manual_seed(0)
    guidance = GUIDANCE[options.model]
    return pipe(**arguments, **size, num_inference_steps=steps, guidance_scale=guidance, generator=generator)


def stock_steps(pipe, options):
    call(pipe, options, TIMED_STEPS, prompt=PROMPT, output_type="latent")


def steered_steps(pipe, options, **routes):
    with stratype.steer(pipe, PROMPT, **routes) as inputs:
        call(pipe, options, TIMED_STEPS, **inputs, output_type="latent")


def two_pass_steps(pipe, options):
    """The published way: a batch row for each prompt, and after each block both rows take one row's picture."""

    def share_picture(_block, _args, output):
        picture = output[1] if isinstance(output, tuple) else output[:, TEXT_TOKENS:]
        picture[1] = picture[0]

    with ExitStack() as hooks:
        for block in (*pipe.transformer.transformer_blocks, *pipe.transformer.single_transformer_blocks):
            hooks.enter_context(block.register_forward_hook(share_picture))
        call(pipe, options, TIMED_STEPS, prompt=[PROMPT, SECOND_PROMPT], output_type="latent")


def stock_picture(pipe, options):
    call(pipe, options, options.steps, prompt=SIGN)


def lettered_picture(pipe, options, drafted, **settings):
    """`drafted` is what the model is made to have written."""
    with showing_a_sign(pipe, drafted, options):
        size = {"width": options.size, "height": options.size}
        stratype.generate(pipe, SIGN, seed=0, steps=options.steps, **size, **settings)


def measure(jobs, options, rounds):
    """The jobs take turns. For each: the median of its seconds, and its peak in GiB above what was held before."""
    is_cuda = options.device.type == "cuda"
    clock = time.process_time if options.device.type == "cpu" else time.perf_counter
    seconds = {title: [] for title in jobs}
    peaks = {}
    for _ in range(rounds):
        for title, job in jobs.items():
            gc.collect()
            if is_cuda:
                torch.cuda.reset_peak_memory_stats(options.device)
                held = torch.cuda.memory_allocated(options.device)
            seconds[title].append(timed(job, options.device, clock))
            if is_cuda:
                peaks[title] = (torch.cuda.max_memory_allocated(options.device) - held) / GIB
    return {title: (statistics.median(times), peaks.get(title)) for title, times in seconds.items()}


def print_table(heading, results, divisor=1):
    """The first row is the baseline."""
    print(f"\n| {heading} | Seconds | Times the first | Peak GiB above the weights |\n|---|---|---|---|")
    baseline, _ = next(iter(results.values()))
    for title, (seconds, peak) in results.items():
        memory = "" if peak is None else f"{peak:.2f}"
        print(f"| {title} | {seconds / divisor:.3f} | {seconds / baseline:.3f} | {memory} |", flush=True)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", choices=DEPTHS, default="dev")
    parser.add_argument("--blocks", type=int, nargs=2, metavar=("DOUBLE", "SINGLE"), help="The default is all.")
    parser.add_argument("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--dtype", type=partial(getattr, torch), default="bfloat16")
    parser.add_argument("--size", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=28, help="Of a whole picture.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=("step", "lettering", "textit"), default=("step", "lettering"))
    parser.add_argument("--narrow", action="store_true")
    options = parser.parse_args(arguments)
    options.blocks = options.blocks or DEPTHS[options.model]

    pipe = build(options)
    spec = backbone_of(pipe).spec
    weights = sum(weight.nbytes for weight in pipe.transformer.parameters()) / GIB
    hardware = torch.cuda.get_device_name(options.device) if options.device.type == "cuda" else options.device.type
    print(f"{spec.family.title} with {options.blocks[0]} + {options.blocks[1]} blocks ({weights:.2f} GiB), ", end="")
    print(f"{options.size} pixels, {options.dtype} on {hardware}. OCR is {'' if has_reader() else 'not '}installed.")

    if "step" in options.only:
        blocks = spec.layers.blocks
        first_half = f"{blocks[0].name}-{blocks[len(blocks) // 2].name}"
        jobs = {
            "Stock diffusers": partial(stock_steps, pipe, options),
            "Steered, with one prompt": partial(steered_steps, pipe, options),
            "A second prompt": partial(steered_steps, pipe, options, layers={first_half: SECOND_PROMPT}),
            "A second prompt in a region": partial(steered_steps, pipe, options, regions={"left": SECOND_PROMPT}),
            "A second prompt, in two passes": partial(two_pass_steps, pipe, options),
        }
        measure(jobs, options, rounds=1)
        print_table("One step", measure(jobs, options, options.rounds), TIMED_STEPS)

    jobs = {"Stock diffusers": partial(stock_picture, pipe, options)}
    if "lettering" in options.only:
        jobs["Default lettering"] = partial(lettered_picture, pipe, options, "OPFM")
        if has_reader():
            jobs["The same, without reading the draft"] = partial(jobs["Default lettering"], text_always=True)
            jobs["The same, where the draft is right"] = partial(lettered_picture, pipe, options, "OPEN")
    if "textit" in options.only:
        jobs["textit"] = partial(lettered_picture, pipe, options, "OPFM", text_method="textit")
    if len(jobs) > 1:
        lettered_picture(pipe, argparse.Namespace(**vars(options) | {"steps": 2}), "OPFM")  # Warms up, and loads OCR.
        print_table(f"A picture of {options.steps} steps", measure(jobs, options, options.rounds))


if __name__ == "__main__":
    main()
