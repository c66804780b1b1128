"""FLUX.1 and FLUX.2 klein with seeded random weights, narrowed for tests. Each saves as a stock diffusers folder.

They have two double-stream and two single-stream blocks unless told otherwise, and draw 64-pixel pictures from 4 x 4
tokens. FLUX.1 reads `TEXT_TOKENS` of text. klein reads 512, since its pipeline does.
"""

import functools

import diffusers
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from tests import architectures

NAMES = ("dev", "schnell", "klein", "klein-base")
TEXT_TOKENS = 24

_CHAT_TEMPLATE = "<|im_start|>user\n{{ messages[0].content }}<|im_end|>\n<|im_start|>assistant\n"
_NARROW = {"num_attention_heads": 2, "attention_head_dim": 16}
_NARROW_VAE = {
    "down_block_types": ("DownEncoderBlock2D",) * 4,
    "up_block_types": ("UpDecoderBlock2D",) * 4,
    "block_out_channels": (8, 8, 8, 8),
    "layers_per_block": 1,
    "norm_num_groups": 2,
    "sample_size": 64,
}


def build(name, depth=(2, 2), seed=0):
    """A stock text-to-image pipeline of one of `NAMES`, frozen and in fp32. `depth` counts each kind of block."""
    blocks = {"num_layers": depth[0], "num_single_layers": depth[1]}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        pipe = _klein(name, blocks) if name.startswith("klein") else _flux1(name, blocks)
        for path, weight in pipe.transformer.named_parameters():
            if ".attn.norm_" in path:  # They all start as ones, which would hide the use of a wrong one.
                torch.nn.init.uniform_(weight, 0.5, 2)
    for part in pipe.components.values():
        if isinstance(part, torch.nn.Module):
            part.eval().requires_grad_(False)
    pipe.set_progress_bar_config(disable=True)
    return pipe


@functools.cache
def shared(name):
    """The same, built once, for tests that leave it as it was."""
    return build(name)


def _flux1(name, blocks):
    is_dev = name == "dev"
    clip_tokenizer = architectures.tokenizer()
    t5_tokenizer = _tokenizer(TEXT_TOKENS, ends_text=True)
    clip = transformers.CLIPTextConfig(
        vocab_size=len(clip_tokenizer),
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        bos_token_id=0,
        eos_token_id=2,
    )
    t5 = transformers.T5Config(vocab_size=len(t5_tokenizer), d_model=24, d_kv=8, d_ff=16, num_layers=1, num_heads=1)
    return diffusers.FluxPipeline(
        transformer=diffusers.FluxTransformer2DModel(
            **blocks,
            **_NARROW,
            axes_dims_rope=(4, 6, 6),
            joint_attention_dim=24,
            pooled_projection_dim=16,
            guidance_embeds=is_dev,
        ),
        vae=diffusers.AutoencoderKL(
            **_NARROW_VAE,
            latent_channels=16,
            scaling_factor=0.3611,
            shift_factor=0.1159,
            use_quant_conv=False,
            use_post_quant_conv=False,
        ),
        text_encoder=transformers.CLIPTextModel(clip),
        tokenizer=clip_tokenizer,
        text_encoder_2=transformers.T5EncoderModel(t5),
        tokenizer_2=t5_tokenizer,
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0 if is_dev else 1.0, use_dynamic_shifting=is_dev),
    )


def _klein(name, blocks):
    tokenizer = _tokenizer(131072, ends_text=False)
    tokenizer.chat_template = _CHAT_TEMPLATE
    qwen = transformers.Qwen3Config(
        vocab_size=len(tokenizer),
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=28,  # The pipeline reads layers 9, 18 and 27.
        num_attention_heads=1,
        num_key_value_heads=1,
        head_dim=8,
        initializer_range=0.3,
        tie_word_embeddings=True,
    )
    vae = diffusers.AutoencoderKLFlux2(**_NARROW_VAE, latent_channels=32)
    vae.bn.running_mean.normal_(0, 0.2)
    vae.bn.running_var.uniform_(0.5, 2)
    return diffusers.Flux2KleinPipeline(
        transformer=diffusers.Flux2Transformer2DModel(
            **blocks, **_NARROW, axes_dims_rope=(4, 4, 4, 4), joint_attention_dim=3 * 8, guidance_embeds=False
        ),
        vae=vae,
        text_encoder=transformers.Qwen3ForCausalLM(qwen),
        tokenizer=tokenizer,
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0, use_dynamic_shifting=True),
        is_distilled=name == "klein",
    )


def _tokenizer(length, *, ends_text):
    """Each of `architectures.WORDS` is one token, and any other word is spelled in bytes."""
    special = ["<pad>", "</s>", "<|im_start|>", "<|im_end|>"]
    words = architectures.WORDS.split()
    tokens = [*special, *sorted(pre_tokenizers.ByteLevel.alphabet()), *words, *("Ġ" + word for word in words)]
    vocabulary = {token: number for number, token in enumerate(dict.fromkeys(tokens))}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges=[], ignore_merges=True))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(special)
    if ends_text:
        tokenizer.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", eos_token="</s>", model_max_length=length
    )
