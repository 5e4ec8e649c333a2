"""The input report: every file and record is read, or counted with a cause."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from dataclasses import dataclass, field

logger = logging.getLogger(__name__)

_MAX_EXAMPLE_COUNT = 5
_MAX_FILE_EXAMPLE_COUNT = 50
_MAX_NOTE_COUNT = 10


@dataclass
class InputReport:
    """Counts of the input that was read, and of the input that was not used, by cause.

    Args:
        file_count: The files that were read.
        document_count: The documents that were read.
        skipped_counts: The number of unused items for each (unit, cause), such as ("file", "unknown format").
        examples: The first few locations for each key of `skipped_counts`.
        notes: Statements about how the input was interpreted.
        logs_entries: Whether to log each example and note when it is added, because no summary will be shown.
    """

    file_count: int = 0
    document_count: int = 0
    skipped_counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    examples: dict[tuple[str, str], list[str]] = field(default_factory=lambda: defaultdict(list))
    notes: list[str] = field(default_factory=list)
    logs_entries: bool = False

    def add_skipped(self, unit: str, cause: str, location: object, count: int = 1) -> None:
        """Count input that was not used.

        Args:
            unit: What is counted, as a singular noun, such as "file", "document" or "entity".
            cause: Why it was not used.
            location: Where it is. The first few locations of each cause are kept.
            count: The number of items.
        """
        self.skipped_counts[unit, cause] += count
        if self._add_example(unit, cause, str(location)) and self.logs_entries:
            is_last = len(self.examples[unit, cause]) == _get_max_example_count(unit)
            suffix = " (further cases are not logged)" if is_last else ""
            logger.warning(f"Skipped {format_count(count, unit)} ({cause}): {location}{suffix}")

    def add_note(self, note: str, level: int = logging.WARNING) -> None:
        """Record a statement about how the input was interpreted. A repeated one is kept once.

        Args:
            note: The statement.
            level: The level at which it is logged if `logs_entries` is set.
        """
        if note not in self.notes and len(self.notes) < _MAX_NOTE_COUNT:
            self.notes.append(note)
            if self.logs_entries:
                logger.log(level, note)

    def update(self, other: InputReport) -> None:
        """Merge another report's skipped counts and examples into this one.

        Args:
            other: The report to merge. Its counts of files and documents are not added.
        """
        self.skipped_counts.update(other.skipped_counts)
        for (unit, cause), locations in other.examples.items():
            for location in locations:
                self._add_example(unit, cause, location)

    def format_skipped(self) -> list[str]:
        """Describe the input that was not used.

        Returns:
            One line for each cause, with its count and examples.
        """
        lines = []
        for (unit, cause), count in self.skipped_counts.items():
            examples = self.examples[unit, cause]
            suffix = ", …" if count > len(examples) == _get_max_example_count(unit) else ""
            lines.append(f"Skipped {format_count(count, unit)} ({cause}): {', '.join(examples)}{suffix}")
        return lines

    def format_summary(self) -> str:
        """Describe the whole input, as a command does when it ends.

        Returns:
            The notes, the lines of `format_skipped`, and the counts of documents and files.
        """
        files = f" from {format_count(self.file_count, 'file')}" if self.file_count else ""
        total = f"Read {format_count(self.document_count, 'document')}{files}."
        return "\n".join([*self.notes, *self.format_skipped(), total])

    def _add_example(self, unit: str, cause: str, location: str) -> bool:
        examples = self.examples[unit, cause]
        is_new = len(examples) < _get_max_example_count(unit) and location not in examples
        if is_new:
            examples.append(location)
        return is_new


def format_count(count: int, noun: str) -> str:
    """Return `1 entity` or `2 entities`."""
    plural = f"{noun[:-1]}ies" if noun.endswith("y") else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"


def _get_max_example_count(unit: str) -> int:
    return _MAX_FILE_EXAMPLE_COUNT if unit == "file" else _MAX_EXAMPLE_COUNT
