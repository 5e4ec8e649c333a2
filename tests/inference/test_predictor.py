"""`Predictor`: decoding, input validation, threads and pickling."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import build_document, build_extraction_documents, build_marked_rows, compute_probabilities

from bertre import BertreError, Predictor, Relation, RelationTrainer, RelationTrainingArguments, Schema
from bertre.inference import scorer


def test_text_order_model_reverses_directed_labels(build_model):
    orders = ["e1,e2", "e2,e1"]
    rows = [row | {"label": f"Cause({order})"} for row, order in zip(build_marked_rows(2), orders, strict=True)]
    model = build_model("rbert", documents=rows, processing={"schema": {"argument_order": "text"}})
    forward, backward = compute_probabilities(model, ["<e1>a</e1> binds <e2>b</e2>", "<e2>a</e2> binds <e1>b</e1>"])
    np.testing.assert_allclose(backward, forward[::-1], atol=1e-6)
    [example] = model.processor.examples([{"text": "<e2>a</e2> <e1>b</e1>", "label": "Cause(e1,e2)"}])
    assert example["labels"] == [1]


def test_symmetry_and_argument_types_mask_labels(build_model):
    schema = Schema(["knows", "pays", "cures"], "none", {"cures": [["D", "P"]]}, symmetric=["knows"])
    model = build_model("rbert", processing={"schema": schema})
    forward, backward = compute_probabilities(model, [build_document("{a|P} binds {b|P}")]) > 0
    assert (forward.tolist(), backward.tolist()) == ([True, True, True, False], [True, False, True, False])


def test_scores_do_not_depend_on_the_split_of_a_dense_document(build_model, monkeypatch):
    model, documents = build_model("one-pass"), build_extraction_documents(3)
    expected = compute_probabilities(model, documents)
    monkeypatch.setattr(scorer, "MAX_ENCODED_PAIRS", 3)
    np.testing.assert_allclose(compute_probabilities(model, documents), expected, atol=1e-5)


def test_predictor_uses_the_current_weights_after_training(build_model, tmp_path):
    model, documents = build_model("mlp"), build_extraction_documents(4)
    predictor = Predictor(model)
    initial_loss = predictor.evaluate(documents).compute_loss()
    settings = {"max_steps": 5, "learning_rate": 0.01, "save_strategy": "no"}
    arguments = RelationTrainingArguments.for_model(model, tmp_path, **settings)
    RelationTrainer(model, arguments, train_dataset=documents).train()
    final_loss = predictor.evaluate(documents).compute_loss()
    assert initial_loss != final_loss == Predictor(model).evaluate(documents).compute_loss()


def test_predictor_is_thread_safe_and_picklable_after_use(extractor):
    predictor = Predictor(extractor, precision="fp32")
    documents = build_extraction_documents(48, seed=3)

    def score_document(document, predictor=predictor):
        return next(predictor.score(document)).probabilities

    expected = np.concatenate([score_document(document) for document in documents])
    with ThreadPoolExecutor(4) as executor:
        np.testing.assert_allclose(np.concatenate(list(executor.map(score_document, documents))), expected, atol=1e-6)
    copy = pickle.loads(pickle.dumps(predictor))
    np.testing.assert_allclose(score_document(documents[0], copy), score_document(documents[0]), atol=1e-6)


def test_predictor_does_not_change_the_host_process(build_model, monkeypatch):
    model = build_model("mlp")
    monkeypatch.setattr(os, "environ", environment := {})
    monkeypatch.setattr("ctypes.CDLL", lambda *args: pytest.fail("the allocator was configured"))
    list(Predictor(model).predict(build_extraction_documents(1)))
    assert environment == {}


def test_non_finite_logits_are_an_error(build_model):
    model = build_model("mlp")
    with torch.no_grad():
        model.classifier.bias[0] = torch.nan
    with pytest.raises(BertreError, match="NaN or infinite"):
        list(Predictor(model).predict(build_extraction_documents(1)))


def test_model_trained_only_on_typed_entities_refuses_untyped_ones(build_model):
    model = build_model("one-pass")
    model.config.record = {"data": {"entities": 101, "entity_types": {"CHEMICAL": 50, "GENE": 50}}, "settings": {}}
    assert len(compute_probabilities(model, build_extraction_documents(1))) == 4
    with pytest.raises(BertreError, match='entity e1 has no "type"'):
        compute_probabilities(model, ["<e1>aspirin</e1> inhibits <e2>cox1</e2>"])


def test_generated_pairs_of_an_annotated_document_are_not_evaluated(extractor):
    # The relations that are removed would be false positives if their pairs counted as negatives.
    documents = [replace(d, relations=d.relations[:1], given_pairs=True) for d in build_extraction_documents(8)]
    generated, given = (Predictor(extractor, candidates=mode).evaluate(documents).scores for mode in ("all", None))
    assert generated["micro"] == given["micro"] and given["micro"]["precision"] > 0


def test_raw_document_among_annotated_ones_is_reported_and_stays_unlabelled(build_model, caplog):
    _, raw = Predictor(build_model("mlp")).predict([*build_extraction_documents(1), {"id": "raw", "text": "word"}])
    assert raw.relations is None and "no entities" in caplog.text and "document raw" in caplog.text


def test_gold_concept_relations_are_not_copied_to_predictions(build_model):
    gold = {"concept_relations": [{"head": "1", "tail": "2", "label": "gold"}], "year": 2020}
    [predicted] = Predictor(build_model("mlp")).predict([build_extraction_documents(1)[0].to_dict() | gold])
    assert predicted.extra == {"year": 2020} and "concept_relations" not in predicted.to_dict()


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"precision": "fp16"},
        {"candidates": "some"},
        {"revision": "v1"},
        {"max_sentence_distance": 1, "candidates": "annotated"},
    ],
)
def test_invalid_or_inapplicable_option_is_refused(build_model, options):
    with pytest.raises(BertreError, match=f"`{next(iter(options))}`"):
        Predictor(build_model("mlp"), **options)


def test_pairs_that_were_not_scored_are_not_written_as_negatives(build_model):
    query = replace(build_extraction_documents(1)[0], relations=[Relation("T1", "T2")])
    [predicted] = Predictor(build_model("mlp")).predict(query)
    assert predicted.to_dict()["candidates"] == "annotated"
