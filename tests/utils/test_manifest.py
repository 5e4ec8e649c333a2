"""File ownership, atomic replacement, locking and resume state."""

import json
import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from bertre import BertreError
from bertre.utils.fingerprint import compute_fingerprint
from bertre.utils.manifest import MANIFEST_FILE, OutputDirectory, OutputKind
from bertre.utils.outputs import (
    open_atomic_text,
    validate_disjoint_paths,
    validate_exclusive_output,
    validate_output_path,
)

MODEL = OutputKind("model", ("config", "*.weights"), commit_file="config")
RUN = OutputKind("run", ("checkpoint-*",), nested_kinds=(MODEL,))
OLD = {"config": "old", "a.weights": "old", "member/b": "old"}
NEW = {"config": "new", "a.weights": "new", "c.weights": "new"}


class SimulatedKill(BaseException):
    pass


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def read_files(directory):
    files = (path for path in directory.rglob("*") if path.is_file() and path.name != MANIFEST_FILE)
    return {path.relative_to(directory).as_posix(): path.read_text() for path in files}


def publish_files(directory, files, kind=MODEL):
    with OutputDirectory(directory, kind).publish() as staging_directory:
        write_files(staging_directory, files)


def test_replacement_removes_stale_files_and_keeps_user_files(tmp_path):
    publish_files(tmp_path / "out", OLD)
    write_files(tmp_path / "out", {"notes.md": "user"})
    publish_files(tmp_path / "out", NEW)
    assert read_files(tmp_path / "out") == NEW | {"notes.md": "user"}
    assert not (tmp_path / "out/member").exists() and os.listdir(tmp_path) == ["out"]


@pytest.mark.parametrize("name", ["config", "other.weights", "member/b"])
def test_foreign_file_is_neither_replaced_nor_mixed_in(tmp_path, name):
    write_files(tmp_path, {name: "user"})
    with pytest.raises(BertreError, match=f"contains {name}, which bertre did not write"):
        publish_files(tmp_path, OLD)
    assert read_files(tmp_path) == {name: "user"} and not (tmp_path / MANIFEST_FILE).exists()


def test_foreign_file_in_place_of_a_subdirectory_is_refused_before_any_change(tmp_path):
    write_files(tmp_path, {"member": "user"})
    with pytest.raises(BertreError, match="contains member, which bertre did not write"):
        publish_files(tmp_path, OLD)
    assert read_files(tmp_path) == {"member": "user"}


def test_outputs_of_other_kinds_are_kept(tmp_path):
    publish_files(tmp_path, {"a.ann": "corrected"}, OutputKind("collection"))
    publish_files(tmp_path, NEW)
    assert read_files(tmp_path) == NEW | {"a.ann": "corrected"}


@pytest.mark.parametrize("operation_limit", range(7))
def test_kill_at_any_point_leaves_the_old_or_the_new_output(tmp_path, monkeypatch, operation_limit):
    publish_files(tmp_path, OLD)
    operations = iter(range(operation_limit))

    def limit_calls(function):
        def call(*args, **kwargs):
            if next(operations, None) is None:
                raise SimulatedKill
            return function(*args, **kwargs)

        return call

    with monkeypatch.context() as patch, pytest.raises(SimulatedKill):
        patch.setattr(Path, "replace", limit_calls(Path.replace))
        patch.setattr("shutil.rmtree", limit_calls(shutil.rmtree))
        publish_files(tmp_path, NEW | {"d": "new", "e": "new"})
    is_committed = (tmp_path / "config").read_text() == "new"
    OutputDirectory(tmp_path, MODEL).recover()
    visible = {name: text for name, text in read_files(tmp_path).items() if not name.startswith(".")}
    assert visible == (NEW | {"d": "new", "e": "new"} if is_committed else OLD)
    publish_files(tmp_path, NEW)
    assert read_files(tmp_path) == NEW


def test_leftovers_of_a_killed_run_do_not_block_the_repeat(tmp_path):
    write_files(tmp_path, {".bertre-staging/config": "partial", ".bertre-lock": ""})
    validate_output_path(tmp_path)
    OutputDirectory(tmp_path, MODEL).validate(overwrite=False)
    publish_files(tmp_path, NEW)
    assert read_files(tmp_path) == NEW


def test_file_modes_follow_the_umask_or_the_replaced_file(tmp_path):
    with OutputDirectory(tmp_path, MODEL).publish() as staging_directory:
        write_files(staging_directory, OLD)
        (staging_directory / "a.weights").chmod(0o600)
    assert (tmp_path / "a.weights").stat().st_mode == (tmp_path / "config").stat().st_mode
    (tmp_path / "config").chmod(0o640)
    publish_files(tmp_path, NEW)
    assert stat.S_IMODE((tmp_path / "config").stat().st_mode) == 0o640


def test_file_output_keeps_its_symlink_and_mode(tmp_path):
    (target := tmp_path / "target").write_text("old")
    target.chmod(0o600)
    (link := tmp_path / "link").symlink_to(target)
    with open_atomic_text(link) as stream:
        stream.write("new")
    assert link.is_symlink() and target.read_text() == "new" and stat.S_IMODE(target.stat().st_mode) == 0o600
    assert sorted(os.listdir(tmp_path)) == ["link", "target"]


def test_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as executor:
        received = executor.submit(pipe.read_text)
        with open_atomic_text(pipe) as stream:
            stream.write("text")
    assert received.result() == "text" and pipe.is_fifo()


