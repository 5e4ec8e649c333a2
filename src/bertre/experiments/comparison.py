"""`Comparison`: architectures × encoders × strategies, over seeds and folds."""

import logging
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from bertre.data.report import InputReport, format_count
from bertre.evaluation.evaluation import Evaluation
from bertre.evaluation.report import ComparisonSummary, Settings, write_report
from bertre.experiments.comparison_directory import ComparisonDirectory
from bertre.experiments.comparison_table import (
    ComparisonRow,
    RunResult,
    System,
    build_ensembles,
    build_rows,
    evaluate_folds,
)
from bertre.experiments.folds import Fold, compute_folds_fingerprint, load_folds
from bertre.experiments.job import TrainingJob
from bertre.experiments.job_input import list_input_paths
from bertre.experiments.options import ComparisonOptions
from bertre.processing.encoder_files import find_saved_architecture, select_default_encoder
from bertre.runtime.processes import get_process_state
from bertre.training.description import get_recorded_settings
from bertre.training.processes import run_on_main_process
from bertre.utils.errors import BertreError, format_names
from bertre.utils.files import write_json
from bertre.utils.fingerprint import Fingerprint
from bertre.utils.outputs import validate_disjoint_paths
from bertre.utils.validation import validate_fields

logger = logging.getLogger(__name__)

_DEFAULT_FIRST_SEED = 1


