"""The result files that a training job writes beside its model."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from transformers import TrainerState
from transformers.trainer import TRAINER_STATE_NAME

from bertre.evaluation.scores import Scores
from bertre.utils.errors import BertreError
from bertre.utils.files import PathLike, read_json, write_json
from bertre.utils.manifest import OutputDirectory, OutputKind
from bertre.utils.pretrained import PROCESSOR_FILE

_RESULTS_FILE = "all_results.json"


def _find_unlisted_entries(directory: Path) -> list[str]:
    """Beside a bertre model, the trainer's `save_state` and `save_metrics` write these files without a manifest."""
    if not (directory / PROCESSOR_FILE).exists():
        return []
    entries = []
    for name, key_pattern in ((_RESULTS_FILE, "validation|test|train_|eval_"), (TRAINER_STATE_NAME, "log_history")):
        with suppress(OSError, BertreError):
            content = read_json(directory / name)
            if isinstance(content, dict) and (not content or any(re.match(key_pattern, key) for key in content)):
                entries.append(name)
    return entries


RESULTS_OUTPUT = OutputKind(
    "training result", (_RESULTS_FILE, TRAINER_STATE_NAME), _RESULTS_FILE, _find_unlisted_entries
)


def validate_results_output(directory: PathLike) -> None:
    """Raise an error if `write_results` would replace a file that bertre did not write."""
    OutputDirectory(directory, RESULTS_OUTPUT).validate(overwrite=True)


def write_results(directory: PathLike, scores: Mapping[str, Scores], state: TrainerState) -> None:
    with OutputDirectory(directory, RESULTS_OUTPUT).publish() as staging_directory:
        write_json(staging_directory / _RESULTS_FILE, scores)
        state.save_to_json(str(staging_directory / TRAINER_STATE_NAME))
