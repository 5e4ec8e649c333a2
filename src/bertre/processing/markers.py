"""Marker styles: the text that is inserted around an entity. This module imports no tensor library."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import product
from typing import Literal

MarkerStyle = Literal["pham", "hafiane", "special", "typed", "typed-special"]

HEAD, TAIL, ANY = "1", "2", ""
"""An entity's role in its sequence. `ANY` is used where all entities are marked, independently of the pairs."""


@dataclass(frozen=True)
class MarkerFormat:
    """`format_markers(role, entity_type)` returns the opening and the closing marker."""

    format_markers: Callable[[str, str | None], tuple[str, str]]
    is_typed: bool = False
    adds_tokens: bool = False


def _get_type_words(entity_type: str | None) -> str:
    return re.sub(r"[\W_]+", " ", entity_type or "entity").lower().strip()


def _format_typed_text(role: str, entity_type: str | None) -> tuple[str, str]:
    outer, inner = ("#", "^") if role == TAIL else ("@", "*")
    return f"{outer} {inner} {_get_type_words(entity_type)} {inner}", outer


def _format_tokens(role: str, entity_type: str | None) -> tuple[str, str]:
    name = f"E{role}:{entity_type}" if entity_type else f"E{role}"
    return f"[{name}]", f"[/{name}]"


STYLES: dict[MarkerStyle, MarkerFormat] = {
    "pham": MarkerFormat(lambda role, _: ("#", "#") if role == TAIL else ("$", "$")),
    "hafiane": MarkerFormat(lambda role, _: ("[[", "]]") if role == TAIL else ("<<", ">>")),
    "special": MarkerFormat(lambda role, _: _format_tokens(role, None), adds_tokens=True),
    "typed": MarkerFormat(_format_typed_text, is_typed=True),
    "typed-special": MarkerFormat(_format_tokens, is_typed=True, adds_tokens=True),
}


@dataclass(frozen=True)
class MarkerToken:
    """A token that a style adds to the vocabulary.

    `initializer` is ordinary text whose embeddings initialize it; `untyped_token` is its form without a type.
    """

    initializer: str
    untyped_token: str


def get_default_style(marks_all_entities: bool) -> MarkerStyle:
    """A sequence with many markers needs short ones that distinguish opening from closing."""
    return "typed-special" if marks_all_entities else "pham"


def get_roles(marks_all_entities: bool) -> tuple[str, str]:
    """Return the roles with which a pair's head and tail are marked."""
    return (ANY, ANY) if marks_all_entities else (HEAD, TAIL)


def list_marker_tokens(style: MarkerStyle, roles: Iterable[str], entity_types: Iterable[str]) -> dict[str, MarkerToken]:
    """Return the tokens that `style` adds to the vocabulary, in the order of their ids."""
    if not STYLES[style].adds_tokens:
        return {}
    format_markers = STYLES[style].format_markers
    tokens: dict[str, MarkerToken] = {}
    for role, entity_type in product(roles, (None, *entity_types)):
        left, right = ("[", "]") if role == TAIL else ("<", ">")
        initializers = f"{left} {_get_type_words(entity_type)}" if entity_type else left, right
        markers = zip(format_markers(role, entity_type), initializers, format_markers(role, None), strict=True)
        for token, initializer, untyped_token in markers:
            tokens.setdefault(token, MarkerToken(initializer, untyped_token))
    return tokens
