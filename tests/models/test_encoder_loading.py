"""Encoder families and checkpoint layouts other than the usual ones."""

import io
import json
import shutil
import threading

import numpy as np
import pytest
import sentencepiece
import torch
import transformers as hf
from support import LETTERS, WORDS, build_extraction_documents, compute_probabilities
from tokenizers.pre_tokenizers import ByteLevel

from bertre import AutoModelForRelationClassification, BertreError

DOCUMENTS = build_extraction_documents(4)
PIECES = [(piece, -1.0) for piece in ["▁", *(f"▁{word}" for word in WORDS), *LETTERS]]
BYTES = {token: i for i, token in enumerate(["<s>", "<pad>", "</s>", "<unk>", "<mask>", *sorted(ByteLevel.alphabet())])}
BERT_SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
DEBERTA_FIELDS = BERT_SIZES | {"relative_attention": True, "pos_att_type": ["c2p", "p2c"]}
CONFIG_FIELDS = {
    "luke": BERT_SIZES | {"entity_vocab_size": 4, "entity_emb_size": 8},
    "deberta": DEBERTA_FIELDS,
    "t5": {"d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 1, "num_heads": 2},
    "xlnet": {"d_model": 32, "n_layer": 1, "n_head": 2, "d_inner": 64},
    "bart": {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8},
}


def build_tokenizer(family):
    if family == "luke":
        return hf.LukeTokenizer(BYTES, [], entity_vocab={"[PAD]": 0, "[UNK]": 1, "[MASK]": 2, "[MASK2]": 3})
    if family == "t5":
        return hf.T5Tokenizer([(token, 0.0) for token in ("<pad>", "</s>", "<unk>")] + PIECES, extra_ids=0)
    if family == "xlnet":
        special_tokens = ("<unk>", "<s>", "</s>", "<cls>", "<sep>", "<pad>", "<mask>")
        return hf.XLNetTokenizer([(token, 0.0) for token in special_tokens] + PIECES)
    return hf.RobertaTokenizer(BYTES, [])


def save_encoder(family, directory):
    tokenizer = build_tokenizer(family)
    ids = {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}
    hf.AutoModel.from_config(hf.AutoConfig.for_model(family, **ids, **CONFIG_FIELDS[family])).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


def create_model(encoder_path, **options):
    torch.manual_seed(0)
    return AutoModelForRelationClassification.from_encoder(encoder_path, DOCUMENTS, **options)


def copy_with_config(source, directory, *, removed_keys):
    path = shutil.copytree(source, directory) / "config.json"
    path.write_text(json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k not in removed_keys}))
    return directory


def copy_with_pickled_weights(source, directory, *, sharded=False):
    shutil.copytree(source, directory, ignore=shutil.ignore_patterns("*.safetensors"))
    weights = hf.AutoModelForMaskedLM.from_pretrained(source).state_dict()
    name = "pytorch_model-00001-of-00001.bin" if sharded else "pytorch_model.bin"
    torch.save(weights, directory / name)
    if sharded:
        index = {"metadata": {}, "weight_map": dict.fromkeys(weights, name)}
        (directory / "pytorch_model.bin.index.json").write_text(json.dumps(index))
    return directory


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("family", CONFIG_FIELDS)
def test_family_scores_reloads_and_trains_in_bf16(family, frozen, tmp_path):
    model = create_model(save_encoder(family, tmp_path / "encoder"), freeze_encoder=frozen)
    processor = model.processor
    assert processor.max_length == 256
    decoded = processor.tokenizer.decode(processor(DOCUMENTS[:1])["input_ids"][0], skip_special_tokens=True)
    assert decoded.replace(" ", "") == DOCUMENTS[0].text.replace(" ", "")

    expected = compute_probabilities(model, DOCUMENTS)
    model.save_pretrained(tmp_path / "model")
    loaded = AutoModelForRelationClassification.from_pretrained(tmp_path / "model")
    np.testing.assert_allclose(compute_probabilities(loaded, DOCUMENTS, batch_size=1), expected, atol=1e-5)
    np.testing.assert_allclose(compute_probabilities(loaded, DOCUMENTS, precision="bf16"), expected, atol=0.03)
    with torch.autocast("cpu", torch.bfloat16):
        loss = model(**processor.collate(processor.examples(DOCUMENTS))).loss
    loss.backward()
    assert model.classifier.weight.grad.isfinite().all()


def test_model_without_token_states_is_refused(tmp_path):
    hf.ViTModel(hf.ViTConfig(image_size=16, **BERT_SIZES)).save_pretrained(tmp_path)
    build_tokenizer("roberta").save_pretrained(tmp_path)
    with pytest.raises(BertreError, match=r"ViTModel\) is not a text encoder"):
        create_model(tmp_path)


