"""`bertre predict`: outputs, resuming, and the files that it must not touch."""

import errno
import io
import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from safetensors.torch import load_file, save_file
from support import (
    build_document,
    build_extraction_documents,
    get_triples,
    read_jsonl,
    run_cli,
    run_cli_expecting_error,
    write_jsonl,
)

from bertre import BertreError, Predictor, predict_corpus, read_documents
from bertre.inference import chunking, spool

SENTENCE = "{aspirin|CHEMICAL} inhibits {cox1|GENE} while {caffeine|CHEMICAL} and {tp53|GENE}."

KILL_DURING_THIRD_WRITE = """
import os, signal, sys
from bertre.cli import main
from bertre.inference import chunking, spool

chunking.BLOCK_DOCUMENTS, append_durably, calls = 4, spool.append_durably, []

def append_and_kill(path, content):
    calls.append(path)
    is_killed = len(calls) == 6  # The third line of the journal.
    append_durably(path, content[:-9] if is_killed else content)
    if is_killed:
        os.kill(os.getpid(), signal.SIGKILL)

spool.append_durably = append_and_kill
main(sys.argv[1:])
"""


def fail_on_document(monkeypatch, document_id):
    """Simulate a full disk while the chunk that holds `document_id` is written."""
    append_durably = spool.append_durably

    def append_or_fail(path, content):
        append_durably(path, content)
        if f'"id": "{document_id}"'.encode() in content:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(spool, "append_durably", append_or_fail)


def test_every_document_is_written_with_its_unknown_keys(extractor, tmp_path):
    rows = [
        build_document(SENTENCE, [(3, 4, "ACTIVATES")], extra={"year": 2020}).to_dict(),
        {"id": "b", "text": "x", "entities": []},
    ]
    source = write_jsonl(tmp_path / "in.jsonl", rows)
    first, second = map(json.loads, run_cli("predict", extractor, source).splitlines())
    assert first | {"relations": rows[0]["relations"]} == rows[0] and second == rows[1] | {"relations": []}
    assert [relation["label"] for relation in first["relations"]] == ["INHIBITS"]
    scored = json.loads(run_cli("predict", extractor, source, "--probabilities").splitlines()[0])["relations"]
    assert [sum(relation["probabilities"].values()) for relation in scored] == pytest.approx([1] * 4)
    for name in ("out.csv", "out.html", "brat"):
        run_cli("predict", extractor, source, "--output", tmp_path / name)
    assert all("INHIBITS" in (tmp_path / name).read_text() for name in ("out.csv", "out.html", "brat/d1.ann"))


def test_unknown_entity_types_are_an_error_until_mapped(extractor, tmp_path, caplog):
    document = build_document(SENTENCE.replace("CHEMICAL", "Chemical").replace("GENE", "Gene"))
    source = write_jsonl(tmp_path / "in.jsonl", [document])
    argv = ["predict", extractor, source, "--output", tmp_path / "out.jsonl"]
    message = run_cli_expecting_error(*argv)
    assert all(part in message for part in ("Chemical, Gene", "CHEMICAL, GENE", "--type_map"))
    assert list(tmp_path.iterdir()) == [source]
    run_cli(*argv[:3], "--type_map", "Gene=GENE")
    assert "Chemical (2)" in caplog.text
    run_cli(*argv, "--type_map", "Chemical=CHEMICAL", "Gene=GENE")
    assert get_triples(next(read_documents(tmp_path / "out.jsonl"))) == [("aspirin", "INHIBITS", "cox1")]


@pytest.mark.parametrize("failure", ["kill", "full disk"])
def test_resumed_run_equals_an_uninterrupted_one(extractor, tmp_path, monkeypatch, caplog, failure):
    monkeypatch.setattr(chunking, "BLOCK_DOCUMENTS", 4)
    invalid, too_dense = {"text": "", "entities": [{"id": "a", "start": 0, "end": 5}]}, build_document("{a} " * 300)
    rows = [invalid, too_dense, {"id": "raw", "text": "word"}, *build_extraction_documents(21), too_dense]
    source = write_jsonl(tmp_path / "in.jsonl", rows)

    def build_argv(name):
        outputs = ["--output", tmp_path / name, "--rejects", tmp_path / f"rejected-{name}"]
        return ["predict", extractor, source, "--precision", "fp32", *outputs]

    run_cli(*build_argv("expected.jsonl"))
    expected_summary = caplog.messages[-1]
    if failure == "kill":
        command = [sys.executable, "-c", KILL_DURING_THIRD_WRITE, *map(str, build_argv("out.jsonl"))]
        assert subprocess.run(command, check=False).returncode == -signal.SIGKILL
    else:
        with monkeypatch.context() as patch:
            fail_on_document(patch, "d8")
            assert "No space left" in run_cli_expecting_error(*build_argv("out.jsonl"))
    assert not (tmp_path / "out.jsonl").exists()
    run_cli(*build_argv("out.jsonl"))
    assert "Resuming after 8 documents" in caplog.text
    assert caplog.messages[-1] == expected_summary
    assert "document raw" in caplog.messages[-1]
    assert read_jsonl(tmp_path / "out.jsonl") == read_jsonl(tmp_path / "expected.jsonl")
    assert read_jsonl(tmp_path / "rejected-out.jsonl") == read_jsonl(tmp_path / "rejected-expected.jsonl")
    assert len(read_jsonl(tmp_path / "rejected-out.jsonl")) == 3 and len(os.listdir(tmp_path)) == 5


