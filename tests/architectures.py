"""The SD 1.5, SD 2.1 and SDXL architectures with seeded random weights, narrowed for tests or at full size.

Narrowed models keep every level and block, draw 64-pixel pictures from 8 x 8 latents, and have text widths of 32
(SD 1.5), 40 (SD 2.1) and 16 + 24 (SDXL). All sizes share one small tokenizer.
"""

import functools

import diffusers
import torch
import transformers
from accelerate import init_empty_weights
from tokenizers.pre_tokenizers import ByteLevel

WORDS = """
    a an the of in on at by with and my that says photo picture painting drawing style art sign text word
    cat dog bird toy thing object teapot mug cup ball cube box car house tree hat table beach forest snow night
    red green blue yellow white black small big round wooden blurry
"""
"""Each of these is one token. Any other word is spelled with several."""

BOS, EOS = "<|startoftext|>", "<|endoftext|>"

_BETAS = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear", "steps_offset": 1}
_SCHEDULE = _BETAS | {"clip_sample": False, "set_alpha_to_one": False, "skip_prk_steps": True}

_UNETS = {
    "sd15": {"sample_size": 64, "cross_attention_dim": 768},
    "sd21": {
        "sample_size": 96,
        "cross_attention_dim": 1024,
        "attention_head_dim": (5, 10, 20, 20),
        "use_linear_projection": True,
        "upcast_attention": True,
    },
    "sdxl": {
        "sample_size": 128,
        "cross_attention_dim": 2048,
        "block_out_channels": (320, 640, 1280),
        "down_block_types": ("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
        "up_block_types": ("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
        "attention_head_dim": (5, 10, 20),
        "transformer_layers_per_block": (1, 2, 10),
        "use_linear_projection": True,
        "addition_embed_type": "text_time",
        "addition_time_embed_dim": 256,
        "projection_class_embeddings_input_dim": 1280 + 6 * 256,
    },
}
_NARROW = {"sample_size": 8, "norm_num_groups": 4, "block_out_channels": (16, 16, 32, 32)}
_NARROW_UNETS = {
    "sd15": _NARROW | {"cross_attention_dim": 32, "attention_head_dim": 2},
    "sd21": _NARROW | {"cross_attention_dim": 40, "attention_head_dim": (1, 2, 4, 4)},
    "sdxl": _NARROW
    | {
        "cross_attention_dim": 16 + 24,
        "block_out_channels": (16, 16, 32),
        "attention_head_dim": (1, 2, 4),
        "transformer_layers_per_block": (1, 1, 2),
        "addition_time_embed_dim": 4,
        "projection_class_embeddings_input_dim": 24 + 6 * 4,
    },
}


def build(name, narrow=True, seed=0, device="cpu", dtype=torch.float32):
    """A stock text-to-image pipeline of `sd15`, `sd21` (v-prediction) or `sdxl`, frozen."""
    pipe = skeleton(name, narrow)
    fill([part for part in pipe.components.values() if isinstance(part, torch.nn.Module)], seed, device, dtype)
    pipe.set_progress_bar_config(disable=True)
    return pipe


def fill(models, seed=0, device="cpu", dtype=torch.float32):
    """Give models on the meta device random weights, and freeze them."""
    generator = torch.Generator().manual_seed(seed)
    pool = torch.randn(1_000_003, generator=generator).to(device, dtype)
    for model in models:
        _fill(model, pool, generator)
        model.to(device).eval().requires_grad_(False)


def skeleton(name, narrow=True):
    """The same pipeline with its parameters on the meta device."""
    with init_empty_weights():
        unet = diffusers.UNet2DConditionModel(**_UNETS[name] | (_NARROW_UNETS[name] if narrow else {}))
        parts = {"unet": unet, "vae": _vae(name, narrow, size=8 * unet.config.sample_size)}
        if name == "sdxl":
            return diffusers.StableDiffusionXLPipeline(
                **parts,
                text_encoder=transformers.CLIPTextModel(_clip(narrow, 768, 16, 12, "quick_gelu")),
                text_encoder_2=transformers.CLIPTextModelWithProjection(_clip(narrow, 1280, 24, 32, "gelu")),
                tokenizer=tokenizer(EOS),
                tokenizer_2=tokenizer("!"),
                scheduler=diffusers.EulerDiscreteScheduler.from_config(_SCHEDULE, timestep_spacing="leading"),
                add_watermarker=False,
            )
        if name == "sd21":
            clip, padding = _clip(narrow, 1024, 40, 23, "gelu"), "!"
            scheduler = diffusers.DDIMScheduler.from_config(_SCHEDULE, prediction_type="v_prediction")
        else:
            clip, padding = _clip(narrow, 768, 32, 12, "quick_gelu"), EOS
            scheduler = diffusers.PNDMScheduler.from_config(_SCHEDULE)
        return diffusers.StableDiffusionPipeline(
            **parts,
            text_encoder=transformers.CLIPTextModel(clip),
            tokenizer=tokenizer(padding),
            scheduler=scheduler,
            safety_checker=None,
            feature_extractor=None,
            requires_safety_checker=False,
        )


def tokenizer(padding=EOS):
    """A byte-level CLIP tokenizer, laid out as the real one: `!` comes first and the end of the text last."""
    tokens, merges = _vocabulary()
    vocab = {token: number for number, token in enumerate(tokens)}
    return transformers.CLIPTokenizer(vocab=vocab, merges=list(merges), pad_token=padding, model_max_length=77)


@functools.cache
def _vocabulary():
    """Merges are only ever appended, so a word that has become one token stays one."""
    ranks = {}
    for word in WORDS.split():
        pieces = [*word[:-1], word[-1] + "</w>"]
        while len(pieces) > 1:
            at = min(range(len(pieces) - 1), key=lambda i: ranks.get((pieces[i], pieces[i + 1]), len(ranks)))
            ranks.setdefault((pieces[at], pieces[at + 1]), len(ranks))
            pieces[at : at + 2] = [pieces[at] + pieces[at + 1]]
    letters = sorted(ByteLevel.alphabet())
    tokens = [*letters, *(letter + "</w>" for letter in letters), *map("".join, ranks), BOS, EOS]
    return tuple(dict.fromkeys(tokens)), tuple(ranks)


def _clip(narrow, width, narrow_width, depth, activation):
    width = narrow_width if narrow else width
    return transformers.CLIPTextConfig(
        vocab_size=len(_vocabulary()[0]) if narrow else 49408,
        hidden_size=width,
        projection_dim=width,
        intermediate_size=4 * width,
        num_hidden_layers=3 if narrow else depth,
        num_attention_heads=2 if narrow else width // 64,
        hidden_act=activation,
        bos_token_id=0,
        pad_token_id=1,
        eos_token_id=2,  # As released. It makes the encoder pool at the largest token id.
    )


def _vae(name, narrow, size):
    return diffusers.AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        block_out_channels=(8, 8, 16, 16) if narrow else (128, 256, 512, 512),
        layers_per_block=1 if narrow else 2,
        norm_num_groups=4 if narrow else 32,
        sample_size=size,
        scaling_factor=0.13025 if name == "sdxl" else 0.18215,
    )


def _fill(model, pool, generator):
    """Copy runs of one random pool into each parameter, which is many times quicker than drawing billions afresh."""
    for module in model.modules():
        for name, empty in module.named_parameters(recurse=False):
            values = pool.new_empty(empty.shape)
            for run in values.view(-1).split(len(pool) // 2):
                start = int(torch.randint(len(pool) // 2, (), generator=generator))
                run.copy_(pool[start : start + len(run)])
            if isinstance(module, torch.nn.Embedding):
                values.mul_(0.014)  # The spread of CLIP's token table.
            elif values.ndim > 1:
                values.mul_((3 * values[0].numel()) ** -0.5)  # The spread of PyTorch's default initialisation.
            else:
                values.mul_(0.02).add_(name == "weight")  # A norm's gain, or a bias.
            setattr(module, name, torch.nn.Parameter(values))
