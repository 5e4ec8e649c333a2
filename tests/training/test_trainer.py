"""`RelationTrainer`: model selection, checkpoints, divergence, the feature cache and its arguments."""

import pytest
import torch
from safetensors.torch import load_file
from support import FAMILIES, build_document, build_extraction_documents, build_marked_rows
from transformers import HfArgumentParser, Trainer, TrainerCallback, TrainingArguments

from bertre import (
    AutoModelForRelationClassification,
    BertreError,
    RelationProcessor,
    RelationTrainer,
    RelationTrainingArguments,
    load_documents,
)
from bertre.training import dropout, run_directory
from bertre.training.steps import StepTrainer

DOCUMENTS, DEV_DOCUMENTS = build_extraction_documents(12), build_extraction_documents(4, seed=1)


@pytest.fixture
def build_trainer(build_model, tmp_path):
    def build(model=None, trainer_options=None, **overrides):
        model = model or build_model("one-pass")
        settings = {"per_device_train_batch_size": 4, "disable_tqdm": True} | overrides
        arguments = RelationTrainingArguments.for_model(model, tmp_path, **settings)
        return RelationTrainer(model, arguments, **{"train_dataset": DOCUMENTS} | (trainer_options or {}))

    return build


def list_checkpoints(directory):
    return sorted(path.name for path in directory.glob("checkpoint-*"))


def test_plain_training_arguments_train_and_save(encoder, data, tmp_path):
    documents = load_documents(data / "dev.jsonl")
    processor = RelationProcessor.from_encoder(encoder(), documents)
    model = AutoModelForRelationClassification.from_encoder(encoder(), architecture="segmcnn", processor=processor)
    arguments = TrainingArguments(tmp_path, max_steps=2, dataloader_pin_memory=False)
    trainer = RelationTrainer(model, arguments, train_dataset=documents, processing_class=processor)
    assert trainer.train().global_step == 2
    trainer.save_model()
    assert [document.id for document in trainer.predict(documents)] == list(documents["id"])
    assert AutoModelForRelationClassification.from_pretrained(tmp_path).processor.schema == processor.schema
    assert not list(tmp_path.rglob("*.bin"))


def test_no_private_trainer_method_is_overridden():
    members = vars(StepTrainer) | vars(RelationTrainer)
    overridden = {name for name, value in members.items() if callable(value) and hasattr(Trainer, name)}
    assert {name for name in overridden if name.startswith("_")} == {"__init__"}


def test_arguments_work_with_the_transformers_parser(tmp_path):
    argv = ["--output_dir", str(tmp_path), "--negative_rate", "0.5", "--use_cpu"]
    [arguments] = HfArgumentParser(RelationTrainingArguments).parse_args_into_dataclasses(argv)
    assert arguments.negative_rate == 0.5


def test_eval_dataset_selects_the_best_epoch_and_calibrates(build_trainer):
    f1_by_epoch, weights_by_epoch = iter([0.1, 0.9, 0.2]), []

    def compute_metrics(prediction):
        weights_by_epoch.append(trainer.model.classifier.weight.detach().clone())
        return {"f1": next(f1_by_epoch)}

    options = {"eval_dataset": DEV_DOCUMENTS, "compute_metrics": compute_metrics}
    trainer = build_trainer(trainer_options=options, num_train_epochs=3)
    trainer.train()
    assert [torch.equal(trainer.model.classifier.weight, item) for item in weights_by_epoch] == [False, True, False]
    assert trainer.model.config.temperature != 1
    recorded = trainer.model.config.record["scores"]["validation"]
    assert recorded["calibration_error"] == pytest.approx(
        trainer.compute_evaluation().scores["calibration_error"], abs=1e-4
    )
    assert list_checkpoints(trainer.run_directory.path) == ["checkpoint-6"]


