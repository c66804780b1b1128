"""How a message names a setting that its tab has no field for. Each phrase fits the sentences that use it."""

_PHRASES = {
    "concepts": "the file button at the top of the page",
    "loras": "the command that starts the studio",
    "prompts": "the command line",
    "layers": "the Layers tab",
    "regions": "the Layers tab",
    "text": "The Lettering tab",
    "image": "a picture in the Lettering tab",
    "mask": "a painted mask",
    "vae": "VAE",
}


def without_field(keyword: str, value: str | None) -> str:
    if keyword == "dtype":
        return f"starting the studio in {value or 'another precision'}"
    phrase = _PHRASES.get(keyword, f"the {keyword.replace('_', ' ')} setting")
    return phrase if value is None else f"{phrase} set to {value}"
