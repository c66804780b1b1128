"""Runs a study, and writes what it found beside all that is needed to repeat it."""

import io
import json
import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from PIL import Image

from stratype.generation.pictures import png_bytes
from stratype.loading.identity import identify
from stratype.storage import claimed, prepare_file, write_file
from stratype.studies.harness import EvalHarness

VERSION = 1
_LIBRARIES = ("stratype", "torch", "diffusers", "transformers")
_STYLE: Any = {"axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False, "font.size": 9}
_STYLE["text.parse_math"] = False  # Labels hold users' words.

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Findings:
    results: Mapping[str, Any]
    """JSON values and estimates."""
    summary: Sequence[Sequence[object]]
    """A table for the terminal, with its headings first."""
    sheet: Image.Image | None = None
    advice: str = ""


class Study(ABC):
    """Making one checks its inputs and loads its judges. The long work is in `measure`."""

    name: str
    title: str
    bench: EvalHarness
    inputs: Mapping[str, Any]
    """The parts of the protocol that it uses, and what else it was given, as JSON values."""

    @abstractmethod
    def measure(self) -> Findings: ...

    @abstractmethod
    def plot(self, figure: Figure, results: Mapping[str, Any]) -> None: ...


def run(study: Study, out: Path) -> tuple[Findings, list[Path]]:
    """The findings, and the files written. Only the same run again, or `overwrite`, replaces earlier ones."""
    bench, header = study.bench, _header(study)
    results, plot, sheet = (out / name for name in ("results.json", f"{study.name}.png", f"{study.name}-pictures.png"))
    overwrite = bench.settings.overwrite or _records(results, header)
    for path in (results, plot, sheet):
        prepare_file(path, overwrite=overwrite)
    with claimed(results):
        try:
            findings = study.measure()
        except (KeyboardInterrupt, SystemExit):
            logger.info("The work so far is in %s. Repeat the command to continue.", bench.cache)
            raise
        pictures = {"drawn": len(bench.blanked), "blanked": sum(bench.blanked.values())}
        if pictures["blanked"]:
            logger.warning("%(blanked)d of %(drawn)d pictures were blanked, and are left out.", pictures)
        versions = {library: version(library) for library in _LIBRARIES}
        record = header | {"versions": versions, "pictures": pictures, "results": findings.results}
        files = {results: json.dumps(record, indent=1, default=asdict).encode(), plot: _plot(study, findings, header)}
        files |= {sheet: png_bytes(findings.sheet)} if findings.sheet else {}
        for path, data in files.items():
            write_file(path, data, overwrite=overwrite)
    return findings, list(files)


def _header(study: Study) -> dict[str, Any]:
    bench = study.bench
    sampling = {key: getattr(bench.sampling, key) for key in ("steps", "guidance", "scheduler")}
    return {
        "version": VERSION,
        "study": study.name,
        "model": asdict(identify(bench.loading)) | {"family": bench.spec.family.name, "hardware": bench.hardware},
        "judges": {role: judge.record for role, judge in bench.judges.items()},
        "seed": bench.settings.seed,
        "settings": {"quick": bench.settings.quick, "preset": bench.settings.preset, **sampling, **study.inputs},
    }


def _records(path: Path, header: Mapping[str, Any]) -> bool:
    with suppress(OSError, ValueError, KeyError, TypeError):
        old = json.loads(path.read_bytes())
        return bool({key: old[key] for key in header} == json.loads(json.dumps(header)))
    return False


def _plot(study: Study, findings: Findings, header: Mapping[str, Any]) -> bytes:
    judges = " and ".join(judge["name"] for judge in header["judges"].values())
    origin = f"Model: {header['model']['model']['name']}." + f" Judged by {judges}." * bool(judges)
    with matplotlib.rc_context(_STYLE):
        figure = Figure((9, 4.2), dpi=110, layout="constrained")
        figure.suptitle(study.title, fontweight="bold")
        figure.supxlabel(origin + " A quick run: too small to conclude from." * study.bench.settings.quick, fontsize=8)
        study.plot(figure, findings.results)
        figure.savefig(buffer := io.BytesIO(), format="png")
    return buffer.getvalue()
