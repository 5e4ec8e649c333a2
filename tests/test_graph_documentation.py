"""The snippets of docs/graph.md."""

from concept_support import build_concept_documents
from support import ROOT
from test_documentation import run_snippets

from bertre import write_documents


def test_documented_path_leads_from_pubtator_to_sentences(encoder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("Train", "Dev", "Test")):
        documents = build_concept_documents(8, seed)
        for relation in (relation for document in documents for relation in document.concept_relations):
            relation.label = "Bind"
        write_documents(documents, f"{name}.PubTator")
    assert run_snippets(ROOT / "docs/graph.md", encoder()) == 6
    sentences = [line.split(maxsplit=3) for line in capsys.readouterr().out.splitlines() if line.startswith("  ")]
    texts = {document.id: document.text for document in documents}
    assert sentences and all(part in texts[id] for id, _, _, sentence in sentences for part in sentence.split(" … "))
