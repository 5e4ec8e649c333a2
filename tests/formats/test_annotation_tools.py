"""Exports of Label Studio, doccano and Prodigy, and Label Studio tasks as output."""

import json
import shutil
import zipfile
from collections import Counter

import pytest
from format_samples import SAMPLES, write_files
from hypothesis import given
from hypothesis import strategies as st
from support import build_document, build_extraction_documents, get_mentions, get_triples, run_cli, write_jsonl

from bertre import BertreError, Entity, ReadOptions, Relation, Schema, read_documents, write_documents
from bertre.data.report import InputReport
from bertre.formats import archives, locate_documents

TEXT = "𠮷田 works at ソニー 😀 in Tokyo"


def read(source, **options):
    """Return the documents, and the counts of skipped input by cause."""
    report = InputReport()
    documents = list(read_documents(source, ReadOptions(report=report, **options)))
    return documents, {cause: count for (_, cause), count in report.skipped_counts.items()}


def count_utf16_units(text):
    return len(text.encode("utf-16-le")) // 2


def build_region(id, mention, label="X", text=TEXT, count=len):
    start = count(text[: text.index(mention)])
    value = {"start": start, "end": start + count(mention), "text": mention.replace("\n", "\\n"), "labels": [label]}
    return {"id": id, "from_name": "label", "to_name": "text", "type": "labels", "value": value}


def build_annotation(labels=("R",), direction="right", **fields):
    link = {"type": "relation", "from_id": "a", "to_id": "b", "direction": direction, "labels": list(labels)}
    return {"result": [link, build_region("a", "𠮷田"), build_region("b", "Tokyo")], **fields}


def build_task(*annotations, **fields):
    return {"id": 7, "data": {"text": TEXT}, "annotations": list(annotations), "predictions": [31], **fields}


@pytest.mark.parametrize(
    ("direction", "labels", "expected"),
    [
        ("right", ["R"], [("𠮷田", "R", "Tokyo")]),
        ("left", ["R"], [("Tokyo", "R", "𠮷田")]),
        ("bi", ["R"], [("𠮷田", "R", "Tokyo"), ("Tokyo", "R", "𠮷田")]),
        ("right", ["R", "S"], [("𠮷田", "R", "Tokyo"), ("𠮷田", "S", "Tokyo")]),
        ("right", [], [("𠮷田", None, "Tokyo")]),
    ],
)
def test_label_studio_directions_and_labels(direction, labels, expected):
    [document], _ = read([build_task(build_annotation(labels, direction))])
    assert (document.id, get_triples(document)) == ("7", expected)


@pytest.mark.parametrize(
    ("annotator", "has_ground_truth", "expected"),
    [(None, False, "latest"), ("1", False, "first"), ("b@example.org", False, "latest"), ("1", True, "truth")],
)
def test_label_studio_reads_one_annotation_of_a_task(annotator, has_ground_truth, expected):
    task = build_task(
        build_annotation(
            ["latest"], updated_at="2024-02-01T00:00:00Z", completed_by={"id": 2, "email": "b@example.org"}
        ),
        build_annotation(["first"], updated_at="2024-01-01T00:00:00Z", completed_by=1),
        build_annotation(["truth"], updated_at="2023-01-01T00:00:00Z", ground_truth=has_ground_truth),
        build_annotation(["cancelled"], updated_at="2025-01-01T00:00:00Z", completed_by=1, was_cancelled=True),
    )
    [document], skipped = read([task], annotator=annotator)
    assert [relation.label for relation in document.relations] == [expected]
    assert skipped["cancelled"] == 1 and sum(skipped.values()) == 3


def test_label_studio_tasks_without_a_submitted_annotation_are_unlabelled():
    tasks = [
        build_task(build_annotation(was_cancelled=True)),
        build_task(predictions=[build_annotation()]),
        build_task({"result": []}),
    ]
    documents, skipped = read(tasks)
    states = [(document.raw, len(document.entities), document.relations) for document in documents]
    assert states == [(True, 0, None), (False, 2, None), (False, 0, [])]
    assert skipped == {"cancelled": 1, "a prediction that nobody has submitted": 1}


@pytest.mark.parametrize("count", [len, count_utf16_units])
def test_label_studio_offset_units_are_decided_by_the_mentions(count):
    text = "😀😀 protein\nkinase binds 𝛼-TP53"
    regions = [build_region(mention, mention, text=text, count=count) for mention in ("protein\nkinase", "𝛼-TP53")]
    [document], _ = read([build_task({"result": regions}, data={"title": "protein", "body": text})])
    assert get_mentions(document) == ["protein\nkinase", "𝛼-TP53"]
    assert document.extra == {"title": "protein"}


