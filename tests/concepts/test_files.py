import io
import json
import os
import pickle
import struct
import zipfile
from collections import OrderedDict
from dataclasses import replace

import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stratype.concepts.concept import Concept
from stratype.concepts.containers import MAX_FILE_BYTES
from stratype.concepts.files import load_concept, load_with_layout, save_concept
from stratype.errors import StratypeError

LAYERS = tuple("IN01 IN02 IN04 IN05 IN07 IN08 MID OUT03 OUT04 OUT05 OUT06 OUT07 OUT08 OUT09 OUT10 OUT11".split())  # noqa: SIM905
GENERATOR = torch.Generator().manual_seed(0)
ROWS, WIDE = torch.randn(16, 2, 768, generator=GENERATOR), torch.randn(2, 1280, generator=GENERATOR)
TEAPOT = Concept("théière", (ROWS,), LAYERS, "sd1", {"like": 'a "toy"\n', "steps": 500, "preset": None})


def tensors(entries, metadata=None):
    return safetensors.torch.save({key: value.clone() for key, value in entries.items()}, metadata)


def pickled(entries, **options):
    torch.save(entries, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def own(entries=None, **changes):
    record = {"version": 1, "name": "cat", "family": "sd1", "layers": [], "settings": {}} | changes
    return tensors(entries or {"vectors.0": ROWS[:1, :, :4]}, {"stratype": json.dumps(record)})


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


@pytest.fixture
def file(tmp_path):
    def write(data, name="stem.safetensors"):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "concept",
    [
        TEAPOT,
        Concept("plain", (ROWS[:1].expand(1, -1, -1).requires_grad_(),)),
        Concept("xl", (ROWS[:2], ROWS[:2]), ("MID", "POOLED"), "sdxl"),
    ],
)
def test_a_saved_concept_comes_back_whole(concept, tmp_path):
    save_concept(concept, tmp_path / "new" / "other-name.safetensors")
    back = load_concept(tmp_path / "new" / "other-name.safetensors")
    for part in ("name", "digest", "layers", "family", "settings"):
        assert getattr(back, part) == getattr(concept, part)


def test_version_1_opens_as_it_is_specified(file):
    """Built without the library, from the manual. Users keep these files: never change this test."""
    record = '{"version": 1, "name": "cup", "family": "sd1", "layers": ["IN01", "MID"], "settings": {"like": "mug"}}'
    header = json.dumps(
        {
            "__metadata__": {"stratype": record},
            "stratype": {"dtype": "I64", "shape": [], "data_offsets": [0, 8]},
            "vectors.0": {"dtype": "F32", "shape": [2, 1, 2], "data_offsets": [8, 24]},
        }
    ).encode()
    concept = load_concept(file(struct.pack("<Q", len(header)) + header + struct.pack("<q4f", 1, 1, 2, 3, 4)))
    assert (concept.name, concept.family, concept.layers) == ("cup", "sd1", ("IN01", "MID"))
    assert (concept.vectors[0].tolist(), concept.settings) == ([[[1, 2]], [[3, 4]]], {"like": "mug"})
    assert concept.digest == "40ee8792fee7"


