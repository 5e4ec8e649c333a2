"""The schema: labels, their argument types, direction and symmetry."""

import re
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Annotated, Any, Literal

from msgspec import Meta

from bertre.utils.errors import BertreError, format_names
from bertre.utils.validation import validate_fields

Level = Literal["mention", "concept"]
TypePair = Annotated[list[str], Meta(min_length=2, max_length=2)]

_NEGATIVE_NAME = re.compile(
    r"no[ _-]?rel(ation(ship)?)?|(not[ _-]?|un)related|other|none|n/?a|unknown|(ddi-|cpr:)?false", re.IGNORECASE
)
_BINARY_LABELS = (("0", "1"), ("0.0", "1.0"), ("-1", "1"), ("no", "yes"), ("n", "y"), ("label_0", "label_1"))
_DIRECTION = re.compile(r"\((e1,e2|e2,e1)\)$")


def strip_direction(label: str) -> str:
    """Return `Cause-Effect` for `Cause-Effect(e2,e1)`."""
    return _DIRECTION.sub("", label)


def find_negative_label(labels: Collection[str], *, given_pairs: bool = False) -> str | None:
    """Return the label whose name means "no relation", or the negative class of binary labels such as 0 and 1.

    "negative" beside "positive" counts only for `given_pairs`. Where unrelated pairs are not listed, it is a polarity.
    """
    if given_pairs and sorted(map(str.lower, labels)) == ["negative", "positive"]:
        return min(labels, key=str.lower)
    matches = [label for label in labels if _NEGATIVE_NAME.fullmatch(label)]
    for negative, positive in _BINARY_LABELS:
        if {label.lower() for label in labels} <= {negative, positive}:
            matches = [label for label in labels if label.lower() == negative]
            break
    if len(matches) > 1:
        raise BertreError(f"any of {format_names(matches)} could mean 'no relation'; choose one with `negative_label`")
    return matches[0] if matches else None


@dataclass
class Schema:
    """The labels of a task, and the entity pairs that each label may join.

    Args:
        labels: The labels that the model predicts.
        negative_label: The label that means "no relation". It is excluded from F1 and from extracted relations.
        argument_types: The allowed `[head_type, tail_type]` pairs of each label. A label without an entry allows any.
        entity_types: The entity types that the model knows, in addition to those in `argument_types`.
        symmetric: The labels without direction, which are scored and reported once, in text order.
        groups: For each label, the annotated labels that it replaces in training and scoring.
        scored_labels: The labels that F1 counts. Empty means all but the negative label.
        argument_order: `"roles"`, or `"text"` if the corpus marks entities by position.
        metric: The F1 average that selects epochs and ranks models.
        level: Whether a relation joins two mentions, or two concepts with all their mentions in the document.
        multi_label: Whether a pair can have several labels.
        attributes: Those of "negated" and "speculated" that the model predicts for each mention-level relation.

    Example:
        >>> from bertre import Schema
        >>> Schema(["treats"], "no_relation", {"treats": [["Drug", "Disease"]]}).labels
        ['no_relation', 'treats']
    """

    labels: list[str]
    negative_label: str | None = None
    argument_types: dict[str, list[TypePair]] = field(default_factory=dict)
    entity_types: list[str] = field(default_factory=list)
    symmetric: list[str] = field(default_factory=list)
    groups: dict[str, list[str]] = field(default_factory=dict)
    scored_labels: list[str] = field(default_factory=list)
    argument_order: Literal["roles", "text"] = "roles"
    metric: Literal["micro", "macro", "semeval"] = "micro"
    level: Level = "mention"
    multi_label: bool = False
    attributes: list[Literal["negated", "speculated"]] = field(default_factory=list)

    def __post_init__(self) -> None:
        validate_fields(self)
        if self.negative_label is not None and self.negative_label not in self.labels:
            self.labels = [self.negative_label, *self.labels]
        if len(set(self.labels)) != len(self.labels):
            raise BertreError(f"the schema lists a label twice: {format_names(self.labels)}")
        for name in ("argument_types", "symmetric", "groups", "scored_labels"):
            if unknown := set(getattr(self, name)) - set(self.labels):
                raise BertreError(f"`{name}` names {format_names(unknown)}; the labels are {format_names(self.labels)}")
        if self.level == "concept" and (
            self.negative_label is None or self.attributes or self.argument_order == "text"
        ):
            raise BertreError('`level="concept"` needs a negative label, the argument order "roles" and no attributes')
        argument_types = (type for pairs in self.argument_types.values() for pair in pairs for type in pair)
        self.entity_types = sorted({*self.entity_types, *argument_types})
        self.scored_labels = [label for label in self.scored_labels or self.labels if label != self.negative_label]
        self._allowed_labels: dict[tuple[str | None, str | None, bool], frozenset[str]] = {}

    def to_dict(self) -> dict[str, Any]:
        """Serialize the schema.

        Returns:
            The fields, as in a schema file.
        """
        return asdict(self)

    @cached_property
    def label_ids(self) -> dict[str, int]:
        """The index of each label."""
        return {label: index for index, label in enumerate(self.labels)}

    @property
    def column_count(self) -> int:
        """The number of a pair's logits: one for each label, followed by one for each attribute."""
        return len(self.labels) + len(self.attributes)

    @property
    def negative_id(self) -> int | None:
        """The index of the negative label, if there is one."""
        return None if self.negative_label is None else self.label_ids[self.negative_label]

    @cached_property
    def label_to_group(self) -> dict[str, str]:
        """The model's label for each annotated label that belongs to a group."""
        return {member: group for group, members in self.groups.items() for member in members}

    def reverse_label(self, label: str) -> str:
        """Express the same relation with head and tail swapped.

        Args:
            label: A label.

        Returns:
            The label with the opposite SemEval-style direction suffix, or unchanged if it has none.
        """
        return _DIRECTION.sub(lambda match: "(e2,e1)" if match[1] == "e1,e2" else "(e1,e2)", label)

    def get_allowed_labels(
        self, head_type: str | None, tail_type: str | None, *, in_text_order: bool
    ) -> frozenset[str]:
        """Apply the type constraints to a generated pair.

        Args:
            head_type: The type of the head. None matches every type.
            tail_type: The type of the tail.
            in_text_order: Whether the head precedes the tail. Only then is a symmetric label allowed.

        Returns:
            The positive labels that the pair may have.
        """
        key = head_type, tail_type, in_text_order
        if key not in self._allowed_labels:
            self._allowed_labels[key] = frozenset(
                label for label in self.labels if label != self.negative_label and self._is_allowed(label, *key)
            )
        return self._allowed_labels[key]

    def _is_allowed(self, label: str, head_type: str | None, tail_type: str | None, in_text_order: bool) -> bool:
        matches = self._matches_argument_types(label, head_type, tail_type)
        if label in self.symmetric or self.argument_order == "text":
            return in_text_order and (matches or self._matches_argument_types(label, tail_type, head_type))
        return matches

    def _matches_argument_types(self, label: str, head_type: str | None, tail_type: str | None) -> bool:
        pairs = self.argument_types.get(label)
        return not pairs or any(head_type in (None, head) and tail_type in (None, tail) for head, tail in pairs)
