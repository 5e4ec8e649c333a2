"""WebAnno TSV, against INCEpTION's own test suite if it is available."""

from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

import pytest
from format_samples import write_files
from hypothesis import given
from hypothesis import strategies as st
from support import get_mentions, get_triples

from bertre import BertreError, ReadOptions, read_documents
from bertre.data.report import InputReport

HEADER = "#FORMAT=WebAnno TSV 3.3\n#T_SP=my.Span|value\n#T_RL=my.Link|value|BT_my.Span\n\n\n"


def read_content(directory, content, **options):
    (directory / "a.tsv").write_text(content, encoding="utf-8", newline="")
    return next(read_documents(directory / "a.tsv", ReadOptions(**options)))


def build_content(label):
    return f"{HEADER}#Text=a b\n1-1\t0-1\ta\tX\t_\t_\n1-2\t2-3\tb\tY\t{label}\t1-1\n"


def test_offsets_are_utf16(tmp_path):
    rows = "1-1\t0-2\t𝛼\t_\t_\t_\n1-2\t3-8\tbinds\t_\t_\t_\n1-3\t9-13\tTP53\tGene\t_\t_\n"
    [entity] = read_content(tmp_path, f"{HEADER}#Text=𝛼 binds TP53\n{rows}").entities
    assert (entity.start, entity.end) == (8, 12)


@given(
    st.lists(st.lists(st.text("aé𝛼\\[]|_;*", min_size=1, max_size=4), min_size=1, max_size=4), min_size=1, max_size=3)
)
def test_any_tokens_and_values_are_recovered(sentences):
    def escape_text(text):
        return "".join(f"\\{c}" if c in "\\[]|_;*" else c for c in text)

    content, offset = HEADER, 0
    for number, tokens in enumerate(sentences, 1):
        content += f"\n#Text={escape_text(' '.join(tokens))}\n"
        for index, token in enumerate(tokens, 1):
            end = offset + len(token.encode("utf-16-le")) // 2
            content += f"{number}-{index}\t{offset}-{end}\t{escape_text(token)}\t{escape_text(token)}\t_\t_\t\n"
            offset = end + 1
    with TemporaryDirectory() as directory:
        document = read_content(Path(directory), content)
    assert get_mentions(document) == [entity.type for entity in document.entities] == sum(sentences, [])


def test_layers_and_features_must_be_selected_if_ambiguous(tmp_path):
    header = (
        "#FORMAT=WebAnno TSV 3.2\n#T_SP=my.Span|kind|tone\n#T_RL=my.A|value|BT_my.Span\n#T_RL=my.B|value|BT_my.Span\n"
    )
    content = f"{header}\n\n#Text=a b\n1-1\t0-1\ta\tX\tup\t_\t_\tback\t1-2\n1-2\t2-3\tb\tY\tdown\tforth\t1-1\t_\t_\n"
    with pytest.raises(BertreError, match="the layers are A, B; choose one with `relation_layer`"):
        read_content(tmp_path, content)
    with pytest.raises(BertreError, match="kind, tone; choose one with `entity_feature`"):
        read_content(tmp_path, content, relation_layer="B")
    document = read_content(tmp_path, content, relation_layer="B", entity_feature="tone")
    assert (get_triples(document), document.entities[0].type) == ([("b", "back", "a")], "up")


def test_curated_copy_takes_precedence(tmp_path):
    copies = ["annotation/1.txt/ann", "annotation/1.txt/bo", "curation/1.txt/CURATION_USER", "annotation/2.txt/ann"]
    for copy in [*copies, "annotation/2.txt/INITIAL_CAS", "source/1"]:
        (tmp_path / copy).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"{copy}.tsv").write_text(build_content(Path(copy).name))

    def read_labels(**options):
        return {d.id: d.relations[0].label for d in read_documents(tmp_path, ReadOptions(**options))}

    assert read_labels() == {"1.txt": "CURATION_USER", "2.txt": "ann"}
    (tmp_path / "annotation/2.txt/bo.tsv").write_text(build_content("bo"))
    with pytest.raises(BertreError, match="annotated by ann, bo; choose one with `annotator`"):
        read_labels()
    assert read_labels(annotator="bo") == {"1.txt": "CURATION_USER", "2.txt": "bo"}


def test_java_unicode_escapes_are_decoded(tmp_path):
    rows = "1-1\t0-5\tSäure\tX\t_\t_\n1-2\t6-8\t𝛼\tY\t_\t_\n"
    document = read_content(tmp_path, HEADER + "#Text=S\\u00E4ure \\uD835\\uDEFC \\\\u0041\n" + rows)
    assert (document.text, get_mentions(document)) == ("Säure 𝛼 \\u0041", ["Säure", "𝛼"])


def test_numbered_curated_files_get_distinct_ids(tmp_path):
    texts = {"1.conll/CURATION_USER (1)": "a", "2.conll/CURATION_USER (1)": "c", "3.conll/CURATION_USER": "d"}
    texts |= {"3.conll/CURATION_USER (1)": "d", "flat/CURATION_USER": "e", "flat/CURATION_USER (2)": "f"}
    write_files(tmp_path, {f"{name}.tsv": f"{HEADER}#Text={text}\n1-1\t0-1\t{text}\n" for name, text in texts.items()})
    report = InputReport()
    ids = {document.text: document.id for document in read_documents(tmp_path, ReadOptions(report=report))}
    assert ids == {"a": "1.conll", "c": "2.conll", "d": "3.conll", "e": "flat", "f": "flat/CURATION_USER (2)"}
    assert report.skipped_counts.total() == 1


def test_offsets_that_contradict_the_token_are_refused(tmp_path):
    with pytest.raises(BertreError, match=r"a.tsv:8: token 1-2 is 'b'"):
        read_content(tmp_path, build_content("R").replace("#Text=a b", "#Text=a  b"))


def test_inception_suite_matches_its_xmi(corpora):
    """Each case's XMI is the same document in INCEpTION's native format."""
    compared_count = relation_count = 0
    for directory in sorted((corpora / "webanno-inception-suite/tsv3-suite").iterdir()):
        [document] = read_documents(directory / "reference.tsv")
        if not (directory / "reference.xmi").exists():
            continue
        elements = {
            e.get("{http://www.omg.org/XMI}id"): e for e in ElementTree.parse(directory / "reference.xmi").getroot()
        }
        units = next(e.get("sofaString") for e in elements.values() if e.tag.endswith("Sofa")).encode("utf-16-le")

        def get_covered_text(element, units=units):
            return (
                units[2 * int(element.get("begin")) : 2 * int(element.get("end"))]
                .decode("utf-16-le")
                .strip()
                .replace("\n", " ")
            )

        assert document.text.split() == units.decode("utf-16-le").split() or "NoSpace" in directory.name, directory.name
        links = [e for e in elements.values() if e.get("Governor")]
        expected = [
            (get_covered_text(elements[e.get("Governor")]), get_covered_text(elements[e.get("Dependent")]))
            for e in links
        ]
        assert sorted((head, tail) for head, _, tail in get_triples(document)) == sorted(expected), directory.name
        relation_count += len(expected)
        if spans := [e for e in elements.values() if e.tag.endswith(("}Span", "}NamedEntity"))]:
            actual = [
                (text.replace("\n", " "), entity.type or "")
                for text, entity in zip(get_mentions(document), document.entities, strict=True)
            ]
            expected = [(text, e.get("value", "")) for e in spans if (text := get_covered_text(e))]
            assert sorted(actual) == sorted(expected), directory.name
            compared_count += 1
    assert compared_count > 35 and relation_count > 12
