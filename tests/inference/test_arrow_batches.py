"""`Predictor` as the function of `datasets.map` and of Ray Data's `map_batches`."""

import pyarrow
import pytest
from datasets import Dataset
from support import build_document, build_extraction_documents, get_triples

from bertre import BertreError, Predictor, load_documents, read_documents


@pytest.mark.parametrize("format", [None, "arrow", "pandas"])
def test_mapped_dataset_has_the_predictions(build_model, format):
    # The first batch has no relation, from which a schema could not be inferred.
    documents = [build_document("{aspirin|CHEMICAL}"), build_document("word"), *build_extraction_documents(5)]
    predictor = Predictor(build_model("one-pass"), precision="fp32")
    dataset = load_documents(documents).with_format(format)
    mapped = dataset.map(predictor, batched=True, batch_size=2, fn_kwargs={"probabilities": True})
    actual, expected = list(read_documents(mapped.with_format(None))), predictor.predict(documents, probabilities=True)
    for document, expected_document in zip(actual, expected, strict=True):
        assert get_triples(document) == get_triples(expected_document)
        for relation, expected_relation in zip(document.relations, expected_document.relations, strict=True):
            assert relation.probabilities == pytest.approx(expected_relation.probabilities, abs=1e-5)
    assert len(actual[-1].relations) == 4


def test_other_columns_of_raw_text_are_kept(build_model):
    predictor = Predictor(build_model("one-pass", processing={"entities": "predicted"}))
    dataset = Dataset.from_dict({"text": ["aspirin inhibits cox1"], "year": [2020]})
    [document] = read_documents(dataset.map(predictor, batched=True))
    assert document.extra == {"year": 2020} and not document.raw


def test_only_a_first_batch_can_prove_a_mismatch(build_model):
    predictor, unknown = (
        Predictor(build_model("mlp")),
        pyarrow.Table.from_pylist([build_document("{a|Drug}").to_dict()]),
    )
    with pytest.raises(BertreError, match="`type_map`"):
        predictor(unknown)
    predictor(pyarrow.Table.from_pylist([build_extraction_documents(1)[0].to_dict()]))
    assert predictor(unknown).num_rows == 1
