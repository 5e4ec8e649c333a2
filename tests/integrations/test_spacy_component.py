"""The spaCy component."""

import pickle
import shutil
from configparser import ConfigParser
from importlib.metadata import EntryPoint

import pytest
import spacy
from spacy.tokens import Doc, DocBin, Span
from support import DRUGS, GENES, ROOT, build_document

from bertre import BertreError, Entity, Predictor

TEXT = "aspirin inhibits cox1 while caffeine and tp53."


@pytest.fixture(scope="module", autouse=True)
def load_entry_point():
    (setup := ConfigParser()).read(ROOT / "setup.cfg")
    name, value = setup["options.entry_points"]["spacy_factories"].strip().split(" = ")
    EntryPoint(name, value, "spacy_factories").load()


def build_nlp(model, chemical_label="CHEMICAL", **config):
    nlp = spacy.blank("en")
    labels = dict.fromkeys(DRUGS, chemical_label) | dict.fromkeys(GENES, "GENE") | {"today": "DATE"}
    nlp.add_pipe("entity_ruler").add_patterns([{"label": label, "pattern": word} for word, label in labels.items()])
    nlp.add_pipe("bertre", config={"model": str(model), "precision": "fp32"} | config)
    return nlp


def get_triples(doc):
    def get_text(argument):
        return doc[argument["token_start"] : argument["token_end"]].text

    return [(get_text(item["head"]), item["label"], get_text(item["tail"])) for item in doc._.relations]


def test_component_gives_the_pipelines_relations_for_doc_ents(extractor):
    nlp = build_nlp(extractor, "DRUG", type_map={"DRUG": "CHEMICAL"})
    doc = nlp(TEXT)
    assert get_triples(doc) == [("aspirin", "INHIBITS", "cox1")] and doc.ents[0].label_ == "DRUG"
    document = build_document("{aspirin|CHEMICAL} inhibits {cox1|GENE} while {caffeine|CHEMICAL} and {tp53|GENE}.")
    [expected] = next(Predictor(extractor, precision="fp32").predict(document)).relations
    assert doc._.relations[0]["score"] == pytest.approx(expected.score, abs=1e-4)
    assert [nlp(text)._.relations for text in ("", "word", "today", "<e1>a</e1> <e2>b</e2>")] == [[]] * 4


def test_pipe_scores_a_batch_in_one_forward_pass(extractor):
    nlp, calls = build_nlp(extractor), []
    texts = [TEXT, "word", TEXT.replace("inhibits", "activates")] * 2
    expected = [get_triples(nlp(text)) for text in texts]
    nlp.get_pipe("bertre").pipeline.model.register_forward_hook(lambda *_: calls.append(1))
    assert list(map(get_triples, nlp.pipe(texts, batch_size=3))) == expected and len(calls) == 2


def test_saved_pipeline_is_self_contained(extractor, tmp_path):
    nlp = build_nlp(shutil.copytree(extractor, tmp_path / "model"))
    for _ in range(2):
        nlp.to_disk(tmp_path / "nlp")
    shutil.rmtree(tmp_path / "model")
    for loaded in (spacy.load(tmp_path / "nlp"), pickle.loads(pickle.dumps(nlp))):
        assert loaded(TEXT)._.relations == nlp(TEXT)._.relations != []


def test_relations_survive_doc_serialization(extractor):
    doc = (nlp := build_nlp(extractor))(TEXT)
    [from_bin] = DocBin().from_bytes(DocBin(docs=[doc], store_user_data=True).to_bytes()).get_docs(nlp.vocab)
    from_json = Doc(nlp.vocab).from_json(doc.to_json(["relations"]))
    for restored in (from_bin, from_json, Doc(nlp.vocab).from_bytes(doc.to_bytes())):
        assert list(restored._.relations) == doc._.relations != []


def test_missing_recognizer_is_an_error(extractor):
    with pytest.raises(BertreError, match="add an entity recognizer"):
        build_nlp(extractor)(TEXT, disable=["entity_ruler"])


def test_span_group_replaces_doc_ents(extractor):
    nlp = build_nlp(extractor, spans_key="mentions")
    doc = nlp.make_doc(TEXT)
    doc.spans["mentions"] = [Span(doc, 0, 1, "CHEMICAL", kb_id="D001241"), Span(doc, 2, 3, "GENE")]
    [relation] = nlp(doc)._.relations
    assert relation["head"]["concept"] == "D001241"


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({}, ["today", "X", "Y-zz"]),
        ({"entities": "predicted"}, ["today X", "Y-zz"]),
        ({"spans_key": "found"}, ["today X", "X", "Y-zz"]),
    ],
)
def test_predicted_entities_are_added_to_the_doc(build_model, tmp_path, monkeypatch, config, expected):
    build_model("one-pass", processing={"entities": "predicted"}).save_pretrained(tmp_path)
    entities = [Entity("T1", 0, 7, "CHEMICAL"), Entity("T2", 6, 7, "CHEMICAL"), Entity("T3", 8, 11, "GENE")]
    monkeypatch.setattr(
        "bertre.inference.entity_scorer.EntityScorer.find_entities", lambda _, documents: [entities] * len(documents)
    )
    doc = build_nlp(tmp_path, **config)("today X Y-zz")
    assert [span.text for span in doc.spans.get("found", doc.ents)] == expected
