"""The prediction path from documents to scored relations, for any model, in one process or several."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from bertre.backends.registry import create_backend
from bertre.data.documents import Document
from bertre.decoding.decoder import average_members
from bertre.decoding.entities import ScoredSpans
from bertre.decoding.scored import ScoredDocument
from bertre.evaluation.end_to_end import EndToEndEvaluation
from bertre.evaluation.evaluation import Evaluation
from bertre.formats import ReadOptions, Source, build_document_table, is_stream_input, read_batch, read_documents
from bertre.formats.concept_map import ConceptMapSource, load_concept_map
from bertre.inference.block_scorer import BlockScorer
from bertre.inference.chunk_results import ChunkResult, Content, create_progress_bar, gather_results, merge_results
from bertre.inference.chunking import create_blocks
from bertre.inference.entity_scorer import EntityScorer
from bertre.inference.input_log import InputRecorder
from bertre.inference.ner import EntityFinder
from bertre.inference.options import DecodingOptions, ScoringOptions, WorkerCount
from bertre.inference.scorer import Scorer
from bertre.inference.workers import validate_worker_count
from bertre.models.base import RelationModel
from bertre.models.loading import resolve_model
from bertre.runtime.devices import has_accelerator
from bertre.runtime.precision import Precision
from bertre.runtime.processes import get_process_state
from bertre.tasks.candidates import Candidates
from bertre.tasks.compatibility import GIVEN_PAIRS_EXPLANATION, CompatibilityCheck, count_candidates
from bertre.tasks.definition import validate_labelled, validate_level, validate_level_options
from bertre.tasks.entities import EntityMode, validate_entity_annotation
from bertre.tasks.protocol import CandidateMode, is_labelled, validate_sentence_distance
from bertre.tasks.schema import Schema
from bertre.utils.errors import BertreError
from bertre.utils.files import PathLike
from bertre.utils.fingerprint import Fingerprint, compute_fingerprint
from bertre.utils.validation import validate_fields

if TYPE_CHECKING:
    import numpy as np
    import pandas
    import pyarrow


class Predictor:
    """Scores, predicts and evaluates documents. It can be called from several threads, and pickled.

    Args:
        model: A model, ensemble or export, or its directory or Hub id. One that is loaded here is moved to the
            accelerator, if there is one.
        precision: `"fp32"`, `"bf16"`, or `"auto"` for bf16 where the hardware supports it natively.
        batch_size: Sequences per batch. By default, batches are filled by token count.
        entities: `"given"` uses only the input's entities, and `"predicted"` only the model's. By default, prediction
            finds entities in the documents that have none, and evaluation uses the gold ones.
        candidates: Overrides the model's protocol: `"all"` generates pairs, `"annotated"` classifies given ones.
        max_sentence_distance: Overrides the model's protocol.
        concept_map: Concept ids for entities that have none: a mapping from synonyms, or a CSV, TSV or JSON file.
        progress: Whether to show a progress bar on stderr.
        distributed: Whether to share the work among the processes of `accelerate launch`. Every process must then
            make the same calls, and each gets all results.
        num_workers: The processes to fork for a long input, which tokenize and decode while the model runs. 0 and 1
            start none, and `"auto"` is one for each core, up to 8. The results do not depend on it.
        revision: The branch, tag or commit of a Hub model.

    Example:
        >>> from bertre import Predictor
        >>> predictor = Predictor("model")
        >>> document = next(predictor.predict("dev.jsonl"))
        >>> all(relation.score > 0 for relation in document.relations)
        True
        >>> predictor.evaluate("dev.jsonl").scores["f1"] > 0.5
        True
    """

    def __init__(
        self,
        model: RelationModel | PathLike,
        *,
        precision: Precision = ScoringOptions.precision,
        batch_size: int | None = None,
        entities: EntityMode | None = None,
        candidates: CandidateMode | None = None,
        max_sentence_distance: int | None = None,
        concept_map: ConceptMapSource | None = None,
        progress: bool = False,
        distributed: bool = False,
        num_workers: WorkerCount = 0,
        revision: str | None = None,
    ) -> None:
        self.options = ScoringOptions(
            precision=precision,
            batch_size=batch_size,
            entities=entities,
            candidates=candidates,
            max_sentence_distance=max_sentence_distance,
            # The pipeline compares these options to reuse a predictor, and the caller may modify its mapping.
            concept_map=dict(concept_map) if isinstance(concept_map, Mapping) else concept_map,
        )
        validate_fields(self.options)
        self._concept_map = None if concept_map is None else load_concept_map(concept_map)
        validate_worker_count(num_workers)
        self.num_workers = num_workers
        self._has_valid_batch = False
        if revision not in (None, "main") and (isinstance(model, RelationModel) or Path(model).is_dir()):
            raise BertreError("`revision` applies only to a model that is named by its Hub id")
        self.model = resolve_model(model, revision=revision)
        self.process_index = get_process_state().process_index if distributed else 0
        self.process_count = get_process_state().num_processes if distributed else 1
        self.progress = self.is_main_process and progress
        if self.model is not model and has_accelerator():
            self.model.to(get_process_state().device)

        self.schema, protocol = self.model.processor.schema, self.model.processor.protocol
        if candidates == "all" and protocol.candidates == "annotated":
            raise BertreError(f'this model cannot take `candidates="all"`. {GIVEN_PAIRS_EXPLANATION}')
        validate_level_options(self.schema, candidates, max_sentence_distance)
        self.protocol = replace(protocol, candidates=candidates or protocol.candidates)
        if max_sentence_distance is not None:
            validate_sentence_distance(self.protocol.candidates, max_sentence_distance)
            self.protocol.max_sentence_distance = max_sentence_distance
        if entities == "predicted" and self.protocol.candidates == "annotated":
            raise BertreError(f'`entities="predicted"` needs generated pairs. {GIVEN_PAIRS_EXPLANATION}')
        self._scorers = [
            Scorer(create_backend(member, precision), member.processor, self.schema, batch_size)
            for member, _ in self.model.get_weighted_members()
        ]

    @property
    def is_main_process(self) -> bool:
        """Whether this process writes the results."""
        return self.process_index == 0

    def predict(self, documents: Source, *, threshold: float = 0.0, probabilities: bool = False) -> Iterator[Document]:
        """Predict relations lazily, in constant memory.

        Args:
            documents: Anything that `read_documents` accepts.
            threshold: Relations that score below this are dropped.
            probabilities: Whether to keep every scored pair, negatives too, with all its probabilities.

        Returns:
            Each document, with predictions in place of its relations.
        """
        decoding = DecodingOptions(threshold=threshold, probabilities=probabilities)
        validate_fields(decoding)
        return (document for chunk in self.predict_chunks(read_documents(documents), decoding) for document in chunk)

    def __call__(
        self,
        batch: pyarrow.Table | pandas.DataFrame | Mapping[str, Iterable[object]],
        *,
        threshold: float = 0.0,
        probabilities: bool = False,
        reading: ReadOptions | None = None,
    ) -> pyarrow.Table:
        """Predict relations for a batch of `datasets.Dataset.map(…, batched=True)` or of Ray Data's `map_batches`.

        Args:
            batch: A table, or a mapping of columns, with a document or a pair in each row. A string is never a path.
            threshold: As for `predict`.
            probabilities: As for `predict`.
            reading: How to read `batch`.

        Returns:
            One row for each document, with the schema of Parquet output. `read_documents` accepts it.

        Example:
            >>> from bertre import Predictor, load_documents
            >>> predicted = load_documents("dev.jsonl").map(Predictor("model"), batched=True)
            >>> predicted[0]["relations"][0]["score"] > 0
            True
        """
        decoding = DecodingOptions(threshold=threshold, probabilities=probabilities)
        validate_fields(decoding)
        # After one batch has suited the model, a small one that does not is no evidence of a mismatch.
        chunks = self.predict_chunks(read_batch(batch, reading), decoding, reading, is_partial=self._has_valid_batch)
        documents = list(chain.from_iterable(chunks))
        self._has_valid_batch |= any(document.entities for document in documents)
        return build_document_table(documents)

    def predict_chunks(
        self,
        documents: Iterable[Document],
        decoding: DecodingOptions,
        reading: ReadOptions | None = None,
        *,
        entity_finder: EntityFinder | None = None,
        keep_given_negatives: bool = False,
        is_partial: bool = False,
    ) -> Iterator[list[Document]]:
        """Predict relations chunk by chunk. `predict` and the pipeline are built on this.

        Args:
            documents: Validated documents.
            decoding: Which scored pairs become relations.
            reading: Receives the documents that cannot be scored, and renames the types that `entity_finder` finds.
            entity_finder: Finds entities in place of the model.
            keep_given_negatives: Whether a given pair is returned even if it is predicted to be negative.
            is_partial: Whether `documents` is only a part of the input, which cannot prove a mismatch with the model.

        Returns:
            Lists of documents, in input order.
        """
        scorer = self.create_block_scorer(entity_finder, reading)
        decode = partial(scorer.decode_chunk, decoding=decoding, keep_given_negatives=keep_given_negatives)
        yield from filter(None, self._score_documents(scorer, documents, decode, reading, is_partial=is_partial))

    def validate_documents(
        self,
        documents: Sequence[Document],
        reading: ReadOptions | None = None,
        *,
        entity_finder: EntityFinder | None = None,
    ) -> int:
        """Raise the errors of `predict_chunks` that can be found without running a model.

        Args:
            documents: Validated documents.
            reading: As for `predict_chunks`.
            entity_finder: As for `predict_chunks`.

        Returns:
            The number of candidate pairs in the documents whose own entities are used.
        """
        given = documents
        if self.create_block_scorer(entity_finder, reading).find_entities is not None:
            given = [document for document in documents if document.entities and self.options.entities != "predicted"]
        batch = self._find_candidates(given, reading or ReadOptions(), is_partial=len(given) < len(documents))
        return sum(len(candidates.pairs) for candidates in batch)

    def score(
        self, documents: Source, reading: ReadOptions | None = None, *, is_partial: bool = False
    ) -> Iterator[ScoredDocument]:
        """Score every candidate pair, without decoding relations.

        Args:
            documents: Anything that `read_documents` accepts.
            reading: How to read `documents`.
            is_partial: Whether `documents` is only a part of the input, which cannot prove a mismatch with the model.

        Returns:
            Each document's candidates, with their probabilities [pairs, labels].
        """
        scorer, documents = self.create_block_scorer(), read_documents(documents, reading)
        for chunk in self._score_documents(scorer, documents, list, reading, is_partial=is_partial):
            yield from chunk

    def score_entities(self, documents: Sequence[Document]) -> list[ScoredSpans]:
        """Score the likely entity spans, without decoding entities.

        Args:
            documents: Validated documents.

        Returns:
            Each document's spans, with the probabilities of "no entity" and of the types of the model's entity task.
        """
        return self._create_entity_scorer().score_spans(documents)

    def evaluate(self, documents: Source, reading: ReadOptions | None = None) -> Evaluation:
        """Compare predictions with the gold relations. Unlabelled documents are skipped and reported.

        Args:
            documents: Anything that `read_documents` accepts.
            reading: How to read `documents`.

        Returns:
            The evaluation, whose `scores` are those of `bertre evaluate --json`.
        """
        reading, is_end_to_end = reading or ReadOptions(), self.options.entities == "predicted"
        scorer = self.create_block_scorer() if is_end_to_end else self._create_untagged_scorer()
        gold_documents = _read_labelled_documents(documents, reading, self.schema)
        if not is_end_to_end:
            return Evaluation(list(chain(*self._score_documents(scorer, gold_documents, list, reading))), self.schema)
        validate_entity_annotation(gold_documents)
        scorer.is_end_to_end_evaluation = True
        scored = list(chain(*self._score_documents(scorer, gold_documents, list, reading)))
        miss_counts = self._create_entity_scorer().count_misses(gold_documents)
        return EndToEndEvaluation(gold_documents, scored, self.schema, self.protocol, miss_counts)

    def fit_weights(self, documents: Source, reading: ReadOptions | None = None) -> list[float]:
        """Set an ensemble's weights to those that maximize the likelihood of the gold labels.

        Args:
            documents: Validation data.
            reading: How to read `documents`.

        Returns:
            The weight of each member.
        """
        if len(self._scorers) < 2:
            raise BertreError("fit_weights needs an ensemble; this model has no members")
        chunk = list(self.find_labelled_candidates(documents, reading))
        with create_progress_bar(self.progress) as progress_bar:
            members = [scorer.compute_probabilities(chunk, progress_bar.update) for scorer in self._scorers]

        def create_evaluation(probabilities: np.ndarray) -> Evaluation:
            return Evaluation(
                ScoredDocument.split(chunk, probabilities, self.model.get_decision_thresholds()), self.schema
            )

        weights = Evaluation.fit_weights(list(map(create_evaluation, members)))
        self.model.config.weights = weights
        mean = average_members(members, weights, [scorer.decoder for scorer in self._scorers])
        self.model.record_scores("validation", create_evaluation(mean).scores)
        return weights

    def find_labelled_candidates(self, source: Source, reading: ReadOptions | None = None) -> Iterator[Candidates]:
        """Validate evaluation data against the model, without scoring it.

        Args:
            source: Anything that `read_documents` accepts.
            reading: How to read `source`.

        Returns:
            The candidates of each labelled document.
        """
        options = reading or ReadOptions()
        return iter(self._find_candidates(_read_labelled_documents(source, options, self.schema), options))

    def compute_fingerprint(self) -> Fingerprint:
        """Identify everything in this predictor that affects its scores.

        Returns:
            A hash for each of the weights, the config, the processors and the options.
        """
        settings = {
            "weights": [scorer.backend.compute_fingerprint() for scorer in self._scorers],
            "config": self.model.config.to_json_string(),
            "processor": [scorer.processor.to_dict() for scorer in self._scorers],
        }
        return compute_fingerprint(
            settings | asdict(replace(self.options, batch_size=None, concept_map=self._concept_map))
        )

    def validate_input_paths(self, paths: Iterable[PathLike]) -> None:
        """Raise an error if several processes would each read a part of one pipe.

        Args:
            paths: The input paths, where "-" is standard input.
        """
        if self.process_count > 1 and any(map(is_stream_input, paths)):
            raise BertreError("several processes cannot share a pipe as input; save it to a file")

    def create_block_scorer(
        self, entity_finder: EntityFinder | None = None, reading: ReadOptions | None = None
    ) -> BlockScorer:
        """Create the part of the prediction path that a worker process can run. Corpus runs are built on this.

        Args:
            entity_finder: Finds entities in place of the model.
            reading: Renames the types that `entity_finder` finds.

        Returns:
            The scorer, with the external tagger, the model's own, or none if only given entities are used.
        """
        scorer = replace(self._create_untagged_scorer(), reports_unlinked_entities=self.schema.level == "concept")
        if entity_finder is not None:
            if self.options.entities == "given":
                raise BertreError('`ner` has no effect with `entities="given"`; omit one')
            type_map = reading.type_map if reading else {}
            find_entities = partial(entity_finder.find_entities, type_map=type_map, language=self.protocol.language)
            return replace(scorer, find_entities=find_entities, is_external_tagger=True)
        has_tagger = any(item.processor.entity_task for item, _ in scorer.weighted_scorers)
        is_implied = self.options.entities is None and has_tagger and self.protocol.candidates == "all"
        if is_implied or self.options.entities == "predicted":
            scorer.find_entities = self._create_entity_scorer().find_entities
        return scorer

    def _create_untagged_scorer(self) -> BlockScorer:
        members = self.model.get_weighted_members()
        return BlockScorer(
            schema=self.schema,
            protocol=self.protocol,
            options=self.options,
            concept_map=self._concept_map,
            weighted_scorers=self._get_weighted_scorers(),
            requires_entity_types=any(weight and member.requires_entity_types for member, weight in members),
            thresholds=self.model.get_decision_thresholds(),
        )

    def _create_entity_scorer(self) -> EntityScorer:
        backends = [
            (item.backend, weight) for item, weight in self._get_weighted_scorers() if item.processor.entity_task
        ]
        if (task := self.model.processor.entity_task) is None or not backends:
            raise BertreError('this model does not predict entities; train one with `entities="predicted"`')
        return EntityScorer(backends, task, self.options.batch_size)

    def _get_weighted_scorers(self) -> list[tuple[Scorer, float]]:
        members = zip(self._scorers, self.model.get_weighted_members(), strict=True)
        return [(scorer, weight) for scorer, (_, weight) in members if weight]

    def _find_candidates(
        self, documents: Iterable[Document], reading: ReadOptions, *, is_partial: bool = False
    ) -> list[Candidates]:
        batch = list(self._create_untagged_scorer().find_candidates(documents, reading))
        check = CompatibilityCheck(self.schema, is_partial=is_partial)
        check.add(count_candidates(batch, reading.report), is_last=True)
        return batch

    def _score_documents(
        self,
        scorer: BlockScorer,
        documents: Iterable[Document],
        convert: Callable[[list[ScoredDocument]], Content],
        reading: ReadOptions | None = None,
        *,
        is_partial: bool = False,
    ) -> Iterator[Content]:
        """Yield the result of `convert` for each chunk. Each rank scores a slice of every block, and gets all."""
        reading, rank, rank_count = reading or ReadOptions(), self.process_index, self.process_count
        recorder = InputRecorder(reading)
        blocks = (
            (block[len(block) * rank // rank_count : len(block) * (rank + 1) // rank_count], is_last)
            for block, is_last in create_blocks(documents, scorer.block_characters * rank_count)
        )

        def score_block(block: tuple[list[Document], bool]) -> Iterator[ChunkResult[Content]]:
            for result in scorer.score_block(block[0], recorder, convert, progress_bar.update):
                result.ends_input = result.ends_block and block[1] and rank == rank_count - 1
                yield result

        first_block = next(blocks)
        worker_count = 0 if first_block[1] else scorer.resolve_worker_count(self.num_workers)
        with (
            create_progress_bar(self.progress) as progress_bar,
            closing(scorer.map_blocks(score_block, chain([first_block], blocks), worker_count)) as own_results,
        ):
            results = gather_results(own_results, 1) if rank_count > 1 else own_results
            check = CompatibilityCheck(self.schema, is_partial=is_partial)
            yield from (result.content for result in merge_results(results, reading, check, progress_bar))


def _read_labelled_documents(source: Source, options: ReadOptions, schema: Schema) -> list[Document]:
    documents = list(read_documents(source, options))
    validate_labelled(documents, "evaluate on")
    validate_level(documents, schema, "evaluate on")
    for document in documents:
        if not is_labelled(document):
            options.report.add_skipped("document", "unlabelled", document.location)
    return list(filter(is_labelled, documents))
