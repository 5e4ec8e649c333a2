"""`RelationTrainer`: a `transformers.Trainer` for documents. It overrides only public methods."""

from __future__ import annotations

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from huggingface_hub import CommitInfo
from transformers import EvalPrediction, TrainingArguments
from transformers.trainer_utils import TrainOutput

from bertre.data.documents import Document
from bertre.decoding.scored import ScoredDocument
from bertre.evaluation.evaluation import Evaluation
from bertre.formats import Source, read_documents
from bertre.inference.predictor import Predictor
from bertre.models.encoder_model import EncoderRelationModel
from bertre.models.hub import open_repository
from bertre.processing.processor import RelationProcessor
from bertre.runtime.attention import use_eager_attention
from bertre.tasks.entities import EntityMode, validate_entity_annotation
from bertre.training.adapters import Adapters, unwrap_peft_model
from bertre.training.arguments import resolve_arguments
from bertre.training.calibration import calibrate_model
from bertre.training.dataset import TrainingDataset
from bertre.training.description import (
    compute_run_fingerprint,
    create_record,
    get_record,
    get_recorded_settings,
    log_training_data,
    validate_resumed_checkpoint,
)
from bertre.training.divergence import DivergenceCallback, DivergenceError
from bertre.training.early_stopping import ResumableEarlyStoppingCallback, validate_early_stopping
from bertre.training.feature_cache import FeatureCache
from bertre.training.options import RelationTrainingOptions
from bertre.training.processes import run_on_main_process
from bertre.training.run_directory import FEATURE_DIRECTORY, CheckpointCallback, RunDirectory
from bertre.training.steps import StepTrainer
from bertre.training.validation import (
    validate_arguments,
    validate_negatives,
    validate_processing_class,
    wrap_argument_errors,
)
from bertre.utils.errors import BertreError, format_names
from bertre.utils.files import PathLike
from bertre.utils.fingerprint import Fingerprint

if TYPE_CHECKING:
    from peft import PeftModel

logger = logging.getLogger(__name__)


