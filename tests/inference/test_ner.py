"""Entity recognition with an external tagger."""

import json

import pytest
import torch
from support import get_triples, run_cli, run_cli_expecting_error
from transformers import AutoModelForTokenClassification, AutoTokenizer, pipeline

from bertre import read_documents


@pytest.fixture(scope="module")
def tagger(encoder, tmp_path_factory):
    """A tagger whose weights are set to recognize two words."""
    directory, tokenizer = tmp_path_factory.mktemp("tagger"), AutoTokenizer.from_pretrained(encoder())
    labels = dict(enumerate(["O", "B-Drug", "B-GENE"]))
    model = AutoModelForTokenClassification.from_pretrained(encoder(), id2label=labels, num_hidden_layers=0)
    with torch.no_grad():
        embeddings = model.bert.embeddings.word_embeddings.weight
        embeddings.zero_()[:, 0] = 50
        embeddings[tokenizer.convert_tokens_to_ids(["aspirin", "cox1"]), [1, 2]] = 100
        model.classifier.weight.copy_(torch.eye(3, 32))
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


def test_ner_finds_the_entities_of_raw_text(extractor, tagger, tmp_path):
    (tmp_path / "raw.txt").write_text("Word " * 900 + "here.\n\naspirin inhibits cox1 while word and word.")
    argv = ["predict", extractor, tmp_path / "raw.txt", "--type_map", "Drug=CHEMICAL", "--probabilities"]
    [document] = read_documents([json.loads(run_cli(*argv, "--ner", tagger))])
    assert [(head, tail) for head, _, tail in get_triples(document)] == [("aspirin", "cox1")]


def test_invalid_ner_model_is_refused(extractor, encoder, data, tmp_path):
    argv = ["predict", extractor, data / "dev.jsonl", "--ner"]
    assert "token-classification model" in run_cli_expecting_error(*argv, encoder())
    assert str(tmp_path / "missing") in run_cli_expecting_error(*argv, tmp_path / "missing")


@pytest.mark.parametrize(("precision", "expected"), [("fp32", torch.float32), ("bf16", torch.bfloat16)])
def test_precision_applies_to_the_tagger(extractor, tagger, precision, expected):
    ner, dtypes = pipeline("token-classification", model=str(tagger)), set()
    ner.model.classifier.register_forward_hook(lambda module, inputs, output: dtypes.add(output.dtype))
    options = {"ner": ner, "precision": precision, "type_map": {"Drug": "CHEMICAL"}}
    pipeline("relation-classification", model=str(extractor), **options)("aspirin inhibits cox1.")
    assert dtypes == {expected}
