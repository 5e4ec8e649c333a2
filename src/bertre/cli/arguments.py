"""Arguments that several commands share."""

import logging
from argparse import ArgumentParser, Namespace, _SubParsersAction
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

from bertre.data.report import InputReport
from bertre.formats import OUTPUT_FORMATS, ReadOptions, RejectOptions
from bertre.inference.options import ScoringOptions
from bertre.runtime.tuning import tune_process
from bertre.utils.errors import BertreError
from bertre.utils.files import PathLike, resolve_path
from bertre.utils.manifest import OutputDirectory
from bertre.utils.options import add_options, get_option_values, option
from bertre.utils.outputs import validate_disjoint_paths
from bertre.utils.validation import validate_fields

if TYPE_CHECKING:
    from bertre.inference.predictor import Predictor
    from bertre.models.base import RelationModel

logger = logging.getLogger(__name__)

Options = TypeVar("Options")
Subparsers = _SubParsersAction


@dataclass
class DocumentOutputOptions:
    output: Path | None = option(
        None,
        "a .jsonl, .csv, .tsv, .parquet, .html, .pubtator or .graphml file, or a directory for brat (default: stdout)",
        metavar="OUT",
        parse=Path,
        group="writing",
    )
    output_format: str | None = option(
        None, "overrides the format that the name implies", choices=OUTPUT_FORMATS, group="writing"
    )
    aggregate: Literal["concept"] | None = option(
        None, "write one row for each edge between concepts, with its evidence", group="writing"
    )
    overwrite: bool = option(False, "replace the output if it exists", group="writing")


@dataclass
class ModelOutputOptions:
    output_dir: Path = option(help="the directory to save the model in", metavar="DIR", parse=Path)
    overwrite_output_dir: bool = option(False, "replace a model that bertre saved there")
    license: str | None = option(None, "the model card's licence, as a Hub id such as apache-2.0", metavar="ID")
    push_to_hub: bool = option(False, "upload the model")
    hub_model_id: str | None = option(None, "default: the name of --output_dir", metavar="OWNER/NAME")
    hub_private_repo: bool = option(False, "make a new repository private")

    def validate(self, source_models: list[str]) -> None:
        """Raise any error that saving would raise, before the model is built from `source_models`."""
        from bertre.models.checkpoints import MODEL_OUTPUT
        from bertre.models.hub import open_repository

        if resolve_path(self.output_dir) in map(resolve_path, source_models):
            raise BertreError(
                f"`output_dir` ({self.output_dir}) is a source model, which would be lost; choose another"
            )
        if self.hub_private_repo and not self.push_to_hub:
            raise BertreError("`hub_private_repo` needs `push_to_hub`")
        OutputDirectory(self.output_dir, MODEL_OUTPUT).validate(overwrite=self.overwrite_output_dir)
        if self.push_to_hub:
            with open_repository(self._repo_id, private=self.hub_private_repo or None):
                pass

    def save_model(self, model: "RelationModel") -> None:
        if self.license is not None:
            model.set_license(self.license)
        model.save_pretrained(
            self.output_dir, push_to_hub=self.push_to_hub, repo_id=self._repo_id, private=self.hub_private_repo or None
        )

    @property
    def _repo_id(self) -> str:
        return self.hub_model_id or self.output_dir.resolve().name


def create_command_parser(
    subparsers: Subparsers, name: str, summary: str, run: Callable[[Namespace], None], epilog: str | None = None
) -> ArgumentParser:
    description = f"{summary[0].upper()}{summary[1:]}."
    parser = subparsers.add_parser(name, help=summary, description=description, epilog=epilog, allow_abbrev=False)
    parser.set_defaults(run=run)
    return parser


def parse_options(cls: type[Options], arguments: Namespace) -> Options:
    options = cls(**get_option_values(cls, arguments))
    validate_fields(options)
    return options


def add_json_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_input_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "inputs", nargs="+", type=Path, metavar="IN", help="files, directories, or - for standard input"
    )
    add_read_options(parser)


def add_read_options(parser: ArgumentParser) -> None:
    add_options(parser, ReadOptions)
    add_options(parser, RejectOptions)


def get_read_options(arguments: Namespace) -> tuple[ReadOptions, PathLike | None]:
    """Return the reading options, with a report for `log_input_summary`, and the `rejects` path."""
    reading = ReadOptions(**get_option_values(ReadOptions, arguments), report=InputReport())
    return reading, parse_options(RejectOptions, arguments).rejects


def parse_model_output_arguments(
    arguments: Namespace, source_models: list[str], input_parameter: str
) -> tuple[ModelOutputOptions, ReadOptions, PathLike | None]:
    """Validate the arguments of a command that derives a model from `source_models`.

    `input_parameter` names its optional input, without which reading options are refused. Returns the output
    options, followed by the result of `get_read_options`.
    """
    output = parse_options(ModelOutputOptions, arguments)
    reading, rejects = get_read_options(arguments)
    input_path = getattr(arguments, input_parameter)
    if not input_path:
        for name in get_option_values(ReadOptions, arguments) | get_option_values(RejectOptions, arguments):
            raise BertreError(f"`{name}` applies to `{input_parameter}`, which is not set")
    validate_disjoint_paths(filter(None, [input_path]), output_dir=output.output_dir, rejects=rejects)
    output.validate(source_models)
    return output, reading, rejects


def log_input_summary(reading: ReadOptions) -> None:
    logger.info(reading.report.format_summary())


def add_predictor_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a directory or a Hub id")
    parser.add_argument("--revision", help="a branch, tag or commit on the Hub")
    add_options(parser, ScoringOptions)


def create_predictor(arguments: Namespace) -> "Predictor":
    tune_process(for_prediction=True)
    from bertre.inference.predictor import Predictor

    options = get_option_values(ScoringOptions, arguments)
    return Predictor(arguments.model, **options, revision=arguments.revision, progress=True, distributed=True)
