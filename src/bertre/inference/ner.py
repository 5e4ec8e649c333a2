"""Entity recognition in raw text with an external tagger."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from threading import Lock
from typing import Any
from uuid import uuid4

import torch
from transformers import AutoModelForTokenClassification, AutoTokenizer, Pipeline, pipeline

from bertre.data.documents import Document, Entity
from bertre.data.sentences import Sentences
from bertre.models.encoder_loading import get_max_positions, load_pretrained
from bertre.processing.encoder_files import load_encoder_config
from bertre.runtime.devices import uses_bf16
from bertre.runtime.hashing import hash_weights
from bertre.runtime.precision import Precision
from bertre.utils.errors import BertreError, InputError
from bertre.utils.files import PathLike
from bertre.utils.pretrained import wrap_library_errors
from bertre.utils.validation import validate_value

Tagger = PathLike | Callable[..., Any]
TypedSpan = tuple[int, int, str | None]

_BATCH_SIZE, _DEFAULT_MAX_LENGTH = 32, 512
_TYPE_KEYS = ("type", "label", "entity_group")
# The token-classification pipeline changes its tokenizer's truncation settings in each call.
_TAGGER_LOCK = Lock()


class EntityFinder:
    """Wraps an external tagger.

    Args:
        model: A token-classification pipeline, or its model's directory or Hub id. Or a function that takes a
            document's text and returns its entities, each an `Entity`, a `(start, end, type)` tuple, or a mapping with
            "start", "end" and "type", "label" or "entity_group".
        precision: The precision of a token-classification model.
        allow_pickle: Whether a model may have only pickled weights.
    """

    def __init__(self, model: Tagger, *, precision: Precision = "auto", allow_pickle: bool = False) -> None:
        self.tagger: Any = model if callable(model) else _load_tagger(model, allow_pickle)
        if isinstance(self.tagger, Pipeline):
            self.use_bf16 = uses_bf16(precision, self.tagger.device)
            max_length = get_max_positions(self.tagger.model.base_model) or _DEFAULT_MAX_LENGTH
            self.tagger.tokenizer.model_max_length = min(self.tagger.tokenizer.model_max_length, max_length)

    def compute_fingerprint(self) -> str:
        if not isinstance(self.tagger, Pipeline):
            return uuid4().hex  # The behaviour of a function cannot be identified, so its run never resumes.
        return hash_weights(self.tagger.model) + str(self.tagger.model.config.id2label)

    def find_entities(
        self, documents: Sequence[Document], type_map: Mapping[str, str], language: str
    ) -> list[list[Entity]]:
        """Return the entities of each document, in text order."""
        if isinstance(self.tagger, Pipeline):
            spans = self._find_spans(documents, language)
        else:
            spans = [self._call_function(document) for document in documents]
        return [
            [
                Entity(f"T{number}", start, end, type and type_map.get(type, type))
                for number, (start, end, type) in enumerate(sorted(items, key=lambda item: item[:2]), 1)
            ]
            for items in spans
        ]

    def _call_function(self, document: Document) -> list[TypedSpan]:
        spans = []
        for item in self.tagger(document.text):
            fields: Any = item.to_dict() if isinstance(item, Entity) else item
            if isinstance(fields, Mapping):
                type = next((fields[key] for key in _TYPE_KEYS if key in fields), None)
                fields = fields.get("start"), fields.get("end"), type
            validate_value("ner", fields, TypedSpan)
            if not 0 <= fields[0] < fields[1] <= len(document.text):
                raise InputError(
                    document.location, f"`ner` returned the offsets {fields[0]}-{fields[1]}, not in the text"
                )
            spans.append(tuple(fields))
        return spans

    def _find_spans(self, batch: Sequence[Document], language: str) -> list[list[TypedSpan]]:
        sentences = [
            (index, start, document.text[start:end])
            for index, document in enumerate(batch)
            for start, end in Sentences(document, language).spans
        ]
        sentences.sort(key=lambda sentence: len(sentence[2]))
        spans: list[list[TypedSpan]] = [[] for _ in batch]
        tagged = self._tag_sentences([text for *_, text in sentences])
        for (index, offset, text), groups in zip(sentences, tagged, strict=True):
            for group in groups:
                mention = text[group["start"] : group["end"]]
                if stripped := mention.strip():
                    start = offset + group["start"] + mention.index(stripped)
                    spans[index].append((start, start + len(stripped), group["entity_group"]))
        return spans

    def _tag_sentences(self, texts: list[str]) -> list[list[dict[str, Any]]]:
        if not texts:
            return []
        stride = self.tagger.tokenizer.model_max_length // 4
        with _TAGGER_LOCK, torch.autocast(self.tagger.device.type, torch.bfloat16, enabled=self.use_bf16):
            return self.tagger(texts, aggregation_strategy="first", stride=stride, batch_size=_BATCH_SIZE)


def _load_tagger(name_or_path: PathLike, allow_pickle: bool) -> Pipeline:
    config = load_encoder_config(name_or_path, {})
    if not any("ForTokenClassification" in name for name in config.architectures or ()):
        raise BertreError(f"`ner` must be a token-classification model, and {name_or_path} is not one")
    model = load_pretrained(AutoModelForTokenClassification, name_or_path, allow_pickle=allow_pickle, config=config)
    with wrap_library_errors(f"cannot load a tokenizer from {name_or_path}"):
        tokenizer = AutoTokenizer.from_pretrained(name_or_path, config=config, trust_remote_code=False)
    return pipeline("token-classification", model=model, tokenizer=tokenizer)