@dataclass
class Comparison(ComparisonOptions):
    """`bertre compare` in Python. It runs a job for every architecture, encoder, strategy, seed and fold.

    Args:
        job: The data, the output directory and the training settings. Its `seed` is the first seed, by default 1.
        architectures: The architectures to compare.
        encoders: Hub ids or directories. The default is the job's `model_name_or_path`.
        strategies: `"frozen"`, `"fine-tuned"` or both. The default follows the job's `freeze_encoder`.
        seeds: The number of runs of each system.
        folds: The number of cross-validation folds. By default, the test split or else the dev split is scored.
        group_by: `"document"` keeps a source document in one fold. `"example"` separates its pairs.
        ensemble: Whether to add rows for the mean of the architectures' probabilities.
        ensemble_weights: A weight in that mean for each of `architectures`. The default is equal weights.
        report: The path of the HTML report. The default is `report.html` in the output directory.

    Attributes:
        evaluations: After `run`, the `Evaluation` of each seed, by (encoder, strategy, architecture).

    Example:
        >>> from bertre import Comparison, TrainingJob
        >>> data = {"train_file": ["train.jsonl"], "test_file": ["dev.jsonl"]}
        >>> job = TrainingJob("comparison", "encoder", **data, training={"max_steps": 2})
        >>> [row["architecture"] for row in Comparison(job, architectures=["mlp", "rbert"], seeds=1).run()]
        ['mlp', 'rbert']
    """

    job: TrainingJob
    evaluations: dict[System, list[Evaluation]] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        validate_fields(self, ComparisonOptions)
        job = self.job
        conflicts = [
            (not self.architectures, "`architectures` is empty"),
            (job.architecture, "`architecture` conflicts with `architectures`; omit it"),
            (job.model_name_or_path and self.encoders, "`model_name_or_path` conflicts with `encoders`; omit one"),
            (job.freeze_encoder and self.strategies, "`freeze_encoder` conflicts with `strategies`; omit one"),
            (self.group_by != "document" and self.folds is None, "`group_by` has no effect without `folds`"),
            (job.test_file and self.folds, "`folds` scores the training data, so `test_file` has no effect; omit one"),
            (
                job.training.get("resume_from_checkpoint"),
                "omit `resume_from_checkpoint`; a comparison resumes by itself",
            ),
            (
                self.ensemble and job.entities == "predicted",
                '`ensemble` averages the same pairs, and with `entities="predicted"` each model has its own; omit one',
            ),
            (self.ensemble_weights and not self.ensemble, "`ensemble_weights` has no effect without `ensemble=True`"),
            (
                self.ensemble_weights and not 1 < len(self.ensemble_weights) == len(set(self.architectures)),
                "`ensemble_weights` must have one value for each of two or more `architectures`",
            ),
            (job.license, "a comparison keeps no model, so `license` has no effect"),
            (
                job.training.get("push_to_hub"),
                "a comparison keeps no model to push; train the best with `bertre train`",
            ),
        ]
        for is_conflict, message in conflicts:
            if is_conflict:
                raise BertreError(message)

    def run(self) -> list[ComparisonRow]:
        """Train and score every system, and write `results.json` and the report. Finished runs are not repeated.

        Returns:
            A row for each system, with its mean scores and its p-value against the best one.
        """
        job, directory = self.job, ComparisonDirectory(self.job.output_dir, self.report)
        outputs = {"report": self.report, "rejects": job.rejects, "feature_cache": job.training.get("feature_cache")}
        validate_disjoint_paths(
            list_input_paths(job), output_dir=job.output_dir, results=directory.results_path, **outputs
        )
        with ExitStack() as stack:
            run_on_main_process(lambda: stack.enter_context(directory.lock()))
            folds = load_folds(job, self.folds, self.group_by)
            systems, recipes = {}, {}
            for system in self._list_systems(folds):
                systems[system], recipes[system] = self._validate_system(system, folds[0], directory)
            run_on_main_process(
                lambda: directory.start(compute_folds_fingerprint(folds), systems, overwrite=job.overwrite_output_dir)
            )
            results = {
                system: [self._score_folds(system, seed, folds, directory) for seed in self._get_seeds()]
                for system in systems
            }
            if self.ensemble:
                results |= build_ensembles(results, self._get_ensemble_weights())
            evaluations = self.evaluations = {
                system: [evaluate_folds(folds, runs) for runs in by_seed] for system, by_seed in results.items()
            }
            rows = build_rows(evaluations)
            run_on_main_process(lambda: self._write_results(rows, evaluations, recipes, directory))
        if get_process_state().is_main_process:
            logger.info(job.reading.report.format_summary())
        return rows

    def _get_ensemble_weights(self) -> list[float] | None:
        return self.ensemble_weights and [weight / sum(self.ensemble_weights) for weight in self.ensemble_weights]

    def _get_seeds(self) -> range:
        first_seed = self.job.training.get("seed", _DEFAULT_FIRST_SEED)
        return range(first_seed, first_seed + self.seeds)

    def _list_systems(self, folds: list[Fold]) -> list[System]:
        documents = folds[0].splits["train"]
        encoders = self.encoders or [str(self.job.model_name_or_path or select_default_encoder(documents))]
        for encoder in encoders:
            if find_saved_architecture(encoder):
                raise BertreError(f"{encoder} is a bertre model; a comparison trains new heads, so name plain encoders")
        strategies = self.strategies or ["frozen" if self.job.freeze_encoder else "fine-tuned"]
        systems = list(dict.fromkeys(map(System._make, product(map(str, encoders), strategies, self.architectures))))
        if self.ensemble and len(systems) < 2:
            raise BertreError("`ensemble` needs at least two systems to combine")
        return systems

    def _create_job(self, system: System, seed: int, fold: Fold, output_dir: Path, feature_path: Path) -> TrainingJob:
        training = self.job.training | {"seed": seed}
        if system.strategy == "frozen":
            training.setdefault("feature_cache", str(feature_path))
        elif "frozen" in (self.strategies or ()):
            training.pop("feature_cache", None)
        return replace(
            self.job,
            output_dir=output_dir,
            overwrite_output_dir=True,
            model_name_or_path=system.encoder,
            architecture=system.architecture,
            freeze_encoder=system.strategy == "frozen",
            entities=self.job.entities or "given",
            schema=fold.schema,
            candidates=fold.protocol.candidates,
            reading=replace(self.job.reading, report=InputReport()),  # Otherwise each run would count documents again.
            training=training,
        )

    def _validate_system(
        self, system: System, fold: Fold, directory: ComparisonDirectory
    ) -> tuple[Fingerprint, Settings]:
        """Return the fingerprint and recipe of a trainer. Building it refuses invalid settings before any training."""
        # A fixed seed makes the fingerprint independent of the seeds that are run.
        job = self._create_job(system, 0, fold, directory.path, directory.feature_path)
        trainer = job.build_trainer(job.build_model(fold.splits), fold.splits)
        unused = ("seed", "num_train_epochs") if trainer.args.max_steps > 0 else ("seed",)
        recipe = {name: value for name, value in get_recorded_settings(trainer.args).items() if name not in unused}
        return trainer.compute_fingerprint(), recipe

    def _score_folds(
        self, system: System, seed: int, folds: list[Fold], directory: ComparisonDirectory
    ) -> list[RunResult]:
        names = [f"seed{seed}-fold{number}" for number in range(1, len(folds) + 1)]
        for name, fold in zip(names, folds, strict=True):
            if run_on_main_process(partial(directory.claim_run, system, name)):
                logger.info(f"Run {system.get_directory_name()}/{name}")
                job = self._create_job(system, seed, fold, directory.get_run_path(system, name), directory.feature_path)
                run_on_main_process(partial(directory.save_run, system, name, _train_and_score(job, fold)))
        return [directory.load_run(system, name) for name in names]

    def _write_results(
        self,
        rows: list[ComparisonRow],
        evaluations: dict[System, list[Evaluation]],
        recipes: dict[System, Settings],
        directory: ComparisonDirectory,
    ) -> None:
        directory.remove_features()
        write_json(directory.results_path, rows)
        best = next(system for system, row in zip(evaluations, rows, strict=True) if row["p_value"] is None)
        title = f"{best.architecture} on {Path(best.encoder).name}, {best.strategy}, seed {self._get_seeds()[0]}"
        data = f"{self.folds} folds by {self.group_by}, pooled" if self.folds else "held-out data"
        method = f"{format_count(self.seeds, 'seed')}, {data}" + ", from raw text" * (self.job.entities == "predicted")
        corpus = self.job.dataset_name or format_names(Path(path).resolve().name for path in list_input_paths(self.job))
        names = {f"{item.architecture} on {item.encoder}, {item.strategy}": recipes[item] for item in recipes}
        write_report(directory.report_path, title, evaluations[best][0], ComparisonSummary(rows, corpus, method, names))


def _train_and_score(job: TrainingJob, fold: Fold) -> RunResult:
    trainer = job.build_trainer(job.build_model(fold.splits), fold.splits)
    trainer.train(resume_from_checkpoint=job.begin(trainer))
    with closing(trainer.run_directory), trainer.use_feature_cache():
        evaluation = trainer.compute_evaluation(fold.splits["test"], job.entities)
    entities = [scored.candidates.document.entities for scored in evaluation.scored]
    probabilities = np.concatenate([scored.probabilities for scored in evaluation.scored])
    return RunResult(
        probabilities, trainer.model.get_decision_thresholds(), entities if job.entities == "predicted" else None
    )
