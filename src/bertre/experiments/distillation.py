"""`DistillationJob`: a training job whose targets include the probabilities of a teacher."""

import logging
import time
from collections.abc import Sequence
from copy import copy
from dataclasses import KW_ONLY, asdict, dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from random import Random
from typing import Any, TypedDict

from bertre.data.documents import Document, Relation
from bertre.data.report import format_count
from bertre.evaluation.scores import Scores
from bertre.experiments.duplicates import DuplicateIndex
from bertre.experiments.job import TrainingJob
from bertre.experiments.job_input import (
    DEFAULT_VALIDATION_FRACTION,
    list_input_paths,
    read_all_splits,
    select_labelled,
    select_splits,
)
from bertre.experiments.options import DistillationOptions, add_distillation_options
from bertre.experiments.splits import Splits, count_relations, split_validation
from bertre.inference.predictor import Predictor
from bertre.models.base import RelationModel
from bertre.models.encoder_model import EncoderRelationModel
from bertre.models.loading import resolve_model
from bertre.tasks.definition import TaskOptions
from bertre.tasks.entities import EntityMode, has_entity_annotation
from bertre.training.arguments import RelationTrainingArguments
from bertre.training.description import get_record
from bertre.training.distillation import DistillationDataset
from bertre.training.name_swapping import collect_names, swap_names
from bertre.training.teacher import Teacher, TeacherOutput
from bertre.training.trainer import RelationTrainer
from bertre.utils.errors import BertreError, InputError, format_names
from bertre.utils.files import STATE_FILE_PREFIX, PathLike, resolve_path
from bertre.utils.options import option
from bertre.utils.outputs import validate_disjoint_paths
from bertre.utils.validation import validate_fields

logger = logging.getLogger(__name__)

_CACHE_DIRECTORY = f"{STATE_FILE_PREFIX}teacher"
_SPEED_SAMPLE_DOCUMENT_COUNT = 100


class ModelSummary(TypedDict):
    """A model's dev F1 with gold entities and from raw text, where they can be measured, and its speed."""

    f1: float | None
    end_to_end_f1: float | None
    pairs_per_second: float


class DistillationResult(TypedDict):
    teacher: ModelSummary
    student: ModelSummary
    scores: dict[str, Scores]


