"""Run rows of the results tables with bertre's CLI, and record each run in benchmarks/results.

    python benchmarks/reproduce.py --corpora DIR ROW... [--seeds N...]    run these rows, replacing their results
    python benchmarks/reproduce.py --corpora DIR                          run the rows that have no result
    python benchmarks/reproduce.py --list

docs/development.md describes the layout of DIR. Models are saved in ./runs. An interrupted run resumes, and concurrent
instances of this script divide the runs among themselves.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import pages
import torch
from filelock import FileLock, Timeout
from rows import CONCEPT_ROWS, DEFAULT_ROWS, ROWS_BY_NAME, RUNS_DIRECTORY, Row

from bertre.utils.files import read_json, write_json


def run_row(row: Row, seed: int, corpora_directory: Path, *, allow_pickle: bool) -> dict[str, Any]:
    """Run the commands of `row`, and return the content of its result file."""
    directory, commit = row.get_run_directory(seed), get_current_commit()
    should_overwrite = is_run_finished(directory)
    is_resumed = directory.exists() and not should_overwrite
    commands = [command + " --allow_pickle" * allow_pickle for command in row.build_commands(seed)]
    output = run_command(commands[0] + " --overwrite_output_dir" * should_overwrite, corpora_directory)
    for command in commands[1:]:
        output = run_command(command, corpora_directory)

    result: dict[str, Any] = {"row": row.name, "seed": seed}
    result |= {name: getattr(row, name) for name in ("corpus", "architecture", "encoder", "frozen", "entities")}
    result["split"] = f"10 folds by {row.folds_by}" if row.folds_by else row.split
    scores = json.loads(output)
    if row.teacher:
        result["distilled"], scores = True, scores["scores"]
    if row.folds_by:
        (scores,) = scores
    elif not row.members:
        scores = scores["validation" if row.split == "dev" else "test"]
        if row.entities == "predicted":
            result["f1_with_gold_entities"], scores = scores["micro"]["f1"], scores["end_to_end"]
            result |= {"entity_f1": scores["entities"]["f1"], "boundary_f1": scores["boundary"]["f1"]}
            scores |= {"metric": "micro", "f1": scores["micro"]["f1"]}
        if row in CONCEPT_ROWS:
            result["pair_f1"] = scores["pairs"]["f1"]
        result |= read_training_history(directory, include_time=not is_resumed)
    if torch.cuda.is_available():
        result["gpu"] = torch.cuda.get_device_name()
    return result | {"metric": scores["metric"], "f1": scores["f1"], "command": " && ".join(commands), "commit": commit}


def run_command(command: str, corpora_directory: Path) -> str:
    """Return the standard output of a `bertre` command. Exit with its status if it fails."""
    print(command, file=sys.stderr, flush=True)
    argv = [argument.replace("$BERTRE_CORPORA", str(corpora_directory)) for argument in shlex.split(command)]
    process = subprocess.run([sys.executable, "-m", *argv], stdout=subprocess.PIPE, text=True, check=False)
    if process.returncode:
        sys.exit(process.returncode)
    return process.stdout


def read_training_history(directory: Path, *, include_time: bool) -> dict[str, Any]:
    log = read_json(directory / "trainer_state.json")["log_history"]
    evaluations = [entry for entry in log if "eval_f1" in entry]
    history = {"dev_f1_by_epoch": [entry["eval_f1"] for entry in evaluations], "epochs": round(log[-1]["epoch"], 2)}
    if include_time:
        seconds = log[-1]["train_runtime"] - sum(entry["eval_runtime"] for entry in evaluations)
        history |= {"training_seconds": round(seconds), "threads": int(os.getenv("OMP_NUM_THREADS", os.cpu_count()))}
    return history


def is_run_finished(directory: Path) -> bool:
    return (directory / "config.json").exists() or (directory / "results.json").exists()


def get_current_commit() -> str:
    """Return the hash of HEAD, with the suffix "-dirty" if src/ has uncommitted changes."""

    def run_git(*argv: str) -> str:
        return subprocess.run(["git", "-C", pages.ROOT, *argv], capture_output=True, text=True, check=True).stdout

    return run_git("rev-parse", "HEAD").strip() + "-dirty" * bool(run_git("status", "--porcelain", "src"))


def record_run(row: Row, seed: int, corpora_directory: Path, *, allow_pickle: bool = False) -> None:
    """Run `row`, after any of its members that has no saved model. Write its result and regenerate the tables."""
    for member, member_seed in row.list_member_runs(seed):
        with create_run_lock(member, member_seed):
            if not is_run_finished(member.get_run_directory(member_seed)):
                record_run(member, member_seed, corpora_directory, allow_pickle=allow_pickle)
    path = pages.get_result_path(row, seed)
    previous_f1 = f" (previously {100 * read_json(path)['f1']:.2f})" if path.exists() else ""
    result = run_row(row, seed, corpora_directory.resolve(), allow_pickle=allow_pickle)
    write_json(path, result)
    pages.write_pages()
    print(f"{row.get_run_name(seed)}: {100 * result['f1']:.2f}{previous_f1}", flush=True)


def create_run_lock(row: Row, seed: int, *, blocking: bool = True) -> FileLock:
    return FileLock(RUNS_DIRECTORY / f"{row.get_run_name(seed)}.lock", timeout=-1 if blocking else 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW")
    parser.add_argument("--corpora", type=Path, default=os.getenv("BERTRE_CORPORA"), help="default: $BERTRE_CORPORA")
    parser.add_argument("--seeds", nargs="+", type=int, metavar="N", help="default: the seeds in rows.py")
    parser.add_argument("--allow_pickle", action="store_true", help="accept an encoder that has only pickled weights")
    parser.add_argument("--list", action="store_true", help="print each row's commands and published score, and exit")
    arguments = parser.parse_args()
    if unknown_names := [name for name in arguments.rows if name not in ROWS_BY_NAME]:
        parser.error(f"unknown row {unknown_names[0]}; --list shows the row names")
    named_rows = [ROWS_BY_NAME[name] for name in arguments.rows]
    if arguments.list:
        for row in named_rows or ROWS_BY_NAME.values():
            heading = f"{row.name}  # published F1: {pages.format_published_score(row)}" if row.published else row.name
            print(heading, *row.build_commands((arguments.seeds or row.seeds)[0]), sep="\n    ")
        return
    if arguments.corpora is None:
        parser.error("--corpora is required unless BERTRE_CORPORA is set")
    for row in named_rows or DEFAULT_ROWS:
        for seed in arguments.seeds or row.seeds:
            with suppress(Timeout), create_run_lock(row, seed, blocking=bool(named_rows)):
                if named_rows or not pages.get_result_path(row, seed).exists():
                    record_run(row, seed, arguments.corpora, allow_pickle=arguments.allow_pickle)


if __name__ == "__main__":
    main()
