"""The overrides of public `Trainer` methods that determine an optimizer step."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import DataLoader
from transformers import Trainer
from transformers.trainer_utils import seed_worker

from bertre.models.encoder_model import EncoderRelationModel
from bertre.training.dataset import TrainingDataset
from bertre.training.divergence import validate_finite
from bertre.training.dropout import PooledDropout
from bertre.training.learning_rates import create_parameter_groups
from bertre.training.masking import mask_entities
from bertre.training.options import RelationTrainingOptions
from bertre.training.sampling import StepSampler, split_into_micro_batches
from bertre.training.validation import wrap_argument_errors

_MAX_EPOCH_FACTOR = 6
_CPU_MICRO_BATCH_TOKENS = 2048


class StepTrainer(Trainer):
    """The base of `RelationTrainer`: example order, learning rates, masking, micro-batches and dropout."""

    model: EncoderRelationModel
    train_dataset: TrainingDataset
    _options: RelationTrainingOptions

    def get_train_dataloader(self) -> DataLoader[Any]:
        args, sampler = self.args, self._create_sampler()
        loader = DataLoader(
            self.train_dataset,
            batch_size=sampler.step_size // (args.gradient_accumulation_steps * args.world_size),
            sampler=sampler,
            collate_fn=self.data_collator,
            num_workers=args.dataloader_num_workers,
            pin_memory=args.dataloader_pin_memory,
            persistent_workers=args.dataloader_persistent_workers,
            multiprocessing_context=args.dataloader_multiprocessing_context,
            prefetch_factor=args.dataloader_prefetch_factor,
            in_order=args.dataloader_in_order,
            worker_init_fn=partial(seed_worker, num_workers=args.dataloader_num_workers, rank=args.process_index),
        )
        return self.accelerator.prepare(loader)

    def get_batch_samples(self, epoch_iterator: Iterator[Any], num_batches: int, device: torch.device) -> Any:
        # `Trainer` would take one more step if it resumed from a checkpoint of the last one.
        is_finished = self.state.global_step >= self.state.max_steps > 0
        return super().get_batch_samples(epoch_iterator, 0 if is_finished else num_batches, device)

    @wrap_argument_errors()
    def create_optimizer(self, model: nn.Module | None = None) -> Optimizer:
        has_one_rate = self._options.head_learning_rate is None and self._options.lowest_rate_share == 1
        if self.optimizer is not None or has_one_rate:
            return super().create_optimizer(model)
        groups = create_parameter_groups(self.model, self.args, set(self.get_decay_parameter_names(self.model)))
        cls, settings = self.optimizer_cls_and_kwargs or self.get_optimizer_cls_and_kwargs(self.args, self.model)
        self.optimizer: Optimizer = cls(groups, **settings)
        return self.optimizer

    @wrap_argument_errors()
    def create_scheduler(self, *args: Any, **options: Any) -> LRScheduler:
        return super().create_scheduler(*args, **options)

    def training_step(self, model: nn.Module, inputs: dict[str, Tensor], num_items_in_batch: Any = None) -> Tensor:
        mask_token_id, options = self.model.processor.tokenizer.mask_token_id, self._options
        inputs = mask_entities(inputs, mask_token_id, options.entity_mask_rate, options.entity_mask_min_tokens)
        # Micro-batches give the same gradient in less memory, provided that the loss is normalized per step.
        should_split = self.args.device.type == "cpu" and num_items_in_batch is not None and self.label_smoother is None
        *batches, last_batch = split_into_micro_batches(inputs, _CPU_MICRO_BATCH_TOKENS) if should_split else [inputs]
        run_step = super().training_step
        with self.accelerator.no_sync(model) if batches else nullcontext():
            loss = sum(run_step(model, batch, num_items_in_batch) for batch in batches)
        loss = loss + run_step(model, last_batch, num_items_in_batch)
        if self.accelerator.scaler is None:  # With fp16, the gradient scaler skips a step that overflows.
            validate_finite(self.accelerator.reduce(loss), "the loss", self.state.global_step + 1)
        return loss

    def compute_loss(self, *args: Any, **options: Any) -> Any:
        # Activations that are recomputed in the backward pass would get other masks, and so wrong gradients.
        is_disabled = self._options.disable_pooled_dropout or self.args.activation_checkpointing
        use_pool = self.args.device.type == "cpu" and not is_disabled and not self.args.torch_compile
        with PooledDropout() if use_pool else nullcontext():
            return super().compute_loss(*args, **options)

    def floating_point_ops(self, inputs: object) -> int:
        # The inherited estimate counts all parameters at each step, and is wrong for a frozen encoder.
        return 0

    def _create_sampler(self) -> StepSampler:
        args = self.args
        seed = args.seed if args.data_seed is None else args.data_seed
        step_size = self.get_total_train_batch_size(args)
        return StepSampler(
            self.train_dataset, step_size, seed, lambda: self.state.global_step, args.train_sampling_strategy
        )

    def _apply_min_steps(self) -> None:
        epoch_count = self.args.num_train_epochs
        required_epoch_count = math.ceil(self._options.min_steps / self._create_sampler().step_count)
        if required_epoch_count > epoch_count:
            self.args.num_train_epochs = min(required_epoch_count, _MAX_EPOCH_FACTOR * epoch_count)
            self._options.min_steps = 0
