"""The direction of a relation, from the role names of its two arguments."""

import re
from functools import lru_cache

from bertre.formats.base import ReadContext

_HEAD_ROLES = ("head", "subject", "subj", "source", "from")
_TAIL_ROLES = ("tail", "object", "obj", "target", "to")
_NUMBERED_ROLE = re.compile(r"(\D*)(\d{1,3})")


def is_reversed(label: str, first_role: str, second_role: str, context: ReadContext, remedy: str = "") -> bool:
    """Return whether the tail is listed first, by the role names or else by the source's first such relation."""
    if (is_reversed_by_name := _is_reversed_by_name(first_role, second_role)) is not None:
        return is_reversed_by_name
    head_role = context.get_first_value((label, frozenset((first_role, second_role))), first_role)
    if head_role != first_role:
        remedy = remedy or "Name the roles Arg1 and Arg2 to choose."
        context.report.add_note(
            f"The roles of {label} occur in both orders, and {head_role} was read as the head. {remedy}"
        )
    return head_role != first_role


@lru_cache(maxsize=64)
def _is_reversed_by_name(first_role: str, second_role: str) -> bool | None:
    """Return whether the tail is listed first, or None if the role names do not determine it."""
    first_role, second_role = first_role.lower(), second_role.lower()
    first, second = _NUMBERED_ROLE.fullmatch(first_role), _NUMBERED_ROLE.fullmatch(second_role)
    if first and second and first[1] == second[1]:
        return int(first[2]) > int(second[2])
    if first_role in _HEAD_ROLES or second_role in _TAIL_ROLES:
        return False
    return True if first_role in _TAIL_ROLES or second_role in _HEAD_ROLES else None
