"""The `bigbio_kb` schema of the BigBio datasets on the Hub."""

from bertre.data.documents import Document, Entity, Relation, validate_mention
from bertre.data.fields import parse_name, parse_optional_name, parse_span
from bertre.formats.base import ReadContext, Record, RecordFormat
from bertre.formats.bioc import build_text


def _parse_record(record: Record, default_id: str, context: ReadContext) -> Document:
    """An event is a relation from its trigger to each argument, as in brat."""
    parts = [
        {"text": text, "offset": start}
        for passage in record["passages"]
        for text, (start, _) in zip(passage["text"], passage["offsets"], strict=True)
    ]
    text, _ = build_text(sorted(parts, key=lambda part: part["offset"]))
    source_id = parse_optional_name(record["document_id"], "document_id")
    document = Document(source_id or str(record.get("id", default_id)), text)
    document.extra = {"source_id": source_id} if source_id else {}
    document.entities = [_parse_entity(item, text) for item in record.get("entities") or ()]
    document.relations = [
        Relation(str(item["arg1_id"]), str(item["arg2_id"]), parse_optional_name(item["type"], "type"))
        for item in record.get("relations") or ()
    ]
    _add_events(document, record.get("events") or [])
    if count := len(record.get("coreferences") or ()):
        context.report.add_skipped("coreference chain", "not a relation", document.location, count)
    return document


def _add_events(document: Document, events: list[Record]) -> None:
    """Events that share a trigger share its entity, and a reference to an event is one to its trigger."""
    triggers: dict[object, Entity] = {}
    trigger_ids = {}
    for event in events:
        trigger = _parse_entity({**event["trigger"], "id": event["id"], "type": event["type"]}, document.text)
        trigger_ids[trigger.id] = triggers.setdefault((trigger.type, *trigger.spans), trigger).id
    document.entities += triggers.values()
    links = [
        Relation(str(event["id"]), str(argument["ref_id"]), argument["role"].rstrip("0123456789"))
        for event in events
        for argument in event["arguments"]
    ]
    document.relations = (document.relations or []) + links
    for relation in document.relations if events else ():
        relation.head, relation.tail = (trigger_ids.get(id, id) for id in (relation.head, relation.tail))


def _parse_entity(item: Record, text: str) -> Entity:
    id = parse_name(item["id"], "id")
    spans = [parse_span(span, f"entity {id}") for span in item["offsets"]]
    concept = ",".join(str(entry["db_id"]) for entry in item.get("normalized") or () if entry["db_id"])
    entity = Entity.from_spans(id, spans, parse_optional_name(item["type"], "type"), concept or None)
    validate_mention(entity, text, " ".join(item["text"]))
    return entity


RECORD_FORMAT = RecordFormat("bigbio", lambda record: "passages" in record and "document_id" in record, _parse_record)
