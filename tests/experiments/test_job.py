"""`bertre train`: its options, its data splits, its input report, and continuing from a model."""

import io
import json
import shutil
from dataclasses import fields, replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import (
    build_document,
    build_extraction_documents,
    build_marked_rows,
    compute_probabilities,
    run_cli,
    run_cli_expecting_error,
    write_jsonl,
)

from bertre import AutoModelForRelationClassification, TrainingJob
from bertre.cli import main
from bertre.experiments.options import JobOptions
from bertre.training.options import RelationTrainingOptions

load_model = AutoModelForRelationClassification.from_pretrained


def read_state(directory):
    return json.loads((directory / "trainer_state.json").read_text())


def test_help_lists_every_option(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    words = capsys.readouterr().out.split()
    assert not [
        item.name for item in fields(JobOptions) + fields(RelationTrainingOptions) if f"--{item.name}" not in words
    ]


@pytest.mark.parametrize(("value", "expected"), [([], True), (["true"], True), (["false"], False)])
def test_hub_private_repo_takes_an_optional_value(value, expected):
    job = TrainingJob.from_command_line(["--hub_private_repo", *value, "--push_to_hub", "--output_dir", "output"])
    assert job.training == {"hub_private_repo": expected, "push_to_hub": True}


@pytest.mark.parametrize(
    ("architecture", "expected"), [("rbert", (2e-5, 16, "pham", 384)), ("segmcnn", (3e-5, 32, "hafiane", 256))]
)
def test_the_paper_recipe_reaches_the_saved_model(train_argv, output_directory, architecture, expected):
    run_cli(*train_argv, "--architecture", architecture, "--recipe", "paper")
    model = load_model(output_directory)
    settings, processor = model.config.record["settings"], model.processor
    rate, batch_size = settings["learning_rate"], settings["per_device_train_batch_size"]
    assert (rate, batch_size, processor.marker_style, processor.max_length) == expected


def test_the_paper_recipe_reads_a_frozen_encoders_last_layer(train_argv, output_directory):
    run_cli(*train_argv, "--architecture", "mcnn", "--recipe", "paper", "--freeze_encoder")
    config = load_model(output_directory).config
    assert (config.freeze_encoder, config.average_layers, list(config.kernel_sizes)) == (True, False, [3])


def test_flags_of_training_arguments_take_effect(train_argv, output_directory, tmp_path):
    def train(name, *flags):
        settings = ["--do_train", "--max_steps", 1, "--entities", "given"]
        run_cli(*train_argv, *settings, "--output_dir", tmp_path / name, *flags)
        return read_state(tmp_path / name)

    default, smoothed = train("default"), train("smoothed", "--label_smoothing_factor", 0.5)
    assert default["log_history"][0]["loss"] != pytest.approx(smoothed["log_history"][0]["loss"])
    assert (default["epoch"], train("accumulated", "--gradient_accumulation_steps", 2)["epoch"]) == (0.5, 1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--architecture", "segcnn"], "--architecture must be one of"),
        (["--config_overrides", "colour=3"], "has no field colour"),
        (["--config_overrides", "colour"], "expected NAME=VALUE"),
        (["--config_overrides", "dropout=2"], "dropout"),
        (["--entity_mask_rate", "0.2", "--freeze_encoder"], "cannot apply --entity_mask_rate"),
        (["--eval_strategy", "epoch"], "needs dev data"),
        (["--hub_strategy", "checkpoint"], "--hub_strategy must be"),
        (["--hub_model_id", "owner/name"], "without --push_to_hub"),
        (["--do_predict"], "needs a labelled test split"),
        (["--do_train", "false"], "is not supported"),
        (["--optim", "adamw_bnb_8bit"], "cannot apply the training arguments"),
        (["--lr_scheduler_type", "cosine_with_min_lr"], "cannot apply the training arguments"),
        (["--report_to", "unknown"], "cannot apply the training arguments"),
        (["--seed", "-1"], "invalid --seed"),
        (["--learning_rate", "nan"], "invalid --learning_rate"),
        (["--resume_from_checkpoint", "missing"], "is not a complete checkpoint"),
        (["--learning_rat", "1"], "unrecognized arguments"),
        (["--schema", "semeval"], "is not in the schema"),
        (["--data_dir", "corpus"], "--data_dir needs --dataset_name"),
        (["--max_train_samples", "0"], "invalid --max_train_samples"),
        (["--validation_split", "1"], "invalid --validation_split"),
        (["--validation_split", "0.001"], "holds out no labelled relation"),
        (["--test_file", "missing.jsonl"], "missing.jsonl"),
        (["--model_name_or_path", "./no/such/encoder"], "no/such/encoder"),
    ],
)
def test_invalid_flags_are_refused(train_argv, output_directory, flags, message):
    assert message in run_cli_expecting_error(*train_argv, *flags)
    assert not list(output_directory.glob("[!.]*"))


