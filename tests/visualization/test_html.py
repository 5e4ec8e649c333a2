"""HTML rendering and its layout."""

import re
import sys
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import build_document

from bertre import ConceptRelation, Document, Entity, Relation, render, write_documents
from bertre.visualization.layout import compute_layout
from bertre.visualization.marking import Mark, split_segments


@st.composite
def generate_documents(draw):
    text = draw(st.text("ab é𝛼\t\n\r\u2028\\", min_size=1, max_size=20)) * draw(st.sampled_from([1, 60]))
    offsets = st.integers(0, len(text))
    span = st.lists(offsets, min_size=2, max_size=2, unique=True).map(lambda pair: tuple(sorted(pair)))
    fragments = draw(st.lists(st.lists(span, min_size=1, max_size=2), min_size=1, max_size=4))
    entities = [Entity.from_spans(f"T{number}", spans, "X") for number, spans in enumerate(fragments, 1)]
    ids = st.sampled_from([entity.id for entity in entities])
    return Document("d", text, entities, draw(st.lists(st.builds(Relation, ids, ids, st.just("R")), max_size=3)))


def build_crossing_document(relation_count):
    """Return one sentence in which each relation spans half of the text."""
    relations = [(number, number + relation_count, "R") for number in range(1, relation_count + 1)]
    return build_document("{word} " * 2 * relation_count, relations)


def build_parallel_document(relation_count):
    return build_document("{a} and {b}", [(1, 2, f"R{index}") for index in range(relation_count)])


def build_nested_document(entity_count):
    entities = [Entity(f"T{index}", 0, 10 * index + 4) for index in range(entity_count)]
    return Document("d", "word word " * entity_count, entities, [])


def compute_document_layout(document):
    marks = {entity.id: Mark.from_entity(document.text, entity) for entity in document.entities}
    return compute_layout(document.text, (0, len(document.text)), marks, document.relations)


def count_layout_calls(document):
    """Return the number of function calls and returns, as a deterministic measure of running time."""
    events, previous_profiler = [], sys.getprofile()
    sys.setprofile(lambda frame, event, argument: events.append(None))
    try:
        compute_document_layout(document)
    finally:
        sys.setprofile(previous_profiler)
    return len(events)


@given(generate_documents())
def test_every_relation_has_one_arrowhead(document):
    assert render(document).count('class="tip"') == len(document.relations)


def test_page_escapes_all_values(tmp_path):
    markup = '<script src="x">'
    document = build_document(f"{{{markup}|{markup}}} " + "word " * 60 + "{b}", [(1, 2, markup, 0.5)], id=markup)
    document.concept_relations = [ConceptRelation(markup, markup, markup, evidence=[Relation("T1", "T2")])]
    write_documents([document], tmp_path / "page.html")
    for page in ((tmp_path / "page.html").read_text(encoding="utf-8"), render(document)._repr_html_()):
        assert "<script" not in page and "&lt;script" in page
        assert page.count('class="arc"') == page.count("<svg") == 3 and page.count('class="tip"') == 1


@pytest.mark.parametrize("build", [build_crossing_document, build_parallel_document, build_nested_document])
def test_time_and_size_are_linear_in_the_annotation_count(build):
    small, large = build(250), build(1000)
    assert len(render(large)) < 5 * len(render(small))
    assert count_layout_calls(large) < 6 * count_layout_calls(small)


def test_arcs_on_one_level_do_not_overlap():
    document = build_document("{word} " * 20, [(head, tail, "R") for head, tail in combinations(range(1, 21), 2)])
    [line] = compute_document_layout(document)
    assert 32 < len({arc.level for arc in line.arcs}) < len(line.arcs) == 190
    for first, second in combinations(line.arcs, 2):
        assert first.level != second.level or first.right < second.left or second.right < first.left


@given(generate_documents())
def test_segments_cover_the_text_and_end_each_mark_once(document):
    marks = [Mark.from_entity(document.text, entity) for entity in document.entities]
    segments, offset = list(split_segments(document.text, (0, len(document.text)), marks)), 0
    assert "".join(segment.text for segment in segments) == document.text
    for text, underlines, _ in segments:
        covering = [mark for mark in marks if any(start <= offset < end for start, end in mark.entity.spans)]
        assert all(mark in covering for _, mark in underlines)
        offset += len(text)
    ending_ids = [mark.entity.id for segment in segments for mark in segment.ending_marks]
    assert sorted(ending_ids) == [entity.id for entity in document.entities]


def test_dense_sentence_has_a_table_with_every_relation_and_no_arcs():
    document = build_document("{word} " * 17, [(1, tail, "R", 0.5) for tail in range(2, 18)])
    document.relations[0].attributes = {"negated": True}
    page = render(document)
    assert [page.count(part) for part in ("<svg", 'class="tail"', 'class="flag negated"')] == [0, 16, 1]
    assert "1 document, 17 entities, 16 relations (1 negated)" in page


def test_legend_gives_each_label_its_own_color():
    colors = re.findall(r'class="label" style="--c:([^"]+)"', render(build_parallel_document(30)))
    assert len(colors) == len(set(colors)) == 30


def test_concept_relation_shows_the_sentences_of_its_evidence():
    document = build_document("First {one}. Skipped sentence. Then {two} binds {three}.")
    evidence = [Relation("T1", "T3", score=0.25), Relation("T2", "T3", score=0.5)]
    document.concept_relations = [ConceptRelation("D1", "D2", "R", 0.75, evidence)]
    text = re.sub(r"<b class=.tag.*?</b>|<.*?>", "", render(document).replace("</p>", " ").replace("<p ", " <p "))
    assert "Then two binds three. 0.50 1 more First one. … Then two binds three. 0.25" in " ".join(text.split())
