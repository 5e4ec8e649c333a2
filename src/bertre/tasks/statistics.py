"""The statistics of training documents from which a task is inferred."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from bertre.data.documents import Document
from bertre.tasks.concepts import find_concepts, list_concept_relations
from bertre.tasks.linking import link_entities
from bertre.tasks.protocol import CandidateMode, declares_given_pairs
from bertre.tasks.schema import Level

# If the head precedes the tail in at least this many given pairs and in all of them, markers encode position.
_MIN_PAIRS_FOR_TEXT_ORDER = 100
# With fewer second labels, a softmax gains more from its mutual exclusion than it loses in recall.
_MIN_MULTI_LABEL_FRACTION = 0.05


@dataclass
class LabelStatistics:
    """The argument types of each label, and the number of pairs that have each set of labels."""

    label_to_group: Mapping[str, str]
    type_pairs: dict[str, set[tuple[str | None, str | None]]] = field(default_factory=lambda: defaultdict(set))
    label_set_counts: dict[frozenset[str], int] = field(default_factory=lambda: defaultdict(int))

    def add_document(self, relations: Iterable[tuple[str, str, str | None]], types: Mapping[str, str | None]) -> None:
        """Add (head id, tail id, label) triples. An id that is not in `types` gives no argument types."""
        labels_by_pair = defaultdict(set)
        for head, tail, label in relations:
            if label is not None:
                label = self.label_to_group.get(label, label)
                labels_by_pair[head, tail].add(label)
                self.type_pairs[label].update([(types[head], types[tail])] if head in types and tail in types else ())
        for labels in labels_by_pair.values():
            self.label_set_counts[frozenset(labels)] += 1

    def are_second_labels_common(self, negative_label: str | None) -> bool:
        sizes = [(len(labels - {negative_label}), count) for labels, count in self.label_set_counts.items()]
        related_count, multi_label_count = (sum(count for size, count in sizes if size > limit) for limit in (0, 1))
        return multi_label_count > max(1, _MIN_MULTI_LABEL_FRACTION * related_count)


class TaskStatistics:
    """Reads `documents` once.

    Attributes:
        level: The given `level` or, by default, "concept" if the only labelled relations are between concepts.
        labels: The statistics of the relations at that level.
    """

    def __init__(self, documents: Iterable[Document], groups: Mapping[str, list[str]], level: Level | None) -> None:
        label_to_group = {member: group for group, members in groups.items() for member in members}
        mention_labels, concept_labels = LabelStatistics(label_to_group), LabelStatistics(label_to_group)
        self.entity_types: set[str] = set()
        self.symmetric_labels: set[str] = set()
        self.attributes: set[str] = set()
        self._relation_count = self._reversed_count = 0
        self._has_given_pairs = self._has_exhaustive_annotation = self._has_unlabelled_text = False
        for document in documents:
            self._add_document(document)
            triples = ((relation.head, relation.tail, relation.label) for relation in document.relations or ())
            mention_labels.add_document(triples, {entity.id: entity.type for entity in document.entities})
            if level == "concept" or document.concept_relations:
                document = link_entities(document)
                types = {id: concept.type for id, concept in find_concepts(document).items()}
                concept_labels.add_document(list_concept_relations(document), types)
        has_only_concepts = concept_labels.type_pairs and not mention_labels.type_pairs
        self.level: Level = level or ("concept" if has_only_concepts else "mention")
        self.labels = concept_labels if self.level == "concept" else mention_labels

    def get_default_candidates(self) -> CandidateMode:
        is_extraction = self._has_exhaustive_annotation or (self._has_unlabelled_text and not self._has_given_pairs)
        return "all" if is_extraction or self.level == "concept" else "annotated"

    def is_in_text_order(self) -> bool:
        return self._relation_count >= _MIN_PAIRS_FOR_TEXT_ORDER and not self._reversed_count

    def _add_document(self, document: Document) -> None:
        entities = document.get_entities_by_id()
        self.entity_types.update(entity.type for entity in document.entities if entity.type)
        self.symmetric_labels.update(document.symmetric_labels)
        if declares_given_pairs(document):
            self._has_given_pairs = True
        elif document.relations is None:
            self._has_unlabelled_text = True
        else:
            self._has_exhaustive_annotation = True
        for relation in document.relations or ():
            if relation.label is not None:
                self._relation_count += 1
                self._reversed_count += entities[relation.tail].start < entities[relation.head].start
                self.attributes.update(relation.flags)
