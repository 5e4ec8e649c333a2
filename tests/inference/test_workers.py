"""Worker processes and ranks give the output, the report and the errors of a single process."""

import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from itertools import islice
from pathlib import Path

import pytest
import torch
from support import (
    build_document,
    build_extraction_documents,
    launch_two_processes,
    read_jsonl,
    run_cli,
    run_cli_expecting_error,
    write_jsonl,
)

from bertre import BertreError, Predictor, ReadOptions, predict_corpus, write_documents
from bertre.data.report import InputReport
from bertre.formats import jsonl
from bertre.inference import chunking, spool
from bertre.utils.errors import InputError

INVALID_RECORD = {"text": "", "entities": [{"id": "a", "start": 0, "end": 5}]}
DENSE_DOCUMENT = build_document("{a} " * 300, id="dense")

INTERRUPT_AFTER_FIRST_BLOCK = """
import os, signal, sys
from bertre.cli import main
from bertre.inference import chunking, spool

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits SIG_IGN.
chunking.BLOCK_DOCUMENTS, commit = 4, spool.Spool.commit

def commit_and_interrupt(self, result):
    commit(self, result)
    os.killpg(0, signal.SIGINT)

spool.Spool.commit = commit_and_interrupt
main(sys.argv[1:])
"""

RESUME_ON_TWO_RANKS = """
import json, os, sys
from pathlib import Path
from bertre import Predictor, predict_corpus
from bertre.formats import jsonl
from bertre.inference import chunking
from bertre.utils.errors import InputError

chunking.BLOCK_DOCUMENTS, chunking._SAMPLE_RECORDS = 4, 1
model, source, output = sys.argv[1:]
predictor, parse_record, parsed_ids = Predictor(model, distributed=True), jsonl.parse_record, []

def parse_or_fail(record, *arguments):
    parsed_ids.append(int(record["id"][1:]))
    if record["id"] == "d14" and not shard_sizes:
        raise InputError("d14", "is invalid in the first run")
    return parse_record(record, *arguments)

jsonl.parse_record, shard_sizes = parse_or_fail, []
try:
    predict_corpus(predictor, source, output)
except InputError:
    shard_sizes = [path.stat().st_size for path in Path(f"{output}.partial").glob("predictions-*")]
parsed_ids.clear()
predict_corpus(predictor, source, output)
Path(f"{output}.{predictor.process_index}").write_text(json.dumps([shard_sizes, parsed_ids]))
"""


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(chunking, "BLOCK_DOCUMENTS", 4)
    monkeypatch.setattr(chunking, "_SAMPLE_RECORDS", 1)
    yield
    assert not multiprocessing.active_children()


@pytest.fixture(scope="module")
def model(build_model):
    return build_model("one-pass", processing={"entities": "predicted"})


@pytest.fixture(scope="module")
def model_directory(model, tmp_path_factory):
    model.save_pretrained(directory := tmp_path_factory.mktemp("model"))
    return directory


@pytest.fixture(params=["workers", "parent"])
def model_process_ids(request, model, monkeypatch):
    """Make the workers or the parent run the model. The list gets an entry whenever the parent does."""
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1 if request.param == "workers" else 64)
    process_ids = []
    hook = model.register_forward_hook(lambda *arguments: process_ids.append(os.getpid()))
    yield request.param, process_ids
    hook.remove()


def run_corpus(predictor, source, output, **options):
    errors = []
    reading = ReadOptions(on_error=lambda error: errors.append(str(error)), report=InputReport())
    predict_corpus(predictor, source, output, reading=reading, probabilities=True, overwrite=True, **options)
    return output.read_bytes(), errors, reading.report.format_summary()


def test_corpus_run_does_not_depend_on_the_worker_count(model, model_process_ids, tmp_path, monkeypatch):
    monkeypatch.setattr(chunking, "CHUNK_PAIRS", 6)
    documents = build_extraction_documents(30)
    (source := tmp_path / "in").mkdir()
    write_jsonl(source / "a.jsonl", [*documents[:5], INVALID_RECORD, DENSE_DOCUMENT, {"text": "aspirin and tp53"}])
    (source / "b.json").write_text(json.dumps([document.to_dict() for document in documents[5:14]])[:-30])
    write_jsonl(source / "c.jsonl", documents[14:])
    (source / "notes.pdf").touch()
    expected = run_corpus(Predictor(model), source, tmp_path / "out.jsonl")
    assert len(expected[1]) == 3 and expected[0].count(b"\n") == 30 and "notes.pdf" in expected[2]
    location, process_ids = model_process_ids
    process_ids.clear()
    assert run_corpus(Predictor(model), source, tmp_path / "out.jsonl", num_workers=3) == expected
    assert bool(process_ids) == (location == "parent")


@pytest.mark.parametrize("name", ["brat", "in.jsonl.gz", "in.parquet", "in.csv"])
def test_skipping_records_does_not_change_those_that_are_read(model, tmp_path, name):
    write_documents(build_extraction_documents(14), tmp_path / name)
    predictor, output = Predictor(model), tmp_path / "out.csv"
    assert run_corpus(predictor, tmp_path / name, output, num_workers=2) == run_corpus(
        predictor, tmp_path / name, output
    )


