"""Concept relations, several labels and attributes in the pipeline, the spaCy component, `map` and the card."""

import re
from importlib import import_module

import pytest
import spacy
import torch
from concept_support import build_concept_documents
from spacy.tokens import Span
from support import build_document
from transformers import pipeline

from bertre import AutoModelForRelationClassification, Predictor, load_documents

CONCEPT_DOCUMENTS = build_concept_documents(10)
ID2LABEL = {0: "no_relation", 1: "ACTIVATES", 2: "INHIBITS"}


def build_negated_document():
    document = build_document("{aspirin|CHEMICAL} binds {cox1|GENE}.", [(1, 2, "ACTIVATES"), (1, 2, "INHIBITS")])
    for relation in document.relations:
        relation.attributes = {"negated": True}
    return document


@pytest.fixture(scope="module")
def concept_model(build_model):
    model = build_model("one-pass", documents=CONCEPT_DOCUMENTS)
    model.classifier.bias.data[:] = torch.tensor([-9.0, -9.0, 9.0])
    return model


@pytest.fixture(scope="module")
def multi_label_model(build_model):
    model = build_model("one-pass", documents=[build_negated_document()], processing={"multi_label": True})
    model.classifier.bias.data[:] = torch.tensor([0.0, 5.0, 12.0])
    model.attribute_classifier.bias.data[:] = 9.0
    return model


def test_pipeline_gives_concept_relations_with_evidence(concept_model):
    extract = pipeline("relation-classification", model=concept_model)
    [relation] = extract(CONCEPT_DOCUMENTS[0])
    evidence = relation["evidence"][0]
    assert (relation["head"], relation["tail"]) == (evidence["head"]["text"].upper(), evidence["tail"]["concept"])
    best, second = extract(CONCEPT_DOCUMENTS[0], top_k=2)
    assert best == relation and second["label"] != "INHIBITS" == relation["label"] and not second["evidence"]


def test_concept_map_is_a_pipeline_option(concept_model):
    extract = pipeline("relation-classification", model=concept_model, concept_map={"Aspirin": "D1", "cox1": "G1"})
    document = build_document("{aspirin|CHEMICAL} inhibits {cox1|GENE}.")
    results = extract(document) + extract(document, concept_map={"aspirin": "D2", "cox1": "G2"})
    assert [(relation["head"], relation["tail"]) for relation in results] == [("D1", "G1"), ("D2", "G2")]


def test_pipeline_gives_several_labels_with_attributes(multi_label_model):
    extract = pipeline("relation-classification", model=multi_label_model)

    def get_labels(**options):
        return [(item["label"], item.get("attributes")) for item in extract(build_negated_document(), **options)]

    expected = [("INHIBITS", {"negated": True}), ("ACTIVATES", {"negated": True})]
    assert get_labels() == expected[::-1] and get_labels(top_k=None) == [*expected, ("no_relation", None)]


def test_spacy_component_relates_knowledge_base_ids(concept_model, tmp_path):
    import_module("bertre.integrations.spacy_component")
    concept_model.save_pretrained(tmp_path / "model")
    (concept_map := tmp_path / "synonyms.csv").write_text("COX1,5742\n")
    config = {"model": str(tmp_path / "model"), "concept_map": str(concept_map)}
    (nlp := spacy.blank("en")).add_pipe("bertre", config=config)
    nlp.to_disk(tmp_path / "nlp")
    concept_map.unlink()
    nlp = spacy.load(tmp_path / "nlp")
    doc = nlp.make_doc("aspirin inhibits cox1.")
    doc.ents = [Span(doc, 0, 1, "CHEMICAL", kb_id="D001241"), Span(doc, 2, 3, "GENE")]
    [relation] = nlp(doc)._.relations
    assert (relation["head"], relation["tail"], relation["evidence"][0]["tail"]["token_start"]) == (
        "D001241",
        "5742",
        2,
    )


@pytest.mark.parametrize(
    ("name", "documents", "phrases"),
    [
        ("concept_model", CONCEPT_DOCUMENTS, ["Concept level", "labels ignored** | "]),
        ("multi_label_model", [build_negated_document()], ["several labels", "| attribute: negated | 100.0 |"]),
    ],
)
def test_card_describes_the_task(name, documents, phrases, request, tmp_path, monkeypatch, capsys):
    model = request.getfixturevalue(name)
    model.record_scores("test", Predictor(model).evaluate(documents).scores)
    monkeypatch.chdir(tmp_path)
    model.save_pretrained("my-model")
    card = (tmp_path / "my-model/README.md").read_text()
    assert all(phrase in card for phrase in phrases) and ("one label" in card) != model.config.multi_label
    exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], {})
    assert "'text': 'Alpha'" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "documents"),
    [
        ({"level": "concept"}, CONCEPT_DOCUMENTS),
        ({"problem_type": "multi_label_classification"}, [build_negated_document()]),
    ],
)
def test_new_model_maps_a_dataset(encoder, options, documents):
    model = AutoModelForRelationClassification.from_pretrained(encoder(), id2label=ID2LABEL, **options)
    processor = model.processor
    batch = processor.collate(list(load_documents(documents).map(processor, batched=True)))
    torch.testing.assert_close(batch, processor.collate(processor.examples(documents)))
    assert model(**batch).loss.isfinite() and ("targets" in batch) == ("problem_type" in options)
