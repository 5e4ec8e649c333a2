"""`from_encoder` with a bertre model in place of a plain encoder."""

import json

import numpy as np
import pytest
import torch
from support import ROOT, build_document, build_extraction_documents, compute_probabilities

from bertre import AutoModelForRelationClassification, BertreError, RelationProcessor, Schema
from bertre.models.registry import ARCHITECTURES

OLD_DOCUMENTS = build_extraction_documents(5)
NEW_DOCUMENTS = [
    build_document("{aspirin|CHEMICAL} binds {word|DISEASE}.", [(1, 2, "ABATES")]),
    build_document("{tp53|GENE} inhibits {cox1|GENE}.", [(1, 2, "INHIBITS")], "d2"),
]


@pytest.fixture(scope="module")
def saved_directory(build_model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("saved")
    processing = {"max_length": 48, "max_sentence_distance": 1, "language": "de", "end_token": False}
    build_model("one-pass", processing=processing, pair_size=32, temperature=1.5).save_pretrained(directory)
    return directory


def continue_from(directory, documents=NEW_DOCUMENTS, processing=None, **options):
    processor = RelationProcessor.from_encoder(directory, documents, **processing or {})
    return AutoModelForRelationClassification.from_encoder(directory, processor=processor, **options)


@torch.no_grad()
def compute_logits(model, documents):
    return model.eval()(**model.processor(documents)).logits


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_old_logits_and_predictions_are_kept(build_model, architecture, tmp_path):
    saved = build_model(architecture, processing={"marker_style": "typed-special"})
    saved.save_pretrained(tmp_path / "saved")
    model = AutoModelForRelationClassification.from_encoder(tmp_path / "saved", NEW_DOCUMENTS)
    assert type(model) is type(saved) and model.training
    assert all(parameter.requires_grad for parameter in model.parameters())
    documents = [build_document("{aspirin|CHEMICAL} binds {cox1|GENE} {word|DISEASE}", [(1, 2), (1, 3)])]
    expected, logits = compute_logits(saved, documents), compute_logits(model, documents)
    torch.testing.assert_close(logits[..., :3], expected)
    assert torch.equal(logits.argmax(-1), expected.argmax(-1))

    model.save_pretrained(tmp_path / "continued")
    loaded = AutoModelForRelationClassification.from_pretrained(tmp_path / "continued")
    assert torch.equal(compute_logits(loaded, documents), logits)
    assert loaded.config.id2label == dict(enumerate(["no_relation", "ACTIVATES", "INHIBITS", "ABATES"]))
    assert str(tmp_path) not in (tmp_path / "continued/config.json").read_text()


def test_same_task_changes_nothing(saved_directory):
    saved = AutoModelForRelationClassification.from_pretrained(saved_directory)
    model = AutoModelForRelationClassification.from_encoder(saved_directory, OLD_DOCUMENTS[:1])
    assert model.processor.to_dict() == saved.processor.to_dict()
    expected = compute_probabilities(saved, OLD_DOCUMENTS)
    np.testing.assert_array_equal(compute_probabilities(model, OLD_DOCUMENTS), expected)


def test_schema_gains_labels_types_and_argument_types(saved_directory):
    processor = continue_from(saved_directory).processor
    assert processor.schema == Schema(
        ["no_relation", "ACTIVATES", "INHIBITS", "ABATES"],
        "no_relation",
        {
            "ACTIVATES": [["CHEMICAL", "GENE"]],
            "INHIBITS": [["CHEMICAL", "GENE"], ["GENE", "GENE"]],
            "ABATES": [["CHEMICAL", "DISEASE"]],
        },
    )
    tokens = processor.tokenizer.convert_ids_to_tokens(processor(NEW_DOCUMENTS[:1])["input_ids"][0])
    assert tokens[-4:] == ["[E:DISEASE]", "word", "[/E:DISEASE]", "."]


def test_new_label_and_marker_are_trainable(saved_directory):
    model = continue_from(saved_directory)
    batch = model.processor.collate(model.processor.examples(NEW_DOCUMENTS))
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(20):
        optimizer.zero_grad()
        model(**batch).loss.backward()
        optimizer.step()
    assert compute_probabilities(model, NEW_DOCUMENTS[:1]).argmax(-1).tolist() == [3]
    new_id, untyped_id = model.processor.tokenizer.convert_tokens_to_ids(["[E:DISEASE]", "[E]"])
    assert not torch.equal(*model.get_input_embeddings().weight[[new_id, untyped_id]])


def test_compatible_settings_are_applied(saved_directory):
    processing = {"max_length": 64, "max_sentence_distance": 0, "schema": {"symmetric": ["ABATES"]}}
    model = continue_from(saved_directory, processing=processing, dropout=0.3, freeze_encoder=True, pair_size=32)
    assert (model.processor.max_length, model.processor.protocol.max_sentence_distance) == (64, 0)
    assert (model.processor.protocol.language, model.processor.schema.symmetric) == ("de", ["ABATES"])
    assert model.dropout.p == 0.3
    assert not any(parameter.requires_grad for parameter in model.encoder.parameters())
    assert not model.config.average_layers


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"architecture": "mlp"}, "`architecture=one-pass`.*`architecture=mlp`"),
        ({"pair_size": 64}, "`pair_size=32`.*`pair_size=64`"),
        ({"average_layers": True}, "`average_layers=False`"),
        ({"processing": {"marker_style": "pham"}}, "`marker_style=typed-special`.*`marker_style=pham`"),
        ({"processing": {"end_token": True}}, "`end_token=False`"),
        ({"processing": {"schema": {"negative_label": "ABATES"}}}, "negative label is no_relation"),
        ({"documents": [build_document("{a} {b}", [(1, 2, "Other")])]}, "negative label is no_relation"),
        ({"documents": [build_document("{a} {b}", [(1, 2, "Inhibits")])]}, "differ only in letter case"),
    ],
)
def test_conflicting_setting_is_refused(saved_directory, options, message):
    with pytest.raises(BertreError, match=message):
        continue_from(saved_directory, **options)


