"""BioCreative TSV (ChemProt, DrugProt): abstracts, entities and relations in three files, joined by PubMed id."""

import pickle
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from bertre.data.documents import Document, Entity, Relation, validate_arguments
from bertre.data.limits import validate_text_length
from bertre.data.report import InputReport
from bertre.formats.alignment import Mention, select_aligned_text
from bertre.formats.base import Format, PendingDocument, ReadContext
from bertre.formats.errors import ErrorLocation
from bertre.formats.files import Line, collect_lines, read_lines, validate_lines, validate_utf8
from bertre.formats.roles import is_reversed
from bertre.utils.errors import BertreError, InputError

# DrugProt's release spells one of its files "abstracs".
_FILE_NAME = re.compile(r"(.*?)(abstract?s|entities|relations|gold_standard)((?:_\w+)?)\.tsv(?:\.gz)?", re.IGNORECASE)
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*+)"')
_ID_COLUMN_NAMES = ("pmid", "id", "doc_id", "document_id")


def _find_files_by_role(path: Path) -> dict[str, Path]:
    """Return the "abstracts", "entities" and optional "relations" files of the set that `path` belongs to, if any."""
    if not (match := _FILE_NAME.fullmatch(path.name)):
        return {}
    files = {}
    for sibling in sorted(path.parent.iterdir()):
        if (other := _FILE_NAME.fullmatch(sibling.name)) and (other[1], other[3]) == (match[1], match[3]):
            files[other[2].lower().replace("abstracs", "abstracts")] = sibling
    if gold_standard := files.pop("gold_standard", None):
        files.setdefault("relations", gold_standard)
    return files if {"abstracts", "entities"} <= files.keys() else {}


class _RowIndex:
    """The rows of one file by document id. The files are in different orders, so they are joined on disk."""

    def __init__(self, database: sqlite3.Connection, table: str, path: Path, report: InputReport) -> None:
        self._database, self._table, self.path = database, table, path
        database.execute(f"create table {table} (id, line_number, lines)")
        with ErrorLocation(path):
            for id, rows in groupby(_read_rows(path, 4, report), itemgetter(0)):
                lines = collect_lines(line for _, line in rows)
                database.execute(
                    f"insert into {table} values (?, ?, ?)", (_encode_id(id), lines[0][0], pickle.dumps(lines))
                )
        database.execute(f"create index {table}_by_id on {table} (id)")

    def get_lines(self, id: str) -> list[Line]:
        runs = self._database.execute(f"select lines from {self._table} where id = ?", (_encode_id(id),))
        return validate_lines(self.path, collect_lines(line for (run,) in runs for line in pickle.loads(run)))

    def find_unmatched_ids(self) -> Iterator[tuple[str, int]]:
        query = f"select id, min(line_number) from {self._table} where id not in abstracts group by id"
        return ((id.decode(errors="replace"), line_number) for id, line_number in self._database.execute(query))


def _read_files(path: Path, context: ReadContext) -> Iterator[PendingDocument]:
    if not (files := _find_files_by_role(path)):
        raise InputError(str(path), "expected NAME_abstracts.tsv and NAME_entities.tsv in one directory")
    abstracts_file = files.pop("abstracts")
    with closing(sqlite3.connect("", check_same_thread=False)) as database:
        indexes = {role: _RowIndex(database, role, file, context.report) for role, file in files.items()}
        database.execute("create table abstracts (id primary key)")
        for id, (line_number, line) in _read_rows(abstracts_file, 2, context.report):
            database.execute("insert or ignore into abstracts values (?)", (_encode_id(id),))
            parse = partial(_parse_document, id, line, indexes["entities"], indexes.get("relations"), context)
            yield f"{abstracts_file}:{line_number}", parse
        for index in indexes.values():
            for id, line_number in index.find_unmatched_ids():
                yield f"{index.path}:{line_number}", partial(_raise_missing_document, id, abstracts_file)


def _raise_missing_document(id: str, abstracts_file: Path) -> Document:
    raise BertreError(f"document {id!r:.40} is not in {abstracts_file.name}; add it or remove its rows")


def _encode_id(id: str) -> bytes:
    return id.encode(errors="surrogateescape")


def _read_rows(path: Path, min_cell_count: int, report: InputReport) -> Iterator[tuple[str, Line]]:
    """Yield the document id and the line of each row. Title rows, which have fewer cells, may come first."""
    has_started, line_number = False, 0
    for line_number, line in read_lines(path):
        has_started = has_started or line.strip().count("\t") >= min_cell_count - 1
        if not has_started:
            report.add_skipped("line", "before the first complete row", f"{path}:{line_number}")
        elif (id := _unquote_cell(line.partition("\t")[0])).lower() not in _ID_COLUMN_NAMES:
            yield id, (line_number, line)
    if line_number and not has_started:
        raise InputError(f"{path}:{line_number}", f"no row has {min_cell_count} or more cells; separate them with tabs")


def _split_cells(line: str) -> list[str]:
    """Return the cells after the document id."""
    return line.rstrip("\t").split("\t")[1:]


def _unquote_cell(cell: str) -> str:
    """The official files quote nothing, but a spreadsheet or pandas does when it saves them."""
    match = _QUOTED_CELL.fullmatch(cell.strip()) if '"' in cell else None
    return (match[1].replace('""', '"') if match else cell).strip()


def _parse_document(
    id: str, line: str, entity_rows: _RowIndex, relation_rows: _RowIndex | None, context: ReadContext
) -> Document:
    validate_text_length(len(line))
    passages = _split_cells(validate_utf8(line))
    if not "".join(passages).strip():
        raise BertreError("expected PMID, title and abstract, separated by tabs")
    mentions = _parse_mentions(entity_rows.path, entity_rows.get_lines(id))
    variants = ("\n".join(map(clean, passages)) for clean in (str, _unquote_cell))
    text = select_aligned_text(entity_rows.path, variants, mentions)
    document = Document(id, text, [mention.entity for mention in mentions])
    if relation_rows:
        document.relations = _parse_relations(relation_rows.path, relation_rows.get_lines(id), document, context)
    return document


def _parse_mentions(path: Path, lines: list[Line]) -> list[Mention]:
    mentions = []
    with ErrorLocation(path, "expected PMID, id, type, start, end and text, separated by tabs") as location:
        for location.line_number, line in lines:
            id, type, start, end, text = map(_unquote_cell, _split_cells(line)) if '"' in line else _split_cells(line)
            mentions.append(Mention(location.line_number, Entity(id.strip(), int(start), int(end), type.strip()), text))
    return mentions


def _parse_relations(path: Path, lines: list[Line], document: Document, context: ReadContext) -> list[Relation]:
    relations, entities = [], document.get_entities_by_id()
    with ErrorLocation(path, "expected PMID, label, Arg1:ID and Arg2:ID, separated by tabs") as location:
        for location.line_number, line in lines:
            *classes, label, head, tail = map(_unquote_cell, _split_cells(line))
            (head_role, _, head_id), (tail_role, _, tail_id) = head.rpartition(":"), tail.rpartition(":")
            if is_reversed(label, head_role, tail_role, context):
                head_id, tail_id = tail_id, head_id
            extra = {"group": classes[0], "evaluated": classes[1] == "Y"} if len(classes) == 2 else {}
            relations.append(Relation(head_id, tail_id, label, extra=extra))
            validate_arguments(relations[-1], entities)
    return relations


FORMAT = Format(
    name="biocreative",
    suffixes=(".tsv",),
    detect=lambda sample: _find_files_by_role(sample.path),
    read=_read_files,
    find_related_files=lambda path: list(_find_files_by_role(path).values()),
)
