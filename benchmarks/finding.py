"""Measures `find_texts` on two public sets of prompts. Run: python benchmarks/finding.py FOLDER

FOLDER holds `parti/PartiPrompts.tsv` from google-research/parti (commit 5a657978), and under `glyphcontrol/` the
`text_prompts/paper/` folder of AIGText/GlyphControl-release (commit 5891d9b2).
"""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from stratype.lettering.finding import find_texts

# Model-labelled: the rows of PartiPrompts, counted from 1, that give a text without quotes. Any other prompt with no
# quotation is taken to ask for none, so a text that the labelling missed counts against the finder.
UNQUOTED_ROWS = {305, 351, 668, 725, 925, 936, 1395, 1557, 1564, 1572, 1578, 1579, 1594, 1599, 1602}

# Enough for these tidy sets, in which every quotation is a text to letter. It shares no code with the finder.
QUOTED = re.compile(r"""["“](.+?)["”]|(?<!\w)['‘](.+?)['’](?!\w)""")


class Case(NamedTuple):
    prompt: str
    held_out: bool
    has_unquoted_text: bool = False

    @property
    def quoted(self) -> list[str]:
        return [double or single for double, single in QUOTED.findall(self.prompt)]

    @property
    def found(self) -> list[str]:
        return [found.text for found in find_texts(self.prompt)]


def read_cases(folder: Path) -> Iterator[Case]:
    """The rules were written with only Parti's odd rows and GlyphControl's commonest words in view."""
    _, *rows = (folder / "parti" / "PartiPrompts.tsv").read_text(encoding="utf-8").splitlines()
    for number, row in enumerate(rows, 1):
        yield Case(row.split("\t")[0], number % 2 == 0, number in UNQUOTED_ROWS)
    for path in sorted((folder / "glyphcontrol").glob("*/*.txt")):
        for prompt in path.read_text(encoding="utf-8").splitlines():
            yield Case(prompt, "top_1000" not in path.name)


def report(name: str, cases: list[Case]) -> None:
    quoting, others = [case for case in cases if case.quoted], [case for case in cases if not case.quoted]
    outcomes = {
        "quoted texts found exactly": [text in case.found for case in quoting for text in case.quoted],
        "prompts with quotes given a further text": [not set(case.found) <= set(case.quoted) for case in quoting],
        "prompts with an unquoted text that trigger": [bool(case.found) for case in others if case.has_unquoted_text],
        "prompts with no text that trigger": [bool(case.found) for case in others if not case.has_unquoted_text],
    }
    print(f"{name} ({len(cases)} prompts)")
    for measure, hits in outcomes.items():
        print(f"  {measure}: {sum(hits)} of {len(hits)} ({sum(hits) / len(hits):.1%})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    everything = list(read_cases(parser.parse_args().folder))
    report("Held out", [case for case in everything if case.held_out])
    report("All", everything)