def test_lock_is_reentrant_and_excludes_other_writers(tmp_path):
    with OutputDirectory(tmp_path, RUN).lock(), ThreadPoolExecutor() as executor:
        publish_files(tmp_path, OLD)
        with pytest.raises(BertreError, match="another run is writing"):
            executor.submit(publish_files, tmp_path, NEW).result()
    assert read_files(tmp_path) == OLD


def test_run_resumes_only_with_the_same_fingerprint(tmp_path):
    output = OutputDirectory(tmp_path, RUN)
    first, second = (compute_fingerprint({"rate": rate, "seed": 1}) for rate in (1, 2))
    assert not output.start_run(first, overwrite=False)
    output.register_entries("checkpoint-1")
    publish_files(tmp_path / "checkpoint-1", OLD)
    write_files(tmp_path, {"notes.md": "user"})
    assert output.start_run(first, overwrite=False)
    with pytest.raises(BertreError, match=r"other settings \(rate\)"):
        output.start_run(second, overwrite=False)
    output.finish_run()
    with pytest.raises(BertreError, match="finished run"):
        output.start_run(first, overwrite=False)
    assert not output.start_run(second, overwrite=True)
    assert read_files(tmp_path) == {"notes.md": "user"}


def test_removing_a_directory_keeps_the_users_files_at_any_depth(tmp_path):
    output = OutputDirectory(tmp_path, OutputKind("comparison", ("run",), nested_kinds=(RUN,)))
    output.register_entries("run")
    run = OutputDirectory(tmp_path / "run", RUN)
    for name in ("checkpoint-1", "checkpoint-2"):
        run.register_entries(name)
        publish_files(run.path / name, OLD)
    user_files = {"run/notes.md": "user", "run/checkpoint-1/member/plot.png": "user"}
    write_files(tmp_path, user_files)
    publish_files(run.path / "checkpoint-1/copy", {"config": "copy"})
    output.remove_entries(["run"])
    assert read_files(tmp_path) == user_files | {"run/checkpoint-1/copy/config": "copy"}
    assert not (run.path / "checkpoint-2").exists() and output.read_record().entries == run.read_record().entries == []
    for directory, entry in ((output, "run"), (run, "checkpoint-1")):
        directory.start_run({}, overwrite=False)
        directory.register_entries(entry)


def test_run_refuses_a_foreign_entry_even_with_overwrite(tmp_path):
    write_files(tmp_path, {"checkpoint-1/model.pt": "user", "features/x": "user"})
    with pytest.raises(BertreError, match="checkpoint-1, which bertre did not write"):
        OutputDirectory(tmp_path, RUN).start_run({}, overwrite=True)
    with pytest.raises(BertreError, match="features, which bertre did not write"):
        OutputDirectory(tmp_path, RUN).register_entries("features")


@pytest.mark.parametrize("entry", ["../outside", "."])
def test_manifest_entry_outside_the_directory_is_refused(tmp_path, entry):
    write_files(tmp_path, {"outside": "user", f"out/{MANIFEST_FILE}": json.dumps({"model": {"entries": [entry]}})})
    with pytest.raises(BertreError, match="not a valid manifest"):
        publish_files(tmp_path / "out", NEW)
    assert (tmp_path / "outside").exists()


def test_outputs_must_be_distinct_and_outside_the_input(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "alias").symlink_to(tmp_path / "in")
    validate_disjoint_paths([tmp_path / "in"], output=tmp_path / "in.jsonl", rejects=None)
    with pytest.raises(BertreError, match="`output` .* is inside the input"):
        validate_disjoint_paths([tmp_path / "in"], output=tmp_path / "alias/out.jsonl")
    with pytest.raises(BertreError, match="`output` and `rejects` are both"):
        validate_disjoint_paths([], output=tmp_path / "in/a", rejects=tmp_path / "alias/a")


@pytest.mark.parametrize("name", ["corpus/new.jsonl", "nested/new.jsonl", "file.jsonl", "missing.jsonl"])
def test_output_must_not_be_reachable_through_a_symlink_in_the_input(tmp_path, name):
    write_files(tmp_path, {"in/part/a": "", "corpus/a": "", "nested/a": "", "file.jsonl": ""})
    links = {"in/part/corpus": "corpus", "corpus/link": "nested", "in/b": "file.jsonl", "in/c": "missing.jsonl"}
    for link, target in (links | {"in/loop": "."}).items():
        (tmp_path / link).symlink_to(tmp_path / target)
    validate_disjoint_paths([tmp_path / "in"], output=tmp_path / "other.jsonl")
    with pytest.raises(BertreError, match="`output` .* the input"):
        validate_disjoint_paths([tmp_path / "in"], output=tmp_path / name)


def test_output_directory_must_not_contain_the_target_of_a_symlink_in_the_input(tmp_path):
    write_files(tmp_path, {"in/a.ann": "", "out/b.ann": ""})
    (tmp_path / "in/b.ann").symlink_to(tmp_path / "out/b.ann")
    with pytest.raises(BertreError, match="b.ann is inside the output"):
        validate_exclusive_output(tmp_path / "out", [tmp_path / "in"])


def test_edited_file_is_protected_where_the_kind_requests_it(tmp_path):
    kind = OutputKind("collection", ("*.ann",), protects_edits=True)
    for text in ("first", "second"):
        publish_files(tmp_path / "out", {"a.ann": text, "b.ann": text}, kind)
    write_files(tmp_path / "out", {"a.ann": "corrected"})
    with pytest.raises(BertreError, match="contains a.ann, which bertre did not write or you have edited"):
        publish_files(tmp_path / "out", {"b.ann": "third"}, kind)
    assert read_files(tmp_path / "out") == {"a.ann": "corrected", "b.ann": "second"}
