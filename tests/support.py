"""Builders and runners that the tests share."""

import io
import json
import os
import random
import re
import socket
import string
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf
from tokenizers.pre_tokenizers import ByteLevel

from bertre import Document, Entity, Predictor, Relation
from bertre.cli import main

ROOT = Path(__file__).parent.parent
FAMILIES = ["bert", "roberta", "xlm-roberta", "distilbert", "modernbert"]
DRUGS, GENES = ["aspirin", "imatinib", "caffeine"], ["cox1", "tp53", "egfr"]
VERBS = {"inhibits": "INHIBITS", "activates": "ACTIVATES", "and": None}
WORDS = [*DRUGS, *GENES, *VERBS, "while", "word", "binds", "chemical", "gene"]
LETTERS = string.ascii_letters + string.digits + string.punctuation + "αàòđĐ"


def build_encoder(family, directory):
    if family in ("bert", "distilbert", "modernbert"):
        tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *LETTERS, *(f"##{c}" for c in LETTERS)]
        tokenizer = hf.BertTokenizer({token: i for i, token in enumerate(tokens)}, do_lower_case=False)
    elif family == "roberta":
        tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *sorted(ByteLevel.alphabet())]
        tokenizer = hf.RobertaTokenizer({token: i for i, token in enumerate(tokens)}, [])
    elif family == "xlm-roberta":
        pieces = [(piece, -1.0) for piece in ["▁", *(f"▁{word}" for word in WORDS), *LETTERS]]
        tokenizer = hf.XLMRobertaTokenizer([(t, 0.0) for t in ("<s>", "<pad>", "</s>", "<unk>", "<mask>")] + pieces)
    else:
        (directory / "vocab.txt").write_text("".join(f"{c} 1\n{c}@@ 1\n" for c in LETTERS), encoding="utf-8")
        (directory / "bpe.codes").write_text("")
        tokenizer, family = hf.PhobertTokenizer(str(directory / "vocab.txt"), str(directory / "bpe.codes")), "roberta"
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    if family == "distilbert":
        sizes = {"dim": 32, "n_layers": 2, "n_heads": 2, "hidden_dim": 64}
    if family == "modernbert":
        sizes |= {"local_attention": 16, "bos_token_id": 2, "eos_token_id": 3, "cls_token_id": 2, "sep_token_id": 3}
    ids = {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}
    config = hf.AutoConfig.for_model(family, max_position_embeddings=514, initializer_range=0.1, **ids, **sizes)
    torch.manual_seed(0)
    hf.AutoModelForMaskedLM.from_config(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


def build_document(markup, relations=None, id="d1", **fields):
    """Parse `"{aspirin|CHEMICAL} binds {cox1}"` with relations `[(1, 2, "BINDS")]`. Entities are T1, T2, …"""
    text, entities = "", []
    for index, part in enumerate(re.split(r"\{(.*?)\}", markup, flags=re.DOTALL)):
        if index % 2:
            part, _, type = part.partition("|")
            entities.append(Entity(f"T{len(entities) + 1}", len(text), len(text) + len(part), type or None))
        text += part
    relation_list = (
        None if relations is None else [Relation(f"T{head}", f"T{tail}", *label) for head, tail, *label in relations]
    )
    return Document(id, text, entities, relation_list, **fields)


def build_extraction_documents(count, seed=0):
    """Each sentence has two clauses, so a pair's label depends on its position."""
    generator, documents = random.Random(seed), []
    for number in range(count):
        verbs = generator.sample(list(VERBS), 2)
        clauses = [f"{{{generator.choice(DRUGS)}|CHEMICAL}} {v} {{{generator.choice(GENES)}|GENE}}" for v in verbs]
        relations = [(2 * i + 1, 2 * i + 2, VERBS[verb]) for i, verb in enumerate(verbs) if VERBS[verb]]
        documents.append(
            build_document(" while ".join(clauses) + " word" * (number % 3) + ".", relations, f"d{number}")
        )
    return documents


def build_marked_rows(count):
    generator = random.Random(0)
    return [
        {"text": f"<e1>{generator.choice(DRUGS)}</e1> {verb} <e2>{generator.choice(GENES)}</e2> {n}", "label": label}
        for n, (verb, label) in enumerate(generator.choices([(v, VERBS[v] or "Other") for v in VERBS], k=count))
    ]


def write_jsonl(path, rows):
    records = (row.to_dict() if isinstance(row, Document) else row for row in rows)
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    return path


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line]


def get_mentions(document):
    return [entity.get_text(document.text) for entity in document.entities]


def get_triples(document):
    text = {entity.id: entity.get_text(document.text) for entity in document.entities}
    return [(text[relation.head], relation.label, text[relation.tail]) for relation in document.relations]


def compute_probabilities(model, documents, **options):
    predictor = Predictor(model, **{"precision": "fp32"} | options)
    return np.concatenate([scored.probabilities for scored in predictor.score(documents)])


def run_cli(*argv):
    """Run the command line in this process, and return what it printed."""
    with redirect_stdout(io.StringIO()) as output:
        main([str(word) for word in argv])
    return output.getvalue()


def run_cli_expecting_error(*argv):
    """Run the command line, assert that it fails, and return its stderr."""
    with redirect_stderr(io.StringIO()) as output, pytest.raises(SystemExit) as exit_info:
        run_cli(*argv)
    assert exit_info.value.code
    return output.getvalue()


def run_python(*argv, env=None, **options):
    """Run a new interpreter, and return what it printed."""
    command = [sys.executable, *map(str, argv)]
    result = subprocess.run(
        command, env=os.environ | (env or {}), capture_output=True, text=True, timeout=600, **options
    )
    assert result.returncode == 0, result.stderr[-4000:]
    return result.stdout


def launch_two_processes(*argv):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
    launch = ["--multi_gpu", "--num_processes", 2, "--main_process_ip", "127.0.0.1", "--main_process_port", port]
    env = {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    return run_python("-m", "accelerate.commands.launch", *launch, *argv, env=env)
