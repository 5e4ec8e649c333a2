"""Generate the results tables of the README, the docs and the model cards: `python benchmarks/pages.py`.

Each table is delimited by `<!-- results: NAME -->` and `<!-- end -->`. It lists the rows that have a file in
benchmarks/results.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from statistics import mean, stdev
from typing import Any

import rows
from rows import Row

from bertre.utils.files import read_json

ROOT = Path(__file__).parent.parent
RESULTS_DIRECTORY = ROOT / "benchmarks/results"
_TABLE_PATTERN = re.compile(r"(<!-- results: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)


def get_result_path(row: Row, seed: int) -> Path:
    return RESULTS_DIRECTORY / f"{row.get_run_name(seed)}.json"


def load_results(row: Row) -> list[dict[str, Any]]:
    """Return the result of every recorded seed, including seeds that are not in `row.seeds`."""
    return sorted(map(read_json, RESULTS_DIRECTORY.glob(f"{row.name}_seed*.json")), key=lambda result: result["seed"])


def load_f1_percentages(row: Row, key: str = "f1") -> list[float]:
    return [100 * result[key] for result in load_results(row)]


def format_mean(values: Sequence[float]) -> str:
    return f"{mean(values):.1f} ± {stdev(values):.1f}" if len(values) > 1 else f"{values[0]:.1f} (one seed)"


def format_mean_and_values(values: Sequence[float]) -> str:
    suffix = f" ({', '.join(f'{value:.1f}' for value in values)})" if len(values) > 1 else ""
    return format_mean(values) + suffix


def format_corpus(row: Row) -> str:
    suffix = ", from raw text" * (row.entities == "predicted") + ", dev" * (row.split == "dev")
    return f"`{row.corpus}`" + f", folds by {row.folds_by}" * bool(row.folds_by) + suffix


def format_model(row: Row) -> str:
    if not row.members:
        return "distilled " * bool(row.teacher) + "frozen " * row.frozen + f"`{row.architecture}`"
    members = (f"{count} seeds of " * (count > 1) + format_model(item) for item, count in Counter(row.members).items())
    return "ensemble of " + " + ".join(members)


def format_encoder(row: Row) -> str:
    return ", ".join(dict.fromkeys(Path(member.encoder).name for member in row.members or [row]))


def format_published_score(row: Row) -> str:
    return f"{row.published.f1:g} ({row.published.model})" if row.published else ""


_CELL_FORMATTERS: dict[str, Callable[[Row], str]] = {
    "corpus": format_corpus,
    "model": format_model,
    "encoder": format_encoder,
    "F1": lambda row: format_mean(load_f1_percentages(row)),
    "F1 (seeds)": lambda row: format_mean_and_values(load_f1_percentages(row)),
    "entity F1": lambda row: f"{mean(load_f1_percentages(row, 'entity_f1')):.1f}",
    "with gold entities": lambda row: f"{mean(load_f1_percentages(row, 'f1_with_gold_entities')):.1f}",
    "pair F1": lambda row: f"{mean(load_f1_percentages(row, 'pair_f1')):.1f}",
    "teacher": lambda row: format_encoder(row.teacher),
    "published F1 (encoder)": format_published_score,
    "row": lambda row: f"`{row.name}`",
}


def format_markdown_table(header: Sequence[object], *body: Sequence[object]) -> str:
    return "".join(f"| {' | '.join(map(str, cells))} |\n" for cells in (header, ["---"] * len(header), *body))


def format_results_table(selected_rows: Iterable[Row], *columns: str) -> str:
    """Return a table of the rows that have results, or "" if none has."""
    body = [[_CELL_FORMATTERS[column](row) for column in columns] for row in selected_rows if load_results(row)]
    return format_markdown_table(columns, *body) if body else ""


def format_one_pass_table() -> str:
    """Report the last epoch, because the best one is selected on the same dev data."""
    body = []
    for comparison in rows.ONE_PASS_COMPARISONS:
        for row, settings in zip(comparison, ("default", "equal time", "default"), strict=True):
            if results := load_results(row):
                f1 = format_mean_and_values([100 * result["dev_f1_by_epoch"][-1] for result in results])
                seconds = [result["training_seconds"] for result in results if result.get("threads") == 1]
                costs = f"{results[0]['epochs']:g}", f"{mean(seconds) / 60:.1f}" if seconds else ""
                body.append([f"`{row.corpus}`", f"{format_model(row)}, {settings}", f1, *costs, f"`{row.name}`"])
    return format_markdown_table(["corpus", "model", "dev F1 (seeds)", "epochs", "minutes", "row"], *body)


def format_named_table(name: str) -> str:
    summary_columns = "corpus", "model", "encoder", "F1", "published F1 (encoder)"
    detail_columns = "F1 (seeds)", "published F1 (encoder)", "row"
    match name.split():
        case ["headline"]:
            return format_results_table(rows.HEADLINE_ROWS, *summary_columns)
        case ["papers"]:
            return format_results_table(rows.PAPER_ROWS, "corpus", "model", *detail_columns)
        case ["ensembles"]:
            return format_results_table(rows.ENSEMBLE_ROWS, "corpus", "model", *detail_columns)
        case ["extraction"]:
            return format_results_table(rows.EXTRACTION_ROWS, "corpus", "model", "encoder", "F1 (seeds)", "row")
        case ["raw-text"]:
            columns = "corpus", "encoder", "entity F1", "with gold entities", *detail_columns
            return format_results_table(rows.RAW_TEXT_ROWS, *columns)
        case ["concepts"]:
            return format_results_table(rows.CONCEPT_ROWS, "corpus", "encoder", "pair F1", *detail_columns)
        case ["distilled"]:
            return format_results_table(rows.DISTILLED_ROWS, "corpus", "encoder", "teacher", "F1 (seeds)", "row")
        case ["one-pass"]:
            return format_one_pass_table()
        case ["architectures"]:
            return format_results_table(rows.ARCHITECTURE_ROWS, "model", "F1 (seeds)", "row")
        case ["other-encoders"]:
            other_rows = [*rows.OPTIONAL_ROWS, *rows.MODERNBERT_ROWS]
            return format_results_table(other_rows, "corpus", "model", "encoder", *detail_columns)
        case ["card", architecture]:
            test_rows = (row for row in rows.ROWS_BY_NAME.values() if row.split == "test")
            return format_results_table(
                (row for row in test_rows if row.architecture == architecture), *summary_columns
            )
    raise ValueError(f"unknown table name {name!r}")


def render_pages() -> Iterator[tuple[Path, str]]:
    """Yield the path of each page, and its text with regenerated tables."""
    for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("model_cards/*.md")):
        text = path.read_text(encoding="utf-8")
        yield path, _TABLE_PATTERN.sub(lambda match: match[1] + format_named_table(match[2]) + match[3], text)


def write_pages() -> None:
    for path, text in render_pages():
        if text != path.read_text(encoding="utf-8"):
            path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    write_pages()
