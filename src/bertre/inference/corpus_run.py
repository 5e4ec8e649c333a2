"""Resumable prediction over any number of documents, in constant memory."""

from __future__ import annotations

import json
import os
import shutil
import sys
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, nullcontext
from dataclasses import asdict
from functools import partial
from io import StringIO
from itertools import chain, count, islice
from pathlib import Path

from bertre.data.documents import Document
from bertre.decoding.scored import ScoredDocument
from bertre.formats import (
    ReadOptions,
    convert_to_paths,
    is_stream_input,
    list_input_files,
    locate_documents,
    record_rejected_documents,
    resolve_output_format,
    spool_streams,
    validate_output,
    write_documents,
    write_jsonl,
)
from bertre.formats.archives import extract_archives
from bertre.formats.files import is_gzipped, open_output
from bertre.formats.streams import SpooledInput
from bertre.inference.block_scorer import BlockScorer
from bertre.inference.chunk_results import ChunkResult, create_progress_bar, gather_results, merge_results
from bertre.inference.chunking import BlockReader
from bertre.inference.input_log import InputRecorder
from bertre.inference.ner import EntityFinder, Tagger
from bertre.inference.options import DecodingOptions, WorkerCount
from bertre.inference.predictor import Predictor
from bertre.inference.scorer import ProgressCallback
from bertre.inference.spool import Spool, get_spool_directory, open_spool
from bertre.inference.workers import validate_worker_count
from bertre.runtime.processes import get_process_state
from bertre.tasks.compatibility import CompatibilityCheck
from bertre.utils.files import PathLike, is_stream
from bertre.utils.fingerprint import Fingerprint, compute_fingerprint, hash_file_metadata
from bertre.utils.outputs import validate_disjoint_paths, validate_exclusive_output, write_output_path
from bertre.utils.validation import validate_fields

# Blocks differ in cost, so ranks that met after each would spend more time waiting.
_BLOCKS_PER_ROUND = 8


def predict_corpus(
    predictor: Predictor,
    inputs: PathLike | Sequence[PathLike],
    output: PathLike | None,
    *,
    threshold: float = 0.0,
    probabilities: bool = False,
    aggregate: str | None = None,
    format: str | None = None,
    reading: ReadOptions | None = None,
    rejects: PathLike | None = None,
    ner: Tagger | None = None,
    allow_pickle: bool = False,
    overwrite: bool = False,
    num_workers: WorkerCount | None = None,
) -> None:
    """Write predictions for a corpus, as `bertre predict` does. Repeating an interrupted call resumes it.

    Args:
        predictor: The predictor.
        inputs: Files or directories.
        output: The output file or brat directory, or None for stdout.
        threshold: Relations that score below this are dropped.
        probabilities: Whether to keep every scored pair, negatives too, with all its probabilities.
        aggregate: `"concept"` writes one row for each edge between concepts.
        format: The output format. By default, the name of `output` determines it.
        reading: How to read `inputs`. Its `report` receives the counts.
        rejects: A file that lists invalid documents, which are then skipped.
        ner: An external tagger that finds entities in place of the model: a token-classification model, or a function
            from a text to `(start, end, type)` tuples.
        allow_pickle: Whether `ner` may have only pickled weights.
        overwrite: Whether to replace an existing `output`.
        num_workers: Overrides that of `predictor`. Here the workers also read, and `"auto"` starts none for a
            small input.

    Example:
        >>> from bertre import Predictor, predict_corpus
        >>> predict_corpus(Predictor("model"), ["dev.jsonl"], "relations.csv")
    """
    decoding = DecodingOptions(threshold=threshold, probabilities=probabilities)
    validate_fields(decoding)
    num_workers = predictor.num_workers if num_workers is None else num_workers
    validate_worker_count(num_workers)
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    reading, output = reading or ReadOptions(), None if output is None else Path(output)
    format = resolve_output_format(output, format, aggregate)
    validate_disjoint_paths(paths, output=output, rejects=rejects)
    validate_exclusive_output(output, [*paths, rejects])
    validate_output(output, format, overwrite=overwrite)
    finder = None
    if ner is not None:
        finder = EntityFinder(ner, precision=predictor.options.precision, allow_pickle=allow_pickle)
    scorer = predictor.create_block_scorer(finder, reading)
    predictor.validate_input_paths(paths)
    is_jsonl, report = format == "jsonl" and not aggregate, reading.report
    rank, rank_count = predictor.process_index, predictor.process_count

    def write_predictions(chunks: Iterable[bytes]) -> None:
        if is_jsonl:
            with open_output(output) if output else nullcontext(sys.stdout) as stream:
                stream.writelines(chunk.decode() for chunk in chunks)
            return
        # The documents are valid, and may exceed the readers' limits on a record's size.
        documents = (Document.from_dict(json.loads(line)) for chunk in chunks for line in chunk.splitlines())
        write_documents(
            documents,
            output,
            format=format,
            aggregate=aggregate,
            schema=predictor.schema,
            language=predictor.protocol.language,
            overwrite=overwrite,
            report=report,
        )

    with ExitStack() as stack:
        reading = stack.enter_context(record_rejected_documents(reading, rejects, writes=predictor.is_main_process))
        # The temporary copies are made here, so that the workers share them.
        roots = stack.enter_context(spool_streams(convert_to_paths(paths)))
        sources, input_files = stack.enter_context(extract_archives(roots)), list(map(list_input_files, roots))
        spool = None
        # A stream cannot be read again, or be identified as the same input, so such a run does not resume.
        if output is not None and not is_stream(output) and not any(map(is_stream_input, paths)):
            settings = asdict(decoding) | {
                "input": list(map(hash_file_metadata, input_files)),
                "reading": [repr(reading), reading.on_error is None],
                "ner": finder and finder.compute_fingerprint(),
            }
            spool = _open_shared_spool(predictor, output, compute_fingerprint(settings), stack)
        progress_bar = stack.enter_context(create_progress_bar(predictor.progress))
        merge = partial(
            merge_results, reading=reading, check=CompatibilityCheck(scorer.schema), progress_bar=progress_bar
        )
        own_results = _score_files(
            scorer,
            sources,
            reading,
            decoding,
            first_record=spool.record_count if spool else 0,
            block_indices=count(rank, rank_count),
            worker_count=scorer.resolve_worker_count(
                num_workers, sum(file.stat().st_size for file in chain(*input_files)) // rank_count
            ),
            on_progress=progress_bar.update,
        )
        stack.enter_context(closing(own_results))
        gather = partial(gather_results, blocks_per_round=_BLOCKS_PER_ROUND) if rank_count > 1 else iter
        if spool is None or output is None:
            chunks = (result.content for result in merge(gather(own_results)))
            if predictor.is_main_process:
                write_predictions(chunks)
            else:
                deque(chunks, maxlen=0)
            return
        new_results = gather(spool.append_predictions(result, rank) for result in own_results)
        for result in islice(merge(chain(spool.read_results(), new_results)), spool.recovered_count, None):
            if predictor.is_main_process:
                spool.commit(result)
        own_results.close()
        _wait_for_ranks(predictor)
        if predictor.is_main_process:
            validate_output(output, format, overwrite=overwrite)
            if is_jsonl and not is_gzipped(output) and (shard_file := spool.find_single_shard()):
                with write_output_path(output) as temporary_path:
                    shutil.move(shard_file, temporary_path)
            else:
                write_predictions(spool.read_predictions())


