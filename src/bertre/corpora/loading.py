"""Loading the splits of a named corpus or a Hub dataset."""

import logging
from pathlib import Path

from bertre.corpora.downloads import download_corpus
from bertre.corpora.registry import CORPORA
from bertre.data.documents import Document
from bertre.formats import ReadOptions, read_documents
from bertre.utils.errors import BertreError, format_names
from bertre.utils.files import PathLike

logger = logging.getLogger(__name__)

_MAX_SEARCH_DEPTH = 3
# FewRel's val_wiki is not a validation split here, because none of its labels occurs in train_wiki.
_SPLIT_NAMES = {
    "train": ("train", "train_annotated", "train_wiki"),
    "validation": ("validation", "dev", "valid", "val"),
    "test": ("test",),
}


def load_corpus(
    name: str, data_dir: PathLike | None = None, options: ReadOptions | None = None, *, config: str | None = None
) -> dict[str, list[Document]]:
    """Load the splits of a corpus.

    Args:
        name: A named corpus, such as "semeval", or a dataset on the Hub or in a local directory.
        data_dir: The directory of a named corpus, which is otherwise downloaded, or the `data_dir` of a dataset.
        options: The reading options.
        config: The configuration of a Hub dataset.

    Returns:
        The documents of "train" and, if the corpus has them, of "validation" and "test".
    """
    if name not in CORPORA:
        return _load_dataset(name, config, data_dir, options)
    if config is not None:
        raise BertreError(f"{name} has no configurations; `dataset_config_name` applies only to a Hub dataset")
    corpus = CORPORA[name]
    directory = download_corpus(name, corpus) if data_dir is None else Path(data_dir)
    if not directory.is_dir():
        raise BertreError(f"`data_dir` {directory} is not a directory")
    splits = {}
    for split, patterns in corpus.split_patterns.items():
        if (path := _find_split_path(directory, patterns)) is not None:
            splits[split] = list(map(corpus.prepare_document, read_documents(path, options)))
        elif split == "train":
            raise BertreError(
                f"{directory} has no {' or '.join(patterns)}, the train split of {name}; check `data_dir`"
            )
        else:
            logger.warning(f"{directory} has no {' or '.join(patterns)}, so there is no {split} split.")
    return splits


def _find_split_path(directory: Path, patterns: list[str]) -> Path | None:
    """Return the shallowest match of the first pattern that has one, ignoring letter case."""
    for pattern in patterns:
        if pattern == ".":
            return directory
        any_case = "".join(f"[{item.lower()}{item.upper()}]" if item.isalpha() else item for item in pattern)
        for depth in range(_MAX_SEARCH_DEPTH):
            matches = [path for path in directory.glob("*/" * depth + any_case) if path.suffix != ".zip"]
            if len(matches) > 1:
                raise BertreError(
                    f"{directory} has several matches for {pattern}: {format_names(matches)}; "
                    "set `data_dir` to a directory with one"
                )
            if matches:
                return matches[0]
    return None


def _load_dataset(
    name: str, config: str | None, data_dir: PathLike | None, options: ReadOptions | None
) -> dict[str, list[Document]]:
    if "/" not in name and not Path(name).is_dir():
        raise BertreError(f"`dataset_name` must be OWNER/NAME on the Hub or one of {format_names(CORPORA)}, got {name}")
    from datasets import load_dataset

    try:
        datasets = load_dataset(name, config, data_dir=data_dir and str(data_dir))
    except (ValueError, RuntimeError) as error:
        raise BertreError(f"cannot load the dataset {name}: {error}") from error
    options = options or ReadOptions()
    splits = {split: key for split, keys in _SPLIT_NAMES.items() for key in keys[::-1] if key in datasets}
    if "train" not in splits:
        raise BertreError(f"{name} has no train split; its splits are {format_names(datasets)}")
    for key, dataset in datasets.items():
        if key not in splits.values():
            options.report.add_skipped("document", f"in the unused split {key}", name, len(dataset))
    return {split: list(read_documents(datasets[key], options)) for split, key in splits.items()}
