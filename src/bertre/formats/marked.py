"""Sentences that mark one pair in their text: `<e1>…</e1>` and `<e2>…</e2>`, `<< … >>` and `[[ … ]]`, or `@GENE$`."""

import logging
import re
from functools import lru_cache
from itertools import accumulate
from typing import Any

from bertre.data.documents import Document, Entity
from bertre.data.fields import Span, is_missing
from bertre.formats.base import ReadContext, Record, RecordFormat
from bertre.utils.errors import BertreError, format_names

TEXT_KEYS = ("text", "sentence")
LABEL_KEYS = ("label", "relation")

_TAG = re.compile(r"(</?[eE][12]>)")
_PLACEHOLDER = re.compile(r"@([A-Z][A-Z0-9_-]{0,40})\$")
_TAGS = ("<e1>", "</e1>", "<e2>", "</e2>")
_MAX_REPORTED_TAG_COUNT = 9
_REMEDY = "mark one pair with <e1>…</e1> and <e2>…</e2>, or with << … >> and [[ … ]]"
_COLUMN_REMEDY = ", or name the columns of head and tail with `column_map`"


def has_markers(text: str) -> bool:
    return bool(_TAG.search(text)) or _has_brackets(text)


def has_pair(text: str) -> bool:
    """Return True if `text` has all four markers."""
    return all(tag in text.lower() for tag in _TAGS) or _has_brackets(text)


def parse_record(record: Record, default_id: str, context: ReadContext) -> Document:
    """Parse a record whose keys may be in any letter case. Unknown keys are kept in `extra`."""
    extra: dict[Any, Any] = dict(record)
    text_key, label_key, id_key = _find_keys(tuple(record))
    text, label, id = extra.pop(text_key, None), extra.pop(label_key, None), extra.pop(id_key, None)
    if not isinstance(text, str):
        raise BertreError(f'"text" must be a marked sentence, got {text!r:.40}')
    if label_key is None:
        report_missing_label(record, extra, context)
    return parse_sentence(text, default_id if is_missing(id) or id == "" else str(id).strip(), label, extra)


def report_missing_label(record: Record, unused_columns: Record, context: ReadContext) -> None:
    if unused_columns:
        note = f'Found no "label" or "relation" column among {format_names(record)}, so these pairs are unlabelled.'
        context.report.add_note(note, logging.INFO)


def parse_sentence(sentence: str, id: str, label: object = None, extra: dict[str, Any] | None = None) -> Document:
    if "@" in sentence and not has_markers(sentence) and _PLACEHOLDER.search(sentence):
        return Document.from_pair(id, sentence, *_parse_placeholders(sentence), label, extra or {})
    text, (head_start, head_end, tail_start, tail_end) = _remove_tags(sentence) or _remove_brackets(sentence)
    head, tail = _create_entity("e1", text, head_start, head_end), _create_entity("e2", text, tail_start, tail_end)
    return Document.from_pair(id, text, head, tail, label, extra or {})


def _detect_record(record: Record) -> bool:
    text_key, label_key, _ = _find_keys(tuple(record))
    text = text_key and record[text_key]
    return isinstance(text, str) and (label_key is not None or has_markers(text) or _has_placeholders(text))


@lru_cache(maxsize=64)
def _find_keys(keys: tuple[str, ...]) -> tuple[str | None, ...]:
    """Return which of `keys` hold the text, the label and the id."""
    keys_by_name = {str(key).strip().lower(): key for key in keys}
    names_by_field = (TEXT_KEYS, LABEL_KEYS, ("id",))
    return tuple(next((keys_by_name[name] for name in names if name in keys_by_name), None) for names in names_by_field)


def _has_brackets(text: str) -> bool:
    return "<<" in text and ">>" in text and "[[" in text and "]]" in text


def _has_placeholders(text: str) -> bool:
    return "@" in text and len(_PLACEHOLDER.findall(text)) == 2


def _parse_placeholders(sentence: str) -> tuple[Entity, Entity]:
    """Return the arguments in text order. In the BLUE benchmark, @CHEM-GENE$ stands for two that overlap."""
    matches = list(_PLACEHOLDER.finditer(sentence))
    types = matches[0][1].split("-") if len(matches) == 1 else [match[1] for match in matches]
    if len(types) != 2:
        raise BertreError(f"expected two placeholders such as @GENE$, found {len(matches)}; {_REMEDY}")
    return Entity("e1", *matches[0].span(), types[0]), Entity("e2", *matches[-1].span(), types[1])


def _remove_tags(sentence: str) -> tuple[str, list[int]] | None:
    """Return the text and the offsets in it of `_TAGS`, or None if `sentence` has no tag."""
    parts = _TAG.split(sentence, _MAX_REPORTED_TAG_COUNT)
    if len(parts) == 1:
        return None
    segments, tags = parts[::2], parts[1::2]
    offsets = dict(zip(map(str.lower, tags), accumulate(map(len, segments)), strict=False))
    if len(tags) != 4 or len(offsets) != 4:
        raise BertreError(f"found the tags {' '.join(tags)}; {_REMEDY}")
    return "".join(segments), [offsets[tag] for tag in _TAGS]


def _remove_brackets(sentence: str) -> tuple[str, list[int]]:
    """Return the text and the offsets in it of <<, >>, [[ and ]]."""
    markers = _find_brackets(sentence, "<<", ">>") + _find_brackets(sentence, "[[", "]]")
    text, position, offsets = "", 0, {}
    for start, end in sorted(markers):
        text += sentence[position:start]
        offsets[start, end], position = len(text), end
    return text + sentence[position:], [offsets[marker] for marker in markers]


def _find_brackets(sentence: str, opening: str, closing: str) -> list[Span]:
    """Return the innermost pair of brackets: `>>` and `[[` also occur as text, in rankings and chemical names."""
    for left, right in ((f"{opening} ", f" {closing}"), (opening, closing)):
        if (first_start := sentence.find(left)) < 0 or (end := sentence.find(right, first_start + len(left))) < 0:
            continue
        start = sentence.rfind(left, first_start, end)
        if (next_start := sentence.find(left, end)) >= 0 and sentence.find(right, next_start) >= 0:
            raise BertreError(f"{opening} … {closing} occurs twice, so the pair is ambiguous; use <e1> and <e2> tags")
        return [(start, start + len(left)), (end, end + len(right))]
    raise BertreError(f"found no {opening} … {closing} and no <e1> tag in {sentence!r:.60}; {_REMEDY}{_COLUMN_REMEDY}")


def _create_entity(id: str, text: str, start: int, end: int) -> Entity:
    mention = text[start:end]
    if not (stripped := mention.strip()):
        raise BertreError(f"the markers of {id} enclose no text; {_REMEDY}")
    start += mention.index(stripped)
    return Entity(id, start, start + len(stripped))


RECORD_FORMAT = RecordFormat("marked", _detect_record, parse_record)
