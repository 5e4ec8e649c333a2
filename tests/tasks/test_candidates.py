"""Sentences, schemas and candidate pairs."""

import unicodedata
from itertools import permutations
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import build_document, build_marked_rows

from bertre import BertreError, Document, Entity, Protocol, Schema, inspect_documents, read_documents
from bertre.data.sentences import Sentences, split_sentences
from bertre.tasks.candidates import find_candidates
from bertre.tasks.coverage import count_misses
from bertre.tasks.definition import define_task
from bertre.tasks.sampling import select_training_pairs

SCHEMA = Schema(["treats", "knows"], "none", {"treats": [["D", "X"]], "knows": [["P", "P"]]}, symmetric=["knows"])


def list_pairs(document, schema=SCHEMA, **protocol):
    return [(p.head.id, p.tail.id, *p.gold) for p in find_candidates(document, schema, Protocol(**protocol)).pairs]


@pytest.mark.parametrize(
    "sentences",
    [
        ["Ông Nam sống tại TP. HCM.", "PGS. TS. Lan làm ở Huế."],
        [unicodedata.normalize("NFD", s) for s in ("Ông Nam sống tại TP. HCM.", "NSƯT. Lan làm ở Huế.")],
        ["E. coli got 2.5 mg i.p. Aspirin vs. placebo (Fig. 2).", "p53 rose, as Smith et al. showed."],
        ["It inhibits TS.", "The cells died."],
    ],
)
def test_sentence_splitting(sentences):
    text = " ".join(sentences)
    assert [text[start:end] for start, end in split_sentences(text)] == sentences


@given(st.text('aB .?\n\r\t"(𝛼\u00a0\u2028。\x1f', max_size=60), st.data())
def test_sentences_cover_the_text_and_contain_each_entity(text, data):
    assert "".join("".join(text[a:b] for a, b in split_sentences(text)).split()) == "".join(text.split())
    spans = data.draw(st.lists(st.tuples(*[st.integers(0, len(text))] * 2).map(sorted), max_size=4))
    sentences = Sentences(Document("d", text, [Entity(str(n), *span) for n, span in enumerate(spans)]))
    for start, end in spans:
        first, last = sentences.get_covering_span(start)
        assert first <= start <= end <= last


def test_given_sentences_and_max_sentence_distance_determine_pairs():
    document = build_document("{a|D} is here. It treats {pain|X}. So does {c|D}.", [(1, 2, "treats")])
    assert list_pairs(document) == []
    assert list_pairs(document, max_sentence_distance=1) == [("T1", "T2", "treats"), ("T3", "T2")]
    document.sentences = [(0, 26), (27, len(document.text))]
    assert list_pairs(document) == [("T1", "T2", "treats")]


def test_types_filter_direction_is_kept_and_untyped_entities_pass():
    assert list_pairs(build_document("{b|X} {a|D} {c|Z}", [(2, 1, "treats")])) == [("T2", "T1", "treats")]
    assert list_pairs(build_document("{a} {b}")) == [("T1", "T2"), ("T2", "T1")]


def test_symmetric_relation_is_one_candidate_with_one_label():
    assert list_pairs(build_document("{a|P} {b|P}", [(2, 1, "knows"), (1, 2, "knows")])) == [("T1", "T2", "knows")]


@given(st.lists(st.sampled_from(["D", "X", "P", "Z"]), max_size=7))
def test_generation_equals_filtering_every_ordered_pair(types):
    document = build_document(" ".join(f"{{e|{type}}}" for type in types))
    expected = {
        (f"T{i + 1}", f"T{j + 1}")
        for i, j in permutations(range(len(types)), 2)
        if (types[i], types[j]) == ("D", "X") or (types[i] == types[j] == "P" and i < j)
    }
    assert sorted(list_pairs(document)) == sorted(expected)


def test_misses_are_counted_by_cause():
    relations = [(1, 2, "treats"), (1, 2, "knows"), (2, 1, "treats"), (1, 1, "treats"), (1, 4, "treats"), (3, 2, "new")]
    candidates = find_candidates(build_document("{a|D} {b|X} {drug|D}. Then {pain|X}.", relations), SCHEMA, Protocol())
    causes = ["second_label", "argument_types", "self_relation", "cross_sentence", "unknown_label"]
    assert count_misses(candidates, SCHEMA) == dict.fromkeys(causes, 1)


def test_training_keeps_type_violations_and_skips_unlabelled_pairs():
    candidates = find_candidates(build_document("{a|D} {b|X} {c|D}", [(2, 1, "treats"), (3, 2)]), SCHEMA, Protocol())

    def select_rows(rate=1.0, max_relations=None):
        return [
            (p.head.id, p.tail.id, label)
            for p, [label] in select_training_pairs(candidates, SCHEMA, rate, max_relations, Random(0))
        ]

    assert select_rows() == [("T1", "T2", "none"), ("T2", "T1", "treats")]
    assert select_rows(rate=1e-9) == [("T2", "T1", "treats")]
    assert select_rows(max_relations=0) == []