def test_label_studio_counts_the_results_that_it_cannot_use():
    annotation = build_annotation()
    choice = {"id": "a", "type": "choices", "value": {"start": 0, "end": 2, "choices": ["negated"]}}
    annotation["result"] += [choice, {"type": "textarea", "value": {"text": ["comment"]}}]
    [document], skipped = read([build_task(annotation)])
    assert [entity.type for entity in document.entities] == ["X", "X"]
    assert sum(skipped.values()) == 2


def test_label_studio_errors_name_the_remedy():
    task = build_task(data={"title": "a", "body": "b"})
    assert read([task], column_map={"text": "body"})[0][0].text == "b"
    for record, message in [
        (task, "column_map=text=KEY"),
        (build_task(build_annotation(), data={"text": f"An edit. {TEXT}"}), "restore the text"),
        (build_task(build_annotation(direction="up")), "right, left or bi"),
        ({"text": TEXT, "label": [], "annotation_id": 1, "lead_time": 2.0}, "export the project as JSON"),
    ]:
        with pytest.raises(BertreError, match=message):
            read([record])


def submit_predictions(path):
    """Return the export after an annotator has submitted each prediction, with only the keys that the editor keeps."""
    tasks = json.loads(path.read_text(encoding="utf-8"))
    keys = ("id", "from_name", "to_name", "type", "value", "from_id", "to_id", "direction", "labels")
    for number, task in enumerate(tasks, 1):
        results = [{key: item[key] for key in keys if key in item} for item in task["predictions"][0]["result"]]
        task |= {"id": number, "annotations": [{"result": results, "was_cancelled": False}], "predictions": [number]}
    return tasks


def test_label_studio_round_trip_keeps_what_the_editor_discards(tmp_path):
    document = build_document(
        "😀 {CYP2C9 and 2C19|GENE} {binds} {b|DRUG}", [(1, 3, "R"), (1, 3, "S")], given_pairs=True
    )
    document.entities[0].fragments, document.entities[0].concept = [(2, 5), (13, 17)], "1557"
    document.relations[0].attributes, document.extra = {"negated": True}, {"source_id": "9"}
    document.sentences = [(0, len(document.text))]
    expected = document.to_dict()
    document.relations[0].score = document.entities[0].score = 0.5
    write_documents([document], tmp_path / "tasks.json", format="label-studio")
    tasks = submit_predictions(tmp_path / "tasks.json")
    assert read(tasks)[0][0].to_dict() == read(tmp_path / "tasks.json", annotator="bertre")[0][0].to_dict() == expected
    tasks[0]["annotations"][0]["result"][0]["value"] |= {"end": 8, "text": "CYP2C9"}
    assert read(tasks)[0][0].entities[0] == Entity("T1", 2, 8, "GENE")


def test_label_studio_output_has_one_link_per_pair_and_notes_the_interface(tmp_path):
    document = build_document("{a|A} {b|A} {c|<B>}", [(1, 2, "with"), (1, 3, "R"), (1, 3, "S")])
    document.entities.append(Entity("T1#2", 0, 1, "A"))
    document.relations.append(Relation("T1#2", "T2", "R"))
    report, schema = InputReport(), Schema(["no", "with", "R", "S", "unused"], "no", symmetric=["with"])
    write_documents([document], tmp_path / "tasks.json", format="label-studio", schema=schema, report=report)
    results = json.loads((tmp_path / "tasks.json").read_text())[0]["predictions"][0]["result"]
    links = [(item["from_id"], item["to_id"], item["direction"], item["labels"]) for item in results[4:]]
    assert links == [("T1", "T2", "bi", ["with"]), ("T1", "T3", "right", ["R", "S"]), ("T1_23_2", "T2", "right", ["R"])]
    [note] = report.notes
    assert '<Relation value="unused"/>' in note and '<Label value="&lt;B&gt;"/>' in note and '"no"' not in note


