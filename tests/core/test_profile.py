import dataclasses
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stratype.core.profile import Profile
from stratype.errors import StratypeError


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_profile_saved_by_notepad_reads_like_a_clean_one(encoding, tmp_path):
    path = tmp_path / "stratype.json"
    path.write_text('{\r\n"guidance": 0,\r\n"groups": {"shape": "MID"}, "words": ["café"]}', encoding)
    assert Profile.read(path) == Profile(guidance=0, groups={"shape": "MID"}, words=["café"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"steps": 20,}', "line 1"),
        ("[]", "must be an object"),
        ('{"stepz": 20}', "no key 'stepz' .* Choose from steps, guidance"),
        ('{"steps": "20"}', "steps must be a whole number"),
        ('{"steps": true}', "steps must be a whole number"),
        ('{"learning_steps": 0}', "from 1 to"),
        ('{"guidance": NaN}', "guidance must be a number"),
        ('{"learning_rate": 0}', "learning_rate must be a number"),
        ('{"groups": {"look": "MID"}}', "Choose from shape, coarse"),
        ('{"groups": {"shape": ["MID"]}}', "groups.shape must be a text"),
        ('{"groups": {"shape": "MID@0-0.5"}}', "no window"),
        ('{"captions": {"subject": "a {}"}}', "must be a list"),
        ('{"captions": {"style": []}}', "must be a list"),
        ('{"captions": {"subject": ["a photo"]}}', "each with {}"),
        ('{"words": "cat dog"}', "words must be a list"),
    ],
)
def test_a_wrong_value_is_named_with_its_file(text, message, tmp_path):
    (path := tmp_path / "stratype.json").write_text(text)
    with pytest.raises(StratypeError, match=f"stratype.json is not a model profile.*{message}"):
        Profile.read(path)


KEYS = st.sampled_from([field.name for field in dataclasses.fields(Profile)] + ["shape", "subject"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("{}@MID-1."),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)


@given(content=VALUES | st.dictionaries(KEYS, VALUES, max_size=2))
def test_any_json_gives_its_own_values_or_our_own_error(content, tmp_path_factory):
    (path := tmp_path_factory.getbasetemp() / "any.json").write_text(json.dumps(content))
    try:
        profile = Profile.read(path)
    except StratypeError:
        return
    if content.get("edge_controlnet"):
        content = content | {"edge_controlnet": str(path.parent / content["edge_controlnet"])}
    assert all(getattr(profile, key) == value for key, value in content.items())
