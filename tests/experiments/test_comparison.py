"""`bertre compare`."""

import json
import shutil

import numpy as np
import pytest
from safetensors.torch import load_file, save_file
from support import run_cli, run_cli_expecting_error

from bertre import RelationTrainer
from bertre.experiments.comparison_table import build_rows


@pytest.fixture
def compare_argv(encoder, data, output_directory):
    inputs = ["--model_name_or_path", encoder(), "--train_file", data / "dev.jsonl"]
    settings = ["--architectures", "mcnn", "--seeds", 1, "--max_steps", 1]
    return ["compare", *inputs, *settings, "--output_dir", output_directory]


@pytest.fixture
def started_runs(monkeypatch):
    """The output directory of each run that starts. The sixth is interrupted."""
    runs, train = [], RelationTrainer.train

    def record_run(trainer, **options):
        runs.append(trainer.args.output_dir)
        if len(runs) == 6:
            trainer.run_directory.close()
            raise KeyboardInterrupt
        return train(trainer, **options)

    monkeypatch.setattr(RelationTrainer, "train", record_run)
    return runs


def test_a_comparison_resumes_and_shares_features(compare_argv, output_directory, started_runs, capsys):
    argv = [
        *compare_argv,
        "--architectures",
        "rbert",
        "--strategies",
        "frozen",
        "--seeds",
        2,
        "--folds",
        2,
        "--ensemble",
    ]
    run_cli_expecting_error(*argv)
    assert len(list(output_directory.rglob("*.sqlite"))) == 1
    rows = json.loads(run_cli(*argv, "--json"))
    assert capsys.readouterr().err.endswith("Read 30 documents from 1 file.\n")
    assert (len(started_runs), len(set(started_runs))) == (9, 8)
    assert rows == json.loads((output_directory / "results.json").read_text())
    assert [row["architecture"] for row in rows] == ["mcnn", "rbert", "ensemble"]
    assert all(row["sigma"] == pytest.approx(np.std(row["f1_by_seed"], ddof=1)) for row in rows)
    assert [row["f1"] for row in rows if row["p_value"] is None] == [max(row["f1"] for row in rows)]
    page = (output_directory / "report.html").read_text(encoding="utf-8")
    assert page.count("<circle") == 6 and "Comparison on dev.jsonl" in page and "<small>max_steps</small> 1<" in page
    assert not [path for pattern in ("*.sqlite", "*.safetensors") for path in output_directory.rglob(pattern)]
    assert "σ" in run_cli(*argv) and len(started_runs) == 9


def test_seeds_and_systems_can_be_added(compare_argv, data, started_runs):
    argv = [*compare_argv, "--test_file", data / "dev.jsonl"]
    run_cli(*argv)
    run_cli(*argv, "--seeds", 2, "--architectures", "mlp")
    assert len(started_runs) == len(set(started_runs)) == 4


def test_changed_settings_data_or_encoder_weights_are_not_reused(compare_argv, encoder, data, tmp_path, started_runs):
    local_encoder = shutil.copytree(encoder(), tmp_path / "encoder")
    argv = [*compare_argv, "--model_name_or_path", local_encoder, "--test_file", data / "dev.jsonl"]
    run_cli(*argv)
    assert "other settings (weight_decay)" in run_cli_expecting_error(*argv, "--weight_decay", 0.1)
    assert "other settings (data and folds)" in run_cli_expecting_error(*argv, "--max_predict_samples", 5)
    weights = {name: tensor * 2 for name, tensor in load_file(local_encoder / "model.safetensors").items()}
    save_file(weights, local_encoder / "model.safetensors")
    assert "other settings (initial weights)" in run_cli_expecting_error(*argv)
    run_cli(*argv, "--overwrite_output_dir")
    assert len(started_runs) == 2


