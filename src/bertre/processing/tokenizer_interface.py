"""The calling conventions of a transformers tokenizer, for `datasets.Dataset.map` and the stock `Trainer`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from bertre.data.documents import Document
from bertre.formats import Source, read_records
from bertre.processing.collation import IGNORED_LABEL, AnySequence
from bertre.processing.dataset_batches import convert_to_dataset, is_column_batch
from bertre.processing.examples import Example, add_entity_padding
from bertre.processing.features import Encoding
from bertre.tasks.candidates import Candidates, find_candidates
from bertre.tasks.entities import EntityTask
from bertre.tasks.protocol import Protocol, is_labelled
from bertre.tasks.schema import Schema
from bertre.utils.errors import BertreError
from bertre.utils.validation import validate_value

if TYPE_CHECKING:
    from torch import Tensor
    from transformers import BatchEncoding, PreTrainedTokenizerBase

Padding = bool | Literal["longest", "max_length"]

_TOKEN_COLUMNS = ("input_ids", "attention_mask", "boundary_mask")


class TokenizerInterface(ABC):
    """The part of `RelationProcessor` that behaves like a tokenizer."""

    schema: Schema
    protocol: Protocol
    entity_task: EntityTask | None
    max_length: int

    @property
    @abstractmethod
    def tokenizer(self) -> PreTrainedTokenizerBase: ...

    @abstractmethod
    def encode(self, batch: Sequence[Candidates]) -> list[Encoding]: ...

    @abstractmethod
    def examples(self, documents: Source) -> list[Example]: ...

    @abstractmethod
    def collate(self, examples: Sequence[AnySequence]) -> dict[str, Tensor]: ...

    @abstractmethod
    def build_batch(self, documents: Source) -> dict[str, Tensor]: ...

    def __call__(
        self,
        documents: Source,
        *,
        padding: Padding = False,
        truncation: bool = True,
        max_length: int | None = None,
        return_tensors: Literal["pt"] | None = None,
    ) -> BatchEncoding:
        """Encode documents for `forward`, or the columns that `Dataset.map(processor, batched=True)` passes.

        Args:
            documents: Documents or marked sentences, or a batch of columns. If the batch's rows do not correspond to
                sequences one to one, its columns are deleted, so that `map` needs no `remove_columns`.
            padding: "max_length" pads to the processor's `max_length`, and True to the longest sequence. Only a batch
                of columns is not padded by default.
            truncation: Must be True, since long text is always windowed around each pair.
            max_length: Must be the processor's own.
            return_tensors: "pt" gives tensors for a batch of columns too.

        Returns:
            The arguments of the model's `forward`, as tensors. A batch of columns gives lists, with "labels", which
            are -100 for an unlabelled document.
        """
        from transformers import BatchEncoding

        validate_value("return_tensors", return_tensors, Literal["pt"] | None)
        if not truncation or max_length not in (None, self.max_length):
            raise BertreError(
                f"the processor always truncates to {self.max_length} tokens; omit `truncation`, "
                "and set `max_length` when you create the model"
            )
        if type(documents).__name__ == "LazyRow":
            raise BertreError("a row can give several sequences; pass `batched=True` to map")
        if not is_column_batch(documents):
            return BatchEncoding(self._apply_padding(self.build_batch(documents), padding))
        batch = list(read_records(convert_to_dataset(documents, self.schema)))
        rows = self._build_rows(batch)
        is_aligned = len(rows) == len(next(iter(documents.values()))) and all(map(self.protocol.has_given_pairs, batch))
        if not is_aligned and hasattr(documents, "pa_table"):  # A plain dict may be the caller's own.
            documents.clear()
        if rows and (padding or return_tensors):
            return BatchEncoding(self._apply_padding(self.collate(rows), padding))
        names = ["input_ids", "pair_spans", "labels", *(["boundary_mask", "gold_entities"] if self.entity_task else [])]
        names += ["targets"] if self.schema.multi_label or self.schema.attributes else []
        attention_mask = [[1] * len(row["input_ids"]) for row in rows]
        return BatchEncoding({name: [row[name] for row in rows] for name in names} | {"attention_mask": attention_mask})

    def pad(
        self,
        examples: Sequence[AnySequence],
        *,
        padding: Padding = True,
        max_length: None = None,
        pad_to_multiple_of: int | None = None,
        return_tensors: Literal["pt"] = "pt",
    ) -> dict[str, Tensor]:
        """Collate examples for `transformers.DataCollatorWithPadding(processor)`.

        Args:
            examples: As for `collate`.
            padding: "max_length" pads to the processor's `max_length`.
            max_length: Must be None.
            pad_to_multiple_of: Round the number of tokens up to a multiple of this.
            return_tensors: Must be "pt".

        Returns:
            The result of `collate`.
        """
        validate_value("max_length", max_length, None)
        validate_value("return_tensors", return_tensors, Literal["pt"])
        return self._apply_padding(self.collate(examples), padding, pad_to_multiple_of or 1)

    def decode(self, token_ids: Any, **options: Any) -> Any:
        """Convert token ids to text, which shows the markers.

        Args:
            token_ids: One sequence, or a batch of them.
            **options: Those of the tokenizer's `decode`.

        Returns:
            A string for each sequence.
        """
        return self.tokenizer.decode(token_ids, **options)

    batch_decode = decode

    def _apply_padding(self, batch: dict[str, Tensor], padding: Padding, multiple: int = 1) -> dict[str, Tensor]:
        from torch.nn.functional import pad

        validate_value("padding", padding, Padding)
        length = batch["input_ids"].shape[1]
        padded_length = max(length, self.max_length if padding == "max_length" else length + -length % multiple)
        for name in batch.keys() & _TOKEN_COLUMNS:
            value = self.tokenizer.pad_token_id if name == "input_ids" else 0
            batch[name] = pad(batch[name], (0, padded_length - length), value=value)
        return batch

    def _build_rows(self, documents: Sequence[Document]) -> list[Any]:
        """Return the examples in the order of `documents`, including those without labels."""
        rows: list[Example] = []
        for has_labels, group in groupby(documents, is_labelled):
            if has_labels:
                rows += self.examples(list(group))
                continue
            for item in self.encode([find_candidates(document, self.schema, self.protocol) for document in group]):
                labels = [IGNORED_LABEL] * len(item.pair_spans)
                row = Example(input_ids=item.input_ids, marker_mask=[], pair_spans=item.pair_spans, labels=labels)
                rows.append(add_entity_padding(row) if self.entity_task else row)
        if self.schema.multi_label or self.schema.attributes:  # Every row of a dataset must have every column.
            zeros = [0.0] * self.schema.column_count
            for row in rows:
                row.setdefault("targets", [zeros] * len(row["labels"]))
        return rows


def convert_dataset_row(row: AnySequence) -> AnySequence:
    """Remove the padding of a mapped dataset's row, and use its integer "label" if it has no "labels"."""
    if not isinstance(row, Mapping) or "attention_mask" not in row:
        return row
    length = int(np.sum(np.asarray(row["attention_mask"])))
    converted = {name: value[:length] if name in _TOKEN_COLUMNS else value for name, value in row.items()}
    labels = row.get("labels", row.get("label"))
    if np.ndim(labels) == 0 and np.asarray(labels).dtype.kind == "i":
        converted["labels"] = [labels]
    return converted