def test_too_many_candidates_are_refused_but_many_entities_are_not():
    with pytest.raises(BertreError, match="more than 50,000 candidate pairs"):
        list_pairs(build_document("{a} " * 20_000))
    assert list_pairs(build_document("{a|D} " * 20_000)) == []


def test_schema_is_inferred_from_training_data():
    schema, protocol = define_task([build_document("{a|D} {b|X} {c|Z}", [(2, 1, "r")])])
    assert (schema.labels, schema.argument_types, schema.symmetric) == (["no_relation", "r"], {"r": [["X", "D"]]}, [])
    assert (protocol.candidates, schema.entity_types) == ("all", ["D", "X", "Z"])
    schema, protocol = define_task(list(read_documents(build_marked_rows(100))))
    assert (protocol.candidates, schema.negative_label, schema.argument_order) == ("annotated", "Other", "text")


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"lables": []}, "no field lables"),
        ({"labels": "ab"}, "invalid `labels`.*expected array"),
        ({"symmetric": ["typo"]}, "`symmetric` names typo"),
        ({"argument_types": {"r": ["D", "X"]}}, "invalid `argument_types`"),
        ({"groups": {"r": "abc"}}, "invalid `groups`"),
        ({"metric": "f2"}, "one of micro, macro, semeval"),
        ("nowhere.json", "`schema` must be a JSON file"),
    ],
)
def test_invalid_schema_is_refused(declared, message):
    with pytest.raises(BertreError, match=message):
        define_task([build_document("{a} {b}", [(1, 2, "r")])], declared)


@pytest.mark.parametrize(
    ("labels", "message"), [(["Treats", "treats"], "letter case"), (["Other", "NA"], "`negative_label`")]
)
def test_ambiguous_labels_are_not_guessed(labels, message):
    with pytest.raises(BertreError, match=message):
        define_task([build_document("{a} {b}", [(1, 2, label)]) for label in labels])


@pytest.mark.parametrize(
    ("labels", "expected"),
    [(["0", "1"], "0"), (["-1", "1"], "-1"), (["No", "Yes"], "No"), (["0", "1", "2"], None), (["1", "2"], None)],
)
def test_negative_class_of_binary_labels_is_recognized(labels, expected):
    documents = [build_document("{a} {b}", [(1, 2, label)], given_pairs=True) for label in labels]
    assert define_task(documents)[0].negative_label == expected


def test_unknown_language_is_refused():
    with pytest.raises(BertreError, match="klingon"):
        define_task([], language="klingon")


def test_symmetric_labels_of_the_input_files_enter_the_schema():
    document = build_document("{a} {b}", [(1, 2, "knows")], extra={"symmetric_labels": ["knows", "unused"]})
    assert define_task([document])[0].symmetric == ["knows"]


@pytest.mark.parametrize(
    ("sentence", "count", "distance"),
    [("{a} {b}. ", 10_000, 10), ("{a} " * 30 + "end. ", 900, 0)],
    ids=["distant", "dense"],
)
def test_too_many_candidates_in_a_document_are_refused(sentence, count, distance):
    length = len(sentence.replace("{", "").replace("}", ""))
    document = build_document(sentence * count, sentences=[(n * length, (n + 1) * length) for n in range(count)])
    with pytest.raises(BertreError, match="document has more than 500,000 candidate pairs"):
        find_candidates(document, SCHEMA, Protocol(max_sentence_distance=distance))


@pytest.mark.parametrize("generate", [False, True])
def test_unlisted_pairs_of_an_annotated_document_are_never_negatives(generate):
    document = build_document("{a|D} {b|X} {c|D}", [(1, 2, "treats")], given_pairs=True)
    candidates = find_candidates(document, SCHEMA, Protocol("all"), generate=generate)
    assert len(candidates.pairs) == 1 + generate
    assert [label for _, [label] in select_training_pairs(candidates, SCHEMA, 1.0, None, Random(0))] == ["treats"]


def test_training_and_inspection_use_the_same_pairs(build_model):
    given = build_document("{aspirin|CHEMICAL} {cox1|GENE} {tp53|GENE}", [(1, 2, "INHIBITS")], given_pairs=True)
    processor = build_model("rbert").processor
    assert processor.protocol.candidates == "all"
    assert sum(len(example["labels"]) for example in processor.examples([given])) == 1
    assert inspect_documents([given], processor.schema, processor.protocol)["candidates"] == 1


def test_pairs_without_labels_count_as_unlabelled():
    documents = [build_document("{a} {b}", relations) for relations in (None, [(1, 2)], [], [(1, 2, "knows")])]
    assert inspect_documents(documents, SCHEMA, Protocol())["unlabelled_documents"] == 2


def test_sentence_distance_is_refused_for_given_pairs():
    with pytest.raises(BertreError, match="`max_sentence_distance` limits generated pairs"):
        define_task(read_documents(build_marked_rows(4)), max_sentence_distance=1)
