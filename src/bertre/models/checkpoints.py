"""The files of a saved model: which they are, and which of them bertre owns."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from bertre.utils.errors import BertreError
from bertre.utils.files import PathLike, read_json, select_entries
from bertre.utils.manifest import OutputDirectory, OutputKind
from bertre.utils.pretrained import CONFIG_FILE, MODEL_TYPE_PREFIX, PROCESSOR_FILE, find_file, select_hub_options

CARD_FILE, GRAPH_FILE = "README.md", "model.onnx"
ENTITY_GRAPH_FILE = "entities.onnx"
WEIGHTS_FILES = ("model.safetensors", "model.safetensors.index.json")
MEMBER_DIRECTORY_PREFIX = "member_"

_TOKENIZER_FILE, _TRAINER_ARGUMENTS_FILE = "tokenizer.json", "training_args.bin"
_MODEL_PATTERNS = (CONFIG_FILE, CARD_FILE, *WEIGHTS_FILES, "model-?????-of-?????.safetensors")
_PROCESSOR_FILES = (
    PROCESSOR_FILE,
    _TOKENIZER_FILE,
    "tokenizer_config.json",
    "added_tokens.json",
    "special_tokens_map.json",
    "chat_template.jinja",
)
_VOCABULARY_FILES = (
    "vocab.txt",
    "vocab.json",
    "entity_vocab.json",
    "merges.txt",
    "bpe.codes",
    "spm.model",
    "spiece.model",
    "tokenizer.model",
    "sentencepiece.bpe.model",
)
_MEMBER_FILES = (*_PROCESSOR_FILES, *_VOCABULARY_FILES, GRAPH_FILE, ENTITY_GRAPH_FILE)
_RESERVED_PATTERNS = (
    *_MODEL_PATTERNS,
    "adapter_config.json",  # If PEFT is installed, transformers applies the adapter.
    *_MEMBER_FILES,
    *(f"{MEMBER_DIRECTORY_PREFIX}[0-9]*/{name}" for name in _MEMBER_FILES),
)
_TRAINER_STATE_PATTERNS = (
    "trainer_state.json",
    _TRAINER_ARGUMENTS_FILE,
    "optimizer.pt",
    "scheduler.pt",
    "scaler.pt",
    "rng_state.pth",
    "rng_state_[0-9]*.pth",
)


def select_reserved_entries(entries: Iterable[str]) -> list[str]:
    """Return those of `entries`, which are relative POSIX paths, that a loader would read as part of a model."""
    return select_entries(entries, _RESERVED_PATTERNS)


def infer_owned_entries(entries: Collection[str], get_file: Callable[[str], Path]) -> list[str]:
    """Return those of `entries` that belong to a bertre model that has no manifest. `get_file` opens an entry."""
    model_type = _read_model_type(get_file(CONFIG_FILE)) if CONFIG_FILE in entries else ""
    if not model_type.startswith(MODEL_TYPE_PREFIX):
        return []
    owned_entries = select_entries(entries, _MODEL_PATTERNS)
    for entry in map(PurePosixPath, select_reserved_entries(entries)):
        if entry.name == PROCESSOR_FILE:
            names = [*_PROCESSOR_FILES]
            if str(entry.with_name(_TOKENIZER_FILE)) not in entries:  # A tokenizer saves one form or the other.
                names += _VOCABULARY_FILES
            if entry.parent.name or model_type == f"{MODEL_TYPE_PREFIX}exported":
                names += [GRAPH_FILE, ENTITY_GRAPH_FILE]
            owned_entries += [path for name in names if (path := str(entry.with_name(name))) in entries]
    return owned_entries


def _find_unlisted_entries(directory: Path) -> list[str]:
    paths = (path for pattern in _RESERVED_PATTERNS for path in directory.glob(pattern) if path.is_file())
    return infer_owned_entries({path.relative_to(directory).as_posix() for path in paths}, directory.joinpath)


def _contains_model(directory: Path) -> bool:
    file = directory / CONFIG_FILE
    return file.is_file() and _read_model_type(file).startswith(MODEL_TYPE_PREFIX)


def _find_trainer_state_entries(directory: Path) -> list[str]:
    return select_entries((path.name for path in directory.iterdir()), _TRAINER_STATE_PATTERNS)


MODEL_OUTPUT = OutputKind(
    "model",
    _RESERVED_PATTERNS,
    CONFIG_FILE,
    _find_unlisted_entries,
    _contains_model,
    protects_edits=True,
    protected_patterns=("*.safetensors", "*.onnx"),
)
CHECKPOINT_OUTPUTS = (OutputKind("trainer state", find_unlisted_entries=_find_trainer_state_entries), MODEL_OUTPUT)
"""The content of a `checkpoint-N` directory. The trainer's state, which marks it as complete, is removed first."""
_RESULTS_OUTPUT = OutputKind("training result")


