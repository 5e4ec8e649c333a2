"""ZIP archives, which are read as the directory that they contain."""

import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import BadZipFile, ZipFile

from bertre.formats.streams import SpooledInput
from bertre.utils.errors import BertreError, InputError
from bertre.utils.files import PathLike

ARCHIVE_ERRORS = (BadZipFile, EOFError, zlib.error, NotImplementedError, RuntimeError)
_MAX_EXTRACTED_SIZE = 2_000_000_000
_MAX_MEMBER_COUNT = 200_000


@contextmanager
def extract_archives(paths: Iterable[PathLike]) -> Iterator[list[PathLike]]:
    """Yield `paths`, with each .zip file replaced by a temporary directory of its content."""
    with ExitStack() as stack:
        yield [
            _extract_archive(path, Path(stack.enter_context(TemporaryDirectory(prefix="bertre-"))))
            if os.fspath(path).lower().endswith(".zip") and os.path.isfile(path)
            else path
            for path in paths
        ]


def get_extracted_size(archive: ZipFile) -> int:
    """Return the declared size of the members, beyond which `zipfile` does not decompress them."""
    return sum(member.file_size for member in archive.infolist())


def _extract_archive(path: PathLike, temporary_directory: Path) -> SpooledInput:
    root = temporary_directory / Path(path).name
    root.mkdir()
    try:
        with ZipFile(path) as archive:
            if get_extracted_size(archive) > _MAX_EXTRACTED_SIZE or len(archive.infolist()) > _MAX_MEMBER_COUNT:
                raise BertreError(f"over the limit of {_MAX_EXTRACTED_SIZE:,} bytes or {_MAX_MEMBER_COUNT:,} files")
            archive.extractall(root)
    except (*ARCHIVE_ERRORS, BertreError, OSError) as error:
        raise InputError(str(path), f"cannot extract the archive ({error!s:.100}); unzip it first") from None
    return SpooledInput(str(path), root)
