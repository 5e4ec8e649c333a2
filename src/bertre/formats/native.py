"""Native documents, as described in docs/data.md, with entities as other libraries give them."""

import logging
import re
from typing import Any

from bertre.data.documents import Document, Entity
from bertre.formats.arrow import EXTRA_COLUMN, decode_struct
from bertre.formats.base import ReadContext, Record, RecordFormat, Row
from bertre.formats.marked import LABEL_KEYS
from bertre.utils.errors import BertreError

_MISPLACED_LABEL_KEYS = (*LABEL_KEYS, "relation_type", "type")
_TYPE_KEYS = ("entity_group", "label", "entity")
_TOKEN_TAG = re.compile(r"[BIESLU]-")


def _parse_record(record: Record, default_id: str, context: ReadContext) -> Document:
    document = Document.from_dict(_normalize_record(record), default_id)
    if isinstance(tokens := record.get("tokens") or record.get("token"), list):
        _validate_character_offsets(document, len(tokens))
    if not any(relation.label for relation in document.relations or ()):
        keys = {key for relation in document.relations or () for key in relation.extra}
        keys |= document.extra.keys() & LABEL_KEYS
        if names := [key for key in _MISPLACED_LABEL_KEYS if key in keys]:
            note = f'"{names[0]}" is not read as a label; each item of "relations" needs its own "label".'
            context.report.add_note(note, logging.INFO)
    return document


def _normalize_record(record: Record) -> Row:
    """Decode the columns of bertre's Arrow schema, and complete the entities of a tagger."""
    normalized = decode_struct(record) if EXTRA_COLUMN in record else dict(record)
    if isinstance(normalized.get("ents"), list | tuple) and "entities" not in normalized:  # spaCy's `Doc.to_json`.
        normalized["entities"] = normalized.pop("ents")
    if isinstance(entities := normalized.get("entities"), list | tuple):
        normalized["entities"] = [_normalize_entity(item, index) for index, item in enumerate(entities, 1)]
    for key in ("relations", "concept_relations"):
        if isinstance(items := normalized.get(key), list):
            normalized[key] = [
                decode_struct(item) if isinstance(item, dict) and EXTRA_COLUMN in item else item for item in items
            ]
    return normalized


def _normalize_entity(item: Any, number: int) -> object:
    if isinstance(item, dict):
        if EXTRA_COLUMN in item:
            return decode_struct(item)
        if "id" in item and "type" in item:
            return item
        entity = dict(item)
    elif hasattr(item, "start_char"):  # A spaCy `Span`.
        entity = {"start": item.start_char, "end": item.end_char, "type": item.label_, "concept": item.kb_id_}
    elif isinstance(item, list | tuple) and len(item) == 3:
        entity = dict(zip(("start", "end", "type"), item, strict=True))
    else:
        return item
    if "start_char" in entity:  # Beside these, "start" and "end" count tokens.
        entity |= {"start": entity.pop("start_char"), "end": entity.pop("end_char")}
    if "type" not in entity and (key := next((key for key in _TYPE_KEYS if isinstance(entity.get(key), str)), None)):
        if key == "entity" and _TOKEN_TAG.match(entity[key]):
            raise BertreError(
                f'"{entity[key]}" tags one token of an entity; call the token-classification pipeline with '
                'aggregation_strategy="first" or "simple"'
            )
        if key != "entity" or "word" in entity:
            entity["type"] = entity.pop(key)
    if hasattr(entity.get("score"), "item"):  # A NumPy float, which JSON cannot hold.
        entity["score"] = float(entity["score"])
    if entity.get("id") in (None, ""):
        entity["id"] = f"T{number}"
    return entity


def _validate_character_offsets(document: Document, token_count: int) -> None:
    """Refuse offsets that are all valid as token indices while one of them, as a character offset, splits a word."""
    if any(entity.end > token_count or "text" in entity.extra for entity in document.entities):
        return
    for entity in document.entities:
        if not _is_word_aligned(entity, document.text):
            raise BertreError(
                f"entity {entity.id} at {entity.start}-{entity.end} selects {entity.get_text(document.text)!r:.40},"
                ' so its offsets appear to be token indices; count characters, or confirm them with a "text" key'
            )


def _is_word_aligned(entity: Entity, text: str) -> bool:
    mention = entity.get_text(text)
    boundaries = (text[offset - 1 : offset + 1] for offset in (entity.start, entity.end) if 0 < offset < len(text))
    return mention == mention.strip() and not any(pair.isascii() and pair.isalnum() for pair in boundaries)


RECORD_FORMAT = RecordFormat("native", lambda record: "text" in record, _parse_record)
