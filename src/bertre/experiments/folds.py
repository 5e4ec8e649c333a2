"""The folds of a comparison: the data, task and test candidates that all its systems share."""

from dataclasses import asdict, replace
from typing import NamedTuple

from bertre.experiments.job import TrainingJob
from bertre.experiments.job_input import read_splits, report_skipped, select_labelled
from bertre.experiments.options import FoldUnit
from bertre.experiments.splits import Splits, create_folds
from bertre.tasks.candidates import Candidates, find_candidates
from bertre.tasks.definition import validate_labelled
from bertre.tasks.protocol import Protocol
from bertre.tasks.schema import Schema
from bertre.utils.errors import BertreError
from bertre.utils.fingerprint import Fingerprint, compute_fingerprint, hash_json


class Fold(NamedTuple):
    splits: Splits
    schema: Schema
    protocol: Protocol
    test_candidates: list[Candidates]


def load_folds(job: TrainingJob, count: int | None, group_by: FoldUnit) -> list[Fold]:
    """Return `count` cross-validation folds or, if it is None, one fold with the test or else the dev split."""
    splits = read_splits(job, job.reading)
    schema, protocol = job.define_task(splits["train"])
    if group_by == "example" and protocol.candidates == "all":
        raise BertreError('`group_by="example"` splits given pairs, so it needs `candidates="annotated"`')
    if schema.level == "concept" and job.entities == "predicted":
        raise BertreError('a comparison with `level="concept"` uses the gold entities; omit `entities`')
    if count is not None:
        report_skipped(job.reading.report, select_labelled(splits.get("test", ())), "a test split, with `folds`")
        parts = create_folds(select_labelled(splits["train"]), count, group_by)
        fold_splits = [
            splits | {"train": [item for other in parts if other is not part for item in other], "test": part}
            for part in parts
        ]
    elif "test" in splits:
        fold_splits = [splits]
    elif "validation" in splits:  # It is scored as the test split, so it must not also select the epoch.
        fold_splits = [{"train": splits["train"], "test": splits["validation"]}]
    else:
        raise BertreError("there is no data to score the models on; set `folds` or `test_file`")
    return [_create_fold(job, item, schema, protocol) for item in fold_splits]


def compute_folds_fingerprint(folds: list[Fold]) -> Fingerprint:
    data = [
        hash_json(document.to_dict() for document in documents) for fold in folds for documents in fold.splits.values()
    ]
    return compute_fingerprint(
        {"data and folds": data, "schema": folds[0].schema.to_dict(), **asdict(folds[0].protocol)}
    )


def _create_fold(job: TrainingJob, splits: Splits, schema: Schema, protocol: Protocol) -> Fold:
    validate_labelled(splits["test"], "evaluate on")
    test_documents = select_labelled(splits["test"])
    # The folds share their labels, but each takes the argument types from its own training data.
    fold_schema, _ = job.define_task(splits["train"], labels=schema.labels)
    schema = replace(schema, argument_types=fold_schema.argument_types)
    candidates = [find_candidates(document, schema, protocol) for document in test_documents]
    return Fold(splits | {"test": test_documents}, schema, protocol, candidates)
