"""The interface through which a model is executed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from bertre.models.base import RelationModel, RelationOutput
from bertre.runtime.devices import uses_bf16
from bertre.runtime.precision import Precision
from bertre.utils.fingerprint import hash_json

Model = TypeVar("Model", bound=RelationModel, covariant=True)
Inputs = Mapping[str, Tensor]
Output = dict[str, np.ndarray]


class Backend(ABC, Generic[Model]):
    """Executes one model that is not an ensemble. Thread-safe, and picklable after use.

    Args:
        model: The model, whose later changes of weights, config or device are followed.
        precision: "fp32", "bf16", or "auto" for bf16 where the device supports it natively.
    """

    def __init__(self, model: Model, precision: Precision) -> None:
        uses_bf16(precision, model.device)
        self.model, self.precision = model, precision

    def __reduce__(self) -> tuple[type, tuple[RelationModel, Precision]]:
        return type(self), (self.model, self.precision)

    @property
    def device(self) -> torch.device:
        return self.model.device

    @property
    def is_bf16(self) -> bool:
        return uses_bf16(self.precision, self.device)

    def compute_outputs(
        self, batches: Sequence[Inputs], on_batch: Callable[[int], object] | None = None
    ) -> list[Output]:
        """Return the model's output for each result of `processor.collate`. `on_batch` gets each batch's index.

        Copying an output to the host waits for the device, so none is copied until every batch has been started.
        """
        outputs = []
        for index, output in enumerate(self._compute_outputs(batches)):
            outputs.append(output)
            if on_batch is not None:
                on_batch(index)
        return [{name: tensor.cpu().numpy() for name, tensor in output.items()} for output in outputs]

    def compute_logits(self, inputs: Inputs) -> np.ndarray:
        """Return float32 logits [batch, pairs, labels] for the output of `processor.collate`."""
        return self.compute_outputs([inputs])[0]["logits"]

    def compute_fingerprint(self) -> str:
        """Hash the weights, config, processor settings and resolved precision."""
        model = self.model
        return hash_json([self._hash_weights(), model.config.to_json_string(), model.processor.to_dict(), self.is_bf16])

    @abstractmethod
    def _compute_outputs(self, batches: Sequence[Inputs]) -> Iterator[RelationOutput]: ...

    @abstractmethod
    def _hash_weights(self) -> str: ...
