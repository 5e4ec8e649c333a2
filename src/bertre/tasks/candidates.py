"""The candidate pairs of a document, with their gold labels."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator

from bertre.data.documents import Document, Entity
from bertre.data.sentences import Sentences
from bertre.tasks.concept_candidates import find_concept_candidates
from bertre.tasks.pairs import ARGUMENT_TYPES, CROSS_SENTENCE, SELF_RELATION, UnreachableRelation, get_text_order_key
from bertre.tasks.pairs import Candidates as Candidates
from bertre.tasks.pairs import Pair as Pair
from bertre.tasks.protocol import Protocol
from bertre.tasks.schema import Schema
from bertre.utils.errors import InputError

MAX_CANDIDATES_PER_SENTENCE = 50_000
MAX_CANDIDATES_PER_DOCUMENT = 500_000


def find_candidates(document: Document, schema: Schema, protocol: Protocol, *, generate: bool = False) -> Candidates:
    """Return the given pairs of `document`, or else every pair that `protocol` and `schema` allow.

    With `generate`, pairs are generated even where some are given, and the additional ones are not annotated.
    """
    if schema.level == "concept":
        return find_concept_candidates(document, schema, protocol, generate=generate)
    has_given_pairs = protocol.has_given_pairs(document)
    is_given = has_given_pairs and not generate
    sentences = Sentences(document, protocol.language)
    pairs: dict[tuple[str, str], Pair] = {}
    if not is_given:
        is_annotated = document.relations is not None and not has_given_pairs
        for head, tail in _generate_pairs(document, sentences, schema, protocol):
            pairs[head.id, tail.id] = Pair(head, tail, [], is_annotated)
    excluded_pairs: dict[tuple[str, str], Pair] = {}
    entities = document.get_entities_by_id()
    for relation in document.relations or ():
        pair, label = Pair(entities[relation.head], entities[relation.tail]), relation.label
        label = label and schema.label_to_group.get(label, label)
        if not is_given and not pair.in_text_order and (label in schema.symmetric or schema.argument_order == "text"):
            pair, label = Pair(pair.tail, pair.head), label and schema.reverse_label(label)
        key = pair.head.id, pair.tail.id
        pair = (pairs if is_given or key in pairs else excluded_pairs).setdefault(key, pair)
        if label is None:
            pair.is_annotated = bool(pair.gold)
        elif label not in pair.gold or not (relation.label in schema.label_to_group or label in schema.symmetric):
            # Two labels of one group, or a symmetric relation listed in both directions, count once.
            pair.gold.append(label)
            pair.is_annotated = True
            pair.gold_attributes += tuple(relation.flags)
    unreachable = [
        UnreachableRelation(pair, _get_exclusion_cause(pair, sentences, protocol))
        for pair in excluded_pairs.values()
        if pair.gold
    ]
    return Candidates(document, sentences, list(pairs.values()), unreachable, is_given)


def should_swap_arguments(pair: Pair, schema: Schema, protocol: Protocol) -> bool:
    """Return True if a model with this schema was trained on the reverse of `pair`. The gold label is not used."""
    if pair.in_text_order:
        return False
    if schema.argument_order == "text":
        return True
    head_type, tail_type = pair.head.type, pair.tail.type
    return (
        protocol.candidates == "all"
        and not schema.get_allowed_labels(head_type, tail_type, in_text_order=False)
        and not schema.get_allowed_labels(tail_type, head_type, in_text_order=True).isdisjoint(schema.symmetric)
    )


def _generate_pairs(
    document: Document, sentences: Sentences, schema: Schema, protocol: Protocol
) -> Iterator[tuple[Entity, Entity]]:
    entities = sorted(document.entities, key=get_text_order_key)
    sentence_indices = [sentences.find_index(entity.start) for entity in entities]
    # Types that the schema does not know are interchangeable, which bounds the number of type pairs.
    known_types = {None, *schema.entity_types}
    types = [entity.type if entity.type in known_types else "" for entity in entities]
    indices_by_type: dict[str | None, list[int]] = {}
    for index, type in enumerate(types):
        indices_by_type.setdefault(type, []).append(index)
    # The lookup by type keeps the time proportional to the number of candidates, not of entity pairs.
    compatible_types: dict[str | None, list[tuple[list[int], bool, bool]]] = {type: [] for type in indices_by_type}
    for first_type in indices_by_type:
        for second_type, indices in indices_by_type.items():
            forward = bool(schema.get_allowed_labels(first_type, second_type, in_text_order=True))
            backward = bool(schema.get_allowed_labels(second_type, first_type, in_text_order=False))
            if forward or backward:
                compatible_types[first_type].append((indices, forward, backward))

    pair_count = sentence_start_count = 0
    previous_sentence_index = last_index = -1
    for index, (first, sentence_index) in enumerate(zip(entities, sentence_indices, strict=True)):
        if sentence_index != previous_sentence_index:
            previous_sentence_index, sentence_start_count = sentence_index, pair_count
            last_index = bisect_right(sentence_indices, sentence_index + protocol.max_sentence_distance) - 1
        if index == last_index:
            continue
        matches = []
        for indices, forward, backward in compatible_types[types[index]]:
            for second_index in indices[bisect_right(indices, index) : bisect_right(indices, last_index)]:
                matches.append((second_index, forward, backward))
                pair_count += forward + backward
        if not matches:
            continue
        if pair_count - sentence_start_count > MAX_CANDIDATES_PER_SENTENCE:
            raise InputError(
                document.location,
                f"the sentence at offset {sentences.spans[sentence_index][0]} has more than "
                f'{MAX_CANDIDATES_PER_SENTENCE:,} candidate pairs, the limit; split it with the "sentences" key, '
                "or restrict the schema's argument types",
            )
        if pair_count > MAX_CANDIDATES_PER_DOCUMENT:
            raise InputError(
                document.location,
                f"the document has more than {MAX_CANDIDATES_PER_DOCUMENT:,} candidate pairs, the limit; split it, "
                "lower `max_sentence_distance`, or restrict the schema's argument types",
            )
        for second_index, forward, backward in sorted(matches):
            if forward:
                yield first, entities[second_index]
            if backward:
                yield entities[second_index], first


def _get_exclusion_cause(pair: Pair, sentences: Sentences, protocol: Protocol) -> str:
    if pair.head is pair.tail:
        return SELF_RELATION
    distance = abs(sentences.find_index(pair.head.start) - sentences.find_index(pair.tail.start))
    return CROSS_SENTENCE if distance > protocol.max_sentence_distance else ARGUMENT_TYPES