def _score_files(
    scorer: BlockScorer,
    sources: list[PathLike],
    reading: ReadOptions,
    decoding: DecodingOptions,
    *,
    first_record: int,
    block_indices: Iterator[int],
    worker_count: int,
    on_progress: ProgressCallback,
) -> Generator[ChunkResult[bytes], None, None]:
    """Yield the JSON Lines of the blocks at `block_indices`, which are empty beyond the end of the input."""
    recorder = InputRecorder(reading, [source for source in sources if isinstance(source, SpooledInput)])

    def serialize_chunk(chunk: list[ScoredDocument]) -> bytes:
        write_jsonl(scorer.decode_chunk(chunk, decoding), stream := StringIO())
        return stream.getvalue().encode(errors="backslashreplace")

    def score_block(block_index: int) -> Iterator[ChunkResult[bytes]]:
        reader.seek_block(block_index)
        recorder.take_log()  # The owners of the skipped blocks report them.
        for result in scorer.score_block(reader.read_block(), recorder, serialize_chunk, on_progress):
            result.record_count, result.ends_input = reader.record_count, result.ends_block and reader.is_exhausted
            yield result

    # The parsers are lazy, so each worker opens the files itself.
    with closing(locate_documents(sources, recorder.reading)) as parsers:
        reader = BlockReader(parsers, scorer.block_characters, first_record)
        yield from scorer.map_blocks(score_block, block_indices, worker_count)


def _open_shared_spool(predictor: Predictor, output: Path, settings: Fingerprint, stack: ExitStack) -> Spool:
    """Open the spool on the first rank, which owns it, and then on the others."""
    spool = Spool(get_spool_directory(output))
    if predictor.is_main_process:
        fingerprint = predictor.compute_fingerprint() | settings
        spool = stack.enter_context(open_spool(output, fingerprint, predictor.process_count))
    _wait_for_ranks(predictor)
    if not predictor.is_main_process:
        spool.recover(predictor.process_count)
    return spool


def _wait_for_ranks(predictor: Predictor) -> None:
    if predictor.process_count > 1:
        get_process_state().wait_for_everyone()
