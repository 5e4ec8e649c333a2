"""Reproduce tables 2, 4, 5 and 6 of Pham's paper on the VLSP 2020 corpus. Repeat the command to resume it.

python examples/reproduce_pham.py --data_dir VLSP2020 --output_dir runs/pham --allow_pickle

Other flags of `bertre train` override the paper's recipe.
"""

from argparse import ArgumentParser
from collections import Counter
from dataclasses import replace
from random import Random
from statistics import mean

from bertre import Comparison, Document, Evaluation, InputReport, TrainingJob, load_corpus
from bertre.cli.text import format_table
from bertre.console import command_line_messages
from bertre.corpora import CORPORA
from bertre.evaluation.scores import compute_scores
from bertre.tasks.candidates import find_candidates
from bertre.tasks.sampling import select_training_pairs

ENCODERS = ["NlpHUST/vibert4news-base-cased", "FPTAI/vibert-base-cased"]
ENSEMBLE_WEIGHTS = {"rbert": 0.4, "entity-start": 0.6}
MAX_RELATIONS_PER_SENTENCE = CORPORA["vlsp2020"].max_relations_per_sentence
# The published figures: pairs in train and dev; macro and micro F1 for each encoder; precision, recall and F1.
TABLE_2 = {
    "LOCATED": (507, 304),
    "PART-WHOLE": (1016, 402),
    "PERSONAL-SOCIAL": (101, 95),
    "AFFILIATION": (756, 489),
    "OTHER": (23904, 13239),
}
TABLE_4 = {
    "rbert": [(63.92, 70.92), (59.60, 67.36)],
    "entity-start": [(64.39, 71.01), (59.76, 68.22)],
    "ensemble": [(64.12, 71.08), (60.29, 68.51)],
}
TABLE_5 = {"rbert": [(62.94, 66.45)], "entity-start": [(62.76, 66.96)], "ensemble": [(63.42, 67.56)]}
TABLE_6 = {
    "AFFILIATION": (76.15, 74.40, 75.28),
    "LOCATED": (70.53, 70.07, 70.30),
    "PART-WHOLE": (65.00, 80.85, 72.06),
    "PERSONAL-SOCIAL": (61.36, 28.42, 38.85),
}

Evaluations = dict[tuple[str, str], list[Evaluation]]
"""The evaluation of each seed, by architecture and encoder."""


def main() -> None:
    parser = ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--encoders", nargs=2, default=ENCODERS, metavar=("VIBERT4NEWS", "VIBERT"))
    parser.add_argument("--seeds", type=int, default=1, help="the number of runs of each model")
    arguments, flags = parser.parse_known_args()
    job = TrainingJob.from_command_line(["--dataset_name", "vlsp2020", "--recipe", "paper", "--seed", "77", *flags])
    encoders, splits = arguments.encoders, load_corpus("vlsp2020", job.data_dir)

    dev = run_comparison(replace(job, output_dir=job.output_dir / "dev", skip_test=True), encoders, arguments.seeds)
    tables = {"Table 2: pairs": count_pairs(job, splits), "Table 4: dev": list_averages(dev, encoders, TABLE_4)}
    if not job.skip_test and any(document.relations for document in splits.get("test", ())):
        test = run_comparison(replace(job, output_dir=job.output_dir / "test"), encoders[:1], arguments.seeds)
        tables["Table 5: test, trained on train and dev"] = list_averages(test, encoders[:1], TABLE_5)
    else:
        print("Table 5 needs a test split with relations, so it is omitted.\n")
    tables["Table 6: the first encoder's ensemble on dev"] = list_label_scores(dev["ensemble", encoders[0]])
    print("Published figures are in parentheses. As in the paper, only relations that are candidates count.")
    for title, rows in tables.items():
        print(f"\n{title}\n{format_table(rows)}")


def run_comparison(job: TrainingJob, encoders: list[str], seed_count: int) -> Evaluations:
    job = replace(job, reading=replace(job.reading, report=InputReport()))
    ensemble = {"ensemble": True, "ensemble_weights": list(ENSEMBLE_WEIGHTS.values())}
    comparison = Comparison(job, architectures=list(ENSEMBLE_WEIGHTS), encoders=encoders, seeds=seed_count, **ensemble)
    comparison.run()
    return {(system.architecture, system.encoder): runs for system, runs in comparison.evaluations.items()}


def count_pairs(job: TrainingJob, splits: dict[str, list[Document]]) -> list[list[str]]:
    schema, protocol = job.define_task(splits["train"])

    def count_labels(documents: list[Document]) -> Counter[str]:
        batch = (find_candidates(document, schema, protocol) for document in documents)
        selected = (select_training_pairs(item, schema, 1.0, MAX_RELATIONS_PER_SENTENCE, Random()) for item in batch)
        return Counter(label for pairs in selected for _, labels in pairs for label in labels)

    train, dev = count_labels(splits["train"]), count_labels(splits["validation"])
    rows = [[label, f"{train[label]} ({row[0]})", f"{dev[label]} ({row[1]})"] for label, row in TABLE_2.items()]
    return [["", "train", "dev"], *rows]


def list_averages(evaluations: Evaluations, encoders: list[str], published: dict[str, list]) -> list[list[str]]:
    rows = [["", "macro F1", "micro F1"]]
    for architecture, by_encoder in published.items():
        for encoder, figures in zip(encoders, by_encoder, strict=True):
            runs = [run.scores["reachable"] for run in evaluations[architecture, encoder]]
            columns = [[run[name]["f1"] for run in runs] for name in ("macro", "micro")]
            rows.append([f"{architecture}, {encoder}", *map(format_cell, columns, figures)])
    return rows


def list_label_scores(evaluations: list[Evaluation]) -> list[list[str]]:
    runs = [compute_scores(run.count_confusion(reachable_only=True), run.ignored_labels) for run in evaluations]
    rows = [["", "precision", "recall", "f1"]]
    for label, figures in TABLE_6.items():
        columns = [[run["per_label"].get(label, {}).get(name, 0) for run in runs] for name in rows[0][1:]]
        rows.append([label, *map(format_cell, columns, figures)])
    return rows


def format_cell(scores: list[float], published: float) -> str:
    return f"{100 * mean(scores):.2f} ({published:.2f})"


if __name__ == "__main__":
    with command_line_messages():
        main()
