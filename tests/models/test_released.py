"""Checkpoints of released format versions load, and give the probabilities that they gave."""

import json
import shutil

import numpy as np
import pytest
from checkpoint_support import RELEASED_EXPORTS, load_model
from support import ROOT, compute_probabilities, read_jsonl
from transformers import AutoModel, pipeline

from bertre import BertreError, read_documents

RELEASED_DIRECTORIES = sorted((ROOT / "tests/released").iterdir())


@pytest.mark.parametrize("directory", RELEASED_DIRECTORIES, ids=lambda directory: directory.name)
def test_released_checkpoint_gives_its_probabilities(directory):
    """Each is one ensemble of every architecture, with random weights and a mix of marker styles."""
    ensemble = load_model(directory / "model")
    documents = list(read_documents(directory / "documents.jsonl"))
    assert [document.to_dict() for document in documents] == read_jsonl(directory / "documents.jsonl")
    expected = json.loads((directory / "probabilities.json").read_text())
    for model in (ensemble, *ensemble.members):
        actual = compute_probabilities(model, documents)
        np.testing.assert_allclose(actual, expected[model.config.architecture], atol=2e-5)


@pytest.mark.parametrize("name", ["export", "ensemble", "mixed"])
def test_released_export_gives_its_probabilities_before_and_after_saving(name, tmp_path):
    """These are a format 2 export, an ensemble of two, and an ensemble of an export and a PyTorch model."""
    expected = json.loads((RELEASED_EXPORTS / "probabilities.json").read_text())[name]
    classifier = pipeline("relation-classification", model=str(RELEASED_EXPORTS / name))
    classifier.save_pretrained(tmp_path)
    assert (tmp_path / "model.safetensors").exists() == (name == "mixed")
    assert type(classifier.model).__name__ in repr(classifier)
    for model in (classifier.model, AutoModel.from_pretrained(tmp_path), load_model(tmp_path)):
        assert not any("anchor" in key for key in model.state_dict())
        actual = compute_probabilities(model, ROOT / "tests/released/format-2/documents.jsonl")
        np.testing.assert_allclose(actual, expected, atol=2e-5)


def test_newer_format_requests_an_upgrade(tmp_path):
    config_file = shutil.copytree(RELEASED_EXPORTS / "export", tmp_path / "model") / "config.json"
    config_file.write_text(json.dumps(json.loads(config_file.read_text()) | {"format_version": 99}))
    with pytest.raises(BertreError, match="upgrade bertre"):
        load_model(config_file.parent)
