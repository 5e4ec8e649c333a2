"""Relations between entity mentions, and between concepts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from bertre.data.attributes import NEGATED, SPECULATED, infer_flags
from bertre.data.fields import parse_name, parse_optional_name, parse_score
from bertre.utils.errors import BertreError, format_names

_OPTIONAL_KEYS = ("score", "evidence", "attributes", "probabilities")


class _Flags:
    """Negation and speculation of a relation."""

    __slots__ = ()
    attributes: dict[str, Any]
    extra: dict[str, Any]

    @property
    def flags(self) -> list[str]:
        """Those of "negated" and "speculated" that apply, by `attributes` or by a note such as "neg"."""
        if not self.extra:
            return infer_flags(self.attributes)
        # A table's columns and a BioC concept relation's infons are unknown keys.
        keys = {flag: self.extra[flag] for flag in (NEGATED, SPECULATED) if flag in self.extra}
        return infer_flags(keys | self.attributes, self.extra.get("note"))

    @property
    def is_negated(self) -> bool:
        """Whether the text denies the relation."""
        return NEGATED in self.flags

    @property
    def is_speculated(self) -> bool:
        """Whether the text states the relation as a hypothesis."""
        return SPECULATED in self.flags


@dataclass(slots=True)
class Relation(_Flags):
    """A directed relation between two entities of a document.

    Args:
        head: The id of the first argument.
        tail: The id of the second argument.
        label: The relation label. Without one, the relation is a pair to classify.
        score: The probability of `label`, if the relation is a prediction.
        probabilities: The probability of every label, if it was requested.
        extra: Other keys of the record, which are copied to the output.
        attributes: Properties such as `{"negated": True}` and `{"speculated": True}`.
    """

    head: str
    tail: str
    label: str | None = None
    score: float | None = None
    probabilities: dict[str, float] | None = None
    extra: dict[str, Any] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> Relation:
        """Parse a relation of a native document.

        Args:
            record: A mapping with "head" and "tail".

        Returns:
            The relation, with unknown keys in `extra`.
        """
        if "head" not in record or "tail" not in record:
            raise BertreError(f'a relation must have "head" and "tail", got the keys {format_names(record)}')
        extra = dict(record)
        head, tail = parse_name(extra.pop("head"), "head"), parse_name(extra.pop("tail"), "tail")
        label, score = parse_optional_name(extra.pop("label", None), "label"), parse_score(extra.pop("score", None))
        probabilities = extra.pop("probabilities", None)
        if not isinstance(probabilities, dict | None):
            raise BertreError(f'"probabilities" must be an object with a key per label, got {probabilities!r:.40}')
        return cls(head, tail, label, score, probabilities, extra, _pop_object(extra, "attributes"))

    def to_dict(self) -> dict[str, Any]:
        """Serialize the relation.

        Returns:
            The relation as in a native document.
        """
        fields = {"head": self.head, "tail": self.tail, "label": self.label, "score": self.score}
        optional_fields = {"attributes": self.attributes or None, "probabilities": self.probabilities}
        return _merge_fields(fields, optional_fields, self.extra)


@dataclass(slots=True)
class ConceptRelation(_Flags):
    """A directed relation between two concepts, which holds for a whole document.

    Args:
        head: The concept id of the first argument.
        tail: The concept id of the second argument.
        label: The relation label.
        score: The probability of `label`, if the relation is a prediction.
        evidence: The mention pairs that support the relation, each with entity ids and a score, and without a label.
        attributes: Properties such as `{"negated": True}` and `{"speculated": True}`.
        probabilities: The probability of every label, if it was requested.
        extra: Other keys of the record, which are copied to the output.

    Example:
        >>> from bertre import ConceptRelation, Relation
        >>> ConceptRelation("D001241", "5742", "inhibits", evidence=[Relation("T1", "T2")]).to_dict()
        {'head': 'D001241', 'tail': '5742', 'label': 'inhibits', 'evidence': [{'head': 'T1', 'tail': 'T2'}]}
    """

    head: str
    tail: str
    label: str
    score: float | None = None
    evidence: list[Relation] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    probabilities: dict[str, float] | None = None
    extra: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> ConceptRelation:
        """Parse a concept relation of a native document.

        Args:
            record: A mapping with "head", "tail" and "label".

        Returns:
            The relation. `extra` has the unknown keys, and the known ones that a BioC infon gave another type.
        """
        if "head" not in record or "tail" not in record or record.get("label") is None:
            keys = format_names(key for key, value in record.items() if value is not None)
            raise BertreError(f'a concept relation must have "head", "tail" and "label", got the keys {keys}')
        extra = {key: value for key, value in record.items() if value is not None or key not in _OPTIONAL_KEYS}
        head, tail = _pop_concept_id(extra, "head"), _pop_concept_id(extra, "tail")
        relation = cls(head, tail, parse_name(extra.pop("label"), "label"), extra=extra)
        if isinstance(extra.get("score"), Real):
            relation.score = parse_score(extra.pop("score"))
        evidence = extra.get("evidence")
        if isinstance(evidence, list) and all(isinstance(item, dict) and "head" in item for item in evidence):
            relation.evidence = list(map(Relation.from_dict, extra.pop("evidence")))
        relation.attributes = _pop_object(extra, "attributes")
        relation.probabilities = _pop_object(extra, "probabilities") or None
        return relation

    def to_dict(self) -> dict[str, Any]:
        """Serialize the relation.

        Returns:
            The relation as in a native document.
        """
        fields = {"head": self.head, "tail": self.tail, "label": self.label, "score": self.score}
        optional_fields = {
            "attributes": self.attributes or None,
            "evidence": [item.to_dict() for item in self.evidence] or None,
            "probabilities": self.probabilities,
        }
        return _merge_fields(fields, optional_fields, self.extra)


def drop_none_values(record: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in record.items() if value is not None}


def _merge_fields(fields: dict[str, Any], optional_fields: dict[str, Any], extra: dict[str, Any]) -> dict[str, Any]:
    """A value in `extra`, such as `"attributes": null`, does not replace one of `optional_fields` that is set."""
    optional_fields = drop_none_values(optional_fields)
    record = drop_none_values(fields) | optional_fields
    return record | extra | optional_fields if extra else record


def _pop_object(record: dict[str, Any], key: str) -> dict[str, Any]:
    """Remove and return `record[key]` if it is a nonempty object. Any other value remains an unknown key."""
    return dict(record.pop(key)) if isinstance(record.get(key), dict) and record[key] else {}


def _pop_concept_id(record: dict[str, Any], key: str) -> str:
    """An argument that is not an id remains in `record`: PubTator3's object, or null for a missing BioC node."""
    if isinstance(argument := record[key], str | int | float):
        return parse_name(record.pop(key), key)
    return parse_name((isinstance(argument, dict) and argument.get("identifier")) or "-", key)
