"""Reading one brat document."""

import os
import re
from collections.abc import Iterator
from functools import partial
from itertools import combinations, islice
from pathlib import Path
from typing import NamedTuple

from bertre.data.attributes import infer_flags
from bertre.data.documents import Document, Entity, Relation, offsets_match_text, validate_arguments
from bertre.data.limits import MAX_RECORD_ITEMS, validate_limit
from bertre.formats.alignment import Mention, select_aligned_text
from bertre.formats.base import PendingDocument, ReadContext
from bertre.formats.brat.configuration import GIVEN_PAIRS, RAW, UNLABELLED, Configuration, read_configuration
from bertre.formats.errors import ErrorLocation
from bertre.formats.files import FileSample, Line, get_data_suffix, read_document_lines, read_text, strip_gzip_suffix
from bertre.formats.roles import is_reversed
from bertre.formats.text import parse_raw_file
from bertre.utils.errors import BertreError

ANNOTATION_SUFFIXES = (".ann", ".a1", ".a2")

_ENTITY = re.compile(r"(\S+)\s+(\S+)\s+(-?\d+ +-?\d+(?: *; *\d+ +\d+)*+)(?:\s(.*))?")
_ANNOTATION_START = re.compile(r"[TRENAM#*]\S*+(\t|\s+\S+:[TE]\d|\s+\S+\s+(\d+ +\d|(\S+:)?[TRE]\d))")
_MAX_EQUIVALENCE_SIZE = 1_000
_EXPECTED = "expected a brat line such as T1<tab>Drug 0 7<tab>Aspirin or R1<tab>Treats Arg1:T1 Arg2:T2"


class DocumentFiles(NamedTuple):
    text_file: Path | None
    annotation_files: list[Path]

    def list_paths(self) -> list[Path]:
        return [*self.annotation_files, *filter(None, [self.text_file])]


def find_document_files(path: Path) -> DocumentFiles:
    """Return the files of the document that `path` belongs to. As in brat, .ann takes precedence over .a1 and .a2."""
    stem = os.path.splitext(strip_gzip_suffix(path))[0]

    def find_files(*suffixes: str) -> list[Path]:
        files = []
        for suffix in suffixes:
            names = (f"{stem}{spelling}{gzip}" for spelling in (suffix, suffix.upper()) for gzip in ("", ".gz"))
            files += [Path(name) for name in islice(filter(os.path.isfile, names), 1)]
        return files

    annotation_files = find_files(".ann") or find_files(".a1", ".a2")
    if not annotation_files and get_data_suffix(path) != ".txt":  # `format` was set for a file with another suffix.
        annotation_files = [path]
    return DocumentFiles(next(iter(find_files(".txt")), None), annotation_files)


def detect_file(sample: FileSample) -> bool:
    if sample.suffix == ".txt":
        return bool(find_document_files(sample.path).annotation_files)
    return sample.suffix in ANNOTATION_SUFFIXES


def read_file(path: Path, context: ReadContext) -> Iterator[PendingDocument]:
    files = find_document_files(path)
    if files.annotation_files:
        yield str(files.annotation_files[0]), partial(_parse_document, files, context)
    else:
        yield str(path), partial(parse_raw_file, path)


def _parse_document(files: DocumentFiles, context: ReadContext) -> Document:
    first_file = files.annotation_files[0]
    stem, directory = strip_gzip_suffix(first_file).stem, first_file.parent
    if files.text_file is None:
        raise BertreError(f"its text file, {stem}.txt, is missing; put it in the same directory")
    configuration = context.get_cached(directory, partial(read_configuration, directory))
    # The BOM is kept, because brat counts it in offsets.
    document = Document(stem, read_text(files.text_file, encoding="utf-8"), relations=[])
    mentions_by_file, lines_by_file = {}, {}
    for path in files.annotation_files:
        mentions_by_file[path], lines_by_file[path] = _parse_mentions(path, read_document_lines(path))
    saved_text = document.text
    for path, mentions in mentions_by_file.items():
        # Once a file's mentions have selected a variant of the text, the next file must match the same one.
        variants = [document.text] if document.entities else _generate_text_variants(saved_text)
        document.text = select_aligned_text(path, variants, mentions, _matches_mention_or_prefix)
        document.entities += [_finish_entity(mention, document.text, configuration) for mention in mentions]
    _AnnotationParser(document, configuration, context).parse_lines(lines_by_file)
    document.given_pairs = (GIVEN_PAIRS, stem) in configuration.document_states
    document.raw = (RAW, stem) in configuration.document_states and not document.entities
    # A BioNLP test set has entities in .a1 and withholds the .a2 files.
    is_unlabelled = (UNLABELLED, stem) in configuration.document_states or get_data_suffix(
        files.annotation_files[-1]
    ) == ".a1"
    if is_unlabelled and not document.relations:
        document.relations = None
    return document


