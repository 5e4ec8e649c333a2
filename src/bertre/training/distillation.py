"""The training examples of a student, whose targets mix gold labels with a teacher's probabilities."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bertre.data.documents import Document, Entity
from bertre.decoding.decoder import Decoder
from bertre.processing.examples import Example, Targets, add_entity_padding, build_entity_examples, build_examples
from bertre.processing.processor import RelationProcessor
from bertre.tasks.entities import has_entity_annotation
from bertre.tasks.pairs import Candidates, ConceptPair, EvidencePair, Pair
from bertre.tasks.schema import Schema
from bertre.training.arguments import RelationTrainingArguments
from bertre.training.dataset import TrainingDataset
from bertre.training.teacher import TeacherOutput

_INDEX_KEY = "distillation_index"
_TARGET_DECIMALS = 5


class DistillationDataset(TrainingDataset):
    """Pairs are matched by entity id and spans by character offset, so the two models may tokenize differently.

    Args:
        gold_documents: The labelled documents, which `documents` refers to afterwards.
        gold_outputs: The teacher's output for each of them.
        other_outputs: Its outputs for unlabelled documents. Its decisions there stand for gold labels in sampling.
        teacher_schema: The column order of the teacher's probabilities.
        teacher_weight: The weight of those probabilities where there is a gold label.
        processor: The student's processor.
        args: The training arguments.
    """

    def __init__(
        self,
        gold_documents: Sequence[Document],
        gold_outputs: Sequence[TeacherOutput],
        other_outputs: Sequence[TeacherOutput],
        teacher_schema: Schema,
        teacher_weight: float,
        processor: RelationProcessor,
        args: RelationTrainingArguments,
    ) -> None:
        self._outputs = [*gold_outputs, *other_outputs]
        self._gold_count, self._teacher_weight = len(gold_documents), teacher_weight
        self._decoder = Decoder(teacher_schema, processor.schema, processor.protocol)
        predicted = [
            scored.to_document(teacher_schema, negatives=scored.candidates.is_given) for scored, _ in other_outputs
        ]
        documents = [
            replace(document, extra=document.extra | {_INDEX_KEY: index})
            for index, document in enumerate([*gold_documents, *predicted])
        ]
        super().__init__(documents, processor, args, args.seed)
        self.documents, self._outputs = gold_documents, []

    def _build_pair_examples(
        self, documents: Sequence[Document], processor: RelationProcessor, selection: dict[str, Any]
    ) -> list[Example]:
        task = processor.schema, processor.protocol
        examples = build_examples(documents, *task, processor.encode, **selection, soften_targets=self._soften_targets)
        return examples if processor.entity_task is None else list(map(add_entity_padding, examples))

    def _soften_targets(self, candidates: Candidates, targets: Targets) -> Targets:
        """A pair that the teacher did not score, such as one that violates the argument types, keeps its target."""
        index = candidates.document.extra[_INDEX_KEY]
        scored, weight = self._outputs[index].scored, self._teacher_weight if index < self._gold_count else 1.0
        teacher_rows = {
            _get_key(pair): row
            for row, pair in enumerate(scored.candidates.pairs)
            if not isinstance(pair, EvidencePair)
        }
        # The decoder maps the teacher's columns to the student's logits. A forbidden label has probability 0.
        logit_indices = self._decoder.build_logit_indices(scored.candidates.pairs)
        probabilities = np.zeros(logit_indices.shape)
        np.add.at(probabilities, (np.arange(len(logit_indices))[:, None], logit_indices), scored.probabilities)
        return [
            ((1 - weight) * np.array(target) + weight * probabilities[row]).round(_TARGET_DECIMALS).tolist()
            if (row := teacher_rows.get(_get_key(pair))) is not None
            else target
            for pair, target in zip(candidates.pairs, targets, strict=True)
        ]

    def _build_entity_examples(self, documents: Sequence[Document], processor: RelationProcessor) -> list[Example]:
        soft_documents = []
        for document in documents:
            index = document.extra[_INDEX_KEY]
            spans, has_gold = self._outputs[index].spans, index < self._gold_count and has_entity_annotation(document)
            if spans is not None or has_gold:
                weight = 0.0 if spans is None else self._teacher_weight if has_gold else 1.0
                gold = {
                    (e.start, e.end): replace(e, score=1.0) for e in document.entities if has_gold and not e.fragments
                }
                entities = _scale_scores(list(gold.values()), 1 - weight) + _scale_scores(spans or [], weight)
                soft_documents.append(Document(document.id, document.text, entities, sentences=document.sentences))
        return build_entity_examples(
            soft_documents, replace(processor.create_entity_feature_builder(), soft_labels=True)
        )


def _get_key(pair: Pair) -> tuple[str, str]:
    return (pair.head_concept, pair.tail_concept) if isinstance(pair, ConceptPair) else (pair.head.id, pair.tail.id)


def _scale_scores(entities: Sequence[Entity], weight: float) -> list[Entity]:
    return [replace(entity, score=weight * (entity.score or 0.0)) for entity in entities]
