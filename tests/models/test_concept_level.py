import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from concept_support import build_concept_document, build_concept_documents
from support import compute_probabilities, read_jsonl, run_cli, run_cli_expecting_error, write_jsonl

from bertre import (
    BertreError,
    EnsembleForRelationClassification,
    Predictor,
    ReadOptions,
    predict_corpus,
    write_documents,
)
from bertre.models.concept_layers import encode_in_windows
from bertre.processing import concept_features
from bertre.tasks.pairs import ConceptPair
from bertre.training.masking import mask_entities
from bertre.training.sampling import split_into_micro_batches

LONG_DOCUMENT = build_concept_document(
    "{aspirin|CHEMICAL|A} binds {cox1|GENE|G}." + " word" * 150 + " {aspirin|CHEMICAL|A} and {egfr|GENE|E}.", []
)


@pytest.fixture(scope="module")
def model(build_model):
    return build_model("one-pass", documents=build_concept_documents(20), processing={"max_length": 32})


@pytest.fixture(scope="module")
def directory(encoder, tmp_path_factory):
    """PubTator files, and a model with an entity tagger that is trained on them."""
    path = tmp_path_factory.mktemp("concepts")
    write_documents(build_concept_documents(100), path / "train.pubtator")
    write_documents(build_concept_documents(20, seed=1), path / "dev.pubtator")
    files = ["--train_file", path / "train.pubtator", "--output_dir", path / "model"]
    settings = ["--num_train_epochs", 10, "--learning_rate", 2e-3, "--head_learning_rate", 2e-3, "--min_steps", 0]
    run_cli("train", "--model_name_or_path", encoder(), *files, *settings, "--per_device_train_batch_size", 16)
    return path


@pytest.mark.parametrize("window_size", [16, 37])
def test_each_token_gets_its_own_state_from_a_window_that_fits(window_size):
    lengths = torch.arange(3, 200)
    mask = (torch.arange(200) < lengths[:, None]).long()
    input_ids = (torch.arange(200) + 1000 * lengths[:, None]) * mask

    def encode(window_ids, window_mask):
        assert window_ids.shape[1] <= window_size and not (window_ids[:, 0] % 1000).any()
        assert window_mask.sum() < 1.45 * mask.sum()
        return (window_ids * window_mask)[..., None]

    assert torch.equal(encode_in_windows(encode, input_ids, mask, window_size)[..., 0] * mask, input_ids)


def test_the_odds_of_a_concept_pair_are_the_sum_of_those_of_its_evidence(model):
    [scored] = Predictor(model, precision="fp32").score([LONG_DOCUMENT])
    odds = scored.probabilities / scored.probabilities[:, :1]
    pairs = {row: pair for row, pair in enumerate(scored.candidates.pairs) if isinstance(pair, ConceptPair)}
    assert [(pair.tail_concept, len(pair.evidence)) for pair in pairs.values()] == [("G", 2), ("E", 2)]
    for row in pairs:
        np.testing.assert_allclose(odds[row, 1:], odds[row - 2 : row, 1:].sum(0), rtol=1e-4)


def test_scores_do_not_depend_on_batches_or_parts(model, monkeypatch):
    documents = [LONG_DOCUMENT, *build_concept_documents(4)]
    expected = compute_probabilities(model, documents, batch_size=1)
    np.testing.assert_allclose(compute_probabilities(model, documents, batch_size=8), expected, atol=1e-4)
    monkeypatch.setattr("bertre.models.encoder_model._MAX_SLOT_TOKEN_PRODUCT", 1)
    monkeypatch.setattr("bertre.models.encoder_model._MIN_SLOTS_PER_PART", 1)
    np.testing.assert_allclose(compute_probabilities(model, documents), expected, atol=1e-4)
    monkeypatch.setattr(concept_features, "_MAX_SLOT_TOKEN_PRODUCT", 1)
    np.testing.assert_allclose(compute_probabilities(model, documents), expected, atol=1e-4)


def test_an_ensemble_averages_the_probabilities_of_concept_pairs(model, build_model):
    documents = build_concept_documents(20)
    members = [model, build_model("one-pass", "roberta", documents)]
    expected = np.mean([compute_probabilities(member, documents[:3]) for member in members], axis=0)
    ensemble = EnsembleForRelationClassification.from_members(members)
    np.testing.assert_allclose(compute_probabilities(ensemble, documents[:3]), expected, atol=1e-6)


def test_micro_batches_keep_every_label_and_masking_hides_whole_concepts(model):
    processor = model.processor
    batch = processor.collate(processor.examples([LONG_DOCUMENT, *build_concept_documents(30)]), marker_mask=True)
    torch.manual_seed(0)
    inputs = mask_entities(batch, processor.tokenizer.mask_token_id, 0.5)
    assert set((inputs["input_ids"] == processor.tokenizer.mask_token_id).sum(1)[1:].tolist()) == {0, 2, 4}
    assert sum((part["labels"] >= 0).sum() for part in split_into_micro_batches(inputs, 500)) == 32


def test_options_without_meaning_at_concept_level_are_refused(model, build_model):
    for options in ({"max_sentence_distance": 0}, {"candidates": "annotated"}):
        with pytest.raises(BertreError, match='level="concept"'):
            Predictor(model, **options)
    with pytest.raises(BertreError, match="one-pass"):
        build_model("mlp", documents=build_concept_documents(20))


def test_training_on_pubtator_learns_relations_and_their_evidence(directory):
    scores = json.loads(run_cli("evaluate", directory / "model", directory / "dev.pubtator", "--json"))
    assert scores["pairs"]["f1"] >= scores["micro"]["f1"] > 0.9 and scores["candidates"] == 20
    run_cli("predict", directory / "model", directory / "dev.pubtator", "--output", directory / "out.jsonl")
    records = [record for record in read_jsonl(directory / "out.jsonl") if record["concept_relations"]]
    assert len(records) > 5
    for record in records:
        [relation], concepts = record["concept_relations"], {item["id"]: item["concept"] for item in record["entities"]}
        assert list(relation) == ["head", "tail", "label", "score", "evidence"] and "relations" not in record
        for evidence in relation["evidence"]:
            assert list(evidence) == ["head", "tail", "score"]
            assert (concepts[evidence["head"]], concepts[evidence["tail"]]) == (relation["head"], relation["tail"])


def test_raw_text_is_predicted_and_evaluated_by_concept(directory):
    predictor = Predictor(directory / "model", entities="predicted")
    [document] = predictor.predict([{"text": "word cox1. aspirin inhibits cox1. word aspirin word."}])
    [relation] = document.concept_relations
    assert (relation.head, relation.label, relation.tail) == ("text:aspirin", "INHIBITS", "text:cox1")
    documents = build_concept_documents(20, seed=1)
    assert predictor.evaluate(documents).scores["micro"]["f1"] > 0.9
    for document in documents:
        document.concept_relations = [replace(item, label="ACTIVATES") for item in document.concept_relations]
    scores = predictor.evaluate(documents).scores
    assert scores["pairs"]["f1"] > 0.9 > scores["micro"]["f1"]


def test_a_concept_map_links_entities_and_unlinked_ones_are_reported(directory, tmp_path):
    (tmp_path / "map.tsv").write_text("Aspirin\tD001241\n")
    linked = build_concept_document("{aspirin|CHEMICAL|-1} inhibits {cox1|GENE|5742}. word {tp53|GENE|-} word.")
    inputs = write_jsonl(tmp_path / "in.jsonl", [{"text": "aspirin inhibits cox1. word cox1."}, linked])
    predictor = Predictor(directory / "model", concept_map=tmp_path / "map.tsv")
    predict_corpus(predictor, inputs, tmp_path / "out.jsonl", reading=(reading := ReadOptions()))
    relations = [item for record in read_jsonl(tmp_path / "out.jsonl") for item in record["concept_relations"]]
    assert [(item["head"], item["tail"]) for item in relations] == [("D001241", "text:cox1"), ("D001241", "5742")]
    assert reading.report.skipped_counts == {("entity", "not paired: no concept id"): 1}
    (tmp_path / "map.tsv").write_text("Aspirin\tD2\n")
    changed = Predictor(directory / "model", concept_map=tmp_path / "map.tsv")
    assert changed.compute_fingerprint() != predictor.compute_fingerprint()


def test_a_mention_level_model_refuses_concept_relations(build_model, encoder, tmp_path):
    documents = build_concept_documents(5)
    with pytest.raises(BertreError, match="mention-level model cannot evaluate on"):
        Predictor(build_model("one-pass")).evaluate(documents)
    files = ["--train_file", write_jsonl(tmp_path / "train.jsonl", documents), "--output_dir", tmp_path / "model"]
    assert "--level concept" in run_cli_expecting_error(
        "train", "--model_name_or_path", encoder(), *files, "--level", "mention"
    )
