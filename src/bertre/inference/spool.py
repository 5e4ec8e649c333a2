"""The partial results of a corpus run, from which it resumes.

Each rank appends its predictions to a shard of its own. The first rank appends one line for each finished block to a
journal, which gives the order of the shards' segments, and what was read and rejected.
"""

import json
import logging
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec

from bertre.inference.chunk_results import ChunkResult
from bertre.utils.errors import BertreError
from bertre.utils.fingerprint import Fingerprint, find_changed_settings
from bertre.utils.manifest import OutputDirectory, OutputKind

logger = logging.getLogger(__name__)

_JOURNAL_FILE, _SHARD_FILE = "journal.spool", "predictions-{}.spool"
_SPOOL_OUTPUT = OutputKind("corpus run", (_JOURNAL_FILE, _SHARD_FILE.format("*")))

Segment = tuple[int, int]
"""The index of the shard that holds a chunk's predictions, and their size in bytes."""


class Spool:
    """The append-only files in `directory`.

    Attributes:
        record_count: The input records that are finished.
        recovered_count: The results that `recover` found in the journal.
    """

    def __init__(self, directory: Path) -> None:
        self.directory, self.record_count, self.recovered_count = directory, 0, 0
        self._journal_file = directory / _JOURNAL_FILE
        self._uncommitted: list[ChunkResult[Segment]] = []

    def append_predictions(self, result: ChunkResult[bytes], shard_index: int) -> ChunkResult[Segment]:
        """Store the content of `result` durably, and return the result with its segment as content."""
        if not (shard_file := self._get_shard_file(shard_index)).exists():
            raise BertreError(f"{shard_file} is missing; across machines, `output` must be on a shared file system")
        append_durably(shard_file, result.content)
        segment = shard_index, len(result.content)
        return ChunkResult(
            segment, result.log, result.counts, result.ends_block, result.ends_input, result.record_count
        )

    def commit(self, result: ChunkResult[Segment]) -> None:
        """Record the next result in input order. A block is finished once its last result is recorded."""
        self._uncommitted.append(result)
        if result.ends_block:
            # Unlike msgspec, `json` can encode the surrogates of a file name that is not UTF-8.
            append_durably(self._journal_file, f"{json.dumps(msgspec.to_builtins(self._uncommitted))}\n".encode())
            self.record_count, self._uncommitted = result.record_count, []

    def read_results(self) -> Iterator[ChunkResult[Segment]]:
        for results, _ in self._read_journal():
            yield from results

    def read_predictions(self) -> Iterator[bytes]:
        """Yield the JSON Lines of each chunk, in input order."""
        with ExitStack() as stack:
            shards = {}
            for result in self.read_results():
                shard_index, size = result.content
                if shard_index not in shards:
                    shards[shard_index] = stack.enter_context(self._get_shard_file(shard_index).open("rb"))
                yield shards[shard_index].read(size)

    def find_single_shard(self) -> Path | None:
        """Return the shard that has all predictions, if there is one."""
        shard_index, *others = {result.content[0] for result in self.read_results()}
        return None if others else self._get_shard_file(shard_index)

    def recover(self, shard_count: int) -> dict[str, int]:
        """Set the attributes, and return the size of each file without the data that is not committed."""
        empty_sizes = dict.fromkeys([_JOURNAL_FILE, *map(_SHARD_FILE.format, range(shard_count))], 0)
        sizes, record_count, result_count = Counter(empty_sizes), 0, 0
        for results, line_size in self._read_journal():
            sizes[_JOURNAL_FILE] += line_size
            for result in results:
                sizes[_SHARD_FILE.format(result.content[0])] += result.content[1]
                record_count, result_count = result.record_count, result_count + 1
        if any(_get_file_size(self.directory / name) < size for name, size in sizes.items()):
            return empty_sizes
        self.record_count, self.recovered_count = record_count, result_count
        return sizes

    def _read_journal(self) -> Iterator[tuple[list[ChunkResult[Segment]], int]]:
        """Yield the results and the size of each line, up to one that a crash left incomplete."""
        with suppress(FileNotFoundError, ValueError), self._journal_file.open("rb") as stream:
            for line in stream:
                if line.endswith(b"\n"):
                    yield msgspec.convert(json.loads(line), list[ChunkResult[Segment]]), len(line)

    def _get_shard_file(self, shard_index: int) -> Path:
        return self.directory / _SHARD_FILE.format(shard_index)


def get_spool_directory(output_path: Path) -> Path:
    return output_path.with_name(f"{output_path.name}.partial")


@contextmanager
def open_spool(output_path: Path, fingerprint: Fingerprint, shard_count: int = 1) -> Iterator[Spool]:
    """Lock `OUTPUT.partial`, and yield its spool. It is kept only if the block fails after some progress."""
    output = OutputDirectory(get_spool_directory(output_path), _SPOOL_OUTPUT)
    with output.lock():
        previous_fingerprint = output.read_record().fingerprint
        if not output.start_run(fingerprint, overwrite=True) and previous_fingerprint is not None:
            changed = ", ".join(find_changed_settings(previous_fingerprint, fingerprint))
            logger.warning(f"Not resuming the interrupted run, because these have changed: {changed}.")
        spool = Spool(output.path)
        file_sizes = spool.recover(shard_count)
        output.register_entries(*file_sizes)
        for name, size in file_sizes.items():
            with (output.path / name).open("ab") as stream:
                stream.truncate(size)
        if spool.record_count:
            logger.info(f"Resuming after {spool.record_count:,} documents.")
        try:
            yield spool
        except BaseException:
            if spool.record_count:
                logger.warning(f"{spool.record_count:,} documents are kept in {output.path}; repeat to resume.")
            else:
                _remove_spool(output)
            raise
        _remove_spool(output)
    with suppress(OSError):  # An interrupted run created the directory, and it may hold the user's files.
        output.path.rmdir()


def append_durably(path: Path, content: bytes) -> None:
    with path.open("ab") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())


def _remove_spool(output: OutputDirectory) -> None:
    output.remove_entries(output.read_record().entries)
    output.finish_run()


def _get_file_size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