@pytest.mark.parametrize(
    ("overrides", "expected_steps"),
    [({"eval_steps": 2}, [2, 4, 6]), ({"save_steps": 2}, [2, 4, 6]), ({"eval_strategy": "no"}, []), ({}, [3, 6])],
)
def test_evaluation_follows_the_requested_interval(build_trainer, overrides, expected_steps):
    trainer = build_trainer(trainer_options={"eval_dataset": DEV_DOCUMENTS}, num_train_epochs=2, **overrides)
    trainer.train()
    assert [entry["step"] for entry in trainer.state.log_history if "eval_f1" in entry] == expected_steps


def test_a_score_of_zero_neither_selects_the_first_epoch_nor_stops_training(build_trainer):
    options = {"eval_dataset": DEV_DOCUMENTS, "compute_metrics": lambda prediction: {"f1": 0.0}}
    trainer = build_trainer(trainer_options=options, num_train_epochs=3, early_stopping_patience=1)
    assert trainer.train().global_step == trainer.state.best_global_step == 9


def test_the_best_saved_step_is_kept_if_a_better_one_was_not_saved(build_trainer, tmp_path):
    f1_by_step = iter([0.1, 0.5, 0.9, 0.2, 0.0])
    options = {"eval_dataset": DEV_DOCUMENTS, "compute_metrics": lambda prediction: {"f1": next(f1_by_step)}}
    trainer = build_trainer(trainer_options=options, max_steps=4, eval_steps=1, save_steps=2)
    trainer.train()
    assert list_checkpoints(tmp_path) == ["checkpoint-2"]
    recorded, expected = trainer.model.config.record["scores"]["validation"], trainer.compute_evaluation().scores
    assert recorded["calibration_error"] == pytest.approx(expected["calibration_error"], abs=1e-4)


def test_scored_labels_determine_the_selection_metric(build_model, build_trainer):
    model = build_model("one-pass", processing={"schema": {"scored_labels": ["INHIBITS"]}})
    torch.nn.init.zeros_(model.classifier.weight)
    model.classifier.bias.data = torch.tensor([float(label == "INHIBITS") for label in model.processor.schema.labels])
    metrics = build_trainer(model).evaluate(DOCUMENTS)
    assert any(relation.label == "ACTIVATES" for document in DOCUMENTS for relation in document.relations)
    assert metrics["eval_recall"] == 1


@pytest.mark.parametrize(("min_steps", "expected_steps"), [(0, 6), (10, 12), (1000, 36)])
def test_min_steps_adds_up_to_six_times_the_epochs(build_trainer, min_steps, expected_steps):
    trainer = build_trainer(num_train_epochs=2, min_steps=min_steps, save_strategy="no")
    assert trainer.train().global_step == expected_steps


def test_long_epochs_are_saved_at_intervals(build_trainer, tmp_path, monkeypatch):
    monkeypatch.setattr(run_directory, "_MAX_STEPS_BETWEEN_SAVES", 5)
    build_trainer(num_train_epochs=1, per_device_train_batch_size=1, save_total_limit=None).train()
    assert list_checkpoints(tmp_path) == ["checkpoint-10", "checkpoint-12", "checkpoint-5"]


def test_rotation_keeps_directories_that_the_user_adds_during_training(build_trainer, tmp_path):
    class CopyCheckpoint(TrainerCallback):
        def on_train_begin(self, args, state, control, **kwargs):
            for name in ("checkpoint-0", "checkpoint-best"):
                (tmp_path / name).mkdir()

    build_trainer(
        trainer_options={"callbacks": [CopyCheckpoint]}, max_steps=4, save_steps=1, save_total_limit=2
    ).train()
    assert list_checkpoints(tmp_path) == ["checkpoint-0", "checkpoint-3", "checkpoint-4", "checkpoint-best"]


@pytest.mark.parametrize("entry", ["checkpoint-1/my_model.pt", "model.safetensors"])
def test_foreign_files_are_refused_before_training(build_trainer, tmp_path, entry):
    (tmp_path / entry).parent.mkdir(exist_ok=True)
    (tmp_path / entry).write_text("mine")
    trainer = build_trainer(max_steps=2)
    with pytest.raises(BertreError, match="did not write"):
        trainer.train()
    assert (trainer.state.global_step, (tmp_path / entry).read_text()) == (0, "mine")


