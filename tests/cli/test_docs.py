"""The commands and programs in the manual are run as they are printed, on small models."""

import re
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, get_peft_model_state_dict
from safetensors.torch import save_file

from stratype import save_concept
from tests import architectures
from tests.probes import random_concept, write_photos

DOCS = Path(__file__).parents[2] / "docs"
QUICK = {"generate": " --steps 4", "mix": " --steps 1", "learn": " --steps 1 --batch-size 1 --no-previews"}


@pytest.fixture
def belongings(stratype, tmp_path, monkeypatch):
    """The files that the pages take their readers to have. Their model is a narrowed SD 1.5."""
    pipe = architectures.build("sd15")
    pipe.save_pretrained("my-model")
    monkeypatch.setenv("STRATYPE_MODEL", "my-model")
    write_photos(tmp_path / "photos")
    Path("prompts.txt").write_text("a cat\na toy\n")
    save_concept(random_concept(pipe, "mug"), "mug.safetensors")
    [[vectors]] = random_concept(pipe, xti=False, count=2).vectors
    torch.save({"string_to_param": {"*": vectors}, "name": "inkwash"}, "inkwash.pt")
    pipe.unet.add_adapter(LoraConfig(r=2, target_modules=["to_k"], init_lora_weights=False))
    save_file(
        {f"unet.{key}": value for key, value in get_peft_model_state_dict(pipe.unet).items()}, "detail.safetensors"
    )


@pytest.mark.usefixtures("belongings")
@pytest.mark.parametrize("page", ["from-a1111.md", "from-diffusers.md", "from-kohya.md", "python.md"])
def test_the_page_runs(stratype, page):
    blocks, names = re.findall(r"```(sh|python)\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL), {}
    assert blocks
    for language, code in blocks:
        if language == "python":
            exec(code, names)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            command = line.removeprefix("stratype ")
            run = stratype(command + QUICK.get(command.split()[0], ""))
            assert (run.code, bool(run.out)) == (0, True), line