@dataclass
class DistillationJob(TrainingJob, DistillationOptions):
    """`bertre distill` in Python. It has the fields of `TrainingJob`, except that the teacher defines the task.

    Args:
        output_dir: The directory for the student, the scores and the checkpoints.
        model_name_or_path: The student's encoder, or a bertre model with the teacher's labels.
        teacher: A model, ensemble or export, or its directory or Hub id.
        unlabeled_file: More text for the teacher to label. Documents that repeat dev or test text are excluded.
        ignore_unlabeled_entities: Whether the teacher finds the entities even of unlabelled documents that have some.
        name_swaps: The number of copies of the training data with other entity names, for the teacher to label.
        teacher_weight: The weight of the teacher's probabilities where there is a gold label.
        teacher_cache: The directory that keeps the teacher's outputs. The default is inside `output_dir`.

    Example:
        >>> from bertre import DistillationJob
        >>> data = {"train_file": ["train.jsonl"], "validation_file": ["dev.jsonl"]}
        >>> result = DistillationJob("student", "encoder", teacher="model", **data, training={"max_steps": 2}).run()
        >>> result["teacher"]["f1"] > 0.5
        True
    """

    _: KW_ONLY
    teacher: RelationModel | PathLike = option(help="the teacher")

    _add_options = staticmethod(add_distillation_options)

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_fields(self, DistillationOptions)
        conflicts = [
            (not self.model_name_or_path, "name the student's encoder with `model_name_or_path`"),
            (self._teacher_path == resolve_path(self.output_dir), "`output_dir` is the teacher; choose another"),
            (self.training.get("label_smoothing_factor"), "`label_smoothing_factor` would replace the soft targets"),
            (
                self.ignore_unlabeled_entities and not self.unlabeled_file,
                "`ignore_unlabeled_entities` has no effect without `unlabeled_file`",
            ),
            *(
                (getattr(self, item.name) != item.default, f"the student has the teacher's task; omit `{item.name}`")
                for item in fields(TaskOptions)
            ),
        ]
        for is_conflict, message in conflicts:
            if is_conflict:
                raise BertreError(message)
        validate_disjoint_paths(list_input_paths(self), teacher_cache=self.teacher_cache)

    def run(self) -> DistillationResult:  # type: ignore[override]
        """Train, score and save the student, and compare it with the teacher. An interrupted run is resumed.

        Returns:
            Under "teacher" and "student", each one's dev `f1`, `end_to_end_f1` and `pairs_per_second`. Under
            "scores", the student's scores as from `TrainingJob.run`.
        """
        splits = self.load_splits()
        trainer = self.build_trainer(self.build_model(splits), splits)
        trainer.train(resume_from_checkpoint=self.begin(trainer))
        scores = self.finish(trainer, splits)
        logger.info("Comparing the teacher and the student.")
        teacher, student = (
            _summarize_model(model, trainer, self._dev_documents) for model in (self._teacher_model, trainer.model)
        )
        return {"teacher": teacher, "student": student, "scores": scores}

    @cached_property
    def _teacher_model(self) -> RelationModel:
        return resolve_model(self.teacher)

    @property
    def _teacher_path(self) -> Path | None:
        if isinstance(self.teacher, RelationModel) or not Path(self.teacher).exists():
            return None
        return resolve_path(self.teacher)

    def _read_splits(self) -> Splits:
        all_splits, self._unlabelled_documents = read_all_splits(self, self.reading)
        # With `skip_test` or a limit on samples, the student is still scored on all of these later.
        self._held_out_documents = [item for name, split in all_splits.items() if name != "train" for item in split]
        return select_splits(all_splits, self, self.reading.report)

    def _get_task_settings(self) -> dict[str, Any]:
        processor = self._teacher_model.processor
        settings = {"schema": processor.schema.to_dict(), **asdict(processor.protocol)}
        if processor.schema.level == "concept":
            del settings["max_sentence_distance"]
        return settings

    def _select_entity_mode(self, splits: Splits) -> EntityMode:
        return super()._select_entity_mode(splits) if self._teacher_model.processor.entity_task else "given"

    def _create_trainer(
        self,
        model: EncoderRelationModel,
        args: RelationTrainingArguments,
        train: list[Document],
        dev: list[Document] | None,
    ) -> RelationTrainer:
        teacher_model = self._teacher_model
        schema, student_schema = teacher_model.processor.schema, model.processor.schema
        if extra_names := {*student_schema.labels, *student_schema.attributes} - {*schema.labels, *schema.attributes}:
            raise BertreError(
                f"the student predicts {format_names(extra_names)}, and the teacher does not; "
                "name a plain encoder as `model_name_or_path`"
            )
        train, self._dev_documents = (train, dev) if dev else self._hold_out_documents(train)
        if self._dev_documents and self._dev_documents[0] not in self._held_out_documents:
            self.reading.report.add_note(
                "The dev data is held out from the training data. If the teacher was trained on it, both dev scores "
                "are too high; `validation_file` names other data."
            )
        # This refuses invalid arguments and data before the teacher runs.
        super()._create_trainer(model, copy(args), train, dev)
        predictor = _create_predictor(teacher_model, args)
        unlabelled = self._select_unlabelled(predictor)
        teacher = Teacher(predictor, Path(self.teacher_cache or Path(self.output_dir, _CACHE_DIRECTORY)))
        gold = select_labelled(train)
        gold_outputs, other_outputs = teacher.compute_outputs(gold), teacher.compute_outputs(unlabelled)
        other_outputs += self._label_swapped_copies(gold, other_outputs, teacher)
        teacher_model.to("cpu")
        logger.info(
            f"The teacher labels {format_count(len(gold), 'training document')}, "
            f"{format_count(len(unlabelled), 'unlabelled document')} and "
            f"{format_count(len(other_outputs) - len(unlabelled), 'document')} with swapped names."
        )
        dataset = DistillationDataset(
            gold, gold_outputs, other_outputs, schema, self.teacher_weight, model.processor, args
        )
        trainer = RelationTrainer(model, args, train_dataset=dataset, eval_dataset=dev)
        is_public = not isinstance(self.teacher, RelationModel) and self._teacher_path is None
        get_record(model)["distillation"] = {
            "teacher": str(self.teacher) if is_public else None,
            "teacher_architecture": teacher_model.config.architecture,
            "unlabelled_documents": len(unlabelled),
        }
        return trainer

    def _hold_out_documents(self, documents: list[Document]) -> tuple[list[Document], list[Document] | None]:
        """Hold out documents that are too few to select an epoch by, so that the two models can still be compared."""
        train, held_out = split_validation(documents, DEFAULT_VALIDATION_FRACTION)
        is_allowed = self.validation_split is None and not self.train_on_validation
        return (train, held_out) if is_allowed and count_relations(select_labelled(held_out)) else (documents, None)

    def _select_unlabelled(self, predictor: Predictor) -> list[Document]:
        """Return the unlabelled documents that the teacher can label, and count the others."""
        report, has_tagger = self.reading.report, predictor.model.processor.entity_task is not None
        index = DuplicateIndex([*self._held_out_documents, *(self._dev_documents or ())])
        documents = []
        for document in self._unlabelled_documents:
            document = _remove_labels(document, predictor, keep_entities=not self.ignore_unlabeled_entities)
            if index.has_duplicate(document):
                report.add_skipped("document", "unlabelled, but repeats dev or test text", document.location)
            elif document.raw and not has_tagger:
                raise InputError(
                    document.location,
                    "this unlabelled document has no entities, and the teacher does not predict any; "
                    'add them with `bertre predict --ner`, or train the teacher with `entities="predicted"`',
                )
            else:
                documents.append(document)
        predictor.validate_documents([document for document in documents if document.entities], self.reading)
        return documents

    def _label_swapped_copies(
        self, gold: list[Document], unlabelled: Sequence[TeacherOutput], teacher: Teacher
    ) -> list[TeacherOutput]:
        names = collect_names([*gold, *(output.scored.candidates.document for output in unlabelled)])
        outputs = []
        for seed in range(self.name_swaps):  # Independent of the training seed, so that runs share the cache.
            generator = Random(seed)
            copies = [(document, swap_names(document, names, generator)) for document in gold]
            documents = [
                _remove_labels(swapped, teacher.predictor) for item, swapped in copies if swapped.text != item.text
            ]
            outputs += teacher.compute_outputs(documents)
        return outputs


