"""Vietnamese spelling rules, letter case and accents."""

import json
import string
import unicodedata

import pytest
from support import build_document, build_extraction_documents

from bertre import BertreError, RelationProcessor
from bertre.processing.encoder_files import DEFAULT_ENCODER, MULTILINGUAL_ENCODER, select_default_encoder
from bertre.processing.normalization import normalize_text

ENGLISH = [
    *build_extraction_documents(3),
    build_document("{José Müller} opened a café in {Hà Nội} after the war had ended.", [(1, 2, "LOCATED")]),
]
VIETNAMESE = [build_document("Ông {Nam} sống tại {Hà Nội} với má và bà.", [(1, 2, "LOCATED")])]
PORTUGUESE = [build_document("O {ministro} propõe uma lei nova para a {cidade}.", [(1, 2, "LOCATED")])]
GREEK = [build_document("Ο {Νίκος} μένει στην {Αθήνα} από πέρυσι.", [(1, 2, "LOCATED")])]


def save_tokenizer_files(directory, words, **tokenizer_config):
    (directory / "config.json").write_text('{"model_type": "bert"}')
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    (directory / "vocab.txt").write_text("\n".join(vocabulary), encoding="utf-8")
    if tokenizer_config:
        (directory / "tokenizer_config.json").write_text(json.dumps(tokenizer_config))
    return directory


def get_head_token(processor, word):
    input_ids = processor([build_document(f"{{{word}}} {{x}}", [(1, 2)])])["input_ids"]
    return processor.tokenizer.convert_ids_to_tokens(input_ids[0])[2]


@pytest.fixture
def cased_encoder(tmp_path):
    letters = [*string.ascii_letters, *(f"##{letter}" for letter in string.ascii_letters)]
    return save_tokenizer_files(tmp_path, ["hòa", "hoà", "propõe", *letters], do_lower_case=False)


def test_vietnamese_rules():
    text = "thủy Ðà\u00a0Nẵng hoàn quý"
    assert normalize_text(text, vietnamese=True) == "thuỷ Đà Nẵng hoàn quý"
    assert normalize_text(text, vietnamese=False) == "thủy Ðà Nẵng hoàn quý"


@pytest.mark.parametrize(("documents", "language"), [(VIETNAMESE, None), (ENGLISH, "vi")])
def test_vietnamese_spellings_give_the_same_tokens(cased_encoder, documents, language):
    RelationProcessor.from_encoder(cased_encoder, documents, language=language).save_pretrained(cased_encoder / "saved")
    processor = RelationProcessor.from_pretrained(cased_encoder / "saved")
    spellings = [unicodedata.normalize(form, word) for word in ("hòa", "hoà") for form in ("NFC", "NFD")]
    assert {get_head_token(processor, spelling) for spelling in spellings} == {"hoà"}


@pytest.mark.parametrize("documents", [PORTUGUESE, ENGLISH])
def test_other_languages_keep_their_spelling(cased_encoder, documents):
    RelationProcessor.from_encoder(cased_encoder, documents).save_pretrained(cased_encoder / "saved")
    processor = RelationProcessor.from_pretrained(cased_encoder / "saved")
    assert {get_head_token(processor, unicodedata.normalize(form, "propõe")) for form in ("NFC", "NFD")} == {"propõe"}


def test_older_format_keeps_the_vietnamese_rules(cased_encoder):
    RelationProcessor.from_encoder(cased_encoder, ENGLISH).save_pretrained(cased_encoder / "saved")
    path = cased_encoder / "saved/relation_processor.json"
    settings = json.loads(path.read_text())
    assert settings["format_version"] > 2, "a reader of format 2 must refuse the new key"
    del settings["normalize_vietnamese"]
    path.write_text(json.dumps(settings | {"format_version": 1}))
    assert get_head_token(RelationProcessor.from_pretrained(path.parent), "hòa") == "hoà"


@pytest.mark.parametrize("documents", [VIETNAMESE, GREEK])
def test_accent_stripping_is_refused_for_accented_text(tmp_path, documents):
    letters = string.ascii_lowercase + "".join(map(chr, range(ord("α"), ord("ω") + 1)))
    save_tokenizer_files(tmp_path, [*letters, *(f"##{letter}" for letter in letters)], do_lower_case=True)
    with pytest.raises(BertreError, match="strips accents"):
        RelationProcessor.from_encoder(tmp_path, documents)
    RelationProcessor.from_encoder(tmp_path, documents, allow_accent_stripping=True)
    RelationProcessor.from_encoder(tmp_path, ENGLISH)


def test_default_encoder_keeps_accents_that_the_text_depends_on():
    assert select_default_encoder(VIETNAMESE) == MULTILINGUAL_ENCODER
    assert select_default_encoder(ENGLISH) == select_default_encoder([]) == DEFAULT_ENCODER


@pytest.mark.parametrize(
    ("words", "tokenizer_config", "expected"),
    [
        (["Hà", "Nội", "ha", "noi"], {}, ["Hà", "Nội"]),
        (["Hà", "Nội", "ha", "noi"], {"do_lower_case": True}, ["ha", "noi"]),
        (["ha", "noi"], {}, ["ha", "noi"]),
    ],
)
def test_cased_vocabulary_keeps_case_unless_configured_otherwise(tmp_path, words, tokenizer_config, expected):
    save_tokenizer_files(tmp_path, words, **tokenizer_config)
    RelationProcessor.from_encoder(tmp_path, ENGLISH).save_pretrained(tmp_path / "saved")
    assert RelationProcessor.from_pretrained(tmp_path / "saved").tokenizer.tokenize("Hà Nội") == expected
