"""Behaviour that all commands share: the input summary, output validation and flag names."""

import io
import re
import shutil
import sys
from dataclasses import fields

import pytest
from support import ROOT, read_jsonl, run_cli, run_cli_expecting_error, write_jsonl
from transformers import TrainingArguments

from bertre.cli import main


@pytest.fixture
def corpus(data, tmp_path):
    (directory := tmp_path / "corpus").mkdir()
    shutil.copy(data / "dev.jsonl", directory)
    return directory


@pytest.fixture
def build_argv(extractor):
    return lambda command, *argv: [command, *([extractor] if command in ("predict", "evaluate") else []), *argv]


@pytest.mark.parametrize("command", ["inspect", "convert", "predict", "evaluate"])
def test_command_ends_with_its_input_summary(build_argv, command, corpus, tmp_path, capsys):
    (corpus / "figure.png").write_bytes(b"\x89PNG\0")
    write_jsonl(corpus / "invalid.jsonl", [{"text": 5}])
    run_cli(*build_argv(command, corpus, "--rejects", tmp_path / "rejects.jsonl"))
    messages = capsys.readouterr().err
    assert messages.splitlines()[-1] == "Read 30 documents from 2 files."
    assert messages.count("figure.png") == 1 and "Skipped 1 document" in messages
    assert len(read_jsonl(tmp_path / "rejects.jsonl")) == 1


@pytest.mark.parametrize("command", ["inspect", "convert", "evaluate"])
def test_standard_input_equals_the_file(build_argv, command, data, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO((data / "dev.jsonl").read_bytes())))
    assert run_cli(*build_argv(command, "-")) == run_cli(*build_argv(command, data / "dev.jsonl"))


@pytest.mark.parametrize(
    ("command", "flag"), [("convert", "--output"), ("predict", "--output"), ("evaluate", "--report")]
)
def test_colliding_paths_are_refused(build_argv, command, flag, corpus, tmp_path):
    message = run_cli_expecting_error(*build_argv(command, corpus, flag, corpus / "out.jsonl"))
    assert f"{flag} (" in message and "is inside the input" in message
    output = tmp_path / "out.jsonl"
    assert "are both" in run_cli_expecting_error(*build_argv(command, corpus, flag, output, "--rejects", output))
    assert [path.name for path in tmp_path.rglob("*")] == ["corpus", "dev.jsonl"]


def test_errors_name_flags_on_the_command_line(classifier, data):
    message = run_cli_expecting_error("predict", classifier, data / "dev.jsonl", "--candidates", "all")
    assert "cannot take --candidates all" in message and "`" not in message


def test_reading_option_without_input_is_refused(extractor, tmp_path):
    argv = ["export", extractor, "--output_dir", tmp_path, "--type_map", "A=B"]
    assert "--type_map applies to --validation_file" in run_cli_expecting_error(*argv)


def test_help_lists_every_documented_flag(capsys):
    for command in (
        "inspect",
        "convert",
        "train",
        "distill",
        "compare",
        "evaluate",
        "predict",
        "serve",
        "ensemble",
        "export",
    ):
        with pytest.raises(SystemExit):
            main([command, "--help"])
    flags = {*re.findall(r"--(\w+)", capsys.readouterr().out), *(item.name for item in fields(TrainingArguments))}
    pages = [page for page in ROOT.glob("docs/*.md") if page.stem not in ("results", "performance", "development")]
    documented = {flag for page in pages for flag in re.findall(r"(?<![\w-])--(\w*[a-z0-9])\b", page.read_text())}
    assert documented - flags <= {"multi_gpu", "num_processes", "version", "nodes", "relationships"}  # Other programs'.


def test_brat_output_may_not_contain_its_input_or_the_rejects_file(corpus, tmp_path):
    run_cli("convert", corpus, "--output", output := tmp_path / "brat")
    for argv in ([output / "d1.ann"], [corpus, "--rejects", output / "rejects.jsonl"]):
        assert "is inside the output" in run_cli_expecting_error("convert", *argv, "--output", output, "--overwrite")
    assert len(list(output.glob("*.ann"))) == 30


@pytest.mark.parametrize("command", ["export", "ensemble"])
def test_source_model_is_not_replaced_by_its_derivative(extractor, command, tmp_path):
    model = shutil.copytree(extractor, tmp_path / "model")
    argv = [command, model, *[extractor] * (command == "ensemble"), "--output_dir", model, "--overwrite_output_dir"]
    assert "is a source model" in run_cli_expecting_error(*argv)


def test_manifest_of_a_deleted_model_does_not_claim_new_files(build_model, tmp_path):
    (model := build_model("mlp")).save_pretrained(tmp_path)
    for file in tmp_path.glob("[!.]*"):
        file.unlink()
    (tmp_path / "model.safetensors").write_text("user")
    with pytest.raises(ValueError, match="model.safetensors, which bertre did not write"):
        model.save_pretrained(tmp_path)


def test_saving_accepts_files_from_the_models_own_processor(build_model, tmp_path):
    (model := build_model("mlp")).processor.save_pretrained(tmp_path)
    model.save_pretrained(tmp_path, safe_serialization=True, save_function=print)
    assert (tmp_path / "model.safetensors").is_file()


def test_annotations_that_are_not_used_are_reported(tmp_path, capsys):
    entities = [{"id": "a", "start": 0, "end": 1}, {"id": "b", "start": 2, "end": 3}]
    record = {"text": "a b", "entities": entities, "relations": [{"head": "a", "tail": "b", "type": "binds"}]}
    source = write_jsonl(
        tmp_path / "in.jsonl", [record | {"concept_relations": [{"head": "1", "tail": "2", "label": "CID"}]}]
    )
    run_cli("convert", source, "--output", tmp_path / "brat")
    messages = capsys.readouterr().err
    assert "Skipped 1 concept relation" in messages and '"type" is not read as a label' in messages
