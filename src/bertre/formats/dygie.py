"""DyGIE and PURE: sentences of tokens, with inclusive token indices counted from the start of the document."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any

from bertre.data.documents import Document, Entity, Relation
from bertre.data.fields import Span
from bertre.formats.base import ReadContext, Record, RecordFormat
from bertre.formats.tokens import TokenizedText
from bertre.utils.errors import BertreError


def _parse_record(record: Record, default_id: str, context: ReadContext) -> Document:
    extra = dict(record)
    sentences, id = extra.pop("sentences"), extra.pop("doc_key", default_id)
    mention_rows, relation_rows = extra.pop("ner", None), extra.pop("relations", None)
    if not all(isinstance(sentence, list) for sentence in sentences):
        raise BertreError(f'"sentences" must be a list of token lists, got {sentences!r:.60}')
    tokens = TokenizedText(list(chain.from_iterable(sentences)))
    sentence_ranges = [range(*bounds) for bounds in pairwise(accumulate(map(len, sentences), initial=0))]
    entities: list[Entity] = []
    ids_by_span: dict[Span, str] = {}

    def add_entity(first_index: int, last_index: int, type: str | None = None) -> str:
        entities.append(tokens.create_entity(f"T{len(entities) + 1}", first_index, last_index, type))
        return ids_by_span.setdefault((first_index, last_index), entities[-1].id)

    def get_argument_id(first_index: int, last_index: int) -> str:
        return ids_by_span.get((first_index, last_index)) or add_entity(first_index, last_index)

    for first_index, last_index, type, *_ in _iterate_rows(mention_rows, "ner", sentence_ranges, 0):
        add_entity(first_index, last_index, type)
    relations = [
        Relation(get_argument_id(*row[:2]), get_argument_id(*row[2:4]), str(row[4]))
        for row in _iterate_rows(relation_rows, "relations", sentence_ranges, 2)
    ]
    spans = [tokens.get_span(indices[0], indices[-1]) for indices in sentence_ranges if indices]
    is_raw = mention_rows is None and not entities
    return Document(
        str(id), tokens.text, entities, None if relation_rows is None else relations, spans, raw=is_raw, extra=extra
    )


def _iterate_rows(
    rows_by_sentence: Sequence[Sequence[Any]] | None,
    key: str,
    sentence_ranges: list[range],
    last_span_column: int,
) -> Iterator[Sequence[Any]]:
    """Yield the annotations, each of which must have a span that starts in the sentence that lists it."""
    for sentence_index, rows in enumerate(rows_by_sentence or ()):
        indices = sentence_ranges[sentence_index] if sentence_index < len(sentence_ranges) else range(0)
        for row in rows:
            if int(row[0]) not in indices and int(row[last_span_column]) not in indices:
                raise BertreError(
                    f'"{key}" lists {row!r:.60} under sentence {sentence_index + 1}, which does not contain those '
                    "tokens; count token indices from the start of the document"
                )
            yield row


RECORD_FORMAT = RecordFormat("dygie", lambda record: "sentences" in record, _parse_record)