def test_resuming_takes_the_latest_checkpoint_and_only_a_new_duration(build_model, build_trainer, tmp_path):
    with pytest.raises(BertreError, match="no checkpoint to resume"):
        build_trainer().train(resume_from_checkpoint=True)
    build_trainer(num_train_epochs=1).train()
    with pytest.raises(BertreError, match=r"other settings \(head_learning_rate\)"):
        build_trainer(head_learning_rate=0.1).train(resume_from_checkpoint=True)
    with pytest.raises(BertreError, match=r"other settings \(training data\)"):
        build_trainer(trainer_options={"train_dataset": DOCUMENTS[:5]}).train(resume_from_checkpoint=True)
    trainer = build_trainer(num_train_epochs=2, resume_from_checkpoint=str(tmp_path / "checkpoint-3"))
    trainer.train()
    assert [entry["step"] for entry in trainer.state.log_history if "loss" in entry] == [3, 6]


def test_resuming_from_the_last_step_trains_no_further(build_trainer, tmp_path):
    settings = {"max_steps": 4, "lr_scheduler_type": "constant"}
    build_trainer(**settings).train()
    expected = load_file(tmp_path / "checkpoint-4/model.safetensors")["classifier.weight"].clone()
    trainer = build_trainer(**settings)
    assert trainer.train(resume_from_checkpoint=True).global_step == 4
    assert torch.equal(trainer.model.classifier.weight, expected)


def test_the_checkpoint_that_a_model_came_from_is_not_removed(build_trainer, tmp_path):
    build_trainer(max_steps=1).train()
    model = AutoModelForRelationClassification.from_pretrained(tmp_path / "checkpoint-1")
    with pytest.raises(BertreError, match="was loaded from"):
        build_trainer(model, max_steps=1).train()
    assert list_checkpoints(tmp_path) == ["checkpoint-1"]


def test_a_non_finite_loss_stops_training_at_once(build_trainer):
    def compute_loss(outputs, labels, num_items_in_batch):
        return outputs.logits.sum() + (torch.inf if trainer.state.global_step == 1 else 0)

    trainer = build_trainer(trainer_options={"compute_loss_func": compute_loss}, max_steps=5)
    with pytest.raises(BertreError, match="the loss became NaN or infinite at step 2"):
        trainer.train()


@pytest.mark.parametrize(("value", "description"), [(torch.nan, "the weights"), (1e30, "the logits")])
def test_divergence_in_the_last_update_is_not_saved(build_trainer, tmp_path, value, description):
    class CorruptWeights(TrainerCallback):
        def on_optimizer_step(self, args, state, control, model, **kwargs):
            model.get_input_embeddings().weight.data[:, 0] = value

    with pytest.raises(BertreError, match=f"{description} became NaN"):
        build_trainer(trainer_options={"callbacks": [CorruptWeights]}, max_steps=1).train()
    assert not list(tmp_path.iterdir())


def test_a_frozen_encoder_runs_once_for_each_sequence(build_model, build_trainer, tmp_path):
    batch_sizes = []
    for averaged, is_cached in ((True, False), (True, True), (False, False)):
        model = build_model("mcnn", freeze_encoder=True, average_layers=averaged)
        model.encoder.register_forward_hook(lambda module, inputs, output: batch_sizes.append(len(output[0])))
        batch_sizes.clear()
        settings = {"num_train_epochs": 2, "feature_cache": str(tmp_path / "shared"), "bf16": False}
        build_trainer(model, {"eval_dataset": DEV_DOCUMENTS}, **settings).train()
        sequences = {tuple(example["input_ids"]) for example in model.processor.examples(DOCUMENTS + DEV_DOCUMENTS)}
        assert sum(batch_sizes) == (0 if is_cached else len(sequences))


def test_a_private_feature_cache_is_removed(build_model, build_trainer, tmp_path):
    class AssertCacheExists(TrainerCallback):
        def on_train_end(self, args, state, control, **kwargs):
            assert list(tmp_path.rglob("*.sqlite"))

    model = build_model("mcnn", freeze_encoder=True)
    build_trainer(model, {"callbacks": [AssertCacheExists]}, max_steps=1, save_strategy="no").train()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("family", FAMILIES)
