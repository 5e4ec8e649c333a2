"""Pushing and loading with the real client, against the loopback stand-in."""

import pytest
from checkpoint_support import RELEASED_EXPORTS, assert_same_probabilities, edit_card, load_model, read_files
from huggingface_hub import ModelCard, constants
from stand_in_hub import TOKEN, use_stand_in_hub
from support import run_cli
from transformers import AutoModel, modeling_utils, pipeline

from bertre import BertreError, RelationTrainer
from bertre.models.hub import open_repository


@pytest.fixture
def hub(tmp_path):
    with use_stand_in_hub(tmp_path / "cache") as hub:
        yield hub


def read_card(hub, repo="me/model"):
    return ModelCard(hub.get_files(repo)["README.md"].decode())


def test_train_pushes_only_the_finished_model(hub, encoder, data, tmp_path):
    arguments = ["--model_name_or_path", encoder(), "--architecture", "rbert", "--train_file", data / "train.jsonl"]
    arguments += ["--freeze_encoder", "--max_steps", 3, "--save_steps", 2, "--save_strategy", "steps"]
    run_cli("train", *arguments, "--output_dir", tmp_path / "out", "--push_to_hub", "--hub_model_id", "me/model")
    files = hub.get_files("me/model")
    assert {name.rpartition(".")[2] for name in files} == {"json", "md", "safetensors"}
    assert not any(b"aspirin inhibits" in item or str(tmp_path.parent).encode() in item for item in files.values())
    assert 'model="me/model"' in read_card(hub).text
    assert_same_probabilities(AutoModel.from_pretrained("me/model"), tmp_path / "out")


def test_trainer_takes_the_card_arguments_of_transformers(hub, build_model, tmp_path):
    trainer = RelationTrainer(build_model("mlp"), tmp_path / "model")
    trainer.create_model_card(language="de", finetuned_from="a/b", tasks="text-classification", license=None)
    trainer.push_to_hub(dataset_tags="a/corpus")
    data = read_card(hub).data
    assert (data.language, data.base_model, data.datasets) == ("de", "a/b", ["a/corpus"])


def test_private_ensemble_requires_a_token(hub, extractor, tmp_path):
    arguments = [RELEASED_EXPORTS / "export", extractor, "--output_dir", tmp_path / "both"]
    run_cli("ensemble", *arguments, "--push_to_hub", "--hub_private_repo")
    assert hub.transfers == {"basic", "multipart"}
    with pytest.raises(OSError, match="me/both"):
        load_model("me/both", token=False)
    assert_same_probabilities(
        pipeline("relation-classification", model="me/both", token=TOKEN).model, tmp_path / "both"
    )


@pytest.mark.parametrize("name", ["export", "ensemble"])
def test_export_round_trips_through_a_branch(hub, name):
    load_model(RELEASED_EXPORTS / name).push_to_hub("model", revision="other")
    assert hub.get_files("me/model") == {}
    loaded = pipeline("relation-classification", model="me/model", revision="other").model
    assert_same_probabilities(loaded, RELEASED_EXPORTS / name)


def test_push_deletes_stale_files_and_keeps_the_users(hub, build_model, tmp_path):
    hub.commit_files("me/model", {"notes.txt": b"mine", ".gitattributes": b"*.bin filter=lfs"})
    build_model("mlp", "phobert", processing={"marker_style": "special"}).push_to_hub("me/model")
    assert {"added_tokens.json", "model.safetensors"} <= hub.get_files("me/model").keys()
    model = build_model("rbert")
    model.push_to_hub("me/model", max_shard_size="40KB")
    model.save_pretrained(tmp_path / "local", max_shard_size="40KB")
    difference = hub.get_files("me/model").keys() ^ read_files(tmp_path / "local").keys()
    assert difference == {"notes.txt", ".gitattributes", ".bertre-manifest", ".bertre-manifest.json"}
    assert_same_probabilities("me/model", model)


def test_push_replaces_a_model_that_has_no_manifest(hub, build_model):
    hub.commit_files("me/model", read_files(RELEASED_EXPORTS / "mixed") | {"member_0/notes.txt": b"mine"})
    build_model("mlp").push_to_hub("me/model")
    assert [name for name in hub.get_files("me/model") if name.startswith("member_")] == ["member_0/notes.txt"]
    assert "ensemble" not in read_card(hub).content


