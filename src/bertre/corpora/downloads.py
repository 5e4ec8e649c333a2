"""Downloads of named corpora into the Hugging Face cache."""

import hashlib
import logging
import shutil
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from bertre.corpora.registry import Corpus
from bertre.utils.errors import BertreError
from bertre.utils.files import atomic_output_path

logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 60


def download_corpus(name: str, corpus: Corpus) -> Path:
    """Return the cache directory of `corpus`, after downloading each file that is missing or damaged."""
    from huggingface_hub import cached_assets_path

    if not corpus.url:
        raise BertreError(f"{name} cannot be downloaded; set `data_dir` to {corpus.source_description}")
    directory, remedy = cached_assets_path("bertre", "corpora", name), f"download {name} manually and set `data_dir`"
    for file, checksum in corpus.checksums.items():
        if (directory / file).is_file() and _compute_checksum(directory / file) == checksum:
            continue
        url = f"{corpus.url}/{file}"
        logger.info(f"Downloading {url}")
        with atomic_output_path(directory / file) as temporary_path:
            try:
                with urlopen(url, timeout=_TIMEOUT_SECONDS) as response, temporary_path.open("wb") as stream:
                    shutil.copyfileobj(response, stream)
            except (OSError, HTTPException) as error:
                raise BertreError(f"cannot download {url} ({error}); {remedy}") from None
            if _compute_checksum(temporary_path) != checksum:
                raise BertreError(f"{url} does not match its checksum; {remedy}")
    return directory


def _compute_checksum(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
