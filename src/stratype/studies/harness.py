"""What the studies share: a model with its protocol and judges, and a cache so that no work is done twice.

Each picture and concept is kept under a hash of all that decides it. So a repeated command resumes, another row or a
larger protocol adds only what is new, and two studies with one cache share their concepts.

Under a launcher every process draws and learns, but only the main one reads or writes the cache.
"""

import gc
import hashlib
import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from importlib.metadata import version
from itertools import groupby
from pathlib import Path
from typing import Any, Protocol

from PIL import Image
from tqdm import tqdm

from stratype.backends.protocols import PipelineBackbone
from stratype.backends.selection import backbone_of, training_backbone_of
from stratype.concepts.concept import Concept
from stratype.concepts.files import load_concept, save_concept
from stratype.core.backbone import TrainingBackbone
from stratype.core.devices import choose_device, choose_dtype, hardware
from stratype.core.profile import Profile
from stratype.distributed import is_main_process, on_main
from stratype.generation.checks import check_sampling
from stratype.generation.notices import report
from stratype.generation.request import Request
from stratype.generation.resolve import CheckedRequest, resolve
from stratype.generation.run import Generation
from stratype.generation.settings import SamplingConfig
from stratype.lettering.settings import Lettering
from stratype.loading.identity import identify
from stratype.loading.pipelines import describe, for_learning, load_pipeline
from stratype.loading.settings import LoadConfig
from stratype.loading.sources import Folder, locate_model
from stratype.pixels import open_picture
from stratype.storage import prepare_folder, write_file
from stratype.studies.judges import Judge, JudgeRole
from stratype.studies.protocol import PROTOCOL_FILE, EvalProtocol
from stratype.studies.settings import TEXT_JUDGE, EvalConfig
from stratype.training.baselines import train_lora
from stratype.training.loop import Progress, train
from stratype.training.photos import PhotoFile
from stratype.training.plan import TrainingPlan
from stratype.training.settings import PAPER_BATCH_SIZE, PAPER_STEPS, TrainingConfig

logger = logging.getLogger(__name__)

FilesBySeed = dict[int, Path]
"""One prompt's files in the main process's cache. A picture that the safety checker blanked has none."""

MakeFiles = Callable[[PipelineBackbone, CheckedRequest], Iterable[bytes]]
"""Gives the content of one file for each picture of a request. It is empty if the picture was blanked."""


class FineTune(Protocol):
    """Other weights for the model under study, which may take long to train."""

    @property
    def key(self) -> object:
        """All that decides the weights, as JSON values."""

    def applied(self) -> AbstractContextManager[Sequence[Concept]]:
        """Within the block the model has the weights. It yields the concepts that call their subjects up."""


