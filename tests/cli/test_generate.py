import io
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from safetensors.torch import save_file

from stratype import StratypeError, generate, save_concept
from stratype.cli.output import Output
from stratype.glyphs.shaping import BUNDLED_FONT
from tests.probes import random_concept, seeded

FAULTS = Path(__file__).parents[1] / "faults"


def same(first, second):
    return Image.open(first).tobytes() == Image.open(second).tobytes()


@pytest.fixture
def toy(mini, tmp_path):
    save_concept(concept := random_concept(mini), tmp_path / "toy.safetensors")
    return concept


def test_a_saved_concept_draws_the_same_picture_in_a_new_process(mini, toy, tmp_path):
    command = [sys.executable, "-m", "stratype", "generate", "a <toy> on white", "--concept", "toy.safetensors"]
    done = subprocess.run(
        [*command, "--model", "mini", "--device", "cpu", "--seed", "2"], cwd=tmp_path, capture_output=True, text=True
    )
    [expected] = generate(mini, "a <toy> on white", concepts=[toy], seed=2)
    assert Image.open(tmp_path / done.stdout.strip()).tobytes() == expected.image.tobytes()
    assert "on cpu in float32" in done.stderr


@pytest.mark.parametrize("arguments", [["--help"], ["learn", "--help"], ["generate", "the letter A", "--dry-run"]])
def test_help_and_dry_runs_import_no_torch(arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "stratype", *arguments], capture_output=True, text=True
    )
    assert (done.returncode, "stratype.cli.app" in done.stderr) == (0, True)
    assert "torch" not in done.stderr


def test_a_dry_run_prints_a_line_a_prompt_and_writes_nothing(stratype):
    Path("list.txt").write_text('a sign that says "OPEN"\r\n\r\na kid\'s bedroom\r\n', encoding="utf-8-sig")
    lines = [json.loads(line) for line in stratype("generate --prompts list.txt --dry-run").out.splitlines()]
    assert [(line["prompt"], line["texts"]) for line in lines] == [
        ('a sign that says "OPEN"', ["OPEN"]),
        ("a kid's bedroom", []),
    ]
    assert not Path("outputs").exists()


def test_names_sort_by_prompt_then_seed_and_a_second_run_replaces_nothing(stratype):
    Path("list.txt").write_text("zebra\napple\n")
    runs = [stratype("generate --prompts list.txt --count 2 --seed 8 --steps 1").files for _ in range(2)]
    pictures = sorted(Path("outputs").glob("*.png"))
    assert pictures == runs[0][:4] + runs[1][:4]
    assert [path.stem[6:] for path in pictures] == ["8-zebra", "9-zebra", "10-apple", "11-apple"] * 2
    assert sorted(Path("outputs/sheets").iterdir()) == [runs[0][4], runs[1][4]]


def test_a_picture_is_redrawn_exactly_or_what_is_missing_is_named(stratype, toy, tmp_path, monkeypatch):
    Image.new("RGB", (64, 64), "white").save("start.png")
    files = f"--image {tmp_path / 'start.png'} --font {BUNDLED_FONT}"
    options = '--layer "look@0.2-1=(a <pet>:1.2)" --negative blue --scheduler euler-a --steps 8 --clip-skip 2 --text 7'
    [first] = stratype(
        f'generate "red on white" {options} --box .2,.2,.8,.8 --concept pet=toy.safetensors:0.7 {files}'
    ).files
    text = "".join(Image.open(first).text.values())
    assert str(tmp_path) not in text
    assert str(BUNDLED_FONT.parent) not in text

    monkeypatch.delenv("STRATYPE_MODEL")
    missing = stratype(f"generate --from {first}").code
    assert all(need in missing for need in ("<pet>", toy.digest, "--image", BUNDLED_FONT.name))
    [again] = stratype(f"generate --from {first} --concept toy.safetensors {files}").files
    [changed] = stratype(f"generate --from {first} --concept toy.safetensors {files} --guidance 5").files
    assert same(first, again)
    assert not same(first, changed)


