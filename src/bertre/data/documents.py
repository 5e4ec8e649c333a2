"""The document model that every format is read into and every prediction is written to."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import msgspec

from bertre.data.attributes import infer_column_flags
from bertre.data.concept_ids import parse_concept_ids
from bertre.data.fields import Span, parse_list, parse_name, parse_optional_name, parse_span
from bertre.data.limits import MAX_NESTING_DEPTH, NESTING_ERROR, validate_nesting_depth, validate_text_length
from bertre.data.relations import ConceptRelation as ConceptRelation
from bertre.data.relations import Relation as Relation
from bertre.data.relations import drop_none_values
from bertre.utils.errors import BertreError, format_names

_FRAGMENT_SEPARATOR = re.compile(r"\s+|\.\.\.|…")
_ENCODER = msgspec.json.Encoder(enc_hook=str)


@dataclass(slots=True)
class Entity:
    """An entity mention at `text[start:end]`.

    Args:
        id: An identifier that is unique within the document.
        start: The offset of the first character, in code points.
        end: The offset after the last character.
        type: The entity type. An untyped entity satisfies every type constraint.
        fragments: The `(start, end)` spans of a discontinuous mention.
        concept: A database identifier.
        extra: Other keys of the record, which are copied to the output.
        score: The probability of the span and its type, if a bertre model has just predicted the entity.

    Example:
        >>> from bertre import Entity
        >>> Entity("T1", 0, 7, "CHEMICAL").get_text("Aspirin inhibits COX-1.")
        'Aspirin'
    """

    id: str
    start: int
    end: int
    type: str | None = None
    fragments: list[Span] | None = None
    concept: str | None = None
    extra: dict[str, Any] = field(default_factory=dict)
    score: float | None = None

    @classmethod
    def from_spans(cls, id: str, spans: list[Span], type: str | None = None, concept: str | None = None) -> Entity:
        """Create an entity that may be discontinuous.

        Args:
            id: The identifier.
            spans: One or more `(start, end)` spans, in any order.
            type: The entity type.
            concept: A database identifier.

        Returns:
            An entity whose `start` and `end` cover all of `spans`.
        """
        if len(spans) == 1:
            return cls(id, *spans[0], type, None, concept)
        return cls(id, min(start for start, _ in spans), max(end for _, end in spans), type, spans, concept)

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> Entity:
        """Parse an entity of a native document.

        Args:
            record: A mapping with "id", and with "start" and "end" or "fragments".

        Returns:
            The entity, with unknown keys in `extra`.
        """
        extra = dict(record)
        id, start, end = extra.pop("id", None), extra.pop("start", None), extra.pop("end", None)
        if start.__class__ is end.__class__ is int and isinstance(id, str) and "fragments" not in extra:
            type, concept = extra.pop("type", None), extra.pop("concept", None)
            type = (type.strip() or None) if isinstance(type, str) else parse_optional_name(type, "type")
            concept = None if concept is None else parse_optional_name(concept, "concept")
            return cls(id.strip(), start, end, type, None, concept, extra)  # The common case, with fewer calls.
        fragments = [parse_span(span, f"entity {id}") for span in extra.pop("fragments", None) or ()]
        if id is None or (start is None and not fragments):
            raise BertreError(f'an entity must have "id", "start" and "end", got the keys {format_names(record)}')
        if fragments:
            extent = cls.from_spans(id, fragments)
            if start not in (None, extent.start) or end not in (None, extent.end):
                raise BertreError(
                    f"entity {id} spans {start}-{end}, but its fragments span {extent.start}-{extent.end}; "
                    "correct its offsets"
                )
            start, end = extent.start, extent.end
        start, end = parse_span((start, end), f"entity {id}")
        type = parse_optional_name(extra.pop("type", None), "type")
        concept = parse_optional_name(extra.pop("concept", None), "concept")
        return cls(parse_name(id, "id"), start, end, type, fragments or None, concept, extra)

    @property
    def spans(self) -> list[Span]:
        """The fragments in text order, or the single span of a continuous mention."""
        return sorted(self.fragments) if self.fragments else [(self.start, self.end)]

    @property
    def concept_ids(self) -> tuple[str, ...]:
        """The ids in `concept`: none if it is missing, and several for a composite mention such as "MMP-2 and -9"."""
        return parse_concept_ids(self.concept)

    def get_text(self, text: str) -> str:
        """Extract the mention.

        Args:
            text: The text of the entity's document.

        Returns:
            The mention, with a space between fragments.
        """
        if not self.fragments:
            return text[self.start : self.end]
        return " ".join(text[start:end] for start, end in self.spans)

    def to_dict(self) -> dict[str, Any]:
        """Serialize the entity.

        Returns:
            The entity as in a native document.
        """
        record: dict[str, Any] = {"id": self.id, "type": self.type, "start": self.start, "end": self.end}
        if self.type is None:
            del record["type"]
        if self.fragments:
            record["fragments"] = [list(span) for span in self.fragments]
        if self.concept is not None:
            record["concept"] = self.concept
        if self.score is not None:
            record["score"] = self.score
        return record | self.extra if self.extra else record


@dataclass(slots=True)
class Document:
    """A text with its entities and relations. Offsets are half-open, in code points.

    Args:
        id: The identifier shown in outputs and messages.
        text: The text that all offsets refer to.
        entities: The entity mentions, which may nest, cross or coincide.
        relations: None if the document is unlabelled, and `[]` if it is labelled and has no relation.
        sentences: `(start, end)` spans that replace the sentence splitter's.
        given_pairs: Whether only the pairs in `relations` are annotated, as in a marked sentence.
        raw: Whether the text has no entity annotation, as opposed to no entities.
        extra: Other keys of the record, which are copied to the output.
        source_location: The file and line that the document was read from.
        concept_relations: The relations between concepts, as opposed to mentions.
        concept_level: Whether an empty `concept_relations` means that there are none, as opposed to unlabelled.

    Example:
        >>> from bertre import Document, Entity, Relation
        >>> entities = [Entity("T1", 0, 7, "CHEMICAL"), Entity("T2", 17, 22, "GENE")]
        >>> document = Document("d1", "Aspirin inhibits COX-1.", entities, [Relation("T1", "T2", "INHIBITS")])
        >>> document.to_dict()["relations"]
        [{'head': 'T1', 'tail': 'T2', 'label': 'INHIBITS'}]
    """

    id: str
    text: str
    entities: list[Entity] = field(default_factory=list)
    relations: list[Relation] | None = None
    sentences: list[Span] | None = None
    given_pairs: bool = False
    raw: bool = False
    extra: dict[str, Any] = field(default_factory=dict)
    source_location: str = field(default="", compare=False)
    concept_relations: list[ConceptRelation] = field(default_factory=list)
    concept_level: bool = False

    def __post_init__(self) -> None:
        self.concept_level = self.concept_level or bool(self.concept_relations)

    @classmethod
    def from_dict(cls, record: Mapping[str, Any], default_id: str = "1") -> Document:
        """Parse a native document.

        Args:
            record: A mapping with "text", as described in docs/data.md.
            default_id: The id to use if `record` has none.

        Returns:
            The document, with unknown keys in `extra`.
        """
        extra = dict(record)
        id, text = parse_optional_name(extra.pop("id", None), "id") or default_id, extra.pop("text")
        if not isinstance(text, str):
            raise BertreError(f'"text" must be a string, got {text!r:.40}')
        entity_records = parse_list(extra.pop("entities", None), "entities", dict)
        relation_records = parse_list(extra.pop("relations", None), "relations", dict)
        concept_records = parse_list(extra.pop("concept_relations", None), "concept_relations", dict)
        if not isinstance(sentences := extra.pop("sentences", None), list | tuple | None):
            raise BertreError(f'"sentences" must be a list of [start, end], got {sentences!r:.40}; rename the key')
        if given_pairs := extra.get("candidates") == "annotated":
            del extra["candidates"]
        entities = [Entity.from_dict(item) for item in entity_records or ()]
        for entity in entities:
            if isinstance(mention := entity.extra.get("text", entity.extra.get("mention")), str):
                validate_mention(entity, text, mention)
        return cls(
            id,
            text,
            entities,
            None if relation_records is None else [Relation.from_dict(item) for item in relation_records],
            None if sentences is None else [parse_span(span, "a sentence") for span in sentences],
            given_pairs,
            entity_records is None,
            extra,
            concept_relations=[ConceptRelation.from_dict(item) for item in concept_records or ()],
            concept_level=concept_records is not None,
        )

    @classmethod
    def from_pair(
        cls, id: str, text: str, head: Entity, tail: Entity, label: object, extra: dict[str, Any]
    ) -> Document:
        """Create a document of one sentence with one given pair.

        Args:
            id: The identifier.
            text: The sentence.
            head: The first argument.
            tail: The second argument.
            label: The label, or None for a pair to classify.
            extra: Other keys to copy to the output. "negated" and "speculated" also apply to the relation.

        Returns:
            A document with `given_pairs` set.
        """
        relation = Relation(head.id, tail.id, parse_optional_name(label, "label"))
        if extra:
            relation.attributes = dict.fromkeys(infer_column_flags(extra), True)
        return cls(id, text, [head, tail], [relation], [(0, len(text))], given_pairs=True, extra=extra)

    def to_dict(self) -> dict[str, Any]:
        """Serialize the document.

        Returns:
            The native document, which is one line of JSON Lines.
        """
        concept_records = [relation.to_dict() for relation in self.concept_relations]
        fields = {
            "id": self.id,
            "text": self.text,
            "entities": None if self.raw and not self.entities else [entity.to_dict() for entity in self.entities],
            "relations": None if self.relations is None else [relation.to_dict() for relation in self.relations],
            "concept_relations": concept_records if concept_records or self.concept_level else None,
            "sentences": None if self.sentences is None else [list(span) for span in self.sentences],
            "candidates": "annotated" if self.given_pairs else None,
        }
        return drop_none_values(fields) | {key: value for key, value in self.extra.items() if fields.get(key) is None}

    @property
    def location(self) -> str:
        """The source location and the id, for messages."""
        return f"{self.source_location} (document {self.id})" if self.source_location else f"document {self.id}"

    @property
    def source(self) -> str:
        """The key that splits keep together: "source_id", such as a PubMed id, or else the text."""
        return self.text if (source_id := self.extra.get("source_id")) in (None, "") else str(source_id)

    @property
    def symmetric_labels(self) -> list[str]:
        """The labels that the source file declares symmetric."""
        return self.extra.get("symmetric_labels") or []

    def get_entities_by_id(self) -> dict[str, Entity]:
        """Index the entities.

        Returns:
            Each entity under its id.
        """
        return {entity.id: entity for entity in self.entities}

    def get_mentions_by_concept(self) -> dict[str, list[Entity]]:
        """Group the entities by concept.

        Returns:
            The entities that have each concept id. A composite mention is listed under each of its ids.
        """
        mentions: dict[str, list[Entity]] = {}
        for entity in self.entities:
            for id in entity.concept_ids:
                mentions.setdefault(id, []).append(entity)
        return mentions

    def validate(self) -> Document:
        """Check the offsets, the entity references, the Unicode and the size limits.

        Returns:
            The document itself.

        Raises:
            BertreError: If the document is invalid.
        """
        text_length = len(self.text)
        validate_text_length(text_length)
        self._validate_values()
        entity_ids: set[str] = set()
        for entity in self.entities:
            if entity.fragments or not 0 <= entity.start < entity.end <= text_length:
                validate_offsets(entity, text_length)
                if entity.start == entity.end:
                    raise BertreError(
                        f"entity {entity.id} at {entity.start}-{entity.end} is empty; correct its offsets"
                    )
            if entity.id in entity_ids:
                raise BertreError(f"two entities have the id {entity.id}; give each a unique id")
            entity_ids.add(entity.id)
        for start, end in self.sentences or ():
            if not 0 <= start <= end <= text_length:
                raise BertreError(f"sentence {start}-{end} is outside the text (0-{text_length}); correct its offsets")
        for relation in chain(self.relations or (), *(item.evidence for item in self.concept_relations)):
            validate_arguments(relation, entity_ids)
        return self

    def _validate_values(self) -> None:
        """Check every string for lone surrogates, and the values of unknown keys for their depth and structure."""
        values: list[object] = [self.id, "" if self.text.isascii() else self.text]
        unknown_values = list(self.extra.values())
        for entity in self.entities:
            values += entity.id, entity.type, entity.concept
            if entity.extra:
                unknown_values.append(entity.extra)
        for relation in self.relations or ():
            values += relation.label, relation.probabilities
            if relation.extra or relation.attributes:
                unknown_values += relation.extra, relation.attributes
        unknown_values += (relation.to_dict() for relation in self.concept_relations)
        try:
            encoded = _ENCODER.encode((values, unknown_values, *self.extra))
        except UnicodeEncodeError as error:
            prefix = error.object[: error.start][-20:]
            raise BertreError(f"found a lone surrogate or an invalid byte after {prefix!r}; save it as UTF-8") from None
        except RecursionError:
            raise BertreError(NESTING_ERROR) from None
        if unknown_values and encoded.count(b"[") + encoded.count(b"{") >= MAX_NESTING_DEPTH:
            validate_nesting_depth(unknown_values)
        parse_list(self.extra.get("symmetric_labels"), "symmetric_labels", str)

    def _repr_html_(self) -> str:
        from bertre import render

        return render(self)


def validate_offsets(entity: Entity, text_length: int) -> None:
    for start, end in entity.fragments or [(entity.start, entity.end)]:
        if start > end:
            raise BertreError(f"entity {entity.id} at {start}-{end} ends before it starts; correct its offsets")
        if start < 0 or end > text_length:
            raise BertreError(
                f"entity {entity.id} at {start}-{end} is outside the text (0-{text_length}); correct its offsets"
            )


def offsets_match_text(entity: Entity, text: str, mention: str) -> bool:
    """Return True if the entity's offsets select `mention` from `text`, apart from whitespace."""
    selected = text[entity.start : entity.end]
    if selected == mention or selected.split() == mention.split():
        return True
    if not entity.fragments:
        return False
    # Tools join fragments in text order or in listed order, with nothing, a space or an ellipsis between them.
    joined = (" ".join(text[start:end] for start, end in spans) for spans in (entity.spans, entity.fragments))
    return _FRAGMENT_SEPARATOR.sub("", mention) in (_FRAGMENT_SEPARATOR.sub("", item) for item in joined)


MentionMatcher = Callable[[Entity, str, str], bool]


def validate_mention(
    entity: Entity, text: str, mention: str | None, matches: MentionMatcher = offsets_match_text
) -> None:
    """Validate an entity's offsets against `text` and against the `mention` that its record repeats, if any."""
    validate_offsets(entity, len(text))
    if not mention or text[entity.start : entity.end] == mention:
        return
    validate_text_length(max(len(text), len(mention)))
    if not matches(entity, text, mention):
        raise BertreError(
            f"entity {entity.id} is {mention!r:.60}, but offsets {entity.start}-{entity.end} select "
            f"{entity.get_text(text)!r:.60}; correct the offsets, or restore the text that was annotated"
        )


def validate_arguments(relation: Relation, entity_ids: Container[str]) -> None:
    for id in (relation.head, relation.tail):
        if id not in entity_ids:
            raise BertreError(f"a relation refers to entity {id}, which is missing; add it or remove the relation")
