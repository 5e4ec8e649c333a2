"""Concept ids for mentions that have none: from a synonym table, a defined abbreviation, or the normalized text."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

from bertre.data.concept_ids import TEXT_ID_PREFIX
from bertre.data.documents import Document, Entity
from bertre.tasks.pairs import get_text_order_key

_SEPARATORS = re.compile(r"\s+|(?<=\w)[-\u2010-\u2015](?=\w)")
_OPENING = re.compile(r"\s*[(\[]\s*")
_CLOSING = re.compile(r"\s*[)\],;]")
_MAX_ABBREVIATION_LENGTH = 10


def normalize_mention(text: str) -> str:
    """Return `text` without differences of case, Unicode form, whitespace and hyphens between words."""
    return _SEPARATORS.sub(" ", unicodedata.normalize("NFKC", text).casefold()).strip()


def link_entities(document: Document, concept_map: Mapping[str, str] | None = None) -> Document:
    """Return `document` with concept ids for its unlinked entities. The keys of `concept_map` are normalized.

    In a document that has some ids, a mention without one was left unlinked by its annotator or linker, so only
    `concept_map` applies to it.
    """
    has_ids = any(entity.concept_ids for entity in document.entities)
    if not document.entities or (has_ids and not concept_map):
        return document
    names = {entity.id: normalize_mention(entity.get_text(document.text)) for entity in document.entities}
    long_forms, concept_map = _find_abbreviations(document, names), concept_map or {}
    short_forms = {long_form: short_form for short_form, long_form in long_forms.items()}

    def get_concept(name: str) -> str | None:
        name = long_forms.get(name, name)
        concept = concept_map.get(name) or concept_map.get(short_forms.get(name, name))
        return concept or (None if has_ids else TEXT_ID_PREFIX + name)

    # A `text:` id, as in an earlier prediction, is only a name. If one mention is mapped, the whole concept is.
    new_ids = {
        entity.concept: concept
        for entity in reversed(document.entities)
        if (entity.concept or "").startswith(TEXT_ID_PREFIX) and (concept := get_concept(names[entity.id]))
    }

    def link_entity(entity: Entity) -> Entity:
        concept = new_ids.get(entity.concept) if entity.concept_ids else get_concept(names[entity.id])
        return replace(entity, concept=concept) if concept else entity

    relations = [
        replace(
            relation, head=new_ids.get(relation.head, relation.head), tail=new_ids.get(relation.tail, relation.tail)
        )
        for relation in document.concept_relations
    ]
    return replace(document, entities=list(map(link_entity, document.entities)), concept_relations=relations)


def _find_abbreviations(document: Document, names: Mapping[str, str]) -> dict[str, str]:
    """Return the long form of each short form, for adjacent mentions `long (short)` or `short (long)`."""
    long_forms: dict[str, str] = {}
    for first, second in pairwise(sorted(document.entities, key=get_text_order_key)):
        is_parenthesized = first.end < second.start and _OPENING.fullmatch(document.text, first.end, second.start)
        if is_parenthesized and _CLOSING.match(document.text, second.end):
            short_form, long_form = sorted((names[first.id], names[second.id]), key=len)
            if _is_abbreviation(short_form, long_form):
                long_forms.setdefault(short_form, long_form)
    return long_forms


def _is_abbreviation(short_form: str, long_form: str) -> bool:
    """Apply Schwartz and Hearst's test: the characters occur in order, and the first one starts a word."""
    characters = [character for character in short_form if character.isalnum()]
    if not 0 < len(characters) <= _MAX_ABBREVIATION_LENGTH:
        return False
    if (start := re.search(rf"(?<!\w){re.escape(characters[0])}", long_form)) is None:
        return False
    remaining = iter(long_form[start.start() :])
    return all(character in remaining for character in characters)
