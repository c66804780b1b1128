"""What the studies share: a model with its protocol and judges, and work that is never done twice.

Each picture and concept is kept under a hash of all that decides it. So a repeated command resumes, another row or a
larger protocol adds only what is new, and two studies with one cache share their concepts.
"""

import gc
import hashlib
import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from importlib.metadata import version
from itertools import groupby
from pathlib import Path
from typing import Any

from PIL import Image
from tqdm import tqdm

from stratype.api.learning import learn
from stratype.backends.unet.backbone import UNetBackbone
from stratype.concepts.concept import Concept
from stratype.concepts.files import load_concept, save_concept
from stratype.core.devices import choose_device, choose_dtype, hardware
from stratype.core.profile import Profile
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
from stratype.studies.judges import Judge
from stratype.studies.protocol import PROTOCOL_FILE, Protocol
from stratype.studies.settings import SUBJECT_JUDGE, TEXT_JUDGE, EvalConfig
from stratype.training.photos import PhotoFile
from stratype.training.settings import PAPER_BATCH_SIZE, PAPER_STEPS


class EvalHarness:
    """Loads no weights until something must be drawn or learned."""

    def __init__(self, loading: LoadConfig, settings: EvalConfig, cache: Path) -> None:
        self.loading, self.settings, self.cache = loading, settings, cache
        self.spec, self.device = describe(loading), choose_device(loading.device)
        self.hardware = hardware(self.device, choose_dtype(loading.dtype, self.device))
        self.protocol = self._protocol()
        self.judges: dict[str, Judge] = {}
        self.blanked: dict[Path, bool] = {}
        self._loaded: dict[LoadConfig, UNetBackbone] = {}

    def carried(self, name: str) -> Path | None:
        """A file or folder that the model has beside its weights. The paper's preset ignores them."""
        folder = locate_model(self.loading.model)
        if self.settings.preset or not isinstance(folder, Folder):
            return None
        folder.fetch(file for file in folder.files() if file.partition("/")[0] == name)
        return path if (path := folder.path / name).exists() else None

    def judge(self, role: str) -> Judge:
        """The `text` or the `subject` judge."""
        named, usual = getattr(self.settings, f"{role}_judge"), {"text": TEXT_JUDGE, "subject": SUBJECT_JUDGE}[role]
        self.judges[role] = Judge(named or str(self.carried(f"{role}_judge") or usual), role, self.device)
        return self.judges[role]

    def model(self, loading: LoadConfig | None = None) -> UNetBackbone:
        """Only one is in memory at a time."""
        if (loading := loading or self.loading) not in self._loaded:
            self._loaded.clear()
            gc.collect()
            self._loaded[loading] = UNetBackbone(load_pipeline(loading))
            self._loaded[loading].pipe.set_progress_bar_config(disable=True)
        return self._loaded[loading]

    @property
    def sampling(self) -> SamplingConfig:
        """The model's own, or that of P+ section 8."""
        sampling = SamplingConfig(seed=self.settings.seed, plain=True, batch_size=self.settings.batch_size)
        if self.settings.preset:
            return replace(sampling, scheduler="pndm", steps=50, guidance=7.5)
        return replace(sampling, steps=self.spec.steps, guidance=self.spec.guidance)

    def draw(
        self, prompts: Sequence[str], count: int, loading: LoadConfig | None = None, **request: Any
    ) -> list[dict[int, Image.Image]]:
        """For each prompt, its pictures by seed, less any that were blanked. `request` is as in `Request`."""

        def pngs(model: UNetBackbone, checked: CheckedRequest) -> Iterator[bytes]:
            return (b"" if picture.blanked else picture.png() for picture in Generation(model, checked))

        made = self.make("pictures", ".png", pngs, prompts, count, loading, **request)
        return [{seed: open_picture(path) for seed, path in own.items()} for own in made]

    def make(
        self,
        folder: str,
        suffix: str,
        files_of: Callable[[UNetBackbone, CheckedRequest], Iterable[bytes]],
        prompts: Sequence[str],
        count: int,
        loading: LoadConfig | None = None,
        *,
        layers: Mapping[str, Sequence[str]] = {},
        concepts: Sequence[Concept] = (),
        lettering: Lettering | None = None,
        controlnet: str | None = None,
    ) -> list[dict[int, Path]]:
        """As `draw`, for any file that is made from each picture. An empty one stands for a blanked picture."""
        sampling, first = self.sampling, self.settings.seed
        each = {seed: (seed - first) // count for seed in range(first, first + len(prompts) * count)}
        shared = [self._weights(loading), [own.digest for own in concepts], lettering, controlnet]
        paths = {}
        for seed, index in each.items():
            told = prompts[index], {selector: own[index] for selector, own in layers.items()}
            key = _key(shared, told, replace(sampling, seed=seed, batch_size=1))
            paths[seed] = self.cache / folder / f"{key}{suffix}"
        prepare_folder(self.cache / folder)

        for seeds in [list(run) for done, run in groupby(paths, lambda seed: paths[seed].exists()) if not done]:
            request = Request(
                prompts=[prompts[each[seed]] for seed in seeds],
                layers=[(selector, [own[each[seed]] for seed in seeds]) for selector, own in layers.items()],
                concepts=concepts,
                text="auto" if lettering else None,
                sampling=replace(sampling, seed=seeds[0]),
                lettering=lettering or Lettering(),
                controlnet=controlnet,
            )
            model = self.model(loading)
            checked = resolve(request, model.spec)
            report(checked.notices, logging.WARNING)  # Announcing each text would take hundreds of lines.
            files = files_of(model, checked)
            for seed, data in zip(tqdm(seeds, "Drawing", leave=False, unit="picture"), files, strict=True):
                write_file(paths[seed], data, overwrite=True)

        made: list[dict[int, Path]] = [{} for _ in prompts]
        for seed, path in paths.items():
            self.blanked[path] = not path.stat().st_size
            if not self.blanked[path]:
                made[each[seed]][seed] = path
        return made

    def learn(self, name: str, like: str, photos: Sequence[PhotoFile], **learning: Any) -> Concept:
        """`learning` is as in `TrainingConfig`."""
        settings = self.settings
        learning |= {"preset": settings.preset, "seed": settings.seed, "batch_size": self.protocol.learning_batch_size}
        profile = self.spec.profile
        habits = Profile(learning_rate=profile.learning_rate, captions=profile.captions)
        loading = for_learning(self.loading)
        key = _key(self._weights(loading), habits, like, [photo.digest for photo in photos], sorted(learning.items()))
        path = self.cache / "concepts" / f"{name}-{learning['method']}-{key}.safetensors"
        if not path.exists():
            pipe = self.model(loading).pipe
            checkpoint = path.with_suffix(".checkpoint")
            with tqdm(desc=f"Learning <{name}>", total=learning["steps"], leave=False, unit="step") as bar:
                learning |= {"checkpoint": checkpoint, "on_progress": lambda now: bar.update(now.step - bar.n)}
                concept = learn(pipe, [photo.path for photo in photos], name=name, like=like, **learning)
            save_concept(concept, path, overwrite=True)
            checkpoint.unlink(missing_ok=True)
        return load_concept(path)

    def _weights(self, loading: LoadConfig | None = None) -> object:
        loading = loading or self.loading
        machine = hardware(self.device, choose_dtype(loading.dtype, self.device))
        return asdict(identify(loading)), loading.prediction, machine, version("stratype")

    def _protocol(self) -> Protocol:
        settings = self.settings
        if settings.preset:
            protocol = Protocol(learning_batch_size=PAPER_BATCH_SIZE)
        else:
            protocol = Protocol(learning_steps=self.spec.profile.learning_steps or PAPER_STEPS)
        for path in filter(None, (self.carried(PROTOCOL_FILE), settings.protocol)):
            protocol = protocol.updated(path)
        protocol = protocol.quickened() if settings.quick else protocol
        return protocol.counted(settings.count) if settings.count else protocol


def _key(*causes: object) -> str:
    return hashlib.sha256(json.dumps(causes, default=asdict).encode()).hexdigest()[:20]
