"""The auto classes, `Dataset.map` and the stock `Trainer`, as users of transformers call them."""

import numpy as np
import pytest
import torch
from checkpoint_support import RELEASED_EXPORTS, assert_same_probabilities, load_model
from datasets import Dataset
from support import ROOT, build_document, build_extraction_documents, build_marked_rows, compute_probabilities
from transformers import (
    AutoConfig,
    AutoModel,
    AutoProcessor,
    DataCollatorWithPadding,
    Trainer,
    TrainingArguments,
    pipeline,
)

from bertre import (
    BertreError,
    RBertConfig,
    RBertForRelationClassification,
    RelationProcessor,
    RelationTrainer,
    load_documents,
)

DOCUMENTS, ROWS = build_extraction_documents(12), build_marked_rows(12)
ID2LABEL = {0: "INHIBITS", 1: "Other", 2: "ACTIVATES"}
LABEL2ID = {label: index for index, label in ID2LABEL.items()}
UNTYPED_DOCUMENT = build_document("{aspirin} inhibits {cox1}.", [(1, 2, "INHIBITS")])


def train_with_stock_trainer(model, dataset, directory, **options):
    arguments = TrainingArguments(directory, max_steps=2, per_device_train_batch_size=16, report_to=[], use_cpu=True)
    options = {"data_collator": model.processor.collate, "processing_class": model.processor} | options
    trainer = Trainer(model, arguments, train_dataset=dataset, **options)
    trainer.train()
    trainer.save_model()
    return trainer


def test_processing_class_collates_without_a_data_collator(encoder, tmp_path):
    model = RBertForRelationClassification.from_pretrained(encoder(), id2label=ID2LABEL)
    dataset = Dataset.from_list(ROWS).map(model.processor, batched=True)
    trainer = train_with_stock_trainer(model, dataset, tmp_path, data_collator=None)
    assert trainer.predict(dataset).predictions.shape == (len(ROWS), 1, len(ID2LABEL))


@pytest.mark.parametrize("directory", [RELEASED_EXPORTS / "export", ROOT / "tests/released/format-3/model"])
def test_auto_processor_loads_released_checkpoints(directory):
    processor, expected = AutoProcessor.from_pretrained(directory), load_model(directory).processor
    assert type(processor) is type(expected)
    torch.testing.assert_close(dict(processor(DOCUMENTS)), dict(expected(DOCUMENTS)))


def test_auto_processor_loads_a_processor_that_was_saved_alone(build_model, tmp_path):
    build_model("mlp").processor.save_pretrained(tmp_path)
    assert isinstance(AutoProcessor.from_pretrained(tmp_path), RelationProcessor)
    with pytest.raises(BertreError, match="`max_length` cannot be overridden"):
        AutoProcessor.from_pretrained(tmp_path, max_length=32)


@pytest.mark.parametrize("entities", ["given", "predicted"])
def test_mapped_dataset_trains_with_the_stock_trainer(build_model, tmp_path, entities):
    model = build_model("one-pass", processing={"entities": entities})
    dataset = load_documents(DOCUMENTS).map(model.processor, batched=True)
    expected = model.processor.collate(model.processor.examples(DOCUMENTS))
    torch.testing.assert_close(model.processor.collate(list(dataset)), expected)
    trainer = train_with_stock_trainer(model, dataset, tmp_path)
    assert np.isfinite(trainer.evaluate(dataset)["eval_loss"])
    assert_same_probabilities(tmp_path, model)


def test_map_keeps_unlabelled_rows_and_resolves_integer_labels(encoder):
    processor = load_model(encoder(), id2label=ID2LABEL).processor
    expected = [[LABEL2ID[row["label"]]] for row in ROWS]
    indexed = Dataset.from_list([row | {"label": LABEL2ID[row["label"]]} for row in ROWS])
    for dataset in (Dataset.from_list(ROWS), Dataset.from_list(ROWS).class_encode_column("label"), indexed):
        mapped = dataset.map(processor, batched=True, batch_size=5)
        assert list(mapped["labels"]) == expected and list(mapped["text"]) == list(dataset["text"])
    streamed = indexed.to_iterable_dataset().map(processor, batched=True)
    assert [row["labels"] for row in streamed] == expected
    mixed = Dataset.from_list([ROWS[0] | {"label": None}, ROWS[1]])
    assert list(mixed.map(processor, batched=True)["labels"]) == [[-100], expected[1]]


@pytest.mark.parametrize("padding", [True, "max_length"])
def test_text_column_is_mapped_as_with_a_tokenizer(encoder, tmp_path, padding):
    model = load_model(encoder(), id2label=ID2LABEL, max_length=32)
    processor = model.processor
    dataset = Dataset.from_list([row | {"label": LABEL2ID[row["label"]]} for row in ROWS])
    dataset = dataset.map(lambda batch: processor(batch["text"], padding=padding, truncation=True), batched=True)
    collator = DataCollatorWithPadding(processor) if padding is True else None
    trainer = train_with_stock_trainer(model, dataset, tmp_path, data_collator=collator)
    probabilities = torch.tensor(trainer.predict(dataset).predictions[:, 0]).softmax(-1)
    np.testing.assert_allclose(probabilities, compute_probabilities(tmp_path, ROWS), atol=1e-5)
    assert load_model(tmp_path).processor.protocol.candidates == "annotated"


