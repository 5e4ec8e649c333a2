"""BioC documents, as JSON objects. `bioc_xml` converts XML to the same structure."""

import re
from bisect import bisect_left, bisect_right
from functools import cache
from itertools import accumulate

from bertre.data.attributes import infer_flags
from bertre.data.concept_ids import MISSING_CONCEPT_IDS
from bertre.data.documents import ConceptRelation, Document, Entity, Relation, validate_arguments, validate_mention
from bertre.data.fields import Span, parse_optional_name
from bertre.data.limits import validate_text_length
from bertre.formats.alignment import offsets_match_transliteration
from bertre.formats.base import ReadContext, Record, RecordFormat
from bertre.formats.roles import is_reversed
from bertre.utils.errors import BertreError, format_names

_CONTAINER_KEYS = ("documents", "PubTator3")
_CONCEPT_INFONS = ("identifier", "Identifier", "MESH", "concept_id", "NCBI Gene", "id")
# A file converted from brat has the label in "relation type", and the constant "Relation" in "type".
_LABEL_INFONS = ("relation type", "relation_type", "type", "relation", "label", "predicate")
_DEFAULT_LABEL = "related"
_DECIMAL = re.compile(r"\d{1,9}(\.\d+)?")
_ARGUMENT_INFONS = (("entity1", "entity2"), ("Chemical", "Disease"), ("Gene1", "Gene2"), ("role1", "role2"))


def find_container_keys(json_start: str) -> list[str]:
    """Return the keys under which a JSON file that starts with `json_start` lists BioC documents."""
    prefix, separator, _ = json_start.partition('"passages"')
    return [key for key in _CONTAINER_KEYS if separator and f'"{key}"' in prefix]


def parse_record(record: Record, default_id: str, context: ReadContext) -> Document:
    parts = _list_parts(record)
    text, part_starts = build_text(parts)
    document = Document(str(record.get("id") or default_id).strip(), text, sentences=_get_sentence_spans(record))
    annotations = _collect_items(record, "annotations")
    located_annotations = [annotation for annotation in annotations if annotation.get("locations")]
    if skipped_count := len(annotations) - len(located_annotations):
        context.report.add_skipped("entity", "no location", document.location, skipped_count)
    document.entities = _parse_entities(located_annotations, text, part_starts)
    # BioC cannot mark a document as having no relations, so the rest of its collection decides.
    is_mention_level = context.infer_convention(record, "refid", _has_mention_level_relations)
    if relations := _collect_items(record, "relations"):
        _add_relations(document, relations, annotations, bool(is_mention_level), context)
    if is_mention_level and document.relations is None:
        document.relations = []
    document.concept_level = bool(document.concept_relations) or is_mention_level is False
    document.raw = not annotations and not is_mention_level and not any("annotations" in part for part in parts)
    return document


def _list_parts(record: Record) -> list[Record]:
    """Return the passages and their sentences."""
    return [part for passage in record.get("passages") or () for part in (passage, *(passage.get("sentences") or ()))]


def _collect_items(record: Record, key: str) -> list[Record]:
    return [item for part in (record, *_list_parts(record)) for item in part.get(key) or ()]


def build_text(parts: list[Record]) -> tuple[str, list[int]]:
    """Return the text, with each part at its offset and line breaks in the gaps, and those offsets."""
    text, part_starts = "", [0]
    for part in parts:
        offset, part_text = int(part.get("offset") or 0), part.get("text")
        if not part_text or (offset < len(text) and text.startswith(part_text, offset)):
            continue
        validate_text_length(offset + len(part_text))
        if offset < len(text):
            raise BertreError(f"the passage at offset {offset} overlaps the previous one; count offsets in characters")
        text += "\n" * (offset - len(text)) + part_text
        part_starts.append(offset)
    return text, part_starts


def _get_sentence_spans(record: Record) -> list[Span] | None:
    passages = record.get("passages") or ()
    if not all(passage.get("sentences") for passage in passages):
        return None
    sentences = (sentence for passage in passages for sentence in passage["sentences"])
    return [(int(item["offset"]), int(item["offset"]) + len(item.get("text") or "")) for item in sentences]


def _parse_entities(annotations: list[Record], text: str, part_starts: list[int]) -> list[Entity]:
    entities = [_parse_entity(annotation) for annotation in annotations]
    mentions = [annotation.get("text") for annotation in annotations]
    if not text.isascii():
        entities = _resolve_offset_units(entities, mentions, text, part_starts)
    ids: set[str] = set()
    for entity, mention in zip(entities, mentions, strict=True):
        validate_mention(entity, text, mention, offsets_match_transliteration)
        if not entity.id or entity.id in ids:
            entity.id += f"#{len(ids) + 1}"
        ids.add(entity.id)
    return entities


def _parse_entity(annotation: Record) -> Entity:
    infons = annotation.get("infons") or {}
    spans = [(int(item["offset"]), int(item["offset"]) + int(item["length"])) for item in annotation["locations"]]
    concept = _find_concept(infons)
    return Entity.from_spans(
        str(annotation.get("id", "")), spans, parse_optional_name(infons.get("type"), "type"), concept
    )


