import pytest
import torch
from safetensors.torch import save_file

from stratype.concepts.containers import MAX_FILE_BYTES
from stratype.concepts.files import load_concept, load_with_layout
from stratype.errors import StratypeError

NARROW = torch.arange(2 * 768.0).view(2, 768)
WIDE = torch.arange(2 * 1280.0).view(2, 1280)


def write_lora(folder, bundled, columns=4):
    tensors = {"lora_unet_a.lora_down.weight": torch.ones(1, columns), "lora_unet_a.lora_up.weight": torch.ones(4, 1)}
    tensors |= {f"bundle_emb.{key}": tensor.clone() for key, tensor in bundled.items()}
    save_file(tensors, folder / "lora.safetensors")
    return folder / "lora.safetensors"


@pytest.mark.parametrize(
    ("bundled", "name", "vectors"),
    [
        ({"ink.string_to_param.*": NARROW}, "ink", [NARROW]),
        ({"ink.string_to_param.*": NARROW, "ink.string_to_token.*": torch.tensor(265)}, "ink", [NARROW]),
        ({"ink.v1.5.emb_params": NARROW}, "ink.v1.5", [NARROW]),
        ({"<my ink>.clip_l": NARROW, "<my ink>.clip_g": WIDE}, "my_ink", [NARROW, WIDE]),
        ({"ink": NARROW}, "ink", [NARROW]),
    ],
)
def test_the_embedding_inside_a_lora_is_read(bundled, name, vectors, tmp_path):
    layout, concept = load_with_layout(write_lora(tmp_path, bundled))
    assert (layout, concept.name) == ("lora-bundle", name)
    torch.testing.assert_close([rows[0] for rows in concept.vectors], vectors)


def test_the_lora_around_it_may_be_larger_than_any_concept(tmp_path):
    path = write_lora(tmp_path, {"ink.emb_params": NARROW}, columns=MAX_FILE_BYTES // 4)
    assert load_concept(path, "renamed").name == "renamed"


def test_one_of_several_is_chosen_by_name(tmp_path):
    path = write_lora(tmp_path, {"ink.emb_params": NARROW, "caf\u00e9.emb_params": -NARROW})
    assert torch.equal(load_concept(path, "cafe\u0301").vectors[0][0], -NARROW)
    for name in (None, "other"):
        with pytest.raises(StratypeError, match="bundles 2 embeddings: 'caf\u00e9', 'ink'"):
            load_concept(path, name)


def test_a_lora_that_is_cut_short_is_said_to_be(tmp_path):
    path = write_lora(tmp_path, {"ink.emb_params": NARROW})
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(StratypeError, match="cut short"):
        load_concept(path)