def test_processor_output_moves_to_a_device_and_refuses_another_length(build_model):
    model = build_model("mlp")
    assert model(**model.processor(ROWS[0]["text"], return_tensors="pt").to("cpu")).logits.shape == (1, 1, 3)
    assert "$ a $" in model.processor.decode(model.processor("<e1>a</e1> <e2>b</e2>")["input_ids"][0])
    with pytest.raises(BertreError, match="`batched=True`"):
        Dataset.from_list(ROWS).map(model.processor)
    with pytest.raises(BertreError, match="`max_length`"):
        model.processor(ROWS[0]["text"], max_length=20)


@pytest.mark.parametrize("load", [load_model, RBertForRelationClassification.from_pretrained])
def test_plain_encoder_with_labels_gives_a_new_model(encoder, tmp_path, load):
    model = load(encoder(), id2label=ID2LABEL, label2id=LABEL2ID, num_labels=3, dropout=0.3, hidden_dropout_prob=0.2)
    assert (model.config.id2label, model.config.dropout, model.encoder.config.hidden_dropout_prob) == (
        ID2LABEL,
        0.3,
        0.2,
    )
    expected = AutoModel.from_pretrained(encoder()).encoder.state_dict()
    torch.testing.assert_close(model.encoder.encoder.state_dict(), expected)
    model.save_pretrained(tmp_path)
    assert not model.training and model.processor.schema.negative_label == "Other"
    assert_same_probabilities(tmp_path, model)


def test_labels_come_from_a_config_or_a_count(encoder):
    config = AutoConfig.from_pretrained(encoder(), id2label=ID2LABEL)
    assert load_model(encoder(), config=config).config.id2label == ID2LABEL
    model = RBertForRelationClassification.from_pretrained(
        encoder(), config=RBertConfig(id2label=ID2LABEL, dropout=0.4)
    )
    assert (model.config.id2label, model.config.dropout) == (ID2LABEL, 0.4)
    model = load_model(encoder(), num_labels=4, architecture="mlp", dtype=torch.bfloat16, classifier_dropout=0.3)
    assert model.config.dropout == 0.3
    assert model.config.architecture == "mlp" and model(**model.processor(ROWS[0])).logits.shape == (1, 1, 4)


@pytest.mark.parametrize(("documents", "candidates"), [(DOCUMENTS, "all"), (ROWS, "annotated")])
def test_new_model_takes_its_protocol_from_the_training_data(encoder, tmp_path, documents, candidates):
    model = load_model(encoder(), id2label=ID2LABEL)
    arguments = TrainingArguments(tmp_path, max_steps=1, report_to=[], use_cpu=True)
    trainer = RelationTrainer(model, arguments, train_dataset=documents)
    trainer.train()
    trainer.save_model()
    saved = load_model(tmp_path)
    assert saved.processor.protocol.candidates == candidates and saved.config.id2label == ID2LABEL


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "no finished bertre model.*`id2label`"),
        ({"id2label": {1: "a", 2: "b"}}, "must map 0 to 1"),
        ({"id2label": ID2LABEL, "num_labels": 2}, "contradicts"),
        ({"id2label": {0: "a", 1: "b"}, "candidates": "all"}, "no label for unrelated pairs"),
    ],
)
def test_invalid_labels_are_refused(encoder, options, message):
    with pytest.raises(BertreError, match=message):
        load_model(encoder(), **options)


def test_class_of_another_architecture_is_refused(build_model, tmp_path):
    build_model("mlp").save_pretrained(tmp_path)
    with pytest.raises(BertreError, match="contains a bertre-mlp model"):
        RBertForRelationClassification.from_pretrained(tmp_path)


def test_protocol_is_not_inferred_in_a_worker_process(encoder, monkeypatch):
    processor = load_model(encoder(), id2label=ID2LABEL).processor
    monkeypatch.setattr("os.getpid", lambda: -1)
    with pytest.raises(BertreError, match="`num_proc`"):
        processor.examples(ROWS)


@pytest.mark.parametrize(("architecture", "marker_style"), [("one-pass", None), ("rbert", "typed")])
@pytest.mark.parametrize("has_untyped", [False, True])
def test_custom_loop_records_whether_it_saw_untyped_entities(
    build_model, tmp_path, architecture, marker_style, has_untyped
):
    model = build_model(architecture, processing={"marker_style": marker_style}).train()
    model.record_scores("test", {"gold": 1})
    model(**model.processor.collate(model.processor.examples(DOCUMENTS[:2] + [UNTYPED_DOCUMENT] * has_untyped)))
    model.save_pretrained(tmp_path)
    assert "scores" not in model.config.record
    extract = pipeline("relation-classification", model=str(tmp_path))
    if has_untyped:
        extract(UNTYPED_DOCUMENT)
    else:
        with pytest.raises(BertreError, match="trained only on typed entities"):
            extract(UNTYPED_DOCUMENT)
