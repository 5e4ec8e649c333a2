"""The path from a block of documents to its scored chunks, which any process can run."""

import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from bertre.backends.pytorch import TorchBackend
from bertre.data.documents import Document, Entity
from bertre.decoding.decoder import average_members
from bertre.decoding.scored import ScoredDocument
from bertre.decoding.thresholds import DecisionThresholds
from bertre.formats import ReadOptions
from bertre.inference.chunk_results import ChunkResult, Content
from bertre.inference.chunking import create_blocks, create_chunks, get_block_characters
from bertre.inference.entity_typing import add_entity_types
from bertre.inference.input_log import InputRecorder
from bertre.inference.options import DecodingOptions, ScoringOptions, WorkerCount
from bertre.inference.scorer import ProgressCallback, Scorer
from bertre.inference.workers import Task, call_in_parent, is_worker, map_in_workers
from bertre.runtime.processes import count_available_cores
from bertre.tasks.candidates import Candidates, find_candidates
from bertre.tasks.compatibility import count_candidates, validate_candidates
from bertre.tasks.linking import link_entities
from bertre.tasks.protocol import Protocol
from bertre.tasks.schema import Schema
from bertre.utils.errors import InputError

FindEntities = Callable[[Sequence[Document]], list[list[Entity]]]

_MAX_AUTOMATIC_WORKERS = 8
# With less, workers would idle while the last blocks are scored.
_MIN_BYTES_PER_WORKER = 2_000_000


