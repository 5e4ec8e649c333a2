"""Early stopping on the dev score."""

from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from bertre.utils.errors import BertreError


def validate_early_stopping(args: TrainingArguments, patience: int | None) -> None:
    if patience and (args.eval_strategy == "no" or not args.metric_for_best_model):
        raise BertreError("`early_stopping_patience` needs dev data, an `eval_strategy` and a `metric_for_best_model`")


class ResumableEarlyStoppingCallback(TrainerCallback):
    """Stops after `patience` evaluations without a better score, or never if it is None.

    It does not stop while every score is 0, as F1 from raw text is until the tagger has learned.
    It counts in the log history, which a checkpoint restores. The counter of transformers' callback restarts at 0.
    """

    def __init__(self, patience: int | None) -> None:
        self._patience = patience

    def on_evaluate(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if self._patience is None:
            return
        name = f"eval_{args.metric_for_best_model.removeprefix('eval_')}"
        scores = list({entry["step"]: entry[name] for entry in state.log_history if name in entry}.values())
        select_best = max if args.greater_is_better else min
        if any(scores) and len(scores) - 1 - scores.index(select_best(scores)) >= self._patience:
            control.should_training_stop = True

    on_train_begin = on_evaluate
