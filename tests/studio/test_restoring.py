from stratype import generate
from stratype.cli.options import as_flag
from stratype.loading.settings import LoadConfig
from stratype.studio.restoring import restore
from stratype.studio.state import AppState


def test_regions_that_the_page_cannot_hold_are_named(mini, tmp_path, caplog):
    [picture] = generate(mini, "a star", regions="left=a heart", steps=1)
    picture.save(tmp_path / "two.png")
    state = AppState(LoadConfig(model="mini", device="cpu"), tmp_path / "studio", as_flag)
    assert restore(state, tmp_path / "two.png")["prompt"] == "a star"
    assert "cannot draw its regions (left)" in caplog.text
