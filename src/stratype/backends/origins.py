"""Remembers what the loader knew of a denoiser's files, since a stock pipeline has no place to keep it."""

import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stratype.core.identity import Identity
from stratype.core.profile import PROFILE_FILE, Profile

if TYPE_CHECKING:  # A model is described without torch.
    from torch import nn


@dataclass(frozen=True)
class Origin:
    profile: Profile
    identity: Identity | None = None


_origins: "weakref.WeakKeyDictionary[nn.Module, Origin]" = weakref.WeakKeyDictionary()


def remember_origin(denoiser: "nn.Module", origin: Origin) -> None:
    _origins[denoiser] = origin


def origin_of(denoiser: Any) -> Origin:
    """A model that the caller loaded from a diffusers folder still has that folder's profile."""
    if denoiser in _origins:
        return _origins[denoiser]
    source = Path(denoiser.config.get("_name_or_path", ""))
    path = source.parent / PROFILE_FILE
    return Origin(Profile.read(path) if source.name in ("unet", "transformer") and path.is_file() else Profile())
