"""A record of what was read, skipped and rejected, which another process or a resumed run can replay."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import msgspec

from bertre.data.report import InputReport
from bertre.formats import ReadOptions
from bertre.formats.streams import SpooledInput
from bertre.utils.errors import InputError


class InputLog(msgspec.Struct, omit_defaults=True):
    """The arguments of the calls to an `InputReport` and to `on_error` for a part of the input."""

    file_count: int = 0
    document_count: int = 0
    skipped: list[tuple[str, str, str, int]] = []
    note_levels: dict[str, int] = {}
    errors: list[tuple[str, str]] = []

    def replay(self, reading: ReadOptions) -> None:
        reading.report.file_count += self.file_count
        reading.report.document_count += self.document_count
        for note, level in self.note_levels.items():
            reading.report.add_note(note, level)
        for entry in self.skipped:
            reading.report.add_skipped(*entry)
        if reading.on_error is not None:
            for location, cause in self.errors:
                reading.on_error(InputError(location, cause))


class InputRecorder(InputReport):
    """Collects an `InputLog`.

    Args:
        reading: The options on which the log is to be replayed.
        copies: The temporary copies of streams and archives, whose paths are replaced by the original names.

    Attributes:
        reading: Options to use in place of the given ones.
    """

    def __init__(self, reading: ReadOptions, copies: Sequence[SpooledInput] = ()) -> None:
        super().__init__()
        self.reading = replace(reading, report=self, on_error=reading.on_error and self._add_error)
        self._log, self._copies = InputLog(), copies

    def add_skipped(self, unit: str, cause: str, location: object, count: int = 1) -> None:
        for copy in self._copies:
            location = copy.restore_name(str(location))
        self._log.skipped.append((unit, cause, str(location), count))

    def add_note(self, note: str, level: int = logging.WARNING) -> None:
        self._log.note_levels.setdefault(note, level)

    def take_log(self) -> InputLog:
        """Return what was recorded since the previous call."""
        log, self._log = self._log, InputLog()
        log.file_count, log.document_count = self.file_count, self.document_count
        self.file_count = self.document_count = 0
        return log

    def _add_error(self, error: InputError) -> None:
        self._log.errors.append((error.location, error.cause))
