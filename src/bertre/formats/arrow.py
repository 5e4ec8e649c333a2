"""Documents as rows of an Arrow table whose schema does not depend on the documents.

`datasets` has no map type, so probabilities are a list, and values of arbitrary structure are JSON text.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from functools import cache
from typing import TYPE_CHECKING

from bertre.data.documents import ConceptRelation, Document, Entity, Relation
from bertre.formats.base import Record, Row
from bertre.formats.json_stream import validate_json_size
from bertre.utils.errors import BertreError

if TYPE_CHECKING:
    import pyarrow

EXTRA_COLUMN = "extra_json"
_MAX_MENTION_LENGTH = 5_000


@cache
def get_document_schema() -> pyarrow.Schema:
    """Return the schema of `build_document_table` and of Parquet output."""
    import pyarrow as pa

    def create_list(**fields: pa.DataType) -> pa.DataType:
        return pa.list_(pa.struct(fields))

    string, number, offset = pa.string(), pa.float64(), pa.int64()
    spans = pa.list_(pa.list_(offset))
    entity = {"id": string, "type": string, "start": offset, "end": offset, "text": string, "fragments": spans}
    relation = {"head": string, "tail": string, "label": string, "score": number, "attributes_json": string}
    relation |= {"probabilities": create_list(label=string, probability=number), EXTRA_COLUMN: string}
    return pa.schema(
        {
            "id": string,
            "text": string,
            "entities": create_list(**entity, concept=string, score=number, extra_json=string),
            "relations": create_list(**relation),
            "concept_relations": create_list(**relation, evidence=create_list(**relation)),
            "sentences": spans,
            "candidates": string,
            EXTRA_COLUMN: string,
        }
    )


def build_document_table(documents: Iterable[Document]) -> pyarrow.Table:
    """Return one row for each document. `read_documents` restores the documents from the table."""
    import pyarrow as pa

    try:
        return pa.Table.from_pylist(list(map(_encode_document, documents)), get_document_schema())
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise BertreError(f"a score or probability is not a number ({error}); correct it") from None


def decode_struct(struct: Record) -> Row:
    """Return the native form of a row, entity or relation that has `EXTRA_COLUMN`, without decoding its lists."""
    record = {key: value for key, value in struct.items() if value is not None}
    if "fragments" in struct:
        record.pop("text", None)
    if "attributes_json" in record:
        record["attributes"] = _decode_json(record.pop("attributes_json"))
    if "head" in record:
        if "probabilities" in record:
            record["probabilities"] = {item["label"]: item["probability"] for item in record["probabilities"]}
        if "evidence" in record:
            record["evidence"] = list(map(decode_struct, record["evidence"]))
    return record | _decode_json(record.pop(EXTRA_COLUMN)) if EXTRA_COLUMN in record else record


def _encode_document(document: Document) -> Row:
    entities = [_encode_entity(entity, document.text) for entity in document.entities]
    concept_relations = [
        _encode_relation(relation) | {"evidence": list(map(_encode_relation, relation.evidence)) or None}
        for relation in document.concept_relations
    ]
    return {
        "id": document.id,
        "text": document.text,
        "entities": None if document.raw and not entities else entities,
        "relations": None if document.relations is None else list(map(_encode_relation, document.relations)),
        "concept_relations": concept_relations if concept_relations or document.concept_level else None,
        "sentences": document.sentences,
        "candidates": "annotated" if document.given_pairs else None,
        EXTRA_COLUMN: _encode_json(document.extra),
    }


def _encode_entity(entity: Entity, text: str) -> Row:
    extra, score = entity.extra, entity.score
    if isinstance(extra.get("score"), float):  # A score that was read from a file.
        extra = dict(extra)
        score = extra.pop("score")
    return {
        "id": entity.id,
        "type": entity.type,
        "start": entity.start,
        "end": entity.end,
        "text": entity.get_text(text) if entity.end - entity.start <= _MAX_MENTION_LENGTH else None,
        "fragments": entity.fragments,
        "concept": entity.concept,
        "score": score,
        EXTRA_COLUMN: _encode_json(extra),
    }


def _encode_relation(relation: Relation | ConceptRelation) -> Row:
    probabilities = relation.probabilities
    return {
        "head": relation.head,
        "tail": relation.tail,
        "label": relation.label,
        "score": relation.score,
        "attributes_json": _encode_json(relation.attributes),
        "probabilities": None if probabilities is None else list(probabilities.items()),
        EXTRA_COLUMN: _encode_json(relation.extra),
    }


def _encode_json(values: Mapping[str, object]) -> str | None:
    return json.dumps(values, ensure_ascii=False, default=str) if values else None


def _decode_json(text: str) -> Row:
    validate_json_size(text)
    return dict(json.loads(text))
