"""The output directory of `bertre train`: ownership, locking, resuming and failures."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from safetensors.torch import load_file, save_file
from support import run_cli, run_cli_expecting_error
from transformers import TrainerCallback

from bertre import BertreError, TrainingJob
from bertre.utils.manifest import MANIFEST_FILE


@pytest.fixture
def build_job(encoder, data, output_directory):
    def build(training=None, **fields):
        settings = {"max_steps": 10, "save_steps": 3, "per_device_train_batch_size": 8} | (training or {})
        defaults = {"output_dir": output_directory, "model_name_or_path": encoder(), "train_file": [data / "dev.jsonl"]}
        return TrainingJob(**defaults | fields, training=settings)

    return build


def build_trainer(job):
    splits = job.load_splits()
    return job.build_trainer(job.build_model(splits), splits)


def interrupt_at_step_7(job):
    class Interrupt(TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            if state.global_step == 7:
                raise KeyboardInterrupt

    trainer = build_trainer(job)
    trainer.add_callback(Interrupt)
    with pytest.raises(KeyboardInterrupt):
        trainer.train(resume_from_checkpoint=job.begin(trainer))


def read_files(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


def remove_manifests(directory):
    """Make `directory` look like the output of a version without manifests."""
    for path in list(directory.rglob(MANIFEST_FILE)):
        path.unlink()


def assert_same_weights(*directories):
    torch.testing.assert_close(*(load_file(path / "model.safetensors") for path in directories), atol=0, rtol=0)


@pytest.mark.parametrize("flags", [[], ["--overwrite_output_dir"]])
@pytest.mark.parametrize(
    "entry",
    ["checkpoint-1/my_model.pt", "model.safetensors", "tokenizer.json", "README.md", "all_results.json"],
)
def test_foreign_files_are_refused_before_training(train_argv, output_directory, entry, flags):
    (output_directory / entry).parent.mkdir(parents=True)
    (output_directory / entry).write_text("{}")
    message = run_cli_expecting_error(*train_argv, *flags)
    assert f"{entry.partition('/')[0]}, which bertre did not write" in message and "Training" not in message
    assert read_files(output_directory) == {entry: b"{}"}


@pytest.mark.parametrize("has_manifest", [True, False])
def test_only_the_flag_replaces_a_finished_model(train_argv, output_directory, has_manifest):
    run_cli(*train_argv, "--save_steps", 2)
    if not has_manifest:
        remove_manifests(output_directory)
    user_files = {"notes.txt": b"mine", "checkpoint-best/my_model.pt": b"mine", ".features/mine": b"mine"}
    for entry, content in user_files.items():
        (output_directory / entry).parent.mkdir(exist_ok=True)
        (output_directory / entry).write_bytes(content)
    before = read_files(output_directory)
    assert "contains a finished model" in run_cli_expecting_error(*train_argv, "--seed", 1)
    assert read_files(output_directory) == before
    run_cli(*train_argv, "--seed", 1, "--overwrite_output_dir")
    after = read_files(output_directory)
    assert after["model.safetensors"] != before["model.safetensors"]
    assert after["trainer_state.json"] != before["trainer_state.json"]
    assert user_files.items() <= after.items()
    assert not (output_directory / "checkpoint-2").exists()


def test_the_lock_is_held_from_begin_to_finish(build_job):
    job, other_job = build_job({"max_steps": 1}), build_job({"max_steps": 1}, overwrite_output_dir=True)
    splits = job.load_splits()
    trainer = job.build_trainer(job.build_model(splits), splits)
    with ThreadPoolExecutor(1) as executor:  # The lock is re-entrant within a thread.
        trainer.train(resume_from_checkpoint=job.begin(trainer))
        with pytest.raises(BertreError, match="another run is writing"):
            executor.submit(other_job.run).result()
        job.finish(trainer, splits)
        executor.submit(other_job.run).result()


@pytest.mark.parametrize("fields", [{}, {"freeze_encoder": True, "architecture": "mcnn"}])
def test_an_interrupted_run_resumes_to_the_same_weights(build_job, output_directory, tmp_path, caplog, fields):
    build_job(output_dir=tmp_path / "uninterrupted", **fields).run()
    interrupt_at_step_7(build_job(**fields))
    with caplog.at_level("INFO", "bertre"):
        build_job({"logging_steps": 2}, **fields).run()
    assert f"Resuming from {output_directory / 'checkpoint-6'}" in caplog.text
    assert_same_weights(tmp_path / "uninterrupted", output_directory)
    assert not list(output_directory.rglob("*.sqlite"))


def test_other_settings_data_or_weights_do_not_resume(
    build_job, encoder, data, output_directory, tmp_path, monkeypatch
):
    local_encoder = shutil.copytree(encoder(), tmp_path / "encoder")
    fields = {"model_name_or_path": local_encoder}
    interrupt_at_step_7(build_job(**fields))
    before = read_files(output_directory)

    def assert_refused(job, setting):
        with pytest.raises(BertreError, match=rf"other settings \({setting}\)"):
            job.run()
        assert read_files(output_directory) == before

    assert_refused(build_job({"weight_decay": 0.5}, **fields), "weight_decay")
    assert_refused(build_job(max_train_samples=29, **fields), "training data")
    with monkeypatch.context() as patch:
        patch.setattr("bertre.training.recipes._MIN_HEAD_LEARNING_RATE", 0.5)
        assert_refused(build_job(**fields), "head_learning_rate")
    weights = {name: tensor * 2 for name, tensor in load_file(local_encoder / "model.safetensors").items()}
    save_file(weights, local_encoder / "model.safetensors")
    assert_refused(build_job(**fields), "initial weights")
    job = build_job(overwrite_output_dir=True, **fields)
    assert job.begin(trainer := build_trainer(job)) is None
    assert not list(output_directory.glob("checkpoint-*"))
    trainer.finish_run()


def test_an_unfinished_run_without_a_manifest_resumes_from_a_named_checkpoint(build_job, output_directory):
    interrupt_at_step_7(build_job())
    remove_manifests(output_directory)
    (output_directory / ".unfinished.json").write_text("{}")
    with pytest.raises(BertreError, match="resume_from_checkpoint=.*checkpoint-6"):
        build_job().run()
    build_job({"resume_from_checkpoint": str(output_directory / "checkpoint-6")}).run()
    assert json.loads((output_directory / "trainer_state.json").read_text())["global_step"] == 10
    assert not (output_directory / ".unfinished.json").exists()


def test_divergence_saves_nothing_and_does_not_block_the_next_run(train_argv, output_directory):
    message = run_cli_expecting_error(*train_argv, "--learning_rate", 1e6, "--max_steps", 40)
    assert "training diverged" in message and "--learning_rate" in message
    assert not read_files(output_directory)
    run_cli(*train_argv)


def test_divergence_keeps_the_model_that_was_to_be_overwritten(train_argv, output_directory):
    run_cli(*train_argv)
    before = read_files(output_directory)
    run_cli_expecting_error(*train_argv, "--learning_rate", 1e6, "--max_steps", 40, "--overwrite_output_dir")
    assert read_files(output_directory) == before


@pytest.mark.parametrize("size_ratio", [0.5, 1.2], ids=["weights", "optimizer"])
def test_a_failed_write_is_reported_and_the_run_can_be_repeated(train_argv, output_directory, tmp_path, size_ratio):
    resource = pytest.importorskip("resource")
    run_cli(*train_argv, "--output_dir", tmp_path / "reference")
    max_size = int(size_ratio * (tmp_path / "reference/model.safetensors").stat().st_size)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_size, limits[1]))  # Writes fail as they do on a full disk.
    try:
        message = run_cli_expecting_error(*train_argv)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert f"cannot write {output_directory / 'checkpoint-2'}" in message
    run_cli(*train_argv)
    assert_same_weights(tmp_path / "reference", output_directory)


@pytest.mark.parametrize("flag", ["--output_dir", "--rejects", "--feature_cache"])
def test_outputs_inside_the_input_are_refused(train_argv, data, tmp_path, flag):
    (input_directory := tmp_path / "input").mkdir()
    shutil.copy(data / "dev.jsonl", input_directory)
    message = run_cli_expecting_error(*train_argv, "--test_file", input_directory, flag, input_directory / "output")
    assert f"{flag} ({input_directory / 'output'}) is inside the input" in message
    assert list(read_files(input_directory)) == ["dev.jsonl"]


def test_a_user_file_in_a_checkpoint_is_kept(build_job, output_directory):
    interrupt_at_step_7(build_job(entities="given"))
    (output_directory / "checkpoint-6" / "notes.txt").write_text("mine")
    for _ in range(2):  # The first run resumes, and the second writes the checkpoint again.
        build_job(entities="given", overwrite_output_dir=True).run()
        assert read_files(output_directory / "checkpoint-6") == {"notes.txt": b"mine"}


def test_saving_another_model_removes_the_results_of_a_run(build_job, build_model, output_directory):
    build_job({"max_steps": 1}).run()
    assert (output_directory / "all_results.json").exists()
    build_model("mlp").save_pretrained(output_directory)
    assert not (output_directory / "all_results.json").exists()
