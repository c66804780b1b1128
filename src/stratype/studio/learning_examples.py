"""The Learn tab's examples. `mini` knows few words, so its concepts all start from `thing`."""

from collections.abc import Mapping

from stratype.loading.settings import MINI
from stratype.loading.sources import MINI_SUBJECTS
from stratype.studio.fields import Form


def learning_examples(model_name: str) -> Mapping[str, Form]:
    def subject(name: str) -> dict[str, object]:
        return {"photos": MINI_SUBJECTS / name, "name": name, "like": "thing" if model_name == MINI else name}

    return {
        "Duck": subject("duck"),
        "Tuned snail": subject("snail") | {"tune": True},
        "Teapot as a LoRA": subject("teapot") | {"exports_lora": True},
    }
