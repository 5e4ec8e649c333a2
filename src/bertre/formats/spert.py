"""SpERT: a tokenized sentence, with exclusive token indices and relations that index its entities."""

from bertre.data.documents import Document, Relation
from bertre.data.fields import parse_optional_name
from bertre.formats.base import ReadContext, Record, RecordFormat
from bertre.formats.tokens import TokenizedText


def _detect_record(record: Record) -> bool:
    return "tokens" in record and "entities" in record and "text" not in record


def _parse_record(record: Record, default_id: str, context: ReadContext) -> Document:
    extra = dict(record)
    tokens, relation_records = TokenizedText(extra.pop("tokens")), extra.pop("relations", None)
    entities = [
        tokens.create_entity(f"T{index + 1}", int(item["start"]), int(item["end"]) - 1, item["type"])
        for index, item in enumerate(extra.pop("entities"))
    ]
    relations = relation_records and [
        Relation(f"T{int(item['head']) + 1}", f"T{int(item['tail']) + 1}", str(item["type"]))
        for item in relation_records
    ]
    id = parse_optional_name(extra.pop("orig_id", None), "orig_id") or str(extra.pop("id", default_id))
    return Document(id, tokens.text, entities, relations, [(0, len(tokens.text))], extra=extra)


RECORD_FORMAT = RecordFormat("spert", _detect_record, _parse_record)
