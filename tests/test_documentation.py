"""The snippets of the README and the tutorial, the docstring examples, and the generated API reference."""

import doctest
import inspect
import re
import shlex
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from support import ROOT, build_extraction_documents, run_cli

import bertre

sys.path.insert(0, str(ROOT / "scripts"))
import generate_api_reference

ENTRIES = dict(generate_api_reference.list_entries())
PUBTATOR = """1|t|aspirin inhibits cox1 while caffeine and tp53.
1|a|word.
1\t0\t7\taspirin\tChemicalEntity\tD1
1\t17\t21\tcox1\tGeneOrGeneProduct\t5742
1\t28\t36\tcaffeine\tChemicalEntity\tD2
"""


def write_collection(directory, **type_map):
    documents = build_extraction_documents(24)
    for document in documents:
        document.entities = [replace(e, type=type_map.get(e.type, e.type)) for e in document.entities]
    bertre.write_documents(documents, directory)


def write_annotations_and_abstracts():
    for name in ("annotations", "held_out"):
        write_collection(name)
    Path("abstracts").mkdir()
    Path("abstracts/1.txt").write_text("aspirin inhibits cox1.")


def run_command(line, encoder):
    """Run a `bertre` command line. Training uses the tiny encoder for two steps."""
    argv = shlex.split(line.replace("\\\n", " "), comments=True)[1:]
    if argv[0] == "train":
        is_local = any(Path(word, "config.json").exists() for word in argv)
        argv += ["--max_steps", 2, *([] if is_local else ["--model_name_or_path", encoder])]
    run_cli(*argv)


def run_snippets(page, encoder):
    """Run the Python blocks and the `bertre` commands of a page, and return their count."""
    snippet_count, namespace = 0, {}
    for language, block in re.findall(r"```(bash|python)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL):
        if language == "python":
            exec(block, namespace)
            snippet_count += 1
        for line in re.findall(r"^bertre (?:.*\\\n)*.*", block, re.MULTILINE):
            run_command(line, encoder)
            snippet_count += 1
    return snippet_count


def test_readme_snippets_run(encoder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    run_command(re.search(r"bertre train (.*\\\n)*.*", (ROOT / "Makefile").read_text())[0], encoder())
    write_annotations_and_abstracts()
    assert run_snippets(ROOT / "README.md", encoder()) == 6
    assert "'text': 'Ibrutinib'" in capsys.readouterr().out
    assert (tmp_path / "relations.csv").is_file() and (tmp_path / "report.html").is_file()


def test_tutorial_snippets_run(encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for split in ("Train", "Test"):
        write_collection(f"DDICorpusBrat/{split}", CHEMICAL="DRUG", GENE="DRUG")
    (tmp_path / "abstracts.PubTator").write_text(PUBTATOR)
    assert run_snippets(ROOT / "docs/tutorial.md", encoder()) == 8
    assert all((tmp_path / name).exists() for name in ("ddi.html", "edges.csv", "ddi-2/model.safetensors"))


def test_entity_snippets_run(encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_annotations_and_abstracts()
    assert run_snippets(ROOT / "docs/entities.md", encoder()) == 3


@pytest.mark.parametrize("name", [name for name, item in ENTRIES.items() if ">>>" in (item.__doc__ or "")])
def test_docstring_example_runs(name, encoder, extractor, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(data, ".", dirs_exist_ok=True)
    shutil.copytree(encoder(), "encoder")
    shutil.copytree(extractor, "model")
    write_collection("annotations")
    example = doctest.DocTestParser().get_doctest(inspect.cleandoc(ENTRIES[name].__doc__), {}, name, None, 0)
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example).failed == 0


def test_public_names_have_reference_docstrings():
    incomplete = []
    for name, item in ENTRIES.items():
        docstring = item.__doc__ or ""
        if not docstring or docstring.startswith(f"{name}("):  # A dataclass generates the latter.
            incomplete.append(name)
        elif inspect.isfunction(item):
            signature = inspect.signature(item)
            parameters = [key for key in signature.parameters if key not in ("self", "cls")]
            incomplete += [f"{name}: {key}" for key in parameters if f"{key}:" not in docstring]
            if signature.return_annotation not in (None, "None") and not re.search("Returns:|Yields:", docstring):
                incomplete.append(f"{name}: Returns")
    assert not incomplete


def test_api_reference_is_current():
    assert generate_api_reference.PAGE.read_text(encoding="utf-8") == generate_api_reference.build_page(), (
        "run make docs"
    )


def test_links_between_pages_resolve():
    broken = []
    for page in (ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md"), *ROOT.glob("model_cards/*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / path if path else page
            text = target.read_text(encoding="utf-8") if target.is_file() else ""
            anchors = {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in re.findall(r"^#+ (.*)", text, re.M)}
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken
