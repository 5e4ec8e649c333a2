"""The concepts of a document, and the gold relations between them."""

from collections import Counter
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from bertre.data.concept_ids import parse_concept_ids
from bertre.data.documents import Document, Entity
from bertre.tasks.pairs import get_text_order_key


class Concept(NamedTuple):
    """`mentions` are in text order, `type` is their most common one, and `rank` orders concepts by first mention."""

    id: str
    type: str | None
    mentions: list[Entity]
    rank: int


def find_concepts(document: Document) -> dict[str, Concept]:
    """Return the concepts by id. A composite mention belongs to several."""
    groups = [(id, sorted(items, key=get_text_order_key)) for id, items in document.get_mentions_by_concept().items()]
    concepts = {}
    for rank, (id, mentions) in enumerate(sorted(groups, key=lambda group: get_text_order_key(group[1][0]))):
        type_counts = Counter(mention.type for mention in mentions if mention.type)
        concepts[id] = Concept(id, max(type_counts, key=type_counts.__getitem__, default=None), mentions, rank)
    return concepts


def list_concept_relations(document: Document) -> Iterator[tuple[str, str, str | None]]:
    """Yield (head id, tail id, label) for each concept relation or, if there are none, each mention-level one.

    A negated relation does not hold, so it has no label, like a pair to classify.
    """
    if document.concept_relations:
        for relation in document.concept_relations:
            heads, tails = (parse_concept_ids(id) or (id,) for id in (relation.head, relation.tail))
            yield from product(heads, tails, [None if relation.is_negated else relation.label])
        return
    entities = document.get_entities_by_id()
    for item in document.relations or ():
        # An unlinked argument keeps its entity id, so that the relation is counted as unreachable.
        heads, tails = (entities[id].concept_ids or (id,) for id in (item.head, item.tail))
        yield from product(heads, tails, [None if item.is_negated else item.label])
