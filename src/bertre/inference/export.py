"""Export of a model to ONNX, validated by its agreement with the source model."""

from copy import deepcopy
from dataclasses import replace
from itertools import islice
from random import Random
from time import perf_counter
from typing import Literal

import numpy as np

from bertre.backends.onnx_export import convert_to_onnx
from bertre.backends.registry import create_backend
from bertre.data.documents import Document, Entity, Relation
from bertre.decoding.entities import align_spans
from bertre.decoding.objectives import get_objective
from bertre.formats import Source, read_documents
from bertre.inference.entity_scorer import score_spans
from bertre.inference.predictor import Predictor
from bertre.models.base import RelationModel
from bertre.models.encoder_model import EncoderRelationModel
from bertre.models.ensemble import EnsembleForRelationClassification
from bertre.models.exported import ExportedConfig, ExportedForRelationClassification
from bertre.models.loading import resolve_model
from bertre.models.record import ExportRecord
from bertre.runtime.devices import has_native_bf16
from bertre.runtime.precision import Precision
from bertre.tasks.schema import Schema
from bertre.utils.errors import BertreError
from bertre.utils.files import PathLike

Weights = Literal["fp32", "int8"]

# The limits on a pair's largest difference between the source's probabilities and the export's, averaged over pairs.
_TOLERANCES = {"fp32": 0.001, "int8": 0.05}
# The limits for the one pair of a long sequence, whose quantization error is not averaged.
_LONG_SEQUENCE_TOLERANCES = {"fp32": 0.001, "int8": 0.25}
_MAX_VALIDATION_DOCUMENT_COUNT = 500
_COPIED_CONFIG_FIELDS = (
    "encoder_name", "freeze_encoder", "is_padding_sensitive", "temperature", "decision_thresholds", "id2label",
    "label2id", "record",
)  # fmt: skip
_SYNTHETIC_DOCUMENT_COUNT = 96
_SENTENCE_TEMPLATES = (
    "{} inhibits {} .",
    "{} was located in {} , according to the report .",
    "We found that {} did not change the level of {} in any of the groups that were studied .",
    "After {} was added , the mixture was heated for two hours with {} and then left to cool .",
    "{} , which is part of {} , has been known to cause problems for many years .",
    "The effect of {} is increased by {} , so they should not be used together .",
)
_MENTIONS = ("aspirin", "COX-1", "the engine", "Anna Weber", "Hà Nội", "protein kinase C", "the city council", "water")


def export_model(
    model: RelationModel | PathLike, *, int8: bool = False, documents: Source | None = None
) -> RelationModel:
    """Convert a model to ONNX, for prediction on a CPU. Requires the "export" extra.

    An export whose probabilities differ from the source's by more than 0.001 on average, or 0.05 with `int8`,
    is an error.

    Args:
        model: A model, a directory or a Hub id. An ensemble is exported member by member.
        int8: Quantize the encoder's weights to 8 bits.
        documents: The data on whose first 500 documents the agreement and the speed are measured. Defaults to
            synthetic sentences.

    Returns:
        The export, which works wherever a model does except in training. `config.record["export"]` has the agreement,
        and the speedup over `model` on this machine.

    Example:
        >>> from bertre import export_model
        >>> exported = export_model("model", documents="dev.jsonl")
        >>> exported.config.record["export"]["label_agreement"]
        1.0
        >>> exported.save_pretrained("exported")
    """
    source = resolve_model(model)
    members, weights = zip(*source.get_weighted_members(), strict=True)
    if not all(isinstance(member, EncoderRelationModel) for member in members):
        raise BertreError("`model` is or contains an export; export the model that it was created from")
    if documents is None:
        sample = _generate_synthetic_documents(source.processor.schema)
    else:
        sample = list(islice(read_documents(documents), _MAX_VALIDATION_DOCUMENT_COUNT))
    expected, source_seconds = _measure_scoring(source, "fp32", sample)

    exports = [_export_member(member, int8=int8) for member in members]
    exported = exports[0] if len(exports) == 1 else EnsembleForRelationClassification.from_members(exports, weights)
    precision: Precision = "auto" if int8 else "fp32"
    actual, export_seconds = _measure_scoring(exported, precision, sample)
    difference = _validate_difference(expected, actual, "int8" if int8 else "fp32")
    objective, threshold = get_objective(source.processor.schema), source.get_decision_thresholds().get("given")
    expected_labels, actual_labels = (
        objective.select_labels(table, table[:, : objective.label_count] >= threshold if threshold else None)
        for table in (expected, actual)
    )
    agreement: ExportRecord = {
        "weights": "int8" if int8 else "fp32",
        "data": "synthetic text" if documents is None else "validation data",
        "pairs": len(expected),
        "label_agreement": float((expected_labels == actual_labels).all(1).mean()),
        "mean_difference": difference,
    }
    for member, member_export in zip(members, exports, strict=True):
        _validate_long_sequence(member, member_export, agreement["weights"])
        if (task := member.processor.entity_task) is not None:
            backends = create_backend(member, "fp32"), create_backend(member_export, precision)
            spans = zip(*(score_spans(sample, backend, task, None) for backend in backends), strict=True)
            tables = [np.concatenate(table) for table in zip(*(align_spans(item)[1] for item in spans), strict=True)]
            if len(tables[0]):
                _validate_difference(tables[0], tables[1], agreement["weights"])
    # The speedup is that at the default precision, which is not always the one that the agreement needs.
    if has_native_bf16(source.device):
        _, source_seconds = _measure_scoring(source, "auto", sample)
    if has_native_bf16(exported.device) and not int8:
        _, export_seconds = _measure_scoring(exported, "auto", sample)
    agreement["speedup"] = round(source_seconds / export_seconds, 2)
    exported.config.record = (exported.config.record or {}) | {"export": agreement}
    exported.card = source.card
    return exported


