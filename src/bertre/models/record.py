"""The type of `config.record`: what the model card reports. It contains no training text."""

from typing import Any, Literal, NotRequired, TypedDict

from bertre.evaluation.scores import Scores


class ExportRecord(TypedDict):
    """The agreement of an export with its source model, measured on `pairs` pairs of `data`."""

    weights: Literal["fp32", "int8"]
    data: str
    pairs: int
    label_agreement: float
    mean_difference: float
    speedup: NotRequired[float]
    """The source's scoring time divided by the export's, on the machine that created the export."""


class ModelRecord(TypedDict, total=False):
    dataset: str | None
    """The name of a public corpus, or None for the user's own data."""
    dataset_args: list[str]
    model_name: str
    language: str
    """The language of the training text, if the user named it."""
    argument_counts: dict[str, int]
    """How many head entities a training loop other than `RelationTrainer`'s saw: "all", and the "untyped" ones."""
    data: dict[str, Any]
    """The statistics of the training documents, from `inspect_documents`."""
    settings: dict[str, bool | int | float | str]
    """The training hyperparameters."""
    scores: dict[str, Scores]
    """`Evaluation.scores`, by split name."""
    export: ExportRecord
    distillation: dict[str, str | int | None]
    """The teacher's Hub id and architecture, and the number of unlabelled documents."""
