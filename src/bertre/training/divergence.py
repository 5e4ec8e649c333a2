"""Detection of a training run whose loss, weights or outputs are no longer finite."""

from typing import Any

import torch
from torch import Tensor
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from bertre.models.encoder_model import EncoderRelationModel
from bertre.utils.errors import BertreError


class DivergenceError(BertreError):
    """Training produced NaN or infinite values."""


def validate_finite(tensor: Tensor, description: str, step: int) -> None:
    if not tensor.isfinite().all():
        raise DivergenceError(
            f"training diverged: {description} became NaN or infinite at step {step}, so no model is saved; "
            "lower `learning_rate` and `head_learning_rate`"
        )


class DivergenceCallback(TrainerCallback):
    """Validates the model before it is evaluated, saved or returned. The loss does not reflect the last update.

    Args:
        batch: Model inputs. Weights can be finite and still large enough for the logits to overflow.
    """

    def __init__(self, batch: dict[str, Tensor]) -> None:
        self._batch = batch

    @torch.no_grad()
    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if not (control.should_evaluate or control.should_save or control.should_training_stop):
            return
        model: EncoderRelationModel = kwargs["model"]
        sums = [parameter.sum() for parameter in model.parameters() if parameter.requires_grad]
        validate_finite(torch.stack(sums), "the weights", state.global_step)
        # `training_step` restores training mode.
        logits = model.eval()(**{name: tensor.to(args.device) for name, tensor in self._batch.items()}).logits
        validate_finite(logits, "the logits", state.global_step)

    on_epoch_end = on_step_end
