"""Negation and speculation, under the names that annotation tools and corpora give them."""

import re
from collections.abc import Mapping

NEGATED = "negated"
SPECULATED = "speculated"

_FLAG_NAMES = {
    NEGATED: frozenset({"negated", "negation", "neg", "not"}),
    # "htp" is a misspelling in PGxCorpus.
    SPECULATED: frozenset({"speculated", "speculation", "speculative", "hyp", "hypo", "htp", "hypothetical", "hedged"}),
}
_NOTE_CODES = _FLAG_NAMES[NEGATED] | _FLAG_NAMES[SPECULATED]
_FALSE_VALUES = frozenset({"", "false", "f", "no", "n", "0", "0.0", "none", "nan", "affirmed", "positive", "certain"})
_COLUMN_NAMES = frozenset({NEGATED, "negation", SPECULATED, "speculation"})
_POLARITY_NAMES = frozenset({"polarity", "assertion", "modality", "factuality"})
_POLARITY_FLAGS = {"negative": NEGATED, "absent": NEGATED, "possible": SPECULATED, "uncertain": SPECULATED}


def infer_flags(attributes: Mapping[str, object], note: object = None) -> list[str]:
    """Return those of `NEGATED` and `SPECULATED` that `attributes` or `note` state. An attribute of that name decides.

    A note counts only if it consists of codes, such as "hyp neg", so that a comment with the word "not" does not.
    """
    if not attributes and not note:
        return []
    names = set(_parse_note_codes(note)) if isinstance(note, str) else set()
    for key, value in attributes.items():
        if _is_true(value):
            name, value = str(key).lower(), str(value).lower()
            names.add(_POLARITY_FLAGS.get(value, value) if name in _POLARITY_NAMES else name)
    return [
        flag
        for flag, flag_names in _FLAG_NAMES.items()
        if (_is_true(attributes[flag]) if flag in attributes else not names.isdisjoint(flag_names))
    ]


def infer_column_flags(columns: Mapping[str, object]) -> list[str]:
    """Like `infer_flags`, for the columns of a pair, among which "neg" or "polarity" may be a sentiment."""
    names = {name: str(name).strip().lower() for name in columns}
    return infer_flags({key: columns[name] for name, key in names.items() if key in _COLUMN_NAMES})


def _is_true(value: object) -> bool:
    return str(value).strip().lower() not in _FALSE_VALUES


def _parse_note_codes(note: str) -> list[str]:
    """Return the words of each `;`-separated note that has only flag names."""
    codes = []
    for part in note.lower().split(";"):
        words = re.findall(r"\w+", part)
        if all(word in _NOTE_CODES for word in words):
            codes += words
    return codes
