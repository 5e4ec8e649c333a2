"""`TrainingJob`: a training run from files to a saved and scored model."""

from __future__ import annotations

import logging
from argparse import ArgumentParser, Namespace
from contextlib import closing
from dataclasses import KW_ONLY, dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from transformers import TrainingArguments, set_seed

from bertre.data.documents import Document
from bertre.data.report import InputReport
from bertre.evaluation.scores import Scores
from bertre.experiments.job_file import read_job_file
from bertre.experiments.job_input import (
    get_corpus,
    list_input_paths,
    read_splits,
    report_dense_sentences,
    select_dev_documents,
    select_labelled,
)
from bertre.experiments.job_output import validate_results_output, write_results
from bertre.experiments.options import JobOptions, add_job_options
from bertre.experiments.splits import Splits, count_relations
from bertre.formats import ReadOptions
from bertre.models.encoder_model import EncoderRelationModel
from bertre.models.registry import get_architecture_class, select_architecture
from bertre.processing.encoder_files import find_saved_architecture, select_default_encoder
from bertre.processing.processor import RelationProcessor
from bertre.tasks.definition import define_task
from bertre.tasks.entities import EntityMode, has_entity_annotation
from bertre.tasks.protocol import Protocol
from bertre.tasks.schema import Schema
from bertre.training.arguments import RelationTrainingArguments, parse_training_arguments
from bertre.training.description import get_record
from bertre.training.options import RelationTrainingOptions
from bertre.training.processes import run_on_main_process
from bertre.training.recipes import get_recipe
from bertre.training.run_directory import RunDirectory
from bertre.training.trainer import RelationTrainer
from bertre.training.validation import validate_inherited_fields
from bertre.utils.errors import BertreError
from bertre.utils.options import get_option_values, register_flags
from bertre.utils.outputs import validate_disjoint_paths
from bertre.utils.validation import validate_fields

logger = logging.getLogger(__name__)


