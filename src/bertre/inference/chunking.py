"""Division of the input into blocks, and of a block into chunks.

A block is the unit of work of a process, and of resuming. A chunk is scored at once, and is a whole block unless that
has too many pairs or characters. Neither depends on the number of workers, so the batches and the scores do not.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice

from bertre.data.documents import Document
from bertre.formats.reading import DocumentParser
from bertre.tasks.candidates import Candidates

# Large enough to sort into batches with little padding, and small enough to bound memory and the loss in a crash.
BLOCK_DOCUMENTS, CHUNK_PAIRS, CHUNK_CHARACTERS = 2048, 12_000, 2_000_000
_CPU_BLOCK_CHARACTERS, _ACCELERATOR_BLOCK_CHARACTERS = 250_000, 750_000
_SAMPLE_RECORDS, _SAMPLE_CHARACTERS = 16, 4_000


def get_block_characters(device_type: str) -> int:
    return _CPU_BLOCK_CHARACTERS if device_type == "cpu" else _ACCELERATOR_BLOCK_CHARACTERS


def create_blocks(documents: Iterable[Document], block_characters: int) -> Iterator[tuple[list[Document], bool]]:
    """Yield each block, and whether it is the last. The last may be empty."""
    block: list[Document] = []
    character_count = 0
    for document in documents:
        block.append(document)
        character_count += len(document.text)
        if len(block) >= BLOCK_DOCUMENTS or character_count >= block_characters:
            yield block, False
            block, character_count = [], 0
    yield block, True


def create_chunks(stream: Iterable[Candidates]) -> Iterator[tuple[list[Candidates], bool]]:
    """Yield each chunk, and whether it is the last. The last may be empty."""
    chunk: list[Candidates] = []
    pair_count = character_count = 0
    for candidates in stream:
        chunk.append(candidates)
        pair_count += len(candidates.pairs)
        character_count += len(candidates.document.text)
        if pair_count >= CHUNK_PAIRS or character_count >= CHUNK_CHARACTERS:
            yield chunk, False
            chunk, pair_count, character_count = [], 0, 0
    yield chunk, True


class BlockReader:
    """Reads blocks from files. The first records of a block determine its length, so the rest can be skipped unparsed.

    Args:
        parsers: The result of `locate_documents`.
        block_characters: The intended size of a block.
        first_record: The index of the record at which block 0 starts.

    Attributes:
        record_count: The records that have been read or skipped.
        is_exhausted: Whether the end of the input has been reached.
    """

    def __init__(self, parsers: Iterator[DocumentParser], block_characters: int, first_record: int) -> None:
        self._parsers, self._block_characters, self._first_record = parsers, block_characters, first_record
        self._block_index = self.record_count = 0
        self.is_exhausted = False

    def seek_block(self, block_index: int) -> None:
        """Skip forward to the start of a block."""
        deque(self._take_parsers(max(0, self._first_record - self.record_count)), maxlen=0)
        while self._block_index < block_index:
            deque(self._take_parsers(self._read_sample()[1]), maxlen=0)

    def read_block(self) -> Iterator[Document]:
        sample, remaining_count = self._read_sample()
        yield from sample
        yield from filter(None, (parse() for parse in self._take_parsers(remaining_count)))

    def _read_sample(self) -> tuple[list[Document], int]:
        """Return the first documents of a block, and the number of records that follow them in it."""
        self._block_index += 1
        sample, first_index, character_count = [], self.record_count, 0
        for document in filter(None, (parse() for parse in self._take_parsers(min(_SAMPLE_RECORDS, BLOCK_DOCUMENTS)))):
            sample.append(document)
            if (character_count := character_count + len(document.text)) >= _SAMPLE_CHARACTERS:
                break
        sample_count = self.record_count - first_index
        block_count = min(BLOCK_DOCUMENTS, self._block_characters * sample_count // max(1, character_count))
        return sample, max(0, block_count - sample_count)

    def _take_parsers(self, count: int) -> Iterator[DocumentParser]:
        end_index = self.record_count + count
        for parse in islice(self._parsers, count):
            self.record_count += 1
            yield parse
        self.is_exhausted |= self.record_count < end_index
