"""The task of a model that is trained further: its saved schema and protocol, extended by new data."""

from collections.abc import Mapping, Sequence
from typing import Any

from bertre.data.documents import Document
from bertre.tasks.definition import (
    DEFAULT_NEGATIVE_LABEL,
    SchemaSource,
    define_task,
    load_schema_fields,
    validate_label_case,
)
from bertre.tasks.protocol import Protocol
from bertre.tasks.schema import Schema, find_negative_label
from bertre.tasks.statistics import TaskStatistics
from bertre.utils.errors import BertreError
from bertre.utils.validation import validate_settings


def extend_schema(saved: Schema, documents: Sequence[Document], source: SchemaSource, protocol: Protocol) -> Schema:
    """Return `saved` with the labels, types and argument types that `documents` and `source` add.

    Saved labels keep their indices. A field that `source` declares is never inferred from `documents`.
    """
    declared = load_schema_fields(source)
    validate_settings(Schema, declared, "the schema")
    groups = _merge_groups(saved.groups, declared.get("groups", {}))
    level = declared.get("level", "concept" if saved.level == "concept" else None)
    statistics = TaskStatistics(documents, groups, level)
    data_labels = statistics.labels.type_pairs
    new_labels = [label for label in declared.get("labels", sorted(data_labels)) if label not in saved.label_ids]
    if "labels" not in declared:
        for label in saved.labels:
            validate_label_case([label, *new_labels])
    negative_label = _resolve_negative_label(saved, new_labels, declared, protocol)
    if negative_label is not None and negative_label not in saved.labels + new_labels:
        new_labels.append(negative_label)

    fields: dict[str, Any] = {"argument_order": saved.argument_order, "metric": saved.metric} | declared
    fields |= {"labels": saved.labels + new_labels, "negative_label": negative_label, "groups": groups}
    fields["level"] = statistics.level
    fields.setdefault("scored_labels", saved.scored_labels + new_labels)
    new, _ = define_task(documents, fields, protocol.candidates, protocol.max_sentence_distance)

    # A saved label without argument types allows all of them, and stays so.
    argument_types = {
        label: sorted(map(list, {*map(tuple, pairs + new.argument_types.get(label, []))}))
        for label, pairs in saved.argument_types.items()
        if pairs
    } | {label: pairs for label, pairs in new.argument_types.items() if label in new_labels}
    # Symmetry that only the new files declare would change what a saved label means.
    symmetric = [label for label in new.symmetric if label in new_labels or "symmetric" in declared]
    keeps_attributes = new.level == "mention" and declared.get("attributes") != []
    fields |= {
        "argument_types": argument_types | declared.get("argument_types", {}),
        "entity_types": saved.entity_types + new.entity_types,
        "symmetric": list(dict.fromkeys(saved.symmetric + symmetric)),
        "multi_label": declared.get("multi_label", saved.multi_label or new.multi_label),
        "attributes": list(dict.fromkeys(saved.attributes + new.attributes)) if keeps_attributes else [],
    }
    return Schema(**fields)


def _merge_groups(saved: Mapping[str, list[str]], declared: Mapping[str, list[str]]) -> dict[str, list[str]]:
    return {
        group: list(dict.fromkeys(saved.get(group, []) + declared.get(group, []))) for group in {**saved, **declared}
    }


def _resolve_negative_label(
    saved: Schema, new_labels: list[str], declared: Mapping[str, Any], protocol: Protocol
) -> str | None:
    """Keep the saved negative label. A model without one gets the new data's."""
    is_explicit = "negative_label" in declared or ("labels" in declared and saved.negative_label is not None)
    label = declared.get("negative_label") if is_explicit else find_negative_label(new_labels)
    if saved.negative_label is None:
        return label or (DEFAULT_NEGATIVE_LABEL if protocol.candidates == "all" else None)
    if label not in (None, saved.negative_label):
        raise BertreError(
            f"the model's negative label is {saved.negative_label}, and cannot change to {label}; map the new one "
            f'with a `schema` that has "groups": {{"{saved.negative_label}": ["{label}"]}}, '
            'or list it under "labels" if it is a relation'
        )
    return saved.negative_label
