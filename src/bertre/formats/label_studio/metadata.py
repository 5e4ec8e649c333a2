"""The parts of a document that Label Studio's editor would discard, kept in the data of its task."""

import re

from bertre.data.documents import Document, Entity, Relation
from bertre.data.fields import parse_list, parse_span
from bertre.formats.base import Record, Row

METADATA_KEY = "bertre"
UNTYPED_LABEL = "(untyped)"

_UNSAFE_ID_CHARACTER = re.compile(r"[^A-Za-z0-9_-]")
_ENTITY_KEYS = frozenset({"id", "type", "start", "end"})
_RELATION_KEYS = frozenset({"head", "tail", "label"})
_PREDICTION_KEYS = frozenset({"score", "probabilities"})


def build_metadata(document: Document) -> Row:
    """Return the native keys of `document` that no result holds, with only those items that have further keys."""
    record = document.to_dict()
    metadata: Row = {key: record[key] for key in ("sentences", "candidates") if key in record}
    for key, result_keys in (("entities", _ENTITY_KEYS), ("relations", _RELATION_KEYS)):
        if items := [item for item in record.get(key) or () if item.keys() - result_keys - _PREDICTION_KEYS]:
            metadata[key] = [
                {name: value for name, value in item.items() if name not in _PREDICTION_KEYS} for item in items
            ]
    return metadata


def get_region_id(entity_id: str) -> str:
    """The editor cuts an id at "#", and does not highlight a region whose id is not valid in a CSS class."""
    return _UNSAFE_ID_CHARACTER.sub(lambda match: f"_{ord(match[0]):x}_", entity_id)


def restore_metadata(document: Document, metadata: Record) -> None:
    """Restore the further keys of each entity whose span, and of each relation whose label, is unchanged."""
    if (sentences := metadata.get("sentences")) is not None:
        document.sentences = [parse_span(span, "a sentence") for span in sentences]
    document.given_pairs = metadata.get("candidates") == "annotated"
    originals = map(Entity.from_dict, parse_list(metadata.get("entities"), "entities", dict) or ())
    entities = {(get_region_id(item.id), item.start, item.end): item for item in originals}
    for entity in document.entities:
        if original := entities.get((entity.id, entity.start, entity.end)):
            entity.fragments, entity.concept = original.fragments, original.concept
            entity.extra = original.extra | entity.extra
    links = map(Relation.from_dict, parse_list(metadata.get("relations"), "relations", dict) or ())
    relations = {(get_region_id(item.head), get_region_id(item.tail), item.label): item for item in links}
    for relation in document.relations or ():
        if link := relations.get((relation.head, relation.tail, relation.label)):
            relation.attributes, relation.extra = link.attributes, link.extra
