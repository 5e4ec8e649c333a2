"""Concept ids, concept relations, negation and speculation."""

import random

import pytest

from bertre import BertreError, ConceptRelation, Document, Relation
from bertre.data.concept_ids import parse_concept_ids

ENTITIES = [{"id": "T1", "start": 0, "end": 1}, {"id": "T2", "start": 2, "end": 3}]
RECORD = {"id": "1", "text": "a b", "entities": ENTITIES}


@pytest.mark.parametrize(
    ("value", "expected_ids"),
    [
        ("D1|D2|-1", ["D1", "D2"]),
        ("4313, 4318,4313", ["4313", "4318"]),
        ("4313;4318", ["4313", "4318"]),
        ("Chemical|MESH:D003911", ["MESH:D003911"]),
        ("Variant|RS#:11;HGVS:p.V5E", ["rs11"]),
        ("-", []),
        (None, []),
        ("p|SUB|V|600|E", ["p|SUB|V|600|E"]),
        ("c|DEL||15,rs1", ["c|DEL||15", "rs1"]),
        ("tmVar:p|SUB|P|75|A;HGVS:p.P75A;VariantGroup:3;CorrespondingGene:3175;RS#:74805019;CA#:7", ["rs74805019"]),
        ("tmVar:p|SUB|V|5|E;HGVS:p.V5E;VariantGroup:0;CorrespondingGene:673", ["HGVS:p.V5E;CorrespondingGene:673"]),
        ("tmVar:p|SUB|V|5|E;VariantGroup:7", ["p|SUB|V|5|E"]),
        ("c|SUB|C|677|T;RS#:1801133", ["rs1801133"]),
        ("VariantGroup:1", []),
        ("text:1,25-dihydroxyvitamin d", ["text:1,25-dihydroxyvitamin d"]),
        ("http://example.org/Paris,_Texas", ["http://example.org/Paris,_Texas"]),
    ],
)
def test_concept_ids_are_parsed(value, expected_ids):
    assert list(parse_concept_ids(value)) == expected_ids
    assert all(parse_concept_ids(id) == (id,) for id in expected_ids)


def test_variant_id_is_independent_of_its_group_and_field_order():
    generator = random.Random(0)
    fields = ["tmVar:p|SUB|V|5|E", "HGVS:p.V5E", "CorrespondingGene:673", "CorrespondingSpecies:9606"]
    values = (";".join(generator.sample([*fields, f"VariantGroup:{number}"], 5)) for number in range(50))
    assert set(map(parse_concept_ids, values)) == {parse_concept_ids("HGVS:p.V5E;CorrespondingGene:673")}


@pytest.mark.parametrize(
    ("fields", "expected_flags"),
    [
        ({"attributes": {"negated": True}}, ["negated"]),
        ({"attributes": {"Negation": True, "Speculation": "true"}}, ["negated", "speculated"]),
        ({"attributes": {"Polarity": "Negative"}}, ["negated"]),
        ({"attributes": {"Polarity": "Positive", "Negation": "false"}}, []),
        ({"negated": "True"}, ["negated"]),
        ({"note": "hyp Neg"}, ["negated", "speculated"]),
        ({"note": "not sure about this"}, []),
        ({"note": "neg", "attributes": {"negated": False}}, []),
        ({"attributes": ["negated"]}, []),
    ],
)
def test_flags_are_inferred_without_changing_the_record(fields, expected_flags):
    record = {"head": "T1", "tail": "T2", **fields}
    relation = Relation.from_dict(record)
    assert (relation.flags, relation.to_dict()) == (expected_flags, record)


@pytest.mark.parametrize(
    "fields",
    [
        {"novel": "No"},
        {"score": 0.5, "attributes": {"negated": True}, "evidence": [{"head": "T1", "tail": "T2", "score": 0.25}]},
        {"score": "0.99", "evidence": "curated"},
        {"head": {"identifier": "D1", "type": "Chemical"}},
    ],
)
def test_concept_relation_round_trips(fields):
    record = RECORD | {"concept_relations": [{"head": "D1", "tail": "G1", "label": "R"} | fields]}
    document = Document.from_dict(record).validate()
    assert (document.to_dict(), document.concept_relations[0].head) == (record, "D1")


@pytest.mark.parametrize("record", [RECORD, RECORD | {"concept_relations": []}])
def test_unlabelled_document_differs_from_one_without_concept_relations(record):
    assert Document.from_dict(record).to_dict() == record


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"label": None}, 'must have "head", "tail" and "label"'), ({"evidence": [{"head": "T1", "tail": "T9"}]}, "T9")],
)
def test_invalid_concept_relation_is_refused(fields, message):
    record = RECORD | {"concept_relations": [{"head": "D1", "tail": "G1", "label": "R"} | fields]}
    with pytest.raises(BertreError, match=message):
        Document.from_dict(record).validate()


@pytest.mark.parametrize("fields", [{"head": None, "tail": None}, {"score": [1]}, {"evidence": [{"sentence": 1}]}])
def test_concept_relation_keeps_values_of_other_types(fields):
    record = {"head": "a", "tail": "b", "label": "R"} | fields
    assert ConceptRelation.from_dict(record).to_dict() == record


@pytest.mark.parametrize("value", [None, {}, ["x"]])
def test_predicted_attributes_replace_an_unknown_value_of_that_key(value):
    relation = Relation.from_dict({"head": "a", "tail": "b", "attributes": value})
    assert relation.to_dict()["attributes"] == value
    relation.attributes = {"negated": True}
    assert relation.to_dict()["attributes"] == {"negated": True}


@pytest.mark.parametrize("placeholder", ["None", "NIL", "CUI-less"])
def test_placeholder_of_an_unlinked_mention_is_not_an_id(placeholder):
    assert (parse_concept_ids(placeholder), parse_concept_ids(f"D1,{placeholder}")) == ((), ("D1",))