class RelationTrainer(StepTrainer):
    """Trains a relation model on documents.

    Args:
        model: A model from `from_encoder` or `from_pretrained`, or the result of `peft.get_peft_model` for one. The
            head is always trained, and `train` ends by merging the adapters into the weights.
        args: The training arguments, or an output directory to train with the model's default recipe.
        train_dataset: The training documents, as anything that `read_documents` accepts.
        eval_dataset: Dev documents. They select the best epoch and calibrate the scores, and the model card reports
            the scores on them.
        processing_class: The model's processor, which is also the default.
        **options: Other arguments of `transformers.Trainer`, such as `callbacks`. `compute_metrics` receives
            probabilities and label ids.

    Example:
        >>> from bertre import AutoModelForRelationClassification, RelationTrainer, RelationTrainingArguments
        >>> model = AutoModelForRelationClassification.from_encoder("encoder", "train.jsonl")
        >>> arguments = RelationTrainingArguments.for_model(model, "out", max_steps=2)
        >>> trainer = RelationTrainer(model, arguments, train_dataset="train.jsonl", eval_dataset="dev.jsonl")
        >>> trainer.train().global_step
        2
        >>> trainer.save_model()
    """

    def __init__(
        self,
        model: EncoderRelationModel | PeftModel,
        args: TrainingArguments | PathLike = "runs/model",
        *,
        train_dataset: Source | TrainingDataset | None = None,
        eval_dataset: Source | None = None,
        processing_class: RelationProcessor | None = None,
        **options: Any,
    ) -> None:
        model, peft_model = unwrap_peft_model(model)
        if not isinstance(model, EncoderRelationModel):
            raise BertreError(f"a {type(model).__name__} cannot be trained; train the models that it is made from")
        if unsupported := options.keys() & {"data_collator", "model_init", "preprocess_logits_for_metrics"}:
            raise BertreError(f"RelationTrainer does not support {format_names(unsupported)}")
        if processing_class is not None:
            model.processor = model.processor or processing_class
            validate_processing_class(processing_class, model.processor)
        args = resolve_arguments(args, model, has_dev_data=eval_dataset is not None)
        self._options = args if isinstance(args, RelationTrainingOptions) else RelationTrainingOptions()
        validate_arguments(
            args,
            self._options,
            model,
            has_dev_data=eval_dataset is not None,
            has_custom_metrics=options.get("compute_metrics") is not None,
        )
        validate_early_stopping(args, self._options.early_stopping_patience)
        self._adapters = Adapters(model, peft_model, self._options.lora_rank)
        if model.processor.entity_task is not None and (args.label_smoothing_factor or "compute_loss_func" in options):
            raise BertreError('`entities="predicted"` does not support `label_smoothing_factor` or `compute_loss_func`')
        if "compute_loss_func" in options and (model.config.multi_label or model.config.attribute_count):
            raise BertreError(
                "`compute_loss_func` gets one label for each pair, so it cannot train several or attributes"
            )
        dataset = train_dataset
        if dataset is not None:
            if not isinstance(dataset, TrainingDataset):
                dataset = TrainingDataset(list(read_documents(dataset)), model.processor, self._options, args.seed)
            validate_negatives(dataset.documents, model)
        dev_documents = None if eval_dataset is None else list(read_documents(eval_dataset))
        with wrap_argument_errors():
            super().__init__(
                model,
                args,
                data_collator=partial(model.processor.collate, marker_mask=True),
                train_dataset=dataset,
                eval_dataset=dev_documents,
                processing_class=model.processor,
                **options,
            )
        self.run_directory = RunDirectory(args.output_dir)
        self._evaluations: dict[int, Evaluation] = {}
        if dataset is not None:
            self._apply_min_steps()
            model.config.record = create_record(model, args, dataset.documents)
        if dev_documents is not None:
            self.validate_evaluation_data(dev_documents)

    def train(self, resume_from_checkpoint: PathLike | bool | None = None) -> TrainOutput:
        """Train the model. With an `eval_dataset`, then fit its temperature and thresholds, and record its dev scores.

        The output directory is locked meanwhile. A run that does not resume removes the checkpoints of an earlier one.

        Args:
            resume_from_checkpoint: A checkpoint directory, or True for the latest one in the output directory.

        Returns:
            The step count, the mean loss and the timing metrics.

        Raises:
            BertreError: If training diverges, or the output directory has conflicting files that bertre did not write.
        """
        checkpoint = self._resolve_checkpoint(resume_from_checkpoint)
        owns_run = not self.run_directory.is_open
        if owns_run:
            self.start_run(overwrite=True, checkpoint=checkpoint, auto_resume=False)
        try:
            with self.use_feature_cache():
                output = self._run_training_loop(checkpoint)
                if self.eval_dataset is not None:
                    self._calibrate()
        except DivergenceError:
            self.finish_run()  # Resuming would diverge again.
            raise
        except BaseException:
            self.run_directory.close()
            raise
        if owns_run:
            self.finish_run()
        return output

    def start_run(self, *, overwrite: bool, checkpoint: Path | None = None, auto_resume: bool = True) -> Path | None:
        """Validate the run and lock its output directory until `finish_run`. `train` calls both if nothing else has.

        Args:
            overwrite: Whether a finished model and the checkpoints of another run may be replaced.
            checkpoint: The checkpoint to resume from.
            auto_resume: Whether `checkpoint` defaults to the latest one with the same settings, data and weights.

        Returns:
            The checkpoint to pass to `train`.
        """
        if self.train_dataset is None:
            raise BertreError("training needs a `train_dataset`")
        # `args` may have been changed.
        get_record(self.model)["settings"] = get_recorded_settings(self.args) | self._adapters.settings
        if checkpoint is not None:
            validate_resumed_checkpoint(checkpoint, self.model)

        def start() -> Path | None:
            fingerprint = self.compute_fingerprint() if auto_resume else {}
            return self.run_directory.start(
                fingerprint, overwrite=overwrite, checkpoint=checkpoint, source=self.model.config.name_or_path
            )

        checkpoint = run_on_main_process(start)
        self.run_directory.is_open = True
        return checkpoint

    def finish_run(self) -> None:
        """Remove the run's temporary files, mark it as finished, and unlock the output directory."""
        with closing(self.run_directory):
            run_on_main_process(self.run_directory.finish)

    def compute_fingerprint(self) -> Fingerprint:
        """Identify everything that determines the trained model.

        Returns:
            A hash for each resolved setting, for the data, and for the current weights.
        """
        return compute_run_fingerprint(self.model, self.args, self.train_dataset, self.eval_dataset)

    def evaluate(
        self, eval_dataset: Source | None = None, ignore_keys: None = None, metric_key_prefix: str = "eval"
    ) -> dict[str, float]:
        """Compute and log flat metrics.

        Args:
            eval_dataset: Annotated documents. The default is the trainer's `eval_dataset`.
            ignore_keys: Must be None, since the model returns only logits.
            metric_key_prefix: The prefix of each metric's name.

        Returns:
            `loss`, `micro_f1`, `macro_f1`, and the `precision`, `recall` and `f1` of the schema's own average. For a
            model that predicts entities, they are measured from raw text, and there is also `entity_f1`.
        """
        if ignore_keys:
            raise BertreError("`ignore_keys` is not supported: the model returns only logits")
        start_time = time.perf_counter()
        evaluation = self.compute_evaluation(eval_dataset, entities="predicted" if self._predicts_entities else None)
        if self.is_in_train and eval_dataset is None and not self._predicts_entities:
            # Calibration reuses the evaluation of the best or the last step.
            best = {step: item for step, item in self._evaluations.items() if step == self.state.best_global_step}
            self._evaluations = best | {self.state.global_step: evaluation}
        if self.is_in_train and self.args.greater_is_better and self.state.best_metric == 0:
            self.state.best_metric = None  # While the score is 0, a later step is better, although it only ties.
        scores = evaluation.scores
        values: dict[str, Any] = {"loss": evaluation.compute_loss(), **scores[scores["metric"]]}
        values |= {"micro_f1": scores["micro"]["f1"], "macro_f1": scores["macro"]["f1"]}
        if "entities" in scores:
            values["entity_f1"] = scores["entities"]["f1"]
        if self.compute_metrics is not None:
            values |= self.compute_metrics(EvalPrediction(*evaluation.get_probabilities_and_labels()))
        values["runtime"] = round(time.perf_counter() - start_time, 3)
        metrics = {f"{metric_key_prefix}_{name}": value for name, value in values.items()}
        self.log(metrics)
        self.control: Any = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def compute_evaluation(self, documents: Source | None = None, entities: EntityMode | None = None) -> Evaluation:
        """Evaluate the model in full, as `Predictor.evaluate` does.

        Args:
            documents: Annotated documents. The default is the trainer's `eval_dataset`.
            entities: `"predicted"` evaluates from raw text. The default is the gold entities.

        Returns:
            The evaluation.
        """
        if documents is None and self.eval_dataset is None:
            raise BertreError("evaluation needs `documents` or an `eval_dataset`")
        return self._create_predictor(entities).evaluate(self.eval_dataset if documents is None else documents)

    def record_scores(self, split: str, documents: Source) -> None:
        """Store the scores with gold entities for the model card, and under "end_to_end" those from raw text.

        Args:
            split: The name of the data split.
            documents: Annotated documents.
        """
        scores = self.compute_evaluation(documents).scores
        if self._predicts_entities:
            scores = {**scores, "end_to_end": self.compute_evaluation(documents, "predicted").scores}
        self.model.record_scores(split, scores)

    def validate_evaluation_data(self, documents: Source) -> None:
        """Raise any error that evaluating would, without running the model.

        Args:
            documents: Annotated documents.
        """
        predictor = self._create_predictor()
        batch = list(predictor.find_labelled_candidates(documents))
        if self._predicts_entities:
            validate_entity_annotation(item.document for item in batch)
        probabilities = np.zeros((sum(len(item.pairs) for item in batch), len(predictor.schema.labels)))
        Evaluation(ScoredDocument.split(batch, probabilities), predictor.schema)

    def predict(self, test_dataset: Source, **options: Any) -> list[Document]:
        """Predict relations.

        Args:
            test_dataset: Anything that `read_documents` accepts.
            **options: The options of `Predictor.predict`.

        Returns:
            Each document, with predictions in place of its relations.
        """
        return list(self._create_predictor().predict(test_dataset, **options))

    @contextmanager
    def use_feature_cache(self) -> Iterator[None]:
        """Within a run, read a frozen encoder's hidden states from disk.

        Returns:
            A context manager, which does nothing if the encoder is fine-tuned.
        """
        model, directory = self.model, self._options.feature_cache
        if not model.config.freeze_encoder:
            yield
            return
        if directory is None:
            run_on_main_process(partial(self.run_directory.register_entry, FEATURE_DIRECTORY))
        path = self.run_directory.path / FEATURE_DIRECTORY if directory is None else Path(directory)
        dtype = torch.bfloat16 if self.args.bf16 else torch.float32
        with closing(FeatureCache(path, model.encoder, dtype)) as cache, _set_attribute(model, "feature_cache", cache):
            yield

    def save_model(self, output_dir: PathLike | None = None, _internal_call: bool = False) -> None:
        """Save the model with its processor and card, and push it if `args.push_to_hub` is set.

        Args:
            output_dir: The default is `args.output_dir`.
            _internal_call: Set by `Trainer` when it saves a checkpoint, which is never pushed.
        """
        path = Path(output_dir or self.args.output_dir)

        def save_checkpoint() -> None:
            self.run_directory.register_entry(path.name)
            self._adapters.save_checkpoint(path)

        if _internal_call and self.is_in_train:
            # The other processes wait, so that they add their random states to a directory that is registered.
            run_on_main_process(save_checkpoint)
        elif self.args.should_save:
            self._adapters.get_merged_model().save_pretrained(path)
        if self.args.push_to_hub and not _internal_call:
            self.push_to_hub("Model save")

    def create_model_card(self, **fields: str | list[str] | None) -> None:
        """Save the model to the output directory, which writes its card.

        Args:
            **fields: Those of the model's `update_card`, such as `license`, `language` and `tags`.
        """
        self.model.update_card(**fields)
        if self.args.should_save:
            self._adapters.get_merged_model().save_pretrained(self.args.output_dir)

    def push_to_hub(self, commit_message: str | None = "End of training", **options: Any) -> CommitInfo | None:
        """Upload the model alone: no checkpoints, logs, cached features or pickled arguments.

        Args:
            commit_message: The summary of the commit.
            **options: Options of the model's `push_to_hub`. They override the `hub_*` arguments.

        Returns:
            The commit on the main process, and None on the others.
        """
        if not options.pop("blocking", True):
            raise BertreError("`blocking=False` is not supported: the push is one synchronous commit")
        if not self.is_world_process_zero():
            return None
        options = self._get_hub_options() | {name: value for name, value in options.items() if value is not None}
        return self._adapters.get_merged_model().push_to_hub(**options, commit_message=commit_message)

    def init_hf_repo(self) -> None:
        """Create and validate the Hub repository, so that a push that would fail is refused before training."""

        def validate_repository() -> None:
            with open_repository(**self._get_hub_options()):
                pass

        run_on_main_process(validate_repository)

    def get_batch_samples(self, epoch_iterator: Iterator[Any], num_batches: int, device: torch.device) -> Any:
        # `Trainer` would take one more step if it resumed from the checkpoint at which it stopped early.
        return super().get_batch_samples(
            epoch_iterator, 0 if self.control.should_training_stop else num_batches, device
        )

    @property
    def _predicts_entities(self) -> bool:
        return self.model.processor.entity_task is not None

    def _get_hub_options(self) -> dict[str, Any]:
        args = self.args
        repo_id = args.hub_model_id or Path(args.output_dir).resolve().name
        return {
            "repo_id": repo_id,
            "token": args.hub_token,
            "private": args.hub_private_repo,
            "revision": args.hub_revision,
        }

    def _resolve_checkpoint(self, checkpoint: PathLike | bool | None) -> Path | None:
        checkpoint = self.args.resume_from_checkpoint if checkpoint is None else checkpoint
        if checkpoint is not True:
            return Path(checkpoint) if checkpoint else None
        if (latest := self.run_directory.find_latest_checkpoint()) is None:
            raise BertreError(f"{self.run_directory.path} contains no checkpoint to resume from")
        return latest

    def _run_training_loop(self, checkpoint: Path | None) -> TrainOutput:
        model, args = self.model, self.args
        if self.is_world_process_zero():
            log_training_data(model, self.train_dataset.documents)
            if checkpoint is not None:
                logger.info(f"Resuming from {checkpoint}.")
        example = self.train_dataset[self.train_dataset.padding_index]
        callbacks = (
            CheckpointCallback(self.run_directory, args.save_total_limit),
            DivergenceCallback(model.processor.collate([example])),
            ResumableEarlyStoppingCallback(self._options.early_stopping_patience),
        )
        self._evaluations.clear()
        with ExitStack() as stack:
            stack.enter_context(self._adapters.attach(args.seed))
            stack.callback(self._unwrap_model)
            for callback in callbacks:
                self.add_callback(callback)
                stack.callback(self.remove_callback, callback)
            stack.enter_context(_set_attribute(args, "save_total_limit", None))  # `CheckpointCallback` rotates.
            # The weights are trained without calibration. An earlier one is kept unless it is fitted again.
            stack.enter_context(_set_attribute(model.config, "temperature", 1.0))
            stack.enter_context(_set_attribute(model.config, "decision_thresholds", None))
            stack.enter_context(use_eager_attention(model.encoder, enabled=args.device.type == "cpu"))
            stack.enter_context(redirect_stdout(sys.stderr))  # `Trainer` prints its logs.
            stack.enter_context(self.run_directory.wrap_write_errors())
            output = super().train(checkpoint and str(checkpoint))
        if self._adapters.settings:
            # The adapters have been merged, so another `train` call needs a new optimizer.
            self.optimizer = None  # type: ignore[assignment]
        return output

    def _unwrap_model(self) -> None:
        """Leave the model as loading gives it: in eval mode, without autocast, and ready for another trainer."""
        self.accelerator.unwrap_model(self.model, keep_fp32_wrapper=False)
        self.model._is_accelerate_prepared = False  # type: ignore[assignment]
        self.model_wrapped = self.model
        self.model.eval()
        self.is_in_train = False

    def _create_predictor(self, entities: EntityMode | None = None) -> Predictor:
        return Predictor(
            self._adapters.get_merged_model(),
            precision="bf16" if self.args.bf16 or self.args.bf16_full_eval else "fp32",
            batch_size=self.args.per_device_eval_batch_size or None,
            entities=entities,
            progress=not self.args.disable_tqdm,
            distributed=True,
        )

    def _calibrate(self) -> None:
        step = self.state.global_step
        if self.args.load_best_model_at_end and (checkpoint := self.state.best_model_checkpoint):
            # This precedes `best_global_step` if that step was evaluated but not saved.
            step = int(checkpoint.rpartition("-")[2])

        def evaluate(entities: EntityMode) -> Evaluation:
            # Only a model without a tagger has stored evaluations, and it is only evaluated with given entities.
            return self._evaluations.get(step) or self.compute_evaluation(entities=entities)

        scores = calibrate_model(
            self.model, evaluate, should_fit_thresholds=not self._options.disable_threshold_fitting
        )
        self.model.record_scores("validation", scores)


@contextmanager
def _set_attribute(target: object, name: str, value: object) -> Iterator[None]:
    previous_value = getattr(target, name)
    setattr(target, name, value)
    try:
        yield
    finally:
        setattr(target, name, previous_value)