def test_archive_is_reported_by_its_name_and_leaves_no_temporary_file(model, tmp_path, monkeypatch):
    (tmp_path / "in").mkdir()
    write_jsonl(tmp_path / "in/a.jsonl", [*build_extraction_documents(14), INVALID_RECORD])
    archive = shutil.make_archive(tmp_path / "in", "zip", tmp_path / "in")
    (temporary_directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    _, _, summary = run_corpus(Predictor(model), archive, tmp_path / "out.jsonl", num_workers=2)
    assert f"{archive}/a.jsonl:15" in summary and not list(temporary_directory.iterdir())


def test_predictor_with_workers_equals_one_without(model, model_process_ids):
    documents, predictor = build_extraction_documents(18), Predictor(model, num_workers=2)
    assert list(predictor.predict(iter(documents))) == list(Predictor(model).predict(documents))
    assert predictor.evaluate(documents).scores == Predictor(model).evaluate(documents).scores


@pytest.mark.parametrize("invalid", [INVALID_RECORD, DENSE_DOCUMENT], ids=["in the parent", "in a worker"])
def test_error_follows_the_earlier_results(model, invalid):
    documents = build_extraction_documents(20)
    predictions = Predictor(model, num_workers=3).predict([*documents[:9], invalid, *documents[9:], INVALID_RECORD])
    assert [document.id for document in islice(predictions, 8)] == [document.id for document in documents[:8]]
    with pytest.raises(InputError, match="record 10"):
        next(predictions)


def test_external_tagger_runs_in_the_parent(model, tmp_path):
    texts, source = [], write_jsonl(tmp_path / "in.jsonl", [{"text": f"aspirin binds {n}"} for n in range(10)])

    def find_entities(text):
        texts.append(text)
        return [(0, 7, "CHEMICAL"), (14, 15, "GENE")]

    predict_corpus(Predictor(model, num_workers=2), source, tmp_path / "out.jsonl", ner=find_entities)
    assert len(texts) == 10 and [len(row["entities"]) for row in read_jsonl(tmp_path / "out.jsonl")] == [2] * 10


def test_closing_the_iterator_stops_the_workers(model):
    predictions = Predictor(model, num_workers=2).predict(build_extraction_documents(40))
    next(predictions)
    assert len(multiprocessing.active_children()) == 2
    predictions.close()


def test_killed_worker_is_an_error(model):
    predictions = Predictor(model, num_workers=2).predict(build_extraction_documents(60))
    next(predictions)
    for worker in multiprocessing.active_children():
        worker.kill()
    with pytest.raises(BertreError, match="exit code -9.*`num_workers`"):
        list(predictions)


def test_mismatch_in_several_blocks_leaves_no_output(model_directory, tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", [build_document("{a|Drug} binds {b|Protein}")] * 14)
    argv = ["predict", model_directory, source, "--num_workers", 2, "--output", tmp_path / "out.jsonl"]
    assert "--type_map" in run_cli_expecting_error(*argv)
    assert list(tmp_path.iterdir()) == [source]


def test_interrupted_workers_exit_quietly_and_resuming_skips_finished_records(model_directory, tmp_path, monkeypatch):
    source, output = write_jsonl(tmp_path / "in.jsonl", build_extraction_documents(40)), tmp_path / "out.jsonl"
    argv = [*map(str, ("predict", model_directory, source, "--output", output))]
    command = [sys.executable, "-c", INTERRUPT_AFTER_FIRST_BLOCK, *argv, "--num_workers", "2"]
    process = subprocess.run(command, capture_output=True, text=True, start_new_session=True, check=False)
    assert process.returncode == 128 + signal.SIGINT
    assert process.stderr == f"4 documents are kept in {output}.partial; repeat to resume.\n"
    expected, parsed_ids, parse_record = run_cli(*argv[:3]), [], jsonl.parse_record
    monkeypatch.setattr(jsonl, "parse_record", lambda *values: parsed_ids.append(values[1]) or parse_record(*values))
    run_cli(*argv)
    assert output.read_text() == expected and parsed_ids == list(map(str, range(5, 41)))


def test_each_rank_reads_and_writes_its_own_share(model_directory, tmp_path):
    source, output = write_jsonl(tmp_path / "in.jsonl", build_extraction_documents(27)), tmp_path / "out.jsonl"
    (tmp_path / "resume.py").write_text(RESUME_ON_TWO_RANKS)
    launch_two_processes(tmp_path / "resume.py", model_directory, source, output)
    assert output.read_text() == run_cli("predict", model_directory, source)
    for rank, expected_ids in enumerate([[12, 13, 14, 15, 20, 21, 22, 23], [16, 17, 18, 19, 24, 25, 26]]):
        shard_sizes, parsed_ids = json.loads(Path(f"{output}.{rank}").read_text())
        assert len(shard_sizes) == 2 and any(shard_sizes)
        # The first record of each block gives its length.
        assert sorted({*expected_ids, 12, 16, 20, 24}) == parsed_ids
    assert not spool.get_spool_directory(output).exists()
