"""Named corpora, and the real files if they are available."""

import hashlib
import json
import threading
from collections import Counter
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import huggingface_hub
import pytest
from support import build_marked_rows, get_mentions, get_triples, run_cli, write_jsonl
from vlsp_fixtures import write_corpus

from bertre import BertreError, TrainingJob, load_corpus, read_documents
from bertre.corpora import CORPORA
from bertre.tasks.candidates import find_candidates
from bertre.tasks.coverage import count_misses


@pytest.mark.parametrize(
    ("path", "document_count", "entity_count", "relation_count"),
    [
        ("biored/Dev.PubTator", 100, 3533, 1162),
        ("biored/Dev.BioC.XML", 100, 3533, 1162),
        ("biored/Dev.BioC.JSON", 100, 3533, 1162),
        ("brat-ddi2013/DDICorpusBrat/Train", 714, 14765, 4021),
        ("chemprot-original", 2432, 62147, 15739),
        ("chemprot-scibert", 10065, 20130, 10065),
        ("opennre-jsonl", 1000, 2000, 1000),
        ("pgxcorpus", 945, 6761, 2875),
        ("scierc-dygie", 500, 8094, 4648),
        ("semeval2010-task8/SemEval2010_task8_training", 8000, 16000, 8000),
        ("tacred-sample", 60, 120, 60),
        ("webanno-pcmsp", 273, 13179, 12660),
    ],
)
def test_real_corpora_load_completely(corpora, path, document_count, entity_count, relation_count):
    summary = json.loads(run_cli("inspect", corpora / path, "--json"))
    assert (summary["documents"], summary["entities"], summary["relations"]) == (
        document_count,
        entity_count,
        relation_count,
    )


def test_the_three_biored_files_agree(corpora):
    def read_content(name):
        documents = read_documents(corpora / "biored" / name)
        return [
            (d.id, [(e.start, e.end, e.type, e.concept) for e in d.entities], d.concept_relations) for d in documents
        ]

    assert read_content("Dev.PubTator") == read_content("Dev.BioC.XML") == read_content("Dev.BioC.JSON")


def test_opennre_mentions_equal_their_names(corpora):
    file = corpora / "opennre-jsonl/people-relation/people-relation_val.txt"
    records = map(json.loads, file.read_text(encoding="utf-8").splitlines())
    assert [get_mentions(d) for d in read_documents(file)] == [[r["h"]["name"], r["t"]["name"]] for r in records]


@pytest.mark.parametrize(
    ("name", "directory", "sizes"),
    [
        ("chemprot-13", "chemprot-scibert", {"train": 4169, "validation": 2427, "test": 3469}),
        ("semeval", "semeval2010-task8", {"train": 8000, "test": 2717}),
        ("chemprot", "chemprot-original", {"train": 1020, "validation": 612, "test": 800}),
    ],
)
def test_named_splits_and_their_checksums(corpora, name, directory, sizes):
    assert {split: len(documents) for split, documents in load_corpus(name, corpora / directory).items()} == sizes
    for file, checksum in CORPORA[name].checksums.items():
        assert hashlib.sha256((corpora / directory / file).read_bytes()).hexdigest() == checksum


def test_chemprot_gold_matches_the_official_gold_standard(corpora, tmp_path):
    job = TrainingJob(tmp_path, dataset_name="chemprot", data_dir=corpora / "chemprot-original")
    documents = job.load_splits()["validation"]
    gold = [
        f"{document.id}\t{label}\tArg1:{pair.head.id}\tArg2:{pair.tail.id}"
        for task in [job.define_task(documents)]
        for document in documents
        for pair in find_candidates(document, *task).pairs
        for label in pair.gold
        if label != "no_relation"
    ]
    official = job.data_dir / "chemprot_development/chemprot_development_gold_standard.tsv"
    assert sorted(gold) == sorted(official.read_text().splitlines())


