"""Unmarked sentences: token offsets, windows and entity labels."""

import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import build_document, build_extraction_documents

from bertre import Document, Entity, RelationProcessor
from bertre.processing.words import CAN_END, CAN_START
from bertre.tasks.entities import define_entity_task

FAMILIES = ["bert", "roberta", "xlm-roberta", "phobert"]


@pytest.fixture(scope="module")
def create_builder(encoder):
    def create(family="bert", **settings):
        documents = build_extraction_documents(4)
        processor = RelationProcessor.from_encoder(encoder(family), documents, entities="predicted", **settings)
        return processor.create_entity_feature_builder()

    return create


@pytest.fixture(scope="module", params=FAMILIES)
def short_builder(create_builder, request):
    return create_builder(request.param, max_length=16)


def label_document(builder, document):
    """Return the (text, type) of each labelled entity, and the misses by cause."""
    encodings = builder.encode_documents([document])
    labels, misses = builder.label_entities([document], encodings)
    mentions = [
        (document.text[encoding.starts[first] : encoding.ends[last]], builder.task.types[class_id - 1])
        for encoding, items in zip(encodings, labels, strict=True)
        for first, last, class_id in items
    ]
    return mentions, misses


@pytest.mark.parametrize("family", FAMILIES)
def test_labels_select_their_mentions(create_builder, family):
    decomposed = unicodedata.normalize("NFD", "hòa")
    markup = "word ({aspirin|CHEMICAL})-{cox1|GENE}, anti-{TNFα|GENE} "
    markup += f"{{{decomposed}|CHEMICAL}}\u200b/{{ tp53 |GENE}}."
    mentions, misses = label_document(create_builder(family), build_document(markup))
    assert [text for text, _ in mentions] == ["aspirin", "cox1", "TNFα", decomposed, "tp53"] and not misses


def test_entity_inside_a_word_is_labelled_at_token_boundaries(create_builder):
    assert label_document(create_builder(), build_document("{cox1|GENE}X binds")) == ([("cox1", "GENE")], {})


def test_entities_that_cannot_be_predicted_are_counted_by_cause(create_builder):
    text = "aspirin cox1 tp53 " + "word " * 80
    entities = [
        Entity("1", 0, 3, "CHEMICAL"),
        Entity.from_spans("2", [(0, 7), (13, 17)], "GENE"),
        Entity("3", 8, 12, "GENE"),
        Entity("4", 8, 12, "CHEMICAL"),
        Entity("5", 13, 17, "PROTEIN"),
        Entity("6", 18, len(text) - 1, "GENE"),
    ]
    mentions, misses = label_document(create_builder(), Document("d", text, entities))
    causes = ["inside_token", "discontinuous", "second_type", "unknown_type", "too_long"]
    assert (mentions, misses) == ([("cox1", "GENE")], dict.fromkeys(causes, 1))


@given(st.lists(st.sampled_from(["word", "cox1", "α", "(a)", "𝛼b", "e\u0301", "<s>", "\u200b"]), max_size=40))
def test_every_start_is_in_one_window_that_holds_its_longest_span(short_builder, words):
    text = " ".join(words)
    encodings = short_builder.encode_documents([Document("d", text, sentences=[(0, len(text))])])
    starts = [(e, i) for e in encodings for i, bits in enumerate(e.boundary_mask) if bits & CAN_START]
    offsets = [encoding.starts[index] for encoding, index in starts]
    assert offsets == sorted(set(offsets)) and all(len(encoding.input_ids) <= 16 for encoding in encodings)
    word_starts = {len(" ".join([*words[:index], ""])) for index, word in enumerate(words) if word in ("word", "cox1")}
    assert word_starts <= set(offsets)
    last_end = max((end for encoding in encodings for end in encoding.ends), default=0)
    for encoding, index in starts:
        assert last_end in encoding.ends or index + short_builder.max_entity_tokens < len(encoding.input_ids)
    for encoding in encodings:
        spans = zip(encoding.starts, encoding.ends, encoding.boundary_mask, strict=True)
        assert all(0 <= start < end <= len(text) for start, end, bits in spans if bits & (CAN_START | CAN_END))


@pytest.mark.parametrize(
    ("spans", "expected"), [([(0, 2), (2, 4)], "none"), ([(0, 4), (0, 2)], "nested"), ([(0, 3), (2, 4)], "crossing")]
)
def test_overlap_is_inferred_from_the_training_data(spans, expected):
    entities = [Entity(str(index), *span, "X") for index, span in enumerate(spans)]
    assert define_entity_task([Document("d", "abcd", entities)]).overlap == expected
