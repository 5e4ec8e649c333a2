"""The layout of a project export: a directory for each document, with a file for each annotator."""

import hashlib
import os
import re
from collections import Counter, defaultdict
from pathlib import Path

from bertre.formats.files import read_lines, strip_gzip_suffix
from bertre.formats.options import ReadOptions
from bertre.utils.errors import BertreError, format_names

# A browser or file manager adds the number, and VLSP's files have it.
_CURATED_NAME = re.compile(r"CURATION_USER( ?\(\d+\))?\.")
_INITIAL_STEM = "INITIAL_CAS"


def get_document_id(path: Path) -> str:
    """Return the name of the directory if the file is named after an annotator, and otherwise the file's stem."""
    if not (_is_in_export(path) or _is_curated(path)):
        return _get_stem(path)
    directory = Path(os.path.abspath(path)).parent
    if (match := _CURATED_NAME.match(path.name)) and match[1]:
        with os.scandir(directory) as entries:
            if any(_CURATED_NAME.match(entry.name) and entry.name != path.name for entry in entries):
                return f"{directory.name}/{_get_stem(path)}"
    return directory.name


def select_copies(paths: list[Path], options: ReadOptions) -> list[Path]:
    """Return one copy of each document: the curated one, or else the only annotator's or `options.annotator`'s."""
    curated_directories = {path.parent for path in paths if _is_curated(path)}
    file_counts = Counter(path.parent for path in paths)
    copies: dict[object, list[Path]] = defaultdict(list)
    for path in paths:
        if _is_in_export(path):
            copies[path.parent.parent.parent, path.parent.name].append(path)
        elif path.parent in curated_directories and file_counts[path.parent] > 1:
            # Outside an export, such a directory may also hold different documents.
            copies[path.parent, _hash_text(path)].append(path)
        elif path.parent.name == "source" and (path.parent.parent / "annotation").is_dir():
            options.report.add_skipped("file", "source of an annotated document", path)
        else:
            copies[path].append(path)
    selected: list[Path] = []
    for files in copies.values():
        choice = _select_copy(files, options.annotator)
        selected += filter(None, [choice])
        cause = "another copy of the document is read" if choice else "not curated, and no copy by the annotator"
        for path in files:
            if path != choice:
                options.report.add_skipped("file", cause, path)
    return selected


def _select_copy(files: list[Path], annotator: str | None) -> Path | None:
    if curated := list(filter(_is_curated, files)):
        return min(curated, key=lambda path: len(path.name))
    if not _is_in_export(files[0]):
        return files[0]
    copies = {_get_stem(path): path for path in files}
    if annotator:
        return copies.get(annotator)
    copies.pop(_INITIAL_STEM, None)
    if len(copies) > 1:
        raise BertreError(
            f"{files[0].parent}: not curated, and annotated by {format_names(copies)}; choose one with `annotator`"
        )
    return next(iter(copies.values()), None)


def _get_stem(path: Path) -> str:
    return strip_gzip_suffix(path).stem


def _is_curated(path: Path) -> bool:
    return bool(_CURATED_NAME.match(path.name)) or path.parent.parent.name == "curation"


def _is_in_export(path: Path) -> bool:
    stage = path.parent.parent.name
    return stage == "curation" or (stage == "annotation" and bool(path.parent.suffix))


def _hash_text(path: Path) -> bytes:
    digest = hashlib.sha256()
    for _, line in read_lines(path):
        if line.startswith("#Text="):
            digest.update(line.encode(errors="surrogateescape"))
    return digest.digest()
