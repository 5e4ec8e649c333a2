"""`bertre inspect`"""

import json
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice

from bertre.cli import arguments as shared
from bertre.cli.text import format_corpus_summary
from bertre.data.documents import Document
from bertre.data.report import InputReport
from bertre.formats import read_documents, record_rejected_documents, spool_streams
from bertre.tasks.definition import TaskOptions, define_task
from bertre.tasks.entities import DISCONTINUOUS, EntityTask, has_entity_annotation
from bertre.tasks.inspection import inspect_documents
from bertre.tasks.protocol import Protocol
from bertre.tasks.schema import Schema
from bertre.utils.files import PathLike
from bertre.utils.options import add_options, option
from bertre.utils.outputs import validate_disjoint_paths

_DOCUMENTS_PER_CALL = 512


@dataclass(kw_only=True)
class InspectOptions(TaskOptions):
    model_name_or_path: PathLike | None = option(
        None, "also count the entities that this encoder's tokens cannot express", metavar="MODEL", group="task"
    )


def add_command(subparsers: shared.Subparsers) -> None:
    summary = "show a corpus's labels, types, lengths and candidates"
    parser = shared.create_command_parser(subparsers, "inspect", summary, run_inspect)
    shared.add_json_flag(parser)
    add_options(parser, InspectOptions)
    shared.add_input_arguments(parser)


def run_inspect(arguments: Namespace) -> None:
    task = shared.parse_options(InspectOptions, arguments)
    reading, rejects = shared.get_read_options(arguments)
    validate_disjoint_paths(arguments.inputs, rejects=rejects)
    with spool_streams(arguments.inputs) as paths, record_rejected_documents(reading, rejects) as reading:
        # Two passes keep memory constant. Only the second one reports.
        silent = replace(reading, report=InputReport(), on_error=reading.on_error and (lambda error: None))
        schema, protocol = define_task(
            read_documents(paths, silent),
            task.get_schema_fields(),
            task.candidates,
            task.max_sentence_distance or 0,
            task.language or "en",
        )
        summary = inspect_documents(read_documents(paths, reading), schema, protocol, reading.reject)
        entity_misses = Counter({DISCONTINUOUS: summary["discontinuous_entities"]})
        if task.model_name_or_path is not None:
            documents = read_documents(paths, silent)
            entity_misses = _count_entity_misses(documents, task.model_name_or_path, schema, protocol)
    if arguments.json:
        print(json.dumps({**summary, "entities_missed_by_cause": +entity_misses, "schema": schema.to_dict()}, indent=2))
    else:
        print(format_corpus_summary(summary, +entity_misses))
    shared.log_input_summary(reading)


def _count_entity_misses(
    documents: Iterable[Document], encoder: PathLike, schema: Schema, protocol: Protocol
) -> Counter[str]:
    """Count, by cause, the gold entities that a tagger on `encoder` cannot predict."""
    from bertre.processing.processor import RelationProcessor
    from bertre.processing.tokenization import load_encoder_tokenizer

    tokenizer, entity_task = load_encoder_tokenizer(encoder, {}), EntityTask(schema.entity_types)
    processor = RelationProcessor(tokenizer, schema, protocol, entity_task=entity_task)
    builder, annotated = processor.create_entity_feature_builder(), filter(has_entity_annotation, documents)
    counts = Counter[str]()
    while chunk := list(islice(annotated, _DOCUMENTS_PER_CALL)):
        counts += builder.count_misses(chunk)
    return counts