def test_learning_rates_rise_from_the_embeddings_to_the_head(build_model, tmp_path, family):
    model = build_model("mlp", family)

    def compute_relative_rates(**overrides):
        arguments = RelationTrainingArguments.for_model(model, tmp_path, **overrides)
        groups = RelationTrainer(model, arguments).create_optimizer().param_groups
        assert groups[0]["lr"] == arguments.learning_rate
        rates = {parameter: group["lr"] / arguments.learning_rate for group in groups for parameter in group["params"]}
        assert len(rates) == len(list(model.parameters()))
        layers = next(module for module in model.encoder.modules() if isinstance(module, torch.nn.ModuleList))
        modules = model.get_input_embeddings(), *layers, model.classifier
        return [rate for module in modules for rate in {rates[parameter] for parameter in module.parameters()}]

    assert compute_relative_rates() == pytest.approx([0.25, 0.5, 1, 2])
    assert compute_relative_rates(learning_rate=1e-5, head_learning_rate=1e-4) == pytest.approx([1, 1, 1, 10])
    overrides = {"learning_rate": 1e-5, "head_learning_rate": None, "lowest_rate_share": 0.01}
    assert compute_relative_rates(**overrides) == pytest.approx([0.01, 0.1, 1, 1])


@pytest.mark.parametrize(("overrides", "expected"), [({}, (0.3, 2)), ({"entity_mask_rate": 0.1}, (0.1, 1))])
def test_an_explicit_mask_rate_applies_to_all_entities(build_model, tmp_path, overrides, expected):
    model = build_model("segmcnn", processing={"candidates": "annotated"})
    arguments = RelationTrainingArguments.for_model(model, tmp_path, **overrides)
    assert (arguments.entity_mask_rate, arguments.entity_mask_min_tokens) == expected


@pytest.mark.parametrize("rate", [0, 0.5])
def test_masked_words_and_types_reach_the_model(build_model, build_trainer, rate):
    model, tokens = build_model("one-pass"), set()
    tokenizer = model.processor.tokenizer
    model.get_input_embeddings().register_forward_hook(
        lambda module, inputs, output: tokens.update(tokenizer.convert_ids_to_tokens(inputs[0].flatten().tolist()))
    )
    build_trainer(model, num_train_epochs=1, entity_mask_rate=rate, entity_type_mask_rate=rate).train()
    untyped_markers = {marker.untyped_token for marker in model.processor.marker_tokens.values()}
    assert (tokenizer.mask_token in tokens, untyped_markers <= tokens) == (bool(rate), bool(rate))
    assert model.requires_entity_types == (not rate)


@pytest.mark.parametrize(
    ("overrides", "is_pooled"),
    [({}, True), ({"disable_pooled_dropout": True}, False), ({"activation_checkpointing": True}, False)],
)
def test_pooled_dropout_can_be_disabled(build_trainer, overrides, is_pooled):
    before = dropout._create_mask_pool.cache_info()
    build_trainer(max_steps=1, save_strategy="no", use_cpu=True, **overrides).train()
    assert (dropout._create_mask_pool.cache_info() != before) == is_pooled


@pytest.mark.parametrize(("overrides", "expected"), [({}, [12]), ({"per_device_eval_batch_size": 8}, [8, 4])])
def test_the_eval_batch_size_is_honoured(build_trainer, overrides, expected):
    trainer, batch_sizes = build_trainer(bf16=False, **overrides), []
    trainer.model.encoder.register_forward_hook(lambda module, inputs, output: batch_sizes.append(len(output[0])))
    trainer.evaluate(DOCUMENTS)
    assert batch_sizes == expected


