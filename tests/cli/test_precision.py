"""Where bfloat16 is a CPU's default, work that was begun in float32 goes on in it."""

import pytest
from PIL import Image

from stratype.core import devices
from tests.loading.full_width import save_full_width
from tests.probes import write_photos


@pytest.fixture(autouse=True)
def full_width(stratype, tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "cpu_has_bfloat16", lambda: True)
    monkeypatch.setenv("STRATYPE_MODEL", str(save_full_width(tmp_path / "model")))


def test_a_picture_is_redrawn_in_float32(stratype):
    [first] = stratype("generate cat --steps 1 --device cpu --dtype float32").files
    again = stratype(f"generate --from {first} --device cpu")
    assert "on cpu in float32" in again.err
    assert "may differ" not in again.err
    assert Image.open(again.files[0]).tobytes() == Image.open(first).tobytes()


def test_a_run_resumes_in_float32(stratype, tmp_path, monkeypatch):
    write_photos(tmp_path / "photos")
    command = "learn photos --name toy --like cat --steps 1 --batch-size 1 --no-previews --device cpu"
    with monkeypatch.context() as patch:
        patch.setattr("stratype.training.files.RunFiles.save", lambda *_: None)  # The checkpoint stays.
        assert stratype(f"{command} --dtype float32").code == 0
    resumed = stratype(f"{command} --resume")
    assert resumed.code == 0
    assert "on cpu in float32" in resumed.err