def test_redrawing_needs_the_same_weights(stratype, sd15, tmp_path):
    sd15.save_pretrained(folder := tmp_path / "private" / "mine")
    [first] = stratype(f'generate "a cat" --steps 2 --model {folder}').files
    assert "private" not in "".join(Image.open(first).text.values())
    assert "--model with mine (hash" in stratype(f"generate --from {first}").code
    assert same(first, *stratype(f"generate --from {first} --model {folder}").files)


@pytest.mark.parametrize(
    ("recipe", "cause"),
    [
        (None, "no Stratype recipe"),
        ("[", "no Stratype recipe"),
        ('{"version": 1}', "damaged"),
        ('{"version": 9}', "Upgrade"),
    ],
)
def test_a_picture_without_a_sound_recipe_is_named(stratype, recipe, cause):
    chunks = PngInfo()
    chunks.add_text("stratype" if recipe else "other", recipe or "")
    Image.new("RGB", (8, 8)).save("a.png", pnginfo=chunks)
    assert cause in stratype("generate --from a.png").code


def test_a_trace_is_saved_beside_the_picture(stratype):
    run = stratype('generate "a sign that says 7" --text-method textit --text-trace --steps 6')
    assert [path.parent.name for path in run.files] == ["outputs", "traces"]
    assert "Lettering '7'" in run.err


def test_a_sweep_writes_its_pictures_and_one_sheet(stratype, toy):
    *pictures, sheet = stratype('mix "a {} on white" --shape toy.safetensors --look "red star" --sweep --steps 1').files
    assert (len(pictures), sheet.parent.name) == (9, "sheets")


def test_layers_lists_every_name_of_every_layer(stratype):
    lines = stratype("layers").out.splitlines()
    assert len(lines) == 17
    assert lines[6].split() == ["IN08", "16.down.1", "down_blocks.2.attentions.1", "6x6", "shape,", "coarse"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("generate", "Give a prompt"),
        ("generate a --layer IN03=b", "IN01, IN02"),
        ("generate a --layer shape", "SELECTOR=PROMPT"),
        ("generate 'a <mug>'", "no such concept"),
        ("generate a --concept toy.safetensors", "no prompt uses it"),
        ("generate '<xl>' --concept xl.safetensors", "SDXL, and this model is SD 1"),
        ("generate a --concept lost.safetensors", "lost.safetensors"),
        ("generate --prompts lost.txt", "lost.txt"),
        ("generate a --text 漢", "漢"),
        ("generate a --text A --no-text", "contradict"),
        ("generate a --count 0", "count"),
        ("generate a --out toy.safetensors/pictures", "Cannot write"),
        ("mix --shape tyo.safetensors --look star", "tyo.safetensors"),
        ("mix --shape a --look b --shape-layers inner", "IN01, IN02"),
    ],
)
def test_a_mistake_is_one_message_before_any_weights_load(stratype, toy, sdxl, command, cause):
    save_concept(random_concept(sdxl, "xl"), "xl.safetensors")
    run = stratype(command)
    assert cause in run.code
    assert (run.out, run.err) == ("", "")


def test_a_redrawing_keeps_the_start_word_and_takes_a_typed_strength_or_text(stratype, toy):
    stratype("convert toy.safetensors --to kohya --out kohya/toy.safetensors")  # Which forgets the start word.
    [first] = stratype('generate "a <toy>" --concept kohya/toy.safetensors:0.5 --steps 4 --seed 0 --text 7').files
    [whole] = stratype('generate "a <toy>" --concept toy.safetensors --steps 4 --seed 0 --text 4').files
    assert same(first, *stratype(f"generate --from {first} --concept toy.safetensors").files)
    assert same(whole, *stratype(f"generate --from {first} --concept toy.safetensors:1 --text 4").files)


def test_paths_are_printed_whatever_the_streams_own_encoding(stratype, monkeypatch):
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    assert stratype("generate звезда --steps 2").code == 0
    assert Path(stream.buffer.getvalue().decode().strip()).is_file()