class _ModelDirectory(OutputDirectory):
    """With `push_to_hub`, `Trainer` copies each checkpoint's weights over the model's, and then saves its arguments."""

    def _is_edited(self, entry: str, checksum: str | None) -> bool:
        path, arguments_file = self.path / entry, self.path / _TRAINER_ARGUMENTS_FILE
        is_trainer_copy = (
            arguments_file.is_file() and path.is_file() and path.stat().st_mtime_ns <= arguments_file.stat().st_mtime_ns
        )
        return super()._is_edited(entry, None if is_trainer_copy else checksum)


@contextmanager
def publish_model(directory: Path) -> Iterator[Path]:
    """Yield a staging directory for a model. If it replaces another model, that one's result files are removed."""
    output, results = _ModelDirectory(directory, MODEL_OUTPUT), OutputDirectory(directory, _RESULTS_OUTPUT)
    entries = results.read_record().entries
    previous_checksums = entries and output.read_record().checksums
    with output.publish() as staging_directory:
        yield staging_directory
    if entries and output.read_record().checksums != previous_checksums:
        with results.lock():
            results.remove_entries(entries)


def get_member_options(options: dict[str, Any], index: int) -> dict[str, Any]:
    """Return the Hub options that locate the files of an ensemble's member."""
    subfolder = PurePosixPath(options.get("subfolder", ""), f"{MEMBER_DIRECTORY_PREFIX}{index}")
    return options | {"subfolder": str(subfolder)}


def recover_checkpoint(name_or_path: PathLike, subfolder: str = "") -> None:
    """Complete a save that was interrupted after its commit. Does nothing for a Hub id."""
    OutputDirectory(Path(name_or_path, subfolder), MODEL_OUTPUT).recover()


def is_plain_encoder(name_or_path: PathLike, **options: object) -> bool:
    """Return True if a directory or Hub id has a config that is not bertre's. `options` are `from_pretrained`'s."""
    if (file := find_file(name_or_path, CONFIG_FILE, **select_hub_options(options))) is None:
        return False
    read_json(file)  # Reports a damaged file by name.
    return not _read_model_type(file).startswith(MODEL_TYPE_PREFIX)


def validate_model_type(name_or_path: PathLike, expected_type: str, **options: object) -> None:
    """Raise an error if a checkpoint has a config with another "model_type" than `expected_type`."""
    file = find_file(name_or_path, CONFIG_FILE, **select_hub_options(options))
    if file is not None and (model_type := _read_model_type(file)) not in ("", expected_type):
        raise BertreError(
            f"{name_or_path} contains a {model_type} model, not a {expected_type} one; "
            "load it with AutoModelForRelationClassification"
        )


def validate_checkpoint(name_or_path: PathLike, **options: object) -> None:
    """Raise an error unless a directory or Hub id contains a bertre model. `options` are `from_pretrained`'s."""
    if find_file(name_or_path, CONFIG_FILE, **select_hub_options(options)) is None or is_plain_encoder(
        name_or_path, **options
    ):
        raise BertreError(f"{name_or_path} contains no finished bertre model; create one with `bertre train`")


def _read_model_type(config_file: Path) -> str:
    try:
        config = read_json(config_file)
    except BertreError:
        return ""
    return str(config.get("model_type")) if isinstance(config, dict) else ""