def _export_member(model: EncoderRelationModel, *, int8: bool) -> ExportedForRelationClassification:
    settings = deepcopy({name: getattr(model.config, name) for name in _COPIED_CONFIG_FIELDS})
    config = ExportedConfig(source_architecture=model.config.architecture, int8=int8, integer_matmul=int8, **settings)
    if config.record:
        config.record.pop("scores", None)  # They were not measured on the export.
    processor = model.processor
    examples = _generate_synthetic_documents(processor.schema)[:3]
    exported = ExportedForRelationClassification(config)
    for name, content in convert_to_onnx(model, processor(examples), int8=int8).items():
        exported.set_graph(content, name)
    exported.processor = processor
    return exported.eval()


def _validate_long_sequence(source: EncoderRelationModel, exported: RelationModel, weights: Weights) -> None:
    """Detect a graph that is correct only for sequences as short as those that it was traced on."""
    document = _generate_synthetic_documents(source.processor.schema)[0]
    text = document.text + "and water " * (source.processor.max_length // 2)
    documents = [replace(document, text=text, sentences=[(0, len(text))])]
    predictors = (Predictor(model, precision="fp32", entities="given") for model in (source, exported))
    expected, actual = (next(predictor.score(documents)).probabilities for predictor in predictors)
    if not np.allclose(actual, expected, rtol=0, atol=_LONG_SEQUENCE_TOLERANCES[weights]):
        raise BertreError(
            "the export's probabilities differ from the source's on a long sequence; use the source model"
        )


def _measure_scoring(model: RelationModel, precision: Precision, documents: list[Document]) -> tuple[np.ndarray, float]:
    """Return the probabilities [pairs, labels] and the seconds that they take once the model is compiled."""
    predictor = Predictor(model, precision=precision, entities="given", progress=True)
    list(predictor.score(_generate_synthetic_documents(predictor.schema)[:1]))
    start = perf_counter()
    tables = [scored.probabilities for scored in predictor.score(documents)]
    seconds = perf_counter() - start
    if not sum(map(len, tables)):
        raise BertreError("the validation data has no pair on which to measure the export's agreement")
    return np.concatenate(tables), seconds


def _validate_difference(expected: np.ndarray, actual: np.ndarray, weights: Weights) -> float:
    """Return the mean difference of two probability tables [pairs, labels], or raise an error if it is too high."""
    difference = float(np.abs(expected - actual).max(1).mean())
    if not difference <= _TOLERANCES[weights]:  # Also true for NaN.
        raise BertreError(
            f"the export's probabilities differ from the source's by {difference:.3f} on average, and the limit is "
            f"{_TOLERANCES[weights]}; "
            + ("export without `int8=True`" if weights == "int8" else "use the source model")
        )
    return difference


def _generate_synthetic_documents(schema: Schema) -> list[Document]:
    """Return documents of varied length with the schema's entity types, because a checkpoint contains no text."""
    generator = Random(0)
    type_pairs: list[tuple[str | None, ...]] = (
        [tuple(pair) for pairs in schema.argument_types.values() for pair in pairs]
        or [(type, type) for type in schema.entity_types]
        or [(None, None)]
    )
    documents = []
    for index in range(_SYNTHETIC_DOCUMENT_COUNT):
        text, relations = "", []
        entities: list[Entity] = []
        for template in generator.choices(_SENTENCE_TEMPLATES, k=1 + index % 3):
            *prefixes, suffix = template.split("{}")
            mentions = generator.sample(_MENTIONS, 2)  # Equal names would be one concept.
            for prefix, mention, type in zip(prefixes, mentions, generator.choice(type_pairs), strict=True):
                text += prefix + mention
                entities.append(Entity(f"T{len(entities)}", len(text) - len(mention), len(text), type))
            text += suffix + " "
            relations.append(Relation(entities[-2].id, entities[-1].id))
        documents.append(Document(str(index), text, entities, relations, [(0, len(text))]))
    return documents