def test_push_refuses_a_repository_with_another_model(hub, build_model):
    commit = hub.commit_files("me/model", {"config.json": b'{"model_type": "bert"}', "model.safetensors": b"mine"})
    with pytest.raises(BertreError, match="config.json, model.safetensors, which bertre did not write"):
        build_model("mlp").push_to_hub("me/model")
    assert hub.get_commit("me/model") == commit


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json"])
def test_push_refuses_a_file_that_was_committed_over_its_own(hub, build_model, name):
    model = build_model("mlp")
    model.push_to_hub("me/model")
    commit = hub.commit_files("me/model", {name: b"mine"})
    with pytest.raises(BertreError, match=f"contains {name}, which bertre did not write or you have edited"):
        model.push_to_hub("me/model")
    assert hub.get_commit("me/model") == commit
    assert not any(request.endswith("/model.safetensors") for request in hub.requests)
    hub.commit_files("me/model", {name: None})
    model.push_to_hub("me/model")
    assert_same_probabilities("me/model", model)


def test_manifest_without_checksums_does_not_cover_another_model(hub, build_model):
    manifest = b'{"model": {"entries": ["config.json", "model.safetensors"]}}'
    files = {"config.json": b'{"model_type": "bert"}', "model.safetensors": b"mine", ".bertre-manifest.json": manifest}
    hub.commit_files("me/model", files)
    with pytest.raises(BertreError, match="config.json, model.safetensors, which bertre did not write"):
        build_model("mlp").push_to_hub("me/model")
    hub.commit_files("me/model", {"config.json": b'{"model_type": "bertre-mlp"}'})
    build_model("mlp").push_to_hub("me/model")


def test_private_push_refuses_a_public_repository(hub, build_model):
    hub.create_repo("me/model")
    with pytest.raises(BertreError, match="exists and is public"):
        build_model("mlp").push_to_hub("me/model", private=True)
    assert hub.get_files("me/model") == {}


def test_push_fails_after_a_concurrent_commit(hub):
    with pytest.raises((BertreError, OSError), match="412"), open_repository("me/model") as repository:
        hub.commit_files("me/model", {"model.safetensors": b"theirs"})
        repository.commit_staged_files("Upload model", None, create_pr=False)


@pytest.mark.parametrize("reloads", [False, True])
def test_push_keeps_local_card_edits(hub, build_model, tmp_path, reloads):
    model, card_file = build_model("mlp"), tmp_path / "local/README.md"
    model.save_pretrained(card_file.parent)
    card_file.write_text(edit_card(card_file.read_text()))
    model = load_model(card_file.parent) if reloads else model
    model.push_to_hub("me/model", tags=["chemistry"])
    card_file.write_text(card_file.read_text().replace("Ask Ana.", "Ask Bo.").replace("license: mit", "license: other"))
    assert read_card(hub).data.license == "mit" and "Ask Ana." in read_card(hub).text
    model.push_to_hub("me/model")
    card = read_card(hub)
    assert card.data.license == "other" and {"biology", "chemistry"} <= set(card.data.tags)
    assert card.text.count("## Contact\n\nAsk Bo.") == card.text.count("Not for clinical use") == 1
    assert "Ana" not in card.text and 'model="me/model"' in card.text


def test_push_and_load_keep_card_edits_made_on_the_hub(hub, build_model, tmp_path):
    hub.commit_files("me/model", {"README.md": b"---\nlanguage: vi\n---\n"})
    build_model("mlp").push_to_hub("me/model")
    hub.commit_files("me/model", {"README.md": edit_card(hub.get_files("me/model")["README.md"].decode()).encode()})
    build_model("rbert").push_to_hub("me/model")
    load_model("me/model").save_pretrained(tmp_path / "local")
    for card in (read_card(hub), ModelCard.load(tmp_path / "local/README.md")):
        assert (card.data.license, card.data.language) == ("mit", "vi")
        assert "Ask Ana." in card.text and "`rbert`" in card.text and "mlp" not in card.content


def test_cached_model_loads_offline_without_its_card(hub, build_model, tmp_path, monkeypatch):
    model = build_model("mlp")
    model.push_to_hub("me/model", max_shard_size="40KB")
    load_model("me/model")
    next((tmp_path / "cache").rglob("README.md")).unlink()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert_same_probabilities("me/model", model)


def test_missing_safetensors_file_starts_no_conversion(hub, build_model, monkeypatch):
    model = build_model("mlp")
    model.push_to_hub("me/model")
    hub.commit_files("me/model", {"model.safetensors": None, "pytorch_model.bin": b"pickle"})
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    monkeypatch.setattr(modeling_utils, "auto_conversion", lambda *_, **__: pytest.fail("conversion requested"))
    for load in (AutoModel.from_pretrained, type(model).from_pretrained):
        with pytest.raises(BertreError, match="has no model.safetensors"):
            load("me/model")
