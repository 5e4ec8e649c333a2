"""Models that find their own entities, through every interface."""

import json
from dataclasses import replace

import pytest
import torch
from support import (
    build_document,
    build_extraction_documents,
    build_marked_rows,
    get_mentions,
    get_triples,
    run_cli,
    run_cli_expecting_error,
    write_jsonl,
)
from transformers import pipeline

from bertre import (
    AutoModelForRelationClassification,
    BertreError,
    EnsembleForRelationClassification,
    Entity,
    InputReport,
    Predictor,
    ReadOptions,
    RelationProcessor,
    TrainingJob,
    export_model,
    read_documents,
)
from bertre.models.registry import ARCHITECTURES
from bertre.training.sampling import split_into_micro_batches

TEXT = "aspirin inhibits cox1 while caffeine and tp53."
MENTIONS, TRIPLES = ["aspirin", "cox1", "caffeine", "tp53"], [("aspirin", "INHIBITS", "cox1")]


@pytest.fixture(scope="module")
def joint_model(encoder, data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("models") / "joint"
    files = ["--train_file", data / "train.jsonl", "--validation_file", data / "dev.jsonl"]
    settings = ["--num_train_epochs", 14, "--learning_rate", 2e-3, "--head_learning_rate", 2e-3]
    run_cli("train", "--model_name_or_path", encoder(), *files, *settings, "--output_dir", directory)
    return directory


def predict_text(model, text=TEXT, **options):
    return next(Predictor(model, precision="fp32", **options).predict({"text": text}))


def test_raw_text_gives_entities_and_relations(joint_model, tmp_path):
    (tmp_path / "raw.txt").write_text(TEXT)
    record = json.loads(run_cli("predict", joint_model, tmp_path / "raw.txt", "--probabilities"))
    head, tail = record["entities"][:2]
    [relation] = [item for item in record["relations"] if item["label"] == "INHIBITS"]
    assert relation["score"] == pytest.approx(relation["probabilities"]["INHIBITS"] * head["score"] * tail["score"])
    assert get_mentions(next(read_documents(record))) == MENTIONS
    [relation] = pipeline("relation-classification", model=str(joint_model))(TEXT)
    assert (relation["head"]["text"], relation["head"]["type"], relation["label"]) == (
        "aspirin",
        "CHEMICAL",
        "INHIBITS",
    )


def test_given_entities_are_used_unless_predicted_ones_are_requested(joint_model):
    document = build_document("{aspirin|CHEMICAL} inhibits {cox1|GENE} while caffeine and tp53.")
    for mode, expected in ((None, MENTIONS[:2]), ("given", MENTIONS[:2]), ("predicted", MENTIONS)):
        assert get_mentions(next(Predictor(joint_model, entities=mode).predict(document))) == expected
    with pytest.raises(BertreError, match="no entities"):
        predict_text(joint_model, entities="given")


def test_untyped_entities_get_the_taggers_types(joint_model):
    documents = build_extraction_documents(9, seed=2)
    untyped = [replace(item, entities=[replace(entity, type=None) for entity in item.entities]) for item in documents]
    predictor = Predictor(joint_model, precision="fp32")
    assert [item.to_dict() for item in predictor.predict(untyped)] == [
        item.to_dict() for item in predictor.predict(documents)
    ]
    [result] = pipeline("relation-classification", model=str(joint_model))("<e1>aspi</e1>rin inhibits<e2> cox1</e2>.")
    assert (result["head"]["type"], result["tail"]["type"]) == ("CHEMICAL", "GENE")


@pytest.mark.parametrize(
    ("options", "has_tagger"),
    [
        ({}, True),
        ({"entities": "given"}, False),
        ({"candidates": "annotated"}, False),
        ({"freeze_encoder": True}, False),
        ({"architecture": "rbert", "recipe": "paper"}, False),
        ({"training": {"label_smoothing_factor": 0.1}}, False),
        ({"test_file": "marked.jsonl"}, False),
    ],
)
def test_tagger_is_the_default_for_typed_entities(encoder, data, tmp_path, options, has_tagger):
    if "test_file" in options:
        options = {"test_file": [data / options["test_file"]]}
    job = TrainingJob(tmp_path, encoder(), train_file=[data / "dev.jsonl"], **options)
    assert (job.build_model(job.load_splits()).entity_tagger is not None) == has_tagger


def test_inspect_counts_the_entities_that_a_tagger_cannot_predict(encoder, tmp_path):
    document = build_document("{aspi|CHEMICAL}rin inhibits {cox1|GENE} {" + "word " * 70 + "tp53|GENE}", [])
    document.entities.append(Entity.from_spans("D", [(0, 7), (17, 21)], "GENE"))
    argv = ["inspect", write_jsonl(tmp_path / "input.jsonl", [document])]
    assert json.loads(run_cli(*argv, "--json"))["entities_missed_by_cause"] == {"discontinuous": 1}
    argv += ["--model_name_or_path", encoder()]
    expected = {"discontinuous": 1, "inside_token": 1, "too_long": 1}
    assert json.loads(run_cli(*argv, "--json"))["entities_missed_by_cause"] == expected
    assert "1  the entity has too many tokens" in run_cli(*argv)


def test_long_sentence_loses_no_entity(build_model):
    model = build_model("one-pass", processing={"entities": "predicted", "max_length": 16})
    tagger = model.entity_tagger
    with torch.no_grad():  # These weights make each span of one token a CHEMICAL, and no longer span.
        for parameter in tagger.parameters():
            parameter.zero_()
        tagger.boundary.bias += 9
        tagger.width.weight[0, 0] = 9
        tagger.classifier.weight[0, 0] = 9
        tagger.classifier.bias[1] = 9
    words = ["aspirin", "word", "cox1"] * 40
    assert get_mentions(predict_text(model, " ".join(words))) == words


def test_entity_scores_are_batch_invariant(joint_model):
    texts = [{"text": document.text} for document in build_extraction_documents(9)] + [{"text": ""}, {"text": "word"}]
    together, alone = (
        [
            entity.score
            for document in Predictor(joint_model, batch_size=size, precision="fp32").predict(texts)
            for entity in document.entities
        ]
        for size in (None, 1)
    )
    assert len(together) >= 36 and together == pytest.approx(alone, abs=1e-4)


def test_evaluation_uses_gold_entities_unless_predicted_ones_are_requested(joint_model, data, tmp_path):
    argv = ["evaluate", joint_model, data / "dev.jsonl"]
    given, predicted = (json.loads(run_cli(*argv, "--json", *flags)) for flags in ([], ["--entities", "predicted"]))
    assert "entities" not in given and min(predicted[key]["f1"] for key in ("entities", "boundary", "micro")) > 0.8
    recorded = json.loads((joint_model / "all_results.json").read_text())["validation"]
    assert (recorded["f1"], recorded["end_to_end"]["f1"]) == (given["f1"], predicted["f1"])
    assert "boundary" in run_cli(*argv, "--entities", "predicted", "--report", tmp_path / "report.html")
    assert "| **all entities** |" in (joint_model / "README.md").read_text()


def test_unpredictable_gold_entity_stays_in_the_recall(joint_model):
    [document] = build_extraction_documents(1)
    document.entities.append(replace(document.entities[0], id="part", end=3))
    entities = Predictor(joint_model, entities="predicted").evaluate(document).scores["entities"]
    assert (entities["recall"], entities["missed_by_cause"]) == (0.8, {"inside_token": 1})


def test_too_many_predicted_pairs_lower_the_score_instead_of_ending_the_evaluation(joint_model, monkeypatch):
    small = build_document("{aspirin|CHEMICAL} inhibits {cox1|GENE}.", [(1, 2, "INHIBITS")], id="small")
    predictor, report = Predictor(joint_model, entities="predicted"), InputReport()
    large = replace(small, id="large", text=TEXT)
    expected = predictor.evaluate([small]).scores["entities"]["recall"]
    monkeypatch.setattr("bertre.tasks.candidates.MAX_CANDIDATES_PER_SENTENCE", 3)
    scores = predictor.evaluate([small, large], ReadOptions(report=report)).scores
    assert scores["entities"]["recall"] == expected / 2 > 0
    assert report.skipped_counts == {("entity", "over a limit on pairs"): 4}


def test_ensemble_finds_entities_with_the_members_that_can(joint_model, extractor, tmp_path):
    EnsembleForRelationClassification.from_members([extractor, joint_model, joint_model]).save_pretrained(tmp_path)
    document, expected = predict_text(tmp_path), predict_text(joint_model)
    assert [e.score for e in document.entities] == pytest.approx([e.score for e in expected.entities], abs=1e-6)
    assert get_triples(document) == TRIPLES


def test_int8_export_finds_the_same_entities(joint_model, data, tmp_path):
    export_model(joint_model, int8=True, documents=data / "dev.jsonl").save_pretrained(tmp_path)
    document = predict_text(tmp_path)
    assert (get_mentions(document), get_triples(document)) == (MENTIONS, TRIPLES)
    assert predict_text(tmp_path, "while").entities == []


def test_continuing_keeps_the_tagger_and_adds_types(joint_model, extractor):
    documents = [build_document("{aspirin|CHEMICAL} inhibits {word|ANATOMY}", [(1, 2, "INHIBITS")])]
    model = AutoModelForRelationClassification.from_encoder(joint_model, documents)
    assert model.processor.entity_task.types == ["CHEMICAL", "GENE", "ANATOMY"]
    assert get_mentions(predict_text(model)) == MENTIONS
    for source, mode in ((extractor, "predicted"), (joint_model, "given")):
        processor = RelationProcessor.from_encoder(source, documents, entities=mode)
        model = AutoModelForRelationClassification.from_encoder(source, processor=processor)
        assert (model.entity_tagger is not None) == (mode == "predicted")


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_loss_is_independent_of_micro_batches_and_reaches_every_parameter(build_model, architecture):
    model = build_model(architecture, processing={"entities": "predicted"})
    documents = [*build_extraction_documents(2), build_document("word word.", [])]
    examples = model.processor.examples(documents)
    batch = model.processor.collate(examples)
    item_count = (batch["labels"] != -100).sum()
    parts = [model(**part, num_items_in_batch=item_count).loss for part in split_into_micro_batches(batch, 40)]
    assert len(parts) > 1
    torch.testing.assert_close(sum(parts), model(**batch).loss)
    for example in (examples[0], examples[-1]):  # A marked sentence, and one without entities.
        model.zero_grad()
        model(**model.processor.collate([example])).loss.backward()
        assert all(parameter.grad is not None for parameter in model.parameters())


def test_comparison_scores_from_raw_text_and_resumes(encoder, data, tmp_path):
    argv = ["compare", "--model_name_or_path", encoder(), "--architectures", "one-pass", "--seeds", 1, "--json"]
    argv += ["--train_file", data / "train.jsonl", "--test_file", data / "dev.jsonl", "--entities", "predicted"]
    argv += ["--num_train_epochs", 6, "--learning_rate", 2e-3, "--head_learning_rate", 2e-3, "--save_strategy", "no"]
    [row] = json.loads(run_cli(*argv, "--output_dir", tmp_path / "comparison"))
    assert json.loads(run_cli(*argv, "--output_dir", tmp_path / "comparison")) == [row]
    train_argv = ["train", "--seed", 1, *(word for word in argv[1:3] + argv[7:])]
    scores = json.loads(run_cli(*train_argv, "--output_dir", tmp_path / "model"))["test"]
    assert 0 < row["f1"] == pytest.approx(scores["end_to_end"]["f1"])


def test_function_can_replace_the_tagger(extractor):
    def find_entities(text):
        return [(0, 7, "Drug"), {"start": 17, "end": 21, "label": "GENE"}]

    extract = pipeline("relation-classification", model=str(extractor), type_map={"Drug": "CHEMICAL"})
    [relation] = extract(TEXT, ner=find_entities, probabilities=True)
    assert (relation["head"]["type"], relation["tail"]["text"]) == ("CHEMICAL", "cox1")
    with pytest.raises(BertreError, match="offsets 0-99"):
        extract(TEXT, ner=lambda text: [(0, 99, "GENE")])


def test_predicted_entities_need_a_tagger_and_complete_annotation(extractor, encoder, data, tmp_path):
    for command in ("predict", "evaluate"):
        message = run_cli_expecting_error(command, extractor, data / "dev.jsonl", "--entities", "predicted")
        assert "does not predict entities" in message
    source = write_jsonl(tmp_path / "marked.jsonl", build_marked_rows(9))
    argv = ["--model_name_or_path", encoder(), "--train_file", source, "--output_dir", tmp_path / "model"]
    assert "list all their entities" in run_cli_expecting_error("train", *argv, "--entities", "predicted")
