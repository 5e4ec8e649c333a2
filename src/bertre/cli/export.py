"""`bertre export`"""

from argparse import Namespace

from bertre.cli import arguments as shared
from bertre.formats import read_documents, record_rejected_documents
from bertre.runtime.tuning import tune_process
from bertre.utils.options import add_options
from bertre.utils.templating import format_percent


def add_command(subparsers: shared.Subparsers) -> None:
    summary = "write a model as ONNX, for faster prediction on a CPU"
    parser = shared.create_command_parser(subparsers, "export", summary, run_export)
    parser.add_argument("model", metavar="MODEL", help="a directory or a Hub id")
    parser.add_argument("--int8", action="store_true", help="quantize the encoder's weights")
    parser.add_argument(
        "--validation_file", metavar="IN", help="measure agreement and speed on this data (default: synthetic text)"
    )
    add_options(parser, shared.ModelOutputOptions)
    shared.add_read_options(parser)


def run_export(arguments: Namespace) -> None:
    tune_process(for_prediction=True)
    output, reading, rejects = shared.parse_model_output_arguments(arguments, [arguments.model], "validation_file")
    path = arguments.validation_file
    from bertre.inference.export import export_model

    with record_rejected_documents(reading, rejects) as reading:
        documents = read_documents(path, reading) if path else None
        model = export_model(arguments.model, int8=arguments.int8, documents=documents)
    output.save_model(model)
    agreement = (model.config.record or {})["export"]
    print(
        f"Agreement with the source model on {agreement['pairs']:,} pairs of {agreement['data']}: "
        f"{format_percent(agreement['label_agreement'])}% of labels equal, "
        f"mean probability difference {agreement['mean_difference']:.4f}."
    )
    print(f"Speedup over the source model on this machine: {agreement['speedup']:.2f}x.")
    if path:
        shared.log_input_summary(reading)
