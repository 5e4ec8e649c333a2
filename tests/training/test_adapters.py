"""LoRA through peft in `RelationTrainer`."""

import numpy as np
import pytest
import torch
from support import build_extraction_documents, compute_probabilities
from transformers import TrainerCallback

from bertre import AutoModelForRelationClassification, BertreError, RelationTrainer, RelationTrainingArguments

peft = pytest.importorskip("peft")

DOCUMENTS = build_extraction_documents(20)
QUERY_WEIGHT = "encoder.encoder.layer.0.attention.self.query.weight"


class InterruptAtStep5(TrainerCallback):
    def on_step_begin(self, args, state, control, **kwargs):
        if state.global_step == 4:
            raise KeyboardInterrupt


def build_trainer(model, output_directory, eval_dataset=None, **overrides):
    settings = {"num_train_epochs": 2, "per_device_train_batch_size": 7, "bf16": False} | overrides
    arguments = RelationTrainingArguments.for_model(model, output_directory, **settings)
    return RelationTrainer(model, arguments, train_dataset=DOCUMENTS, eval_dataset=eval_dataset)


def load_weights(directory):
    return AutoModelForRelationClassification.from_pretrained(directory).state_dict()


@pytest.mark.parametrize(
    "lora_fields",
    [{"target_modules": ["query"], "task_type": "SEQ_CLS"}, {"target_modules": "all-linear", "use_dora": True}],
)
def test_a_peft_model_is_saved_merged_with_a_trained_head(build_model, tmp_path, lora_fields):
    initial = build_model("one-pass").state_dict()
    model = peft.get_peft_model(build_model("one-pass"), peft.LoraConfig(r=2, **lora_fields))
    trainer = build_trainer(model, tmp_path, eval_dataset=DOCUMENTS[:5])
    trainer.train()
    trainer.save_model()

    saved = load_weights(tmp_path)
    changed = {name for name in initial if not torch.equal(initial[name], saved[name])}
    assert changed >= {QUERY_WEIGHT, *(name for name in initial if not name.startswith("encoder."))}
    assert not any("embeddings" in name or "LayerNorm" in name for name in changed if name.startswith("encoder."))
    assert (
        torch.linalg.matrix_rank(saved[QUERY_WEIGHT] - initial[QUERY_WEIGHT], atol=1e-6) == 2
        or "use_dora" in lora_fields
    )
    assert not list(tmp_path.glob("adapter*"))
    np.testing.assert_allclose(
        compute_probabilities(tmp_path, DOCUMENTS), compute_probabilities(trainer.model, DOCUMENTS), atol=1e-6
    )


def test_a_lora_run_resumes_to_the_same_weights_from_a_loadable_checkpoint(build_model, tmp_path):
    uninterrupted = build_trainer(build_model("one-pass"), tmp_path / "first", lora_rank=2, save_total_limit=2)
    uninterrupted.train()
    interrupted = build_trainer(build_model("one-pass"), tmp_path / "second", lora_rank=2)
    interrupted.add_callback(InterruptAtStep5)
    with pytest.raises(KeyboardInterrupt):
        interrupted.train()
    resumed = build_trainer(build_model("one-pass"), tmp_path / "second", lora_rank=2)
    resumed.train(resume_from_checkpoint=True)

    expected = uninterrupted.model.state_dict()
    torch.testing.assert_close(resumed.model.state_dict(), expected)
    torch.testing.assert_close(load_weights(tmp_path / "first" / "checkpoint-6"), expected)
    assert resumed.model.config.record["settings"]["lora_rank"] == 2

    first_weight = expected[QUERY_WEIGHT].clone()
    uninterrupted.train()
    assert not torch.equal(uninterrupted.model.state_dict()[QUERY_WEIGHT], first_weight)


def test_unsupported_adapters_are_refused(build_model, tmp_path):
    with pytest.raises(BertreError, match="omit `freeze_encoder`"):
        build_trainer(build_model("mlp", freeze_encoder=True), tmp_path, lora_rank=2)
    model = peft.get_peft_model(build_model("mlp"), peft.LoraConfig(target_modules=["query"]))
    with pytest.raises(BertreError, match="`lora_rank` conflicts"):
        build_trainer(model, tmp_path, lora_rank=2)
    with pytest.raises(BertreError, match="get_peft_model"):
        build_trainer(model.get_base_model(), tmp_path)
