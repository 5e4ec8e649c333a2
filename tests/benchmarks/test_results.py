"""The recorded results, the tables generated from them, and reproduce.py."""

import json
import shlex
import shutil
import subprocess
import sys

import pytest
from support import ROOT, run_cli

from bertre import TrainingJob

sys.path.insert(0, str(ROOT / "benchmarks"))
import pages
import reproduce
import rows

RESULTS_BY_PATH = {path: json.loads(path.read_bytes()) for path in pages.RESULTS_DIRECTORY.glob("*.json")}

requires_git = pytest.mark.skipif(not shutil.which("git"), reason="requires git")


def run_git(directory, *argv):
    identity = "-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"
    return subprocess.run(["git", "-C", directory, *identity, *argv], capture_output=True, text=True).stdout.strip()


def test_generated_tables_are_up_to_date():
    stale_pages = [path.name for path, text in pages.render_pages() if text != path.read_text(encoding="utf-8")]
    assert not stale_pages, "run `python benchmarks/pages.py`"


def test_each_result_matches_its_row_and_appears_in_the_docs():
    results_page = (ROOT / "docs/results.md").read_text(encoding="utf-8")
    assert RESULTS_BY_PATH
    for path, result in RESULTS_BY_PATH.items():
        row = rows.ROWS_BY_NAME[result["row"]]
        assert path == pages.get_result_path(row, result["seed"])
        command = " && ".join(row.build_commands(result["seed"]))
        # A commit from before the entity tagger has no --entities flag.
        assert result["command"].replace(" --allow_pickle", "") in (command, command.replace(" --entities given", ""))
        assert result["entities"] == row.entities
        assert 0 <= result["f1"] <= 1
        assert f"| `{row.name}` |" in results_page


@requires_git
def test_each_result_names_a_commit_in_the_history():
    if not (ROOT / ".git").exists() or run_git(ROOT, "rev-parse", "--is-shallow-repository") != "false":
        pytest.skip("requires the complete git history")
    history = set(run_git(ROOT, "rev-list", "HEAD").split())
    assert [path.name for path, result in RESULTS_BY_PATH.items() if result["commit"] not in history] == []


@requires_git
def test_uncommitted_source_marks_the_commit_as_dirty(tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "ROOT", tmp_path)
    run_git(tmp_path, "init")
    run_git(tmp_path, "commit", "--allow-empty", "--message", "Initial commit")
    commit = run_git(tmp_path, "rev-parse", "HEAD")
    (tmp_path / "README.md").touch()
    assert reproduce.get_current_commit() == commit
    (tmp_path / "src").mkdir()
    (tmp_path / "src/module.py").touch()
    assert reproduce.get_current_commit() == f"{commit}-dirty"


def test_each_training_command_parses_to_its_row():
    for row in rows.ROWS_BY_NAME.values():
        if not (row.members or row.teacher or row.folds_by):
            _, _, *argv, _ = shlex.split(row.build_commands(5)[0])
            job = TrainingJob.from_command_line(argv)
            actual = job.architecture, job.model_name_or_path, job.freeze_encoder, job.skip_test, job.training["seed"]
            assert actual == (row.architecture, row.encoder, row.frozen, row.split == "dev", 5)


def test_repeated_ensemble_members_use_consecutive_seeds():
    member = rows.Row("semeval", "rbert")
    row = rows.Row("semeval", "ensemble", members=(member, member))
    assert "runs/semeval_rbert_bert_seed4 runs/semeval_rbert_bert_seed5 " in row.build_commands(4)[0]


def test_command_expands_the_corpora_directory_and_propagates_failure(data):
    assert "INHIBITS" in reproduce.run_command("bertre inspect $BERTRE_CORPORA/dev.jsonl", data)
    with pytest.raises(SystemExit):
        reproduce.run_command("bertre inspect $BERTRE_CORPORA/missing.jsonl", data)


def run_command_in_process(command, corpora_directory):
    return run_cli(
        *(argument.replace("$BERTRE_CORPORA", str(corpora_directory)) for argument in shlex.split(command)[1:])
    )


@pytest.fixture
def toy_corpus(encoder, tmp_path, monkeypatch):
    """Register the corpus "toy", and redirect runs and results to `tmp_path`."""
    data_flags = "--train_file $BERTRE_CORPORA/train.jsonl"
    data_flags += " --validation_file $BERTRE_CORPORA/dev.jsonl --test_file $BERTRE_CORPORA/dev.jsonl"
    monkeypatch.setitem(rows.DATA_FLAGS, "toy", data_flags)
    monkeypatch.setitem(rows.TEST_FILES, "toy", "$BERTRE_CORPORA/dev.jsonl")
    monkeypatch.setitem(rows.ENCODER_SHORT_NAMES, encoder(), "tiny")
    monkeypatch.setattr(pages, "RESULTS_DIRECTORY", tmp_path / "results")
    monkeypatch.setattr(pages, "write_pages", lambda: None)
    monkeypatch.setattr(reproduce, "get_current_commit", lambda: "abc")
    monkeypatch.setattr(reproduce, "run_command", run_command_in_process)
    monkeypatch.chdir(tmp_path)


def test_ensemble_run_trains_and_records_missing_members(toy_corpus, encoder, data):
    member = rows.Row("toy", "one-pass", encoder(), flags="--num_train_epochs 3 --learning_rate 2e-3")
    ensemble = rows.Row("toy", "ensemble", encoder(), members=(member,) * 2, flags="--weights 1 0")
    reproduce.record_run(ensemble, 1, data)

    first, second = pages.load_results(member)
    assert (first["seed"], second["seed"], len(first["dev_f1_by_epoch"])) == (1, 2, 3)
    assert first["f1"] == pytest.approx(max(first["dev_f1_by_epoch"]))
    assert pages.load_f1_percentages(ensemble) == pytest.approx([100 * first["f1"]])
    assert str(data) not in first["command"]


def test_repeated_run_retrains_and_keeps_user_files(toy_corpus, encoder, data):
    row = rows.Row("toy", "mlp", encoder(), flags="--max_steps 2")
    reproduce.record_run(row, 1, data)
    notes_path = row.get_run_directory(1) / "notes.txt"
    notes_path.write_text("notes")
    reproduce.record_run(row, 1, data)
    [result] = pages.load_results(row)
    assert notes_path.exists()
    assert "training_seconds" in result and "--overwrite_output_dir" not in result["command"]


def test_cross_validation_run_records_the_pooled_f1(toy_corpus, encoder, data, monkeypatch):
    monkeypatch.setitem(rows.DATA_FLAGS, "toy", "--train_file $BERTRE_CORPORA/dev.jsonl --validation_split 0")
    row = rows.Row("toy", "mlp", encoder(), frozen=True, folds_by="document", flags="--max_steps 1 --folds 2")
    reproduce.record_run(row, 1, data)
    [expected] = json.loads((row.get_run_directory(1) / "results.json").read_text())
    assert pages.load_f1_percentages(row) == [100 * expected["f1"]]
