"""Decision thresholds, which replace the rule that a label must be more probable than the negative label."""

from collections.abc import Sequence

from bertre.tasks.entities import EntityMode
from bertre.utils.validation import PositiveFraction

DecisionThresholds = dict[EntityMode, PositiveFraction]
"""Under "given", the probability that a label needs. Under "predicted", the score that it needs, which includes
those of its entities, in a document whose entities have scores."""


def average_thresholds(members: Sequence[tuple[DecisionThresholds | None, float]]) -> DecisionThresholds:
    """Return the weighted mean of each threshold that all `members` with a weight have. The weights add up to 1."""
    weighted = [(thresholds or {}, weight) for thresholds, weight in members if weight]
    return {
        mode: sum(thresholds[mode] * weight for thresholds, weight in weighted)
        for mode in weighted[0][0]
        if all(mode in thresholds for thresholds, _ in weighted)
    }
