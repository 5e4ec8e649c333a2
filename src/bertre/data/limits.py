"""The limits that bound memory use on any input. docs/formats.md lists them."""

from bertre.utils.errors import BertreError

MAX_DOCUMENT_CHARACTERS = 5_000_000
# A JSON escape of one supplementary character takes 12 characters.
MAX_RECORD_CHARACTERS = 12 * MAX_DOCUMENT_CHARACTERS
MAX_RECORD_ITEMS = 1_000_000
"""The lines, XML elements or generated relations of one document."""
MAX_RECORD_FIELDS = 10_000_000
"""The separators in the lines of one document, each of which may become a string when a line is split."""
MAX_JSON_VALUES = 5_000_000
MAX_NESTING_DEPTH = 100

_CONTAINER_TYPES = frozenset({dict, list})

NESTING_ERROR = f"the record is nested deeper than the limit of {MAX_NESTING_DEPTH} levels; flatten it"


def validate_limit(count: int, limit: int, unit: str) -> None:
    """Raise an error if a document has more than `limit` of `unit`."""
    if count > limit:
        raise BertreError(f"the document is over the limit of {limit:,} {unit}; split it")


def validate_text_length(character_count: int) -> None:
    validate_limit(character_count, MAX_DOCUMENT_CHARACTERS, "characters")


def validate_nesting_depth(values: list[object]) -> None:
    """Raise an error if `values` nest so deeply that copying or serializing them could overflow the stack."""
    for _ in range(MAX_NESTING_DEPTH):
        # Comparing the set of types first skips a long list of tokens without a Python-level loop.
        if _CONTAINER_TYPES.isdisjoint(map(type, values)):
            return
        containers, values = values, []
        for container in containers:
            if isinstance(container, dict):
                values += container.values()
            elif isinstance(container, list):
                values += container
    raise BertreError(NESTING_ERROR)
