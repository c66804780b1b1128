"""Measures `find_texts` on our own prompts, and on two public sets. Run: python benchmarks/finding.py [FOLDER]

FOLDER holds `parti/PartiPrompts.tsv` from google-research/parti (commit 5a657978), and under `glyphcontrol/` the
`text_prompts/paper/` folder of AIGText/GlyphControl-release (commit 5891d9b2).
"""

import argparse
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from stratype.prompts.finding.texts import find_texts

# Model-written and model-labelled, in the manner of Civitai's users. The rules are never tuned on `held-out`.
COMMUNITY_PROMPTS = Path(__file__).parents[1] / "tests" / "prompts" / "quotations"

# Model-labelled: the rows of PartiPrompts, counted from 1, that give a text without quotes. Any other prompt with no
# quotation is taken to ask for none, so a text that the labelling missed counts against the finder.
UNQUOTED_ROWS = {305, 351, 668, 725, 925, 936, 1395, 1557, 1564, 1572, 1578, 1579, 1594, 1599, 1602}

# Enough for these tidy sets, in which every quotation is a text to letter. It shares no code with the finder.
QUOTED = re.compile(r"""["“](.+?)["”]|(?<!\w)['‘](.+?)['’](?!\w)""")


class Case(NamedTuple):
    prompt: str
    has_unquoted_text: bool = False

    @property
    def quoted(self) -> list[str]:
        return [double or single for double, single in QUOTED.findall(self.prompt)]

    @property
    def found(self) -> list[str]:
        return texts_in(self.prompt)


def texts_in(prompt: str) -> list[str]:
    return [found.text for found in find_texts(prompt)]


def false_triggers(split: str) -> list[bool]:
    """For each prompt that has quotes and asks for no lettering, whether a text is found."""
    prompts = (COMMUNITY_PROMPTS / f"unlettered-{split}.txt").read_text(encoding="utf-8").splitlines()
    return [bool(texts_in(prompt)) for prompt in prompts]


def lettered_prompts_found(split: str) -> list[bool]:
    """For each prompt that asks for lettering, whether exactly its texts are found."""
    hits = []
    for row in (COMMUNITY_PROMPTS / f"lettered-{split}.tsv").read_text(encoding="utf-8").splitlines():
        prompt, texts = row.split("\t")
        hits.append(texts_in(prompt) == json.loads(texts))
    return hits


def read_cases(folder: Path) -> Iterator[Case]:
    _, *rows = (folder / "parti" / "PartiPrompts.tsv").read_text(encoding="utf-8").splitlines()
    for number, row in enumerate(rows, 1):
        yield Case(row.split("\t")[0], number in UNQUOTED_ROWS)
    for path in sorted((folder / "glyphcontrol").glob("*/*.txt")):
        for prompt in path.read_text(encoding="utf-8").splitlines():
            yield Case(prompt)


def report(measure: str, hits: list[bool]) -> None:
    print(f"  {measure}: {sum(hits)} of {len(hits)} ({sum(hits) / len(hits):.1%})")


def report_public_sets(cases: list[Case]) -> None:
    """The rules were tuned on these. GlyphControl repeats its templates, so no part of it can be held out."""
    quoting = [case for case in cases if case.quoted]
    unquoted = [case for case in cases if not case.quoted and case.has_unquoted_text]
    textless = [case for case in cases if not case.quoted and not case.has_unquoted_text]
    found_exactly: list[bool] = []
    for case in quoting:
        found_exactly.extend(text in case.found for text in case.quoted)

    print(f"PartiPrompts and GlyphControl ({len(cases)} prompts)")
    report("quoted texts found exactly", found_exactly)
    report("prompts with quotes given a further text", [not set(case.found) <= set(case.quoted) for case in quoting])
    report("prompts with an unquoted text that trigger", [bool(case.found) for case in unquoted])
    report("prompts with no text that trigger", [bool(case.found) for case in textless])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    folder = parser.parse_args().folder
    for split in ("tuning", "held-out"):
        if not (COMMUNITY_PROMPTS / f"unlettered-{split}.txt").exists():
            continue
        print(f"Community-style prompts, {split}")
        report("prompts with quotes and no lettering that trigger", false_triggers(split))
        report("prompts with lettering that give exactly their texts", lettered_prompts_found(split))
    if folder:
        report_public_sets(list(read_cases(folder)))
