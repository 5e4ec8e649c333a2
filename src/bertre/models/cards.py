"""The model card. It is generated offline from the config and the processor, and merged with the user's edits."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol, Self

from huggingface_hub import EvalResult, ModelCardData

from bertre.corpora.registry import CORPORA
from bertre.decoding.thresholds import DecisionThresholds
from bertre.models.card_edits import Metadata, merge_card, split_card
from bertre.models.configuration import RelationConfig
from bertre.models.record import ModelRecord
from bertre.processing.processor import RelationProcessor
from bertre.tasks.schema import Schema
from bertre.utils.templating import get_template
from bertre.utils.validation import validate_settings

_HUB_TASK = "text-classification"  # The Hub has no task for relations.

Names = str | list[str] | None


class CardSubject(Protocol):
    """The attributes of a model that its card reports."""

    config: RelationConfig
    processor: RelationProcessor

    @property
    def citation(self) -> str: ...

    def get_weighted_members(self) -> Sequence[tuple["CardSubject", float]]: ...

    def get_decision_thresholds(self) -> DecisionThresholds: ...


@dataclass(frozen=True)
class CardSource:
    """The card that a model was last loaded or saved with, whose edits its next card keeps.

    Args:
        content: The content of README.md at that time.
        file: Its absolute path, from which later edits are read.
        license_id: A licence that was set since.
        metadata: Other metadata that was set since. Its tags are added to the card's.
    """

    content: str = ""
    file: Path | None = None
    license_id: str | None = None
    metadata: Metadata = field(default_factory=dict)

    @classmethod
    def from_file(cls, file: Path | None) -> Self:
        """Read `file`, which need not exist."""
        source = cls(file=file and file.absolute())
        return replace(source, content=source.read_content())

    def read_content(self) -> str:
        """Return the current content of `file`, or `content` if it no longer exists."""
        if self.file is not None:
            with suppress(FileNotFoundError, NotADirectoryError):
                return self.file.read_text(encoding="utf-8-sig", errors="surrogateescape")
        return self.content

    def get_license(self) -> str | None:
        return self.license_id or split_card(self.read_content())[0].get("license")


@dataclass
class _CardFields:
    """The arguments of `transformers.Trainer.create_model_card`, apart from `license`."""

    language: Names = None
    tags: Names = None
    model_name: str | None = None
    finetuned_from: str | None = None
    tasks: Names = None
    dataset_tags: Names = None
    dataset: Names = None
    dataset_args: Names = None


def apply_card_fields(source: CardSource, config: RelationConfig, fields: Metadata) -> CardSource:
    """Return `source` with the metadata among `fields`. Those that the card's text shows go to `config.record`."""
    validate_settings(_CardFields, fields, "the model card")
    lists = {name: [value] if isinstance(value, str) else list(value) for name, value in fields.items() if value}
    record: ModelRecord = {}
    if "model_name" in lists:
        record["model_name"] = fields["model_name"]
    if "dataset" in lists:
        record["dataset"] = ", ".join(lists["dataset"])
    if "dataset_args" in lists:
        record["dataset_args"] = lists["dataset_args"]
    config.record = (config.record or {}) | record or None
    metadata = {
        "language": fields.get("language"),
        "base_model": fields.get("finetuned_from"),
        "datasets": lists.get("dataset_tags") or lists.get("dataset"),
        "tags": [*source.metadata.get("tags", ()), *lists.get("tags", ()), *lists.get("tasks", ())],
    }
    return replace(source, metadata=source.metadata | {key: value for key, value in metadata.items() if value})


def write_card(file: Path, model: CardSubject, name: str, source: CardSource, replaced_file: Path | None) -> None:
    """Write the card of `model` to `file`, with the edits of `source` and of `replaced_file`.

    `name` is the directory name or the repository id, from which the card's usage example loads the model.
    """
    content = merge_card(
        _generate_metadata(model, name),
        _generate_text(model, name),
        source=source.read_content(),
        destination=CardSource(file=replaced_file).read_content(),
        overrides=source.metadata | ({"license": source.license_id} if source.license_id else {}),
    )
    file.write_text(content, encoding="utf-8", errors="surrogateescape", newline="")


def _generate_metadata(model: CardSubject, name: str) -> Metadata:
    configs = [member.config for member, _ in model.get_weighted_members()]
    encoders = list(dict.fromkeys(config.encoder_name for config in configs if config.encoder_name))
    records = [config.record or {} for config in (model.config, *configs)]
    datasets = list(dict.fromkeys(filter(None, (record.get("dataset") for record in records))))
    dataset = datasets[0] if datasets else "custom"
    results = [
        EvalResult(
            task_type=_HUB_TASK,
            task_name="Relation classification",
            dataset_type=dataset,
            dataset_name=dataset,
            dataset_split=split,
            dataset_config=", ".join(records[0].get("dataset_args", ())) or None,
            metric_type="f1",
            metric_name=f"{average} F1",
            metric_value=round(float(scores[average]["f1"]), 4),
        )
        for split, scores in (model.config.record or {}).get("scores", {}).items()
        for average in ("micro", "macro", "semeval")
        if average in scores
    ]
    return ModelCardData(
        library_name="bertre",
        pipeline_tag=_HUB_TASK,
        language=_find_language(records, model.processor.protocol.language),
        datasets=datasets or None,
        base_model=encoders[0] if len(encoders) == 1 else encoders or None,
        tags=["relation-extraction", "relation-classification", model.config.architecture],
        metrics=["f1"],
        model_name=records[0].get("model_name") or name.rpartition("/")[2],
        eval_results=results,
    ).to_dict()


def _find_language(records: Sequence[ModelRecord], splitter_language: str) -> str | None:
    """The splitter's default, "en", is no evidence of the text's language."""
    languages = [
        *(record.get("language") for record in records),
        *(corpus.language for record in records if (corpus := CORPORA.get(record.get("dataset") or ""))),
        None if splitter_language == "en" else splitter_language,
    ]
    return next((code for code in languages if code and code != "lines"), None)


def _generate_text(model: CardSubject, name: str) -> str:
    members, schema = model.get_weighted_members(), model.processor.schema
    return get_template("model_card.md").render(
        name=name,
        quoted_name=_quote_string(name),
        architecture=model.config.architecture,
        members=members,
        schema=schema,
        thresholds=model.get_decision_thresholds(),
        is_concept_level=schema.level == "concept",
        protocol=model.processor.protocol,
        entity_task=model.processor.entity_task,
        record=model.config.record or {},
        example_types=_format_example_types(schema),
        citations=dict.fromkeys(filter(None, [model.citation, *(member.citation for member, _ in members)])),
    )


def _format_example_types(schema: Schema) -> dict[str, str]:
    """Return the "type" items of the usage example's head and tail, from a pair that the schema allows."""
    type_pairs = [pair for pairs in schema.argument_types.values() for pair in pairs]
    types = type_pairs[0] if type_pairs else schema.entity_types[:1] * 2
    return {role: f', "type": {_quote_string(type)}' for role, type in zip(("head", "tail"), types, strict=False)}


def _quote_string(text: str) -> str:
    """Return a Python string literal that cannot close a code fence or open an HTML tag."""
    return json.dumps(text, ensure_ascii=False).replace("`", "\\u0060").replace("<", "\\u003c")
