"""doccano's JSON Lines export of a sequence labelling project, with or without relations."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from bertre.data.documents import Document, Entity, Relation
from bertre.data.fields import parse_list, parse_name, parse_optional_name, parse_span
from bertre.formats.base import ReadContext, Record, RecordFormat
from bertre.formats.options import ReadOptions
from bertre.formats.utf16 import create_span_converter
from bertre.utils.errors import BertreError, InputError, format_names


def _detect_record(record: Record) -> bool:
    """Without relations, the spans are under "label". An example without spans is recognized by "Comments"."""
    spans = record.get("entities", record.get("label"))
    if not isinstance(spans, list) or "text" not in record:
        return False
    if not spans:
        return isinstance(record.get("Comments"), list)
    if "entities" not in record:
        return isinstance(spans[0], list)
    return isinstance(spans[0], dict) and "start_offset" in spans[0] and "start" not in spans[0]


def is_empty_example(record: Record, context: ReadContext) -> bool:
    """In an older export, which has no "Comments", only the other records tell it from a native document."""
    is_empty = all(isinstance(record.get(key), list) and not record[key] for key in ("entities", "relations"))
    return is_empty and bool(context.infer_convention(record, "start_offset", _has_doccano_spans))


def _has_doccano_spans(record: Record) -> bool | None:
    return _detect_record(record) if record.get("entities") else None


def _parse_record(record: Record, default_id: str, context: ReadContext) -> Document:
    fields = dict(record)
    if "entities" in fields:
        spans = parse_list(fields.pop("entities"), "entities", dict) or []
    else:
        spans = [
            {"id": f"T{number}", "start_offset": start, "end_offset": end, "label": label}
            for number, (start, end, label) in enumerate(fields.pop("label"), 1)
        ]
    links = parse_list(fields.pop("relations", None), "relations", dict)
    if not fields.get("Comments"):
        fields.pop("Comments", None)
    document = Document.from_dict(fields, default_id)
    if not spans and not links:  # doccano also exports the examples that nobody has opened.
        return document
    convert = create_span_converter(document.text)
    document.raw = False
    for span in spans:
        id = parse_name(span["id"], "id")
        offsets = convert(parse_span((span["start_offset"], span["end_offset"]), f"entity {id}"))
        document.entities.append(Entity(id, *offsets, parse_optional_name(span["label"], "label")))
    document.relations = None if links is None else list(map(_parse_relation, links))
    return document


def _parse_relation(link: Record) -> Relation:
    head, tail = parse_name(link["from_id"], "from_id"), parse_name(link["to_id"], "to_id")
    return Relation(head, tail, parse_optional_name(link["type"], "type"))


def select_member_files(
    scan_records: Callable[[Path], Iterable[object]], paths: list[Path], options: ReadOptions
) -> list[Path]:
    """Return `paths` with one member's copy of each export: the only annotated one, or `options.annotator`'s.

    Unless a project shares annotations, its export has every example in a file for each member.
    """
    copies: dict[object, list[Path]] = defaultdict(list)
    for path in paths if len(paths) > 1 else ():
        with suppress(InputError):  # The error is reported when the file is read.
            for record in islice(scan_records(path), 1) if path.suffix == ".jsonl" else ():
                if isinstance(record, dict) and "id" in record and _detect_record(record):
                    # An export of only approved examples gives each member's file a different first example.
                    copies[path.parent, options.annotator or str((record["id"], record["text"]))].append(path)
    skipped_paths = set()
    for files in copies.values():
        if len(files) > 1:
            choice = _select_member_file(files, options.annotator, scan_records)
            skipped_paths.update(set(files) - {choice})
    for path in sorted(skipped_paths):
        options.report.add_skipped("file", "another member's copy of the examples is read", path)
    return [path for path in paths if path not in skipped_paths]


def _select_member_file(
    files: list[Path], annotator: str | None, scan_records: Callable[[Path], Iterable[object]]
) -> Path:
    def has_spans(path: Path) -> bool:
        return any(
            isinstance(item, dict) and (item.get("entities") or item.get("label")) for item in scan_records(path)
        )

    if annotator:
        choices = [path for path in files if path.stem == annotator]
    else:
        choices = list(filter(has_spans, files)) or files[:1]
    if len(choices) != 1:
        names = format_names(path.stem for path in choices or files)
        raise BertreError(f"{files[0].parent}: the examples are annotated by {names}; choose one with `annotator`")
    return choices[0]


RECORD_FORMAT = RecordFormat("doccano", _detect_record, _parse_record)
