"""The `parameters` text that A1111 and Civitai read from a PNG."""

import json
import re

from stratype.generation.recipes import Recipe, SchedulerRecord

_SAMPLERS = {
    "PNDM": "PLMS",
    "EulerDiscrete": "Euler",
    "FlowMatchEulerDiscrete": "Euler",
    "EulerAncestralDiscrete": "Euler a",
    "HeunDiscrete": "Heun",
    "LMSDiscrete": "LMS",
    "DPMSolverMultistep": "DPM++ 2M",
    "DPMSolverSinglestep": "DPM++ SDE",
    "UniPCMultistep": "UniPC",
}
_OWN_TIMESTEPS = ("DDIM", "PLMS", "UniPC", "LCM")
"""A1111's samplers that choose their timesteps for themselves."""


def parameters_text(recipe: Recipe, size: tuple[int, int]) -> str:
    sampling = recipe["sampling"]
    weights = recipe.get("weights")
    model = weights["model"] if weights else None
    vae = weights["vae"] if weights else None
    sampler = _sampler(recipe["scheduler"])
    pairs = {
        "Steps": sampling["steps"],
        "Sampler": sampler,
        "Schedule type": _schedule_type(recipe["scheduler"], sampler),
        "CFG scale": f"{max(sampling['guidance'], 1):g}",  # diffusers takes any lower scale as 1, and A1111 does not.
        "True CFG scale": sampling.get("true_cfg"),
        "Seed": sampling["seed"],
        "Size": f"{size[0]}x{size[1]}",
        "Model hash": model and model["hash"],
        "Model": model and model["name"],
        "VAE hash": vae and vae["hash"],
        "VAE": vae and vae["name"],
        "Denoising strength": sampling["strength"],
        "Clip skip": sampling["clip_skip"] if sampling["clip_skip"] > 1 else None,
        "RNG": "CPU",
        "Emphasis": _emphasis(recipe),
        "Layer prompts": _routes(recipe["layers"]),
        "Region prompts": _routes(recipe.get("regions", [])),
    }
    loras = [_lora_tag(lora["name"], weight) for lora, weight in weights["loras"]] if weights else []
    lines = [_one_line(" ".join([recipe["prompt"], *loras]))]
    if sampling["negative_prompt"]:
        lines.append(f"Negative prompt: {_one_line(sampling['negative_prompt'])}")
    lines.append(", ".join(f"{key}: {_quoted(str(value))}" for key, value in pairs.items() if value is not None))
    return "\n".join(lines)


def _routes(pairs: list[tuple[str, str]]) -> str | None:
    return "; ".join("=".join(pair) for pair in pairs) or None


def _sampler(scheduler: SchedulerRecord) -> str:
    kind = scheduler["class"].removesuffix("Scheduler")
    sampler = _SAMPLERS.get(kind, kind)
    return f"{sampler} SDE" if sampler == "DPM++ 2M" and scheduler.get("stochastic") else sampler


def _schedule_type(scheduler: SchedulerRecord, sampler: str) -> str:
    if scheduler["karras"]:
        return "Karras"
    if sampler in _OWN_TIMESTEPS:
        return "Automatic"
    if scheduler.get("trailing"):
        return "SGM Uniform"
    return "Uniform" if sampler.startswith("DPM++") else "Automatic"  # For these, A1111's automatic choice is Karras.


def _emphasis(recipe: Recipe) -> str | None:
    """How brackets were read, where that is not as A1111 does by default."""
    if recipe["sampling"]["plain"]:
        return "None"
    return None if recipe["renormalises_emphasis"] else "No norm"


def _lora_tag(name: str, weight: float) -> str:
    return f"<lora:{re.sub('[<>:]', '_', name)}:{weight:g}>"


def _one_line(prompt: str) -> str:
    """Readers tell the parts by how lines begin. CLIP ignores line breaks and case, so a prompt can give both up."""
    return re.sub(r"^(Negative prompt|Steps):", lambda match: match[0].lower(), " ".join(prompt.split()))


def _quoted(value: str) -> str:
    return json.dumps(value, ensure_ascii=False) if re.search(r'[,:"\r\n]', value) else value
