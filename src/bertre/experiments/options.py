"""The options of a training job and of a comparison. This module loads no torch, so that `--help` is quick."""

import json
import re
from argparse import ArgumentParser, ArgumentTypeError
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Annotated, Any, Literal

from msgspec import Meta

from bertre.corpora import CORPORA
from bertre.formats import ReadOptions, RejectOptions
from bertre.processing.markers import MarkerStyle
from bertre.tasks.definition import TaskOptions
from bertre.tasks.entities import EntityMode
from bertre.training.options import RelationTrainingOptions
from bertre.training.recipes import RecipeName
from bertre.utils.files import PathLike
from bertre.utils.options import add_options, option
from bertre.utils.validation import NonNegativeInt, PositiveInt, Probability, ProperFraction

Strategy = Literal["frozen", "fine-tuned"]
FoldUnit = Literal["document", "example"]
_Weight = Annotated[float, Meta(gt=0, le=1e9)]

_data_option = partial(option, group="data")
_model_option = partial(option, group="model")
_output_option = partial(option, group="output")
_comparison_option = partial(option, group="comparison")
_distillation_option = partial(option, group="distillation")


def _parse_config_overrides(text: str) -> dict[str, Any]:
    """Parse `pooling=mean,kernel_sizes=[3,5]`. A value that is not JSON is a string."""
    overrides = {}
    for item in filter(None, re.split(r",(?![^\[]*\])", text)):
        name, separator, value = item.strip().partition("=")
        if not separator:
            raise ArgumentTypeError(f"expected NAME=VALUE pairs such as pooling=mean,channels=64, got {text}")
        try:
            overrides[name] = json.loads(value.lower() if value in ("True", "False") else value)
        except ValueError:
            overrides[name] = value
    return overrides


@dataclass
class JobOptions(TaskOptions, RejectOptions):
    """The fields of `TrainingJob` that are flags."""

    output_dir: PathLike = _output_option(help="the output directory; an interrupted run in it resumes", metavar="DIR")
    model_name_or_path: PathLike | None = _model_option(
        None,
        "the Hub id or directory of an encoder, or of a bertre model to continue from "
        "(default: google-bert/bert-base-uncased, or its multilingual cased variant for accented text)",
        metavar="MODEL",
    )
    _: KW_ONLY
    architecture: str | None = _model_option(
        None, "default: one-pass for documents, segmcnn for given pairs", metavar="NAME"
    )
    entities: EntityMode | None = _model_option(
        None,
        "predicted also trains the model to find entities in raw text "
        "(default: predicted when training on documents with typed entities; given in a comparison)",
    )
    freeze_encoder: bool = _model_option(False, "train only the head, on cached hidden states")
    recipe: RecipeName = _model_option("default", "tuned hyperparameters, or those of the papers")
    marker_style: MarkerStyle | None = _model_option(None, "how entities are marked in the input")
    max_seq_length: PositiveInt | None = _model_option(None, "the window in tokens (default: 256)", metavar="N")
    config_overrides: dict[str, Any] = _model_option(
        help="fields of the architecture's config, with JSON values",
        default_factory=dict,
        metavar="A=1,B=2",
        parse=_parse_config_overrides,
    )
    allow_pickle: bool = _model_option(False, "accept an encoder that has only pickled weights")
    allow_accent_stripping: bool = _model_option(False, "train on accented text although the tokenizer removes accents")
    train_file: list[PathLike] = _data_option(
        help="files or directories of training data, or - for stdin", default_factory=list, metavar="IN"
    )
    validation_file: list[PathLike] = _data_option(help="dev data", default_factory=list, metavar="IN")
    test_file: list[PathLike] = _data_option(help="test data", default_factory=list, metavar="IN")
    dataset_name: str | None = _data_option(None, f"{', '.join(CORPORA)} or a Hub data set", metavar="NAME")
    dataset_config_name: str | None = _data_option(None, "the configuration of a Hub data set", metavar="NAME")
    data_dir: PathLike | None = _data_option(None, "the named corpus's directory (default: download it)", metavar="DIR")
    validation_split: ProperFraction | None = _data_option(
        None, "the fraction of the training data to hold out as dev data (default: 0.1)", metavar="FRACTION"
    )
    train_on_validation: bool = _data_option(False, "train on the dev data too, and keep the last epoch")
    skip_test: bool = _data_option(False, "do not score the test split, as when tuning")
    max_train_samples: PositiveInt | None = _data_option(None, "train on the first N documents", metavar="N")
    max_eval_samples: PositiveInt | None = _data_option(None, "validate on the first N documents", metavar="N")
    max_predict_samples: PositiveInt | None = _data_option(None, "test on the first N documents", metavar="N")
    overwrite_output_dir: bool = _output_option(False, "replace the output of an earlier run")
    license: str | None = _output_option(None, "the model card's licence, such as apache-2.0", metavar="ID")


