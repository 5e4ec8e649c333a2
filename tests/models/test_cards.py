"""The generated model card, and the user's edits to it."""

import json
import re
import shutil

import pytest
from checkpoint_support import RELEASED_EXPORTS, edit_card, load_model
from huggingface_hub import ModelCard
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, build_document

from bertre import BertreError, EnsembleForRelationClassification
from bertre.models.card_edits import merge_card, split_card
from bertre.models.registry import ARCHITECTURES

GENERATED_TEXT = "# Title\n\nSummary.\n\n## Scores\n\n| a | 1 |\n| b | 2 |\n\n## Limits\n\n- One.\n- Two."


def regenerate_card(destination="", *, source="", text=GENERATED_TEXT, metadata=None):
    return merge_card(metadata or {"tags": ["x"]}, text, source=source, destination=destination, overrides={})


def get_body(card):
    return re.sub(r"<!-- bertre .*", "", split_card(card)[1]).strip("\n")


def test_card_reports_the_training_run(extractor):
    card = ModelCard.load(extractor / "README.md")
    scores = json.loads((extractor / "all_results.json").read_text())["validation"]
    assert card.data.library_name == "bertre" and card.data.model_name == "extractor"
    assert card.data.eval_results[0].metric_value == round(scores["micro"]["f1"], 4)
    for expected in ("| INHIBITS | CHEMICAL → GENE |", "150 documents", "| learning_rate | 0.002 |", "Hafiane"):
        assert expected in card.text


@pytest.mark.parametrize("kind", ["extractor", "classifier", "export", "mixed"])
def test_usage_example_runs(kind, extractor, classifier, tmp_path, monkeypatch, capsys):
    directory = {"extractor": extractor, "classifier": classifier}.get(kind, RELEASED_EXPORTS / kind)
    load_model(directory).save_pretrained(tmp_path / "my-model")
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", (tmp_path / "my-model/README.md").read_text(), re.DOTALL)[1], {})
    assert "'text': 'Alpha'" in capsys.readouterr().out


def test_card_names_the_base_model_and_escapes_labels(build_model, tmp_path):
    model = build_model("mlp", documents=[build_document("{a|<b>```} {b|X}", [(1, 2, "<img src=x>|[a](b)")])])
    model.config.encoder_name = "google-bert/bert-base-uncased"
    model.save_pretrained(tmp_path)
    card = ModelCard.load(tmp_path / "README.md")
    assert card.data.base_model == "google-bert/bert-base-uncased"
    assert not re.search(r"<img|<b>|\[a\]\(", card.text) and card.text.count("```") == 2


@pytest.mark.parametrize(
    ("record", "splitter_language", "expected"),
    [
        ({}, "en", (None, None)),
        ({"dataset": "owner/corpus"}, "pt", ("pt", ["owner/corpus"])),
        ({"dataset": "semeval"}, "lines", ("en", ["semeval"])),
        ({"language": "en"}, "en", ("en", None)),
    ],
)
def test_card_has_the_known_hub_metadata(build_model, tmp_path, record, splitter_language, expected):
    model = build_model("mlp", processing={"language": splitter_language})
    model.config.record = record
    model.save_pretrained(tmp_path)
    card = ModelCard.load(tmp_path / "README.md")
    assert (card.data.language, card.data.datasets) == expected and card.data.pipeline_tag == "text-classification"
    assert "import bertre" in card.text.strip().split("\n\n")[1]


def test_trainer_card_fields_are_kept_by_later_saves(tmp_path):
    model = load_model(RELEASED_EXPORTS / "mixed")
    model.add_model_tags("first")
    model.update_card(language=["de", "en"], license="mit", tags=["second"], tasks="third", finetuned_from="a/b")
    model.update_card(model_name="Name", dataset="Corpus", dataset_tags="a/corpus", dataset_args="v2")
    model.save_pretrained(tmp_path / "first")
    load_model(tmp_path / "first").save_pretrained(tmp_path / "second")
    data = ModelCard.load(tmp_path / "second/README.md").data
    assert (data.language, data.license, data.base_model, data.datasets) == (["de", "en"], "mit", "a/b", ["a/corpus"])
    assert {"first", "second", "third"} < set(data.tags) and data.model_name == "Name"
    assert (data.eval_results[0].dataset_name, data.eval_results[0].dataset_config) == ("Corpus", "v2")
    with pytest.raises(BertreError, match="no field langauge"):
        model.update_card(langauge="de")


def test_export_cites_its_source_architecture(tmp_path):
    load_model(RELEASED_EXPORTS / "export").save_pretrained(tmp_path)
    assert ARCHITECTURES["rbert"].citation in (tmp_path / "README.md").read_text()


def test_every_architecture_has_a_page():
    assert {path.stem for path in (ROOT / "model_cards").glob("*.md")} == {*ARCHITECTURES, "ensemble"}


