"""The options of reading and writing."""

from argparse import ArgumentTypeError
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, get_args

from bertre.data.report import InputReport
from bertre.tasks.schema import Schema
from bertre.utils.errors import BertreError, InputError, format_names
from bertre.utils.options import option
from bertre.utils.validation import validate_value

InputFormatName = Literal[
    "jsonl", "native", "marked", "dygie", "tacred", "opennre", "spert", "bioc", "bioc-xml", "csv", "tsv",
    "docred", "pairs", "parquet", "xlsx", "label-studio", "doccano", "prodigy", "bigbio", "fewrel",
    "marked-lines", "semeval", "brat", "webanno", "biocreative", "pubtator", "text",
]  # fmt: skip
ColumnField = Literal[
    "id", "text", "label", "entities", "relations", "source_id", "head", "head_start", "head_end", "head_type",
    "head_concept", "tail", "tail_start", "tail_end", "tail_type", "tail_concept",
]  # fmt: skip
TokenEnd = Literal["inclusive", "exclusive"]

_reading_option = partial(option, group="reading", metavar="NAME")


def _parse_renaming(word: str) -> dict[str, str]:
    old_name, _, new_name = word.partition("=")
    if not old_name or not new_name:
        raise ArgumentTypeError(f"expected OLD=NEW or FIELD=COLUMN, got {word}")
    return {old_name: new_name}


@dataclass
class ReadOptions:
    """Options for reading documents.

    Args:
        format: Overrides format detection, and selects one format in a mixed directory.
        type_map: The new name of each entity type to rename.
        entity_layer: The WebAnno span layer that holds the entities.
        entity_feature: The feature of that layer that holds the entity type.
        relation_layer: The WebAnno relation layer.
        relation_feature: The feature of that layer that holds the label.
        annotator: Whose annotations to read from a WebAnno, Label Studio, doccano or Prodigy export.
        token_end: Whether "subj_end" and "obj_end" of TACRED records are "inclusive" or "exclusive".
        on_error: Receives the error of each invalid document, which is then skipped. By default the error is raised.
        report: Receives the counts of what is read and skipped. By default, skipped input is logged as a warning.
        column_map: The column or key that holds each field, such as `{"text": "abstract", "head": "drug"}`.

    Example:
        >>> from bertre import ReadOptions, read_documents
        >>> options = ReadOptions(type_map={"CHEMICAL": "Drug"})
        >>> next(read_documents("annotations", options)).entities[0].type
        'Drug'
    """

    format: InputFormatName | None = _reading_option(
        None, f"override format detection: {', '.join(get_args(InputFormatName))}"
    )
    type_map: dict[str, str] = _reading_option(
        help="rename entity types", default_factory=dict, metavar="OLD=NEW", parse=_parse_renaming
    )
    entity_layer: str | None = _reading_option(None, "WebAnno: the entity layer")
    entity_feature: str | None = _reading_option(None, "WebAnno: the feature that holds entity types")
    relation_layer: str | None = _reading_option(None, "WebAnno: the relation layer")
    relation_feature: str | None = _reading_option(None, "WebAnno: the feature that holds relation labels")
    annotator: str | None = _reading_option(None, "annotation tools: whose annotations to read where none is curated")
    token_end: TokenEnd | None = option(
        None, "TACRED: whether subj_end and obj_end are the last token (default: inferred)", group="reading"
    )
    on_error: Callable[[InputError], None] | None = field(default=None, repr=False, compare=False)
    report: InputReport = field(default_factory=partial(InputReport, logs_entries=True), repr=False, compare=False)
    column_map: dict[str, str] = _reading_option(
        help=f"tables and JSON: the column that holds each of {', '.join(get_args(ColumnField))}",
        default_factory=dict,
        metavar="FIELD=COLUMN",
        parse=_parse_renaming,
    )

    def __post_init__(self) -> None:
        validate_value("format", self.format, InputFormatName | None)
        validate_value("type_map", self.type_map, dict[str, str] | None)
        validate_value("column_map", self.column_map, dict[str, str])
        if unknown := self.column_map.keys() - get_args(ColumnField):
            raise BertreError(
                f"`column_map` has no field {format_names(unknown)}; write FIELD=COLUMN, where FIELD is one of "
                + ", ".join(get_args(ColumnField))
            )
        validate_value("token_end", self.token_end, TokenEnd | None)

    def reject(self, error: InputError, unit: str = "document") -> None:
        """Raise `error`, or count it in `report` and pass it to `on_error` if that is set.

        Args:
            error: The reason why the input cannot be used.
            unit: What is rejected: "document" or "file".
        """
        if self.on_error is None:
            raise error from None
        self.report.add_skipped(unit, "rejected as invalid", error.location)
        self.on_error(error)


@dataclass(frozen=True)
class WriteOptions:
    schema: Schema | None
    language: str
    negative_label: str | None = None
    report: InputReport = field(default_factory=InputReport)
