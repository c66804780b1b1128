"""DreamBooth, the paper's baseline, on one subject (figure 8) or a pair (figure 14)."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from stratype.backends.selection import training_backbone_of
from stratype.concepts.concept import Concept
from stratype.loading.pipelines import for_learning
from stratype.studies.harness import EvalHarness
from stratype.studies.subject_photos import Subject
from stratype.training.baselines import DreamBooth, train_dreambooth
from stratype.training.plan import TrainingPlan
from stratype.training.settings import TrainingConfig

logger = logging.getLogger(__name__)


class DreamBoothRun:
    """A whole denoiser is too large to cache. So it is trained when a picture is missing, and only those are kept."""

    def __init__(self, harness: EvalHarness, subjects: Sequence[Subject]) -> None:
        self._harness = harness
        self._subjects = subjects

    @property
    def key(self) -> object:
        harness = self._harness
        subjects = [(subject.name, subject.record) for subject in self._subjects]
        return subjects, harness.protocol.dreambooth_settings, harness.settings.seed, harness.spec.profile.captions

    @contextmanager
    def applied(self) -> Iterator[Sequence[Concept]]:
        trained = self._trained
        backbone = training_backbone_of(self._harness.backbone().pipe)
        with backbone.with_denoiser_parameters(trained.parameters):
            yield trained.triggers

    @cached_property
    def _trained(self) -> DreamBooth:
        harness = self._harness
        backbone = training_backbone_of(harness.backbone(for_learning(harness.loading)).pipe)
        config = TrainingConfig(seed=harness.settings.seed)
        plans = []
        for subject in self._subjects:
            files = [photo.path for photo in subject.photos]
            plans.append(TrainingPlan(files, subject.name, subject.like, config, backbone.spec))
        logger.info("Training DreamBooth on %s.", " and ".join(subject.name for subject in self._subjects))
        return train_dreambooth(backbone, plans, **harness.protocol.dreambooth_settings)
