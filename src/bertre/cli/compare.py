"""`bertre compare`."""

import json
from argparse import ArgumentParser, Namespace, _SubParsersAction

from bertre.cli.text import format_comparison
from bertre.experiments.options import ComparisonOptions, add_job_options
from bertre.utils.options import add_options, get_option_values


def add_command(subparsers: "_SubParsersAction[ArgumentParser]") -> None:
    parser = subparsers.add_parser(
        "compare",
        help="train several models over seeds and folds, and test their differences",
        description="Train several models over seeds and folds, and test their differences.",
        allow_abbrev=False,
    )
    parser.add_argument("--json", action="store_true", help="print the table as JSON")
    add_options(parser, ComparisonOptions)
    add_job_options(parser)
    parser.set_defaults(run=run_command, extra_argv=[])


def run_command(arguments: Namespace) -> None:
    from bertre.experiments.comparison import Comparison
    from bertre.experiments.job import TrainingJob
    from bertre.runtime.processes import get_process_state

    job = TrainingJob.from_arguments(arguments, arguments.extra_argv)
    rows = Comparison(job, **get_option_values(ComparisonOptions, arguments)).run()
    if get_process_state().is_main_process:
        print(json.dumps(rows, indent=2) if arguments.json else format_comparison(rows))
