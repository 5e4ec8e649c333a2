"""The entity recognition task of a model that finds its own entities."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from bertre.data.documents import Document, Entity
from bertre.data.fields import Span
from bertre.tasks.protocol import declares_given_pairs
from bertre.utils.errors import BertreError, InputError
from bertre.utils.validation import validate_fields

EntityMode = Literal["given", "predicted"]
Overlap = Literal["none", "nested", "crossing"]

DISCONTINUOUS = "discontinuous"
INSIDE_TOKEN = "inside_token"
TOO_LONG = "too_long"
SECOND_TYPE = "second_type"
UNKNOWN_TYPE = "unknown_type"
ENTITY_CAUSE_DESCRIPTIONS = {
    DISCONTINUOUS: "the entity is discontinuous",
    INSIDE_TOKEN: "the entity begins or ends inside a token",
    TOO_LONG: "the entity has too many tokens",
    SECOND_TYPE: "the span has several types, and a model predicts one",
    UNKNOWN_TYPE: "the model does not know the entity's type",
}

_OVERLAPS: tuple[Overlap, ...] = ("none", "nested", "crossing")
# An overlap that fewer gold entities have is more often a wrong prediction than a right one.
_MIN_OVERLAP_FRACTION = 0.01


@dataclass
class EntityTask:
    """The entities that a model predicts.

    Args:
        types: The entity types, in the order of the tagger's classes.
        overlap: Whether predicted entities are disjoint ("none"), may be "nested", or may also be "crossing".
    """

    types: list[str]
    overlap: Overlap = "none"

    def __post_init__(self) -> None:
        validate_fields(self)

    def allows_overlap(self, first: Span, second: Span) -> bool:
        return _OVERLAPS.index(get_overlap(first, second)) <= _OVERLAPS.index(self.overlap)


def get_overlap(first: Span, second: Span) -> Overlap:
    if first[1] <= second[0] or second[1] <= first[0]:
        return "none"
    return "nested" if (first[0] - second[0]) * (first[1] - second[1]) <= 0 else "crossing"


def has_entity_annotation(document: Document) -> bool:
    """Return True if `document` lists all its entities with their types. A marked sentence lists only one pair."""
    return not document.raw and not declares_given_pairs(document) and all(e.type for e in document.entities)


def validate_entity_annotation(documents: Iterable[Document]) -> None:
    """Raise an error unless predicted entities can be evaluated on each of `documents`."""
    for document in documents:
        if not has_entity_annotation(document):
            raise InputError(
                document.location,
                'evaluation with `entities="predicted"` needs documents that list all their entities with types; '
                'add them, or set `entities="given"`',
            )


def define_entity_task(documents: Sequence[Document], previous: EntityTask | None = None) -> EntityTask:
    """Infer the task from the training `documents`. The types of `previous` keep their order."""
    annotated = list(filter(has_entity_annotation, documents))
    entities = [entity for document in annotated for entity in document.entities]
    if not entities:
        raise BertreError(
            '`entities="predicted"` needs documents that list all their entities with types; '
            'marked sentences and other given pairs do not, so set `entities="given"`'
        )
    previous = previous or EntityTask([])
    counts = Counter(overlap for document in annotated for overlap in _list_overlaps(document.entities))
    common = [overlap for overlap, count in counts.items() if count >= _MIN_OVERLAP_FRACTION * len(entities)]
    new_types = sorted({entity.type for entity in entities if entity.type}.difference(previous.types))
    return EntityTask([*previous.types, *new_types], max([previous.overlap, *common], key=_OVERLAPS.index))


def merge_entity_tasks(tasks: Sequence[EntityTask]) -> EntityTask | None:
    """Return the task of an ensemble, which has every type and overlap of its members' `tasks`."""
    if not tasks:
        return None
    types = dict.fromkeys(type for task in tasks for type in task.types)
    return EntityTask(list(types), max((task.overlap for task in tasks), key=_OVERLAPS.index))


def _list_overlaps(entities: Iterable[Entity]) -> Iterator[Overlap]:
    """Yield the overlap of each distinct continuous span with the preceding span that ends last."""
    spans = sorted({(e.start, e.end) for e in entities if not e.fragments}, key=lambda span: (span[0], -span[1]))
    previous = 0, 0
    for span in spans:
        yield get_overlap(previous, span)
        previous = max(previous, span, key=lambda span: span[1])
