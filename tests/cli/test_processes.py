"""Behaviour that needs new processes: two ranks, import order, and an installed package."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import (
    ROOT,
    build_extraction_documents,
    build_marked_rows,
    compute_probabilities,
    launch_two_processes,
    read_jsonl,
    run_cli,
    run_python,
    write_jsonl,
)

from bertre import read_documents

RUN_ALL = """
import atexit, json, os, sys, torch
from pathlib import Path
from bertre.cli import main

# Exit handlers run last to first, and bertre's is registered later, when a command runs.
atexit.register(lambda: print(f"in a group at exit: {torch.distributed.is_initialized()}"))
replace = Path.replace

def replace_on_main_rank_only(*args):
    assert os.environ["RANK"] == "0"
    return replace(*args)

Path.replace = replace_on_main_rank_only
for argv in json.loads(sys.argv[1]):
    main(argv)
    assert torch.distributed.get_world_size() == 2
"""


def test_two_ranks_equal_one_process(encoder, extractor, classifier, data, tmp_path):
    encoder_copy = shutil.copytree(encoder(), tmp_path / "encoder")  # Dropout is disabled, as it differs by rank.
    config = json.loads((encoder_copy / "config.json").read_text())
    (encoder_copy / "config.json").write_text(
        json.dumps(config | {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0})
    )
    train = write_jsonl(tmp_path / "train.jsonl", build_extraction_documents(19))
    seven = write_jsonl(tmp_path / "seven.jsonl", build_marked_rows(7))
    one = write_jsonl(tmp_path / "one.jsonl", build_marked_rows(1))

    def build_commands(name, batch_size):
        training = [
            "train",
            "--model_name_or_path",
            encoder_copy,
            "--train_file",
            train,
            "--validation_file",
            data / "dev.jsonl",
        ]
        training += ["--config_overrides", "dropout=0.0", "--num_train_epochs", 2, "--bf16", "false", "--optim", "sgd"]
        training += ["--learning_rate", 0.1, "--head_learning_rate", 0.1, "--per_device_train_batch_size", batch_size]
        training += ["--entity_mask_rate", 0]
        predict = ["predict", classifier, "--probabilities", "--precision", "fp32"]
        return [
            [*training, "--output_dir", tmp_path / name / "tuned"],
            [*training, "--output_dir", tmp_path / name / "frozen", "--freeze_encoder", "--architecture", "mcnn"],
            [*training, "--output_dir", tmp_path / name / "joint", "--entities", "predicted", "--eval_strategy", "no"],
            ["evaluate", tmp_path / name / "joint", train, "--entities", "predicted"],
            [*predict, seven, "--output", tmp_path / name / "seven.jsonl"],
            [*predict, one, "--output", tmp_path / name / "one.csv"],
            ["evaluate", extractor, data / "dev.jsonl", "--precision", "fp32"],
        ]

    expected = [run_cli(*argv) for argv in build_commands("one", 8)][-1]
    (tmp_path / "run_all.py").write_text(RUN_ALL)
    output = launch_two_processes(
        tmp_path / "run_all.py", json.dumps([list(map(str, argv)) for argv in build_commands("two", 4)])
    )
    assert output.count(expected) == 1
    assert output.count("in a group at exit: False") == 2
    for model in ("tuned", "frozen", "joint"):
        weights = [load_file(tmp_path / name / model / "model.safetensors") for name in ("one", "two")]
        torch.testing.assert_close(*weights, atol=1e-5, rtol=1e-4)
    rows = read_jsonl(tmp_path / "two/seven.jsonl")
    assert [row["text"] for row in rows] == [document.text for document in read_documents(seven)]
    actual = [list(row["relations"][0]["probabilities"].values()) for row in rows]
    np.testing.assert_allclose(actual, compute_probabilities(classifier, seven), atol=1e-5)


def test_help_and_inspect_load_no_torch(data):
    script = """
import contextlib, sys
from bertre.cli import main
with contextlib.suppress(SystemExit):
    main(["train", "--help"])
main(["inspect", sys.argv[1]])
assert not {"torch", "transformers", "datasets", "numpy"} & sys.modules.keys()
"""
    assert "INHIBITS" in run_python("-c", script, data / "dev.jsonl")


@pytest.mark.parametrize(
    "first", ["import transformers", "import bertre.experiments.job", "import bertre.inference.scorer"]
)
def test_scores_do_not_depend_on_import_order(build_model, tmp_path, first):
    model = build_model("segmcnn", processing={"marker_style": "special", "max_length": 16})
    model.save_pretrained(tmp_path)
    sentence = "word " * 20 + "<e1>aspirin</e1> inhibits <e2>cox1</e2>"
    script = f"""
{first}
import sys, bertre, torch, transformers
torch.manual_seed(99)
[relation] = transformers.pipeline("relation-classification", model=sys.argv[1], precision="fp32")({sentence!r})
print(relation["score"])
"""
    assert float(run_python("-c", script, tmp_path)) == pytest.approx(
        compute_probabilities(model, [sentence]).max(), abs=1e-6
    )


def test_installed_package_is_complete_and_runs_the_example(encoder, data, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "src", source / "src", ignore=shutil.ignore_patterns("*.egg-info", "__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    run_python(
        "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index", "--target", tmp_path / "site", source
    )

    def list_files(package):
        return {path.relative_to(package) for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc"}

    assert list_files(tmp_path / "site/bertre") == list_files(source / "src/bertre")
    argv = [
        "--model_name_or_path",
        encoder(),
        "--train_file",
        data / "marked.jsonl",
        "--test_file",
        data / "marked.jsonl",
    ]
    script = Path(shutil.copy(ROOT / "examples/run_re.py", tmp_path))
    output = run_python(
        script, *argv, "--max_steps", 2, "--output_dir", "m", env={"PYTHONPATH": str(tmp_path / "site")}, cwd=tmp_path
    )
    assert json.loads(output)["test"]["pairs"] == 60
