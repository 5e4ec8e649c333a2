"""Self-contained HTML that shows entities and relations. It has no scripts and loads no resources."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from io import StringIO
from tempfile import TemporaryFile
from typing import IO, NamedTuple, TextIO

from bertre.data.documents import ConceptRelation, Document, Entity, Relation
from bertre.data.fields import Span
from bertre.data.report import format_count
from bertre.data.sentences import Sentences
from bertre.tasks.evidence import DocumentEvidence, Evidence
from bertre.utils.templating import get_template
from bertre.visualization.colors import Palette
from bertre.visualization.layout import Line, compute_layout
from bertre.visualization.marking import Mark, Segment, mark_pair, split_segments

MAX_ARC_COUNT = 4
"""A passage with more relations has only the marked text and a table."""


class Html(str):
    """Markup that a notebook displays."""

    def _repr_html_(self) -> str:
        return str(self)


class _TableRow(NamedTuple):
    """The relations that have the same head, label and flags. Each tail has its score."""

    head: Mark
    label: str | None
    flags: tuple[str, ...]
    tails: list[tuple[Mark, float | None]]


class _Passage(NamedTuple):
    """`lines` is the drawing with arcs, if there is one. A narrow screen shows `segments` and `rows` in its place."""

    segments: Iterator[Segment]
    rows: list[_TableRow]
    lines: list[Line]


class _ConceptRow(NamedTuple):
    relation: ConceptRelation
    marks: list[Mark]
    evidence: list[tuple[Evidence, Iterator[Segment]]]


def render_documents(documents: Iterable[Document], language: str = "en") -> Html:
    """Return an HTML fragment for a notebook. `language` selects the sentence splitter."""
    stream = StringIO()
    _write_page(documents, stream, StringIO(), language, is_fragment=True)
    return Html(stream.getvalue())


def write_html(documents: Iterable[Document], stream: TextIO, language: str = "en") -> None:
    """Write a complete page to `stream`, in constant memory."""
    with TemporaryFile("w+", encoding="utf-8", newline="") as body:
        _write_page(documents, stream, body, language, is_fragment=False)


def _write_page(
    documents: Iterable[Document], stream: TextIO, body: IO[str], language: str, *, is_fragment: bool
) -> None:
    """Write the documents to `body` first, because the summary that precedes them depends on them all."""
    types, labels, flag_counts, document_count = Palette(), Palette(), Counter[str](), 0
    for document in documents:
        document_count += 1
        for entity in document.entities:
            types.add(entity.type)
        relations: list[Relation | ConceptRelation] = [*(document.relations or ()), *document.concept_relations]
        for relation in relations:
            labels.add(relation.label)
            flag_counts.update(relation.flags)
        source = DocumentEvidence(document, language)
        section = get_template("document.html").generate(
            id=document.id,
            summary=format_count(len(relations), "relation"),
            passages=_generate_passages(document, source.sentences),
            concept_rows=list(_generate_concept_rows(source)),
            types=types,
            labels=labels,
        )
        body.write("".join(section))
    counts = {"document": document_count, "entity": types.counts.total(), "relation": labels.counts.total()}
    summary = ", ".join(format_count(count, noun) for noun, count in counts.items())
    header = get_template("documents.html")
    stream.write(
        header.render(summary=summary, flag_counts=flag_counts, types=types, labels=labels, is_fragment=is_fragment)
    )
    body.seek(0)
    shutil.copyfileobj(body, stream)
    stream.write("</div>\n")


def _generate_passages(document: Document, sentences: Sentences) -> Iterator[_Passage]:
    """Lay out each sentence separately, except that sentences joined by a relation form one passage."""
    sentence_indices = {entity.id: sentences.find_index(entity.start) for entity in document.entities}
    entities_by_sentence: list[list[Entity]] = [[] for _ in sentences.spans]
    relations_by_sentence: list[list[Relation]] = [[] for _ in sentences.spans]
    last_linked_indices = list(range(len(sentences.spans)))
    for entity in document.entities:
        entities_by_sentence[sentence_indices[entity.id]].append(entity)
    for relation in document.relations or ():
        first, last = sorted((sentence_indices[relation.head], sentence_indices[relation.tail]))
        relations_by_sentence[first].append(relation)
        last_linked_indices[first] = max(last_linked_indices[first], last)
    first = last = 0
    for index, last_linked_index in enumerate(last_linked_indices):
        if (last := max(last, last_linked_index)) == index:
            span = sentences.spans[first][0], sentences.spans[last][1]
            entities = [entity for group in entities_by_sentence[first : last + 1] for entity in group]
            relations = [relation for group in relations_by_sentence[first : last + 1] for relation in group]
            yield _build_passage(document.text, span, entities, relations)
            first = index + 1


def _build_passage(text: str, span: Span, entities: list[Entity], relations: list[Relation]) -> _Passage:
    argument_ids = {id for relation in relations for id in (relation.head, relation.tail)}
    arguments = sorted(
        (entity for entity in entities if entity.id in argument_ids), key=lambda item: (item.end, -item.start)
    )
    numbers = {entity.id: number for number, entity in enumerate(arguments, 1)}
    marks = {entity.id: Mark.from_entity(text, entity, str(numbers.get(entity.id, ""))) for entity in entities}
    tails = defaultdict(list)
    for relation in sorted(relations, key=lambda item: (numbers[item.head], numbers[item.tail])):
        tails[relation.head, relation.label, tuple(relation.flags)].append((marks[relation.tail], relation.score))
    rows = [_TableRow(marks[head], label, flags, items) for (head, label, flags), items in tails.items()]
    lines = compute_layout(text, span, marks, relations) if 0 < len(relations) <= MAX_ARC_COUNT else []
    return _Passage(split_segments(text, span, list(marks.values())), rows, lines)


def _generate_concept_rows(source: DocumentEvidence) -> Iterator[_ConceptRow]:
    text = source.document.text
    for relation in source.document.concept_relations:
        evidence = source.find_evidence(relation)
        marks = [Mark.from_entity(text, entity) for item in evidence[:1] for entity in (item.head, item.tail)]
        yield _ConceptRow(
            relation, marks, [(item, mark_pair(text, source.sentences, item.head, item.tail)) for item in evidence]
        )