def test_label_studio_export_goes_through_train_predict_and_train_again(tmp_path, encoder):
    def write_export(name, documents):
        write_documents(documents, tmp_path / "gold.json", format="label-studio", overwrite=True)
        (tmp_path / name).write_text(json.dumps(submit_predictions(tmp_path / "gold.json")))
        return tmp_path / name

    export = write_export("export.json", build_extraction_documents(60))
    settings = ["--learning_rate", 3e-3, "--head_learning_rate", 3e-3, "--entities", "given"]
    first, second, tasks = tmp_path / "first", tmp_path / "second", tmp_path / "tasks.json"
    run_cli(
        "train",
        "--model_name_or_path",
        encoder(),
        "--train_file",
        export,
        "--output_dir",
        first,
        *settings,
        "--max_steps",
        30,
    )
    run_cli(
        "predict",
        first,
        write_export("new.json", build_extraction_documents(8, seed=1)),
        "--output",
        tasks,
        "--output_format",
        "label-studio",
    )
    reviewed = submit_predictions(tasks)
    links = [item for task in reviewed for item in task["annotations"][0]["result"] if item["type"] == "relation"]
    assert links and {label for link in links for label in link["labels"]} <= {"INHIBITS", "ACTIVATES"}
    for link in links:
        link["labels"] = ["CORRECTED"]
    (tmp_path / "reviewed.json").write_text(json.dumps(reviewed))
    files = ["--train_file", export, tmp_path / "reviewed.json"]
    run_cli("train", "--model_name_or_path", first, *files, "--output_dir", second, *settings, "--max_steps", 2)
    assert "CORRECTED" in json.loads((second / "config.json").read_text())["label2id"]


@given(st.lists(st.text("a😀𠮷é語", min_size=1, max_size=4), min_size=2, max_size=6))
def test_doccano_offsets_are_utf16_units(words):
    starts = [count_utf16_units(" ".join([*words[:index], ""])) for index in range(len(words))]
    entities = [
        {"id": 100 - index, "label": "X", "start_offset": start, "end_offset": start + count_utf16_units(word)}
        for index, (start, word) in enumerate(zip(starts, words, strict=True))
    ]
    relations = [{"id": 1, "from_id": 99, "to_id": 100, "type": "R"}]
    record = {"id": 1, "text": " ".join(words), "entities": entities, "relations": relations, "Comments": []}
    tuples = [[item["start_offset"], item["end_offset"], "X"] for item in entities]
    with_relations, without_relations = read([record, {"text": record["text"], "label": tuples}])[0]
    assert get_mentions(with_relations) == get_mentions(without_relations) == words
    assert get_triples(with_relations) == [(words[1], "R", words[0])] and without_relations.relations is None


def test_doccano_offset_inside_a_surrogate_pair_is_an_error():
    with pytest.raises(BertreError, match="offset 1 splits 😀"):
        read([{"text": "😀 a", "entities": [{"id": 1, "label": "X", "start_offset": 0, "end_offset": 1}]}])


def write_doccano_archive(path, **types):
    """Write an export with a file for each member, whose entity has the given type, or is absent for None."""
    with zipfile.ZipFile(path, "w") as archive:
        for member, type in types.items():
            entities = [{"id": 1, "label": type, "start_offset": 0, "end_offset": 3}] if type else []
            records = [{"id": 1, "text": TEXT, "entities": entities}, {"id": 2, "text": "unopened", "entities": []}]
            lines = [json.dumps(record | {"relations": [], "Comments": []}) for record in records]
            archive.writestr(f"{member}.jsonl", "\n".join(lines))
    return path


def test_doccano_archive_is_read_for_one_member(tmp_path):
    path = write_doccano_archive(tmp_path / "a.zip", admin=None, ana="PER")
    (annotated, unopened), skipped = read(path)
    assert (get_mentions(annotated), annotated.source_location) == (["𠮷田"], f"{path}/ana.jsonl:1")
    assert unopened.raw and unopened.relations is None and sum(skipped.values()) == 1
    write_doccano_archive(path, admin=None, ana="PER", bo="ORG")
    with pytest.raises(BertreError, match=f"^{path}: .*ana, bo; choose one with `annotator`"):
        read(path)
    assert read(path, annotator="bo")[0][0].entities[0].type == "ORG"


@pytest.mark.parametrize("sample", ["brat", "webanno", "biocreative"])
def test_an_archive_gives_the_documents_of_its_directory(tmp_path, sample):
    files = {f"curation/doc.txt/{name}": content for name, content in SAMPLES[sample].items()}
    directory = write_files(tmp_path / "project", files | {"exportedproject.json": "{}", "event.log": ""})
    assert read(shutil.make_archive(directory, "zip", directory)) == read(directory)


