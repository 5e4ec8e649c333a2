"""Format detection, and the selection of the files to read in a directory."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import NamedTuple

from bertre.data.report import InputReport
from bertre.formats.base import Format
from bertre.formats.files import FileSample, get_data_suffix
from bertre.formats.options import ReadOptions
from bertre.formats.registry import INPUT_FORMATS
from bertre.utils.errors import InputError, format_names
from bertre.utils.files import STATE_FILE_PREFIX, PathLike, resolve_path

NO_DOCUMENT_ERROR = "contains no document; check that it was exported or copied completely"

_DATA_SUFFIXES = {"", *(suffix for format in INPUT_FORMATS.values() for suffix in format.suffixes)}
_CONVERSION_HINTS = {".zip": "an archive is read only if it is named"} | dict.fromkeys(
    (".xls", ".ods"), "save it as .xlsx first"
)
_METADATA_NAME = re.compile(
    r"(readme|licen[cs]e|copying)(\.(txt|md|rst))?|(exportedproject.*|.*rel2id|(.*[._-])?schema)\.json", re.IGNORECASE
)
_HIDDEN_PREFIXES = (".", "~$", "__MACOSX")


class InputFile(NamedTuple):
    """A file to read, and all the files that its reader opens apart from configuration files."""

    path: Path
    format: Format
    related_files: frozenset[Path]


def find_input_files(roots: list[Path], options: ReadOptions) -> list[tuple[Path, list[InputFile]]]:
    """Return each root with the files to read at or below it. Every other file is reported as skipped, or rejected.

    Several roots are selected from together, so that `directory/*` gives the same documents as `directory`.
    """
    if len(roots) == 1 and os.path.isfile(roots[0]):
        return [(roots[0], _find_root_files(roots[0], options))]
    auxiliary_paths = dict.fromkeys(filter(_is_auxiliary_file, roots))
    if len(auxiliary_paths) == len(set(roots)):
        auxiliary_paths.clear()
    groups = [(root, _find_root_files(root, options)) for root in roots if root not in auxiliary_paths]
    files = _drop_repeated_units([file for _, root_files in groups for file in root_files], options.report)
    if auxiliary_paths:
        used_paths = set(map(resolve_path, _collect_paths(files)))
        for path in auxiliary_paths:
            if resolve_path(path) not in used_paths:
                options.report.add_skipped("file", "documentation or metadata", path)
    if not (selected_paths := _apply_format_selection(files, options)):
        raise _create_no_data_error(roots[0], [file.path for file in files])
    groups = [(root, [file for file in root_files if file.path in selected_paths]) for root, root_files in groups]
    return [group for group in groups if group[1]]


def _is_auxiliary_file(path: Path) -> bool:
    return bool(path.suffix == ".conf" or _METADATA_NAME.fullmatch(path.name)) and os.path.isfile(path)


def _drop_repeated_units(files: list[InputFile], report: InputReport) -> list[InputFile]:
    """Keep one file of each unit, such as NAME.ann with NAME.txt."""
    units: dict[object, InputFile] = {}
    for file in files:
        units.setdefault(file.related_files or file.path, file)
        if file.related_files and file.path not in file.related_files:
            report.add_skipped("file", "superseded by a related file", file.path)
    return list(units.values())


def _create_no_data_error(root: Path, paths: list[Path]) -> InputError:
    names = format_names((path.name for path in paths), 5)
    return InputError(str(root), f"the directory has no data file in a known format (files: {names})")


def _find_root_files(root: Path, options: ReadOptions) -> list[InputFile]:
    requested = INPUT_FORMATS[options.format] if options.format else None
    if os.path.isfile(root):
        return [_create_input_file(root, requested or detect_format(FileSample(root)))]
    if not os.path.isdir(root):
        raise InputError(str(root), "no such file or directory")
    paths = list(_walk_directory(root, options.report))
    files, errors, skip_causes = _detect_files(paths)
    for file in files:
        if cause := file.format.find_skip_cause(file.path, options.column_map):
            skip_causes[file.path] = cause
    files = [file for file in files if file.path not in skip_causes]
    if requested:
        selected = _select_requested_format(files, errors, requested)
        skip_causes |= {path: f"not in the format {requested.name}" for file in files for path in file.related_files}
    else:
        selected = _select_annotated_files(files)
        skip_causes |= {file.path: "plain text beside annotated files" for file in files if file.format.is_unannotated}
    used_paths = _collect_paths(selected)
    for path in paths:
        if path in used_paths:
            continue
        if path in errors and path.suffix and not requested:
            options.reject(errors[path], "file")
        else:
            options.report.add_skipped("file", skip_causes.get(path, "unknown format or encoding"), path)
    if not selected:
        raise _create_no_data_error(root, paths)
    return selected


def list_input_files(root: PathLike) -> set[Path]:
    """Return every file that reading `root` may open, including related and configuration files outside it."""
    root = Path(root)
    paths = list(_walk_directory(root, InputReport())) if os.path.isdir(root) else [root] * os.path.isfile(root)
    files, errors, _ = _detect_files(paths)
    return {*_collect_paths(files), *errors, *(path for path in paths if path == root)}


def detect_format(sample: FileSample) -> Format:
    if hint := _CONVERSION_HINTS.get(sample.suffix):
        raise InputError(str(sample.path), hint)
    format = next((item for item in INPUT_FORMATS.values() if not item.variant_of and item.detect(sample)), None)
    if sample.has_zero_bytes and not (format and format.is_binary):
        raise InputError(str(sample.path), "not UTF-8 text (it contains zero bytes); save it as UTF-8")
    if format:
        return format
    if not sample.text:
        raise InputError(str(sample.path), NO_DOCUMENT_ERROR)
    raise InputError(
        str(sample.path), f"cannot detect the format; set `format` to one of {format_names(INPUT_FORMATS)}"
    )


def _create_input_file(path: Path, format: Format) -> InputFile:
    return InputFile(path, format, frozenset(format.find_related_files(path)))


def _detect_files(paths: list[Path]) -> tuple[list[InputFile], dict[Path, InputError], dict[Path, str]]:
    """Return one file for each unit, the errors of detection, and the cause for each file that is not data."""
    files, errors, skip_causes = [], {}, {}
    assigned_paths: set[Path] = set()
    # Metadata names come last, because such a file may belong to a unit: README.txt with README.ann.
    for is_metadata, path in sorted(((bool(_METADATA_NAME.fullmatch(p.name)), p) for p in paths), key=itemgetter(0)):
        if path in assigned_paths:
            continue
        if is_metadata:
            skip_causes[path] = "documentation or metadata"
        elif (suffix := get_data_suffix(path)) not in _DATA_SUFFIXES:
            skip_causes[path] = _CONVERSION_HINTS.get(suffix, "unknown suffix")
        else:
            try:
                file = _create_input_file(path, detect_format(FileSample(path)))
            except InputError as error:
                errors[path] = error
                continue
            if path in file.related_files:
                files.append(file)
                assigned_paths |= file.related_files
            else:
                skip_causes[path] = "superseded by a related file"
    return files, errors, skip_causes


def _select_annotated_files(files: list[InputFile]) -> list[InputFile]:
    """Plain text beside annotated files is their source or their documentation, unless their format includes it."""
    if any(file.format.includes_unannotated for file in files):
        return files
    return [file for file in files if not file.format.is_unannotated] or files


def _select_requested_format(
    files: list[InputFile], errors: dict[Path, InputError], requested: Format
) -> list[InputFile]:
    """Return the files in the `requested` format or, if detection finds none, those that have one of its suffixes."""
    matches = [
        file.path
        for file in files
        if file.format is requested
        or (file.format.name in requested.variant_of and requested.detect(FileSample(file.path)))
    ]
    if not matches:
        paths = sorted({*errors, *(path for file in files for path in file.related_files)})
        matches = [path for path in paths if get_data_suffix(path) in requested.suffixes] or paths
    units = (_create_input_file(path, requested) for path in matches)
    return list({file.related_files or file.path: file for file in units}.values())


def _apply_format_selection(files: list[InputFile], options: ReadOptions) -> set[Path]:
    selected_paths: set[Path] = set()
    for format in {file.format.name: file.format for file in files}.values():
        selected_paths.update(format.select_files([file.path for file in files if file.format is format], options))
    return selected_paths


def _collect_paths(files: list[InputFile]) -> set[Path]:
    directories = {(file.format.name, file.path.parent) for file in files}
    return {
        *(path for file in files for path in (file.path, *file.related_files)),
        *(path for name, directory in directories for path in INPUT_FORMATS[name].find_configuration_files(directory)),
    }


def _walk_directory(root: Path, report: InputReport) -> Iterator[Path]:
    """Yield the visible regular files in sorted order, following symlinks but entering each directory once."""
    visited = {resolve_path(root), *resolve_path(root).parents}
    stack = _list_entries(root)
    while stack:
        path = Path(entry := stack.pop())
        if entry.name.startswith(STATE_FILE_PREFIX):
            continue
        is_directory = is_file = False
        with suppress(OSError):  # A symlink loop.
            is_directory, is_file = entry.is_dir(), entry.is_file()
        if entry.name.startswith(_HIDDEN_PREFIXES):
            report.add_skipped("directory" if is_directory else "file", "hidden", path)
        elif is_file:
            yield path
        elif not is_directory:
            report.add_skipped("file", "broken symlink or special file", path)
        elif resolve_path(path) in visited:
            report.add_skipped("directory", "symlink loop or duplicate", path)
        else:
            visited.add(resolve_path(path))
            stack += _list_entries(path)


def _list_entries(directory: Path) -> list[os.DirEntry[str]]:
    return sorted(os.scandir(directory), key=attrgetter("name"), reverse=True)
