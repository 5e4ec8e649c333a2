"""Validation of the sentence splitter's language."""

import pytest

from bertre import BertreError
from bertre.data.sentences import validate_language


@pytest.mark.parametrize("language", ["en", "vi", "de", "tl", "ceb", "lines"])
def test_language_codes_are_accepted(language):
    validate_language(language)


@pytest.mark.parametrize(
    ("language", "message"),
    [("klingon", "must be"), ("xx", "must be"), ("", "must be"), ("deu", '"de"'), ("DE", '"de"'), ("de-CH", '"de"')],
)
def test_other_strings_are_refused(language, message):
    with pytest.raises(BertreError, match=message):
        validate_language(language)
