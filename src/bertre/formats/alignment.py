"""Matching of offsets against the mention text that an annotation repeats."""

import string
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from bertre.data.documents import Entity, MentionMatcher, offsets_match_text, validate_mention
from bertre.formats.errors import ErrorLocation

_MAX_TRANSLITERATED_LENGTH = 1_000
_SYMBOL_SPELLINGS = frozenset({*string.punctuation, " ", "x", "+/-", "<=", ">=", "--", "->", "(R)"})


class Mention(NamedTuple):
    """An entity, the line that defines it, and its text as that line repeats it."""

    line_number: int
    entity: Entity
    text: str


def select_aligned_text(
    path: Path, variants: Iterable[str], mentions: list[Mention], matches: MentionMatcher = offsets_match_text
) -> str:
    """Return the first variant of a text that all `mentions` match, or raise the first error of the closest one."""

    def count_mismatches(text: str) -> int:
        mismatch_count, length = 0, len(text)
        for _, entity, mention in mentions:
            if not 0 <= entity.start <= entity.end <= length:
                mismatch_count += 1
            elif mention and text[entity.start : entity.end] != mention:
                mismatch_count += not matches(entity, text, mention)
        return mismatch_count

    mismatch_counts = {}
    for text in variants:
        mismatch_counts[text] = count_mismatches(text)
        if not mismatch_counts[text]:
            return text
    text = min(mismatch_counts, key=mismatch_counts.__getitem__)
    with ErrorLocation(path) as location:
        for location.line_number, entity, mention in mentions:
            validate_mention(entity, text, mention, matches)
    return text


def offsets_match_transliteration(entity: Entity, text: str, mention: str) -> bool:
    """Like `offsets_match_text`, but either string may be the other in ASCII, as in PubTator: TGF-b for TGF-β."""
    if offsets_match_text(entity, text, mention):
        return True
    selected = entity.get_text(text)
    return _is_transliteration(selected, mention) or _is_transliteration(mention, selected)


def _is_transliteration(candidate: str, original: str) -> bool:
    if original.isascii() or len(original) > _MAX_TRANSLITERATED_LENGTH:
        return False
    offsets = {0}
    for character in original:
        spellings = _get_spellings(character)
        offsets = {offset + len(item) for offset in offsets for item in spellings if candidate.startswith(item, offset)}
    return len(candidate) in offsets


@lru_cache(maxsize=1024)
def _get_spellings(character: str) -> frozenset[str]:
    """Return `character` and its ASCII forms: without accents, as the letter's name, or as that name's initial."""
    if character.isascii():
        return frozenset(character)
    decomposed = unicodedata.normalize("NFKD", character)
    spellings = {character, decomposed.encode("ascii", "ignore").decode() or character, character.casefold()}
    if not character.isalpha():
        return _SYMBOL_SPELLINGS | spellings
    if name := unicodedata.name(decomposed[0], "").partition(" LETTER ")[2].partition(" WITH ")[0]:
        name = name.split()[-1].replace("LAMDA", "LAMBDA")
        forms = (name, name[0], *(("U", "MICRO") if name == "MU" else ()))
        spellings.update(item for form in forms for item in (form.lower(), form.title()))
    return frozenset(spellings)
