"""Command-line flags, generated from dataclass fields so that each option is declared once."""

import re
from argparse import SUPPRESS, Namespace, _ActionsContainer
from collections.abc import Callable, Collection, Iterable
from dataclasses import MISSING, Field, field, fields
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from bertre.utils.validation import get_choices

_PARAMETER = re.compile(r"`(\w+)(?:=([^`]*))?`")
_flag_names: set[str] = set()


def option(
    default: Any = MISSING,
    help: str = "",
    *,
    default_factory: Any = MISSING,
    metavar: str | None = None,
    group: str | None = None,
    parse: Callable[[str], Any] | None = None,
    choices: Collection[str] | None = None,
) -> Any:
    """Declare a dataclass field that is also a flag. Its annotation gives the type, arity and choices.

    Args:
        default: The field's default. Without it or `default_factory`, the flag is required.
        help: The help text, to which a default that is set is appended.
        default_factory: As for `dataclasses.field`.
        metavar: The placeholder for the value in `--help`.
        group: The title of the section in `--help`.
        parse: Converts one command-line word. For a `dict` field it returns a dict, and the words are merged.
        choices: The valid values, where they come from a registry and not from a `Literal`.
    """
    # `HfArgumentParser` passes the metadata to `add_argument`, so it holds no key that is unset.
    settings = {"help": help, "metavar": metavar, "group": group, "type": parse, "choices": choices}
    metadata = {name: value for name, value in settings.items() if value is not None}
    return field(default=default, default_factory=default_factory, metadata=metadata)


def add_options(parser: _ActionsContainer, cls: type, *, names: Collection[str] | None = None) -> None:
    """Add a flag for each option of the dataclass `cls`, or for those in `names`."""
    annotations = get_type_hints(cls)
    for item in _get_option_fields(cls):
        if names is not None and item.name not in names:
            continue
        settings = dict(item.metadata)
        title = settings.pop("group", None)
        annotation = _strip_optional(annotations[item.name])
        if annotation is bool:
            settings["action"] = "store_true"
        else:
            settings.setdefault("type", annotation if annotation in (int, float) else str)
            settings.setdefault("choices", get_choices(annotation) or None)
            if get_origin(annotation) in (list, dict):
                settings |= {"nargs": "+", "action": "extend"}
        help = settings.pop("help")
        if item.default is not MISSING and item.default:
            help += f" (default: {item.default})"
        is_required = item.default is MISSING and item.default_factory is MISSING
        _get_group(parser, title).add_argument(
            f"--{item.name}", default=SUPPRESS, required=is_required, help=help.replace("%", "%%"), **settings
        )
        register_flags([item.name])


def get_option_values(cls: type, arguments: Namespace) -> dict[str, Any]:
    """Return the options of `cls` that the command line sets."""
    annotations = get_type_hints(cls)
    values = {item.name: getattr(arguments, item.name) for item in _get_option_fields(cls) if item.name in arguments}
    for name, value in values.items():
        if get_origin(_strip_optional(annotations[name])) is dict:
            values[name] = {key: item for mapping in value for key, item in mapping.items()}
    return values


def register_flags(names: Iterable[str]) -> None:
    """Declare that these parameters are flags of the running program."""
    _flag_names.update(names)


def replace_parameters_with_flags(message: str) -> str:
    """Rewrite `name` as --name and `name=value` as --name value, for each registered flag."""

    def format_flag(match: re.Match[str]) -> str:
        name, value = match.groups()
        if name not in _flag_names:
            return match[0]
        return f"--{name}" if value in (None, "True") else f"--{name} " + value.strip("\"'")

    return _PARAMETER.sub(format_flag, message)


def _get_option_fields(cls: type) -> list[Field[Any]]:
    return [item for item in fields(cls) if "help" in item.metadata]


def _get_group(parser: _ActionsContainer, title: str | None) -> _ActionsContainer:
    if title is None:
        return parser
    existing = (group for group in parser._action_groups if group.title == title)
    return next(existing, None) or parser.add_argument_group(title)


def _strip_optional(annotation: Any) -> Any:
    if get_origin(annotation) in (Union, UnionType):
        members = [member for member in get_args(annotation) if member is not NoneType]
        annotation = members[0] if len(members) == 1 else annotation
    return get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation
