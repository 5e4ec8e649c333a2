"""The conventions of transformers' example scripts: a JSON file of options, and early stopping."""

import json
import runpy
import sys

import pytest
from support import ROOT, run_cli, run_cli_expecting_error
from transformers import TrainerCallback

from bertre import TrainingJob


@pytest.fixture
def write_config(encoder, data, output_directory, tmp_path):
    def write(**settings):
        defaults = {"model_name_or_path": encoder(), "train_file": str(data / "dev.jsonl"), "max_steps": 1}
        path = tmp_path / "config.json"
        path.write_text(json.dumps(defaults | {"output_dir": str(output_directory)} | settings), encoding="utf-8-sig")
        return str(path)

    return write


def test_run_re_takes_a_json_file(write_config, output_directory, monkeypatch):
    settings = {"do_train": True, "learning_rate": 0.002, "negative_rate": 0.5, "license": None}
    path = write_config(**settings, type_map={"GENE": "PROTEIN"}, config_overrides={"dropout": 0.25})
    monkeypatch.setattr(sys, "argv", ["run_re.py", path])
    runpy.run_path(str(ROOT / "examples" / "run_re.py"), run_name="__main__")
    config = json.loads((output_directory / "config.json").read_text())
    assert config["dropout"] == 0.25
    assert config["record"]["settings"].items() >= {"learning_rate": 0.002, "negative_rate": 0.5}.items()
    assert "PROTEIN" in (output_directory / "relation_processor.json").read_text()


def test_flags_override_the_json_file(write_config, output_directory):
    assert str(output_directory) in run_cli("train", write_config(seed=3), "--seed", 4)
    assert json.loads((output_directory / "config.json").read_text())["record"]["settings"]["seed"] == 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learning_rat": 1}, 'config.json: "learning_rat" is not an option; the closest one is "learning_rate"'),
        ({"push_to_hub": "false"}, "config.json: invalid --push_to_hub"),
        ({"train_file": 3}, "config.json: invalid --train_file"),
        ({"output_dir": None}, "--output_dir is required"),
        ({"early_stopping_patience": 2}, "dev data"),
    ],
)
def test_an_invalid_json_file_is_refused(write_config, settings, message):
    assert message in run_cli_expecting_error("train", write_config(**settings))


@pytest.mark.parametrize("interrupted_step", [None, 3, 4])
def test_early_stopping_counts_evaluations_across_a_resume(encoder, data, output_directory, interrupted_step):
    scores = {1: 0.1, 2: 0.5, 3: 0.5, 4: 0.4, 5: 0.9, 6: 0.9}
    training = {"max_steps": 6, "eval_steps": 1, "early_stopping_patience": 2}
    files = {"train_file": [data / "dev.jsonl"], "validation_file": [data / "dev.jsonl"], "max_eval_samples": 2}
    job = TrainingJob(output_directory, encoder(), **files, entities="given", training=training)

    class InterruptAfterSave(TrainerCallback):
        def on_save(self, args, state, control, **kwargs):
            if state.global_step == interrupted_step:
                raise KeyboardInterrupt

    def train(*callbacks):
        splits = job.load_splits()
        trainer = job.build_trainer(job.build_model(splits), splits)
        trainer.compute_metrics = lambda prediction: {"f1": scores[trainer.state.global_step]}
        for callback in callbacks:
            trainer.add_callback(callback)
        trainer.train(resume_from_checkpoint=job.begin(trainer))
        job.finish(trainer, splits)
        return trainer.state

    if interrupted_step:
        with pytest.raises(KeyboardInterrupt):
            train(InterruptAfterSave)
    state = train()
    assert (state.global_step, state.best_global_step) == (4, 2)
