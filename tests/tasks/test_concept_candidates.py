import random
from dataclasses import replace
from itertools import product

import pytest
from concept_support import build_concept_document
from support import build_document

from bertre import BertreError, ConceptRelation, Protocol, Schema, load_corpus
from bertre.tasks.candidates import find_candidates
from bertre.tasks.concept_candidates import MAX_EVIDENCE_PAIRS
from bertre.tasks.coverage import count_misses
from bertre.tasks.definition import define_task
from bertre.tasks.linking import link_entities
from bertre.tasks.pairs import ConceptPair
from bertre.tasks.sampling import select_training_pairs

DIRECTED = Schema(["CID"], "none", {"CID": [["Chemical", "Disease"]]}, level="concept")
UNDIRECTED = Schema(["Bind"], "none", symmetric=["Bind"], level="concept")


def find_pairs(document, schema):
    pairs = find_candidates(document, schema, Protocol()).pairs
    return {(pair.head_concept, pair.tail_concept): pair for pair in pairs if isinstance(pair, ConceptPair)}


def get_gold(document, schema):
    return {key: pair.gold for key, pair in find_pairs(document, schema).items()}


@pytest.mark.parametrize("separator", "|,")
def test_a_composite_mention_belongs_to_each_concept_and_unlinked_ones_to_none(separator):
    markup = f"{{a|Chemical|C1}} {{b|Chemical|-1}}. {{c|Disease|D1{separator}D2}} {{d|Disease|-}}."
    document = build_concept_document(markup, [("C1", "D2", "CID")])
    assert get_gold(document, DIRECTED) == {("C1", "D1"): [], ("C1", "D2"): ["CID"]}
    assert ("D1", "D2") not in get_gold(document, UNDIRECTED)


def test_an_undirected_relation_counts_once_in_either_order():
    markup = "{a|Gene|2} {b|Gene|1} {a|Gene|2}"
    for relations in ([("1", "2", "Bind")], [("2", "1", "Bind"), ("1", "2", "Bind")]):
        assert get_gold(build_concept_document(markup, relations), UNDIRECTED) == {("2", "1"): ["Bind"]}


def test_both_orders_of_a_pair_train_on_its_symmetric_label():
    schema = replace(UNDIRECTED, labels=["Bind", "Inhibits"], scored_labels=[])
    document = build_concept_document("{a|Gene|1} {b|Gene|2}", [("2", "1", "Bind")])
    candidates = find_candidates(document, schema, Protocol())
    selected = select_training_pairs(candidates, schema, 1.0, None, random.Random())
    assert [labels for _, labels in selected] == [[], ["Bind"], [], ["Bind"]]
    assert get_gold(document, schema) == {("1", "2"): ["Bind"], ("2", "1"): []}


def test_unreachable_relations_are_counted_by_cause():
    relations = [("C1", "C1", "CID"), ("C1", "D9", "CID"), ("D1", "C1", "CID")]
    document = build_concept_document("{a|Chemical|C1} {b|Disease|D1}", relations)
    misses = count_misses(find_candidates(document, DIRECTED, Protocol()), DIRECTED)
    assert misses == {"self_relation": 1, "concept_not_found": 1, "argument_types": 1}


@pytest.mark.parametrize("seed", range(10))
def test_evidence_is_the_nearest_mention_pairs(seed):
    generator = random.Random(seed)
    mentions = ["{a|Chemical|C}", "{b|Disease|D}"]
    words = mentions + generator.choices([*mentions, "word"], [generator.random(), 1, 1], k=generator.randrange(150))
    document = build_concept_document(" ".join(words))
    evidence = find_pairs(document, DIRECTED)["C", "D"].evidence
    distances = sorted(abs(a.start - b.start) for a, b in product(*document.get_mentions_by_concept().values()))
    assert [abs(pair.head.start - pair.tail.start) for pair in evidence] == distances[:MAX_EVIDENCE_PAIRS]


def test_a_document_over_the_limit_is_refused():
    document = build_concept_document(" ".join(f"{{a|Gene|{index}}}" + " word" * 60 for index in range(600)))
    with pytest.raises(BertreError, match="mention pairs to score"):
        find_candidates(document, UNDIRECTED, Protocol())


def test_mentions_are_grouped_by_text_abbreviation_and_concept_map():
    markup = "{Tumor necrosis factor} ({TNF}), {aspirin} ({Bayer}), {tnf}, {tumor-necrosis  factor}, {1,2-DCE}"
    document = build_document(markup)
    expected = ["text:tumor necrosis factor"] * 2 + ["text:aspirin", "text:bayer"]
    expected += ["text:tumor necrosis factor"] * 2 + ["text:1,2 dce"]
    assert [id for entity in link_entities(document).entities for id in entity.concept_ids] == expected
    linked = link_entities(document, {"tnf": "7124"})
    assert [entity.concept for entity in linked.entities] == [id if "tumor" not in id else "7124" for id in expected]


def test_concept_map_replaces_text_ids_in_entities_and_relations():
    markup = "{France|LOC|text:France} {French Republic|LOC|text:France} {Paris|LOC|text:Paris} {Lyon|LOC|Q456}"
    document = build_concept_document(markup, [("text:Paris", "text:France", "R")])
    linked = link_entities(document, {"french republic": "Q142", "lyon": "Q1"})
    assert [entity.concept for entity in linked.entities] == ["Q142", "Q142", "text:Paris", "Q456"]
    assert linked.concept_relations == [ConceptRelation("text:Paris", "Q142", "R")]


def test_the_level_follows_the_data_and_mention_relations_can_be_lifted():
    concepts = build_concept_document("{a|Chemical|C1} {b|Disease|D1}", [("C1", "D1", "CID")])
    schema, protocol = define_task([concepts])
    assert (schema.level, schema.symmetric, protocol.candidates) == ("concept", [], "all")
    assert schema.argument_types == {"CID": [["Chemical", "Disease"]]}
    assert define_task([replace(concepts, concept_relations=[ConceptRelation("C1", "D1", "Bind")])])[0].symmetric

    mentions = build_document("{a} {b}. {A} {b} {c}", [(1, 2, "R"), (3, 4, "R"), (4, 5, "R")])
    mentions.relations[2].attributes = {"negated": True}
    assert define_task([mentions])[0].level == "mention"
    gold = get_gold(mentions, define_task([mentions], {"level": "concept"})[0])
    assert {key: labels for key, labels in gold.items() if labels} == {("text:a", "text:b"): ["R"]}


def test_negative_beside_positive_is_the_negative_label_only_for_given_pairs():
    relations = [(1, 2, "Positive"), (2, 1, "Negative")]
    assert define_task([build_document("{a} {b}", relations, given_pairs=True)])[0].negative_label == "Negative"
    assert define_task([build_document("{a} {b}", relations)])[0].negative_label == "no_relation"


@pytest.mark.parametrize(
    ("name", "directory", "expected_count"), [("bc5cdr", "bc5cdr", 1066), ("biored", "biored-full", 1164)]
)
def test_named_corpora_keep_their_test_relations(corpora, name, directory, expected_count):
    """One of BioRED's 1,163 relations has a composite id, and counts for each of its two concepts."""
    splits = load_corpus(name, corpora / directory)
    schema, protocol = define_task(splits["train"], name)
    batch = [find_candidates(document, schema, protocol) for document in splits["test"]]
    reachable_count = sum(len(pair.gold) for item in batch for pair in item.pairs)
    assert reachable_count + sum(len(pair.gold) for item in batch for pair, _ in item.unreachable) == expected_count
    assert reachable_count > 0.98 * expected_count and not schema.multi_label