def _parse_mentions(path: Path, lines: list[Line]) -> tuple[list[Mention], list[Line]]:
    """Return the text-bound annotations, and the other lines."""
    mentions: list[Mention] = []
    other_lines: list[Line] = []
    continuations: dict[int, list[str]] = {}
    missing_length = 0
    with ErrorLocation(path, _EXPECTED) as location:
        for location.line_number, line in lines:
            if missing_length > 0 and not _ANNOTATION_START.match(line):  # brat writes a mention's line breaks as is.
                continuations.setdefault(len(mentions) - 1, []).append(line)
                missing_length -= len(line) + 1
            elif not line.lstrip().startswith("T"):
                other_lines.append((location.line_number, line))
                missing_length = 0
            elif match := _ENTITY.fullmatch(line.lstrip()):
                spans = [(int(start), int(end)) for start, end in map(str.split, match[3].split(";"))]
                entity, text = Entity.from_spans(match[1], spans, match[2]), match[4] or ""
                mentions.append(Mention(location.line_number, entity, text if text.strip() else ""))
                missing_length = _get_mention_length(entity) - len(text)
            else:
                raise BertreError(_EXPECTED)
    for index, parts in continuations.items():
        mentions[index] = mentions[index]._replace(text="\n".join([mentions[index].text, *parts]))
    return mentions, other_lines


def _get_mention_length(entity: Entity) -> int:
    return (
        sum(end - start + 1 for start, end in entity.fragments) - 1 if entity.fragments else entity.end - entity.start
    )


def _matches_mention_or_prefix(entity: Entity, text: str, mention: str) -> bool:
    """brat allows whitespace and a comment after the mention."""
    if offsets_match_text(entity, text, mention):
        return True
    length = _get_mention_length(entity)
    return length > 0 and mention[length : length + 1].isspace() and offsets_match_text(entity, text, mention[:length])


def _finish_entity(mention: Mention, text: str, configuration: Configuration) -> Entity:
    entity = mention.entity
    entity.type = configuration.get_name(entity.type or "")
    if mention.text and not offsets_match_text(entity, text, mention.text):
        entity.extra["note"] = mention.text[_get_mention_length(entity) :].strip()
    return entity


def _generate_text_variants(text: str) -> Iterator[str]:
    """brat counts a BOM and each CR, which editors and git may add or remove after the annotation."""
    yield (without_bom := text.removeprefix("\ufeff"))
    yield text
    yield (with_line_feeds := without_bom.replace("\r\n", "\n"))
    yield with_line_feeds.replace("\n", "\r\n")
    yield with_line_feeds.replace("\r", "\n")