@dataclass
class TrainingJob(JobOptions):
    """`bertre train` in Python. Each flag that `bertre train --help` lists is a field, except for those below.

    `run` performs all steps. `examples/run_re.py` calls them one by one.

    Args:
        output_dir: The directory for the model, the scores and the checkpoints.
        model_name_or_path: The Hub id or directory of an encoder, or of a bertre model to continue from.
        reading: The flags of the section "reading".
        training: Fields of `RelationTrainingArguments`, which override the recipe.

    Example:
        >>> from bertre import TrainingJob
        >>> data = {"train_file": ["train.jsonl"], "test_file": ["dev.jsonl"]}
        >>> list(TrainingJob("job", "encoder", **data, training={"max_steps": 2}).run())
        ['test']
    """

    _: KW_ONLY
    reading: ReadOptions = field(default_factory=ReadOptions)
    training: dict[str, Any] = field(default_factory=dict)

    _add_options = staticmethod(add_job_options)

    def __post_init__(self) -> None:
        self.output_dir = Path(self.output_dir).expanduser()  # As `TrainingArguments` does.
        validate_fields(self, JobOptions)
        validate_inherited_fields(self.training)
        for name in ("hub_model_id", "hub_revision"):
            if self.training.get(name) and not self.training.get("push_to_hub"):
                raise BertreError(f"`{name}` has no effect without `push_to_hub=True`")
        for name, remedy in (
            ("do_train", "use `bertre evaluate`"),
            ("do_eval", 'set `eval_strategy="no"`'),
            ("do_predict", "set `skip_test=True`"),
        ):
            if self.training.get(name) is False:
                raise BertreError(f"`{name}=False` is not supported; {remedy}")

    @classmethod
    def from_command_line(cls, argv: list[str] | None = None) -> Self:
        """Create a job from the flags of `bertre train`.

        Args:
            argv: The flags, optionally after a JSON file that sets them by name. The default is `sys.argv[1:]`.

        Returns:
            The job.
        """
        parser = ArgumentParser(description="Train a model.", allow_abbrev=False)
        cls._add_options(parser)
        return cls.from_arguments(*parser.parse_known_args(argv))

    @classmethod
    def from_arguments(cls, arguments: Namespace, extra_argv: list[str]) -> Self:
        """Create a job from the result of `parse_known_args`.

        Args:
            arguments: The job's own flags, parsed.
            extra_argv: The flags of `TrainingArguments`, unparsed, and optionally a JSON file before them.

        Returns:
            The job.
        """
        register_flags(item.name for item in fields(TrainingArguments))
        has_file = bool(extra_argv) and extra_argv[0].lower().endswith(".json")
        own, reading, training = read_job_file(extra_argv[0], cls) if has_file else ({}, {}, {})
        own |= get_option_values(cls, arguments)
        reading |= get_option_values(ReadOptions, arguments)
        training |= get_option_values(RelationTrainingOptions, arguments)
        training |= parse_training_arguments(extra_argv[has_file:])
        if "output_dir" not in own:
            raise BertreError("`output_dir` is required")
        return cls(**own, reading=ReadOptions(**reading, report=InputReport()), training=training)

    def run(self) -> dict[str, Scores]:
        """Train, score and save the model. An interrupted run with the same settings and data is resumed.

        Returns:
            The scores on "validation" and "test", for each that exists.
        """
        splits = self.load_splits()
        trainer = self.build_trainer(self.build_model(splits), splits)
        trainer.train(resume_from_checkpoint=self.begin(trainer))
        return self.finish(trainer, splits)

    def load_splits(self) -> Splits:
        """Validate the output directory, and read the data.

        Returns:
            The documents of "train", and of "validation" and "test" where they exist.
        """
        outputs = {"rejects": self.rejects, "feature_cache": self.training.get("feature_cache")}
        validate_disjoint_paths(list_input_paths(self), output_dir=self.output_dir, **outputs)
        RunDirectory(self.output_dir).validate(overwrite=self.overwrite_output_dir)
        validate_results_output(self.output_dir)
        splits = self._read_splits()
        if self.training.get("do_predict") and not _get_test_documents(splits):
            raise BertreError("`do_predict` needs a labelled test split; set `test_file`")
        return splits

    def define_task(self, documents: list[Document], **schema_fields: Any) -> tuple[Schema, Protocol]:
        """Resolve the task of a new model from the options, the named corpus and the data.

        Args:
            documents: The training documents.
            **schema_fields: Fields of `Schema` that override the options.

        Returns:
            The schema and the protocol.
        """
        settings = self._get_task_settings()
        return define_task(documents, settings.pop("schema") | schema_fields, **settings)

    def build_model(self, splits: Splits) -> EncoderRelationModel:
        """Create a new head on the encoder, or extend the bertre model to continue from.

        Args:
            splits: The result of `load_splits`.

        Returns:
            The model, with its processor.
        """
        documents = splits["train"]
        source = self.model_name_or_path or select_default_encoder(documents)
        saved_architecture = find_saved_architecture(source)
        architecture = (
            self.architecture or saved_architecture or select_architecture(source, None, self.define_task(documents)[1])
        )
        recipe = get_recipe(self.recipe, architecture, frozen=self.freeze_encoder)
        # A saved model keeps its markers and config, so it takes only the recipe's training arguments.
        processor_settings, config_fields = ({}, {}) if saved_architecture else (recipe.processor, recipe.config)
        explicit_settings: dict[str, Any] = {"marker_style": self.marker_style, "max_length": self.max_seq_length}
        processor = RelationProcessor.from_encoder(
            source,
            documents,
            entities=self.entities or (None if saved_architecture else self._select_entity_mode(splits)),
            allow_accent_stripping=self.allow_accent_stripping,
            **self._get_task_settings(),
            **processor_settings | {name: value for name, value in explicit_settings.items() if value},
        )
        if self.freeze_encoder:
            config_fields = config_fields | {"freeze_encoder": True}
        set_seed(self.training.get("seed", recipe.training.get("seed", TrainingArguments.seed)))
        model = get_architecture_class(architecture).from_encoder(
            source, processor=processor, allow_pickle=self.allow_pickle, **config_fields | self.config_overrides
        )
        if self.license is not None:
            model.set_license(self.license)
        return model

    def build_trainer(self, model: EncoderRelationModel, splits: Splits) -> RelationTrainer:
        """Create the trainer with the recipe, holding out dev data if there is none and the corpus is large.

        Args:
            model: The result of `build_model`.
            splits: The result of `load_splits`.

        Returns:
            The trainer.
        """
        overrides = {name: value for name, value in self.training.items() if name != "resume_from_checkpoint"}
        if corpus := get_corpus(self):
            overrides.setdefault("max_relations_per_sentence", corpus.max_relations_per_sentence)
        if self.entities == "given":  # Learning untyped entities too would cost accuracy on the given types.
            overrides.setdefault("entity_type_mask_rate", 0.0)
        arguments = RelationTrainingArguments.for_model(model, self.output_dir, recipe=self.recipe, **overrides)
        may_hold_out = self.recipe != "paper" and self.training.get("eval_strategy") != "no"
        train, dev = select_dev_documents(self, splits, self.reading.report, may_hold_out=may_hold_out)
        trainer = self._create_trainer(model, arguments, train, dev)
        if max_relations := arguments.max_relations_per_sentence:
            report_dense_sentences(self.reading.report, train, model.processor, max_relations)
        trainer.run_directory.keep_checkpoints = any(name.startswith("save_") for name in self.training)
        if self.dataset_name and (corpus or not Path(self.dataset_name).exists()):  # A local path stays private.
            get_record(model)["dataset"] = self.dataset_name
        if self.language:
            get_record(model)["language"] = self.language
        if test_documents := _get_test_documents(splits):
            trainer.validate_evaluation_data(test_documents)
        elif "test" in splits:
            logger.warning(
                "The test split has no labelled relation, so there are no test scores. "
                "`bertre predict` labels it; with `skip_test=True`, the dev data is scored."
            )
        return trainer

    def begin(self, trainer: RelationTrainer) -> str | None:
        """Lock the output directory until `finish`, and remove the checkpoints of a run that is overwritten.

        Args:
            trainer: The result of `build_trainer`.

        Returns:
            The checkpoint to pass to `trainer.train`, if the same run was interrupted or one is named.
        """
        requested = str(self.training.get("resume_from_checkpoint"))
        checkpoint = None if requested.lower() in ("none", "true") else Path(requested)
        checkpoint = trainer.start_run(overwrite=self.overwrite_output_dir, checkpoint=checkpoint)
        return None if checkpoint is None else str(checkpoint)

    def finish(self, trainer: RelationTrainer, splits: Splits) -> dict[str, Scores]:
        """Score the test split, save the model and the scores, push the model if asked, and log the input report.

        Args:
            trainer: The trainer, after `train`.
            splits: The result of `load_splits`.

        Returns:
            The scores on "validation" and "test", for each that exists.
        """
        model = trainer.model

        def save() -> None:
            model.save_pretrained(self.output_dir)
            write_results(self.output_dir, get_record(model).get("scores", {}), trainer.state)

        with closing(trainer.run_directory):
            try:
                if test_documents := _get_test_documents(splits):
                    trainer.record_scores("test", test_documents)
            except Exception:
                trainer.save_model(_internal_call=True)  # A failure while testing must not lose the model.
                raise
            run_on_main_process(save)
            trainer.finish_run()
        if trainer.args.push_to_hub:
            trainer.push_to_hub()
        if trainer.is_world_process_zero():
            logger.info(self.reading.report.format_summary())
        return get_record(model).get("scores", {})

    def _read_splits(self) -> Splits:
        return read_splits(self, self.reading)

    def _create_trainer(
        self, model: EncoderRelationModel, args: TrainingArguments, train: list[Document], dev: list[Document] | None
    ) -> RelationTrainer:
        return RelationTrainer(model, args, train_dataset=train, eval_dataset=dev)

    @property
    def _needs_softmax_loss(self) -> bool:
        """Whether the options assume that the only loss is a softmax over one label for each pair."""
        return self.recipe == "paper" or bool(self.training.get("label_smoothing_factor"))

    def _select_entity_mode(self, splits: Splits) -> EntityMode:
        """Return "predicted" if the data lists all entities with types, unless an option needs given entities."""
        documents = [document for split in splits.values() for document in select_labelled(split)]
        if self._needs_softmax_loss or self.freeze_encoder or not all(map(has_entity_annotation, documents)):
            return "given"
        return "predicted" if self.define_task(splits["train"])[1].candidates == "all" else "given"

    def _get_task_settings(self) -> dict[str, Any]:
        """Return the arguments of `define_task` that the options or the named corpus set."""
        corpus = get_corpus(self)
        schema_defaults: dict[str, object] = {}
        if self._needs_softmax_loss and not (
            self.model_name_or_path and find_saved_architecture(self.model_name_or_path)
        ):
            schema_defaults = {"attributes": [], "multi_label": False}
        settings = {
            "schema": schema_defaults | self.get_schema_fields(self.dataset_name if corpus else None),
            "candidates": self.candidates or (corpus and corpus.candidates),
            "max_sentence_distance": self.max_sentence_distance,
            "language": self.language or (corpus and corpus.language),
        }
        return {name: value for name, value in settings.items() if value is not None}


def _get_test_documents(splits: Splits) -> list[Document]:
    """Return the labelled test documents, or none if they have no relation to score."""
    documents = select_labelled(splits.get("test", ()))
    return documents if count_relations(documents) else []
