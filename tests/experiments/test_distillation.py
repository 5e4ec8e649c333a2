"""`bertre distill`."""

import json
from dataclasses import replace
from random import Random

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import (
    build_document,
    build_extraction_documents,
    compute_probabilities,
    get_mentions,
    run_cli,
    run_cli_expecting_error,
    write_jsonl,
)
from transformers import TrainerCallback

from bertre import ConceptRelation, DistillationJob, Document, EnsembleForRelationClassification, Entity, Predictor
from bertre.experiments.duplicates import DuplicateIndex
from bertre.models.entity_tagger import EntityTagger
from bertre.processing.entity_features import PROBABILITY_SCALE
from bertre.training.name_swapping import collect_names, swap_names
from bertre.training.teacher import Teacher

ABSTRACT = (
    "Inhibition of TNF-α by aspirin. We measured the response of forty patients (aged 20-60) to a daily dose of "
    "aspirin. The level of TNF-α fell within two weeks in all of them, and rose again when the treatment ended."
)
SETTINGS = ["--num_train_epochs", 14, "--learning_rate", 2e-3, "--head_learning_rate", 2e-3, "--save_strategy", "no"]


@pytest.fixture(scope="module")
def joint_teacher(encoder, data, tmp_path_factory):
    inputs = ["--model_name_or_path", encoder(), "--train_file", data / "train.jsonl"]
    run_cli("train", *inputs, *SETTINGS, "--output_dir", directory := tmp_path_factory.mktemp("teacher"))
    return directory


@pytest.fixture
def build_job(encoder, tmp_path, output_directory):
    def build(teacher, train, unlabelled=(), training=None, **fields):
        files = {"train_file": [write_jsonl(tmp_path / "train.jsonl", train)]}
        files["unlabeled_file"] = [write_jsonl(tmp_path / "unlabelled.jsonl", unlabelled)] if unlabelled else []
        defaults = {"output_dir": output_directory, "model_name_or_path": encoder(), "validation_split": 0}
        settings = {"max_steps": 4, "bf16": False, "entity_type_mask_rate": 0} | (training or {})
        return DistillationJob(**defaults | files | fields, teacher=teacher, training=settings)

    return build


def build_trainer(job):
    splits = job.load_splits()
    return job.build_trainer(job.build_model(splits), splits)


def test_a_student_learns_entities_and_relations_from_raw_text(
    joint_teacher, encoder, tmp_path, output_directory, capsys
):
    documents = build_extraction_documents(140, seed=5)
    dev = build_extraction_documents(6, seed=1)
    train_file = write_jsonl(tmp_path / "train.jsonl", documents[:2])
    rows = [{"text": document.text} for document in documents[2:]]
    inputs = ["--train_file", train_file, "--validation_file", write_jsonl(tmp_path / "dev.jsonl", dev)]
    inputs += ["--unlabeled_file", write_jsonl(tmp_path / "raw.jsonl", rows), "--output_dir", output_directory]
    output = run_cli("distill", joint_teacher, "--model_name_or_path", encoder("xlm-roberta"), *inputs, *SETTINGS)

    teacher_row, student_row = (line.split() for line in output.splitlines()[-2:])
    assert (teacher_row[0], student_row[0]) == ("teacher", "student")
    assert float(teacher_row[1]) == pytest.approx(100 * Predictor(joint_teacher).evaluate(dev).scores["f1"], abs=0.01)
    scores = Predictor(output_directory, entities="predicted").evaluate(dev).scores
    assert float(student_row[2]) == pytest.approx(100 * scores["f1"], abs=0.01)
    assert scores["f1"] > 0.7 and scores["entities"]["f1"] > 0.9
    assert "(unlabelled, but repeats dev or test text)" in capsys.readouterr().err


def test_targets_mix_gold_labels_with_an_ensembles_probabilities(build_model, build_job):
    teacher = EnsembleForRelationClassification.from_members([build_model("rbert", "roberta"), build_model("mlp")])
    gold = build_document("{aspirin|CHEMICAL} inhibits {cox1|GENE}.", [(1, 2, "INHIBITS")])
    unlabelled = build_document("{egfr|GENE} and {caffeine|CHEMICAL} word.", [(2, 1, "A_LABEL_TO_IGNORE")])
    trainer = build_trainer(build_job(teacher, [gold], [unlabelled], teacher_weight=0.25, name_swaps=0))

    probabilities = compute_probabilities(teacher, [gold, replace(unlabelled, relations=None)])
    one_hot = np.array(trainer.model.processor.schema.labels) == "INHIBITS"
    targets = [example["targets"][0] for example in trainer.train_dataset.examples[:2]]
    np.testing.assert_allclose(targets, [0.75 * one_hot + 0.25 * probabilities[0], probabilities[1]], atol=1e-4)
    assert trainer.model.config.record["data"]["documents"] == 1