def test_pgxcorpus_matches_hafiane_table_2(corpora, tmp_path):
    job = TrainingJob(tmp_path, dataset_name="pgxcorpus", data_dir=corpora / "pgxcorpus")
    documents = job.load_splits()["train"]
    task = job.define_task(documents)
    labels = Counter(label for d in documents for pair in find_candidates(d, *task).pairs for label in pair.gold)
    assert [labels[label] for label in task[0].labels] == [168, 263, 243, 937, 733, 293, 238]
    assert len({document.source for document in documents}) == 911
    assert ("IL-1B allele 2", "influences", "basal myocardial flow") in get_triples(
        next(d for d in documents if d.id == "14515062_8")
    )
    task = replace(job, candidates="all").define_task(documents)
    generated = [find_candidates(document, *task) for document in documents]
    assert sum(len(candidates.pairs) for candidates in generated) == 2 * 25_540
    assert not any(count_misses(candidates, task[0]) for candidates in generated)


def test_download_is_verified_and_cached(tmp_path, monkeypatch):
    served_file = write_jsonl(tmp_path / "train.txt", build_marked_rows(3))
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    checksums = {"train.txt": hashlib.sha256(served_file.read_bytes()).hexdigest()}
    corpus = replace(CORPORA["chemprot-13"], url=f"http://127.0.0.1:{server.server_port}", checksums=checksums)
    monkeypatch.setitem(CORPORA, "chemprot-13", corpus)
    monkeypatch.setattr(huggingface_hub, "cached_assets_path", lambda *names: tmp_path / "cache")
    try:
        write_jsonl(served_file, build_marked_rows(2))
        with pytest.raises(BertreError, match="does not match its checksum"):
            load_corpus("chemprot-13")
        assert not any((tmp_path / "cache").iterdir())
        served_file.unlink()
        with pytest.raises(BertreError, match="cannot download .* `data_dir`"):
            load_corpus("chemprot-13")
        write_jsonl(served_file, build_marked_rows(3))
        assert len(load_corpus("chemprot-13")["train"]) == 3
        served_file.unlink()
        assert len(load_corpus("chemprot-13")["train"]) == 3
    finally:
        server.shutdown()
        server.server_close()


def test_local_directory_loads_as_a_hub_dataset(tmp_path):
    write_jsonl(tmp_path / "train.jsonl", build_marked_rows(4))
    write_jsonl(tmp_path / "test.jsonl", build_marked_rows(2))
    assert {split: len(documents) for split, documents in load_corpus(str(tmp_path)).items()} == {"train": 4, "test": 2}


def test_vlsp_follows_the_protocol_of_pham(tmp_path, encoder):
    settings = {
        "dataset_name": "vlsp2020",
        "data_dir": write_corpus(tmp_path / "vlsp"),
        "model_name_or_path": encoder(),
    }
    job = TrainingJob(tmp_path / "model", architecture="rbert", recipe="paper", training={"max_steps": 2}, **settings)
    development, final = replace(job, skip_test=True).load_splits(), job.load_splits()
    assert final["train"] == development["train"] + development["validation"] and "validation" not in final

    by_id = {document.id: document for document in final["train"]}
    model = job.build_model(final)
    processor = model.processor
    candidates = find_candidates(by_id["edge_cases.conll"], processor.schema, processor.protocol)
    assert len(candidates.sentences.spans) == 2
    gold = [
        (*(e.get_text(candidates.document.text) for e in (p.head, p.tail)), *p.gold) for p in candidates.pairs if p.gold
    ]
    assert gold == [
        ("Nam", "Hoà,", "PERSONAL-SOCIAL"),
        ("Nam", "TP. HCM.", "LOCATED"),
        ("Lan", "Ðại\u00a0học Huế.", "AFFILIATION"),
    ]
    assert count_misses(candidates, processor.schema) == {"argument_types": 1}
    labels = [processor.schema.labels[i] for e in processor.examples([by_id["edge_cases.conll"]]) for i in e["labels"]]
    assert labels.count("AFFILIATION") == 2

    trainer = job.build_trainer(model, final)
    assert len(trainer.train_dataset) - 1 == len(
        processor.examples([d for d in final["train"] if d.id != "dense.conll"])
    )
    assert len(by_id["dense.conll"].relations) > 200
    assert "OTHER" not in job.run()["test"]["per_label"]
