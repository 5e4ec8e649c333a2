"""The options that the predictor, the pipeline and the CLI share. This module loads no torch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from bertre.formats.concept_map import ConceptMapSource
from bertre.runtime.precision import Precision
from bertre.tasks.entities import EntityMode
from bertre.tasks.protocol import CandidateMode
from bertre.utils.files import PathLike
from bertre.utils.options import option
from bertre.utils.validation import NonNegativeInt, PositiveInt, Probability

WorkerCount = NonNegativeInt | Literal["auto"]


@dataclass(kw_only=True)
class ScoringOptions:
    """Which pairs are scored, and how the model is run."""

    precision: Precision = option("auto", "auto is bf16 where the hardware supports it natively")
    batch_size: PositiveInt | None = option(None, "sequences per batch (default: by token count)", metavar="N")
    entities: EntityMode | None = option(
        None,
        "use only the input's entities, or only predicted ones (default: prediction finds them where there are none)",
    )
    candidates: CandidateMode | None = option(None, "generate all pairs, or classify the given ones")
    max_sentence_distance: NonNegativeInt | None = option(
        None, "pair entities up to N sentences apart (default: as in training)", metavar="N"
    )
    concept_map: ConceptMapSource | None = option(
        None, "a table of synonyms and concept ids, for entities that have no id", metavar="FILE"
    )


@dataclass(kw_only=True)
class DecodingOptions:
    """Which scored pairs become relations."""

    threshold: Probability = option(0.0, "drop relations that score below P", metavar="P")
    probabilities: bool = option(False, "write every scored pair, with all its probabilities")


@dataclass(kw_only=True)
class WorkerOptions:
    """How many processes share a corpus run."""

    num_workers: NonNegativeInt | None = option(
        None,
        "processes that read, tokenize and decode; 0 or 1 starts none (default: one for each core, up to 8, "
        "if the input is large)",
        metavar="N",
    )


@dataclass(kw_only=True)
class EntityOptions:
    """How entities are found in documents that have none."""

    ner: PathLike | Callable[..., Any] | None = option(
        None, "a token-classification model, for text without entities", metavar="MODEL"
    )
    allow_pickle: bool = option(False, "accept an --ner model that has only pickled weights")