def test_the_same_concept_gives_the_same_bytes(tmp_path):
    save_concept(TEAPOT, tmp_path / "a")
    save_concept(replace(TEAPOT, settings=dict(reversed(TEAPOT.settings.items()))), tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_a_name_with_decomposed_accents_is_kept_composed(file):
    assert load_concept(file(own(name="cafe\u0301"))).name == "caf\u00e9"
    assert load_concept(file(own()), "cafe\u0301").name == "caf\u00e9"


def test_an_a1111_embedding_keeps_the_model_that_it_was_learned_on(file):
    origin = {"sd_checkpoint": "6ce0161689", "sd_checkpoint_name": "v1-5-pruned-emaonly"}
    assert load_concept(file(pickled(A1111 | origin))).settings == origin


def test_nothing_is_overwritten_unasked(file):
    path = file(b"precious")
    with pytest.raises(StratypeError, match="already exists"):
        save_concept(TEAPOT, path)
    assert path.read_bytes() == b"precious"
    save_concept(TEAPOT, path, overwrite=True)
    assert load_concept(path, name="renamed").name == "renamed"


def test_other_tools_cannot_take_a_part_of_our_file_for_the_whole(sd15, tmp_path):
    save_concept(Concept("cat", (ROWS[:1, :, :32],)), path := tmp_path / "cat.safetensors")
    entries = safetensors.torch.load_file(path)
    assert next(iter(entries.values())).ndim == entries[min(entries)].ndim == 0  # ComfyUI and kohya take the first.
    with pytest.raises(ValueError, match="state dictionary is incorrect"):
        sd15.load_textual_inversion(str(path))


def original_ti(rows):
    """As PyTorch 1.11 left a ParameterDict: without the `_keys` that today's class needs."""
    terms = torch.nn.ParameterDict()
    vars(terms).update(_parameters=OrderedDict({"*": torch.nn.Parameter(rows)}))
    del terms._keys
    data = pickled({"string_to_token": {"*": torch.tensor(265)}, "string_to_param": terms})
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    on_gpu = members["archive/data.pkl"].replace(b"X\x03\0\0\0cpu", b"X\x06\0\0\0cuda:0")
    assert b"cuda" in on_gpu
    return zipped(members | {"archive/data.pkl": on_gpu})


A1111 = {"string_to_param": {"*": torch.nn.Parameter(ROWS[0].clone())}, "name": "old", "step": None}
KOHYA = dict(zip(LAYERS, ROWS, strict=True))
PPP = {f"<my-tok-{i}-{j}>": ROWS[i, j] for i in range(16) for j in range(2)} | {"<my-tok>": ROWS[0, 0]}
LAYOUTS = {
    "kohya XTI": (tensors(KOHYA), "kohya-xti", "stem", [ROWS]),
    "kohya XTI, pickled out of order": (pickled(dict(reversed(KOHYA.items()))), "kohya-xti", "stem", [ROWS]),
    "promptplusplus": (tensors(PPP), "promptplusplus", "my-tok", [ROWS]),
    "A1111": (pickled(A1111), "a1111", "stem", [ROWS[:1]]),
    "A1111, before zip": (pickled(A1111, _use_new_zipfile_serialization=False), "a1111", "stem", [ROWS[:1]]),
    "original TI": (original_ti(ROWS[0].clone()), "a1111", "stem", [ROWS[:1]]),
    "diffusers, flat": (pickled({"<cat-toy>": ROWS[0, 0]}), "diffusers", "cat-toy", [ROWS[:1, :1]]),
    "diffusers": (tensors({"flora.weight": ROWS[0]}), "diffusers", "flora.weight", [ROWS[:1]]),
    "diffusers, no word": (tensors({"*": ROWS[0]}), "diffusers", "stem", [ROWS[:1]]),
    "kohya TI, half": (tensors({"emb_params": ROWS[0].half()}), "kohya", "stem", [ROWS[:1].half()]),
    "OneTrainer": (tensors({"emp_params": ROWS[0].bfloat16()}), "kohya", "stem", [ROWS[:1].bfloat16()]),
    "SDXL, emb": (tensors({"emb2": WIDE, "emb": ROWS[0]}), "sdxl", "stem", [ROWS[:1], WIDE[None]]),
    "SDXL, numbered": (
        tensors({"text_encoders_0": ROWS[0], "text_encoders_1": WIDE}),
        "sdxl",
        "stem",
        [ROWS[:1], WIDE[None]],
    ),
    "a lone emb": (tensors({"emb": ROWS[0]}), "kohya", "stem", [ROWS[:1]]),
    "SDXL": (tensors({"clip_g": WIDE, "clip_l": ROWS[0]}), "sdxl", "stem", [ROWS[:1], WIDE[None]]),
}


@pytest.mark.parametrize("case", LAYOUTS)
def test_every_layout_gives_its_vectors_whatever_the_extension(case, file):
    data, layout, name, vectors = LAYOUTS[case]
    found, concept = load_with_layout(file(data, "stem.bin"))
    assert (found, concept.name, concept.family) == (layout, name, "sdxl" if layout == "sdxl" else "sd1")
    assert concept.layers == (LAYERS if len(vectors[0]) == 16 else ())
    for got, wanted in zip(concept.vectors, vectors, strict=True):
        torch.testing.assert_close(got, wanted.float(), rtol=0, atol=0)
        assert not got.requires_grad


@pytest.mark.parametrize(("width", "family"), [(768, "sd1"), (1024, "sd2"), (64, None)])
def test_a_foreign_file_has_the_family_of_its_width_and_a_usable_name(width, family, file):
    concept = load_concept(file(tensors({"emb_params": WIDE[:, :width]}), "my cat [v2] (1).safetensors"))
    assert (concept.family, concept.name) == (family, "my_cat_v2_1")


@pytest.mark.parametrize("steps", ["", "-steps-500"])
def test_either_of_diffusers_two_sdxl_files_gives_the_whole_concept(steps, file):
    second = file(tensors({"<cat>": WIDE}), f"learned_embeds_2{steps}.safetensors")
    with pytest.raises(StratypeError, match="half of an SDXL concept"):
        load_concept(second)
    first = file(tensors({"<cat>": ROWS[0]}), f"learned_embeds{steps}.safetensors")
    whole = Concept("cat", (ROWS[:1], WIDE[None]))
    assert [(each.family, each.digest) for each in map(load_concept, (first, second))] == [("sdxl", whole.digest)] * 2


@pytest.mark.parametrize("neighbour", [tensors({"<cat>": ROWS[1]}), tensors({"<dog>": WIDE}), b"junk"], ids=len)
def test_a_second_version_is_not_taken_for_a_second_half(neighbour, file):
    file(neighbour, "cat_2.safetensors")
    assert load_concept(file(tensors({"<cat>": ROWS[0]}), "cat.safetensors")).widths == (768,)


ONE = torch.ones(1, 4)
WRONG = {
    "empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 3819\n",
    "web page": b"\n<!DOCTYPE html>\n<html>",
    "picture": b"\x89PNG\r\n\x1a\n",
    "neither": b"hello",
    "zip archive": zipped({"cat.pt": b""}),
    "a LoRA": tensors({"lora_unet_mid.lora_down.weight": ONE, "lora_unet_mid.alpha": ONE}),
    "cloneofsimo's layout": tensors({"unet:0:up": ONE, "unet:0:down": ONE, "<s1>": ONE}),
    "whole checkpoint": tensors({"model.diffusion_model.out.0.weight": ONE, "first_stage_model.bias": ONE}),
    "checkpoint. Load": pickled({"state_dict": {}}),
    "weights of a network": tensors({"encoder.conv_in.weight": ONE, "encoder.conv_in.bias": ONE}),
    "cut short": tensors(KOHYA)[:-9],
    "cut short or": tensors(KOHYA)[:40],
    "cut short or damaged": pickled(A1111)[:-200],
    "NaN": tensors({"emb_params": ONE * torch.nan}),
    "floating-point": tensors({"emb_params": ONE.long()}),
    r"shape \[16, 2, 768\]": tensors({"emb_params": ROWS}),
    r"shape \[1000000, 1000000\]": pickled({"emb_params": torch.ones(1).expand(10**6, 10**6)}),
    "bare list": pickled([ONE]),
    "exactly one term": pickled({"string_to_param": {"*": ONE, "@": ONE}}),
    "differs in 'MID'": tensors({key: ONE for key in LAYERS if key != "MID"}),
    "different shapes": tensors(KOHYA | {"MID": ONE}),
    "16 layers of one concept": tensors({key: ONE for key in PPP if key != "<my-tok-9-1>"}),
    "output embedding": tensors({"emp_params": ONE, "emp_params_out": ONE}),
    "'t5', which SDXL cannot use": tensors({"clip_l": ONE, "clip_g": ONE, "t5": ONE}),
    "no layout .* 'a', 'b'": tensors({"a": ONE, "b": ONE}),
    "version 3, newer .* Upgrade": own({"other": ONE}, version=3, layers=None),
    "metadata is damaged": own(layers="MID"),
    "metadata is missing": tensors({"stratype": ONE, "vectors.0": ONE}),
    "vectors are missing": own(family="sdxl"),
    "over the limit of 32 MB": zipped({"archive/data.pkl": bytes(MAX_FILE_BYTES + 1)}),
}


@pytest.mark.parametrize("verdict", WRONG)
def test_a_wrong_file_is_named_for_what_it_is(verdict, file):
    with pytest.raises(StratypeError, match=rf"stem\.safetensors as a concept.*{verdict}"):
        load_concept(file(WRONG[verdict]))


@pytest.mark.parametrize(
    ("start", "verdict"),
    [(WRONG["whole checkpoint"], "whole checkpoint"), (tensors({"a": ONE}), "32 MB"), (b"PK\3\4", "32 MB")],
    ids=["checkpoint", "safetensors", "zip"],
)
def test_a_huge_file_is_judged_by_its_start(start, verdict, file):
    os.truncate(path := file(start), 2 * MAX_FILE_BYTES)
    with pytest.raises(StratypeError, match=verdict):
        load_concept(path)


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    for path in (tmp_path / "absent.pt", tmp_path):
        with pytest.raises(StratypeError, match=f"Cannot load .*{path.name}"):
            load_concept(path)


@pytest.mark.parametrize("dump", [pickled, lambda entries: pickle.dumps(entries, protocol=2)])
def test_pickled_code_is_never_run(dump, file, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(StratypeError, match=r"would run pickled code \(\w+\.mkdir\)"):
        load_concept(file(dump({"name": MakesAFolder(), "string_to_param": {"*": ONE}})))
    assert not (tmp_path / "ran").exists()
    assert "torch.nn.modules.container.ParameterDict" not in str(torch.serialization.get_safe_globals())


SMALL = [
    own(),
    tensors({"clip_l": ONE, "clip_g": ONE}),
    pickled({"string_to_param": {"*": ONE}, "step": 3}),
    pickled({"<cat>": ONE}, _use_new_zipfile_serialization=False),
]


@st.composite
def mutated(draw):
    data = bytearray(draw(st.sampled_from(SMALL)))
    for _ in range(draw(st.integers(1, 4))):
        at = draw(st.integers(0, len(data)))
        patch = draw(st.binary(max_size=3) | st.sampled_from([b"0", b"9", b"-", b"[", b'"']))
        data[at : at + draw(st.sampled_from([len(patch), len(patch), 0, 9999]))] = patch
    return bytes(data)


KEYS = st.sampled_from(["string_to_param", "*", "emb_params", "clip_l", "clip_g", "MID", "<a-0-0>", "vectors.0", 1])
TENSORS = st.builds(torch.ones, st.lists(st.integers(0, 2), max_size=3), dtype=st.sampled_from([torch.half, torch.int]))
TREES = st.recursive(st.none() | st.text(max_size=2) | TENSORS, lambda inner: st.dictionaries(KEYS, inner, max_size=2))
JSON = st.recursive(st.none() | st.integers() | st.text(), lambda inner: st.lists(inner, max_size=2))
RECORDS = st.dictionaries(st.sampled_from(["version", "name", "family", "layers", "settings"]), JSON, max_size=2)


@settings(max_examples=400)
@given(st.binary() | mutated() | TREES.map(pickled) | RECORDS.map(lambda changes: own(**changes)))
def test_any_file_gives_a_concept_or_our_own_error(tmp_path_factory, data):
    (path := tmp_path_factory.getbasetemp() / "any.pt").write_bytes(data)
    try:
        concept = load_concept(path)
    except StratypeError:
        return
    assert all(vectors.dtype == torch.float32 and vectors.isfinite().all() for vectors in concept.vectors)
