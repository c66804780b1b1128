"""Lets a prompt use the embeddings that come inside a LoRA's file, with no `--concept`, as A1111 does."""

import logging
import re
from dataclasses import replace
from pathlib import Path

from stratype.generation.pictures import read_recipe
from stratype.generation.request import Prompts, Request
from stratype.loading.loras import bundled_concepts
from stratype.loading.settings import LoadConfig
from stratype.prompts.finding.texts import find_texts

logger = logging.getLogger(__name__)


def with_bundled_concepts(request: Request, loading: LoadConfig, redrawn: Path | None = None) -> Request:
    """`request`, with each bundled embedding that its prompts, or the recipe in `redrawn`, call for."""
    recorded = {record["digest"] for record in read_recipe(redrawn)["concepts"]} if redrawn else set()
    given = {concept.name for concept in request.concepts} | {concept.digest for concept in request.concepts}
    for concept in bundled_concepts(loading):
        if concept.name in given or concept.digest in given:
            continue
        marked = _with_mentions(request, concept.name)
        if concept.digest in recorded or _mentions(marked, concept.name):
            logger.info("Using the embedding <%s> that comes with a LoRA.", concept.name)
            request = replace(marked, concepts=[*request.concepts, concept])
        else:
            logger.info("A LoRA comes with the embedding <%s>, which no prompt uses.", concept.name)
    return request


def _mentions(request: Request, name: str) -> bool:
    prompts = [*request.prompts, request.sampling.negative_prompt]
    for route_prompts in request.route_prompts:
        prompts += [route_prompts] if isinstance(route_prompts, str) else route_prompts
    mention = re.compile(rf"<{re.escape(name)}>|embedding:{re.escape(name)}(?![\w-])")
    return any(map(mention.search, prompts))


def _with_mentions(request: Request, name: str) -> Request:
    """A LoRA's page gives its trigger as a bare word, so that counts as `<name>`."""

    def marked(prompt: str) -> str:
        texts = find_texts(prompt)

        def mention(word: re.Match[str]) -> str:
            is_lettered = any(text.start <= word.start() < text.end for text in texts)
            return word[0] if is_lettered else f"<{name}>"

        return re.sub(rf"(?<![\w<:-]){re.escape(name)}(?![\w>-])", mention, prompt, flags=re.IGNORECASE)

    def all_marked(prompts: Prompts) -> Prompts:
        return marked(prompts) if isinstance(prompts, str) else [marked(prompt) for prompt in prompts]

    return replace(
        request,
        prompts=all_marked(request.prompts),
        layers=[(selector, all_marked(prompts)) for selector, prompts in request.layers],
        regions=[(place, all_marked(prompts)) for place, prompts in request.regions],
        sampling=replace(request.sampling, negative_prompt=marked(request.sampling.negative_prompt)),
    )
