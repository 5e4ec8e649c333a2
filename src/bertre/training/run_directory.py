"""The checkpoints and cached features in a training run's output directory, owned through the manifest."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer import OPTIMIZER_NAME, TRAINER_STATE_NAME

from bertre.models.checkpoints import CHECKPOINT_OUTPUTS, MODEL_OUTPUT
from bertre.utils.errors import BertreError
from bertre.utils.files import STATE_FILE_PREFIX, PathLike, read_json, resolve_path
from bertre.utils.fingerprint import Fingerprint
from bertre.utils.manifest import MANIFEST_FILE, OutputDirectory, OutputKind
from bertre.utils.pretrained import PROCESSOR_FILE

FEATURE_DIRECTORY = f"{STATE_FILE_PREFIX}features"

_CHECKPOINT_NAME = re.compile(r"checkpoint-(\d+)")
_CHECKPOINT_PATTERN = "checkpoint-[0-9]*"
_MAX_STEPS_BETWEEN_SAVES = 500
_UNLISTED_STATE_FILE = ".unfinished.json"


def _find_unlisted_entries(directory: Path) -> list[str]:
    entries = [
        path.name
        for path in directory.glob(_CHECKPOINT_PATTERN)
        if _CHECKPOINT_NAME.fullmatch(path.name)
        and (path / PROCESSOR_FILE).exists()
        and not (path / MANIFEST_FILE).exists()
    ]
    return entries + [_UNLISTED_STATE_FILE, ".features"] * (directory / _UNLISTED_STATE_FILE).exists()


RUN_OUTPUT = OutputKind(
    "training run",
    (_CHECKPOINT_PATTERN,),
    find_unlisted_entries=_find_unlisted_entries,
    nested_kinds=CHECKPOINT_OUTPUTS,
)


class RunDirectory:
    """The output directory of a training run. Only the main process calls the methods that write.

    Attributes:
        keep_checkpoints: Whether `finish` keeps the checkpoints.
        is_open: Whether a run is in progress. Every process sets it after `start`.
    """

    def __init__(self, path: PathLike) -> None:
        self.path, self.keep_checkpoints, self.is_open = Path(path), True, False
        self._output = OutputDirectory(path, RUN_OUTPUT)
        self._lock = ExitStack()

    def validate(self, *, overwrite: bool) -> None:
        """Raise an error unless the run can write its checkpoints and its model. Writes nothing."""
        OutputDirectory(self.path, MODEL_OUTPUT).validate(overwrite=overwrite)
        self._output.validate(overwrite=True)

    def start(
        self, fingerprint: Fingerprint, *, overwrite: bool, checkpoint: Path | None, source: PathLike
    ) -> Path | None:
        """Lock the directory until `close`, and remove the checkpoints that this run supersedes.

        Args:
            fingerprint: The run's fingerprint. If it is empty, the run resumes only from an explicit `checkpoint`.
            overwrite: Whether a finished model and the checkpoints of another run may be replaced.
            checkpoint: The checkpoint to resume from. None selects the latest one with this `fingerprint`, if any.
            source: The path or Hub id from which the model was loaded.

        Returns:
            The checkpoint to resume from.
        """
        with ExitStack() as stack:
            stack.enter_context(self._output.lock())
            self.validate(overwrite=overwrite)
            record = self._output.read_record()
            if checkpoint is None and fingerprint and record.fingerprint == fingerprint:
                checkpoint = self.find_latest_checkpoint()
            complete_steps = self._list_complete_steps()
            resumed_step = self._get_own_step(checkpoint)
            kept_steps = [step for step in complete_steps if resumed_step is not None and step <= resumed_step]
            if (source_step := self._get_own_step(source)) is not None and source_step not in kept_steps:
                raise BertreError(
                    f"the model was loaded from {source}, which a new run in {self.path} would remove; "
                    "choose another `output_dir`"
                )
            overwrite = overwrite or resumed_step is not None or not complete_steps
            if not overwrite and _UNLISTED_STATE_FILE in record.entries:
                raise BertreError(
                    f"{self.path} contains an unfinished run of an earlier bertre version; resume it with "
                    f"`resume_from_checkpoint={self._get_path(complete_steps[-1])}`, or set `overwrite_output_dir=True`"
                )
            kept_entries = {FEATURE_DIRECTORY, *(self._get_path(step).name for step in kept_steps)}
            self._output.start_run(fingerprint, overwrite=overwrite, keep=kept_entries)
            self._output.remove_entries(set(record.entries) - kept_entries)
            self._lock.push(stack.pop_all())
        return checkpoint

    def finish(self) -> None:
        """Remove the cached features and, unless `keep_checkpoints` is set, the checkpoints."""
        kept_steps = self._list_steps() if self.keep_checkpoints else []
        kept_entries = {self._get_path(step).name for step in kept_steps}
        self._output.remove_entries(set(self._output.read_record().entries) - kept_entries)
        self._output.finish_run()

    def close(self) -> None:
        """Release the lock. Unless `finish` was called, the run can be resumed."""
        self.is_open = False
        self._lock.close()

    def register_entry(self, name: str) -> None:
        """Record ownership of a checkpoint or of `FEATURE_DIRECTORY`, before it is created."""
        self._output.register_entries(name)

    def find_latest_checkpoint(self) -> Path | None:
        """Return the latest checkpoint that is complete and has the optimizer's state."""
        paths = map(self._get_path, reversed(self._list_complete_steps()))
        return next((path for path in paths if (path / OPTIMIZER_NAME).exists()), None)

    @contextmanager
    def wrap_write_errors(self) -> Iterator[None]:
        """Explain a failure to write a checkpoint. On a full disk, `torch.save` raises an obscure `RuntimeError`."""
        try:
            yield
        except (OSError, RuntimeError) as error:
            if not (incomplete_steps := set(self._list_steps()) - set(self._list_complete_steps())):
                raise
            raise BertreError(
                f"cannot write {self._get_path(max(incomplete_steps))} ({error}); "
                "if the disk is full, free some space and repeat the command to resume"
            ) from error

    def remove_checkpoints(self, *, limit: int, best_checkpoint: str | None, keep_latest: bool = True) -> None:
        """Remove the oldest checkpoints until `limit` remain. The best one is always kept."""
        steps, best_step = self._list_steps(), self._get_own_step(best_checkpoint)
        protected_steps = {best_step, *steps[-1:]} if keep_latest else {best_step}
        removed_steps = [step for step in steps if step not in protected_steps][: max(len(steps) - limit, 0)]
        self._output.remove_entries([self._get_path(step).name for step in removed_steps])

    def _get_path(self, step: int) -> Path:
        return self.path / f"checkpoint-{step}"

    def _get_own_step(self, path: PathLike | None) -> int | None:
        """Return the step of `path` if it is a checkpoint of this directory."""
        steps = {resolve_path(self._get_path(step)): step for step in self._list_steps()}
        return steps.get(resolve_path(path)) if path else None

    def _list_steps(self) -> list[int]:
        matches = map(_CHECKPOINT_NAME.fullmatch, self._output.read_record().entries)
        return sorted(int(match[1]) for match in matches if match)

    def _list_complete_steps(self) -> list[int]:
        return [step for step in self._list_steps() if _is_complete(self._get_path(step))]


class CheckpointCallback(TrainerCallback):
    """Saves within long epochs, and rotates checkpoints in place of `Trainer`, which deletes any `checkpoint-*`."""

    def __init__(self, directory: RunDirectory, limit: int | None) -> None:
        self._directory, self._limit = directory, max(limit or 0, 0)

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        has_long_epochs = state.max_steps > 2 * _MAX_STEPS_BETWEEN_SAVES * state.num_train_epochs
        if args.save_strategy == "epoch" and has_long_epochs and state.global_step % _MAX_STEPS_BETWEEN_SAVES == 0:
            control.should_save = True

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if self._limit and args.should_save:
            self._directory.remove_checkpoints(limit=self._limit, best_checkpoint=state.best_model_checkpoint)

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if self._limit and args.should_save and state.best_model_checkpoint:
            self._directory.remove_checkpoints(
                limit=self._limit, best_checkpoint=state.best_model_checkpoint, keep_latest=False
            )


def _is_complete(checkpoint: Path) -> bool:
    """`Trainer` writes its state file last."""
    try:
        return bool(read_json(checkpoint / TRAINER_STATE_NAME))
    except (OSError, BertreError):
        return False
