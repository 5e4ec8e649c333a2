"""The rejects file, which lists the invalid documents that were skipped."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from bertre.data.report import format_count
from bertre.formats.files import open_output, read_lines
from bertre.formats.options import ReadOptions
from bertre.utils.errors import BertreError, InputError
from bertre.utils.files import PathLike
from bertre.utils.options import option

logger = logging.getLogger(__name__)


@dataclass(kw_only=True)
class RejectOptions:
    """The option of a command that can skip invalid documents."""

    rejects: PathLike | None = option(
        None, "skip invalid documents and list them in this JSON Lines file", metavar="FILE", group="reading"
    )


@contextmanager
def record_rejected_documents(
    options: ReadOptions, path: PathLike | None, *, writes: bool = True
) -> Iterator[ReadOptions]:
    """Yield options under which each invalid document is skipped and becomes a line of `path`.

    Without `path`, `options` are unchanged. With `writes=False`, documents are skipped but another process writes.
    """
    if path is None or not writes:
        yield options if path is None else replace(options, on_error=lambda error: None)
        return
    path, error_count = Path(path), 0
    if path.is_file() and not all(_is_reject_entry(line) for _, line in read_lines(path)):
        raise BertreError(f"{path} exists and is not a list of rejects; choose another name for `rejects`")
    with open_output(path) as stream:

        def write_entry(error: InputError) -> None:
            nonlocal error_count
            error_count += 1
            stream.write(json.dumps({"location": error.location, "error": error.cause}) + "\n")

        yield replace(options, on_error=write_entry)
    if error_count:
        logger.warning(f"{path} lists {format_count(error_count, 'error')} in the input.")


def _is_reject_entry(line: str) -> bool:
    try:
        return line.startswith('{"location":') and json.loads(line).keys() == {"location", "error"}
    except (ValueError, RecursionError):
        return False
