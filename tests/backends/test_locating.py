import pytest
import transformers
from tokenizers.pre_tokenizers import ByteLevel

from stratype.backends.clip.locating import positions_of
from stratype.backends.clip.tokens import chunks_of, framed
from stratype.generation.prompts import read_prompts
from stratype.generation.request import Request
from tests.probes import named_concept


@pytest.fixture(scope="module")
def tokenizer():
    """Merges as CLIP's token do across a text's edges, with short chunks and SD 2's padding."""
    merges = [("'", "s</w>"), ("!", '"</w>'), ("t", "o"), ("to", "p</w>"), ("s", "top</w>")]
    letters = sorted(ByteLevel.alphabet())
    tokens = [
        *letters,
        *(f"{token}</w>" for token in letters),
        *map("".join, merges),
        "<|startoftext|>",
        "<|endoftext|>",
    ]
    made = transformers.CLIPTokenizer(
        vocab={token: i for i, token in enumerate(tokens)}, merges=merges, model_max_length=12
    )
    made.pad_token_id = 0
    return made


@pytest.mark.parametrize(
    ("prompt", "text", "pieces", "occurrence"),
    [
        ("a sign saying 'STOP'", "auto", ["'s</w>", "top</w>"], 0),
        ('a mug saying "Hi!"', "auto", ["h", "i</w>", '!"</w>'], 0),
        ('a sign saying "STOP" at a bus stop', "auto", ["stop</w>"], 0),
        ("a bus stop, a sign that says STOP", "auto", ["stop</w>"], 1),
        ("stop, and no stops", "STOP", ["stop</w>"], 0),
        ('a (red:1.2) <toy> BREAK text "É 7"', "auto", ["Ã", "©</w>", "7</w>"], 0),
        ('a sign "quite long text"', "auto", [*"quit", "e</w>", *"lon", "g</w>", *"tex", "t</w>"], None),
    ],
)
def test_a_text_is_found_however_its_neighbours_split_it(tokenizer, prompt, text, pieces, occurrence):
    [picture] = read_prompts(Request(prompts=[prompt], text=text, concepts=[named_concept("toy")] * ("<" in prompt)))
    chunks = chunks_of(picture.base, tokenizer, {"toy": 2})
    tokens = framed(chunks, tokenizer, len(chunks))
    spelled = tokenizer.convert_ids_to_tokens([token.id for token in tokens])
    positions = positions_of(*picture.spelling_of(picture.texts[0]), tokens, tokenizer)
    assert [spelled[at] for at in positions] == pieces
    assert occurrence is None or spelled[: positions[0]].count(pieces[0]) == occurrence
