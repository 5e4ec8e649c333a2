"""Masking of entity words and entity types."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import build_document, build_extraction_documents

from bertre import AutoModelForRelationClassification, Predictor, RelationTrainer, RelationTrainingArguments
from bertre.training.masking import build_untyped_examples, mask_entities, sample_epoch_indices


def remove_types(documents):
    return [replace(item, entities=[replace(entity, type=None) for entity in item.entities]) for item in documents]


def decode_masked(processor, documents, rate, min_tokens=1):
    batch = processor.collate(processor.examples(documents), marker_mask=True)
    inputs = mask_entities(batch, processor.tokenizer.mask_token_id, rate, min_tokens)
    assert list(inputs) == ["input_ids", "attention_mask", "pair_spans", "labels"]
    return [" ".join(processor.tokenizer.convert_ids_to_tokens(row)) for row in inputs["input_ids"]]


def test_markers_are_identified_by_position(build_model):
    processor = build_model("rbert", processing={"marker_style": "typed"}).processor
    document = build_document("{chemical * @|CHEMICAL} binds {gene|GENE}", [(1, 2, "INHIBITS")])
    assert decode_masked(processor, [document], 1.0) == [
        "[CLS] @ * chemical * [MASK] [MASK] [MASK] @ binds # ^ gene ^ [MASK] # [SEP]"
    ]


def test_marker_mask_follows_the_window(build_model):
    processor = build_model("rbert", processing={"max_length": 16}).processor
    for head in ("aspirin", "aspirin " * 30 + "cox1"):
        markup = f"{'word ' * 20}{{{head}|CHEMICAL}} {'word ' * 40}{{tp53|GENE}} {'word ' * 20}"
        [text] = decode_masked(processor, [build_document(markup, [(1, 2, "INHIBITS")])], 1.0)
        assert "$ [MASK]" in text and "[MASK] $" in text and "# [MASK] #" in text
        assert set(text.split()) == {"[CLS]", "word", "$", "#", "[MASK]", "[SEP]"}


def test_short_entities_are_not_masked(build_model):
    document = build_document("{aspirin word|CHEMICAL} binds {cox1|GENE}", [(1, 2, "INHIBITS")])
    assert decode_masked(build_model("rbert").processor, [document], 1.0, min_tokens=2) == [
        "[CLS] $ [MASK] [MASK] $ binds # cox1 # [SEP]"
    ]


@pytest.mark.parametrize("rate", [0.0, 0.3])
def test_each_entity_is_sampled_once_however_many_pairs_it_has(build_model, rate):
    torch.manual_seed(0)
    texts = decode_masked(build_model("one-pass").processor, build_extraction_documents(200), rate)
    assert " ".join(texts).count("[MASK]") / (4 * 200) == pytest.approx(rate, abs=0.05)


def test_untyped_examples_include_the_pairs_that_types_exclude(build_model, monkeypatch):
    processor, documents = build_model("one-pass").processor, build_extraction_documents(10)
    sampled = build_untyped_examples(processor, documents, 10, seed=0)
    assert 2 < np.mean([len(example["labels"]) for example in sampled]) < 7
    assert all(all(example["marker_mask"]) for example in sampled)
    monkeypatch.setattr("bertre.training.masking._UNTYPED_NEGATIVE_RATE", 1.0)
    examples = build_untyped_examples(processor, documents, 3, seed=0)
    assert [len(example["labels"]) for example in examples] == [12] * 3
    text = processor.tokenizer.decode(examples[0]["input_ids"])
    assert text.count("[E]") == 4 and "[E:" not in text
    assert build_untyped_examples(processor, remove_types(documents), 3, seed=0) == []


def test_epoch_indices_replace_a_new_fraction_in_each_epoch():
    first, second = (sample_epoch_indices(1000, 50, 0.2, 0, epoch) for epoch in range(2))
    assert np.mean(first >= 1000) == pytest.approx(0.2, abs=0.04)
    assert set(first[first >= 1000]) == set(range(1000, 1050))
    assert not np.array_equal(first >= 1000, second >= 1000)
    np.testing.assert_array_equal(first, sample_epoch_indices(1000, 50, 0.2, 0, 0))
    np.testing.assert_array_equal(sample_epoch_indices(5, 0, 0.2, 0, 0), range(5))


def train_model(encoder_path, output_directory, documents, *, architecture="one-pass", **overrides):
    torch.manual_seed(0)
    model = AutoModelForRelationClassification.from_encoder(encoder_path, documents, architecture=architecture)
    settings = {"save_strategy": "no", "logging_strategy": "no", "disable_tqdm": True} | overrides
    arguments = RelationTrainingArguments.for_model(model, output_directory, **settings)
    RelationTrainer(model, arguments, train_dataset=documents).train()
    return model


def test_default_recipe_learns_untyped_entities(encoder, tmp_path):
    settings = {"max_steps": 200, "learning_rate": 3e-3, "head_learning_rate": 3e-3}
    model = train_model(encoder(), tmp_path, build_extraction_documents(150), **settings)
    documents = build_extraction_documents(30, seed=1)
    assert not model.requires_entity_types
    for variant in (documents, remove_types(documents)):
        assert Predictor(model).evaluate(variant).scores["micro"]["f1"] > 0.9


@pytest.mark.parametrize(
    ("architecture", "untyped_count", "expected"), [("one-pass", 0, True), ("one-pass", 1, False), ("mlp", 0, False)]
)
def test_model_that_saw_only_typed_markers_requires_types(encoder, tmp_path, architecture, untyped_count, expected):
    documents = build_extraction_documents(4) + remove_types(build_extraction_documents(untyped_count))
    model = train_model(encoder(), tmp_path, documents, architecture=architecture, max_steps=1, entity_type_mask_rate=0)
    assert model.requires_entity_types is expected
    model.config.record = None
    assert not model.requires_entity_types