def test_targets_are_reversed_for_a_model_that_reads_pairs_in_text_order(build_model, build_job):
    labels = ["Other", "Cause(e1,e2)", "Cause(e2,e1)"]
    train = [build_document("{aspirin} binds {cox1}", [(1, 2, label)], given_pairs=True) for label in labels]
    teacher = build_model("mlp", documents=train, processing={"schema": {"argument_order": "text"}})
    forward, backward = (build_document("{egfr} and {tp53}", [pair], given_pairs=True) for pair in ((1, 2), (2, 1)))
    examples = build_trainer(build_job(teacher, train, [forward, backward], name_swaps=0)).train_dataset.examples
    expected = compute_probabilities(teacher, [forward])
    assert not np.allclose(expected, compute_probabilities(teacher, [backward]), atol=1e-3)
    np.testing.assert_allclose([example["targets"] for example in examples[3:5]], [expected] * 2, atol=1e-4)


def test_a_concept_level_teacher_with_several_labels_gives_targets(build_model, build_job):
    document = build_document("{aspirin|CHEMICAL} binds {cox1|GENE}. It inhibits {cox1|GENE} and {egfr|GENE}.")
    for entity in document.entities:
        entity.concept = entity.get_text(document.text)
    relations = [ConceptRelation("aspirin", "cox1", label) for label in ("BINDS", "INHIBITS")]
    gold = replace(document, concept_relations=relations, concept_level=True)
    teacher = build_model("one-pass", documents=[gold], processing={"schema": {"multi_label": True}})
    trainer = build_trainer(build_job(teacher, [gold], [gold], training={"max_steps": 1}))

    example = trainer.train_dataset[1]
    has_label = np.array(example["labels"]) >= 0
    expected = compute_probabilities(teacher, [document])[has_label]
    assert len(expected) == 2
    np.testing.assert_allclose(np.array(example["targets"])[has_label], expected, atol=1e-4)
    trainer.train()


