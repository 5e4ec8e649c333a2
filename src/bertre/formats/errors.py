"""Conversion of parsing failures into errors with a location."""

from typing import Self

from bertre.data.limits import NESTING_ERROR
from bertre.utils.errors import BertreError, InputError


class ErrorLocation:
    """A context in which any failure caused by a malformed record becomes an `InputError`.

    Args:
        location: The file or record.
        expected: The remedy to show for a failure that is not a `BertreError`.

    Attributes:
        line_number: The current line, which a loop in the context may update.
    """

    __slots__ = ("expected", "line_number", "location")

    def __init__(self, location: object, expected: str = "correct it, or check `format`") -> None:
        self.location, self.expected, self.line_number = location, expected, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None or isinstance(error, InputError):
            return
        if isinstance(error, BertreError):
            cause = str(error)
        elif isinstance(error, RecursionError):
            cause = NESTING_ERROR
        elif isinstance(error, ValueError | LookupError | TypeError | AttributeError | OverflowError):
            detail = f"{error} is missing" if isinstance(error, KeyError) else str(error)
            cause = f"malformed record ({detail:.200}); {self.expected}"
        else:
            return
        raise InputError(f"{self.location}" + (f":{self.line_number}" if self.line_number else ""), cause) from None