class EvalHarness:
    """Loads no weights until something must be drawn or learned."""

    def __init__(self, loading: LoadConfig, settings: EvalConfig, cache: Path) -> None:
        self.loading = loading
        self.settings = settings
        self.cache = cache
        self.spec = describe(loading)
        self.device = choose_device(loading.device)
        self.protocol = self._read_protocol()
        self.judges: dict[JudgeRole, Judge] = {}
        self.blanked: dict[Path, bool] = {}
        """For each picture that the study has asked for, whether the safety checker blanked it."""
        self._loaded: dict[LoadConfig, PipelineBackbone] = {}

    def bundled(self, name: str) -> Path | None:
        """A file or folder that the model has beside its weights. The paper's preset ignores them."""
        folder = locate_model(self.loading.model)
        if self.settings.preset or not isinstance(folder, Folder):
            return None
        folder.fetch(file for file in folder.files() if file.partition("/")[0] == name)
        path = folder.path / name
        return path if path.exists() else None

    def judge(self, role: JudgeRole) -> Judge:
        """The judge that the settings name, else the model's, else the protocol's. It is loaded once."""
        if role not in self.judges:
            named = self.settings.text_judge if role == "text" else self.settings.subject_judge
            default = TEXT_JUDGE if role == "text" else self.protocol.subject_judge
            name = named or self.bundled(f"{role}_judge") or default
            self.judges[role] = Judge(str(name), role, self.device)
        return self.judges[role]

    def backbone(self, loading: LoadConfig | None = None) -> PipelineBackbone:
        """The model under study, or another. Only one is in memory at a time."""
        loading = loading or self.loading
        if loading not in self._loaded:
            self._loaded.clear()
            gc.collect()
            pipe = load_pipeline(loading)
            pipe.set_progress_bar_config(disable=True)
            self._loaded[loading] = backbone_of(pipe)
        return self._loaded[loading]

    def hardware(self, loading: LoadConfig) -> str:
        return hardware(self.device, choose_dtype(loading.dtype, self.device, self.spec))

    @property
    def sampling(self) -> SamplingConfig:
        """The model's default sampler, or under the preset that of P+ section 8."""
        sampling = SamplingConfig(seed=self.settings.seed, plain=True, batch_size=self.settings.batch_size)
        if self.settings.preset:
            return replace(sampling, scheduler="pndm", steps=50, guidance=7.5)
        return replace(sampling, steps=self.spec.steps, guidance=self.spec.guidance)

    def draw(
        self,
        prompts: Sequence[str],
        count: int,
        loading: LoadConfig | None = None,
        *,
        layers: Mapping[str, Sequence[str]] = {},
        concepts: Sequence[Concept] = (),
        fine_tune: FineTune | None = None,
        lettering: Lettering | None = None,
        controlnet: str | None = None,
        make_files: MakeFiles | None = None,
        folder: str = "pictures",
        suffix: str = ".png",
    ) -> list[FilesBySeed]:
        """Draw `count` pictures of each prompt, unless they are in the cache. Each picture has the next seed.

        `layers` gives each selector a prompt for each of `prompts`. With `make_files`, something other than the PNG is
        kept of each picture. A `fine_tune` brings the concepts with it.
        """
        loading = loading or self.loading
        sampling = self.sampling
        check_sampling(sampling, self.spec)
        first_seed = self.settings.seed
        seeds = range(first_seed, first_seed + len(prompts) * count)

        def of_seed(values: Sequence[str], seed: int) -> str:
            return values[(seed - first_seed) // count]

        def look_in_cache() -> tuple[FilesBySeed, list[list[int]]]:
            prepare_folder(self.cache / folder)
            shared = [self._weights_key(loading), [concept.digest for concept in concepts], lettering, controlnet]
            if fine_tune:
                shared.append(fine_tune.key)
            paths = {}
            for seed in seeds:
                layer_prompts = {selector: of_seed(values, seed) for selector, values in layers.items()}
                key = _hash(shared, (of_seed(prompts, seed), layer_prompts), replace(sampling, seed=seed, batch_size=1))
                paths[seed] = self.cache / folder / f"{key}{suffix}"
            return paths, _missing_runs(paths)

        paths, missing_runs = on_main(look_in_cache)
        for run in missing_runs:
            routes = []
            for selector, values in layers.items():
                routes.append((selector, [of_seed(values, seed) for seed in run]))
            request = Request(
                prompts=[of_seed(prompts, seed) for seed in run],
                layers=routes,
                text="auto" if lettering else None,
                sampling=replace(sampling, seed=run[0]),
                lettering=lettering or Lettering(),
                controlnet=controlnet,
            )
            with fine_tune.applied() if fine_tune else nullcontext(concepts) as run_concepts:
                request = replace(request, concepts=run_concepts)
                self._fill_cache([paths[seed] for seed in run], request, loading, make_files or _png_files)

        self.blanked |= on_main(lambda: {path: path.stat().st_size == 0 for path in paths.values()})
        files: list[FilesBySeed] = [{} for _ in prompts]
        for seed, path in paths.items():
            if not self.blanked[path]:
                files[(seed - first_seed) // count][seed] = path
        return files

    def learn(
        self, name: str, like: str, photos: Sequence[PhotoFile], *, plain_lora: bool = False, **options: Any
    ) -> Concept:
        """Learn a concept, unless it is in the cache. `options` are fields of `TrainingConfig`.

        P+ tunes no weights, so a run that does is as `learn --tune` makes it. A `plain_lora` learns no vectors.
        """
        options["seed"] = self.settings.seed
        profile = Profile(learning_rate=self.spec.profile.learning_rate, captions=self.spec.profile.captions)
        if options.get("tune"):
            profile = replace(profile, tuning=self.spec.profile.tuning)
        else:
            options["preset"] = self.settings.preset
            options["batch_size"] = self.protocol.learning_batch_size
            options["learning_rate"] = self.protocol.learning_rate
        loading = for_learning(self.loading)

        def look_in_cache() -> tuple[Path, bool]:
            digests = [photo.digest for photo in photos]
            key = _hash(self._weights_key(loading), profile, like, digests, sorted(options.items()))
            method = "lora" if plain_lora else options["method"]
            path = self.cache / "concepts" / f"{name}-{method}-{key}.safetensors"
            return path, path.exists()

        path, is_cached = on_main(look_in_cache)
        if not is_cached:
            backbone = training_backbone_of(self.backbone(loading).pipe)
            files = [photo.path for photo in photos]
            plan = TrainingPlan(files, name, like, TrainingConfig(**options), backbone.spec)
            checkpoint = path.with_suffix(".checkpoint")
            if plain_lora:
                logger.info("Training a LoRA on %s.", name)
                concept = train_lora(backbone, plan)
            else:
                concept = _train_with_bar(backbone, plan, checkpoint)
            if is_main_process():
                prepare_folder(path.parent)
                save_concept(concept, path, overwrite=True)
                checkpoint.unlink(missing_ok=True)
        return on_main(lambda: load_concept(path))

    def _fill_cache(self, paths: Sequence[Path], request: Request, loading: LoadConfig, make_files: MakeFiles) -> None:
        backbone = self.backbone(loading)
        checked = resolve(request, backbone.spec)
        report(checked.notices, logging.WARNING)  # Announcing each text would take hundreds of lines.
        contents = make_files(backbone, checked)
        for path, content in zip(tqdm(paths, "Drawing", leave=False, unit="picture"), contents, strict=True):
            if is_main_process():
                write_file(path, content, overwrite=True)

    def _weights_key(self, loading: LoadConfig) -> object:
        return asdict(identify(loading)), loading.prediction, self.hardware(loading), version("stratype")

    def _read_protocol(self) -> EvalProtocol:
        settings = self.settings
        if settings.preset:
            protocol = EvalProtocol(learning_batch_size=PAPER_BATCH_SIZE)
        else:
            protocol = EvalProtocol(learning_steps=self.spec.profile.learning_steps or PAPER_STEPS)
        for path in (self.bundled(PROTOCOL_FILE), settings.protocol):
            if path:
                protocol = protocol.updated(path)
        if settings.quick:
            protocol = protocol.shortened()
        if settings.count:
            protocol = protocol.with_count(settings.count)
        return protocol


def open_pictures(files: FilesBySeed) -> list[Image.Image]:
    """In the order of their seeds. Only the main process can open them."""
    return [open_picture(path) for path in files.values()]


def _train_with_bar(backbone: TrainingBackbone, plan: TrainingPlan, checkpoint: Path) -> Concept:
    with tqdm(desc=f"Learning <{plan.name}>", total=plan.steps, leave=False, unit="step") as bar:

        def show(progress: Progress) -> None:
            bar.update(progress.step - bar.n)

        return train(backbone, plan, checkpoint=checkpoint, on_progress=show)


def _png_files(backbone: PipelineBackbone, checked: CheckedRequest) -> Iterator[bytes]:
    for picture in Generation(backbone, checked):
        yield b"" if picture.blanked else picture.png()


def _missing_runs(paths: FilesBySeed) -> list[list[int]]:
    """The seeds whose files do not exist, in runs of consecutive seeds, each of which one request can draw."""
    runs = groupby(paths, lambda seed: paths[seed].exists())
    return [list(seeds) for exists, seeds in runs if not exists]


def _hash(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, default=asdict).encode()).hexdigest()[:20]
