"""The HTML report of an evaluation, or of a comparison and its best model."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from bertre.evaluation.evaluation import Evaluation, Outcome
from bertre.tasks.coverage import CAUSE_DESCRIPTIONS
from bertre.utils.outputs import open_atomic_text
from bertre.utils.templating import get_template
from bertre.visualization.colors import Palette
from bertre.visualization.marking import Segment, mark_pair

_MAX_ERRORS_SHOWN = 20
_F1_AXIS_PADDING = 0.005

Settings = Mapping[str, object]


class ComparisonSummary(NamedTuple):
    """`rows` are those of results.json, `method` names the seeds and splits, and `recipes` are by system."""

    rows: Sequence[Mapping[str, Any]]
    corpus: str
    method: str
    recipes: Mapping[str, Settings]


class _ConfusionMatrix(NamedTuple):
    columns: list[str | None]
    rows: list[tuple[str, list[int]]]


class _ErrorList(NamedTuple):
    total_count: int
    examples: list[tuple[Outcome, list[Segment]]]


def write_report(path: Path, title: str, evaluation: Evaluation, comparison: ComparisonSummary | None = None) -> None:
    """Write the report to `path` atomically."""
    f1_values = [f1 for row in (comparison.rows if comparison else ()) for f1 in row["f1_by_seed"]]
    page = get_template("report.html").generate(
        title=title,
        scores=evaluation.scores,
        causes=CAUSE_DESCRIPTIONS,
        matrix=_build_confusion_matrix(evaluation),
        errors=_group_errors(evaluation),
        types=Palette(),
        comparison=comparison,
        recipes=comparison and _split_recipes(comparison.recipes),
        f1_range=(min(f1_values, default=0) - _F1_AXIS_PADDING, max(f1_values, default=1) + _F1_AXIS_PADDING),
    )
    with open_atomic_text(path) as stream:
        stream.writelines(page)


def _build_confusion_matrix(evaluation: Evaluation) -> _ConfusionMatrix:
    """Order the labels as in the schema, followed by unknown gold labels and a column for missing predictions."""
    confusion = evaluation.count_confusion()
    present_labels = {label for label_pair in confusion for label in label_pair if label}
    labels = [label for label in evaluation.schema.labels if label in present_labels]
    labels += sorted(present_labels.difference(labels))
    columns: list[str | None] = [*labels]
    if any(predicted is None for _, predicted in confusion):
        columns.append(None)
    rows = [(gold, [confusion.get((gold, predicted), 0) for predicted in columns]) for gold in labels]
    return _ConfusionMatrix(columns, rows)


def _group_errors(evaluation: Evaluation) -> dict[str, _ErrorList]:
    """Divide the errors by whether the gold label, the predicted label or both are scored."""
    ignored_labels = {None, *evaluation.ignored_labels}
    groups = defaultdict(list)
    for outcome in evaluation.outcomes:
        if outcome.predicted != outcome.gold:
            groups[outcome.gold not in ignored_labels, outcome.predicted not in ignored_labels].append(outcome)
    keys = {"False positives": (False, True), "Misses": (True, False), "Wrong labels": (True, True)}
    return {heading: _list_errors(groups[key]) for heading, key in keys.items()}


def _list_errors(outcomes: Iterable[Outcome]) -> _ErrorList:
    ranked = sorted(outcomes, key=lambda outcome: -outcome.score)
    return _ErrorList(len(ranked), [(outcome, _mark_arguments(outcome)) for outcome in ranked[:_MAX_ERRORS_SHOWN]])


def _mark_arguments(outcome: Outcome) -> list[Segment]:
    head, tail, candidates = outcome.pair.head, outcome.pair.tail, outcome.candidates
    if head.start == head.end:  # A concept without a mention has only an id.
        return [Segment(f"{head.id} → {tail.id}")]
    return list(mark_pair(candidates.document.text, candidates.sentences, head, tail))


def _split_recipes(recipes: Mapping[str, Settings]) -> dict[str, Settings]:
    """Return the settings that all systems share, followed by each system's other settings."""
    first = next(iter(recipes.values()), {})
    shared = {key: value for key, value in first.items() if all(item.get(key) == value for item in recipes.values())}
    own = {name: {key: item[key] for key in item if key not in shared} for name, item in recipes.items()}
    return {name: settings for name, settings in ({"all systems": shared} | own).items() if settings}