class _AnnotationParser:
    """Adds the annotations that refer to entities. An event is a relation from its trigger to each argument."""

    def __init__(self, document: Document, configuration: Configuration, context: ReadContext) -> None:
        self._document, self._configuration, self._context = document, configuration, context
        self._entities = document.get_entities_by_id()
        self._relations: list[Relation] = []
        self._relations_by_id: dict[str, Relation] = {}
        self._relations_by_event: dict[str, list[Relation]] = {}
        self._trigger_ids: dict[str, str] = {}
        self._equivalence_sets: dict[tuple[str, str], list[str]] = {}

    def parse_lines(self, lines_by_file: dict[Path, list[Line]]) -> None:
        # A line may refer to a later one, so the kinds are parsed in order of dependency.
        for kinds, parse in (("", self._parse_trigger), ("RE*", self._parse_link), ("AMN#", self._parse_property)):
            for path, lines in lines_by_file.items():
                with ErrorLocation(path, _EXPECTED) as location:
                    for location.line_number, line in lines:
                        id, body = line.split(None, 1)
                        if not kinds or id[0] in kinds:
                            parse(id, body)
        self._add_equivalence_relations()
        for relation in self._relations:
            relation.attributes |= dict.fromkeys(relation.flags, True)
        self._document.relations = self._relations
        symmetric_terms = self._configuration.symmetric_terms.union(term for term, _ in self._equivalence_sets)
        if symmetric_labels := sorted(filter(None, map(self._configuration.get_name, symmetric_terms))):
            self._document.extra["symmetric_labels"] = symmetric_labels

    def _parse_trigger(self, id: str, body: str) -> None:
        if id[0] not in "RE*AMN#":
            raise BertreError(_EXPECTED)
        if id[0] == "E":
            self._trigger_ids[id] = body.split()[0].rpartition(":")[2]

    def _parse_link(self, id: str, body: str) -> None:
        term, *arguments = (body if id[0] == "R" else body.partition("\t")[0]).split()
        if id[0] == "R":
            if len(arguments) > 2 and re.fullmatch(r"\S+:[TE]\d+", arguments[2]):
                raise BertreError(f"relation {id} has more than two arguments; split it, or make it an event")
            (first_role, _, first_id), (second_role, _, second_id) = (item.rpartition(":") for item in arguments[:2])
            if self._is_reversed(term, first_role, second_role):
                first_id, second_id = second_id, first_id
            self._relations_by_id[id] = self._add_relation(first_id, second_id, term)
        elif id[0] == "E":
            self._relations_by_event[id] = [
                self._add_relation(id, argument_id, role.rstrip("0123456789"))
                for role, _, argument_id in (item.rpartition(":") for item in arguments)
            ]
        else:
            self._merge_equivalence_sets(term, arguments)

    def _is_reversed(self, term: str, first_role: str, second_role: str) -> bool:
        """Order the roles by annotation.conf, else by their names, else as in the first such relation of the source."""
        role_orders = self._configuration.role_orders
        if (is_declared := (term, first_role, second_role) in role_orders) != (
            (term, second_role, first_role) in role_orders
        ):
            return not is_declared
        remedy = "Declare the relation in annotation.conf to choose."
        return is_reversed(term, first_role, second_role, self._context, remedy)

    def _merge_equivalence_sets(self, term: str, ids: list[str]) -> None:
        """Equivalence is transitive, so sets of one type that share a member are one set."""
        members: dict[str, None] = {}
        for id in ids:
            if id not in members:
                members |= dict.fromkeys(self._equivalence_sets.get((term, id), [id]))
        validate_limit(len(members), _MAX_EQUIVALENCE_SIZE, "entities in an equivalence set")
        merged = list(members)
        self._equivalence_sets.update({(term, id): merged for id in merged})

    def _add_equivalence_relations(self) -> None:
        for (term, id), members in self._equivalence_sets.items():
            if id == members[0]:
                for head_id, tail_id in combinations(members, 2):
                    self._add_relation(head_id, tail_id, term)
                validate_limit(len(self._relations), MAX_RECORD_ITEMS, "relations")

    def _add_relation(self, head_id: str, tail_id: str, term: str) -> Relation:
        head_id, tail_id = self._trigger_ids.get(head_id, head_id), self._trigger_ids.get(tail_id, tail_id)
        relation = Relation(head_id, tail_id, self._configuration.get_name(term))
        validate_arguments(relation, self._entities)
        self._relations.append(relation)
        return relation

    def _parse_property(self, id: str, body: str) -> None:
        fields, _, note = body.partition("\t")
        term, target_id, *values = [*fields.split(), ""] if id[0] == "#" else fields.split()
        target = self._relations_by_id.get(target_id) or self._entities.get(self._trigger_ids.get(target_id, target_id))
        if target and id[0] == "#":
            target.extra["note"] = "; ".join(filter(None, [target.extra.get("note"), note]))
        elif target and id[0] != "N":
            get_name = self._configuration.get_name
            attributes = (
                target.attributes if isinstance(target, Relation) else target.extra.setdefault("attributes", {})
            )
            attribute = {get_name(term) or term: get_name(values[0]) if values else True}
            attributes |= attribute
            for relation in self._relations_by_event.get(target_id, ()):
                relation.attributes |= dict.fromkeys(infer_flags(attribute), True)
        elif isinstance(target, Entity):
            target.concept = ",".join(filter(None, [target.concept, values[0].removeprefix("Concept:")]))
        else:
            cause = "note, attribute or normalisation without a target"
            self._context.report.add_skipped("annotation", cause, self._document.location)
