"""Chooses the backend for a pipeline. A new kind of model is added here."""

from stratype.backends.protocols import ExportingBackbone, Pipeline, PipelineBackbone
from stratype.backends.unet.backbone import UNetBackbone
from stratype.core.backbone import TrainingBackbone


def backbone_of(pipe: Pipeline) -> PipelineBackbone:
    return UNetBackbone(pipe)


def training_backbone_of(pipe: Pipeline) -> TrainingBackbone:
    return UNetBackbone(pipe)


def exporting_backbone_of(pipe: Pipeline) -> ExportingBackbone:
    return UNetBackbone(pipe)
