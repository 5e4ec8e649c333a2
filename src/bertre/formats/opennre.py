"""OpenNRE: one pair per record, as "h" and "t", with positions into "token" or "text"."""

import re
import unicodedata
from collections.abc import Sequence

from bertre.data.documents import Document
from bertre.data.fields import Span, parse_span
from bertre.data.limits import validate_text_length
from bertre.formats.base import ReadContext, Record, RecordFormat
from bertre.formats.tokens import TokenizedText
from bertre.utils.errors import BertreError

_UNSPACED_SCRIPT = re.compile("[\u3040-\u30ff\u3400-\u9fff]")
_IGNORED_IN_NAME = re.compile(r"-[lr][rsc]b-|[\W_]")


def _parse_record(record: Record, default_id: str, context: ReadContext) -> Document:
    extra = dict(record)
    arguments = extra.pop("h"), extra.pop("t")
    units = extra.pop("token") if "token" in extra else extra.pop("text")
    tokens = TokenizedText(units, _select_separator(units))
    spans = _resolve_spans(arguments, units)
    head, tail = (
        tokens.create_entity(id, start, end - 1, argument.get("type"))
        for id, argument, (start, end) in zip(("e1", "e2"), arguments, spans, strict=True)
    )
    head.concept, tail.concept = (str(argument["id"]) if argument.get("id") else None for argument in arguments)
    id, label = str(extra.pop("id", default_id)), extra.pop("relation", None)
    return Document.from_pair(id, tokens.text, head, tail, label, extra)


def _select_separator(units: Sequence[str]) -> str:
    if isinstance(units, str) or all(len(unit) == 1 for unit in units):
        return ""
    return "" if 2 * sum(bool(_UNSPACED_SCRIPT.match(unit)) for unit in units) > len(units) else " "


def _resolve_spans(arguments: Sequence[Record], units: Sequence[str]) -> list[Span]:
    """Return half-open spans. OpenNRE's own files differ in whether "pos" includes its end, so the names decide."""
    exclusive_spans = [parse_span(argument["pos"], '"pos"') for argument in arguments]
    inclusive_spans = [(start, end + 1) for start, end in exclusive_spans]
    names = [argument.get("name") for argument in arguments]
    for normalize in (_remove_whitespace, _remove_punctuation):
        for spans in (exclusive_spans, inclusive_spans):
            mentions = ("".join(units[start:end]) for start, end in spans)
            if all(not name or normalize(name) == normalize(text) for name, text in zip(names, mentions, strict=True)):
                return spans
    selected = [_select_separator(units).join(units[start:end]) for start, end in exclusive_spans]
    raise BertreError(f'the names are {names!r:.80}, but "pos" selects {selected!r:.80}; correct the positions')


def _remove_whitespace(name: str) -> str:
    validate_text_length(len(name))
    return "".join(name.split()).casefold()


def _remove_punctuation(name: str) -> str:
    """Tokenizers rewrite quotes and brackets, and knowledge bases join words with underscores."""
    return _IGNORED_IN_NAME.sub("", unicodedata.normalize("NFKD", name).casefold())


RECORD_FORMAT = RecordFormat("opennre", lambda record: "h" in record and "t" in record, _parse_record)
