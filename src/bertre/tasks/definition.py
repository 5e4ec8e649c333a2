"""Resolution of a task's schema and protocol from the user's options and the training documents."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bertre.data.documents import Document
from bertre.data.sentences import validate_language
from bertre.tasks.builtin_schemas import BIORED_LABELS, BUILTIN_SCHEMAS
from bertre.tasks.protocol import CandidateMode, Protocol, validate_sentence_distance
from bertre.tasks.schema import Level, Schema, find_negative_label, strip_direction
from bertre.tasks.statistics import TaskStatistics
from bertre.utils.errors import BertreError, InputError, format_names
from bertre.utils.files import PathLike, read_json
from bertre.utils.options import option
from bertre.utils.validation import NonNegativeInt, validate_settings

SchemaSource = Schema | Mapping[str, Any] | PathLike | None

DEFAULT_NEGATIVE_LABEL = "no_relation"


@dataclass(kw_only=True)
class TaskOptions:
    """The options that define a task. None means the value is inferred."""

    schema: SchemaSource = option(
        None,
        f"a JSON file, or one of {', '.join(BUILTIN_SCHEMAS)} (default: inferred from the data)",
        metavar="NAME|FILE",
        group="task",
    )
    negative_label: str | None = option(None, "the label that means no relation", metavar="LABEL", group="task")
    symmetric: list[str] | None = option(None, "labels that have no direction", metavar="LABEL", group="task")
    level: Level | None = option(
        None, "relate mentions, or concepts across a document (default: as the data does)", group="task"
    )
    multi_label: bool = option(
        False, "allow several labels for a pair (default: if over 5% of related pairs have several)", group="task"
    )
    candidates: CandidateMode | None = option(None, "generate all pairs, or classify the given ones", group="task")
    max_sentence_distance: NonNegativeInt | None = option(
        None, "pair entities up to N sentences apart (default: 0)", metavar="N", group="task"
    )
    language: str | None = option(
        None, "the sentence splitter's language code, or 'lines' (default: en)", metavar="CODE", group="task"
    )

    def get_schema_fields(self, default: SchemaSource = None) -> dict[str, Any]:
        """Collect the schema fields that the options declare.

        Args:
            default: The schema to use if `schema` is not set.

        Returns:
            The fields of that schema, overridden by those that are also options.
        """
        overrides = {name: getattr(self, name) for name in ("negative_label", "symmetric", "level", "multi_label")}
        return merge_schema_fields(self.schema or default, **overrides)


def load_schema_fields(source: SchemaSource) -> dict[str, Any]:
    """Return the fields that a `Schema`, mapping, built-in name or JSON file declares."""
    if isinstance(source, Schema):
        return source.to_dict()
    if source is None or isinstance(source, Mapping):
        return dict(source or {})
    if source in BUILTIN_SCHEMAS:
        return dict(BUILTIN_SCHEMAS[str(source)])
    if not Path(source).is_file():
        raise BertreError(f"`schema` must be a JSON file or one of {format_names(BUILTIN_SCHEMAS)}, got {source}")
    if not isinstance(declared := read_json(source), dict):
        raise BertreError(f'{source}: expected a JSON object such as {{"labels": ["A", "B"]}}')
    return declared


def merge_schema_fields(source: SchemaSource, **overrides: object) -> dict[str, Any]:
    """Return the fields of `source`, with those of `overrides` that are set."""
    return load_schema_fields(source) | {name: value for name, value in overrides.items() if value}


def define_task(
    documents: Iterable[Document],
    schema: SchemaSource = None,
    candidates: CandidateMode | None = None,
    max_sentence_distance: int = 0,
    language: str = "en",
) -> tuple[Schema, Protocol]:
    """Take the fields that `schema` declares, and infer the others in one pass over `documents`.

    `candidates` defaults to "annotated" if every labelled document has given pairs, and otherwise to "all".
    """
    validate_language(language)
    declared = load_schema_fields(schema)
    validate_settings(Schema, declared, "the schema")
    statistics = TaskStatistics(documents, declared.get("groups", {}), declared.get("level"))
    protocol = Protocol(candidates or statistics.get_default_candidates(), max_sentence_distance, language)
    validate_sentence_distance(protocol.candidates, max_sentence_distance)

    type_pairs, is_concept_level = statistics.labels.type_pairs, statistics.level == "concept"
    labels = declared["labels"] if "labels" in declared else validate_label_case(sorted(type_pairs))
    given_pairs = statistics.get_default_candidates() == "annotated"
    negative_label = (
        declared["negative_label"]
        if "negative_label" in declared
        else find_negative_label(labels, given_pairs=given_pairs)
    )
    if negative_label is None and (protocol.candidates == "all" or is_concept_level):
        negative_label = DEFAULT_NEGATIVE_LABEL
    is_positional = protocol.candidates == "annotated" and not is_concept_level and statistics.is_in_text_order()
    # BioRED's guidelines declare its labels undirected, but its PubTator and BioC files cannot.
    is_biored = is_concept_level and set(labels) - {negative_label} <= set(BIORED_LABELS)
    symmetric_labels = statistics.symmetric_labels.union(BIORED_LABELS if is_biored else ())
    inferred = {
        "argument_types": {
            label: sorted(map(list, pairs))
            for label, pairs in type_pairs.items()
            if label in labels and label != negative_label and all(head and tail for head, tail in pairs)
        },
        "entity_types": sorted(statistics.entity_types),
        "symmetric": sorted(symmetric_labels.intersection(labels)),
        "argument_order": "text" if is_positional else "roles",
        "metric": "semeval" if any(strip_direction(label) != label for label in labels) else "micro",
        "level": statistics.level,
        "multi_label": statistics.labels.are_second_labels_common(negative_label),
        "attributes": [] if is_concept_level else sorted(statistics.attributes),
    }
    schema_fields: dict[str, Any] = inferred | declared | {"labels": labels, "negative_label": negative_label}
    task_schema = Schema(**schema_fields)
    validate_level_options(task_schema, protocol.candidates, max_sentence_distance or None)
    return task_schema, protocol


def validate_level_options(schema: Schema, candidates: CandidateMode | None, max_sentence_distance: int | None) -> None:
    """Raise an error on a requested option that has no meaning at the schema's level."""
    if schema.level == "concept" and candidates == "annotated":
        raise BertreError('`level="concept"` scores every pair of concepts, so it cannot take `candidates="annotated"`')
    if schema.level == "concept" and max_sentence_distance is not None:
        raise BertreError('with `level="concept"`, pairs span the whole document; omit `max_sentence_distance`')


