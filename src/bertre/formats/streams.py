"""Standard input and pipes, which can be read only once."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from bertre.utils.files import PathLike, is_stream

STANDARD_INPUT = "-"


@dataclass(frozen=True)
class SpooledInput(os.PathLike[str]):
    """A temporary copy of a stream. Messages show `name`, and file operations use `path`."""

    name: str
    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return self.name

    def restore_name(self, message: str) -> str:
        return message.replace(str(self.path), self.name)


@contextmanager
def spool_streams(paths: Iterable[PathLike]) -> Iterator[list[PathLike]]:
    """Yield `paths`, with "-" and each pipe replaced by a temporary file that can be read repeatedly."""
    with ExitStack() as stack:
        yield [
            _spool_stream(path, Path(stack.enter_context(TemporaryDirectory(prefix="bertre-"))))
            if is_stream_input(path)
            else path
            for path in paths
        ]


def convert_to_paths(paths: Iterable[PathLike]) -> list[PathLike]:
    """Return `paths` without strings, which `read_documents` reads as sentences if they contain entity markers."""
    return [Path(path) if isinstance(path, str) else path for path in paths]


def is_stream_input(path: PathLike) -> bool:
    """Return True for "-" and for a pipe."""
    # Unlike `Path.exists`, `os.path.exists` accepts a name that is too long.
    return os.fspath(path) == STANDARD_INPUT or (os.path.exists(path) and is_stream(Path(path)))


def _spool_stream(path: PathLike, directory: Path) -> SpooledInput:
    is_standard_input = os.fspath(path) == STANDARD_INPUT
    name = "stdin" if is_standard_input else str(path)
    copy = directory / Path(name).name
    with nullcontext(sys.stdin.buffer) if is_standard_input else open(path, "rb") as source, copy.open("wb") as target:
        shutil.copyfileobj(source, target)
    return SpooledInput(name, copy)
