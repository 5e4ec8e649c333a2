"""`bertre train`."""

import json
from argparse import ArgumentParser, Namespace, _SubParsersAction

from bertre.cli.text import format_scores
from bertre.experiments.options import add_job_options


def add_command(subparsers: "_SubParsersAction[ArgumentParser]") -> None:
    parser = subparsers.add_parser("train", help="train a model", description="Train a model.", allow_abbrev=False)
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")
    add_job_options(parser)
    parser.set_defaults(run=run_command, extra_argv=[])


def run_command(arguments: Namespace) -> None:
    from bertre.experiments.job import TrainingJob
    from bertre.runtime.processes import get_process_state

    job = TrainingJob.from_arguments(arguments, arguments.extra_argv)
    results = job.run()
    if get_process_state().is_main_process:
        sections = [f"{split}\n{format_scores(scores)}" for split, scores in results.items()]
        sections.append(f"The model is in {job.output_dir}.")
        print(json.dumps(results, indent=2) if arguments.json else "\n\n".join(sections))