def validate_level(documents: Iterable[Document], schema: Schema, purpose: str) -> None:
    """Raise an error if a mention-level model would `purpose` ("train on", "evaluate on") concept relations."""
    for document in documents if schema.level == "mention" else ():
        if document.concept_relations and not document.relations:
            raise InputError(
                document.location,
                f"a mention-level model cannot {purpose} relations that link concepts: they do not say which "
                'mentions state them. Train a model with `level="concept"`, or use mention-level annotation',
            )


def validate_labelled(documents: Sequence[Document], purpose: str) -> None:
    """Raise an error unless there are labelled relations to `purpose` ("train on", "evaluate on")."""
    if not any(item.concept_relations or any(pair.label for pair in item.relations or ()) for item in documents):
        location = f" (starting at {documents[0].location})" if documents else ""
        keys = {key for document in documents for key in document.extra}
        hint = f'; labels are read from "label" or "relation", not from {format_names(keys, 10)}' if keys else ""
        raise BertreError(
            f"none of the {len(documents)} documents{location} has a labelled relation to {purpose}{hint}"
        )


def validate_label_case(labels: list[str]) -> list[str]:
    """Return `labels`, unless two of them differ only in letter case."""
    spellings: dict[str, str] = {}
    for label in labels:
        if (first_spelling := spellings.setdefault(label.casefold(), label)) != label:
            raise BertreError(
                f"the labels {first_spelling} and {label} differ only in letter case; "
                "use one spelling, or list both in a `schema` file"
            )
    return labels
