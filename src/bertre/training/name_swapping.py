"""Augmentation for distillation: copies of documents with other entity names, for the teacher to label."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from random import Random

from bertre.data.documents import Document, Entity
from bertre.data.fields import Span
from bertre.data.sentences import Sentences

NamesByType = Mapping[str | None, Sequence[str]]


def collect_names(documents: Iterable[Document]) -> NamesByType:
    """Return the distinct mentions of each entity type."""
    names = defaultdict(set)
    for document in documents:
        for entity in _select_swappable(document.entities):
            names[entity.type].add(entity.get_text(document.text))
    return {type: sorted(items) for type, items in names.items()}


def swap_names(document: Document, names: NamesByType, generator: Random) -> Document:
    """Replace each mention with a random one of its type. Mentions with equal text get the same replacement."""
    replacements: dict[tuple[str | None, str], str] = {}
    parts: list[str] = []
    ends, shifts = [0], [0]
    for entity in _select_swappable(document.entities):
        mention = entity.get_text(document.text)
        name = replacements.setdefault((entity.type, mention), generator.choice(names.get(entity.type) or [mention]))
        parts += [document.text[ends[-1] : entity.start], name]
        ends.append(entity.end)
        shifts.append(shifts[-1] + len(name) - len(mention))

    def shift_span(span: Span) -> Span:
        start, end = (offset + shifts[bisect_right(ends, offset) - 1] for offset in span)
        return start, end

    def shift_entity(entity: Entity) -> Entity:
        fragments = entity.fragments and list(map(shift_span, entity.fragments))
        return Entity(entity.id, *shift_span((entity.start, entity.end)), entity.type, fragments, entity.concept)

    return replace(
        document,
        text="".join(parts) + document.text[ends[-1] :],
        entities=list(map(shift_entity, document.entities)),
        # `Sentences` leaves no boundary inside a mention.
        sentences=document.sentences and list(map(shift_span, Sentences(document).spans)),
    )


def _select_swappable(entities: Iterable[Entity]) -> Iterator[Entity]:
    """Yield the continuous entities that overlap no other, in text order."""
    ordered = sorted(entities, key=lambda entity: entity.start)
    previous_end = 0
    for index, entity in enumerate(ordered, 1):
        precedes_next = index == len(ordered) or entity.end <= ordered[index].start
        if previous_end <= entity.start and precedes_next and not entity.fragments:
            yield entity
        previous_end = max(previous_end, entity.end)
