"""LoRA through peft. Adapters exist only during training; what is scored or saved has them merged into the weights."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING

from torch import nn
from transformers import set_seed
from transformers.utils import is_peft_available

from bertre.models.encoder_model import EncoderRelationModel
from bertre.utils.errors import BertreError

if TYPE_CHECKING:
    from peft import LoraConfig, PeftModel
    from torch.nn.modules.module import _IncompatibleKeys


def unwrap_peft_model(model: EncoderRelationModel | PeftModel) -> tuple[EncoderRelationModel, PeftModel | None]:
    """Return the relation model, and `model` itself if it is a `PeftModel`."""
    if "peft" in sys.modules and isinstance(model, sys.modules["peft"].PeftModel):
        if len(model.peft_config) > 1 or model.peft_type != "LORA":
            raise BertreError("a PeftModel must have one adapter, with a LoraConfig")
        return model.get_base_model(), model
    if any(hasattr(module, "peft_config") for module in (model, getattr(model, "encoder", None))):
        raise BertreError("the model has an adapter; pass the result of peft.get_peft_model for the whole model")
    return model, None


class Adapters:
    """The LoRA adapters of `model`: those of `peft_model`, new ones of `rank`, or none if both are None.

    Attributes:
        settings: What the model's record states about the adapters.
    """

    def __init__(self, model: EncoderRelationModel, peft_model: PeftModel | None, rank: int | None) -> None:
        if peft_model is not None and rank:
            raise BertreError("`lora_rank` conflicts with a PeftModel, which has its own rank; omit it")
        if model.config.freeze_encoder and (peft_model is not None or rank):
            raise BertreError("LoRA trains the encoder; omit `freeze_encoder`")
        self._model, self._peft_model = model, peft_model
        self._config = _create_config(model, rank) if rank else getattr(peft_model, "active_peft_config", None)
        self.settings = {} if self._config is None else {"lora_rank": self._config.r}

    @contextmanager
    def attach(self, seed: int) -> Iterator[None]:
        """Train the adapters and the head within the block, and merge after it. An interrupted block can be resumed."""
        if self._config is None:
            yield
            return
        from peft import get_peft_model

        if self._peft_model is None:
            set_seed(seed)
            self._peft_model = get_peft_model(self._model, deepcopy(self._config))
        _make_head_trainable(self._model)
        with self._model.register_load_state_dict_post_hook(_ignore_merged_weights):
            yield
        self._peft_model.merge_and_unload().requires_grad_(True)
        self._peft_model = None

    def get_merged_model(self) -> EncoderRelationModel:
        """Return the model or, while it has adapters, a copy into which they are merged."""
        return self._model if self._peft_model is None else deepcopy(self._peft_model).merge_and_unload()

    def save_checkpoint(self, path: Path) -> None:
        """Save the merged weights, which `from_pretrained` reads, and the separate ones, which `Trainer` restores."""
        merged = self.get_merged_model()
        state_dict = None if merged is self._model else merged.state_dict() | self._model.state_dict()
        merged.save_pretrained(path, state_dict=state_dict)


def _create_config(model: EncoderRelationModel, rank: int) -> LoraConfig:
    if not is_peft_available():
        raise BertreError('`lora_rank` needs peft; install bertre with its "lora" extra')
    from peft import LoraConfig

    names = [name for name, module in model.encoder.named_modules(prefix="encoder") if isinstance(module, nn.Linear)]
    return LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=names)


def _make_head_trainable(model: EncoderRelationModel) -> None:
    """peft freezes the new head, unless `modules_to_save` lists it. Remove its wrappers there, and train all of it."""
    from peft.tuners.tuners_utils import BaseTunerLayer
    from peft.utils import ModulesToSaveWrapper

    for name, module in reversed(list(model.named_modules())):
        if name.partition(".")[0] == "encoder":
            continue
        if isinstance(module, ModulesToSaveWrapper):
            model.set_submodule(name, module.modules_to_save[module.active_adapters[0]])
        elif isinstance(module, BaseTunerLayer):
            module.merge()
            model.set_submodule(name, module.get_base_layer())
    for name, parameter in model.named_parameters():
        parameter.requires_grad |= not name.startswith("encoder.")


def _ignore_merged_weights(model: nn.Module, keys: _IncompatibleKeys) -> None:
    keys.unexpected_keys.clear()
