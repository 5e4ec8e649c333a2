"""Calibration error, and maximum-likelihood fits of the temperature and of ensemble weights.

`probabilities` and `gold` are the result of `Evaluation.get_probabilities_and_labels`.
"""

from collections.abc import Sequence

import numpy as np

from bertre.decoding.objectives import Objective

_BIN_COUNT = 15
# The unconstrained optimum diverges on a small or separable validation set.
_TEMPERATURE_BOUNDS = (0.5, 10.0)
_EM_ITERATION_COUNT = 500
# A member may be the only one that predicts entities or an attribute, so its weight must not underflow.
_MIN_WEIGHT = 1e-12


def compute_calibration_error(scores: Sequence[float], is_correct: Sequence[bool]) -> float:
    """Return the expected calibration error over equal-width bins of `scores`, or 0 if there are none."""
    if not scores:
        return 0.0
    confidences = np.array(scores)
    bin_indices = np.digitize(confidences * _BIN_COUNT, np.arange(1, _BIN_COUNT))
    return float(np.abs(np.bincount(bin_indices, confidences - np.array(is_correct))).sum() / len(scores))


def compute_log_loss(
    objective: Objective, probabilities: np.ndarray, gold: np.ndarray, temperature: float = 1.0
) -> float:
    """Return the mean negative log-likelihood, without the rows whose gold label the type constraints exclude."""
    likelihoods = objective.get_likelihoods(objective.apply_temperature(probabilities, temperature), gold)
    likelihoods = likelihoods[likelihoods != 0]  # Unlike `> 0`, this propagates NaN.
    return float(-np.log(likelihoods).mean()) if len(likelihoods) else 0.0


def fit_temperature(objective: Objective, probabilities: np.ndarray, gold: np.ndarray) -> float:
    """Return the divisor of the logits that minimizes the log loss, or 1 if there are no rows."""
    from scipy.optimize import minimize_scalar

    if not len(gold):
        return 1.0
    result = minimize_scalar(
        lambda temperature: compute_log_loss(objective, probabilities, gold, temperature),
        bounds=_TEMPERATURE_BOUNDS,
        method="bounded",
    )
    return float(result.x)


def fit_mixture_weights(objective: Objective, members: Sequence[tuple[np.ndarray, np.ndarray]]) -> list[float]:
    """Return mixture weights by expectation-maximization, given each member's (probabilities, gold)."""
    likelihoods = np.array([objective.get_likelihoods(*member) for member in members]) + 1e-12
    weights = np.full(len(members), 1 / len(members))
    for _ in range(_EM_ITERATION_COUNT if likelihoods.size else 0):
        responsibilities = weights[:, None] * likelihoods
        weights = (responsibilities / responsibilities.sum(0)).mean(1).clip(min=_MIN_WEIGHT)
    return weights.tolist()