def test_invalid_archives_are_refused(tmp_path, monkeypatch):
    path = write_doccano_archive(tmp_path / "a.zip", ana="PER")
    monkeypatch.setattr(archives, "_MAX_EXTRACTED_SIZE", 10)
    with pytest.raises(BertreError, match="a.zip: .*over the limit of 10 bytes"):
        read(path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(BertreError, match="a.zip: cannot extract"):
        read(path)


def build_prodigy_task(answer, count=len):
    words = TEXT.split()
    starts = [count(TEXT[: TEXT.index(word)]) for word in words]
    tokens = [
        {"text": word, "start": start, "end": start + count(word)} for word, start in zip(words, starts, strict=True)
    ]
    span = {"start": tokens[-1]["start"], "end": tokens[-1]["end"], "token_start": 6, "token_end": 6, "label": "LOC"}
    verb = {"start": tokens[1]["start"], "end": tokens[1]["end"], "label": None}
    relations = [
        {"head": 1, "child": 6, "head_span": verb, "child_span": span, "label": "place"},
        {"head": 0, "child": 6, "label": "in"},
    ]
    return {"text": TEXT, "tokens": tokens, "spans": [span], "relations": relations, "answer": answer}


@pytest.mark.parametrize("count", [len, count_utf16_units])
def test_prodigy_reads_accepted_tasks(count):
    [document], skipped = read([build_prodigy_task(answer, count) for answer in ("reject", "accept", "ignore")])
    assert get_triples(document) == [("works", "place", "Tokyo"), ("𠮷田", "in", "Tokyo")]
    assert [entity.type for entity in document.entities] == ["LOC", None, None]
    assert skipped == {'the answer is "reject"': 1, 'the answer is "ignore"': 1}


def test_prodigy_annotator_selects_a_session(tmp_path):
    tasks = [build_prodigy_task("accept") | {"_session_id": f"set-{name}", "id": name} for name in ("ana", "diana")]
    documents, _ = read(write_jsonl(tmp_path / "a.jsonl", tasks), annotator="ana")
    assert [document.id for document in documents] == ["ana"]


def test_real_prodigy_export(corpora):
    documents, _ = read(corpora / "prodigy-rel/annotations.jsonl")
    labels = Counter(relation.label for document in documents for relation in document.relations)
    assert (len(documents), sum(len(document.entities) for document in documents)) == (149, 466)
    assert labels == {"Pos-Reg": 107, "Reg": 49, "Neg-Reg": 42, "Binds": 35, "No-rel": 34}


def test_the_order_of_named_roles_does_not_depend_on_which_records_are_parsed(tmp_path):
    entities = "T1\tD 0 1\ta\nT2\tG 2 3\tb\n"
    files = {"1.ann": f"{entities}R1\tR Drug:T1 Gene:T2\n", "2.ann": f"{entities}R1\tR Gene:T2 Drug:T1\n"}
    write_files(tmp_path, files | {"1.txt": "a b", "2.txt": "a b"})
    [document] = [parse() for index, parse in enumerate(locate_documents([tmp_path], ReadOptions())) if index]
    assert get_triples(document) == [("a", "R", "b")]


def test_label_studio_task_without_spans_uses_the_text_key_of_the_other_tasks():
    data = {"title": "𠮷田 Tokyo", "body": TEXT}
    documents, _ = read([build_task({"result": []}, data=data), build_task(build_annotation(), data=data)])
    assert [document.text for document in documents] == [TEXT, TEXT]


def test_label_studio_keeps_a_symmetric_relation_negated_in_both_directions(tmp_path):
    document = build_document("{a} does not bind {b}", [(1, 2, "R")])
    document.relations[0].attributes, document.extra = {"negated": True}, {"symmetric_labels": ["R"]}
    write_documents([document], tmp_path / "tasks.json", format="label-studio")
    [restored], _ = read(tmp_path / "tasks.json", annotator="bertre")
    assert [relation.is_negated for relation in restored.relations] == [True, True]


def test_unopened_doccano_example_without_comments_is_unlabelled(tmp_path):
    empty = {"id": 1, "text": "a b", "entities": [], "relations": []}
    annotated = empty | {"id": 2, "entities": [{"id": 1, "label": "X", "start_offset": 0, "end_offset": 1}]}
    write_jsonl(tmp_path / "all.jsonl", [empty, annotated])
    assert [document.relations for document in read(tmp_path / "all.jsonl")[0]] == [None, []]
    assert read([empty])[0][0].relations == []