def test_group_maps_another_negative_label(saved_directory):
    documents = [build_document("{a} {b}", [(1, 2, "Other")], given_pairs=True)]
    processor = RelationProcessor.from_encoder(
        saved_directory, documents, schema={"groups": {"no_relation": ["Other"]}}
    )
    assert processor.schema.labels == ["no_relation", "ACTIVATES", "INHIBITS"]
    assert processor.examples(documents)[0]["labels"] == [0]


def test_model_without_a_negative_label_gains_one_for_generated_pairs(build_model, tmp_path):
    documents = [build_document("{a} {b}", [(1, 2, label)], given_pairs=True) for label in "AB"]
    build_model("mlp", documents=documents).save_pretrained(tmp_path)
    assert continue_from(tmp_path, OLD_DOCUMENTS).processor.protocol.candidates == "annotated"
    schema = continue_from(tmp_path, OLD_DOCUMENTS, {"candidates": "all"}).processor.schema
    assert schema.labels == ["A", "B", "ACTIVATES", "INHIBITS", "no_relation"]
    assert schema.scored_labels == schema.labels[:4]


def test_processor_of_another_task_is_refused(encoder, saved_directory):
    processor = RelationProcessor.from_encoder(encoder(), NEW_DOCUMENTS, end_token=False)
    with pytest.raises(BertreError, match="`processor` lacks labels"):
        AutoModelForRelationClassification.from_encoder(saved_directory, processor=processor)


def test_ensemble_and_export_are_refused(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bertre-exported"}))
    for directory in (ROOT / "tests/released/format-2/model", tmp_path):
        with pytest.raises(BertreError, match="ensemble or an export"):
            AutoModelForRelationClassification.from_encoder(directory, NEW_DOCUMENTS)
