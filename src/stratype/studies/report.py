"""Runs a study, and writes its results beside all that is needed to repeat it."""

import io
import json
import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Generic, TypeVar

import matplotlib
from matplotlib.figure import Figure
from PIL import Image

from stratype.distributed import is_main_process, on_main
from stratype.generation.pictures import png_bytes
from stratype.loading.identity import identify
from stratype.storage import claimed, prepare_file, write_file
from stratype.studies.harness import EvalHarness

VERSION = 1
_LIBRARIES = ("stratype", "torch", "diffusers", "transformers")
_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "font.size": 9,
    "text.parse_math": False,  # Labels hold users' words.
}

Samples = TypeVar("Samples")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StudyResults:
    results: Mapping[str, Any]
    """JSON values and estimates, for results.json."""
    summary: Sequence[Sequence[object]]
    """A table for the terminal, with its headings first."""
    sheet: Image.Image | None = None
    advice: str = ""


class Study(ABC, Generic[Samples]):
    """Making one checks its inputs and loads its judges, so that a mistake shows before the long work in `measure`.

    Under a launcher every process runs `sample`. Only the main one has the judges, and runs `score` and `plot`.
    """

    name: str
    title: str
    harness: EvalHarness
    inputs: Mapping[str, Any]
    """The parts of the protocol that it uses, and what else it was given, as JSON values."""

    def measure(self) -> StudyResults:
        samples = self.sample()
        return on_main(lambda: self.score(samples))

    @abstractmethod
    def sample(self) -> Samples:
        """Learn and draw all that is to be scored."""

    @abstractmethod
    def score(self, samples: Samples) -> StudyResults: ...

    @abstractmethod
    def plot(self, figure: Figure, results: Mapping[str, Any]) -> None: ...


def run_study(study: Study[Any], out: Path) -> tuple[StudyResults, list[Path]]:
    """The results, and the files written. Only the same run again, or `overwrite`, replaces earlier files."""
    results_path = out / "results.json"
    plot_path = out / f"{study.name}.png"
    sheet_path = out / f"{study.name}-pictures.png"
    header = on_main(lambda: _header(study))
    overwrite = study.harness.settings.overwrite or on_main(lambda: _is_same_run(results_path, header))

    def prepare() -> None:
        for path in (results_path, plot_path, sheet_path):
            prepare_file(path, overwrite=overwrite)

    def write(measured: StudyResults) -> list[Path]:
        files = {results_path: _results_file(study, measured, header), plot_path: _plot_file(study, measured, header)}
        if measured.sheet:
            files[sheet_path] = png_bytes(measured.sheet)
        for path, content in files.items():
            write_file(path, content, overwrite=overwrite)
        return list(files)

    on_main(prepare)
    with claimed(results_path) if is_main_process() else nullcontext():
        try:
            measured = study.measure()
        except (KeyboardInterrupt, SystemExit):
            logger.info("The work so far is in %s. Repeat the command to continue.", study.harness.cache)
            raise
        return measured, on_main(lambda: write(measured))


def _header(study: Study[Any]) -> dict[str, Any]:
    """All that decides the results."""
    harness = study.harness
    model = asdict(identify(harness.loading))
    model["family"] = harness.spec.family.name
    model["hardware"] = harness.hardware(harness.loading)
    settings = {
        "quick": harness.settings.quick,
        "preset": harness.settings.preset,
        "steps": harness.sampling.steps,
        "guidance": harness.sampling.guidance,
        "scheduler": harness.sampling.scheduler,
        **study.inputs,
    }
    return {
        "version": VERSION,
        "study": study.name,
        "model": model,
        "judges": {role: judge.record for role, judge in harness.judges.items()},
        "seed": harness.settings.seed,
        "settings": settings,
    }


def _is_same_run(results_path: Path, header: Mapping[str, Any]) -> bool:
    try:
        earlier = json.loads(results_path.read_bytes())
        earlier_header = {key: earlier[key] for key in header}
    except (OSError, ValueError, KeyError, TypeError):
        return False
    return bool(earlier_header == json.loads(json.dumps(header)))


def _results_file(study: Study[Any], measured: StudyResults, header: Mapping[str, Any]) -> bytes:
    blanked = study.harness.blanked
    pictures = {"drawn": len(blanked), "blanked": sum(blanked.values())}
    if pictures["blanked"]:
        logger.warning("%(blanked)d of %(drawn)d pictures were blanked, and are left out.", pictures)
    versions = {library: version(library) for library in _LIBRARIES}
    record = {**header, "versions": versions, "pictures": pictures, "results": measured.results}
    return json.dumps(record, indent=1, default=asdict).encode()


def _plot_file(study: Study[Any], measured: StudyResults, header: Mapping[str, Any]) -> bytes:
    caption = f"Model: {header['model']['model']['name']}."
    judge_names = [judge["name"] for judge in header["judges"].values()]
    if judge_names:
        caption += f" Judged by {' and '.join(judge_names)}."
    if study.harness.settings.quick:
        caption += " A quick run: too small to conclude from."

    buffer = io.BytesIO()
    with matplotlib.rc_context(_STYLE):
        figure = Figure((9, 4.2), dpi=110, layout="constrained")
        figure.suptitle(study.title, fontweight="bold")
        figure.supxlabel(caption, fontsize=8)
        study.plot(figure, measured.results)
        figure.savefig(buffer, format="png")
    return buffer.getvalue()
