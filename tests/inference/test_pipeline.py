"""The `relation-classification` pipeline."""

import pandas as pd
import pytest
from support import build_document, build_extraction_documents, build_marked_rows
from transformers import AutoProcessor, pipeline
from transformers.pipelines.pt_utils import KeyDataset

from bertre import BertreError, load_documents

SENTENCE = "{aspirin|CHEMICAL} inhibits {cox1|GENE} while {caffeine|CHEMICAL} and {tp53|GENE}."


@pytest.fixture(scope="module")
def extract(extractor):
    return pipeline("relation-classification", model=str(extractor))


@pytest.fixture(scope="module")
def classify(classifier):
    return pipeline("relation-classification", model=str(classifier))


def test_pipeline_extracts_from_one_document_or_many(extract):
    document = build_document(SENTENCE).to_dict()
    [relation] = extract(document)
    assert relation["head"] == {"text": "aspirin", "id": "T1", "type": "CHEMICAL", "start": 0, "end": 7}
    assert (relation["tail"]["text"], relation["label"]) == ("cox1", "INHIBITS") and 0.5 < relation["score"] <= 1
    assert [len(relations) for relations in extract([document, {"text": "", "entities": []}])] == [1, 0]
    assert [len(relations) for relations in extract(iter([document]), probabilities=True)] == [4]
    assert extract(document, threshold=1.0) == [] == extract([])
    assert "INHIBITS" in extract(document)._repr_html_()


def test_given_pair_is_returned_even_if_negative(extract, classify):
    [relation] = classify("<e2>cox1</e2> and <e1>aspirin</e1>")
    assert (relation["head"]["text"], relation["tail"]["text"]) == ("aspirin", "cox1")
    assert [relation["label"] for relation in extract(build_document(SENTENCE, [(3, 4)]))] == ["no_relation"]


def test_top_k_ranks_the_labels_of_each_returned_pair(extract, classify):
    sentence = "<e1>aspirin</e1> inhibits <e2>cox1</e2>"
    expected = sorted(classify(sentence, probabilities=True)[0]["probabilities"].items(), key=lambda item: -item[1])
    for top_k in (2, 100, None):
        assert [(item["label"], item["score"]) for item in classify(sentence, top_k=top_k)] == expected[:top_k]
    document = build_document(SENTENCE)
    assert extract(document, top_k=1) == extract(document) == extract(document, top_k=3, threshold=0.5)
    assert [item["tail"]["text"] for item in extract(document, top_k=2)] == ["cox1", "cox1"]
    assert len(extract(document, top_k=2, probabilities=True)) == 8


def test_inputs_are_validated_without_scoring(extract):
    document, type_map = (
        build_document("{aspirin|DRUG} inhibits {cox1|PROTEIN}"),
        {"DRUG": "CHEMICAL", "PROTEIN": "GENE"},
    )
    assert extract.validate_inputs(document.to_dict(), type_map=type_map) == ([document], 1)
    with pytest.raises(BertreError, match="`type_map`"):
        extract.validate_inputs(document)


def test_table_columns_are_renamed(classify):
    table = pd.DataFrame({"body": ["<e1>aspirin</e1> inhibits <e2>cox1</e2>"]})
    assert classify(table, column_map={"text": "body"}) == classify(list(table["body"]))


def test_dataset_slices_batches_and_columns_are_accepted(extract):
    dataset = load_documents(build_extraction_documents(3))
    expected = extract(dataset, truncation=True)
    assert extract(dataset[:]) == expected != [[]] * 3
    assert list(dataset.map(lambda batch: {"result": extract(batch)}, batched=True)["result"]) == expected
    rows = build_marked_rows(2)
    assert list(extract(KeyDataset(rows, "text"))) == extract([row["text"] for row in rows])


def test_saved_pipeline_reloads_without_remote_code(extract, tmp_path):
    extract.save_pretrained(tmp_path)
    assert not list(tmp_path.glob("*.py"))
    reloaded = pipeline("relation-classification", model=str(tmp_path))
    assert reloaded(build_document(SENTENCE)) == extract(build_document(SENTENCE))


@pytest.mark.parametrize("relations", [None, []])
def test_model_trained_on_given_pairs_refuses_to_extract(classify, relations):
    with pytest.raises(BertreError, match='trained on given pairs.*`candidates="all"`'):
        classify(build_document("{Aspirin} and {TP53} were listed.", relations))


def test_raw_text_is_an_error(extract):
    with pytest.raises(BertreError, match="no entities.*`ner"):
        extract("Aspirin and TP53 were listed.")


def test_string_is_never_read_as_a_path(extract, data):
    for inputs in (str(data / "dev.jsonl"), [str(data / "dev.jsonl")]):
        with pytest.raises(BertreError, match="no entities"):
            extract(inputs)


def test_call_options_override_those_of_the_constructor(extract):
    strict = pipeline("relation-classification", model=extract.model, threshold=1.0)
    assert [len(strict(build_document(SENTENCE), **options)) for options in ({}, {"threshold": 0})] == [0, 1]


@pytest.mark.parametrize("options", [{"treshold": 0.5}, {"threshold": 2}, {"num_workers": 2}, {"top_k": 0}])
def test_invalid_option_is_refused_by_the_constructor_and_a_call(extract, options):
    [name] = options
    with pytest.raises(BertreError, match=name):
        pipeline("relation-classification", model=extract.model, **options)
    with pytest.raises(BertreError, match=name):
        extract(build_document(SENTENCE), **options)


def test_only_the_models_own_tokenizer_is_accepted(extract, extractor, classify):
    pipeline("relation-classification", model=str(extractor), tokenizer=str(extractor), num_workers=0)
    pipeline("relation-classification", model=extract.model, tokenizer=extract.model.processor.tokenizer)
    pipeline("relation-classification", model=extract.model, processor=AutoProcessor.from_pretrained(extractor))
    with pytest.raises(BertreError, match="`processor` differs"):
        pipeline("relation-classification", model=extract.model, processor=classify.processor)
    with pytest.raises(BertreError, match="`tokenizer` differs"):
        pipeline("relation-classification", model=extract.model, tokenizer=classify.model.processor.tokenizer)
