"""Writing a brat collection."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path

from bertre.data.attributes import NEGATED, SPECULATED, infer_flags
from bertre.data.documents import Document, Entity, Relation
from bertre.data.fields import Span
from bertre.formats.brat import configuration
from bertre.formats.options import WriteOptions
from bertre.tasks.schema import Schema

_WITHIN_LINE = re.compile(r"[^\n\r\x0b\x0c\x1c-\x1e\x85\u2028\u2029]+")


def write_collection(documents: Iterable[Document], directory: Path, options: WriteOptions) -> None:
    """Write the documents, and the configuration that declares their types and labels and those of the schema."""
    vocabulary, state_lines = _Vocabulary(options.schema), []
    for number, document in enumerate(documents, 1):
        stem = re.sub(r"[^\w .()+-]", "_", document.id).strip(". ")[:60] or "document"
        while (directory / f"{stem}.txt").exists():
            stem += f"-{number}"
        (directory / f"{stem}.txt").write_text(document.text, encoding="utf-8", newline="")
        _write_lines(directory / f"{stem}.ann", _format_annotations(document, vocabulary))
        if relation_count := len(document.concept_relations):
            options.report.add_skipped(
                "concept relation", "brat links only mentions", document.location, relation_count
            )
        vocabulary.symmetric_labels.update(document.symmetric_labels)
        state_lines += [f"{state}\t{stem}" for state in _get_states(document)]
    _write_lines(directory / configuration.ANNOTATION_FILE, vocabulary.format_annotation_file())
    _write_lines(directory / configuration.VISUAL_FILE, vocabulary.format_visual_file())
    if state_lines:
        _write_lines(directory / configuration.STATES_FILE, state_lines)


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8", newline="")


def _get_states(document: Document) -> list[str]:
    states = {
        configuration.RAW: document.raw,
        configuration.UNLABELLED: document.relations is None,
        configuration.GIVEN_PAIRS: document.given_pairs,
    }
    return [state for state, applies in states.items() if applies]


class _Vocabulary:
    """The entity types, labels and attributes of a collection, each with a unique term that brat allows."""

    def __init__(self, schema: Schema | None) -> None:
        self.symmetric_labels = set(schema.symmetric if schema else ())
        self._type_terms: set[str] = set()
        self._labels_by_term: dict[str, str | None] = {}
        self._attribute_values: dict[str, set[str]] = defaultdict(set)
        self._terms: dict[tuple[str, bool], str] = {}
        self._display_names: dict[str, str] = {}
        if schema:
            for type in schema.entity_types:
                self.add_type(type)
            for label in schema.labels:
                if label != schema.negative_label:
                    self.add_label(label)

    def add_type(self, type: str | None) -> str:
        term = self._get_term(type or configuration.UNTYPED_TERM, is_placeholder=not type)
        self._type_terms.add(term)
        return term

    def add_label(self, label: str | None) -> str:
        term = self._get_term(label or configuration.UNLABELLED_TERM, is_placeholder=not label)
        self._labels_by_term[term] = label
        return term

    def add_attribute(self, name: str, value: object) -> list[str]:
        """Return the term of the attribute, followed by that of its value unless the value is True."""
        term, value_terms = self._get_term(name), [] if value is True else [self._get_term(str(value))]
        self._attribute_values[term].update(value_terms)
        return [term, *value_terms]

    def format_annotation_file(self) -> Iterator[str]:
        yield from ["[entities]", *sorted(self._type_terms), "[relations]"]
        yield "<OVERLAP>\tArg1:<ENTITY>, Arg2:<ENTITY>, <OVL-TYPE>:<ANY>"
        for term, label in sorted(self._labels_by_term.items()):
            symmetry = ", <REL-TYPE>:symmetric" if label in self.symmetric_labels else ""
            yield f"{term}\tArg1:<ENTITY>, Arg2:<ENTITY>{symmetry}"
        yield from ["[events]", "[attributes]"]
        for term, values in sorted(self._attribute_values.items()):
            yield f"{term}\tArg:<ANY>" + (f", Value:{'|'.join(sorted(values))}" if values else "")

    def format_visual_file(self) -> list[str]:
        rows = [f"{term} | {name}" for term, name in self._display_names.items() if term != name]
        return [configuration.VISUAL_HEADER, "[labels]", *rows, "", "[drawing]"]

    def _get_term(self, name: str, *, is_placeholder: bool = False) -> str:
        if (name, is_placeholder) not in self._terms:
            term = configuration.convert_to_term(name) or "_"
            while term in self._display_names:
                term += "_"
            self._terms[name, is_placeholder] = term
            self._display_names[term] = configuration.UNNAMED if is_placeholder else " ".join(name.split())
        return self._terms[name, is_placeholder]


def _format_annotations(document: Document, vocabulary: _Vocabulary) -> Iterator[str]:
    keeps_ids = all(re.fullmatch(r"T\d+", entity.id) for entity in document.entities)
    ids = {entity.id: entity.id if keeps_ids else f"T{number}" for number, entity in enumerate(document.entities, 1)}
    items: dict[str, Entity | Relation] = {}
    for number, entity in enumerate(document.entities, 1):
        id, spans = ids[entity.id], _split_at_line_breaks(document.text, entity)
        offsets = ";".join(f"{start} {end}" for start, end in spans)
        mention = " ".join(document.text[start:end] for start, end in spans)
        yield f"{id}\t{vocabulary.add_type(entity.type)} {offsets}\t{mention}"
        if entity.concept:
            concept = "_".join(entity.concept.split())
            yield f"N{number}\tReference {id} {'' if ':' in concept else 'Concept:'}{concept}\t{mention}"
        items[id] = entity
    for number, relation in enumerate(document.relations or (), 1):
        yield f"R{number}\t{vocabulary.add_label(relation.label)} Arg1:{ids[relation.head]} Arg2:{ids[relation.tail]}"
        items[f"R{number}"] = relation
    numbers = count(1)
    for id, item in items.items():
        score = f"score {item.score:.3f}" if isinstance(item, Relation) and item.score is not None else None
        if note := item.extra.get("note") or score:
            yield f"#{next(numbers)}\tAnnotatorNotes {id}\t{' '.join(str(note).split())}"
        attributes = _select_attributes(item) if isinstance(item, Relation) else item.extra.get("attributes")
        for name, value in attributes.items() if isinstance(attributes, dict) else ():
            term, *value_terms = vocabulary.add_attribute(name, value)
            yield f"A{next(numbers)}\t{' '.join([term, id, *value_terms])}"


def _select_attributes(relation: Relation) -> dict[str, object]:
    """Omit a flag that is false or that another attribute states, so that an annotator has one checkbox to correct."""
    flags = (NEGATED, SPECULATED)
    attributes = {name: value for name, value in relation.attributes.items() if name not in flags}
    return attributes | {flag: True for flag in relation.flags if flag not in infer_flags(attributes)}


def _split_at_line_breaks(text: str, entity: Entity) -> list[Span]:
    """brat cannot read a span that contains a line break, so such an entity is written as fragments."""
    spans = entity.fragments or [(entity.start, entity.end)]
    return [match.span() for start, end in spans for match in _WITHIN_LINE.finditer(text, start, end)] or spans[:1]
