"""`bertre convert`"""

from argparse import Namespace

from bertre.cli import arguments as shared
from bertre.data.documents import Document
from bertre.formats import read_documents, record_rejected_documents, write_documents
from bertre.tasks.definition import TaskOptions
from bertre.utils.options import add_options
from bertre.utils.outputs import validate_disjoint_paths, validate_exclusive_output


def add_command(subparsers: shared.Subparsers) -> None:
    parser = shared.create_command_parser(subparsers, "convert", "write documents in another format", run_convert)
    shared.add_input_arguments(parser)
    add_options(parser, TaskOptions, names=["negative_label", "symmetric"])
    add_options(parser, shared.DocumentOutputOptions)


def run_convert(arguments: Namespace) -> None:
    writing = shared.parse_options(shared.DocumentOutputOptions, arguments)
    reading, rejects = shared.get_read_options(arguments)
    validate_disjoint_paths(arguments.inputs, output=writing.output, rejects=rejects)
    validate_exclusive_output(writing.output, [*arguments.inputs, rejects])
    task = shared.parse_options(TaskOptions, arguments)
    with record_rejected_documents(reading, rejects) as reading:
        write_documents(
            (_declare_symmetry(document, task.symmetric) for document in read_documents(arguments.inputs, reading)),
            writing.output,
            format=writing.output_format,
            aggregate=writing.aggregate,
            negative_label=task.negative_label,
            overwrite=writing.overwrite,
            report=reading.report,
        )
    shared.log_input_summary(reading)


def _declare_symmetry(document: Document, labels: list[str] | None) -> Document:
    if labels:
        document.extra["symmetric_labels"] = sorted({*document.symmetric_labels, *labels})
    return document
