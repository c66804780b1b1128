"""What Black Forest Labs' code, and so kohya, ComfyUI, ai-toolkit and XLabs, call the layers of diffusers' Flux.

diffusers has converters for such LoRAs. They are not used, since they work at the released width only, and leave out
alphas, T5's layers and `.diff` tensors with no error. The tests compare this table with them.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple


class Rows(NamedTuple):
    """Some outputs of one of diffusers' layers."""

    name: str
    rows: slice = slice(None)


_OUTER_LAYERS = {
    "img_in": "x_embedder",
    "txt_in": "context_embedder",
    "time_in.in_layer": "{embedder}.timestep_embedder.linear_1",
    "time_in.out_layer": "{embedder}.timestep_embedder.linear_2",
    "guidance_in.in_layer": "{embedder}.guidance_embedder.linear_1",
    "guidance_in.out_layer": "{embedder}.guidance_embedder.linear_2",
    "vector_in.in_layer": "{embedder}.text_embedder.linear_1",
    "vector_in.out_layer": "{embedder}.text_embedder.linear_2",
    "double_stream_modulation_img.lin": "double_stream_modulation_img.linear",
    "double_stream_modulation_txt.lin": "double_stream_modulation_txt.linear",
    "single_stream_modulation.lin": "single_stream_modulation.linear",
    "final_layer.linear": "proj_out",
}
# An original layer is all the listed ones that the model has, one after another. FLUX.1 and FLUX.2 share the lists.
_DOUBLE_BLOCK = {
    "img_mod.lin": ("norm1.linear",),
    "img_attn.qkv": ("attn.to_q", "attn.to_k", "attn.to_v"),
    "img_attn.norm.query_norm": ("attn.norm_q",),
    "img_attn.norm.key_norm": ("attn.norm_k",),
    "img_attn.proj": ("attn.to_out.0",),
    "img_mlp.0": ("ff.net.0.proj", "ff.linear_in"),
    "img_mlp.2": ("ff.net.2", "ff.linear_out"),
    "txt_mod.lin": ("norm1_context.linear",),
    "txt_attn.qkv": ("attn.add_q_proj", "attn.add_k_proj", "attn.add_v_proj"),
    "txt_attn.norm.query_norm": ("attn.norm_added_q",),
    "txt_attn.norm.key_norm": ("attn.norm_added_k",),
    "txt_attn.proj": ("attn.to_add_out",),
    "txt_mlp.0": ("ff_context.net.0.proj", "ff_context.linear_in"),
    "txt_mlp.2": ("ff_context.net.2", "ff_context.linear_out"),
}
_SINGLE_BLOCK = {
    "modulation.lin": ("norm.linear",),
    "linear1": ("attn.to_q", "attn.to_k", "attn.to_v", "proj_mlp", "attn.to_qkv_mlp_proj"),
    "norm.query_norm": ("attn.norm_q",),
    "norm.key_norm": ("attn.norm_k",),
    "linear2": ("proj_out", "attn.to_out"),
}
_XLABS_DOUBLE_BLOCK = {
    "processor.qkv_lora1": _DOUBLE_BLOCK["img_attn.qkv"],
    "processor.proj_lora1": _DOUBLE_BLOCK["img_attn.proj"],
    "processor.qkv_lora2": _DOUBLE_BLOCK["txt_attn.qkv"],
    "processor.proj_lora2": _DOUBLE_BLOCK["txt_attn.proj"],
}
_XLABS_SINGLE_BLOCK = {"processor.qkv": ("attn.to_q", "attn.to_k", "attn.to_v"), "processor.proj": ("proj_out",)}


def original_layers(transformer: Any) -> dict[str, list[Rows]]:
    """Each layer of the original model, with the rows of diffusers' layers that make it up."""
    layers = dict(_block_layers(transformer, _DOUBLE_BLOCK, _SINGLE_BLOCK))
    modules = dict(transformer.named_modules())
    embedder = "time_text_embed" if "time_text_embed" in modules else "time_guidance_embed"
    for original, template in _OUTER_LAYERS.items():
        name = template.format(embedder=embedder)
        if name in modules:
            layers[original] = [Rows(name)]
    # The original gives the shift and then the scale, and diffusers the other way round.
    half = transformer.norm_out.linear.out_features // 2
    shift = Rows("norm_out.linear", slice(half, None))
    scale = Rows("norm_out.linear", slice(half))
    return layers | {"final_layer.adaLN_modulation.1": [shift, scale]}


def xlabs_layers(transformer: Any) -> dict[str, list[Rows]]:
    return dict(_block_layers(transformer, _XLABS_DOUBLE_BLOCK, _XLABS_SINGLE_BLOCK))


def _block_layers(
    transformer: Any, double: dict[str, tuple[str, ...]], single: dict[str, tuple[str, ...]]
) -> Iterator[tuple[str, list[Rows]]]:
    for path, block in transformer.named_modules():
        match = re.fullmatch(r"(single_)?transformer_blocks\.(\d+)", path)
        if not match:
            continue
        original_path = f"single_blocks.{match[2]}" if match[1] else f"double_blocks.{match[2]}"
        modules = dict(block.named_modules())
        for original, names in (single if match[1] else double).items():
            pieces = [Rows(f"{path}.{name}") for name in names if name in modules]
            if pieces:
                yield f"{original_path}.{original}", pieces
