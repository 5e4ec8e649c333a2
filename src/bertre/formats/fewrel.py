"""FewRel on the Hub: one pair per record, with the token indices of every mention of each argument."""

from bertre.data.documents import Document
from bertre.data.fields import parse_optional_name
from bertre.formats.base import ReadContext, Record, RecordFormat
from bertre.formats.tokens import TokenizedText


def _detect_record(record: Record) -> bool:
    return "tokens" in record and isinstance(head := record.get("head"), dict) and "indices" in head


def _parse_record(record: Record, default_id: str, context: ReadContext) -> Document:
    """The first mention is the argument, as in FewRel's own models. Its "type" is a Wikidata or UMLS id."""
    extra = dict(record)
    id = parse_optional_name(extra.pop("id", None), "id") or default_id
    tokens, entities = TokenizedText(extra.pop("tokens")), []
    for entity_id, argument in (("e1", extra.pop("head")), ("e2", extra.pop("tail"))):
        indices, *other_mentions = argument["indices"]
        entities.append(tokens.create_entity(entity_id, indices[0], indices[-1]))
        entities[-1].concept = parse_optional_name(argument.get("type"), "type")
        if other_mentions:
            context.report.add_skipped(
                "entity", "a later mention of an argument", f"document {id}", len(other_mentions)
            )
    return Document.from_pair(id, tokens.text, entities[0], entities[1], extra.pop("relation", None), extra)


RECORD_FORMAT = RecordFormat("fewrel", _detect_record, _parse_record)