def test_pickled_encoder_weights_need_their_flag(train_argv, encoder, output_directory, tmp_path):
    weights_file = shutil.copytree(encoder(), tmp_path / "encoder") / "model.safetensors"
    torch.save(load_file(weights_file), weights_file.with_name("pytorch_model.bin"))
    weights_file.unlink()
    argv = [*train_argv, "--model_name_or_path", weights_file.parent]
    assert "--allow_pickle" in run_cli_expecting_error(*argv)
    run_cli(*argv, "--allow_pickle")
    assert read_state(output_directory)["global_step"] == 2


@pytest.mark.parametrize(
    ("row_count", "options", "expected"),
    [
        (499, {}, (499, 0)),
        (600, {}, (540, 60)),
        (600, {"max_eval_samples": 5}, (540, 5)),
        (600, {"validation_split": 0}, (600, 0)),
        (600, {"train_on_validation": True}, (600, 0)),
        (100, {"validation_split": 0.25}, (75, 25)),
    ],
)
def test_dev_data_is_held_out(encoder, output_directory, tmp_path, row_count, options, expected):
    path = write_jsonl(tmp_path / "train.jsonl", build_marked_rows(row_count))
    job = TrainingJob(output_directory, encoder(), train_file=[path], **options)
    splits = job.load_splits()
    trainer = job.build_trainer(job.build_model(splits), splits)
    train, dev = (
        {item.text for item in part} for part in (trainer.train_dataset.documents, trainer.eval_dataset or ())
    )
    assert (len(train), len(dev)) == expected and train.isdisjoint(dev)


def test_train_on_validation_merges_the_dev_data(train_argv, data, output_directory):
    flags = ["--validation_file", data / "train.jsonl", "--json"]
    assert "conflicts with the given dev data" in run_cli_expecting_error(
        *train_argv, *flags, "--validation_split", 0.2
    )
    assert json.loads(run_cli(*train_argv, *flags, "--train_on_validation")) == {}
    assert load_model(output_directory).config.record["data"]["documents"] == 180


def test_the_saved_scores_are_those_of_the_saved_model(train_argv, data, output_directory):
    flags = ["--validation_file", data / "train.jsonl", "--test_file", data / "dev.jsonl", "--bf16", "false"]
    scores = json.loads(run_cli(*train_argv, *flags, "--max_steps", 6, "--json"))
    assert scores == json.loads((output_directory / "all_results.json").read_text())
    for split, name in (("validation", "train.jsonl"), ("test", "dev.jsonl")):
        expected = json.loads(run_cli("evaluate", output_directory, data / name, "--json", "--precision", "fp32"))
        assert scores[split]["per_label"] == expected["per_label"]
        assert scores[split]["calibration_error"] == pytest.approx(expected["calibration_error"], abs=1e-4)
    assert not list(output_directory.glob("checkpoint-*"))


@pytest.mark.parametrize("flag", ["--validation_file", "--test_file"])
@pytest.mark.parametrize(
    ("document", "message"),
    [
        (build_document("{aspirin|CHEMICAL} {cox1|GENE}", [(1, 2, "TREATS")]), "TREATS"),
        (build_document("{aspirin|DRUG} {cox1|PROTEIN}", [(1, 2, "INHIBITS")]), "PROTEIN"),
        (build_document("{aspirin|CHEMICAL} {cox1|GENE}"), "has a labelled relation"),
    ],
)
def test_unusable_evaluation_data_is_refused_before_training(train_argv, tmp_path, flag, document, message):
    error = run_cli_expecting_error(*train_argv, flag, write_jsonl(tmp_path / "other.jsonl", [document]))
    assert message in error and "Training" not in error


