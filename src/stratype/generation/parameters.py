"""The `parameters` text that A1111 and Civitai read from a PNG."""

import json
import re

from stratype.generation.recipes import Recipe

_SAMPLERS = {
    "PNDM": "PLMS",
    "EulerDiscrete": "Euler",
    "EulerAncestralDiscrete": "Euler a",
    "HeunDiscrete": "Heun",
    "LMSDiscrete": "LMS",
    "DPMSolverMultistep": "DPM++ 2M",
    "UniPCMultistep": "UniPC",
}


def parameters_text(recipe: Recipe) -> str:
    sampling, model = recipe["sampling"], recipe.get("weights", {}).get("model", {})
    sampler = recipe["scheduler"]["class"].removesuffix("Scheduler")
    pairs = {
        "Steps": sampling["steps"],
        "Sampler": _SAMPLERS.get(sampler, sampler),
        "Schedule type": "Karras" if recipe["scheduler"]["karras"] else "Automatic",
        "CFG scale": f"{sampling['guidance']:g}",
        "Seed": sampling["seed"],
        "Size": f"{sampling['width']}x{sampling['height']}",
        "Model hash": model.get("hash"),
        "Model": model.get("name"),
        "Denoising strength": sampling["strength"],
        "Clip skip": sampling["clip_skip"] if sampling["clip_skip"] > 1 else None,
        "RNG": "CPU",
        "Layer prompts": "; ".join("=".join(pair) for pair in recipe["layers"]) or None,
    }
    lines = [_one_line(recipe["prompt"])]
    if sampling["negative_prompt"]:
        lines.append(f"Negative prompt: {_one_line(sampling['negative_prompt'])}")
    lines.append(", ".join(f"{key}: {_quoted(str(value))}" for key, value in pairs.items() if value is not None))
    return "\n".join(lines)


def _one_line(prompt: str) -> str:
    """Readers tell the parts by how lines begin. CLIP ignores line breaks and case, so a prompt can give both up."""
    return re.sub(r"^(Negative prompt|Steps):", lambda match: match[0].lower(), " ".join(prompt.split()))


def _quoted(value: str) -> str:
    return json.dumps(value, ensure_ascii=False) if re.search(r'[,:"\r\n]', value) else value
