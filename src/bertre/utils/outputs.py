"""Validation and locking of output paths, and atomic single-file outputs."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import permutations
from pathlib import Path
from typing import TextIO

from bertre.utils.errors import BertreError
from bertre.utils.files import STATE_FILE_PREFIX, PathLike, atomic_output_path, is_stream, resolve_path
from bertre.utils.fingerprint import hash_json


def validate_output_path(path: Path, *, overwrite: bool = False, parameter: str = "overwrite") -> None:
    """Raise an error if `path` is a file or a non-empty directory, unless `overwrite` is set."""
    if overwrite:
        return
    if path.is_file() or (path.is_dir() and any(not p.name.startswith(STATE_FILE_PREFIX) for p in path.iterdir())):
        raise BertreError(f"{path} exists; choose another name or set `{parameter}=True`")


def validate_disjoint_paths(inputs: Iterable[PathLike], **outputs: PathLike | None) -> None:
    """Raise an error if an output is an input, is inside an input directory, or is another output.

    Args:
        inputs: The files and directories that are read.
        **outputs: Each output path, by parameter name.
    """
    paths = {name: resolve_path(path) for name, path in outputs.items() if path and not is_stream(Path(path))}
    for input_path in _add_symlinks(inputs if paths else ()):
        resolved = resolve_path(input_path)
        for name, path in paths.items():
            if path.is_relative_to(resolved) and os.path.lexists(input_path):
                raise BertreError(
                    f"`{name}` ({outputs[name]}) {'is' if path == resolved else 'is inside'} the input {input_path}, "
                    "so it would replace or be read back as input; choose a path outside the input"
                )
    for (name, path), (other_name, other_path) in permutations(paths.items(), 2):
        if path == other_path:
            raise BertreError(f"`{name}` and `{other_name}` are both {outputs[name]}; give each its own path")


def validate_exclusive_output(output: PathLike | None, other_paths: Iterable[PathLike | None]) -> None:
    """Raise an error if the directory `output`, whose content is replaced, contains one of `other_paths`."""
    for path in _add_symlinks(filter(None, other_paths if output else ())):
        if output and str(path) != "-" and resolve_path(output) in resolve_path(path).parents:
            raise BertreError(f"{path} is inside the output {output}; choose an output directory of its own")


def _add_symlinks(paths: Iterable[PathLike]) -> Iterator[PathLike]:
    """Yield each of `paths`, and the symlinks below it that reading follows: none that is hidden or forms a loop."""
    for root in paths:
        yield root
        visited, stack = {resolve_path(root), *resolve_path(root).parents}, [root] * os.path.isdir(root)
        while stack:
            with os.scandir(stack.pop()) as iterator:
                entries = [item for item in iterator if item.is_symlink() or item.is_dir()]
            for entry in entries:
                if entry.name.startswith(".") or (target := resolve_path(entry)) in visited:
                    continue
                visited.add(target)
                if entry.is_symlink():
                    yield entry.path
                if os.path.isdir(target):
                    stack.append(entry.path)


@contextmanager
def lock_output(lock_file: Path, output_path: Path) -> Iterator[None]:
    """Hold an exclusive lock, re-entrant within a thread, or raise an error at once. `lock_file` is removed after."""
    from filelock import FileLock, Timeout

    lock = FileLock(resolve_path(lock_file), is_singleton=True)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise BertreError(f"another run is writing {output_path}; wait for it, or choose another name") from None
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):
                lock_file.unlink()
        lock.release()


@contextmanager
def write_output_path(path: Path) -> Iterator[Path]:
    """Lock `path`, and yield a temporary path that replaces it on success. A repeat cleans up after a killed run."""
    if is_stream(path):
        yield path
        return
    target = resolve_path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    prefix = STATE_FILE_PREFIX + hash_json([target.name])[:12]
    with lock_output(target.with_name(f"{prefix}.lock"), path), atomic_output_path(target, prefix) as temporary_path:
        yield temporary_path


@contextmanager
def open_atomic_text(path: Path) -> Iterator[TextIO]:
    """Open a UTF-8 text stream whose content replaces `path` on success."""
    if path.is_dir():
        raise BertreError(f"{path} is a directory; the output must be a file")
    with (
        write_output_path(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream,
    ):
        yield stream
