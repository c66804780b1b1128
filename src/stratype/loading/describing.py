"""Turns a model's name into a `ModelSpec`, from its configs and headers alone.

Neither torch nor diffusers is imported, so a listing or a refusal comes at once.
"""

from pathlib import Path

from stratype.backends.flux.spec import flux_spec
from stratype.backends.origins import Origin
from stratype.backends.unet.spec import spec_from_configs
from stratype.concepts.fitting import cannot_learn, check_learnable
from stratype.core.families import Family
from stratype.core.profile import Profile
from stratype.core.spec import ModelSpec
from stratype.errors import StratypeError, option
from stratype.headers import Header
from stratype.loading.flux_files import FLUX_PIPELINES, FluxFile, FluxFolder, flux_family_of, is_official_flux
from stratype.loading.folders import ModelFolder, pipeline_name
from stratype.loading.settings import LoadConfig
from stratype.loading.single_file import SingleFile, unet_family_of
from stratype.loading.sources import Folder, locate, locate_model

ModelFiles = ModelFolder | SingleFile | FluxFolder | FluxFile


def describe(loading: LoadConfig) -> ModelSpec:
    """Reads or downloads configs and headers only."""
    return spec_of(open_model(loading), loading)


def describe_for_learning(loading: LoadConfig) -> ModelSpec:
    """Refuses a model that takes no concepts. Nobody should accept a gated model's licence only to be told that."""
    if is_official_flux(loading.model):
        raise cannot_learn(loading.model)
    spec = describe(loading)
    check_learnable(spec)
    return spec


def open_model(loading: LoadConfig) -> ModelFiles:
    """A new architecture is recognised here."""
    source = locate_model(loading.model)
    if isinstance(source, Folder):
        if loading.config:
            raise StratypeError(
                f"{option('config')} is for single-file checkpoints, and {loading.model} has its own configs."
            )
        return _open_folder(source)

    header = Header.read(source)
    flux_family = flux_family_of(header)
    family = flux_family or unet_family_of(source, header)
    config_folder = _open_config_folder(loading.config, source, family) if loading.config else None
    if flux_family:
        assert not isinstance(config_folder, ModelFolder)
        return FluxFile(source, header, family, config_folder)
    assert not isinstance(config_folder, FluxFolder)
    return SingleFile(source, header, family, config_folder, loading.prediction)


def spec_of(files: ModelFiles, loading: LoadConfig) -> ModelSpec:
    if loading.prediction and isinstance(files, FluxFolder | FluxFile):
        raise StratypeError(
            f"{option('prediction')} means nothing to {files.family.title}, which always predicts a flow."
        )
    try:
        _spec_with(Profile(), files, loading)
    except StratypeError:
        raise
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise bad_configs(loading.model, error) from error
    try:
        return _spec_with(files.profile, files, loading)
    except StratypeError as error:
        raise StratypeError(
            f"The layer groups of {loading.model}, set in its profile, do not fit it. {error}"
        ) from error


def bad_configs(name: str, error: Exception) -> StratypeError:
    return StratypeError(f"The configs of {name} describe no model that diffusers can build ({error!r}).")


def _spec_with(profile: Profile, files: ModelFiles, loading: LoadConfig) -> ModelSpec:
    configs = files.configs
    if isinstance(files, FluxFolder | FluxFile):
        return flux_spec(configs["transformer"], configs["vae"], files.scheduler_config, files.index, profile)
    scheduler_config = files.scheduler_config
    if loading.prediction:
        scheduler_config = scheduler_config | {"prediction_type": loading.prediction}
    encoders = [part for part in configs if part.startswith("text_encoder")]
    widths = tuple(int(configs[part]["hidden_size"]) for part in encoders)
    vae_scale_factor = 2 ** (len(configs["vae"]["block_out_channels"]) - 1)
    return spec_from_configs(configs["unet"], scheduler_config, widths, vae_scale_factor, Origin(profile))


def _open_folder(folder: Folder) -> ModelFolder | FluxFolder:
    return FluxFolder(folder) if pipeline_name(folder) in FLUX_PIPELINES else ModelFolder(folder)


def _open_config_folder(name: str, checkpoint: Path, family: Family) -> ModelFolder | FluxFolder:
    source = locate(name, "config folder")
    if isinstance(source, Path):
        raise StratypeError(f"{option('config')} takes a diffusers folder or a Hub name, and {source} is a file.")
    folder = _open_folder(source)
    if folder.family is not family:
        raise StratypeError(
            f"{checkpoint} is {_with_article(family)} model, "
            f"and {option('config')} names {_with_article(folder.family)} one."
        )
    return folder


def _with_article(family: Family) -> str:
    return f"an {family.title}" if family.title.startswith("SD") else f"a {family.title}"
