"""The interface between a format's module and the code that finds, reads and writes files."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO, TypeVar

from bertre.data.documents import Document
from bertre.formats.errors import ErrorLocation
from bertre.formats.files import FileSample
from bertre.formats.options import ReadOptions, WriteOptions
from bertre.utils.errors import InputError
from bertre.utils.manifest import OutputKind

T = TypeVar("T")

Record = Mapping[str, Any]
Row = dict[str, Any]
RecordScanner = Callable[[str], Iterable[object]]
PendingDocument = tuple[str, Callable[[], Document | None]]
"""A location, and a function that parses the document there, or returns None after reporting it as skipped.

The function is called before the reader advances, or never, so no later record may depend on its effects.
"""


class ReadContext:
    """The state that the documents of one format in one source share.

    Args:
        options: The reading options.
        scan_records: Given a keyword, iterates anew over at least those records of the source that contain it.
            It is None for a source that can be read only once, whose earlier records then serve as evidence.

    Attributes:
        first_values: The results of `get_first_value`.
        probe: Parses one more record of the source at each step, in a context that shares `first_values`.
    """

    def __init__(self, options: ReadOptions, scan_records: RecordScanner | None = None) -> None:
        self.options, self.report, self._scan_records = options, options.report, scan_records
        self._cache: dict[object, Any] = {}
        self.first_values: dict[object, str] = {}
        self.probe: Iterator[object] = iter(())
        self.start_file(lambda _: ())

    def start_file(self, scan_records: RecordScanner) -> None:
        """Set the file whose evidence takes precedence over that of the other files."""
        self._scan_file = scan_records
        self._file_evidence: dict[object, Any] = {}

    def get_cached(self, key: object, compute: Callable[[], T]) -> T:
        """Return the value of `compute()` at the first call with `key`."""
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    def get_first_value(self, key: object, value: str) -> str:
        """Return the `value` of the source's first record to pass `key`, even if the caller skipped that record."""
        if key not in self.first_values:
            any(key in self.first_values for _ in self.probe)
        return self.first_values.setdefault(key, value)

    def infer_convention(self, record: Record, keyword: str, get_evidence: Callable[[Record], T | None]) -> T | None:
        """Return the evidence in `record`, else in a record with `keyword` in the same file, else in the source."""
        if (evidence := get_evidence(record)) is not None:
            if self._scan_records is None:
                self._file_evidence[get_evidence] = evidence
            return evidence
        if get_evidence not in self._file_evidence:
            self._file_evidence[get_evidence] = self._find_evidence(self._scan_file(keyword), get_evidence)
        if (evidence := self._file_evidence[get_evidence]) is not None or (scan_records := self._scan_records) is None:
            return evidence
        return self.get_cached(get_evidence, lambda: self._find_evidence(scan_records(keyword), get_evidence))

    @staticmethod
    def _find_evidence(records: Iterable[object], get_evidence: Callable[[Record], T | None]) -> T | None:
        for record in records:
            # An invalid record is reported when it is read.
            with suppress(InputError), ErrorLocation(""):
                if isinstance(record, Mapping) and (evidence := get_evidence(record)) is not None:
                    return evidence
        return None


@dataclass(frozen=True)
class RecordFormat:
    """A layout of JSON objects and Python mappings. `parse` takes a record, its default id and the context."""

    name: str
    detect: Callable[[Record], bool]
    parse: Callable[[Record, str, ReadContext], Document | None]


@dataclass(frozen=True, kw_only=True)
class Format:
    """A file format. It sets only the operations that it supports.

    Attributes:
        name: The value of `format` that selects it.
        suffixes: The suffixes of its input files. A directory's files with no format's suffix are skipped.
        detect: Whether a file has this format, given that no earlier format in the registry matches.
        variant_of: The formats that detection reports for its files, if it reports a more general one.
        read: Yields the documents of a file.
        scan_records: Yields the valid records of a file, for `ReadContext.infer_convention`.
        find_related_files: The files that are read as one unit when any of them is named.
        find_configuration_files: The additional files that are read for the documents in a directory.
        find_skip_cause: Why a file that has its suffix is not data, if it is in a directory, given `column_map`.
        select_files: Returns the files to read out of those found in a directory, and reports the others.
        is_unannotated: Whether its files are skipped in a directory that also has annotated files.
        includes_unannotated: Whether unannotated files beside its files are documents of the same collection.
        has_columns: Whether its records have named columns or keys, to which `column_map` applies.
        is_binary: Whether it is not text. Its writers use the `buffer` of their stream.
        output_suffixes: The output suffixes that select it. "" stands for a directory.
        is_graph: Whether its output is always aggregated into edges between concepts.
        write: Writes documents to a stream.
        write_rows: Writes a table, given its rows and the type of each column, to a stream.
        write_directory: Writes documents to an empty directory, which the manifest tracks as `output_kind`.
    """

    name: str
    suffixes: tuple[str, ...] = ()
    detect: Callable[[FileSample], object] = lambda sample: False
    variant_of: tuple[str, ...] = ()
    read: Callable[[Path, ReadContext], Iterator[PendingDocument]] = lambda path, context: iter(())
    scan_records: Callable[[Path], Iterable[object]] = lambda path: ()
    find_related_files: Callable[[Path], Sequence[Path]] = lambda path: [path]
    find_configuration_files: Callable[[Path], Iterable[Path]] = lambda directory: ()
    find_skip_cause: Callable[[Path, dict[str, str]], str | None] = lambda path, column_map: None
    select_files: Callable[[list[Path], ReadOptions], list[Path]] = lambda paths, options: paths
    is_unannotated: bool = False
    includes_unannotated: bool = False
    has_columns: bool = False
    is_binary: bool = False
    output_suffixes: tuple[str, ...] = ()
    is_graph: bool = False
    write: Callable[[Iterable[Document], TextIO, WriteOptions], None] | None = None
    write_rows: Callable[[Iterable[Row], Mapping[str, type], TextIO], None] | None = None
    write_directory: Callable[[Iterable[Document], Path, WriteOptions], None] | None = None
    output_kind: OutputKind | None = None
