"""`bertre distill`."""

from __future__ import annotations

import json
from argparse import Namespace
from typing import TYPE_CHECKING

from bertre.cli import arguments as shared
from bertre.cli.text import format_scores, format_table
from bertre.experiments.options import add_distillation_options
from bertre.utils.files import PathLike
from bertre.utils.templating import format_percent

if TYPE_CHECKING:
    from bertre.experiments.distillation import DistillationResult


def add_command(subparsers: shared.Subparsers) -> None:
    summary = "train a small model on the gold labels and on the probabilities of a teacher"
    parser = shared.create_command_parser(subparsers, "distill", summary, run_distill)
    shared.add_json_flag(parser)
    add_distillation_options(parser)
    parser.set_defaults(extra_argv=[])


def run_distill(arguments: Namespace) -> None:
    from bertre.experiments.distillation import DistillationJob
    from bertre.runtime.processes import get_process_state

    job = DistillationJob.from_arguments(arguments, arguments.extra_argv)
    result = job.run()
    if get_process_state().is_main_process:
        print(json.dumps(result, indent=2) if arguments.json else _format_result(result, job.output_dir))


def _format_result(result: DistillationResult, output_dir: PathLike) -> str:
    rows = [["", "dev F1", "from raw text", "pairs a second"]]
    for name in ("teacher", "student"):
        summary = result[name]
        scores = [format_percent(summary["f1"], 2), format_percent(summary["end_to_end_f1"], 2)]
        rows.append([name, *scores, f"{summary['pairs_per_second']:,.0f}"])
    sections = [f"{split}\n{format_scores(scores)}" for split, scores in result["scores"].items()]
    return "\n\n".join([*sections, f"The student is in {output_dir}.", format_table(rows)])
