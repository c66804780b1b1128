import json
from pathlib import Path

import pytest

from stratype.loading.settings import LoadConfig
from stratype.studies.harness import EvalHarness
from stratype.studies.settings import EvalConfig
from tests.cli.conftest import stratype as stratype


@pytest.fixture
def protocol(tmp_path):
    """Writes a protocol that is as small as can be, but for the given values."""

    def write(**values):
        small = {"learning_steps": 1, "learning_batch_size": 1, "subjects_prompts": ["a {} in the snow"]}
        small |= {"tuning_steps": 1, "dreambooth_steps": 1, "dreambooth_batch_size": 1}
        counts = {f"{study}_count": 1 for study in ("attention", "attributes", "subjects", "mixing", "text")}
        (path := tmp_path / "protocol.json").write_text(json.dumps(small | counts | values))
        return path

    return write


@pytest.fixture
def make_harness(tmp_path):
    def make(model="mini", **settings):
        return EvalHarness(LoadConfig(model=str(model), device="cpu"), EvalConfig(**settings), tmp_path / "cache")

    return make


@pytest.fixture(scope="session")
def hasty(tmp_path_factory):
    """`mini` with all that it carries, as a user's folder that samples in five steps and tunes as real models do."""
    from stratype.loading.sources import locate_model

    folder, home = tmp_path_factory.mktemp("models") / "hasty", locate_model("mini").path
    folder.mkdir()
    for path in home.iterdir():
        if path.name == "stratype.json":
            profile = json.loads(path.read_text()) | {"steps": 5, "tuning": {"batch_size": 1}}
            (folder / path.name).write_text(json.dumps(profile))
        else:
            (folder / path.name).symlink_to(path)
    return folder


@pytest.fixture
def study(stratype, hasty, protocol, monkeypatch):
    """Runs a study's command on `hasty`, and gives its results.json."""
    monkeypatch.setenv("STRATYPE_MODEL", str(hasty))

    def run(command, **values):
        done = stratype(f"{command} --out out --protocol {protocol(**values)}")
        assert done.code == 0, done.code
        return json.loads(Path("out/results.json").read_text()) | {"printed": done.out}

    return run
