import base64
import io
import json
import struct
import zlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from stratype.concepts.files import load_concept, load_with_layout
from stratype.concepts.pictures import read_picture
from stratype.errors import StratypeError

VECTORS = torch.randn(2, 768, generator=torch.Generator().manual_seed(0))
EMBEDDING = {"string_to_token": {"*": 265}, "string_to_param": {"*": {"TORCHTENSOR": VECTORS.tolist()}}, "name": "ink"}
TEXT = json.dumps(EMBEDDING).encode()
PREVIEW = Image.new("RGB", (64, 64), "teal")


def encoded(picture, kind="PNG", **options):
    buffer = io.BytesIO()
    picture.save(buffer, kind, **options)
    return buffer.getvalue()


def with_chunk(text, after_pixels=False):
    body = b"tEXtsd-ti-embedding\0" + base64.b64encode(text)
    chunk = struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))
    data = encoded(PREVIEW)
    position = data.index(b"IEND" if after_pixels else b"IDAT") - 4
    return data[:position] + chunk + data[position:]


def with_panels(text):
    compressed = np.frombuffer(zlib.compress(text, 9), np.uint8)
    shape = (PREVIEW.height, len(compressed) // (3 * PREVIEW.height) + 1, 3)
    states = [0]
    for _ in range(np.prod(shape)):
        states.append((1664525 * states[-1] + 1013904223) % 2**32)
    stream = np.array(states[1:]) % 255
    assert stream[:5].tolist() == [253, 242, 127, 44, 157]  # The reference values in A1111's source.
    scramble = stream.reshape(shape) % 16
    padded = np.resize(compressed, shape)
    decoration = 0x50
    left = (padded % 16) ^ scramble | decoration
    right = (padded // 16) ^ scramble | decoration
    black = np.zeros((PREVIEW.height, 1, 3))
    return Image.fromarray(np.hstack([left, black, np.asarray(PREVIEW), black, right]).astype(np.uint8))


PANELS = with_panels(TEXT)
READABLE = {
    "chunk before the pixels": with_chunk(TEXT),
    "chunk after the pixels": with_chunk(TEXT, after_pixels=True),
    "panels alone": encoded(PANELS),
    "panels in a black border": encoded(ImageOps.expand(PANELS, 5)),
    "panels in a lossless WebP": encoded(PANELS, "WEBP", lossless=True),
}


@pytest.mark.parametrize("case", READABLE)
def test_the_embedding_in_a_picture_is_read(case, tmp_path):
    path = tmp_path / "preview.png"
    path.write_bytes(READABLE[case])
    layout, concept = load_with_layout(path)
    assert (layout, concept.name, concept.family) == ("a1111-picture", "ink", "sd1")
    assert torch.equal(concept.vectors[0][0], VECTORS)


REFUSED = {
    "plain": (encoded(PREVIEW), "no embedding in it"),
    "black": (encoded(Image.new("L", (8, 8))), "no embedding in it"),
    "resized": (encoded(PANELS.resize((100, 30))), "resized or recompressed"),
    "JPEG": (encoded(PANELS, "JPEG"), "resized or recompressed"),
    "chunk cut short": (with_chunk(TEXT[:-9]), "embedding in it is damaged"),
    "ragged": (with_chunk(b'{"a": {"TORCHTENSOR": [[1], [1, 2]]}}'), "embedding in it is damaged"),
    "huge": (encoded(Image.new("1", (4097, 4096))), "over 16 megapixels"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_any_other_picture_is_refused_with_the_reason(case, tmp_path):
    data, reason = REFUSED[case]
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(StratypeError, match=reason):
        load_concept(tmp_path / "a.png")


JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["TORCHTENSOR", "name"]), inner),
)


@given(JSON)
def test_any_chunk_gives_entries_or_our_own_error(value):
    try:
        entries = read_picture(with_chunk(json.dumps(value).encode()))
    except StratypeError:
        return
    assert isinstance(entries, dict)
