"""The output manifest: file ownership, locking, atomic replacement and resume state of an output directory.

bertre removes or replaces only the entries that the manifest lists. Any other conflicting entry is an error.
"""

from __future__ import annotations

import filecmp
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePath, PurePosixPath
from typing import Any

import msgspec

from bertre.utils.errors import BertreError, format_names
from bertre.utils.files import (
    STATE_FILE_PREFIX,
    PathLike,
    hash_file,
    remove_path,
    resolve_path,
    select_entries,
    write_json,
)
from bertre.utils.fingerprint import Fingerprint, find_changed_settings
from bertre.utils.outputs import lock_output, write_output_path

MANIFEST_FILE = f"{STATE_FILE_PREFIX}manifest"
_LOCK_FILE = f"{STATE_FILE_PREFIX}lock"
_STAGING_DIRECTORY = f"{STATE_FILE_PREFIX}staging"


@dataclass(frozen=True)
class OutputKind:
    """A kind of directory output. One directory can hold several, such as a model and its training run.

    Args:
        name: The key in the manifest, and the noun in error messages.
        reserved_patterns: Glob patterns of the entries that a reader would treat as part of this output.
        commit_file: The file that a reader opens first. Moving it commits a replacement.
        find_unlisted_entries: Returns the entries of an output that was written before manifests existed.
        is_present: Whether a directory still holds such an output. If not, the names in the manifest are void.
        protects_edits: Whether a published file becomes the user's when its content changes.
        protected_patterns: Glob patterns of the files to which `protects_edits` applies.
        nested_kinds: The outputs inside a registered directory. Removing it deletes only their entries.
    """

    name: str
    reserved_patterns: tuple[str, ...] = ()
    commit_file: str | None = None
    find_unlisted_entries: Callable[[Path], Iterable[str]] = lambda directory: ()
    is_present: Callable[[Path], bool] = lambda directory: True
    protects_edits: bool = False
    protected_patterns: tuple[str, ...] = ("*",)
    nested_kinds: tuple[OutputKind, ...] = ()


class OutputRecord(msgspec.Struct, omit_defaults=True):
    """The state of one output. Entries are relative POSIX paths of files or directories."""

    entries: list[str] = []
    staged_entries: list[str] = []
    """The files of a replacement in progress, in the order in which they are moved."""
    checksums: dict[str, str] = {}
    """The content of each published file, if the kind protects edits."""
    staged_checksums: dict[str, str] = {}
    released_entries: list[str] = []
    """Directories that were removed except for the user's files. A later run may write to them again."""
    fingerprint: Fingerprint | None = None
    """Set while a run can be resumed."""
    progress: dict[str, Any] = {}

    def __post_init__(self) -> None:
        for entry in (*self.entries, *self.staged_entries):
            path = PurePath(entry)
            if path.anchor or not path.parts or ".." in path.parts:
                raise ValueError(f"entry {entry!r} is outside the directory")


Manifest = dict[str, OutputRecord]


def read_manifest(file: Path) -> Manifest:
    """Return the records in a manifest file, or none if it does not exist."""
    try:
        return msgspec.json.decode(file.read_bytes(), type=Manifest) if file.exists() else {}
    except msgspec.DecodeError as error:
        raise BertreError(f"{file} is not a valid manifest ({error}); choose another output directory") from None


def validate_ownership(location: object, entries: Iterable[str], owned_entries: Collection[str]) -> None:
    """Raise an error unless each of `entries` is, or is inside, one of `owned_entries`."""
    owned = set(owned_entries)
    foreign = [
        entry for entry in entries if entry not in owned and owned.isdisjoint(map(str, PurePosixPath(entry).parents))
    ]
    if foreign:
        raise BertreError(
            f"{location} contains {format_names(set(foreign), 5)}, which bertre did not write or you have edited; "
            "move or delete those files, or choose another output location"
        )