@dataclass(kw_only=True)
class ComparisonOptions:
    """The fields of `Comparison` that are flags."""

    architectures: list[str] = _comparison_option(help="the architectures to compare", metavar="NAME")
    encoders: list[str] | None = _comparison_option(None, "default: --model_name_or_path", metavar="ENCODER")
    strategies: list[Strategy] | None = _comparison_option(None, "default: fine-tuned")
    seeds: PositiveInt = _comparison_option(3, "the number of runs of each model", metavar="N")
    folds: int | None = _comparison_option(
        None, "cross-validate on the training data (default: score the test split)", metavar="K"
    )
    group_by: FoldUnit = _comparison_option("document", "the unit that a fold keeps together")
    ensemble: bool = _comparison_option(False, "add a row for the mean of the architectures' probabilities")
    ensemble_weights: list[_Weight] | None = _comparison_option(
        None, "a weight for each of --architectures, such as 0.4 0.6 (default: equal)", metavar="W", parse=float
    )
    report: PathLike | None = _comparison_option(None, "default: report.html in --output_dir", metavar="OUT.html")


@dataclass(kw_only=True)
class DistillationOptions:
    """The fields of `DistillationJob` that are flags, apart from the teacher."""

    unlabeled_file: list[PathLike] = _distillation_option(
        help="more text for the teacher to label; its own relations are ignored", default_factory=list, metavar="IN"
    )
    ignore_unlabeled_entities: bool = _distillation_option(
        False, "let the teacher find the entities of --unlabeled_file even where it lists some"
    )
    name_swaps: NonNegativeInt = _distillation_option(
        1, "the number of copies of the training data with other entity names, for the teacher to label", metavar="N"
    )
    teacher_weight: Probability = _distillation_option(
        0.5, "the weight of the teacher's probabilities where there is a gold label", metavar="FRACTION"
    )
    teacher_cache: PathLike | None = _distillation_option(
        None, "the directory that keeps the teacher's outputs (default: in --output_dir)", metavar="DIR"
    )


def add_distillation_options(parser: ArgumentParser) -> None:
    parser.add_argument("teacher", metavar="TEACHER", help="a model, ensemble or export: a directory or a Hub id")
    add_options(parser, DistillationOptions)
    add_job_options(parser)


def add_job_options(parser: ArgumentParser) -> None:
    """Add the flags of a job. Those of `TrainingArguments` need torch, so `parse_known_args` leaves them over."""
    for title in ("data", "model", "output"):  # Creating these sections first puts them first in the help.
        parser.add_argument_group(title)
    add_options(parser, JobOptions)
    parser._option_string_actions["--output_dir"].required = False  # The JSON file may set it.
    parser.epilog = "A JSON file as the first argument sets options by name. Flags override it."
    add_options(parser, ReadOptions)
    description = (
        "The recipe overrides the defaults below. Fields of transformers.TrainingArguments are flags too: "
        "--learning_rate, --num_train_epochs, --seed, --push_to_hub, --hub_model_id, --hub_private_repo and so on."
    )
    add_options(parser.add_argument_group("training", description), RelationTrainingOptions)
