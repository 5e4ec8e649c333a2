"""Errors caused by input or settings, as opposed to bugs in the library.

Messages name a parameter in backticks, as `name` or `name=value`. The CLI rewrites those as flags.
"""

from collections.abc import Iterable


class BertreError(ValueError):
    """Invalid input or settings. The message names the cause and the remedy."""


class InputError(BertreError):
    """Invalid input at a known location.

    Args:
        location: The file and line, or the record.
        cause: What is invalid, and how to correct it.
    """

    def __init__(self, location: str, cause: str) -> None:
        super().__init__(location, cause)
        self.location, self.cause = location, cause

    def __str__(self) -> str:
        return f"{self.location}: {self.cause}"


def format_names(names: Iterable[object], max_count: int = 20) -> str:
    """Return `names` sorted and comma-separated, truncated to `max_count`."""
    ordered = sorted(map(str, names))
    suffix = f" and {len(ordered) - max_count} more" if len(ordered) > max_count else ""
    return ", ".join(ordered[:max_count]) + suffix or "none"
