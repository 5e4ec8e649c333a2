"""PubTator: a title line, an abstract line, then mentions and relations between concepts."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice, takewhile
from pathlib import Path
from typing import TextIO

from bertre.data.attributes import NEGATED
from bertre.data.concept_ids import MISSING_CONCEPT_IDS, remove_type_prefix
from bertre.data.documents import ConceptRelation, Document, Entity
from bertre.formats.alignment import Mention, offsets_match_transliteration, select_aligned_text
from bertre.formats.base import Format, PendingDocument, ReadContext
from bertre.formats.errors import ErrorLocation
from bertre.formats.files import Line, collect_lines, read_blocks, read_lines, validate_lines
from bertre.formats.options import WriteOptions
from bertre.tasks.edges import find_edges
from bertre.tasks.evidence import DocumentEvidence
from bertre.tasks.schema import find_negative_label
from bertre.utils.errors import BertreError, InputError

_TITLE = re.compile(r'[^|\t"]+\|t\|')
_PASSAGE = re.compile(r"([^|\t]+)\|([a-z])\|(.*)")
_RELATION = re.compile(r"[^|\t]+\t[^\t]*[^\t\d -][^\t]*\t[^\t]+\t[^\t]")
_MAX_SCANNED_LINE_COUNT = 100_000
_TITLE_END = re.compile(r"(?<=[.?!]) |\n")
_TITLE_LENGTH_KEY = "title_length"
_SEPARATOR = re.compile(r"[\t\n\r\x0b\x0c\x1c-\x1e\x85\u2028\u2029]")
_RESERVED_ID_CHARACTER = re.compile(rf'[|"]|{_SEPARATOR.pattern}')
_EXPECTED = "expected PMID, start, end, mention, type and concept, or PMID, label and two concepts, separated by tabs"


def _read_file(path: Path, context: ReadContext) -> Iterator[PendingDocument]:
    is_labelled = _has_relations(path)
    for line_number, lines in read_blocks(path, _starts_block):
        yield f"{path}:{line_number}", partial(_parse_block, path, lines, is_labelled)


def _has_relations(path: Path) -> bool:
    """PubTator cannot mark a document as having no relations, so the beginning of its file decides."""
    with suppress(InputError):  # The error is reported when the file is read.
        return any(_RELATION.match(line) for _, line in islice(read_lines(path), _MAX_SCANNED_LINE_COUNT))
    return False


def _starts_block(line: str, first_line: str) -> bool:
    """A document without its title line also starts a block, so that it is not appended to the previous one."""
    if "|" not in line or not (match := _PASSAGE.match(line)):
        return False
    return match[2] == "t" or match[1].strip() != first_line.partition("|")[0].strip()


def _parse_block(path: Path, lines: Iterable[Line], is_labelled: bool) -> Document:
    block = validate_lines(path, collect_lines(lines))
    passages = list(filter(None, takewhile(bool, (_PASSAGE.match(line) for _, line in block))))
    if not passages or passages[0][2] != "t":
        raise BertreError("expected a title line, PMID|t|TITLE")
    document_id, mentions, relations = passages[0][1].strip(), list[Mention](), []
    with ErrorLocation(path, _EXPECTED) as location:
        for location.line_number, line in block[len(passages) :]:
            id, *cells = line.rstrip().split("\t")
            if id.strip() != document_id:
                raise BertreError(f"expected a row of document {document_id}, got {id!r:.40}; {_EXPECTED}")
            if cells[0].strip(" -").isdigit():
                start, end, mention, type, *optional = cells
                concept = optional[0].strip() if optional and optional[0].strip() not in MISSING_CONCEPT_IDS else None
                entity = Entity(f"T{len(mentions) + 1}", int(start), int(end), type.strip() or None, concept=concept)
                mentions.append(Mention(location.line_number, entity, mention))
            else:
                label, head, tail, *optional = map(str.strip, cells)
                relations.append(ConceptRelation(head, tail, label, extra={"novel": optional[0]} if optional else {}))
    # Trailing spaces on the title line may belong to the title, or may have been added by an editor.
    variants = (" ".join(trim(match[3]) for match in passages) for trim in (str, str.rstrip))
    text = select_aligned_text(path, variants, mentions, offsets_match_transliteration)
    entities = [mention.entity for mention in mentions]
    title = passages[0][3]
    title_length = len(title if text.startswith(f"{title} ") else title.rstrip())
    extra = {} if title_length == _infer_title_length(text) else {_TITLE_LENGTH_KEY: title_length}
    return Document(document_id, text, entities, extra=extra, concept_relations=relations, concept_level=is_labelled)


def _infer_title_length(text: str) -> int:
    return match.start() if (match := _TITLE_END.search(text)) else len(text)


def _write_documents(documents: Iterable[Document], stream: TextIO, options: WriteOptions) -> None:
    for document in documents:
        id = _RESERVED_ID_CHARACTER.sub("_", document.id.strip()) or "_"
        # One space for each tab and line break keeps the offsets.
        text = _SEPARATOR.sub(" ", document.text)
        title_length = document.extra.get(_TITLE_LENGTH_KEY)
        if not isinstance(title_length, int) or title_length < 0 or text[title_length : title_length + 1].strip():
            title_length = _infer_title_length(document.text)
        stream.write(f"{id}|t|{text[:title_length]}\n{id}|a|{text[title_length + 1 :]}\n")
        relation_rows, argument_ids = _build_relation_rows(document, options)
        for entity in document.entities:
            if entity.fragments:
                options.report.add_skipped("fragment list", "PubTator has one span for a mention", document.location)
            concept = entity.concept if entity.concept_ids else argument_ids.get(entity.id, "-")
            stream.write(
                _format_row(id, entity.start, entity.end, text[entity.start : entity.end], entity.type or "", concept)
            )
        stream.writelines(_format_row(id, *row) for row in relation_rows)
        stream.write("\n")


def _build_relation_rows(document: Document, options: WriteOptions) -> tuple[list[tuple[str, ...]], dict[str, str]]:
    """Return the distinct rows, and the concept id that they use for each argument of a mention-level relation."""
    rows: dict[tuple[str, ...], None] = {}
    argument_ids: dict[str, str] = {}
    labels = {relation.label for relation in document.relations or () if relation.label}
    labels.update(relation.label for relation in document.concept_relations)
    schema = options.schema
    negative_label = schema.negative_label if schema else find_negative_label(labels, given_pairs=document.given_pairs)
    for relation, label, pairs, evidence, skip_cause in find_edges(
        DocumentEvidence(document, options.language), negative_label
    ):
        if label.strip(" -").isdigit():
            raise InputError(document.location, f"PubTator would read the label {label} as an offset; rename the label")
        if isinstance(relation, ConceptRelation) and skip_cause != NEGATED:
            novel = [str(relation.extra["novel"])] if "novel" in relation.extra else []
            rows[label, remove_type_prefix(relation.head), remove_type_prefix(relation.tail), *novel] = None
        elif skip_cause:
            options.report.add_skipped("relation", f"not written as PubTator: {skip_cause}", document.location)
            continue
        else:
            rows |= {(label, head.id, tail.id): None for head, tail in pairs}
            argument_ids |= {evidence[0].head.id: pairs[0][0].id, evidence[0].tail.id: pairs[0][1].id}
        if relation.is_speculated:
            options.report.add_skipped("attribute", "PubTator has no column for speculation", document.location)
    return list(rows), argument_ids


def _format_row(*cells: object) -> str:
    return "\t".join(_SEPARATOR.sub(" ", str(cell)) for cell in cells) + "\n"


FORMAT = Format(
    name="pubtator",
    suffixes=(".pubtator", ".txt"),
    detect=lambda sample: any(map(_TITLE.match, sample.text.split("\n", 5)[:5])),
    read=_read_file,
    output_suffixes=(".pubtator",),
    write=_write_documents,
)
