"""Access to the files of a saved model, in a directory or on the Hub."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from bertre.utils.errors import BertreError
from bertre.utils.files import PathLike

# 2 added `average_layers`. 3 added `normalize_vietnamese`, and removed an export's safetensors file.
FORMAT_VERSION = 3
MODEL_TYPE_PREFIX = "bertre-"
CONFIG_FILE, PROCESSOR_FILE = "config.json", "relation_processor.json"

_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")


def select_hub_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options of `from_pretrained` that locate the files."""
    return {name: options[name] for name in _HUB_OPTIONS if options.get(name) is not None}


def find_file(name_or_path: PathLike, filename: str, **options: Any) -> Path | None:
    """Return the local path of a file in a directory or a Hub repository, or None if there is no such file."""
    from transformers.utils import cached_file

    _validate_location(name_or_path)
    found = cached_file(name_or_path, filename, _raise_exceptions_for_missing_entries=False, **options)
    return Path(found) if found else None


def _validate_location(name_or_path: PathLike) -> None:
    from huggingface_hub.utils import HFValidationError, validate_repo_id

    if os.path.isdir(name_or_path):
        return
    if not os.path.exists(name_or_path):
        with suppress(HFValidationError):
            validate_repo_id(os.fspath(name_or_path))
            return
    raise BertreError(f"expected a model directory or a Hub id, but {name_or_path} is not a directory")


@contextmanager
def wrap_library_errors(failure: str) -> Iterator[None]:
    """Convert a library's error about a damaged file or the network to a `BertreError` that starts with `failure`."""
    from huggingface_hub.utils import httpx
    from safetensors import SafetensorError

    try:
        yield
    except (BertreError, OSError):
        raise
    except (ValueError, SafetensorError, httpx.HTTPError) as error:
        raise BertreError(f"{failure}: {' '.join(str(error).split())[:400]}") from error


@contextmanager
def wrap_write_errors() -> Iterator[None]:
    """Raise `OSError` for an I/O error, such as a full disk, that safetensors or tokenizers reports as another type."""
    try:
        yield
    except Exception as error:
        if match := re.search(r"os error (\d+)|Os \{ code: (\d+)", str(error)):
            code = int(match[1] or match[2])
            raise OSError(code, os.strerror(code)) from error
        raise


def check_format_version(version: int) -> None:
    """Raise an error if a checkpoint is newer than this release."""
    if version > FORMAT_VERSION:
        raise BertreError(
            f"the checkpoint has format {version}, and this bertre reads up to {FORMAT_VERSION}; upgrade bertre"
        )
