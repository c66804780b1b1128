"""`export_concept`."""

import logging
import os
from pathlib import Path

from stratype.backends.protocols import Pipeline, PipelineBackbone
from stratype.backends.selection import exporting_backbone_of
from stratype.concepts.arguments import checks_signature
from stratype.concepts.concept import Concept, check_fits
from stratype.concepts.export import Export, Tool, plan_export, write_embedding, write_lora
from stratype.concepts.lora_fit import fit_lora
from stratype.concepts.provenance import warn_if_learned_elsewhere
from stratype.errors import StratypeError, option

logger = logging.getLogger(__name__)

_COMMON_TOKENS = 12_000
"""A BPE vocabulary is in order of frequency."""


@checks_signature
def export_concept(
    concept: Concept | str | os.PathLike[str],
    to: Tool,
    out: str | os.PathLike[str],
    *,
    pipe: Pipeline | None = None,
    overwrite: bool = False,
    name: str | None = None,
) -> list[Path]:
    """Write a concept, or the one in a file, for another tool, and return the files.

    With `to="lora"`, `out` is a folder, the LoRA is fitted on `pipe`, and the files are the LoRA and its embedding.
    `name` is as for `load_concept`.
    """
    export = plan_export(concept, to, out, overwrite, name)
    if to != "lora":
        if pipe is not None:
            logger.warning("%s has no effect, since only %s reads a model.", option("pipe"), option("to", "lora"))
        return write_embedding(export)
    if pipe is None:
        raise StratypeError(f"A LoRA is fitted on a model. Give {option('pipe')}, the one that the concept is for.")
    return export_lora(export, pipe)


def export_lora(export: Export, pipe: Pipeline) -> list[Path]:
    concept = export.concept
    backbone = exporting_backbone_of(pipe)
    check_fits(concept, backbone.spec)
    backbone.check_trainable()
    export.prepare_lora_files()
    warn_if_learned_elsewhere(concept, backbone.spec.identity)

    fit = None
    with backbone.frozen(gradient_checkpointing=False):
        if concept.differs_by_layer:
            logger.info("Fitting a LoRA to <%s>.", concept.name)
            fit = fit_lora(backbone, concept, backbone.spec.profile.words or _common_words(backbone))
        lora = backbone.lora_file(fit.updates if fit else {}, concept.weights)
    return write_lora(export, fit, lora)


def _common_words(backbone: PipelineBackbone) -> list[str]:
    """Frequent tokens that are whole words, which leaves out the pieces of longer ones."""
    texts = {backbone.token_text(token).strip() for token in range(_COMMON_TOKENS)}
    words = [text for text in sorted(texts) if len(text) > 2 and text.isascii() and text.isalpha()]
    return [word for word in words if len(backbone.embed_words(word)[0]) == 1]
