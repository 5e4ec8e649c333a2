"""Saving into a directory, and validation of what is saved and loaded."""

import errno
import os
import shutil
from pathlib import Path

import pytest
import torch
from checkpoint_support import RELEASED_EXPORTS, assert_same_probabilities, load_model, read_files
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from transformers import AutoModel, modeling_utils

from bertre import BertreError, EnsembleForRelationClassification
from bertre.utils.manifest import OutputDirectory, OutputKind


@pytest.fixture(scope="module")
def model(build_model):
    return build_model("rbert")


@pytest.fixture
def directory(model, tmp_path):
    model.save_pretrained(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("previous", ["ensemble", "shards", "added tokens", "export", "mixed"])
def test_save_removes_the_previous_models_files_only(model, build_model, directory, tmp_path, previous):
    output = tmp_path / "output"
    if previous == "ensemble":
        EnsembleForRelationClassification.from_members([directory, directory]).save_pretrained(output)
    elif previous == "shards":
        build_model("mlp").save_pretrained(output, max_shard_size="40KB")
    elif previous == "added tokens":
        build_model("mlp", "phobert", processing={"marker_style": "special"}).save_pretrained(output)
    else:  # These have no manifest.
        shutil.copytree(RELEASED_EXPORTS / previous, output)
    (output / "notes.txt").write_text("mine")
    model.save_pretrained(output)
    assert set(os.listdir(output)) == {*os.listdir(directory), "notes.txt"}
    assert_same_probabilities(output, model)


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "added_tokens.json", "README.md"])
def test_save_refuses_the_users_file(model, tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(BertreError, match=f"{name}, which bertre did not write"):
        model.save_pretrained(tmp_path)
    assert read_files(tmp_path) == {name: b"{}"}


def test_save_refuses_the_users_file_beside_a_model_without_manifest(model, directory):
    (directory / ".bertre-manifest").unlink()
    (directory / "model.onnx").write_text("mine")
    with pytest.raises(BertreError, match="contains model.onnx, which"):
        model.save_pretrained(directory)


@pytest.mark.parametrize("has_manifest", [True, False])
@pytest.mark.parametrize("name", ["model.safetensors", "README.md"])
def test_save_refuses_a_symlink_in_place_of_its_file(model, directory, tmp_path, name, has_manifest):
    (directory / name).symlink_to((directory / name).replace(tmp_path / name))
    if not has_manifest:
        (directory / ".bertre-manifest").unlink()
    with pytest.raises(BertreError, match=f"contains {name}, which"):
        model.save_pretrained(directory)
    assert (directory / name).is_symlink()
    assert_same_probabilities(directory, model)


def test_save_refuses_weights_that_were_copied_over_its_own(model, directory):
    (directory / "model.safetensors").write_bytes(b"mine")
    with pytest.raises(BertreError, match="contains model.safetensors, which"):
        model.save_pretrained(directory)
    assert (directory / "model.safetensors").read_bytes() == b"mine"


def test_training_results_are_removed_only_with_their_model(model, build_model, directory):
    with OutputDirectory(directory, OutputKind("training result")).publish() as staging_directory:
        (staging_directory / "all_results.json").write_text("{}")
    load_model(directory).save_pretrained(directory)
    assert (directory / "all_results.json").exists()
    build_model("mlp").save_pretrained(directory)
    assert not (directory / "all_results.json").exists()


def test_loaded_model_can_be_saved_over_its_own_directory(model, directory):
    loaded = load_model(directory)
    loaded.save_pretrained(directory, max_shard_size="40KB")
    assert not (directory / "model.safetensors").exists()
    assert_same_probabilities(loaded, model)
    assert_same_probabilities(directory, model)


def test_interrupt_at_any_rename_leaves_a_complete_model(model, build_model, directory, tmp_path, monkeypatch):
    replacement, rename = build_model("mlp", "roberta"), Path.replace
    architectures = []
    for rename_count in range(8):
        output, renames = shutil.copytree(directory, tmp_path / str(rename_count)), iter(range(rename_count))

        def rename_until_killed(source, target, renames=renames):
            if next(renames, None) is None:
                raise KeyboardInterrupt
            return rename(source, target)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Path, "replace", rename_until_killed)
            replacement.save_pretrained(output)
        loaded = AutoModel.from_pretrained(output)
        architectures.append(loaded.config.architecture)
        assert_same_probabilities(loaded, model if architectures[-1] == "rbert" else replacement)
    assert set(architectures) == {"rbert", "mlp"}


def test_full_disk_raises_os_error_and_keeps_the_previous_model(model, directory, monkeypatch):
    def fail_to_write(*_, **__):
        raise SafetensorError("Error while serializing: I/O error: No space left on device (os error 28)")

    expected = read_files(directory)
    monkeypatch.setattr(modeling_utils, "safe_save_file", fail_to_write)
    with pytest.raises(OSError) as raised:
        model.save_pretrained(directory)
    assert raised.value.errno == errno.ENOSPC and read_files(directory) == expected


def test_files_get_the_default_mode_or_keep_their_own(model, directory):
    weights, config = directory / "model.safetensors", directory / "config.json"
    assert weights.stat().st_mode == config.stat().st_mode
    weights.chmod(0o640)
    model.save_pretrained(directory)
    assert weights.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_non_finite_weights_are_neither_saved_nor_loaded(directory, tmp_path, value):
    diverged = load_model(directory)
    diverged.classifier.bias.data[0] = value
    with pytest.raises(BertreError, match="classifier.bias are not finite"):
        diverged.save_pretrained(tmp_path / "diverged")
    assert not (tmp_path / "diverged").exists()
    weights = load_file(directory / "model.safetensors") | {"classifier.bias": diverged.classifier.bias.data}
    save_file(weights, tmp_path / "weights", {"format": "pt"})
    (tmp_path / "weights").replace(directory / "model.safetensors")
    with pytest.raises(BertreError, match="classifier.bias are not finite"):
        load_model(directory)


@pytest.mark.parametrize(
    "options",
    [{"num_labels": 5, "ignore_mismatched_sizes": True}, {"num_labels": 5}, {"id2label": dict(enumerate("abc"))}],
)
def test_label_overrides_are_refused(directory, options):
    with pytest.raises(BertreError, match="`num_labels`.*`from_encoder`"):
        load_model(directory, **options)


def test_unused_options_are_refused(model, directory):
    with pytest.raises(BertreError, match="does not use `private`"):
        model.save_pretrained(directory, private=True)
    with pytest.raises(BertreError, match="`dtype`"):
        load_model(RELEASED_EXPORTS / "export", dtype=torch.bfloat16)