@dataclass(kw_only=True)
class BlockScorer:
    """Finds entities and candidates, and scores them, for one call of a `Predictor`.

    Attributes:
        find_entities: The tagger, or None if only given entities are used.
        is_external_tagger: Whether `find_entities` is the user's, which may not work in a forked process.
        reports_unlinked_entities: Whether entities without a concept, which are in no concept pair, are counted.
        is_end_to_end_evaluation: Whether a document with too many predicted pairs is scored without its entities.
    """

    schema: Schema
    protocol: Protocol
    options: ScoringOptions
    weighted_scorers: list[tuple[Scorer, float]]
    requires_entity_types: bool
    thresholds: DecisionThresholds
    find_entities: FindEntities | None = None
    is_external_tagger: bool = False
    concept_map: dict[str, str] | None = None
    reports_unlinked_entities: bool = False
    is_end_to_end_evaluation: bool = False

    @property
    def block_characters(self) -> int:
        return get_block_characters(self._device_type)

    def score_block(
        self,
        documents: Iterable[Document],
        recorder: InputRecorder,
        convert: Callable[[list[ScoredDocument]], Content],
        on_progress: ProgressCallback,
    ) -> Iterator[ChunkResult[Content]]:
        """Yield the result of each chunk, whose content is that of `convert`."""
        for chunk, is_last in create_chunks(self.find_candidates(self._add_entities(documents), recorder.reading)):
            counts = count_candidates(chunk, recorder)
            content = convert(self.score_chunk(chunk, None if is_worker() else on_progress))
            yield ChunkResult(content, recorder.take_log(), counts, is_last)

    def find_candidates(self, documents: Iterable[Document], reading: ReadOptions) -> Iterator[Candidates]:
        """Yield the candidates of each document that the model can score, and reject the others."""
        taggers = [scorer.backend for scorer, _ in self.weighted_scorers if scorer.processor.entity_task]
        if self.requires_entity_types and taggers:
            documents = add_entity_types(documents, taggers[0], self.options.batch_size)
        generate = self.options.candidates == "all"
        for document in documents:
            if self.concept_map is not None:
                document = link_entities(document, self.concept_map)
            try:
                candidates = find_candidates(document, self.schema, self.protocol, generate=generate)
                validate_candidates(candidates, self.schema, requires_entity_types=self.requires_entity_types)
            except InputError as error:
                if not self.is_end_to_end_evaluation:
                    reading.reject(error)
                    continue
                # An undertrained tagger can exceed the limit on pairs, which must lower the score and not end a run.
                candidates = find_candidates(replace(document, entities=[]), self.schema, self.protocol)
                reading.report.add_skipped("entity", "over a limit on pairs", document.location, len(document.entities))
            entities = candidates.document.entities if self.reports_unlinked_entities else ()
            if count := sum(not entity.concept_ids for entity in entities):
                reading.report.add_skipped("entity", "not paired: no concept id", document.location, count)
            yield candidates

    def score_chunk(self, chunk: Sequence[Candidates], on_progress: ProgressCallback = None) -> list[ScoredDocument]:
        """Return the weighted mean of the scorers' probabilities. `on_progress` gets numbers of finished pairs."""
        scorers, weights = zip(*self.weighted_scorers, strict=True)
        on_member_progress = on_progress and (lambda pair_count: on_progress(pair_count / len(scorers)))
        members = [scorer.compute_probabilities(chunk, on_member_progress) for scorer in scorers]
        mean = average_members(members, weights, [scorer.decoder for scorer in scorers])
        return ScoredDocument.split(chunk, mean, self.thresholds)

    def decode_chunk(
        self, chunk: list[ScoredDocument], decoding: DecodingOptions, keep_given_negatives: bool = False
    ) -> list[Document]:
        return [
            scored.to_document(
                self.schema,
                threshold=decoding.threshold,
                probabilities=decoding.probabilities,
                negatives=keep_given_negatives and scored.candidates.is_given,
            )
            for scored in chunk
        ]

    def resolve_worker_count(self, num_workers: WorkerCount, input_bytes: int = sys.maxsize) -> int:
        if num_workers != "auto":
            return num_workers
        if sys.platform != "linux":  # Elsewhere, system libraries may not survive a fork.
            return 0
        core_count = torch.get_num_threads() if self._device_type == "cpu" else count_available_cores()
        return min(_MAX_AUTOMATIC_WORKERS, core_count, input_bytes // _MIN_BYTES_PER_WORKER)

    def map_blocks(
        self, score: Callable[[Task], Iterable[ChunkResult[Content]]], blocks: Iterator[Task], worker_count: int
    ) -> Generator[ChunkResult[Content], None, None]:
        """Yield the results of `score` for each of `blocks`, in order. A single worker would be no faster than none."""
        if worker_count < 2:
            for block in blocks:
                yield from score(block)
            return
        backends = [scorer.backend for scorer, _ in self.weighted_scorers]
        # A worker has one thread, so fewer workers than threads would leave cores idle if they ran the model.
        has_every_core = self._device_type == "cpu" and worker_count >= torch.get_num_threads()
        parent_functions: list[Callable[..., object]] = []
        for backend in backends:
            if has_every_core and isinstance(backend, TorchBackend):
                backend.compute_outputs([])  # The workers share the packed weights that this creates.
            else:
                parent_functions.append(backend.compute_outputs)
        if self.find_entities is not None and self.is_external_tagger:
            parent_functions.append(self.find_entities)
        yield from map_in_workers(score, blocks, worker_count, parent_functions)

    @property
    def _device_type(self) -> str:
        return self.weighted_scorers[0][0].backend.device.type

    def _add_entities(self, documents: Iterable[Document]) -> Iterator[Document]:
        """Find the entities of the documents that have none, or of all with `entities="predicted"`."""
        if self.find_entities is None:
            yield from documents
            return
        # A block from a file only approximates `block_characters`.
        for block, _ in create_blocks(documents, 2 * self.block_characters):
            if self.options.entities == "predicted":
                block = [replace(item, entities=[], relations=None, given_pairs=False) for item in block]
            untagged = [document for document in block if not document.entities]
            found = iter(call_in_parent(self.find_entities, untagged) if untagged else ())
            yield from (item if item.entities else replace(item, entities=next(found), raw=False) for item in block)