@pytest.mark.parametrize("has_hashes", [True, False])
def test_edits_survive_while_generated_facts_are_updated(build_model, tmp_path, has_hashes):
    directory = shutil.copytree(RELEASED_EXPORTS / "mixed", tmp_path / "first")
    if has_hashes:
        load_model(directory).save_pretrained(directory)
    card = ModelCard(edit_card((directory / "README.md").read_text()))
    card.save(directory / "README.md")  # Reformats the metadata, as the Hub's tools do.
    load_model(directory).save_pretrained(tmp_path / "copy")
    build_model("rbert").save_pretrained(directory)
    copied, replaced = (ModelCard.load(path / "README.md") for path in (tmp_path / "copy", directory))
    for card in (copied, replaced):
        assert card.data.license == "mit" and "biology" in card.data.tags
        assert card.text.count("\n\n## Contact\n\nAsk Ana.") == card.text.count("Not for clinical use") == 1
        assert card.text.count("## Limits") == 1
    assert copied.data.eval_results and copied.data.model_name == "copy" and 'model="copy"' in copied.text
    assert not replaced.data.eval_results and not re.search("ensemble|gold relations|## Training", replaced.content)


def test_latest_license_wins(build_model, tmp_path):
    model, card_file = build_model("mlp"), tmp_path / "README.md"
    model.set_license("MIT")
    model.save_pretrained(tmp_path)
    assert ModelCard.load(card_file).data.license == "mit"
    card_file.write_text(card_file.read_text().replace("license: mit", "license: other"))
    model.save_pretrained(tmp_path)
    assert load_model(tmp_path).get_license() == "other"
    model.set_license("apache-2.0")
    model.save_pretrained(tmp_path)
    assert load_model(tmp_path).get_license() == "apache-2.0"
    with pytest.raises(BertreError, match="`license` must be an identifier"):
        model.set_license("all rights reserved")


@pytest.mark.parametrize(("other_license", "expected"), [("mit", "mit"), ("other", None)])
def test_ensemble_inherits_only_a_shared_license(build_model, other_license, expected):
    members = [build_model("mlp"), build_model("mlp")]
    members[0].set_license("mit")
    members[1].set_license(other_license)
    assert EnsembleForRelationClassification.from_members(members).get_license() == expected


def test_card_with_invalid_yaml_and_encoding_is_kept(build_model, tmp_path):
    build_model("mlp").save_pretrained(tmp_path)
    (tmp_path / "README.md").write_bytes(b"---\r\nlicense: [mit\r\n---\r\ncaf\xe9\r\n")
    load_model(tmp_path).save_pretrained(tmp_path)
    assert b"license: [mit\n---\ncaf\xe9\n" in (tmp_path / "README.md").read_bytes()


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 3), st.lists(st.sampled_from(["", "Mine.", "- One."])))))
def test_unchanged_model_reproduces_any_edited_text(edits):
    lines = GENERATED_TEXT.split("\n")
    for index, deleted_count, inserted_lines in edits:
        lines[index : index + deleted_count] = inserted_lines
    edited_text = "\n".join(lines).strip("\n")
    edited = regenerate_card().replace(GENERATED_TEXT, edited_text)
    for card in (regenerate_card(edited), regenerate_card(source=edited), regenerate_card(edited, source=edited)):
        assert get_body(card) == get_body(regenerate_card(card)) == edited_text


def test_deleted_section_and_key_stay_deleted_when_they_change():
    card = regenerate_card(metadata={"metrics": ["f1"]}).replace("metrics:\n- f1", "license: mit")
    card = card.replace("## Scores\n\n| a | 1 |\n| b | 2 |\n\n", "")
    new_text = GENERATED_TEXT.replace("| b | 2 |", "| b | 3 |\n| c | 4 |")
    card = regenerate_card(card, text=new_text, metadata={"metrics": ["f2"]})
    assert "|" not in get_body(card) and split_card(card)[0] == {"license": "mit"}


def test_edits_of_both_cards_are_merged_and_a_later_edit_of_a_copy_wins():
    source = regenerate_card().replace("tags:", "license: mit\ntags:", 1) + "Local note.\n"
    destination = regenerate_card(regenerate_card() + "Remote note.\n", source=source)
    assert get_body(destination).endswith("\n\nLocal note.\n\nRemote note.")
    destination = destination.replace("license: mit", "license: other").replace("Local note.", "Corrected note.")
    card = regenerate_card(destination, source=source)
    assert split_card(card)[0]["license"] == "other" and get_body(card) == get_body(destination)


def test_edits_do_not_hide_new_scores():
    def build_metadata(name, value):
        return {"model-index": [{"name": name, "results": [{"dataset": "custom", "value": value}]}]}

    card = regenerate_card(metadata=build_metadata("a", 1)).replace("custom", "mine").replace("| a | 1 |", "| A | 1 |")
    renamed = regenerate_card(card, metadata=build_metadata("b", 1))
    assert "dataset: mine" in renamed and "| a |" not in renamed
    retrained = regenerate_card(card, text=GENERATED_TEXT.replace("| 1 |", "| 9 |"), metadata=build_metadata("a", 9))
    assert split_card(retrained)[0] == build_metadata("a", 9) and "| A | 1 |\n| a | 9 |" in retrained
