"""Reading one WebAnno TSV document."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bertre.data.documents import Document, Entity, Relation
from bertre.data.fields import Span
from bertre.data.limits import validate_text_length
from bertre.formats.base import PendingDocument, ReadContext
from bertre.formats.errors import ErrorLocation
from bertre.formats.files import Line, read_document_lines
from bertre.formats.options import ReadOptions
from bertre.formats.utf16 import create_span_converter
from bertre.formats.webanno.cells import TokenRow, parse_value, unescape_text
from bertre.formats.webanno.layers import (
    FIRST_ANNOTATION_COLUMN,
    Layer,
    parse_layers,
    select_feature_column,
    select_layers,
)
from bertre.formats.webanno.projects import get_document_id
from bertre.utils.errors import BertreError

_RELATION_SOURCE = re.compile(r"(\d+-\d+(?:\.\d+)?)(?:\[(\d+)_(\d+)\])?")
_EXPECTED = "expected a token row such as 1-2<tab>4-8<tab>Haag, then the columns that the header declares"


def read_file(path: Path, context: ReadContext) -> Iterator[PendingDocument]:
    yield str(path), partial(_parse_document, path, context.options)


def _parse_document(path: Path, options: ReadOptions) -> Document:
    lines = read_document_lines(path)
    if not lines or not lines[0][1].lstrip().startswith("#FORMAT=WebAnno TSV 3"):
        raise BertreError("expected #FORMAT=WebAnno TSV 3.x on the first line; export the project as WebAnno TSV 3")
    text, sentences, rows = _parse_body(path, lines)
    entity_layer, relation_layer = select_layers(parse_layers(lines), options)
    annotations = _Annotations(rows)
    rows = [row for row in rows if not {"_"}.issuperset(row.cells[FIRST_ANNOTATION_COLUMN:])]
    with ErrorLocation(path, _EXPECTED) as location:
        if entity_layer:
            column = select_feature_column(entity_layer, options.entity_feature, rows, "entity_feature")
            for row in rows:
                location.line_number = row.line_number
                annotations.add_entities(row, entity_layer.first_column if column is None else column)
        if relation_layer:
            column = select_feature_column(relation_layer, options.relation_feature, rows, "relation_feature")
            for row in rows:
                location.line_number = row.line_number
                annotations.add_relations(row, relation_layer, column, links_tokens=entity_layer is None)
    # INCEpTION omits a layer from the header if the document does not use it, so no layer means no relations.
    document = Document(get_document_id(path), text, list(annotations.entities.values()), annotations.relations)
    # A single #Text block may be a whole document that was never split, as in VLSP.
    document.sentences = sentences if len(sentences) > 1 else None
    return document


def _parse_body(path: Path, lines: list[Line]) -> tuple[str, list[Span], list[TokenRow]]:
    """Return the text, rebuilt from its sentences, the sentence spans and the rows, with offsets in code points."""
    utf16_text, pending_lines, sentences, rows = bytearray(), [], [], []
    with ErrorLocation(path, _EXPECTED) as location:
        for location.line_number, line in lines:
            if line.startswith("#Text="):
                pending_lines.append(unescape_text(line.removeprefix("#Text=")))
            elif not line.startswith("#"):
                cells = line.rstrip("\t ").split("\t")
                start, end = map(int, cells[1].split("-"))
                if pending_lines:
                    validate_text_length(start // 2)
                    del utf16_text[2 * start :]
                    padding = " " * (start - len(utf16_text) // 2)
                    utf16_text += (padding + "\n".join(pending_lines)).encode("utf-16-le")
                    sentences.append((start, len(utf16_text) // 2))
                    pending_lines = []
                selected = utf16_text[2 * start : 2 * end].decode("utf-16-le", errors="replace")
                if len(cells) > 2 and selected != cells[2] and selected.split() != unescape_text(cells[2]).split():
                    raise BertreError(
                        f"token {cells[0]} is {cells[2]!r:.40}, but offsets {cells[1]} select {selected!r:.40} from "
                        "#Text; export the document again"
                    )
                rows.append(TokenRow(location.line_number, (start, end), cells))
    text = utf16_text.decode("utf-16-le")
    convert = create_span_converter(text)
    for row in () if len(utf16_text) == 2 * len(text) else rows:
        row.span = convert(row.span)
    return text, list(map(convert, sentences)), rows


class _Annotations:
    """Entities are keyed by their annotation number or, without one, by "TOKEN_ID/STACK_INDEX"."""

    def __init__(self, rows: list[TokenRow]) -> None:
        self.entities: dict[str, Entity] = {}
        self.relations: list[Relation] = []
        self._rows_by_token = {row.token_id: row for row in rows}
        self._keys_by_token: dict[str, list[str]] = {}

    def add_entities(self, row: TokenRow, column: int) -> None:
        for index, cell in enumerate(row.get_values(column)):
            type, number = parse_value(cell)
            self._extend_entity(number or f"{row.token_id}/{index}", row, type)

    def add_relations(self, row: TokenRow, layer: Layer, column: int | None, *, links_tokens: bool) -> None:
        """A relation is written on its tail's row, and names its head's token in the layer's last column."""
        sources = row.get_values(layer.first_column + len(layer.features))
        labels: list[str | None] = [layer.short_name] * len(sources)
        if column is not None:
            labels = [parse_value(cell)[0] for cell in row.get_values(column)]
        if len(labels) != len(sources):
            raise BertreError(f"the row has {len(labels)} relation labels and {len(sources)} sources; export it again")
        for label, source in zip(labels, sources, strict=True):
            if not (match := _RELATION_SOURCE.fullmatch(source)):
                raise BertreError(f"expected a relation's source such as 1-3 or 1-3[2_0], got {source!r:.40}")
            head = self._find_argument(match[1], match[2], links_tokens)
            tail = self._find_argument(row.token_id, match[3], links_tokens)
            self.relations.append(Relation(head.id, tail.id, label))

    def _extend_entity(self, key: str, row: TokenRow, type: str | None) -> Entity:
        entity = self.entities.setdefault(key, Entity(f"T{len(self.entities) + 1}", *row.span, type))
        entity.start, entity.end = min(entity.start, row.span[0]), max(entity.end, row.span[1])
        self._keys_by_token.setdefault(row.token_id, []).append(key)
        return entity

    def _find_argument(self, token_id: str, number: str | None, links_tokens: bool) -> Entity:
        if number in self.entities:
            return self.entities[number]
        if number in (None, "0") and token_id in self._rows_by_token:
            if keys := self._keys_by_token.get(token_id):  # A reference without a number prefers an unnumbered entity.
                return self.entities[next((key for key in keys if "/" in key), keys[0])]
            if links_tokens:
                return self._extend_entity(f"{token_id}/0", self._rows_by_token[token_id], None)
        raise BertreError(f"a relation refers to token {token_id}, which has no such entity; export the document again")
