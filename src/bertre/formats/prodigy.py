"""Prodigy tasks with spans and relations, as `prodigy db-out` exports them."""

from itertools import chain

from bertre.data.documents import Document, Entity, Relation, validate_mention
from bertre.data.fields import Span, parse_list, parse_optional_name, parse_span
from bertre.formats.base import ReadContext, Record, RecordFormat
from bertre.formats.utf16 import infer_span_converter
from bertre.utils.errors import BertreError

_ANSWERS = ("accept", "reject", "ignore")


def _detect_record(record: Record) -> bool:
    if "text" not in record:
        return False
    if isinstance(spans := record.get("spans"), list) and all(
        isinstance(span, dict) and "start" in span for span in spans
    ):
        return True
    return record.get("answer") in _ANSWERS and ("_task_hash" in record or "tokens" in record or "relations" in record)


def _parse_record(record: Record, default_id: str, context: ReadContext) -> Document | None:
    fields = dict(record)
    spans, links, tokens = (parse_list(fields.pop(key, None), key, dict) for key in ("spans", "relations", "tokens"))
    answer = fields.pop("answer", "accept")
    document = Document.from_dict(fields, default_id)
    if answer not in _ANSWERS:
        raise BertreError(f'"answer" must be accept, reject or ignore, got {answer!r:.40}')
    if answer != "accept":
        context.report.add_skipped("document", f'the answer is "{answer}"', document.location)
        return None
    if (annotator := context.options.annotator) and not _has_annotator(record, annotator):
        context.report.add_skipped("document", "by another annotator", document.location)
        return None
    annotations = _Annotations(document, spans or [], tokens or [])
    for span in spans or ():
        if span.get("answer", "accept") == "accept":
            annotations.add_entity(span)
        else:
            context.report.add_skipped("entity", "not accepted", document.location)
    if links is not None:
        document.relations = list(map(annotations.parse_relation, links))
    document.raw = spans is None and links is None
    return document


def _has_annotator(record: Record, annotator: str) -> bool:
    """A session id is the name of the dataset, a hyphen, and the name of the annotator."""
    session = str(record.get("_annotator_id") or record.get("_session_id"))
    return session == annotator or session.endswith(f"-{annotator}")


def _get_span(item: Record) -> Span:
    return parse_span((item.get("start"), item.get("end")), "a span")


class _Annotations:
    def __init__(self, document: Document, spans: list[Record], tokens: list[Record]) -> None:
        self._document, self._tokens = document, tokens
        mentions = (
            (_get_span(item), item["text"]) for item in chain(spans, tokens) if "text" in item and "start" in item
        )
        self._convert = infer_span_converter(document.text, mentions)
        self._ids: dict[tuple[Span, str | None], str] = {}
        self._spans_by_last_token = {span.get("token_end"): span for span in spans}

    def add_entity(self, item: Record) -> str:
        span, type = _get_span(item), parse_optional_name(item.get("label"), "label")
        entity = Entity(f"T{len(self._document.entities) + 1}", *self._convert(span), type)
        validate_mention(entity, self._document.text, item.get("text"))
        self._document.entities.append(entity)
        self._ids.setdefault((span, None), entity.id)
        return self._ids.setdefault((span, type), entity.id)

    def parse_relation(self, link: Record) -> Relation:
        head, tail = self._find_argument(link, "head"), self._find_argument(link, "child")
        return Relation(head, tail, parse_optional_name(link.get("label"), "label"))

    def _find_argument(self, link: Record, role: str) -> str:
        """Return the id of the argument's entity. A token that is not in "spans" becomes one."""
        item = link.get(f"{role}_span") or self._spans_by_last_token.get(link[role])
        if item is None:
            if not 0 <= link[role] < len(self._tokens):
                raise BertreError(f'a relation refers to token {link[role]}, which is not in "tokens"; export it again')
            item = self._tokens[link[role]]
        span = _get_span(item)
        return self._ids.get((span, item.get("label"))) or self._ids.get((span, None)) or self.add_entity(item)


RECORD_FORMAT = RecordFormat("prodigy", _detect_record, _parse_record)
