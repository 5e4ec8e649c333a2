"""A user's synonym table, which gives concept ids to mentions."""

import csv
import logging
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from pathlib import Path

from bertre.data.concept_ids import parse_concept_ids
from bertre.formats.columns import normalize_column_name
from bertre.formats.errors import ErrorLocation
from bertre.formats.files import get_data_suffix, read_lines, validate_line
from bertre.formats.sheets import MAX_HEADER_ROW_NUMBER
from bertre.tasks.linking import normalize_mention
from bertre.utils.errors import BertreError, InputError
from bertre.utils.files import PathLike, read_json

logger = logging.getLogger(__name__)

ConceptMapSource = Mapping[str, str] | PathLike

_TEXT_COLUMNS = ("text", "synonym", "mention", "alias", "term", "name")
_CONCEPT_COLUMNS = ("concept", "concept_id", "id", "identifier")
_EXPECTED = 'expected two columns, a synonym and its concept id, or a header with "text" and "concept"'


def load_concept_map(source: ConceptMapSource) -> dict[str, str]:
    """Return the concept id of each normalized synonym, from a mapping, a JSON object, or a CSV or TSV file."""
    concept_map: dict[str, str] = {}
    for location, text, concept in _read_entries(source):
        if not isinstance(text, str) or type(concept) not in (str, int) or not parse_concept_ids(str(concept)):
            raise InputError(location, f"expected a synonym and a concept id, got {text!r:.40} and {concept!r:.40}")
        concept = str(concept).strip()
        if (previous := concept_map.setdefault(normalize_mention(text), concept)) != concept:
            raise InputError(
                location, f"the synonym {text!r:.40} has the ids {previous} and {concept}, ignoring case; keep one"
            )
    return concept_map


def _read_entries(source: ConceptMapSource) -> Iterator[tuple[str, object, object]]:
    """Yield each entry's location, synonym and concept id."""
    if isinstance(source, Mapping):
        yield from (("`concept_map`", *entry) for entry in source.items())
    elif not isinstance(source, str | Path) or not (path := Path(source)).is_file():
        raise BertreError(f"`concept_map` must be a file or a mapping of synonyms to concept ids, got {source!r:.200}")
    elif get_data_suffix(path) != ".json":
        yield from _read_table(path)
    elif isinstance(mapping := read_json(path), dict):
        yield from ((str(path), *entry) for entry in mapping.items())
    else:
        raise InputError(str(path), 'expected a JSON object such as {"aspirin": "D001241"}')


def _read_table(path: Path) -> Iterator[tuple[str, str, str]]:
    delimiter, indices, width = "", (0, 1), 2
    with ErrorLocation(path, _EXPECTED) as location:
        lines = iter(read_lines(path))
        first_lines = list(islice(lines, MAX_HEADER_ROW_NUMBER))
        for index, (location.line_number, line) in enumerate(first_lines):
            if columns := _find_columns(header := _split_cells(line, _find_delimiter(line))):
                if index:
                    logger.warning(f"{path}: skipped the lines before the header, which is line {location.line_number}")
                delimiter, indices, width = _find_delimiter(line), columns, len(header)
                del first_lines[: index + 1]
                break
        for location.line_number, line in chain(first_lines, lines):
            delimiter = delimiter or _find_delimiter(line)
            if not any(cells := _split_cells(line, delimiter)):
                continue
            if len(cells) <= max(indices) or any(cells[width:]):
                raise BertreError(f"{_EXPECTED}, got {line!r:.60}; quote a synonym that contains {delimiter!r}")
            yield f"{path}:{location.line_number}", cells[indices[0]], cells[indices[1]]


def _find_delimiter(line: str) -> str:
    return next((item for item in "\t;," if item in line), ",")


def _split_cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([validate_line(line)], delimiter=delimiter))]


def _find_columns(header: list[str]) -> tuple[int, int] | None:
    names = list(map(normalize_column_name, header))
    text_indices, concept_indices = (
        [names.index(name) for name in columns if name in names] for columns in (_TEXT_COLUMNS, _CONCEPT_COLUMNS)
    )
    return (text_indices[0], concept_indices[0]) if text_indices and concept_indices else None
