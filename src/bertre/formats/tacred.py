"""TACRED: one pair per record. The LDC release has inclusive token ends, and the Hub's copy exclusive ones."""

from bertre.data.documents import Document
from bertre.data.fields import parse_span
from bertre.formats.base import ReadContext, Record, RecordFormat
from bertre.formats.options import TokenEnd
from bertre.formats.tokens import TokenizedText
from bertre.utils.errors import BertreError

_ARGUMENT_KEYS = (("e1", "subj_start", "subj_end", "subj_type"), ("e2", "obj_start", "obj_end", "obj_type"))


def _parse_record(record: Record, default_id: str, context: ReadContext) -> Document:
    token_end = context.options.token_end or context.infer_convention(record, "subj_start", _infer_token_end)
    if token_end is None:
        raise BertreError(
            'cannot infer whether "subj_end" and "obj_end" are the last token, as in the LDC release, or the one '
            'after it; set `token_end="inclusive"` or `token_end="exclusive"`'
        )
    extra = dict(record)
    tokens, entities = TokenizedText(extra.pop("tokens" if "tokens" in extra else "token")), []
    for id, start_key, end_key, type_key in _ARGUMENT_KEYS:
        start, end = parse_span((extra.pop(start_key), extra.pop(end_key)), start_key.removesuffix("_start"))
        entities.append(tokens.create_entity(id, start, end - (token_end == "exclusive"), extra.pop(type_key, None)))
    if "docid" in extra:
        extra["source_id"] = extra["docid"]
    id, label = str(extra.pop("id", default_id)), extra.pop("relation", None)
    return Document.from_pair(id, tokens.text, entities[0], entities[1], label, extra)


def _infer_token_end(record: Record) -> TokenEnd | None:
    if record["subj_start"] == record["subj_end"] or record["obj_start"] == record["obj_end"]:
        return "inclusive"
    # The root of the dependency tree has the head 0 in the LDC release and -1 in the Hub's copy.
    if heads := record.get("stanford_head"):
        return "exclusive" if -1 in heads or "-1" in heads else "inclusive"
    return None


def _detect_record(record: Record) -> bool:
    return "subj_start" in record and ("token" in record or "tokens" in record)


RECORD_FORMAT = RecordFormat("tacred", _detect_record, _parse_record)
