"""Tiny encoders and models, built once. No test downloads anything."""

import os

os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"

from functools import cache
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from support import build_encoder, build_extraction_documents, build_marked_rows, run_cli, write_jsonl

from bertre import AutoModelForRelationClassification, RelationProcessor

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """Return a function from a family's name to the directory of a tiny pretraining checkpoint."""
    return cache(lambda family="bert": str(build_encoder(family, tmp_path_factory.mktemp(family))))


@pytest.fixture(scope="session")
def build_model(encoder):
    def build(architecture, family="bert", documents=None, processing=None, **config):
        documents = documents or build_extraction_documents(20)
        processor = RelationProcessor.from_encoder(encoder(family), documents, **processing or {})
        torch.manual_seed(0)
        model = AutoModelForRelationClassification.from_encoder(
            encoder(family), architecture=architecture, processor=processor, **config
        )
        with torch.no_grad():  # At their initial scale, heads are nearly constant, which would hide bugs.
            for name, parameter in model.named_parameters():
                if not name.startswith("encoder."):
                    parameter.add_(torch.randn_like(parameter) * parameter.shape[-1] ** -0.5 * 0.5)
        return model.eval()

    return build


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data")
    write_jsonl(directory / "train.jsonl", build_extraction_documents(150))
    write_jsonl(directory / "dev.jsonl", build_extraction_documents(30, seed=1))
    write_jsonl(directory / "marked.jsonl", build_marked_rows(60))
    return directory


@pytest.fixture(scope="session")
def extractor(encoder, data, tmp_path_factory):
    """A trained model of the default architecture for documents, without a tagger."""
    directory = tmp_path_factory.mktemp("models") / "extractor"
    files = ["--train_file", data / "train.jsonl", "--validation_file", data / "dev.jsonl"]
    settings = ["--num_train_epochs", 12, "--learning_rate", 2e-3, "--head_learning_rate", 2e-3]
    settings += ["--entities", "given", "--entity_type_mask_rate", 0.2]
    run_cli("train", "--model_name_or_path", encoder(), *files, *settings, "--output_dir", directory)
    return directory


@pytest.fixture(scope="session")
def classifier(encoder, data, tmp_path_factory):
    """A model trained for one epoch on given pairs."""
    directory = tmp_path_factory.mktemp("models") / "classifier"
    settings = ["--train_file", data / "marked.jsonl", "--num_train_epochs", 1]
    run_cli("train", "--model_name_or_path", encoder(), *settings, "--output_dir", directory)
    return directory


@pytest.fixture(scope="session")
def corpora():
    directory = os.environ.get("BERTRE_CORPORA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("set BERTRE_CORPORA to a directory of real corpora")
    return Path(directory)
