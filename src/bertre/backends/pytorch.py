"""Execution of a model by PyTorch, with oneDNN's packed bf16 layers on a CPU that supports them."""

import logging
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from bertre.backends.base import Backend, Inputs
from bertre.backends.onednn import pack_encoder
from bertre.backends.replica import replicate_model
from bertre.models.base import RelationOutput
from bertre.models.encoder_model import EncoderRelationModel
from bertre.runtime.devices import has_native_bf16, move_tensor
from bertre.runtime.hashing import hash_weights
from bertre.runtime.precision import Precision
from bertre.utils.locks import create_fork_safe_lock

logger = logging.getLogger(__name__)

_SAMPLES_PER_PARAMETER = 64
_REPLICA_LOCK = create_fork_safe_lock()


class TorchBackend(Backend[EncoderRelationModel]):
    """Calls the model's `forward` in eval mode, and never modifies the model.

    Packed layers, and a model in training mode, run on a replica that shares the model's parameters.
    """

    def __init__(self, model: EncoderRelationModel, precision: Precision) -> None:
        super().__init__(model, precision)
        self._replica: tuple[object, EncoderRelationModel] | None = None
        self._has_packing_failed = False

    def _compute_outputs(self, batches: Sequence[Inputs]) -> Iterator[RelationOutput]:
        if not self._should_pack():
            # Accelerate replaces `forward` on the instance with a wrapper that imposes the training precision.
            needs_replica = "forward" in vars(self.model) or any(module.training for module in self.model.modules())
            model = self._get_replica(packed=False) if needs_replica else self.model
            yield from (self._run_model(model, inputs) for inputs in batches)
            return
        finished_count = 0
        try:
            model = self._get_replica(packed=True)
            for inputs in batches:
                yield self._run_model(model, inputs)
                finished_count += 1
        except (AttributeError, RuntimeError, TypeError) as error:
            # The operators are private to PyTorch. An error with another cause recurs below.
            model = self._get_replica(packed=False)
            yield from (self._run_model(model, inputs) for inputs in batches[finished_count:])
            self._has_packing_failed = True
            logger.warning(f"oneDNN's packed layers failed, so the slower bf16 autocast is used: {error}")

    def _hash_weights(self) -> str:
        return hash_weights(self.model)

    def _should_pack(self) -> bool:
        is_fp32_on_cpu = self.device.type == "cpu" and self.model.dtype == torch.float32
        return is_fp32_on_cpu and self.is_bf16 and has_native_bf16(self.device) and not self._has_packing_failed

    def _run_model(self, model: nn.Module, inputs: Inputs) -> RelationOutput:
        device = self.device
        # `PairBatch` moves "pair_spans" after it has found the pairs.
        inputs = {name: item if name == "pair_spans" else move_tensor(item, device) for name, item in inputs.items()}
        with torch.inference_mode(), torch.autocast(device.type, torch.bfloat16, enabled=self.is_bf16):
            return model(**inputs)

    def _get_replica(self, *, packed: bool) -> EncoderRelationModel:
        key = packed, [_get_parameter_state(parameter, sample=packed) for parameter in self.model.parameters()]
        with _REPLICA_LOCK:
            if self._replica is None or self._replica[0] != key:
                self._replica = None  # Frees the previous packed weights first.
                replica = replicate_model(self.model)
                if packed:
                    pack_encoder(replica.encoder)
                self._replica = key, replica
            replica = self._replica[1]
            replica.feature_cache = self.model.feature_cache
            return replica


def _get_parameter_state(parameter: Tensor, *, sample: bool) -> tuple[object, ...]:
    """Return a value that changes when `parameter` is replaced or, with `sample`, modified in place."""
    identity = id(parameter), parameter.data_ptr()
    if not sample:
        return identity
    # A write through `.data` does not increment the version, and hashing every value would slow each batch.
    values = parameter.detach().numpy().reshape(-1)
    version = 0 if parameter.is_inference() else parameter._version
    return *identity, version, values[:: values.size // _SAMPLES_PER_PARAMETER + 1].tobytes()
