"""A disk cache of a frozen encoder's hidden states, so that each sequence is encoded once and not once per epoch."""

import hashlib
import platform
import sqlite3
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from transformers import PreTrainedModel

from bertre.runtime.hashing import get_tensor_bytes, hash_weights
from bertre.utils.fingerprint import hash_json


class FeatureCache:
    """Entries are keyed by encoder weights and token ids, so runs, folds and processes can share `directory`."""

    def __init__(self, directory: Path, encoder: PreTrainedModel, dtype: torch.dtype) -> None:
        self.dtype = dtype
        # SQLite's locks do not work on a network file system, so each machine has its own file.
        name = hash_json([platform.node(), dtype, encoder.config.to_json_string(), hash_weights(encoder)])
        directory.mkdir(parents=True, exist_ok=True)
        self._database = sqlite3.connect(directory / f"{name}.sqlite", timeout=600)
        self._database.executescript(
            "pragma page_size = 65536; pragma synchronous = off;"
            "create table if not exists states (tokens blob unique, state blob)"
        )

    def get_hidden_states(
        self, input_ids: Tensor, mask: Tensor, encode: Callable[[Tensor, Tensor], Tensor], *, averaged: bool
    ) -> Tensor:
        """Return [batch, tokens, width] with zeros for padding, calling `encode` for the sequences not yet cached."""
        lengths, prefix = mask.sum(1).tolist(), b"averaged" * averaged
        keys = [
            prefix + hashlib.sha256(get_tensor_bytes(ids[:length])).digest()
            for ids, length in zip(input_ids.cpu(), lengths, strict=True)
        ]
        placeholders = ",".join("?" * len(keys))
        entries = dict(self._database.execute(f"select * from states where tokens in ({placeholders})", keys))
        if missing_rows := list({key: row for row, key in enumerate(keys) if key not in entries}.values()):
            with torch.no_grad():
                computed = encode(input_ids[missing_rows], mask[missing_rows]).to("cpu", self.dtype)
            new_entries = {
                keys[row]: get_tensor_bytes(state[: lengths[row]])
                for row, state in zip(missing_rows, computed, strict=True)
            }
            with self._database:
                self._database.executemany("insert or ignore into states values (?, ?)", new_entries.items())
            entries |= new_entries
        rows = [
            torch.frombuffer(bytearray(entries[key]), dtype=self.dtype).view(length, -1)
            for key, length in zip(keys, lengths, strict=True)
        ]
        states = torch.zeros(*input_ids.shape, rows[0].shape[1], dtype=self.dtype)
        for index, row in enumerate(rows):
            states[index, : len(row)] = row
        return states.to(input_ids.device)

    def close(self) -> None:
        self._database.close()
