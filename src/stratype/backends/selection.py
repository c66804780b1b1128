"""Chooses the backend for a pipeline. A new kind of model is added here."""

from stratype.backends.flux.backbone import FluxBackbone, is_flux
from stratype.backends.protocols import ExportingBackbone, Pipeline, PipelineBackbone
from stratype.backends.unet.backbone import UNetBackbone
from stratype.concepts.fitting import cannot_learn
from stratype.core.backbone import TrainingBackbone


def backbone_of(pipe: Pipeline) -> PipelineBackbone:
    return FluxBackbone(pipe) if is_flux(pipe) else UNetBackbone(pipe)


def training_backbone_of(pipe: Pipeline) -> TrainingBackbone:
    return exporting_backbone_of(pipe)


def exporting_backbone_of(pipe: Pipeline) -> ExportingBackbone:
    if is_flux(pipe):
        raise cannot_learn(FluxBackbone(pipe).spec.family.title)
    return UNetBackbone(pipe)