def _remove_labels(document: Document, predictor: Predictor, *, keep_entities: bool = True) -> Document:
    """Given pairs remain as pairs to classify."""
    if not keep_entities:
        document = replace(document, entities=[], relations=None, given_pairs=False, raw=True)
    pairs = [Relation(relation.head, relation.tail) for relation in document.relations or ()]
    relations = pairs if pairs and predictor.protocol.has_given_pairs(document) else None
    return replace(document, relations=relations, concept_relations=[], concept_level=False)


def _create_predictor(
    model: RelationModel, args: RelationTrainingArguments, entities: EntityMode = "given", *, distributed: bool = False
) -> Predictor:
    return Predictor(
        model.to(args.device),
        precision="auto" if args.bf16 else "fp32",
        batch_size=args.per_device_eval_batch_size or None,
        entities=entities,
        distributed=distributed,
    )


def _summarize_model(model: RelationModel, trainer: RelationTrainer, dev: list[Document] | None) -> ModelSummary:
    """Without `dev` documents, only the speed is measured, on training documents."""
    predictor = _create_predictor(model, trainer.args, distributed=True)
    documents = dev or trainer.train_dataset.documents[:_SPEED_SAMPLE_DOCUMENT_COUNT]
    list(predictor.score(documents[:2], is_partial=True))  # The first batch prepares the backend.
    start_time = time.perf_counter()
    evaluation = predictor.evaluate(documents)
    duration = time.perf_counter() - start_time
    summary = ModelSummary(
        f1=evaluation.scores["f1"] if dev else None,
        end_to_end_f1=None,
        pairs_per_second=evaluation.scores["candidates"] / duration,
    )
    if dev and model.processor.entity_task and all(map(has_entity_annotation, dev)):
        predictor = _create_predictor(model, trainer.args, "predicted", distributed=True)
        summary["end_to_end_f1"] = predictor.evaluate(dev).scores["f1"]
    return summary