def test_a_run_resumes_without_running_the_teacher_again(
    joint_teacher, build_job, output_directory, tmp_path, monkeypatch
):
    class InterruptAtStep3(TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            if state.global_step == 3:
                raise KeyboardInterrupt

    documents = build_extraction_documents(12)
    inputs = joint_teacher, documents[:8], [{"text": document.text} for document in documents[8:]], {"save_steps": 2}
    result = build_job(*inputs, output_dir=tmp_path / "uninterrupted").run()
    assert result["student"]["f1"] is None and result["student"]["pairs_per_second"] > 0
    trainer = build_trainer(job := build_job(*inputs))
    trainer.add_callback(InterruptAtStep3)
    with pytest.raises(KeyboardInterrupt):
        trainer.train(resume_from_checkpoint=job.begin(trainer))

    monkeypatch.delattr(Teacher, "_score_documents")
    trainer = build_trainer(job := build_job(*inputs))
    assert (checkpoint := job.begin(trainer)).endswith("checkpoint-2")
    trainer.train(resume_from_checkpoint=checkpoint)
    job.finish(trainer, job.load_splits())
    weights = [load_file(path / "model.safetensors") for path in (tmp_path / "uninterrupted", output_directory)]
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_another_teacher_does_not_reuse_the_cache(build_model, build_job):
    documents = build_extraction_documents(3)
    first, second = (build_trainer(build_job(build_model(name), documents)) for name in ("mlp", "rbert"))
    assert first.train_dataset[0]["targets"] != second.train_dataset[0]["targets"]


def test_a_skipped_test_split_is_excluded_too(joint_teacher, build_job, tmp_path):
    test_file = write_jsonl(tmp_path / "test.jsonl", [build_document(ABSTRACT, [])])
    unlabelled = [{"text": ABSTRACT.upper()}, {"text": "caffeine binds egfr."}]
    job = build_job(joint_teacher, build_extraction_documents(3), unlabelled, test_file=[test_file], skip_test=True)
    assert build_trainer(job).model.config.record["distillation"]["unlabelled_documents"] == 1
    assert job.reading.report.skipped_counts["document", "unlabelled, but repeats dev or test text"] == 1


def test_a_small_corpus_of_given_pairs_is_compared_on_held_out_data(classifier, encoder, data, output_directory):
    inputs = ["--model_name_or_path", encoder(), "--train_file", data / "marked.jsonl", "--max_steps", 1]
    result = json.loads(run_cli("distill", classifier, *inputs, "--output_dir", output_directory, "--json"))
    assert all(0 <= result[name]["f1"] <= 1 for name in ("teacher", "student"))
    assert json.loads((output_directory / "config.json").read_text())["record"]["data"]["documents"] == 54


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--language", "vi"], "the student has the teacher's task; omit --language"),
        (["--teacher_weight", 2], "invalid --teacher_weight"),
        (["--output_dir", "TEACHER", "--overwrite_output_dir"], "--output_dir is the teacher"),
        (["--unlabeled_file", "RAW"], "the teacher does not predict any"),
    ],
)
def test_invalid_options_are_refused(classifier, encoder, data, tmp_path, output_directory, flags, message):
    paths = {"TEACHER": classifier, "RAW": write_jsonl(tmp_path / "raw.jsonl", [{"text": ABSTRACT}])}
    inputs = [
        "--model_name_or_path",
        encoder(),
        "--train_file",
        data / "marked.jsonl",
        "--output_dir",
        output_directory,
    ]
    assert message in run_cli_expecting_error("distill", classifier, *inputs, *(paths.get(x, x) for x in flags))
    assert not list(output_directory.glob("*"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (ABSTRACT.replace("α", "alpha").replace("(", "( ").replace(". ", ".\n", 1), True),
        ("We measured the response of forty patients (aged 20-60) to a daily dose of aspirin.", True),
        (f"{'Another paragraph of the full paper. ' * 50}{ABSTRACT}", True),
        ("We measured the response of forty mice to caffeine, which had no effect on any gene.", False),
    ],
)
def test_duplicates_are_found_across_formats(text, expected):
    assert DuplicateIndex([Document("dev", ABSTRACT)]).has_duplicate(Document("other", text)) is expected


def test_swapping_names_keeps_every_offset_valid():
    generator, swap_count = Random(0), 0
    for _ in range(300):
        text = "".join(generator.choices("abcdefgh", k=30))
        starts = generator.choices(range(26), k=4)
        entities = [
            Entity(f"T{i}", s, s + generator.randint(1, 4), generator.choice("XY")) for i, s in enumerate(starts)
        ]
        document = Document("d", f"<{text[1:]}>", entities, sentences=[(0, 15), (15, 31)])
        swapped = swap_names(document, {"X": ["0", "1234567"]}, generator)
        assert "".join(swapped.text[start:end] for start, end in swapped.sentences) == swapped.text
        assert all(start < end for start, end in swapped.sentences)
        for entity, before, after in zip(entities, get_mentions(document), get_mentions(swapped), strict=True):
            overlaps = any(e is not entity and e.start < entity.end and entity.start < e.end for e in entities)
            assert after == before if overlaps or entity.type == "Y" else after in ("0", "1234567")
            swap_count += after != before
    assert swap_count > 100
    assert collect_names([build_document("{b|X} {a|X} {a|X} {c|Y}")]) == {"X": ["a", "b"], "Y": ["c"]}


def test_the_entity_loss_is_linear_in_soft_labels():
    torch.manual_seed(0)
    tagger, states, mask = EntityTagger(8, 2, size=4, dropout=0.0), torch.randn(1, 5, 8), torch.full((1, 5), 3)

    def compute_loss(*labels):
        return tagger(states, mask, torch.tensor([labels])).loss_sum

    tenth = PROBABILITY_SCALE // 10
    soft = compute_loss((1, 2, 1, 4 * tenth), (1, 2, 1, tenth), (1, 2, 2, 3 * tenth))
    hard = 0.5 * compute_loss((1, 2, 1)) + 0.3 * compute_loss((1, 2, 2)) + 0.2 * compute_loss((0, 0, 0))
    torch.testing.assert_close(soft, hard)
