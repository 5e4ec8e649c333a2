"""`bertre ensemble`"""

from argparse import Namespace

from bertre.cli import arguments as shared
from bertre.cli.text import format_table
from bertre.formats import record_rejected_documents
from bertre.runtime.tuning import tune_process
from bertre.utils.options import add_options


def add_command(subparsers: shared.Subparsers) -> None:
    summary = "combine models into one that averages their probabilities"
    parser = shared.create_command_parser(subparsers, "ensemble", summary, run_ensemble)
    parser.add_argument("models", nargs="+", metavar="MODEL", help="directories or Hub ids")
    weighting = parser.add_mutually_exclusive_group()
    weighting.add_argument("--weights", nargs="+", type=float, metavar="W", help="one for each model (default: equal)")
    weighting.add_argument("--fit", metavar="IN", help="fit the weights on this validation data")
    add_options(parser, shared.ModelOutputOptions)
    shared.add_read_options(parser)


def run_ensemble(arguments: Namespace) -> None:
    tune_process(for_prediction=True)
    output, reading, rejects = shared.parse_model_output_arguments(arguments, arguments.models, "fit")
    from bertre.inference.predictor import Predictor
    from bertre.models.ensemble import EnsembleForRelationClassification

    model = EnsembleForRelationClassification.from_members(arguments.models, arguments.weights)
    if arguments.fit:
        with record_rejected_documents(reading, rejects) as reading:
            Predictor(model, progress=True).fit_weights(arguments.fit, reading)
    output.save_model(model)
    rows = [(member.config.architecture, f"{weight:.3f}") for member, weight in model.get_weighted_members()]
    print(format_table([("member", "weight"), *rows]))
    if arguments.fit:
        shared.log_input_summary(reading)
