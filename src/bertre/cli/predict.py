"""`bertre predict`"""

from argparse import Namespace
from dataclasses import asdict

from bertre.cli import arguments as shared
from bertre.formats import resolve_output_format, validate_output
from bertre.inference.options import DecodingOptions, EntityOptions, WorkerOptions
from bertre.utils.options import add_options


def add_command(subparsers: shared.Subparsers) -> None:
    summary = "extract or classify relations; an interrupted run resumes"
    parser = shared.create_command_parser(subparsers, "predict", summary, run_predict)
    shared.add_predictor_arguments(parser)
    shared.add_input_arguments(parser)
    for options_class in (DecodingOptions, EntityOptions, WorkerOptions, shared.DocumentOutputOptions):
        add_options(parser, options_class)


def run_predict(arguments: Namespace) -> None:
    writing = shared.parse_options(shared.DocumentOutputOptions, arguments)
    decoding = shared.parse_options(DecodingOptions, arguments)
    entities = shared.parse_options(EntityOptions, arguments)
    num_workers = shared.parse_options(WorkerOptions, arguments).num_workers
    reading, rejects = shared.get_read_options(arguments)
    # Fail before the seconds that loading a model takes.
    output_format = resolve_output_format(writing.output, writing.output_format, writing.aggregate)
    validate_output(writing.output, output_format, overwrite=writing.overwrite)
    predictor = shared.create_predictor(arguments)
    from bertre.inference.corpus_run import predict_corpus

    predict_corpus(
        predictor,
        arguments.inputs,
        writing.output,
        **asdict(decoding),
        **asdict(entities),
        aggregate=writing.aggregate,
        format=output_format,
        reading=reading,
        rejects=rejects,
        overwrite=writing.overwrite,
        num_workers="auto" if num_workers is None else num_workers,
    )
    if predictor.is_main_process:
        shared.log_input_summary(reading)
