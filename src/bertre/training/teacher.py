"""A teacher's probabilities for pairs and entity spans, computed once and cached on disk."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from tqdm.auto import tqdm

from bertre import __version__
from bertre.data.documents import Document, Entity
from bertre.decoding.entities import ScoredSpans, decode_entities
from bertre.decoding.scored import ScoredDocument
from bertre.inference.predictor import Predictor
from bertre.runtime.processes import get_process_state
from bertre.tasks.candidates import find_candidates
from bertre.tasks.entities import EntityTask
from bertre.utils.files import atomic_output_path
from bertre.utils.fingerprint import hash_json

_DOCUMENTS_PER_FILE = 128
_MIN_SPAN_PROBABILITY = 0.01


class TeacherOutput(NamedTuple):
    """One document's scored pairs, and each likely (span, type) as an entity. `spans` is None without a tagger."""

    scored: ScoredDocument
    spans: list[Entity] | None


class _CacheRecord(msgspec.Struct):
    """The part of a `TeacherOutput` that cannot be derived from its document."""

    entities: list[Entity]
    probabilities: list[list[float]]
    spans: list[Entity] | None


class Teacher:
    """Scores documents with `predictor`, which uses given entities only, through a cache in `directory`.

    A file is named by the hash of the teacher and of its documents, so runs and processes can share the directory.
    """

    def __init__(self, predictor: Predictor, directory: Path) -> None:
        self.predictor, self._directory = predictor, directory
        self._fingerprint = [__version__, predictor.compute_fingerprint()]

    def compute_outputs(self, documents: Sequence[Document]) -> list[TeacherOutput]:
        """Return the output for each document. An unlabelled one without entities gets the teacher's."""
        state = get_process_state()
        size = _DOCUMENTS_PER_FILE
        chunks = [documents[start : start + size] for start in range(0, len(documents), size)]
        files = [(chunk, self._get_path(chunk)) for chunk in chunks]
        missing = [item for item in files[state.process_index :: state.num_processes] if not item[1].exists()]
        is_shown = bool(missing) and state.is_main_process
        for chunk, path in tqdm(missing, "Running the teacher", unit=" chunks", disable=not is_shown, leave=False):
            with atomic_output_path(path) as temporary_path:
                temporary_path.write_bytes(msgspec.msgpack.encode(self._score_documents(chunk)))
        state.wait_for_everyone()
        return [
            self._create_output(document, record)
            for chunk, path in files
            for document, record in zip(
                chunk, msgspec.msgpack.decode(path.read_bytes(), type=list[_CacheRecord]), strict=True
            )
        ]

    def _get_path(self, documents: Sequence[Document]) -> Path:
        name = hash_json([self._fingerprint, *(document.to_dict() for document in documents)])
        return self._directory / f"{name}.msgpack"

    def _score_documents(self, documents: Sequence[Document]) -> list[_CacheRecord]:
        spans: Sequence[list[Entity] | None] = [None] * len(documents)
        if (task := self.predictor.model.processor.entity_task) is not None:
            scored_spans = self.predictor.score_entities(documents)
            spans = [_list_likely_spans(item, task) for item in scored_spans]
            documents = [
                replace(document, entities=decode_entities(item, task))
                if not document.entities and document.relations is None
                else document
                for document, item in zip(documents, scored_spans, strict=True)
            ]
        scored = self.predictor.score([replace(document, raw=False) for document in documents], is_partial=True)
        return [
            _CacheRecord(
                [replace(entity, extra={}, score=None) for entity in item.candidates.document.entities],
                item.probabilities.tolist(),
                item_spans,
            )
            for item, item_spans in zip(scored, spans, strict=True)
        ]

    def _create_output(self, document: Document, record: _CacheRecord) -> TeacherOutput:
        schema = self.predictor.schema
        document = replace(document, entities=record.entities, raw=False)
        candidates = find_candidates(document, schema, self.predictor.protocol)
        probabilities = np.array(record.probabilities or np.empty((0, schema.column_count)))
        return TeacherOutput(ScoredDocument(candidates, probabilities), record.spans)


def _list_likely_spans(spans: ScoredSpans, task: EntityTask) -> list[Entity]:
    return [
        Entity("", start, end, type, score=probability)
        for (start, end), row in zip(spans.offsets.tolist(), spans.probabilities[:, 1:].tolist(), strict=True)
        for type, probability in zip(task.types, row, strict=True)
        if probability >= _MIN_SPAN_PROBABILITY
    ]