def test_overwriting_removes_only_bertres_files(compare_argv, data, output_directory):
    """The directory starts as the output of a version without manifests."""
    old_files = {"comparison.json": '{"data and folds": ""}', "results.json": "[]", "runs/a-seed1-fold1.npy": ""}
    user_files = {"features/mine.npy": "mine", "runs/notes.txt": "mine"}
    for entry, content in (old_files | user_files).items():
        (output_directory / entry).parent.mkdir(parents=True, exist_ok=True)
        (output_directory / entry).write_text(content)
    argv = [*compare_argv, "--freeze_encoder", "--test_file", data / "dev.jsonl"]
    assert "contains a finished comparison" in run_cli_expecting_error(*argv)
    run_cli(*argv, "--overwrite_output_dir")
    run_cli(*argv, "--overwrite_output_dir", "--max_train_samples", 20)
    assert {entry: (output_directory / entry).read_text() for entry in user_files} == user_files
    assert [entry for entry in old_files if (output_directory / entry).exists()] == ["results.json"]


@pytest.mark.parametrize("entry", ["results.json", "report.html"])
def test_foreign_results_are_refused(compare_argv, output_directory, started_runs, entry):
    output_directory.mkdir()
    (output_directory / entry).write_text("mine")
    assert "did not write" in run_cli_expecting_error(*compare_argv, "--folds", 2, "--overwrite_output_dir")
    assert (output_directory / entry).read_text() == "mine" and not started_runs


def test_only_its_own_report_is_replaced(compare_argv, data, tmp_path):
    argv = [*compare_argv, "--test_file", data / "dev.jsonl", "--report"]
    for _ in range(2):
        run_cli(*argv, tmp_path / "report.html")
    (tmp_path / "mine.html").write_text("mine")
    assert "mine.html exists" in run_cli_expecting_error(*argv, tmp_path / "mine.html")
    assert (tmp_path / "mine.html").read_text() == "mine"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--architectures", "segcnn"], "got segcnn"),
        (["--architectures", "mlp", "--config_overrides", "channels=8"], "has no field channels"),
        (["--strategies", "fine-tuned", "frozen", "--entity_mask_rate", 0.2], "cannot apply --entity_mask_rate"),
        (["--feature_cache", "features"], "cannot apply --feature_cache"),
        (["--architecture", "mlp"], "--architecture conflicts"),
        (["--encoders", "other"], "--model_name_or_path conflicts"),
        (["--freeze_encoder", "--strategies", "fine-tuned"], "--freeze_encoder conflicts"),
        (["--group_by", "example"], "needs --candidates annotated"),
        (["--test_file", "test.jsonl"], "--test_file has no effect"),
        (["--license", "mit"], "--license has no effect"),
        (["--push_to_hub"], "no model to push"),
        (["--ensemble"], "at least two systems"),
        (["--seeds", 0], "invalid --seeds"),
        (["--folds", 1], "--folds must be from 2 to 30"),
    ],
)
def test_invalid_flags_are_refused_before_any_run(compare_argv, output_directory, started_runs, flags, message):
    assert message in run_cli_expecting_error(*compare_argv, "--folds", 2, *flags)
    assert not started_runs and not output_directory.exists()


def test_a_trained_model_is_no_encoder_to_compare(compare_argv, classifier):
    assert "is a bertre model" in run_cli_expecting_error(
        *compare_argv, "--folds", 2, "--model_name_or_path", classifier
    )


def test_ensemble_weights_follow_the_order_of_the_architectures(compare_argv, data, output_directory, monkeypatch):
    argv = [*compare_argv, "--architectures", "rbert", "--test_file", data / "dev.jsonl", "--ensemble"]
    assert "one value for each" in run_cli_expecting_error(*argv, "--ensemble_weights", 1)
    assert "invalid --ensemble_weights" in run_cli_expecting_error(*argv, "--ensemble_weights", 1, "nan")
    probabilities = {}

    def record_probabilities(evaluations):
        for system, (evaluation,) in evaluations.items():
            probabilities[system.architecture] = evaluation.get_probabilities_and_labels()[0]
        return build_rows(evaluations)

    monkeypatch.setattr("bertre.experiments.comparison.build_rows", record_probabilities)
    run_cli(*argv, "--ensemble_weights", 2, 3)
    np.testing.assert_allclose(probabilities["ensemble"], 0.4 * probabilities["mcnn"] + 0.6 * probabilities["rbert"])
