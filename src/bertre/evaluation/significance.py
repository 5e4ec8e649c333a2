"""A paired bootstrap test of the F1 difference between two systems, over source documents and training seeds."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from bertre.evaluation.evaluation import Evaluation
from bertre.evaluation.scores import Metric, compute_average, count_by_class, list_scored_classes

_RESAMPLE_COUNT = 2000
_RESAMPLE_BATCH_SIZE = 100


def compute_p_value(first: Sequence[Evaluation], second: Sequence[Evaluation], metric: Metric) -> float:
    """Return the two-sided p-value. Each system has one evaluation per seed, all on the same documents.

    A resample draws the same source documents for both systems, and seeds independently for each, so a difference
    that is within the variance between seeds is not significant.
    """
    runs = [*first, *second]
    classes = list_scored_classes((run.count_confusion() for run in runs), first[0].ignored_labels, metric)
    sources = list(dict.fromkeys(scored.candidates.document.source for scored in first[0].scored))
    counts = np.stack([_count_by_source(run, sources, classes, metric) for run in runs], axis=1)
    generator = np.random.default_rng(0)
    batches = []
    for _ in range(_RESAMPLE_COUNT // _RESAMPLE_BATCH_SIZE):
        draws = generator.multinomial(len(sources), np.full(len(sources), 1 / len(sources)), _RESAMPLE_BATCH_SIZE)
        f1 = compute_average(np.tensordot(draws, counts, 1), metric)[..., 2]
        first_mean, second_mean = (
            np.take_along_axis(f1_by_seed, generator.integers(f1_by_seed.shape[1], size=f1_by_seed.shape), 1).mean(1)
            for f1_by_seed in (f1[:, : len(first)], f1[:, len(first) :])
        )
        batches.append(first_mean - second_mean)
    differences = np.concatenate(batches)
    tail_count = min(np.sum(differences <= 1e-12), np.sum(differences >= -1e-12))
    return float(min(1.0, 2 * (tail_count + 1) / (_RESAMPLE_COUNT + 1)))


def _count_by_source(run: Evaluation, sources: list[str], classes: list[str], metric: Metric) -> np.ndarray:
    """Return the correct, predicted and gold counts, as [sources, classes, 3]."""
    confusions: dict[str, Counter[tuple[str | None, str | None]]] = defaultdict(Counter)
    for outcome in run.outcomes:
        confusions[outcome.candidates.document.source][outcome.gold, outcome.predicted] += 1
    return np.stack([count_by_class(confusions[source], classes, metric) for source in sources])
