"""Each study from the command line, at the least size that shows its behaviour."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from PIL import Image

from stratype import Concept, load_concept, save_concept
from stratype.backends.unet.backbone import UNetBackbone
from stratype.concepts.embedding import word_vectors
from stratype.studies.attributes import recommend
from stratype.studies.mixing import MixingStudy
from stratype.studies.subject_photos import Subject, find_subjects
from stratype.studies.subjects import SubjectsStudy
from stratype.studies.text import TextStudy
from tests import architectures
from tests.probes import SD_NAMES, random_concept, write_photos

ATTENTION = {
    "attention_objects": ["star"],
    "attention_appearances": ["red"],
    "attention_prompts": ["{appearance} {object}"],
}


def concept_of(pipe, word, name):
    return Concept(name, tuple(vectors[None] for vectors in word_vectors(UNetBackbone(pipe), word, 1)))


def test_results_record_how_they_were_made_and_no_path(study, tmp_path):
    record = study("analyze attention --seed 3", **ATTENTION)
    assert list(record["results"]["layers"]) == SD_NAMES
    assert (record["model"]["model"]["name"], record["seed"], record["settings"]["steps"]) == ("hasty", 3, 5)
    assert torch.__version__.startswith(record["versions"]["torch"])
    assert str(tmp_path.parent) not in json.dumps(record)
    assert record["printed"].splitlines()[-2:] == ["out/results.json", "out/attention.png"]
    assert Image.open("out/attention.png").width > 600


def test_only_the_same_run_or_overwrite_replaces_results(study, stratype):
    first = study("analyze attention", **ATTENTION)
    assert study("analyze attention", **ATTENTION) == first
    assert "already exists" in stratype("analyze attention --out out --protocol protocol.json --seed 1").code
    assert study("analyze attention --seed 1 --overwrite", **ATTENTION)["results"] != first["results"]


def test_attributes_follow_the_second_prompt_and_mix_takes_the_recommendation(study, stratype):
    record = study("analyze attributes", attributes_pairs=2)
    subsets, best = record["results"]["subsets"], record["results"]["shape_layers"]
    shares = {
        name: [row[key]["follows_second"]["mean"] for key in ("object", "colour")] for name, row in subsets.items()
    }
    assert [shares[name] for name in ("none", best, "all")] == [[0, 0], [1, 0], [1, 1]]
    assert f"--shape-layers {best}" in record["printed"]
    assert stratype(f"mix --shape star --look heart --shape-layers {best} --steps 1").files


def test_the_recommendation_is_the_fewest_layers_that_split_best_or_nothing():
    def shares(**subsets):
        return {name: dict(zip(("object", "colour"), pair, strict=True)) for name, pair in subsets.items()}

    assert recommend(shares(a=(0.6, 0), b=(1, 0.1), c=(1, 0.1), d=(1, 0.9), all=(1, 0))) == "b"
    assert recommend(shares(none=(0, 0), a=(0.4, 0), b=(0.9, 0.9), all=(1, 1))) is None


def test_density_finds_a_real_word_and_ranks_it_above_a_stray_vector(study, mini):
    star = concept_of(mini, "star", "word")
    save_concept(star, "word.safetensors")
    save_concept(Concept("stray", (5 * star.vectors[0].expand(16, -1, -1),), tuple(SD_NAMES)), "stray.safetensors")
    word, *stray = study("analyze density word.safetensors stray.safetensors")["results"]["vectors"]
    assert (word["nearest"][0], [vector["layer"] for vector in stray]) == ("star", SD_NAMES)
    assert stray[0]["norm"] == pytest.approx(5 * word["norm"])
    assert stray[0]["log_density"] < word["log_density"]


def test_density_places_a_concept_at_its_strength(study, mini):
    save_concept(replace(concept_of(mini, "star", "word"), settings={"like": "car"}), "word.safetensors")
    whole, start = study("analyze density word.safetensors word.safetensors:0")["results"]["vectors"]
    assert (whole["row"], whole["nearest"][0]) == ("<word>", "star")
    assert (start["row"], start["nearest"][0]) == ("<word>:0", "car")


def test_each_row_learns_as_the_paper_says_and_density_reuses_its_concepts(study, hasty):
    shutil.copytree(hasty / "subjects/teapot", "toy", ignore=shutil.ignore_patterns("s*"))
    rows = study("evaluate subjects toy")["results"]["rows"]
    assert list(rows) == ["reference", "description", "ti", "ti-10x", "xti", "xti-regularised", "xti-one-photo"]
    assert max(rows, key=lambda row: rows[row]["subject_similarity"]["mean"]) == "reference"
    files = {path: path.stat().st_mtime_ns for path in Path("out/cache/concepts").iterdir()}
    keys = ("method", "steps", "photos", "for_mixing")
    assert sorted(tuple(load_concept(path).settings[key] for key in keys) for path in files) == [
        ("ti", 1, 3, False),
        ("ti", 10, 3, False),
        ("xti", 1, 1, False),
        ("xti", 1, 3, False),
        ("xti", 1, 3, True),
    ]
    assert len(study("analyze density --subjects toy --overwrite")["results"]["vectors"]) == 2 + 2 * 16
    assert files == {path: path.stat().st_mtime_ns for path in Path("out/cache/concepts").iterdir()}


def test_the_reference_row_compares_no_photo_with_itself(make_harness, tmp_path):
    harness = make_harness()
    [subject] = find_subjects(harness, write_photos(tmp_path / "toy", 2))
    study = SubjectsStudy(harness, [subject], ["reference"])
    first, second = study.subject_judge.pictures(subject.pictures(96))
    measured = study.measure().results["rows"]["reference"]["subject_similarity"]
    assert measured.mean == pytest.approx(float(first @ second), abs=1e-5)


def test_a_users_concept_and_a_tuned_model_are_rows(study, mini, hasty):
    """A concept that is the word `star`, and the same model with the trigger `star`, must draw and score alike."""
    write_photos(Path("toy"))
    save_concept(concept_of(mini, "star", "other"), "toy.safetensors")
    record = study(f"evaluate subjects toy --row description --concept {{}}.safetensors --tuned {hasty}=star")
    description, concept, tuned = (row["subject_similarity"]["mean"] for row in record["results"]["rows"].values())
    assert concept == pytest.approx(tuned, abs=1e-3)
    assert concept != pytest.approx(description, abs=1e-2)
    assert str(hasty.parent) not in json.dumps(record)


def test_the_models_own_subjects_are_cut_out_and_a_blob_scores_far_below_their_photos(study, hasty):
    record = study(f"evaluate subjects {hasty}/subjects/duck --row reference --row description")
    reference, blob = record["results"]["rows"].values()
    assert record["judges"]["subject"]["name"] == "facebook/dinov2-small"
    assert record["settings"]["cut_out"]
    for measure in ("subject_similarity", "outline_overlap"):
        assert blob[measure]["mean"] < 0.6
        assert 0.85 < reference[measure]["mean"] < 0.99


def test_other_photos_are_compared_whole_and_the_command_says_so(study):
    write_photos(Path("toy"), 2)
    record = study("evaluate subjects toy --row reference")
    assert not record["settings"]["cut_out"]
    assert list(record["results"]["rows"]["reference"]) == ["text_similarity", "subject_similarity"]
    assert "backdrops count too" in record["printed"]


def test_mixing_scores_a_true_mix_and_not_the_unmixed_shape(make_harness, protocol, mini, tmp_path, monkeypatch):
    """Concepts made of known words stand in for learned ones, which take minutes to become any good."""
    harness = make_harness(protocol=protocol())
    subjects = tmp_path / "subjects"
    for words in ("red plain star", "blue striped car"):
        (subjects / words).mkdir(parents=True)
        shutil.copy(harness.draw([f"a {words} on a table"], 1)[0][0], subjects / words / "0.png")

    def learned(subject, *_):
        return Concept(subject.name, (word_vectors(UNetBackbone(mini), subject.name.replace("_", " "), 3)[0][None],))

    monkeypatch.setattr(Subject, "learned", learned)
    study = MixingStudy(harness, find_subjects(harness, subjects), rows=["unmixed", "look-alone", "xti"])
    rows = study.measure().results["rows"]
    assert rows["xti"]["shape"].mean > rows["look-alone"]["shape"].mean + 0.1
    assert rows["xti"]["colour"].mean > 0.9
    for measure in ("colour", "pattern"):
        assert rows["unmixed"][measure].mean < 0.1
        assert rows["look-alone"][measure].mean > 0.9


def test_lettering_reads_better_than_the_base_model_on_a_users_prompts(study):
    Path("prompts.txt").write_text('a white sign that says "7" in a meadow\n')
    results = study("evaluate text --model mini --prompts prompts.txt --text-method prior --count 2")["results"]
    base, prior = ({key: estimate["mean"] for key, estimate in row.items()} for row in results["rows"].values())
    assert (base["exact"], base["edit_distance"], prior["exact"], prior["edit_distance"]) == (0, 1, 1, 0)
    assert results["read"]["prior"] == [["7", "7"]]
    assert 0.5 < prior["pixels_kept"] < 1
    assert prior["diversity"] > 0


def test_sdxl_is_studied_over_its_own_layers(study, hasty):
    architectures.build("sdxl").save_pretrained("xl")
    Path("xl/stratype.json").write_text('{"steps": 1}')
    judge = f"--text-judge {hasty}/text_judge"
    shutil.copy(hasty / "studies.json", "xl")
    record = study(f"analyze attributes --model xl {judge}", attributes_pairs=1)
    assert "IN07-OUT08" not in record["settings"]["subsets"]
    assert "POOLED" in record["settings"]["subsets"]["all"]
    assert len(study("analyze attention --model xl --overwrite", **ATTENTION)["results"]["layers"]) == 11


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("evaluate subjects --row imagic", "no row 'imagic'"),
        ("evaluate mixing --row lora", "no row 'lora'"),
        ("evaluate subjects missing", "No such file"),
        ("evaluate subjects --model bare", "This model brings none"),
        ("evaluate subjects --concept wide.safetensors", "Put {}"),
        ("evaluate subjects toy --concept wide.safetensors", "was learned for"),
        ("evaluate subjects toy --tuned mini", "words that call the subject up"),
        ("evaluate subjects toy --tuned ./missing=sks", "does not exist"),
        ("evaluate subjects toy --tuned-lora wide.safetensors=sks", "LoRA"),
        ("evaluate mixing toy", "two subjects"),
        ("evaluate mixing --shape-layers IN99", "no layer 'IN99'"),
        ("evaluate text --prompts prompts.txt", "asks for no text. Say that the words are written"),
        ("evaluate text --text-method magic", "--text-method must be prior,"),
        ("analyze attributes --text-judge toy", "has no config.json"),
    ],
)
def test_a_mistake_is_one_message_before_any_work(stratype, hasty, sd15, command, complaint):
    write_photos(Path("toy"))
    Path("prompts.txt").write_text('a cat, "soft light"\n')
    save_concept(random_concept(sd15), "wide.safetensors")
    if "bare" in command:
        shutil.copytree(hasty, "bare", symlinks=True, ignore=shutil.ignore_patterns("subjects"))
    run = stratype(command)
    assert complaint in run.code
    assert not Path("outputs").exists()


def test_the_text_study_counts_a_text_as_often_as_it_is_lettered(make_harness):
    study = TextStudy(make_harness(), ['a sign that says "GO" "GO"', 'a sign that says "GO"'], ["prior"])
    assert study.texts == [["GO", "GO"], ["GO"]]
