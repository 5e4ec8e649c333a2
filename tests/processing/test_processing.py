"""Markers, windows and spans."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import FAMILIES, build_document, build_extraction_documents, compute_probabilities

from bertre import AutoModelForRelationClassification, Document, Entity, Protocol, Relation, RelationProcessor
from bertre.processing.markers import STYLES
from bertre.processing.windows import crop_around_markers, find_shared_window, map_spans_to_window
from bertre.tasks.candidates import find_candidates


def decode_pairs(model, document):
    """Return the decoded sequence, head and tail of each pair, without spaces."""
    processor = model.processor
    texts_by_pair = {}
    for item in processor.encode([find_candidates(document, processor.schema, Protocol("annotated"))]):
        assert len(item.input_ids) <= processor.max_length
        for pair_id, (a, b, c, d) in zip(item.pair_ids, item.pair_spans, strict=True):
            parts = item.input_ids, item.input_ids[a:b], item.input_ids[c:d]
            texts_by_pair[pair_id] = [
                processor.tokenizer.decode(ids).replace(" ", "").replace("@@", "") for ids in parts
            ]
    return [texts_by_pair[pair_id] for pair_id in range(len(document.relations))]


@pytest.fixture(scope="module")
def model(build_model):
    return build_model("rbert", processing={"marker_style": "pham"})


def test_pair_after_600_words_is_windowed(model):
    [(sequence, head, tail)] = decode_pairs(
        model, build_document("word " * 600 + "{Aspirin} inhibits {COX1}.", [(1, 2)])
    )
    assert (head, tail) == ("$Aspirin$", "#COX1#")
    assert sequence.endswith("word$Aspirin$inhibits#COX1#.[SEP]")


def test_middle_of_a_distant_pair_is_omitted(model):
    document = build_document("{Aspirin} binds " + "word " * 700 + "inhibits {COX1}", [(1, 2)])
    [(sequence, _, _)] = decode_pairs(model, document)
    assert sequence.startswith("[CLS]$Aspirin$bindsword") and sequence.endswith("wordinhibits#COX1#[SEP]")
    assert compute_probabilities(model, [document]).sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ("anti-{TNF}α binds {x}", "anti-$TNF$αbinds#x#"),
        ("IL-12 rose; {IL-1} binds {IL-1R}", "IL-12rose;$IL-1$binds#IL-1R#"),
        ("A $5 dose of {drug} #2 [E1] inhibits {COX1}", "A$5doseof$drug$#2[E1]inhibits#COX1#"),
    ],
)
def test_positions_come_from_offsets(model, markup, expected):
    document = build_document(markup, [(1, 2)])
    [(sequence, head, tail)] = decode_pairs(model, document)
    assert sequence == f"[CLS]{expected}[SEP]"
    assert [head.strip("$"), tail.strip("#")] == [entity.get_text(document.text) for entity in document.entities]


def test_nested_entities_duplicate_no_text(model):
    document = Document("d", "CYP2D6*4 allele", [Entity("a", 0, 15), Entity("b", 0, 6)], [Relation("a", "b")])
    assert decode_pairs(model, document) == [["[CLS]$#CYP2D6#*4allele$[SEP]", "$#CYP2D6#*4allele$", "#CYP2D6#"]]


def test_each_fragment_is_marked(model):
    entities = [Entity.from_spans("a", [(11, 15), (0, 3)]), Entity("b", 16, 17)]
    [(sequence, _, _)] = decode_pairs(model, Document("d", "CYP2C9 and 2C19 x", entities, [Relation("a", "b")]))
    assert sequence == "[CLS]$CYP$2C9and$2C19$#x#[SEP]"


@pytest.mark.parametrize("family", [*FAMILIES, "phobert"])
@pytest.mark.parametrize("style", STYLES)
def test_every_style_marks_the_entity_with_every_tokenizer(build_model, family, style):
    model = build_model("rbert", family, processing={"marker_style": style})
    document = build_document("[SEP] </s> <pad> [E1] anti{TNF|CHEMICAL}x binds {p53|GENE}", [(2, 1)])
    [(_, head, tail)] = decode_pairs(model, document)
    assert head == "p53".join(STYLES[style].format_markers("1", "GENE")).replace(" ", "")
    assert tail == "TNF".join(STYLES[style].format_markers("2", "CHEMICAL")).replace(" ", "")
    ids, tokenizer = model.processor([document])["input_ids"][0].tolist(), model.processor.tokenizer
    assert ids.count(tokenizer.sep_token_id) == 1 and tokenizer.pad_token_id not in ids
    assert max(ids) < model.get_input_embeddings().num_embeddings


def test_end_token_can_be_omitted(build_model):
    model = build_model("rbert", processing={"end_token": False, "marker_style": "pham"})
    assert decode_pairs(model, build_document("{a} {b}", [(1, 2)]))[0][0] == "[CLS]$a$#b#"


def test_one_pass_loses_no_pair_of_a_sentence_longer_than_the_window(build_model):
    model = build_model("one-pass", processing={"max_length": 32, "marker_style": "pham"})
    pairs = [(head, tail) for head in range(1, 21) for tail in range(1, 21) if head != tail]
    document = build_document(" word word ".join(f"{{{n}}}" for n in range(1, 21)), pairs)
    assert [texts[1:] for texts in decode_pairs(model, document)] == [[f"${h}$", f"${t}$"] for h, t in pairs]
    assert len(model.processor([document])["input_ids"]) < len(pairs) / 4
    all_probabilities = compute_probabilities(model, [document])
    for index in (0, 45, 200, 379):
        single_pair = Document("d", document.text, document.entities, [document.relations[index]])
        assert compute_probabilities(model, [single_pair])[0] == pytest.approx(all_probabilities[index], abs=1e-5)


def test_processor_is_copied_for_a_second_model(encoder):
    processor = RelationProcessor.from_encoder(encoder(), build_extraction_documents(5))
    first, second = (
        AutoModelForRelationClassification.from_encoder(encoder(), architecture=name, processor=processor)
        for name in ("rbert", "one-pass")
    )
    assert first.processor is processor
    assert (first.processor.mark_all_entities, second.processor.mark_all_entities) == (False, True)


@given(st.data(), st.integers(30, 400), st.integers(14, 29))
def test_windows_keep_order_and_all_four_markers(data, length, max_tokens):
    starts = [data.draw(st.integers(0, length - 2)) for _ in range(2)]
    sizes = st.integers(2, 4) | st.integers(2, length)
    spans = tuple(edge for start in starts for edge in (start, min(start + data.draw(sizes), length)))
    if window := find_shared_window(spans, length, max_tokens):
        a, b, c, d = map_spans_to_window(window, spans)
    else:
        window, (a, b, c, d) = crop_around_markers(spans, length, max_tokens)
    indices = [index for start, end in window for index in range(start, end)]
    assert len(indices) <= max_tokens and indices == sorted(set(indices))
    assert (indices[a], indices[b - 1] + 1, indices[c], indices[d - 1] + 1) == spans


@given(st.data(), st.text("ab $#[].", min_size=2, max_size=30))
def test_marking_any_two_spans_keeps_the_text(build_model, data, text):
    model = build_special_marker_model(build_model)
    spans = [
        sorted(data.draw(st.tuples(*[st.integers(0, len(text))] * 2).filter(lambda s: s[0] != s[1]))) for _ in "ab"
    ]
    entities = [Entity(id, *span) for id, span in zip("ab", spans, strict=True)]
    [texts] = decode_pairs(model, Document("d", text, entities, [Relation("a", "b")], [(0, len(text))]))
    for marker in ("[CLS]", "[SEP]", "[E1]", "[/E1]", "[E2]", "[/E2]"):
        texts = [item.replace(marker, "") for item in texts]
    assert texts == [part.replace(" ", "") for part in (text, *(entity.get_text(text) for entity in entities))]


@cache
def build_special_marker_model(build_model):
    return build_model("mlp", processing={"marker_style": "special"})


@pytest.mark.parametrize("family", ["bert", "phobert"])
def test_processor_can_be_pickled_after_use(build_model, family):
    processor, documents = build_model("one-pass", family).processor, build_extraction_documents(3)
    expected = processor.examples(documents)
    assert pickle.loads(pickle.dumps(processor)).examples(documents) == expected


def test_concurrent_calls_keep_literal_special_tokens_as_text(build_model):
    processor = build_model("rbert").processor
    documents = [build_document("[SEP] " * 50 + "{aspirin|CHEMICAL} binds {cox1|GENE}", [(1, 2, "INHIBITS")])]
    expected = processor.examples(documents)
    with ThreadPoolExecutor(4) as executor:
        assert all(examples == expected for examples in executor.map(processor.examples, [documents] * 200))
    assert processor.tokenizer.tokenize("[SEP]") == ["[SEP]"]
