"""Reads the prediction type that a single-file checkpoint declares: in its metadata, its keys or a YAML file."""

import re
from pathlib import Path

from stratype.errors import StratypeError
from stratype.headers import Header
from stratype.textfiles import read_text

EPSILON = "epsilon"
VELOCITY = "v_prediction"

_SPELLINGS = {"eps": EPSILON, "epsilon": EPSILON, "v": VELOCITY, "v_prediction": VELOCITY}


def declared_prediction(path: Path, header: Header) -> str | None:
    """Tools write `epsilon` by default, so any sign of velocity outweighs it."""
    declared = {_SPELLINGS.get(claim.lower(), claim) for claim in _claims(path, header)}
    unknown = declared - {EPSILON, VELOCITY}
    if unknown:
        raise StratypeError(f"{path} predicts {min(unknown)!r}. Stratype works with epsilon and v-prediction.")
    if VELOCITY in declared:
        return VELOCITY
    return EPSILON if declared else None


def _claims(path: Path, header: Header) -> list[str]:
    claims = []
    for key in ("modelspec.prediction_type", "modelspec.predict_key"):
        if header.metadata.get(key):
            claims.append(header.metadata[key])
    if header.metadata.get("modelspec.architecture", "").endswith("768-v"):
        claims.append(VELOCITY)
    if "v_pred" in header.shapes or "ztsnr" in header.shapes:
        claims.append(VELOCITY)
    yaml = path.with_suffix(".yaml")
    if yaml.is_file():
        match = re.search(r"^[ \t]*parameterization:[ \t\"']*(\w+)", read_text(yaml), re.MULTILINE)
        claims.append(match[1] if match else EPSILON)
    return claims