@pytest.fixture
def lora(mini, tmp_path):
    """A kohya LoRA with an embedding inside, as OneTrainer writes."""
    layer = "mid_block.attentions.0.transformer_blocks.0.attn2.to_v"
    outputs, inputs = mini.unet.get_submodule(layer).weight.shape
    key = f"lora_unet_{layer.replace('.', '_')}"
    tensors = {
        f"{key}.lora_down.weight": torch.randn(2, inputs, generator=seeded(0)),
        f"{key}.lora_up.weight": torch.randn(outputs, 2, generator=seeded(1)),
        "bundle_emb.inky.string_to_param.*": random_concept(mini, xti=False).vectors[0][0],
    }
    save_file(tensors, tmp_path / "ink.safetensors")


@pytest.mark.usefixtures("lora")
def test_a_lora_is_recorded_for_a1111_and_its_typed_weight_wins_over_the_recipes(stratype):
    [weak] = stratype("generate star --steps 2 --seed 0 --lora ink.safetensors:0.2").files
    [strong] = stratype("generate star --steps 2 --seed 0 --lora ink.safetensors:0.9").files
    assert Image.open(weak).text["parameters"].startswith("star <lora:ink:0.2>\n")
    assert not same(weak, strong)
    assert same(weak, *stratype(f"generate --from {weak} --lora ink.safetensors").files)
    assert same(strong, *stratype(f"generate --from {weak} --lora ink.safetensors:0.9").files)


@pytest.mark.usefixtures("lora")
def test_an_embedding_inside_a_lora_answers_to_its_trigger(stratype):
    options = "--steps 2 --seed 0 --lora ink.safetensors"
    [named] = stratype(f"generate 'a <inky>' {options} --concept inky=ink.safetensors").files
    [bare] = stratype(f"generate 'a inky' {options}").files
    assert same(named, bare)
    assert same(named, *stratype(f"generate --from {bare} --lora ink.safetensors").files)


@pytest.mark.usefixtures("toy")
def test_one_file_is_redrawn_as_two_concepts_at_their_own_strengths(stratype):
    def concepts(first, second):
        return f"--concept a=toy.safetensors:{first} --concept b=toy.safetensors:{second}"

    [first] = stratype(f"generate '<a> and <b>' --steps 2 --seed 0 {concepts(0.2, 0.9)}").files
    [second] = stratype(f"generate '<a> and <b>' --steps 2 --seed 0 {concepts(1, 0.4)}").files
    assert same(first, *stratype(f"generate --from {first} --concept toy.safetensors").files)
    assert same(second, *stratype(f"generate --from {first} {concepts(1, 0.4)}").files)


def test_a_text_that_looks_like_a_concept_is_added_to_the_prompt_once(stratype):
    [first] = stratype("generate 'a sign' --text '<b>' --steps 6 --seed 0").files
    assert same(first, *stratype(f"generate --from {first}").files)
    assert same(first, *stratype(f"generate --from {first} --text '<b>'").files)


def test_a_redrawing_remembers_how_its_mask_was_read(stratype):
    files = f"--image {FAULTS / 'masks/picture.png'} --mask {FAULTS / 'masks/black_erased.png'}"
    assert "--mask-redraws" in stratype(f"generate star {files}").code
    run = stratype(f"generate star {files} --mask-redraws transparent --steps 2")
    assert "redraws 14.1% of the picture" in run.err
    assert same(*run.files, *stratype(f"generate --from {run.files[0]} {files}").files)


def test_a_recipe_of_version_1_keeps_its_timesteps_and_its_lettering(stratype, sd15):
    sd15.save_pretrained("mine")
    [draft] = stratype("""generate 'a cat, "A"' --text A --steps 6 --timestep-spacing model --model mine""").files
    chunks = PngInfo()
    chunks.add_text(
        "stratype", json.dumps(json.loads(Image.open(draft).text["stratype"]) | {"lettered_as_version_1": True})
    )
    Image.open(draft).save("draft.png", pnginfo=chunks)
    [first] = stratype("generate --from draft.png --model mine").files
    assert not same(first, draft)

    recipe = json.loads(Image.open(first).text["stratype"]) | {"version": 1, "text": "auto"}
    del recipe["sampling"]["timestep_spacing"], recipe["text_inferred"], recipe["renormalises_emphasis"]
    del recipe["lettered_as_version_1"]
    chunks = PngInfo()
    chunks.add_text("stratype", json.dumps(recipe))
    Image.open(first).save("old.png", pnginfo=chunks)
    assert same(first, *stratype("generate --from old.png --model mine").files)


