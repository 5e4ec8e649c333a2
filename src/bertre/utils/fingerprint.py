"""Fingerprints of settings and input files, which decide whether an interrupted run may resume."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from bertre.utils.files import resolve_path

Fingerprint = dict[str, str]
"""A hash for each named setting, so that a change can be reported by name without storing local paths."""


def compute_fingerprint(settings: Mapping[str, object]) -> Fingerprint:
    """Hash each JSON-serializable value of `settings`."""
    return {name: hash_json([value]) for name, value in settings.items()}


def find_changed_settings(previous: Fingerprint, current: Fingerprint) -> list[str]:
    return sorted(name for name in previous.keys() | current.keys() if previous.get(name) != current.get(name))


def hash_json(values: Iterable[object]) -> str:
    """Hash a stream of JSON-serializable values in constant memory."""
    digest = hashlib.sha256()
    for value in values:
        digest.update(json.dumps(value, default=str).encode() + b"\n")
    return digest.hexdigest()[:32]


def hash_file_metadata(paths: Iterable[Path]) -> str:
    """Hash the resolved path, size and modification time of each file."""
    return hash_json((resolve_path(path), (stat := path.stat()).st_size, stat.st_mtime_ns) for path in sorted(paths))
