"""`learn` and `predict`."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from stratype.api.keywords import Concepts, File, as_concept, as_concepts, as_prompt_list, refuse_load_settings
from stratype.backends.protocols import Pipeline
from stratype.backends.selection import backbone_of, training_backbone_of
from stratype.concepts.concept import Concept
from stratype.concepts.embedding import concept_vectors, concept_weights
from stratype.core.conditioning import Conditioning
from stratype.distributed import is_main_process
from stratype.errors import StratypeError, option
from stratype.generation.checks import check_routes_and_concepts
from stratype.generation.pictures import png_bytes
from stratype.generation.previews import draw_previews, preview_due
from stratype.generation.prompts import read_prompts
from stratype.generation.request import Prompts, Request
from stratype.generation.sheets import Cell, Row, draw_sheet
from stratype.pixels import PictureSource
from stratype.storage import next_number, prepare_folder, write_numbered
from stratype.training.checkpoints import check_no_unfinished_run
from stratype.training.files import RunFiles
from stratype.training.identity import identify_plan
from stratype.training.loop import Progress, train
from stratype.training.memory import optional_preview
from stratype.training.objective import LossTerm
from stratype.training.plan import TrainingPlan
from stratype.training.settings import TrainingConfig
from stratype.validation import validated

OnProgress = Callable[[Progress], object]


def learn(
    pipe: Pipeline,
    photos: PictureSource | Iterable[PictureSource],
    *,
    name: str,
    like: str | None = None,
    from_: Concept | File | None = None,
    out: File | None = None,
    resume: bool | None = None,
    overwrite: bool = False,
    previews: bool = False,
    checkpoint: File | None = None,
    losses: LossTerm | Iterable[LossTerm] | None = None,
    on_progress: OnProgress | None = None,
    **settings: Any,
) -> Concept:
    """Learn the concept `<name>` from a folder of photos, or a list of files or PIL images.

    It starts from the word `like`, or from the concept `from_`. `settings` are the command's options. With `out`, the
    concept is also written to that file, and `resume`, `overwrite` and `previews` act as they do for the command.
    `checkpoint` names a file to keep the run in, and to resume from if it exists. `losses` are added to the paper's
    objective. `on_progress` is called before the first step and after each.
    """
    refuse_load_settings(settings)
    config = TrainingConfig.from_keywords(**settings)
    name = validated(str, name, option("name"))
    like = None if like is None else validated(str, like, option("like"))
    start = None if from_ is None else as_concept(from_, "from_")
    out_path = _optional_path(out, "out")
    checkpoint_path = _optional_path(checkpoint, "checkpoint")
    overwrite = validated(bool, overwrite, option("overwrite"))
    previews = validated(bool, previews, option("previews"))
    if resume is None:
        resume = checkpoint_path is not None and not overwrite
    resume = validated(bool, resume, option("resume"))
    terms = _loss_terms(losses)
    if on_progress is not None and not callable(on_progress):
        raise StratypeError(f"{option('on_progress')} must be a function that takes a Progress, not {on_progress!r}.")
    on_progress = on_progress or _ignore

    if previews and out_path is None:
        raise StratypeError(f"{option('previews')} are saved beside the concept's file, so give {option('out')} too.")
    if (resume or overwrite) and out_path is None and checkpoint_path is None:
        asked = option("resume" if resume else "overwrite")
        raise StratypeError(f"{asked} needs a file to act on. Give {option('out')} or {option('checkpoint')}.")

    backbone = training_backbone_of(pipe)
    plan = TrainingPlan(photos, name, like, config, backbone.spec, start)
    if out_path is None:
        if checkpoint_path and not resume and not overwrite:
            check_no_unfinished_run(checkpoint_path)
        return train(backbone, plan, terms, checkpoint_path, on_progress, resume=resume)

    files = RunFiles(out_path, resume=resume, overwrite=overwrite, previews=previews, checkpoint=checkpoint_path)
    with files.claimed(plan, lambda plan: identify_plan(plan, terms, backbone.spec.identity)):
        return train_to_files(pipe, plan, files, terms, on_progress)


def predict(
    pipe: Pipeline, prompt: Prompts, concepts: Concepts | None, latents: Tensor, timesteps: Tensor | float
) -> Tensor:
    """The denoiser's output for noisy `latents`, in float32 and without guidance: the noise, or the velocity.

    Gradients reach the latents and the concepts' vectors, wherever those have `requires_grad`. `prompt` and
    `timesteps` are each one for the whole batch, or one for each latent.
    """
    backbone = backbone_of(pipe)
    spec = backbone.spec
    if spec.is_inpainting:
        raise StratypeError("This is an inpainting model, whose denoiser also needs a mask. Use its base model.")
    if not isinstance(latents, Tensor) or latents.ndim != 4 or 0 in latents.shape:
        raise StratypeError(f"{option('latents')} must be a tensor of shape [batch, channels, rows, columns].")
    timesteps = _as_timesteps(timesteps, len(latents), spec.num_train_timesteps)

    request = Request(prompts=as_prompt_list(prompt), concepts=as_concepts(concepts), text=None)
    picture_prompts = read_prompts(request, spec.added_tokens)
    check_routes_and_concepts(picture_prompts, request.concepts, spec)
    prompts = [picture_prompt.base for picture_prompt in picture_prompts]
    if len(prompts) == 1:
        prompts *= len(latents)
    if len(prompts) != len(latents):
        raise StratypeError(f"Give one prompt, or one for each of the {len(latents)} latents, not {len(prompts)}.")

    encoded = backbone.encode_prompts(prompts, concept_vectors(backbone, request.concepts))
    conditioning = Conditioning.uniform(encoded, prompts, spec.layers)
    conditioning = replace(conditioning, weights=concept_weights(backbone, request.concepts))
    return backbone.predict(latents.to(backbone.device), timesteps.to(backbone.device), conditioning)


def train_to_files(
    pipe: Pipeline,
    plan: TrainingPlan,
    files: RunFiles,
    losses: Sequence[LossTerm] = (),
    on_progress: OnProgress = lambda _: None,
    on_preview: Callable[[Path], object] = lambda _: None,
) -> Concept:
    """Train, and write the previews and the concept. The caller has claimed `files`."""

    def after_step(progress: Progress) -> None:
        on_progress(progress)
        has_stepped = bool(progress.losses)
        if files.previews and is_main_process() and has_stepped and preview_due(progress.step, progress.steps):
            with optional_preview(progress.step):
                on_preview(_write_preview(pipe, plan, progress, files.previews))

    with files.saying_how_to_resume():
        concept = train(training_backbone_of(pipe), plan, losses, files.checkpoint, after_step, resume=files.resume)
        files.save(concept, plan)
    return concept


def _write_preview(pipe: Pipeline, plan: TrainingPlan, progress: Progress, folder: Path) -> Path:
    pictures = draw_previews(backbone_of(pipe), progress.concept, plan.captions[0][0].source, plan.size)
    caption = f"{pictures[0].prompt}\nprobe loss {progress.probe_loss:.4f}"
    row = Row(f"Step {progress.step}", caption, [Cell(picture.image) for picture in pictures])
    prepare_folder(folder)
    return write_numbered(folder, f"step-{progress.step}.png", png_bytes(draw_sheet("", [row])), next_number(folder))


def _as_timesteps(timesteps: object, count: int, limit: int) -> Tensor:
    wanted = f"{option('timesteps')} must be one number from 0 to {limit}, or one for each of the {count} latents."
    try:
        tensor = torch.as_tensor(timesteps).expand(count)
    except (TypeError, ValueError, RuntimeError) as error:
        raise StratypeError(wanted) from error
    if not ((tensor >= 0) & (tensor <= limit)).all():
        raise StratypeError(wanted)
    return tensor


def _optional_path(path: object, keyword: str) -> Path | None:
    if path is None or path == "":
        return None
    if not isinstance(path, str | os.PathLike):
        raise StratypeError(f"{option(keyword)} must be the path of a file, not {path!r}.")
    return Path(path)


def _loss_terms(losses: LossTerm | Iterable[LossTerm] | None) -> list[LossTerm]:
    if losses is None:
        return []
    terms = list(losses) if isinstance(losses, Iterable) else [losses]
    for term in terms:
        if not callable(term):
            raise StratypeError(f"Each of {option('losses')} must be a function that takes an Attempt, not {term!r}.")
    return terms


def _ignore(_progress: Progress) -> None:
    pass
