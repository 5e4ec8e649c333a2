"""Atomic file writes, and JSON files."""

import hashlib
import json
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from uuid import uuid4

from bertre.utils.errors import BertreError

PathLike = str | os.PathLike[str]

STATE_FILE_PREFIX = ".bertre-"
"""The prefix of every manifest, lock and temporary file."""


def resolve_path(path: PathLike) -> Path:
    """Follow symlinks. Unlike `Path.resolve`, a loop is left for the next file operation to report as `OSError`."""
    return Path(os.path.realpath(path))


def is_stream(path: Path) -> bool:
    """Return True for a device or a pipe, which can be written to but not replaced."""
    return path.exists() and not path.is_file() and not path.is_dir()


def select_entries(entries: Iterable[str], patterns: Collection[str]) -> list[str]:
    """Return those of `entries`, which are relative POSIX paths, that match one of the glob `patterns`."""
    return [entry for entry in entries if any(fnmatchcase(entry, pattern) for pattern in patterns)]


def hash_file(path: Path) -> str:
    """Return a prefix of the file's SHA-256."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]


def remove_path(path: Path) -> None:
    """Remove a file, symlink or directory tree, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def atomic_output_path(path: Path, temporary_name: str | None = None) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` on success. A symlink at `path` and its file mode are kept."""
    if is_stream(path):
        yield path
        return
    path = resolve_path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(temporary_name or f"{STATE_FILE_PREFIX}{uuid4().hex[:12]}")
    remove_path(temporary_path)
    try:
        yield temporary_path
        if path.exists():
            shutil.copymode(path, temporary_path)
        temporary_path.replace(path)
    finally:
        remove_path(temporary_path)


def write_json(path: Path, value: Any) -> None:
    """Write `value` to `path` atomically."""
    with atomic_output_path(path) as temporary_path:
        text = json.dumps(value, indent=2, ensure_ascii=False, default=str) + "\n"
        temporary_path.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def read_json(path: PathLike) -> Any:
    try:
        return json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise BertreError(f"{path}: not valid JSON ({error})") from None
