"""The table of a comparison: scores pooled over folds, their means over seeds, ensembles and significance."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bertre.data.documents import Entity
from bertre.decoding.decoder import average_probabilities
from bertre.decoding.scored import ScoredDocument
from bertre.decoding.thresholds import DecisionThresholds, average_thresholds
from bertre.evaluation.end_to_end import match_candidates
from bertre.evaluation.evaluation import Evaluation
from bertre.evaluation.scores import Metric, PrecisionRecallF1
from bertre.evaluation.significance import compute_p_value
from bertre.experiments.folds import Fold
from bertre.utils.fingerprint import hash_json


class System(NamedTuple):
    """A row's configuration."""

    encoder: str
    strategy: str
    architecture: str

    def get_directory_name(self) -> str:
        encoder_name = re.sub(r"[^\w-]", "_", Path(self.encoder).name)
        return f"{encoder_name}-{hash_json([self.encoder])[:6]}-{self.strategy}-{self.architecture}"


class ComparisonRow(PrecisionRecallF1):
    """A system's mean scores. `sigma` is None with one seed, and `p_value` is None for the best system."""

    encoder: str
    strategy: str
    architecture: str
    metric: Metric
    sigma: float | None
    f1_by_seed: list[float]
    p_value: float | None


class RunResult(NamedTuple):
    """The probabilities [pairs, labels] on a fold's test documents, and each one's entities if they were predicted."""

    probabilities: np.ndarray
    thresholds: DecisionThresholds
    entities: list[list[Entity]] | None = None


Results = list[list[RunResult]]
"""A system's results, by seed and then by fold."""


def build_ensembles(results: Mapping[System, Results], weights: Sequence[float] | None) -> dict[System, Results]:
    """Average the architectures of each encoder and strategy by `weights` or, with one architecture, all systems."""
    has_one_architecture = len({system.architecture for system in results}) == 1
    members = defaultdict(list)
    for system, by_seed in results.items():
        group = System("all", "all", "ensemble") if has_one_architecture else system._replace(architecture="ensemble")
        members[group].append(by_seed)

    def average_runs(runs: Sequence[RunResult]) -> RunResult:
        run_weights = weights or [1 / len(runs)] * len(runs)
        thresholds = average_thresholds(list(zip((run.thresholds for run in runs), run_weights, strict=True)))
        return RunResult(average_probabilities([run.probabilities for run in runs], run_weights), thresholds)

    return {
        group: [list(map(average_runs, zip(*by_member, strict=True))) for by_member in zip(*runs, strict=True)]
        for group, runs in members.items()
    }


def evaluate_folds(folds: Sequence[Fold], results: Sequence[RunResult]) -> Evaluation:
    """Pool the test documents of `folds`."""
    scored: list[ScoredDocument] = []
    for fold, (probabilities, thresholds, entities) in zip(folds, results, strict=True):
        candidates = fold.test_candidates
        if entities is not None:
            documents = zip(entities, fold.splits["test"], strict=True)
            candidates = [match_candidates(*item, fold.schema, fold.protocol) for item in documents]
        scored += ScoredDocument.split(candidates, probabilities, thresholds)
    return Evaluation(scored, folds[0].schema)


def build_rows(evaluations: Mapping[System, list[Evaluation]]) -> list[ComparisonRow]:
    """Return a row for each system, from its evaluation for each seed."""
    best_runs = max(evaluations.values(), key=lambda runs: np.mean([run.scores["f1"] for run in runs]))
    metric = best_runs[0].scores["metric"]
    rows = []
    for system, runs in evaluations.items():
        scores = [run.scores[metric] for run in runs]
        f1_by_seed = [item["f1"] for item in scores]
        rows.append(
            ComparisonRow(
                encoder=system.encoder,
                strategy=system.strategy,
                architecture=system.architecture,
                metric=metric,
                precision=float(np.mean([item["precision"] for item in scores])),
                recall=float(np.mean([item["recall"] for item in scores])),
                f1=float(np.mean(f1_by_seed)),
                sigma=float(np.std(f1_by_seed, ddof=1)) if len(runs) > 1 else None,
                f1_by_seed=f1_by_seed,
                p_value=None if runs is best_runs else compute_p_value(best_runs, runs, metric),
            )
        )
    return rows