def test_a_dry_run_finds_the_texts_of_each_line_and_names_what_it_passes_over(stratype):
    run = stratype(f"generate --prompts {FAULTS / 'prompts/spreadsheet.csv'} --dry-run")
    assert [json.loads(line)["texts"] for line in run.out.splitlines()] == [[], [], ["OPEN"]]
    [line] = stratype("""generate 'a cat, "soft light", "best quality"' --dry-run""").err.splitlines()
    assert all(part in line for part in ("'soft light'", "'best quality'", "--text"))


def test_a_dry_run_reports_every_line_and_then_fails(stratype):
    Path("list.txt").write_text("a cat\na [cat|dog]\na dog\na <mug>\n")
    run = stratype("generate --prompts list.txt --dry-run")
    assert ["error" in json.loads(line) for line in run.out.splitlines()] == [False, True, False, True]
    assert "2 of 4 prompts" in run.code


@pytest.mark.parametrize(
    ("options", "cause"), [("--layer IN03=b", "IN01, IN02"), ("--font lost.ttf", "lost.ttf"), ("--text 漢", "漢")]
)
def test_a_dry_run_checks_selectors_and_fonts(stratype, options, cause):
    assert cause in stratype(f"generate a --dry-run {options}").code


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--scheduler lcm --steps 60", "at most 50 steps"),
        ("--text A --text B --box 0,0,1,1", "one box for each text"),
        ("--out star.png", "--out is a folder"),
    ],
)
@pytest.mark.parametrize("dry_run", ["", "--dry-run"])
def test_a_dry_run_refuses_what_the_run_refuses(stratype, options, cause, dry_run):
    assert cause in stratype(f"generate star {options} {dry_run}").code


def test_a_negative_prompt_without_guidance_is_not_ignored_in_silence(stratype):
    assert "negative prompt does nothing" in stratype("generate star --negative red --guidance 1 --steps 1").err


def test_a_concept_from_another_model_is_drawn_with_one_line_that_says_so(stratype, toy):
    save_concept(replace(toy, settings={"model": "dreams"}), "other.safetensors")
    run = stratype("generate '<toy>' --concept toy=other.safetensors --steps 1 --count 2")
    assert (run.code, run.err.count("learned on 'dreams'")) == (0, 1)


def test_a_blanked_picture_is_not_written_and_the_run_fails(mini, tmp_path):
    [picture] = generate(mini, "a star", steps=1, seed=4)
    with pytest.raises(StratypeError, match=r"safety checker.*seed 4"):
        Output(tmp_path).write_all([replace(picture, blanked=True), picture])
    assert len(list(tmp_path.iterdir())) == 1


def test_an_option_that_is_given_twice_is_named(stratype):
    run = stratype("generate star --guidance 3 --guidance 7 --text A --text B --dry-run")
    assert run.err.splitlines() == ["Warning: --guidance is given 2 times, and only the last counts: 7."]


def test_regions_are_checked_recorded_and_redrawn(stratype):
    regions = '--region "left=a red heart" --region "0.5,0,1,1:shape@0-0.6=a star"'
    expected = [["left", "a red heart"], ["0.5,0,1,1:shape@0-0.6", "a star"]]
    assert json.loads(stratype(f"generate {regions} --dry-run").out)["regions"] == expected
    for wrong, cause in (("lft=a", "no place"), ("left", "--region as PLACE=PROMPT"), ("left:IN99=a", "no layer")):
        assert cause in stratype(f"generate --region {wrong} --dry-run").code

    [first] = stratype(f"generate {regions} --steps 2").files
    [again] = stratype(f"generate --from {first}").files
    assert again.read_bytes() == first.read_bytes()
    assert "left=a red heart" in Image.open(first).info["parameters"]


def test_vary_writes_each_picture_and_their_sheet(stratype):
    command = "generate star --steps 1 --vary guidance=1,4 --vary seed=7,8"
    assert len(stratype(f"{command} --dry-run").out.splitlines()) == 4
    assert not Path("outputs").exists()
    *pictures, sheet = stratype(command).files
    assert [path.name.split("-")[1] for path in pictures] == ["7", "7", "8", "8"]
    assert sheet.parent.name == "sheets"
