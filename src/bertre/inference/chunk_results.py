"""The results of a chunk, and their merging in input order across processes."""

import sys
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Generic, TypeVar

import msgspec
from accelerate.utils import gather_object
from tqdm.auto import tqdm

from bertre.formats import ReadOptions
from bertre.inference.input_log import InputLog
from bertre.tasks.compatibility import CandidateCounts, CompatibilityCheck

Content = TypeVar("Content")

_MAX_WITHHELD_CHUNKS = 8


class ChunkResult(msgspec.Struct, Generic[Content]):
    """Everything that the scoring of one chunk produces. `record_count` is a corpus run's position after it."""

    content: Content
    log: InputLog
    counts: CandidateCounts
    ends_block: bool
    ends_input: bool = False
    record_count: int = 0


def create_progress_bar(is_enabled: bool) -> tqdm:
    if not is_enabled:
        return tqdm(disable=True)
    interval = 0.2 if sys.stderr.isatty() else 10  # A log file needs fewer updates than a terminal.
    return tqdm(desc="Scoring", unit=" pairs", unit_scale=True, delay=1, mininterval=interval, leave=False)


def merge_results(
    results: Iterable[ChunkResult[Content]], reading: ReadOptions, check: CompatibilityCheck, progress_bar: tqdm
) -> Iterator[ChunkResult[Content]]:
    """Yield the results up to the end of the input, after adding each to the report, the check and the progress bar.

    Results are withheld while `check` would fail, so that a short input that does not suit the model gives no output.
    """
    withheld = []
    for result in results:
        result.log.replay(reading)
        check.add(result.counts, is_last=result.ends_input)
        progress_bar.set_postfix(documents=check.counts.document_count, refresh=False)
        progress_bar.update(max(0, check.counts.pair_count - progress_bar.n))
        withheld.append(result)
        if not check.is_undecided or len(withheld) == _MAX_WITHHELD_CHUNKS:
            yield from withheld
            withheld.clear()
        if result.ends_input:
            return


def gather_results(results: Iterator[ChunkResult[Content]], blocks_per_round: int) -> Iterator[ChunkResult[Content]]:
    """Interleave the blocks of all ranks, which hold them in turn. Every rank gets each result, and raises each error.

    The ranks wait for each other after every `blocks_per_round` blocks.
    """
    while True:
        items: list[tuple[int, ChunkResult[Content] | Exception]] = []
        block_index = 0
        try:
            while block_index < blocks_per_round and (result := next(results, None)):
                items.append((block_index, result))
                block_index = blocks_per_round if result.ends_input else block_index + result.ends_block
        except Exception as error:
            items.append((block_index, error))
        for _, item in sorted(gather_object(items), key=itemgetter(0)):
            if isinstance(item, Exception):
                raise item
            yield item
            if item.ends_input:
                return
