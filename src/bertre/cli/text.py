"""Formatting of results as plain text for a terminal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from bertre.tasks.coverage import CAUSE_DESCRIPTIONS
from bertre.tasks.entities import ENTITY_CAUSE_DESCRIPTIONS
from bertre.utils.options import replace_parameters_with_flags
from bertre.utils.templating import format_percent

if TYPE_CHECKING:
    from bertre.tasks.inspection import CorpusSummary

Row = Sequence[object]
_MEASURES = ("precision", "recall", "f1")


def format_table(rows: Sequence[Row], text_column_count: int = 1) -> str:
    """Align the first `text_column_count` columns left, and the others right."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(widths[index]) if index < text_column_count else cell.rjust(widths[index])
            for index, cell in enumerate(row)
        ).rstrip()
        for row in cells
    )


def format_corpus_summary(summary: CorpusSummary, entity_misses: Mapping[str, int]) -> str:
    counts = [(name.replace("_", " "), f"{value:,}") for name, value in summary.items() if type(value) is int]
    protocol = f"protocol: {summary['protocol']}; negative label: {summary['negative_label'] or 'none'}"
    sections = [format_table(counts), protocol]
    for heading, histogram in (("label", summary["labels"]), ("entity type", summary["entity_types"])):
        if histogram:
            sections.append(format_table([(heading, "count"), *histogram.items()]))
    if summary["sentences"]:
        lengths: list[Row] = [
            ("characters", "median", "95%", "max"),
            ("per document", *summary["characters_per_document"].values()),
            ("per sentence", *summary["characters_per_sentence"].values()),
        ]
        sections.append(format_table(lengths))
    sections += _format_misses(entity_misses, "entities", ENTITY_CAUSE_DESCRIPTIONS)
    return "\n\n".join(sections + _format_misses(summary["missed_by_cause"]))


def format_scores(scores: Mapping[str, Any]) -> str:
    def build_row(name: object, values: Mapping[str, float], support: object = "") -> Row:
        return [name, *(format_percent(values[key], 2) for key in _MEASURES), support]

    rows: list[Row] = [["", "precision", "recall", "F1", "gold"]]
    rows += [build_row(label, values, values["support"]) for label, values in scores["per_label"].items()]
    rows += [build_row(name, scores[name], scores["gold"]) for name in ("micro", "macro", "semeval") if name in scores]
    if isinstance(scores["pairs"], Mapping):
        rows.append(build_row("pairs (labels ignored)", scores["pairs"]))
    rows += [
        build_row(f"attribute {name}", values, values["support"])
        for name, values in scores.get("attributes", {}).items()
    ]
    if scores["unreachable"]:
        support = scores["gold"] - scores["unreachable"]
        rows += [build_row(f"{name}, reachable only", values, support) for name, values in scores["reachable"].items()]
    threshold_rows: list[Row] = [["threshold", "precision", "recall", "F1", ""]]
    threshold_rows += [build_row(values["threshold"], values) for values in scores["thresholds"]]
    calibration = f"calibration error of the extracted relations: {format_percent(scores['calibration_error'])}%"
    sections = _format_misses(scores["missed_by_cause"])
    if entities := scores.get("entities"):
        rows.append(build_row("boundary (types ignored)", scores["boundary"], scores["gold"]))
        entity_rows: list[Row] = [["entities", "precision", "recall", "F1", "gold"]]
        entity_rows += [build_row(type, values, values["support"]) for type, values in entities["per_type"].items()]
        sections.append(format_table([*entity_rows, build_row("micro", entities, entities["gold"])]))
        sections += _format_misses(entities["missed_by_cause"], "entities", ENTITY_CAUSE_DESCRIPTIONS)
    sections = [format_table(rows), *sections, format_table(threshold_rows), calibration]
    if "end_to_end" in scores:
        sections.append(f"from raw text\n{format_scores(scores['end_to_end'])}")
    return "\n\n".join(sections)


def format_comparison(rows: Sequence[Mapping[str, Any]]) -> str:
    columns = ["encoder", "strategy", "architecture"]
    header = [*columns, "precision", "recall", f"F1 ({rows[0]['metric']})", "σ", "p vs best"]
    body = [
        [row[name] for name in columns]
        + [format_percent(row[key], 2) for key in (*_MEASURES, "sigma")]
        + ["best" if row["p_value"] is None else f"{row['p_value']:.3f}"]
        for row in rows
    ]
    return format_table([header, *body], text_column_count=len(columns))


def _format_misses(
    counts: Mapping[str, int], noun: str = "relations", descriptions: Mapping[str, str] = CAUSE_DESCRIPTIONS
) -> list[str]:
    lines = [f"{count:>6,}  {descriptions[cause]}" for cause, count in counts.items()]
    text = "\n".join([f"gold {noun} that cannot be predicted:", *lines])
    return [replace_parameters_with_flags(text)] if lines else []