def _find_concept(infons: Record) -> str | None:
    for key in _CONCEPT_INFONS:
        if (concept := infons.get(key)) is not None and concept not in MISSING_CONCEPT_IDS:
            return str(concept)
    return None


def _resolve_offset_units(
    entities: list[Entity], mentions: list[str | None], text: str, part_starts: list[int]
) -> list[Entity]:
    """Return entities with offsets in characters. The specification counts bytes, and most producers characters."""
    if all(not mention or entity.get_text(text) == mention for entity, mention in zip(entities, mentions, strict=True)):
        return entities

    @cache
    def get_byte_offsets(part_index: int) -> list[int]:
        start = part_starts[part_index]
        end = part_starts[part_index + 1] if part_index + 1 < len(part_starts) else len(text)
        return list(
            accumulate((len(character.encode(errors="replace")) for character in text[start:end]), initial=start)
        )

    def convert_span(span: Span) -> Span:
        part_index = max(bisect_right(part_starts, span[0]) - 1, 0)
        start, end = (part_starts[part_index] + bisect_left(get_byte_offsets(part_index), offset) for offset in span)
        return start, end

    def count_matches(candidates: list[Entity]) -> int:
        return sum(entity.get_text(text) == mention for entity, mention in zip(candidates, mentions, strict=True))

    converted = [
        Entity.from_spans(item.id, [convert_span(span) for span in item.spans], item.type, item.concept)
        for item in entities
    ]
    preferred, fallback = sorted((entities, converted), key=count_matches, reverse=True)
    return [
        second if first.get_text(text) != mention == second.get_text(text) else first
        for first, second, mention in zip(preferred, fallback, mentions, strict=True)
    ]


def _find_argument_infons(relation: Record) -> tuple[str, str] | None:
    infons = relation.get("infons") or {}
    for names in _ARGUMENT_INFONS:
        if names[0] in infons and names[1] in infons:
            return names
    return None


def _get_node_references(relation: Record) -> list[str]:
    return [str(node["refid"]) for node in relation.get("nodes") or ()]


def _has_mention_level_relations(record: Record) -> bool | None:
    """Return None if no relation of `record` links two annotations, or two concepts in its infons."""
    relations = _collect_items(record, "relations")
    node_relations = [relation for relation in relations if not _find_argument_infons(relation)]
    if node_relations:
        ids = {str(annotation.get("id")) for annotation in _collect_items(record, "annotations")}
        if any(len(pair) == 2 and ids.issuperset(pair) for pair in map(_get_node_references, node_relations)):
            return True
    return False if len(node_relations) < len(relations) else None


def _pop_label(infons: dict[str, object], context: ReadContext) -> str:
    keys = {key.lower(): key for key, value in infons.items() if value not in (None, "")}
    for name in _LABEL_INFONS:
        if name in keys:
            return str(infons.pop(keys[name]))
    if keys:
        context.report.add_note(
            f'BioC relations with only the infons {format_names(keys.values())} have the label "{_DEFAULT_LABEL}". '
            'If one of those infons is the label, rename it to "type".'
        )
    return _DEFAULT_LABEL


def _get_node_arguments(relation: Record, label: str, context: ReadContext) -> list[str]:
    """Return the references of the nodes, with the head first if there are two."""
    references = _get_node_references(relation)
    if len(references) != 2:
        return references
    first_role, second_role = (str(node.get("role") or "") for node in relation["nodes"])
    return references[::-1] if is_reversed(label, first_role, second_role, context) else references


def _add_relations(
    document: Document, relations: list[Record], annotations: list[Record], is_mention_level: bool, context: ReadContext
) -> None:
    entity_ids, concepts = {item.id for item in document.entities}, {item.concept for item in document.entities}
    all_ids = {str(item["id"]) for item in (*annotations, *relations) if "id" in item}
    for relation in relations:
        infons, names = dict(relation.get("infons") or {}), _find_argument_infons(relation)
        arguments = [infons.pop(name) for name in names or ()]
        label = _pop_label(infons, context)
        arguments = arguments or _get_node_arguments(relation, label, context)
        if len(arguments) != 2:
            context.report.add_skipped("relation", "does not have two arguments", document.location)
            continue
        head, tail = arguments
        flags = dict.fromkeys(infer_flags(infons), True)
        if not names and entity_ids.issuperset(arguments):
            document.relations = document.relations or []
            document.relations.append(Relation(head, tail, label, attributes=infons | flags))
        elif names or concepts.issuperset(arguments) or (not is_mention_level and all_ids.isdisjoint(arguments)):
            fields = {"head": head, "tail": tail, "label": label}
            if isinstance(score := infons.get("score"), str) and _DECIMAL.fullmatch(score):
                fields["score"] = float(score)
            concept_relation = ConceptRelation.from_dict(infons | fields)
            concept_relation.attributes |= flags
            document.concept_relations.append(concept_relation)
        else:
            validate_arguments(Relation(head, tail), all_ids)
            context.report.add_skipped("relation", "an argument is a relation or has no location", document.location)


RECORD_FORMAT = RecordFormat("bioc", lambda record: "passages" in record, parse_record)
