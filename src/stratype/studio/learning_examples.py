"""The Learn tab's examples. `mini` knows few words, so its concepts all start from `thing`."""

from collections.abc import Mapping, Sequence

from stratype.loading.sources import MINI_SUBJECTS
from stratype.studio.fields import Form


def learning_examples(known_words: Sequence[str]) -> Mapping[str, Form]:
    def subject(name: str) -> dict[str, object]:
        return {"photos": MINI_SUBJECTS / name, "name": name, "like": "thing" if known_words else name}

    return {
        "Duck": subject("duck"),
        "Tuned snail": subject("snail") | {"tune": True},
        "Teapot as a LoRA": subject("teapot") | {"exports_lora": True},
    }
