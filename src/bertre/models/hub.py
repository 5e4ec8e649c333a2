"""Replacement of the model in a Hub repository, under the ownership rules of an output directory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from huggingface_hub import CommitInfo, CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.hf_api import RepoSibling

from bertre.models.checkpoints import CARD_FILE, MODEL_OUTPUT, infer_owned_entries, select_reserved_entries
from bertre.utils.errors import BertreError
from bertre.utils.files import hash_file
from bertre.utils.manifest import MANIFEST_FILE, OutputRecord, read_manifest, validate_ownership
from bertre.utils.pretrained import wrap_library_errors

_HUB_MANIFEST_FILE = f"{MANIFEST_FILE}.json"


@dataclass
class HubRepository:
    """One revision of a repository, as `open_repository` found it.

    Args:
        staging_directory: An empty directory, whose files `commit_staged_files` uploads.
        card_file: A local copy of the repository's README.md, if it has one.
    """

    api: HfApi
    repo_id: str
    revision: str | None
    parent_commit: str | None
    entries: set[str]
    owned_entries: set[str]
    staging_directory: Path
    card_file: Path | None

    def commit_staged_files(self, message: str, description: str | None, *, create_pr: bool) -> CommitInfo:
        """Upload the staged files and delete the previous model's other files, in one commit."""
        paths = sorted(filter(Path.is_file, self.staging_directory.rglob("*")))
        files = {path.relative_to(self.staging_directory).as_posix(): path for path in paths}
        validate_ownership(self.repo_id, self.entries & files.keys(), self.owned_entries)
        checksums = {entry: hash_file(path) for entry, path in files.items() if entry != CARD_FILE}
        manifest = msgspec.json.encode({MODEL_OUTPUT.name: OutputRecord(list(files), checksums=checksums)})
        operations: list[CommitOperationAdd | CommitOperationDelete] = [
            *(CommitOperationDelete(entry) for entry in sorted(self.entries & self.owned_entries - files.keys())),
            *(CommitOperationAdd(entry, path) for entry, path in files.items()),
            CommitOperationAdd(_HUB_MANIFEST_FILE, manifest),
        ]
        return self.api.create_commit(
            self.repo_id,
            operations,
            commit_message=message,
            commit_description=description,
            revision=self.revision,
            create_pr=create_pr,
            parent_commit=self.parent_commit,  # Fails if another commit came first, whose files would be unchecked.
        )


@contextmanager
def open_repository(
    repo_id: str, *, token: bool | str | None = None, private: bool | None = None, revision: str | None = None
) -> Iterator[HubRepository]:
    """Create the repository and the branch if necessary, and raise an error if a push to them would be refused."""
    api = HfApi(token=token)
    with wrap_library_errors(f"cannot push to {repo_id} on the Hub"), TemporaryDirectory() as directory:
        repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
        if revision is not None and revision != "main" and not revision.startswith("refs/pr/"):
            api.create_branch(repo_id, branch=revision, exist_ok=True)
        info = api.model_info(repo_id, revision=revision, files_metadata=True)
        if private and info.private is False:
            raise BertreError(
                f"a private repository was requested, but {repo_id} exists and is public; "
                "make it private in its settings on the Hub, or choose another name"
            )

        def download_file(entry: str) -> Path:
            return Path(api.hf_hub_download(repo_id, entry, revision=info.sha, cache_dir=Path(directory, "cache")))

        files = {sibling.rfilename: sibling for sibling in info.siblings or ()}
        entries, owned_entries = set(files), _find_owned_entries(files, download_file)
        owned_entries.add(CARD_FILE)  # The Hub creates one with the repository's licence. Its content is merged.
        validate_ownership(repo_id, select_reserved_entries(entries), owned_entries)
        (staging_directory := Path(directory, "staging")).mkdir()
        card_file = download_file(CARD_FILE) if CARD_FILE in entries else None
        yield HubRepository(api, repo_id, revision, info.sha, entries, owned_entries, staging_directory, card_file)


def _find_owned_entries(files: dict[str, RepoSibling], download_file: Callable[[str], Path]) -> set[str]:
    """Return the files that bertre pushed and that no later commit has changed."""
    if _HUB_MANIFEST_FILE not in files:
        return set(infer_owned_entries(files, download_file))
    record = read_manifest(download_file(_HUB_MANIFEST_FILE)).get(MODEL_OUTPUT.name, OutputRecord())
    if not record.checksums:  # An earlier release pushed the model. Only its config shows that it is still there.
        return set(record.entries) if infer_owned_entries(files, download_file) else set()

    def get_checksum(file: RepoSibling) -> str:
        return file.lfs.sha256 if file.lfs else hash_file(download_file(file.rfilename))

    return {
        entry
        for entry, checksum in record.checksums.items()
        if entry in files and get_checksum(files[entry]).startswith(checksum)
    }
