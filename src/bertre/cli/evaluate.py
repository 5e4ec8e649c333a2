"""`bertre evaluate`"""

import json
from argparse import Namespace
from pathlib import Path

from bertre.cli import arguments as shared
from bertre.cli.text import format_scores
from bertre.formats import record_rejected_documents
from bertre.utils.outputs import validate_disjoint_paths, validate_output_path


def add_command(subparsers: shared.Subparsers) -> None:
    parser = shared.create_command_parser(subparsers, "evaluate", "score a model on labelled data", run_evaluate)
    shared.add_predictor_arguments(parser)
    shared.add_json_flag(parser)
    parser.add_argument(
        "--report", type=Path, metavar="OUT.html", help="write a confusion matrix and the most confident errors"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the report if it exists")
    shared.add_input_arguments(parser)


def run_evaluate(arguments: Namespace) -> None:
    reading, rejects = shared.get_read_options(arguments)
    validate_disjoint_paths(arguments.inputs, report=arguments.report, rejects=rejects)
    if arguments.report:
        validate_output_path(arguments.report, overwrite=arguments.overwrite)
    predictor = shared.create_predictor(arguments)
    from bertre.evaluation.report import write_report

    predictor.validate_input_paths(arguments.inputs)
    with record_rejected_documents(reading, rejects, writes=predictor.is_main_process) as reading:
        evaluation = predictor.evaluate(arguments.inputs, reading)
    if predictor.is_main_process:
        if arguments.report:
            write_report(arguments.report, Path(arguments.model).resolve().name, evaluation)
        print(json.dumps(evaluation.scores, indent=2) if arguments.json else format_scores(evaluation.scores))
        shared.log_input_summary(reading)
