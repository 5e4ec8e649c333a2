"""The data of a training job: reading its splits, holding out dev data, and reporting the unused documents."""

import logging
import os
from collections.abc import Iterable
from random import Random

from bertre.corpora import CORPORA, Corpus, load_corpus
from bertre.data.documents import Document
from bertre.data.report import InputReport, format_count
from bertre.experiments.options import JobOptions
from bertre.experiments.splits import Splits, count_relations, split_validation
from bertre.formats import ReadOptions, convert_to_paths, is_stream_input, read_documents, record_rejected_documents
from bertre.processing.processor import RelationProcessor
from bertre.runtime.processes import get_process_state
from bertre.tasks.candidates import find_candidates
from bertre.tasks.definition import validate_labelled
from bertre.tasks.protocol import is_labelled
from bertre.tasks.sampling import select_training_pairs
from bertre.utils.errors import BertreError
from bertre.utils.files import PathLike

logger = logging.getLogger(__name__)

_LIMIT_OPTIONS = {"train": "max_train_samples", "validation": "max_eval_samples", "test": "max_predict_samples"}
DEFAULT_VALIDATION_FRACTION = 0.1
# With fewer relations, the held-out fraction is too noisy to select an epoch by.
_MIN_RELATIONS_FOR_VALIDATION = 500


def get_corpus(options: JobOptions) -> Corpus | None:
    return CORPORA.get(options.dataset_name or "")


def list_input_paths(options: JobOptions) -> list[PathLike]:
    """Return every file and directory that the job reads documents from."""
    paths = [path for split in (*_LIMIT_OPTIONS, "unlabeled") for path in _get_split_paths(options, split)]
    local_dataset = None if get_corpus(options) else options.dataset_name
    return paths + [path for path in (options.data_dir, local_dataset) if path]


def read_splits(options: JobOptions, reading: ReadOptions) -> Splits:
    """Read the corpus and the files, and apply the options that drop, merge or truncate splits."""
    return select_splits(read_all_splits(options, reading)[0], options, reading.report)


def read_all_splits(options: JobOptions, reading: ReadOptions) -> tuple[Splits, list[Document]]:
    """Return every split in full, and the documents of a distillation's `unlabeled_file`."""
    _validate_sources(options)
    report = reading.report
    with record_rejected_documents(reading, options.rejects, writes=get_process_state().is_main_process) as reading:
        splits: Splits = {}
        if options.dataset_name:
            splits = load_corpus(options.dataset_name, options.data_dir, reading, config=options.dataset_config_name)
        for split in _LIMIT_OPTIONS:
            if paths := _get_split_paths(options, split):
                report_skipped(report, splits.get(split, ()), f"replaced by `{split}_file`")
                splits[split] = list(read_documents(convert_to_paths(paths), reading))
                if not (split == "test" and options.skip_test):
                    validate_labelled(splits[split], "train on" if split == "train" else "evaluate on")
        paths = _get_split_paths(options, "unlabeled")
        return splits, list(read_documents(convert_to_paths(paths), reading)) if paths else []


def select_splits(all_splits: Splits, options: JobOptions, report: InputReport) -> Splits:
    """Apply the options that drop, merge or truncate splits."""
    splits = {split: list(documents) for split, documents in all_splits.items()}
    for split in [split for split in splits if split not in _LIMIT_OPTIONS]:
        report_skipped(report, splits.pop(split), f"in the unused split {split}")
    if options.skip_test:
        report_skipped(report, splits.pop("test", ()), "`skip_test` is set")
    if _trains_on_validation(options, splits):
        splits["train"] += splits.pop("validation", [])
    for split, documents in splits.items():
        splits[split] = _truncate(documents, options, split, report)
        report_skipped(report, (document for document in splits[split] if not is_labelled(document)), "unlabelled")
    return splits


def select_dev_documents(
    options: JobOptions, splits: Splits, report: InputReport, *, may_hold_out: bool
) -> tuple[list[Document], list[Document] | None]:
    """Return the training and the dev documents. `may_hold_out` allows holding some out without `validation_split`."""
    documents, fraction = splits["train"], options.validation_split
    if "validation" in splits:
        if fraction:
            raise BertreError("`validation_split` conflicts with the given dev data; omit one of them")
        return documents, select_labelled(splits["validation"])
    if fraction is None:
        is_large = count_relations(documents) >= _MIN_RELATIONS_FOR_VALIDATION
        should_hold_out = may_hold_out and is_large and not _trains_on_validation(options, splits)
        fraction = DEFAULT_VALIDATION_FRACTION if should_hold_out else 0.0
    train_documents, held_out = split_validation(documents, fraction)
    if not count_relations(held_out := select_labelled(held_out)):
        if options.validation_split:
            raise BertreError(f"`validation_split={fraction}` holds out no labelled relation; raise it, or set it to 0")
        return documents, None
    logger.info(f"Holding out {format_count(len(held_out), 'document')} as dev data; `validation_split=0` uses all.")
    return train_documents, _truncate(held_out, options, "validation", report)


def select_labelled(documents: Iterable[Document]) -> list[Document]:
    return list(filter(is_labelled, documents))


def report_skipped(report: InputReport, documents: Iterable[Document], cause: str) -> None:
    for document in documents:
        report.add_skipped("document", cause, document.location)


def report_dense_sentences(
    report: InputReport, documents: Iterable[Document], processor: RelationProcessor, max_relations: int
) -> None:
    """Count the training pairs that `max_relations_per_sentence` excludes."""
    for document in documents:
        candidates = find_candidates(document, processor.schema, processor.protocol)
        total_count, kept_count = (
            len(select_training_pairs(candidates, processor.schema, 1.0, limit, Random()))
            for limit in (None, max_relations)
        )
        if kept_count < total_count:
            report.add_skipped(
                "pair", "beyond `max_relations_per_sentence`", document.location, total_count - kept_count
            )


def _validate_sources(options: JobOptions) -> None:
    if not options.train_file and not options.dataset_name:
        raise BertreError("name the training data with `train_file` or `dataset_name`")
    for name in ("data_dir", "dataset_config_name"):
        if getattr(options, name) and not options.dataset_name:
            raise BertreError(f"`{name}` needs `dataset_name`; name your own data with `train_file` alone")
    streams = [str(path) for path in list_input_paths(options) if is_stream_input(path)]
    if len(set(streams)) < len(streams) or (streams and get_process_state().num_processes > 1):
        raise BertreError(
            f"{streams[-1]} is a stream, which only one split and one process can read; save it to a file"
        )


def _get_split_paths(options: JobOptions, split: str) -> list[PathLike]:
    paths = getattr(options, f"{split}_file", None)
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths or ())


def _trains_on_validation(options: JobOptions, splits: Splits) -> bool:
    corpus = get_corpus(options)
    return options.train_on_validation or ("test" in splits and corpus is not None and corpus.test_run_trains_on_dev)


def _truncate(documents: list[Document], options: JobOptions, split: str, report: InputReport) -> list[Document]:
    limit = getattr(options, _LIMIT_OPTIONS[split]) or len(documents)
    report_skipped(report, documents[limit:], f"beyond `{_LIMIT_OPTIONS[split]}`")
    return documents[:limit]
