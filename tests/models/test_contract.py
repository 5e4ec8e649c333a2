"""The contract that every registered architecture must meet."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from reference_heads import REFERENCE_HEADS, apply_linear
from support import FAMILIES, build_document, build_extraction_documents, compute_probabilities
from transformers import AutoModel, Trainer, TrainingArguments

import bertre
from bertre import AutoModelForRelationClassification, Entity, Relation, RelationTrainer, RelationTrainingArguments
from bertre.models.registry import ARCHITECTURES

each_architecture = pytest.mark.parametrize("architecture", ARCHITECTURES)
each_family = pytest.mark.parametrize("family", FAMILIES)
# Every architecture on BERT, and one architecture of each marking scheme on the other families.
each_combination = pytest.mark.parametrize(
    ("architecture", "family"), [*product(ARCHITECTURES, FAMILIES[:1]), *product(["one-pass", "segmcnn"], FAMILIES[1:])]
)
SMALL_CONFIG = {"lstm_size": 16, "channels": 16, "pair_size": 32}


def get_small_config(architecture):
    config_fields = ARCHITECTURES[architecture].config_class.__dataclass_fields__
    return {name: value for name, value in SMALL_CONFIG.items() if name in config_fields}


def build_edge_case_documents():
    """Tail first, touching, at both edges, nested, crossing and coinciding."""
    document = build_document("{aspirin}{cox1} word binds {tp53} word {egfr}", [(1, 2), (3, 1), (1, 4)])
    document.entities += [Entity("T5", 0, 16), Entity("T6", 12, 27), Entity("T7", 0, 7)]
    document.relations += [Relation("T5", "T2"), Relation("T6", "T5"), Relation("T1", "T7")]
    return [document, build_document("word {aspirin} inhibits {cox1} " + "word " * 30, [(1, 2)])]


def build_trainer(model, output_directory, documents, **overrides):
    settings = {"save_strategy": "no", "logging_strategy": "no", "disable_tqdm": True}
    arguments = RelationTrainingArguments.for_model(model, output_directory, **settings | overrides)
    return RelationTrainer(model, arguments, train_dataset=documents)


@each_architecture
@torch.no_grad()
def test_head_matches_its_reference_implementation(build_model, architecture):
    model = build_model(architecture, **get_small_config(architecture))
    batch = model.processor(build_edge_case_documents())
    logits, pair_count = model(**batch).logits, 0
    for row, length in enumerate(batch["attention_mask"].sum(1)):
        states = model.encoder(input_ids=batch["input_ids"][row : row + 1, :length]).last_hidden_state[0]
        for slot, spans in enumerate(batch["pair_spans"][row].tolist()):
            if any(spans):
                expected = apply_linear(model.classifier, REFERENCE_HEADS[architecture](model.head, states, spans))
                torch.testing.assert_close(logits[row, slot], expected, atol=1e-4, rtol=1e-4)
                pair_count += 1
    assert pair_count == 7


@each_family
@each_architecture
def test_scores_are_batch_invariant(build_model, architecture, family):
    model = build_model(architecture, family, **get_small_config(architecture))
    short = build_document("{A} binds {B} while {cox1} word", [(1, 2), (3, 2)])
    long = build_document("{aspirin} inhibits {cox1} " + "word " * 300, [(1, 2)])
    expected = compute_probabilities(model, [short])
    assert np.abs(expected[0] - expected[1]).max() > 3e-5
    np.testing.assert_allclose(compute_probabilities(model, [long, short], batch_size=8)[1:], expected, atol=1e-5)
    np.testing.assert_allclose(
        compute_probabilities(model, [replace(short, relations=short.relations[1:])]), expected[1:], atol=1e-5
    )


@each_combination
def test_reloading_gives_identical_logits(build_model, architecture, family, tmp_path):
    processing = {"marker_style": "typed-special", "max_length": 48}
    model = build_model(architecture, family, processing=processing, temperature=1.5, **get_small_config(architecture))
    model.save_pretrained(tmp_path)
    documents = build_extraction_documents(3) + build_edge_case_documents()
    expected = model(**model.processor(documents)).logits
    torch.manual_seed(1)
    loaded = (AutoModel if family == "bert" else AutoModelForRelationClassification).from_pretrained(tmp_path)
    assert type(loaded) is type(model) is getattr(bertre, type(model).__name__)
    assert torch.equal(loaded(**loaded.processor(documents)).logits, expected)
    assert str(tmp_path.parent) not in (tmp_path / "config.json").read_text() + (tmp_path / "README.md").read_text()


@each_combination
def test_pretrained_weights_are_loaded_and_only_a_frozen_encoder_keeps_them(
    build_model, encoder, architecture, family, tmp_path
):
    pretrained = AutoModel.from_pretrained(encoder(family)).state_dict()

    def compare_with_pretrained(model):
        weights = model.encoder.state_dict()
        return [torch.equal(value[: len(pretrained[name])], pretrained[name]) for name, value in weights.items()]

    for frozen in (True, False):
        model = build_model(architecture, family, freeze_encoder=frozen, **get_small_config(architecture))
        before = model.classifier.weight.clone()
        assert all(compare_with_pretrained(model))
        build_trainer(model, tmp_path / str(frozen), build_extraction_documents(4), max_steps=2, warmup_steps=0).train()
        assert not torch.equal(model.classifier.weight, before)
        assert all(compare_with_pretrained(model)) if frozen else np.mean(compare_with_pretrained(model)) < 0.2
        assert model.train().encoder.training is not frozen


@each_architecture
def test_learns_a_task_that_needs_the_entity_positions(encoder, architecture, tmp_path):
    """Each sentence comes with both labels, so only the positions of head and tail distinguish them."""
    relations = [Relation("T1", "T3", "forward"), Relation("T4", "T2", "backward")]
    documents = [
        replace(document, relations=relations, given_pairs=True) for document in build_extraction_documents(90)
    ]
    settings = {"architecture": architecture, **get_small_config(architecture)}
    torch.manual_seed(0)
    model = AutoModelForRelationClassification.from_encoder(encoder(), documents[:60], **settings)
    trainer = build_trainer(model, tmp_path, documents[:60], max_steps=120, learning_rate=3e-3, head_learning_rate=3e-3)
    trainer.train()
    assert trainer.evaluate(documents[60:])["eval_f1"] > 0.95


@each_architecture
def test_transformers_trainer_trains_and_saves(build_model, architecture, tmp_path):
    model = build_model(architecture, **get_small_config(architecture))
    examples = model.processor.examples(build_extraction_documents(6))
    arguments = TrainingArguments(tmp_path, max_steps=2, use_cpu=True, save_strategy="no", disable_tqdm=True)
    trainer = Trainer(model, arguments, data_collator=model.processor.collate, train_dataset=examples)
    assert trainer.train().training_loss > 0
    trainer.save_model()
    logits = trainer.predict(examples).predictions
    reloaded = AutoModel.from_pretrained(tmp_path)(**model.processor.collate(examples)).logits
    np.testing.assert_allclose(logits, reloaded.detach(), atol=1e-4)


def test_mean_pooling_and_the_papers_channel_multiplier(build_model):
    model = build_model("segmcnn", pooling="mean", channel_multiplier=3, kernel_sizes=[2, 5])
    assert model.head.convolutions[0].width == 2 * 3 * 32
    batch = model.processor(build_edge_case_documents()[1:])
    states = model.encoder(input_ids=batch["input_ids"]).last_hidden_state[0]
    features = REFERENCE_HEADS["segmcnn"](model.head, states, batch["pair_spans"][0, 0].tolist())
    torch.testing.assert_close(
        model(**batch).logits[0, 0], apply_linear(model.classifier, features), atol=1e-4, rtol=1e-4
    )


def test_one_pass_encodes_a_sentence_once(build_model):
    batch = build_model("one-pass").processor(build_extraction_documents(1))
    assert batch["pair_spans"].shape == (1, 4, 4)


@each_family
def test_bf16_stays_close_to_fp32(build_model, family):
    model, documents = build_model("segmcnn", family), build_extraction_documents(5)
    np.testing.assert_allclose(
        compute_probabilities(model, documents, precision="bf16"), compute_probabilities(model, documents), atol=0.03
    )


def test_lstm_initialization_is_larger_for_a_fine_tuned_encoder(encoder):
    def compute_output_std(frozen):
        torch.manual_seed(0)
        model = AutoModelForRelationClassification.from_encoder(
            encoder(), build_extraction_documents(20), architecture="bilstm", freeze_encoder=frozen
        )
        states = torch.randn(8, 10, model.config.encoder_width) / 2
        return model.eval().head.lstm(states, torch.ones(8, 10, dtype=torch.bool)).std()

    assert compute_output_std(frozen=False) > 3 * compute_output_std(frozen=True)