def test_an_unlabelled_test_split_of_a_corpus_is_explained(encoder, output_directory, tmp_path, capsys):
    documents = [build_document("{a|PERSON} {b|LOCATION}", [(1, 2, "LOCATED")], f"d{index}") for index in range(4)]
    (corpus := tmp_path / "corpus").mkdir()
    write_jsonl(corpus / "train.jsonl", documents)
    write_jsonl(corpus / "test.jsonl", [replace(document, relations=[]) for document in documents])
    flags = ["--dataset_name", "vlsp2020", "--data_dir", corpus, "--max_steps", 1, "--json"]
    assert run_cli("train", "--model_name_or_path", encoder(), "--output_dir", output_directory, *flags) == "{}\n"
    assert "The test split has no labelled relation" in capsys.readouterr().err
    assert load_model(output_directory).config.record["dataset"] == "vlsp2020"


def test_the_input_report_counts_unused_documents(train_argv, data, tmp_path, capsys):
    unlabelled = [build_document("{aspirin|CHEMICAL} {cox1|GENE}", id=f"u{index}") for index in range(2)]
    path = write_jsonl(tmp_path / "train.jsonl", unlabelled + build_extraction_documents(10))
    argv = [path if item == data / "dev.jsonl" else item for item in train_argv]
    run_cli(*argv, "--max_train_samples", 9, "--test_file", data / "dev.jsonl", "--skip_test")
    report = capsys.readouterr().err
    assert "Skipped 2 documents (unlabelled)" in report
    assert "Skipped 3 documents (beyond --max_train_samples)" in report
    assert "Skipped 30 documents (--skip_test is set)" in report
    assert report.endswith("Read 42 documents from 2 files.\n")


def test_the_input_report_counts_pairs_of_dense_sentences(train_argv, capsys):
    run_cli(*train_argv, "--max_relations_per_sentence", 1)
    dense_count = sum(len(document.relations) > 1 for document in build_extraction_documents(30, seed=1))
    assert f"Skipped {4 * dense_count} pairs (beyond --max_relations_per_sentence)" in capsys.readouterr().err


def test_training_data_can_come_from_stdin(train_argv, data, output_directory, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO((data / "marked.jsonl").read_bytes())))
    run_cli(*("-" if item == data / "dev.jsonl" else item for item in train_argv))
    assert load_model(output_directory).config.record["data"]["documents"] == 60


def test_continuing_in_place_keeps_scores_temperature_and_card_edits(train_argv, extractor, data, output_directory):
    shutil.copytree(extractor, output_directory)
    with (output_directory / "README.md").open("a", encoding="utf-8") as card:
        card.write("\nAn edit by the user.\n")
    argv = [
        *train_argv,
        "--model_name_or_path",
        output_directory,
        "--learning_rate",
        1e-9,
        "--head_learning_rate",
        1e-9,
    ]
    assert "contains a finished model" in run_cli_expecting_error(*argv)
    run_cli(*argv, "--overwrite_output_dir", "--license", "mit")
    run_cli(*argv, "--overwrite_output_dir")
    before, after = (compute_probabilities(path, data / "dev.jsonl") for path in (extractor, output_directory))
    np.testing.assert_allclose(after, before, atol=1e-4)
    model = load_model(output_directory)
    assert model.config.temperature != 1 and "scores" not in model.config.record
    assert model.get_license() == "mit" and "An edit by the user." in (output_directory / "README.md").read_text(
        "utf-8"
    )


def test_continuing_adds_labels_and_keeps_the_architecture(train_argv, classifier, data, output_directory, tmp_path):
    path = write_jsonl(tmp_path / "new.jsonl", [{"text": "<e1>aspirin</e1> binds <e2>cox1</e2>", "label": "BINDS"}])
    argv = [path if item == data / "dev.jsonl" else item for item in train_argv]
    run_cli(*argv, "--model_name_or_path", classifier, "--recipe", "paper")
    previous, model = load_model(classifier), load_model(output_directory)
    assert model.processor.schema.labels == [*previous.processor.schema.labels, "BINDS"]
    assert (model.config.architecture, model.processor.marker_style) == ("segmcnn", previous.processor.marker_style)
    assert model.config.record["settings"]["learning_rate"] == 3e-5