class OutputDirectory:
    """One kind of output in a directory.

    Args:
        path: The directory, which need not exist.
        kind: The kind of output.
        overwrite_parameter: The parameter that error messages suggest for replacing an earlier output.
    """

    def __init__(self, path: PathLike, kind: OutputKind, overwrite_parameter: str = "overwrite_output_dir") -> None:
        self.path, self.kind, self.overwrite_parameter = Path(path), kind, overwrite_parameter
        self._staging_directory = self.path / _STAGING_DIRECTORY

    def read_record(self) -> OutputRecord:
        record = read_manifest(self.path / MANIFEST_FILE).get(self.kind.name)
        if record is None and self.path.is_dir():
            record = OutputRecord(sorted(self.kind.find_unlisted_entries(self.path)))
        if record is None or record.staged_entries:
            return record or OutputRecord()
        # The manifest is hidden, so it outlives files that the user deletes or replaces.
        entries = record.entries if self.kind.is_present(self.path) else []
        record.entries = [entry for entry in entries if not self._is_edited(entry, record.checksums.get(entry))]
        return record

    def validate(self, *, overwrite: bool) -> None:
        """Raise an error on a foreign reserved entry or, without `overwrite`, a finished output. Writes nothing."""
        self._validate_directory()
        record = self.read_record()
        owned_entries = [*record.entries, *record.staged_entries, *record.released_entries]
        validate_ownership(self.path, self._find_reserved_entries(), owned_entries)
        if not overwrite and record.fingerprint is None and self._select_existing(record.entries):
            raise BertreError(
                f"{self.path} contains a finished {self.kind.name}; "
                f"choose another directory or set `{self.overwrite_parameter}=True`"
            )

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Create the directory and exclude other writers. Re-entrant. A new directory that stays empty is removed."""
        self._validate_directory()
        is_new = not self.path.exists()
        resolve_path(self.path).mkdir(parents=True, exist_ok=True)
        try:
            with lock_output(self.path / _LOCK_FILE, self.path):
                self._recover()
                yield
        finally:
            if is_new:
                with suppress(OSError):
                    self.path.rmdir()

    @contextmanager
    def publish(self) -> Iterator[Path]:
        """Yield an empty staging directory, whose files replace the earlier output on success."""
        if not self.path.exists():
            with write_output_path(self.path) as staging_directory:
                staging_directory.mkdir()
                yield staging_directory
                entries = self._prepare_staged_files(staging_directory)
                record = OutputRecord(entries, checksums=self._compute_checksums(staging_directory, entries))
                write_json(staging_directory / MANIFEST_FILE, msgspec.to_builtins({self.kind.name: record}))
            return
        with self.lock(), ExitStack() as stack:
            self._staging_directory.mkdir()
            stack.callback(self._recover)
            yield self._staging_directory
            record = self.read_record()
            record.staged_entries = self._prepare_staged_files(self._staging_directory)
            validate_ownership(self.path, self._find_conflicts(record), record.entries)
            record.staged_checksums = self._compute_checksums(self._staging_directory, record.staged_entries)
            self._write_record(record)
            for entry in record.staged_entries[:1]:
                self._move_staged_file(entry)

    def recover(self) -> None:
        """Complete a replacement that a crash interrupted. A reader calls this before it opens the output."""
        if self._staging_directory.is_dir() and self._is_committed(self.read_record()):
            with self.lock():
                pass

    def start_run(self, fingerprint: Fingerprint, *, overwrite: bool, keep: Collection[str] = ()) -> bool:
        """Return True if an earlier run has this `fingerprint`. Otherwise remove its entries, except `keep`.

        The caller holds the lock, as for every method below.
        """
        self.validate(overwrite=overwrite)
        record = self.read_record()
        if record.fingerprint == fingerprint:
            return True
        if record.fingerprint is not None and not overwrite and self._select_existing(record.entries):
            changed = format_names(find_changed_settings(record.fingerprint, fingerprint), 5)
            raise BertreError(
                f"{self.path} contains a {self.kind.name} with other settings ({changed}); repeat its command to "
                f"resume it, choose another directory, or set `{self.overwrite_parameter}=True`"
            )
        self.remove_entries(set(record.entries) - set(keep))
        self._reset_record(fingerprint)
        return False

    def register_entries(self, *entries: str) -> None:
        """Record ownership of files or directories before they are created."""
        record = self.read_record()
        if new_entries := [entry for entry in entries if entry not in record.entries]:
            validate_ownership(self.path, self._select_existing(new_entries), record.entries + record.released_entries)
            record.entries = [*record.entries, *new_entries]
            self._write_record(record)

    def remove_entries(self, entries: Collection[str]) -> None:
        """Delete those of `entries` that the manifest lists."""
        record = self.read_record()
        removed = set(entries).intersection(record.entries)
        self._delete(removed)
        record.entries = [entry for entry in record.entries if entry not in removed]
        record.released_entries = self._select_existing(sorted({*record.released_entries, *removed}))
        self._write_record(record)

    def save_progress(self, progress: dict[str, Any]) -> None:
        """Store the JSON state from which the run resumes. `read_record` returns it."""
        self._write_record(msgspec.structs.replace(self.read_record(), progress=progress))

    def finish_run(self) -> None:
        """Mark the run as finished, so that its remaining entries are replaced only with `overwrite`."""
        self._reset_record(None)

    def _reset_record(self, fingerprint: Fingerprint | None) -> None:
        record = self.read_record()
        entries, released_entries = map(self._select_existing, (record.entries, record.released_entries))
        self._write_record(OutputRecord(entries, released_entries=released_entries, fingerprint=fingerprint))

    def _validate_directory(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise BertreError(f"{self.path} is a file; the output must be a directory")

    def _write_record(self, record: OutputRecord) -> None:
        file = self.path / MANIFEST_FILE
        manifest = read_manifest(file) | {self.kind.name: record}
        if manifest := {name: item for name, item in manifest.items() if item != OutputRecord()}:
            write_json(file, msgspec.to_builtins(manifest))
        else:
            file.unlink(missing_ok=True)

    def _select_existing(self, entries: Iterable[str]) -> list[str]:
        return [entry for entry in entries if (self.path / entry).exists() or (self.path / entry).is_symlink()]

    def _find_reserved_entries(self) -> list[str]:
        paths = (path.relative_to(self.path) for item in self.kind.reserved_patterns for path in self.path.glob(item))
        return [path.as_posix() for path in paths if not path.parts[0].startswith(STATE_FILE_PREFIX)]

    def _compute_checksums(self, directory: Path, entries: list[str]) -> dict[str, str]:
        patterns = self.kind.protected_patterns if self.kind.protects_edits else ()
        return {entry: hash_file(directory / entry) for entry in select_entries(entries, patterns)}

    def _is_edited(self, entry: str, checksum: str | None) -> bool:
        """bertre creates no symlink, so one in place of a file is the user's whatever its content."""
        path = self.path / entry
        if path.is_symlink():
            return not path.is_dir()
        return checksum is not None and path.is_file() and hash_file(path) != checksum

    def _find_conflicts(self, record: OutputRecord) -> list[str]:
        """Return the entries that a replacement would overwrite or be mixed with. Identical files do not conflict."""
        owned, staged = set(record.entries), set(record.staged_entries)
        parents = {str(parent) for entry in staged for parent in PurePosixPath(entry).parents[:-1]}
        blocked_parents = [name for name in parents if (self.path / name).is_symlink() or (self.path / name).is_file()]
        return [
            entry
            for entry in {*self._select_existing(staged), *self._find_reserved_entries()} - owned | {*blocked_parents}
            if entry not in staged
            or (self.path / entry).is_symlink()
            or not (self.path / entry).is_file()
            or not filecmp.cmp(self.path / entry, self._staging_directory / entry, shallow=False)
        ]

    def _prepare_staged_files(self, staging_directory: Path) -> list[str]:
        """Return the staged files, commit file first, with the mode of the file that each replaces or the umask's."""
        files = sorted(filter(Path.is_file, staging_directory.rglob("*")))
        entries = [file.relative_to(staging_directory).as_posix() for file in files]
        for file, entry in zip(files, entries, strict=True):
            if (self.path / entry).is_file():
                shutil.copymode(self.path / entry, file)
            else:
                file.chmod(staging_directory.stat().st_mode & 0o666)
        return sorted(entries, key=lambda entry: entry != self.kind.commit_file)

    def _move_staged_file(self, entry: str) -> None:
        if (source := self._staging_directory / entry).exists():
            (self.path / entry).parent.mkdir(parents=True, exist_ok=True)
            source.replace(self.path / entry)

    def _delete(self, entries: Iterable[str]) -> None:
        root = resolve_path(self.path)
        # Without the commit file, the other entries would no longer be recognized after an interrupt.
        for entry in sorted(entries, key=lambda entry: entry == self.kind.commit_file):
            if not resolve_path((self.path / entry).parent).is_relative_to(root):
                continue  # A parent directory has been replaced by a symlink, whose target is not bertre's.
            if not (path := self.path / entry).is_dir() or path.name.startswith("."):
                remove_path(path)
            elif not path.is_symlink():
                _remove_outputs(path, self.kind.nested_kinds)
            for parent in PurePosixPath(entry).parents[:-1]:
                with suppress(OSError):
                    (self.path / parent).rmdir()

    def _is_committed(self, record: OutputRecord) -> bool:
        if not record.staged_entries or not self._staging_directory.is_dir():
            return False
        return not (self._staging_directory / record.staged_entries[0]).exists()

    def _recover(self) -> None:
        """Roll each committed replacement forward and discard any other, whichever kind left it."""
        for name, record in read_manifest(self.path / MANIFEST_FILE).items():
            if not record.staged_entries:
                continue
            if self._is_committed(record):
                for entry in record.staged_entries:
                    self._move_staged_file(entry)
                self._delete(set(record.entries) - set(record.staged_entries))
                record.entries, record.checksums = sorted(record.staged_entries), record.staged_checksums
            record.staged_entries, record.staged_checksums = [], {}
            OutputDirectory(self.path, OutputKind(name))._write_record(record)
        remove_path(self._staging_directory)


def _remove_outputs(directory: Path, kinds: Iterable[OutputKind]) -> None:
    """Remove the outputs of `kinds`, and then `directory` unless it contains other files."""
    for kind in kinds:
        output = OutputDirectory(directory, kind)
        output._recover()
        output.remove_entries(output.read_record().entries)
        output._reset_record(None)
    for path in directory.glob(f"{STATE_FILE_PREFIX}*"):
        if path.name != MANIFEST_FILE:
            remove_path(path)
    with suppress(OSError):
        directory.rmdir()