def test_sentencepiece_model_is_the_only_tokenizer_file(tmp_path):
    stream = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*WORDS, "< > ."]),
        model_writer=stream,
        vocab_size=60,
        hard_vocab_limit=False,
        minloglevel=2,
        pad_id=0,
        bos_id=1,
        eos_id=2,
        unk_id=3,
        pad_piece="[PAD]",
        bos_piece="[CLS]",
        eos_piece="[SEP]",
        unk_piece="[UNK]",
    )
    hf.DebertaV2Model(hf.DebertaV2Config(vocab_size=64, **DEBERTA_FIELDS)).save_pretrained(tmp_path)
    (tmp_path / "spm.model").write_bytes(stream.getvalue())
    processor = create_model(tmp_path).processor
    input_ids = processor(DOCUMENTS[:1])["input_ids"][0]
    assert processor.tokenizer.decode(input_ids, skip_special_tokens=True).split()[:3] == DOCUMENTS[0].text.split()[:3]


@pytest.mark.parametrize(
    ("family", "removed_keys"), [("bert", ["model_type", "architectures"]), ("roberta", ["model_type"])]
)
def test_missing_model_type_is_inferred(encoder, family, removed_keys, tmp_path):
    model = create_model(copy_with_config(encoder(family), tmp_path / "old", removed_keys=removed_keys))
    assert model.config.encoder_config.model_type == family
    expected = compute_probabilities(create_model(encoder(family)), DOCUMENTS)
    np.testing.assert_array_equal(compute_probabilities(model, DOCUMENTS), expected)


@pytest.mark.parametrize(("family", "message"), [("distilbert", 'no "model_type"'), ("roberta", "has no weights for")])
def test_missing_model_type_that_cannot_be_inferred_is_refused(encoder, family, message, tmp_path):
    with pytest.raises(BertreError, match=message):
        create_model(copy_with_config(encoder(family), tmp_path / "old", removed_keys=["model_type", "architectures"]))


def test_encoder_options_override_the_encoder_config(encoder):
    model = create_model(encoder(), encoder_options={"num_hidden_layers": 1, "attn_implementation": "eager"})
    assert len(model.encoder.encoder.layer) == model.config.encoder_config.num_hidden_layers == 1
    assert model.encoder.config._attn_implementation == "eager"


def test_directory_without_config_is_refused(tmp_path):
    with pytest.raises(BertreError, match="no valid config.json"):
        create_model(tmp_path)


@pytest.mark.parametrize("sharded", [False, True])
def test_pickled_hub_weights_trigger_no_conversion(encoder, sharded, tmp_path, monkeypatch):
    """The Hub client stays offline and reads a prepared cache; only the conversion logic is told that it is online."""
    repository, commit = tmp_path / "models--owner--encoder", "a" * 40
    copy_with_pickled_weights(encoder(), repository / "snapshots" / commit, sharded=sharded)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    conversions = []
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    monkeypatch.setattr("transformers.modeling_utils.is_offline_mode", lambda: False)
    monkeypatch.setattr("transformers.modeling_utils.has_file", lambda *args, **kwargs: False)
    monkeypatch.setattr("transformers.modeling_utils.auto_conversion", lambda name, **_: conversions.append(name))

    def get_conversions():
        for thread in threading.enumerate():
            if thread.name == "Thread-auto_conversion":
                thread.join()
        return conversions

    options = {"cache_dir": tmp_path}
    with pytest.raises(BertreError, match="`allow_pickle=True`"):
        create_model("owner/encoder", encoder_options=options)
    model = create_model("owner/encoder", encoder_options=options, allow_pickle=True)
    assert get_conversions() == []
    assert model.config.encoder_name == "owner/encoder"
    expected = compute_probabilities(create_model(encoder()), DOCUMENTS)
    np.testing.assert_array_equal(compute_probabilities(model, DOCUMENTS), expected)

    hf.AutoModel.from_pretrained("owner/encoder", **options)
    assert get_conversions() == ["owner/encoder"], "the mocks must detect transformers' own conversion"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dropout": 2}, "`dropout`"),
        ({"pooling": "sum"}, "`pooling`.*max, mean"),
        ({"kernel_sizes": []}, "`kernel_sizes`"),
        ({"kernel_sizes": [3, 0]}, "`kernel_sizes`"),
        ({"channels": 1.5}, "`channels`"),
        ({"channel_multiplier": "3"}, "`channel_multiplier`"),
        ({"freeze_encoder": "no"}, "`freeze_encoder`"),
        ({"temperature": float("nan")}, "`temperature`"),
        ({"pair_size": 8}, "has no field pair_size"),
    ],
)
def test_invalid_config_field_is_refused(encoder, fields, message):
    with pytest.raises(BertreError, match=message):
        create_model(encoder(), architecture="mcnn", **fields)