@pytest.mark.parametrize("change", ["input", "weights", "threshold"])
def test_run_restarts_after_a_change(build_model, tmp_path, monkeypatch, caplog, change):
    monkeypatch.setattr(chunking, "BLOCK_DOCUMENTS", 2)
    model, documents, options = build_model("mlp"), build_extraction_documents(5), {}
    source = write_jsonl(tmp_path / "in.jsonl", documents)
    with monkeypatch.context() as patch, pytest.raises(OSError):
        fail_on_document(patch, "d4")
        predict_corpus(Predictor(model), source, tmp_path / "out.jsonl")
    if change == "input":
        write_jsonl(source, documents[:0:-1])
    elif change == "weights":
        with torch.no_grad():
            model.classifier.weight[-1] += 1
    else:
        options = {"threshold": 0.99}
    predict_corpus(Predictor(model), source, tmp_path / "out.jsonl", **options)
    assert "have changed" in caplog.text
    predict_corpus(Predictor(model), source, tmp_path / "expected.jsonl", **options)
    assert read_jsonl(tmp_path / "out.jsonl") == read_jsonl(tmp_path / "expected.jsonl")


def test_user_files_in_the_partial_directory_are_kept(extractor, data, tmp_path):
    (tmp_path / "out.jsonl.partial").mkdir()
    (tmp_path / "out.jsonl.partial/notes.md").write_text("user")
    run_cli("predict", extractor, data / "dev.jsonl", "--output", tmp_path / "out.jsonl")
    assert os.listdir(tmp_path / "out.jsonl.partial") == ["notes.md"] and len(read_jsonl(tmp_path / "out.jsonl")) == 30


def test_overwrite_keeps_a_symlink_and_the_file_mode(extractor, data, tmp_path):
    (target := tmp_path / "target").touch(0o600)
    (tmp_path / "out.jsonl").symlink_to(target)
    run_cli("predict", extractor, data / "dev.jsonl", "--output", tmp_path / "out.jsonl", "--overwrite")
    assert len(read_jsonl(target)) == 30 and target.stat().st_mode & 0o777 == 0o600


def test_second_run_on_the_same_output_is_refused(extractor, data, tmp_path):
    with spool.open_spool(tmp_path / "out.csv", {}), ThreadPoolExecutor() as executor:
        run = executor.submit(predict_corpus, Predictor(extractor), data / "dev.jsonl", tmp_path / "out.csv")
        with pytest.raises(BertreError, match="another run is writing"):
            run.result()


def test_standard_input_is_read(extractor, data, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO((data / "dev.jsonl").read_bytes())))
    run_cli("predict", extractor, "-", "--output", tmp_path / "out.jsonl")
    assert (tmp_path / "out.jsonl").read_text() == run_cli("predict", extractor, data / "dev.jsonl")


def test_damaged_checkpoint_is_an_error(classifier, data, tmp_path):
    weights = shutil.copytree(classifier, tmp_path / "model") / "model.safetensors"
    tensors = {name: value.clone() for name, value in load_file(weights).items() if "classifier" not in name}
    save_file(tensors, weights)
    assert "lacks weights for classifier" in run_cli_expecting_error("predict", weights.parent, data / "marked.jsonl")
    weights.write_bytes(weights.read_bytes()[:100])
    assert "cannot load" in run_cli_expecting_error("predict", weights.parent, data / "marked.jsonl")


def test_path_without_a_model_is_an_error(encoder, data, tmp_path):
    assert "no finished bertre model" in run_cli_expecting_error("predict", encoder(), data / "dev.jsonl")
    assert "not a directory" in run_cli_expecting_error("predict", tmp_path / "missing", data / "dev.jsonl")