def test_the_sampling_strategy_is_honoured(build_model, tmp_path):
    model = build_model("one-pass")
    arguments = TrainingArguments(
        tmp_path, train_sampling_strategy="sequential", per_device_train_batch_size=1, use_cpu=True
    )
    loader = RelationTrainer(model, arguments, train_dataset=DOCUMENTS).get_train_dataloader()
    expected = [example["input_ids"] for example in model.processor.examples(DOCUMENTS)]
    assert [batch["input_ids"][0].tolist() for batch in loader] == expected


def test_another_processing_class_is_refused(build_model, build_trainer):
    model = build_model("one-pass")
    build_trainer(model, {"processing_class": model.processor.tokenizer})
    for other in (
        build_model("one-pass", processing={"max_length": 32}).processor,
        build_model("mlp").processor.tokenizer,
    ):
        with pytest.raises(BertreError, match="`processing_class` differs"):
            build_trainer(model, {"processing_class": other})


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"fsdp": "full_shard"}, "`fsdp` is not supported"),
        ({"deepspeed": {"zero_optimization": {"stage": 3}}}, "`deepspeed` is not supported"),
        ({"hub_strategy": "every_save"}, "`hub_strategy`"),
        ({"train_sampling_strategy": "batch_rebalance"}, "`train_sampling_strategy`"),
        ({"dataloader_drop_last": True}, "`dataloader_drop_last`"),
        ({"eval_do_concat_batches": False}, "`eval_do_concat_batches`"),
        ({"eval_strategy": "epoch"}, "needs dev data"),
        ({"load_best_model_at_end": True}, "needs dev data"),
        ({"eval_strategy": "no", "metric_for_best_model": "loss"}, "`metric_for_best_model` has no effect"),
        ({"save_strategy": "epoch", "save_steps": 5}, "`save_steps` has no effect"),
        ({"max_steps": 5, "min_steps": 10}, "`min_steps` has no effect"),
        ({"num_train_epochs": 0}, "no step would run"),
        ({"feature_cache": "features"}, "cannot apply `feature_cache`"),
        ({"fp16": True, "use_cpu": True}, "cannot apply `fp16`"),
        ({"entity_mask_rate": 1.0}, "invalid `entity_mask_rate`"),
        ({"lowest_rate_share": 0}, "invalid `lowest_rate_share`"),
        ({"learning_rat": 0.1}, "learning_rat"),
    ],
)
def test_arguments_that_cannot_be_honoured_are_refused(build_trainer, overrides, message):
    with pytest.raises(BertreError, match=message):
        build_trainer(**overrides)


def test_sharding_from_the_launcher_is_refused(build_trainer, monkeypatch):
    monkeypatch.setenv("ACCELERATE_USE_FSDP", "true")
    with pytest.raises(BertreError, match="launcher enables FSDP"):
        build_trainer()


def test_data_parallel_never_multiplies_the_batch(build_model, tmp_path, monkeypatch):
    monkeypatch.setattr(TrainingArguments, "n_gpu", property(lambda self: 4))
    model = build_model("one-pass")
    assert RelationTrainingArguments.for_model(model, tmp_path).train_batch_size == 16
    with pytest.raises(BertreError, match="DataParallel"):
        RelationTrainer(model, TrainingArguments(tmp_path))


def test_generated_candidates_need_negatives(build_model, build_trainer):
    rows = build_marked_rows(20)
    positive_rows = [row for row in rows if row["label"] != "Other"]
    build_trainer(build_model("mlp", documents=rows, processing={"candidates": "all"}), {"train_dataset": rows})
    model = build_model("mlp", documents=positive_rows, processing={"candidates": "all"})
    with pytest.raises(BertreError, match="needs negative pairs"):
        build_trainer(model, {"train_dataset": positive_rows})


def test_unlabelled_documents_are_not_trained_on(build_trainer):
    unlabelled, negative = (build_document("{aspirin|CHEMICAL} {cox1|GENE}", relations) for relations in (None, []))
    datasets = [
        build_trainer(trainer_options={"train_dataset": [*DOCUMENTS, document]}).train_dataset
        for document in (unlabelled, negative)
    ]
    assert [dataset.epoch_size for dataset in datasets] == [len(DOCUMENTS), len(DOCUMENTS) + 1]
