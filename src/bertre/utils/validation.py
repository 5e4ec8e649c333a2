"""Validation of settings against their type annotations, with msgspec."""

from collections.abc import Mapping
from dataclasses import fields
from functools import cache
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Meta

from bertre.utils.errors import BertreError, format_names

PositiveInt = Annotated[int, Meta(gt=0)]
NonNegativeInt = Annotated[int, Meta(ge=0)]
PositiveFloat = Annotated[float, Meta(gt=0)]
Probability = Annotated[float, Meta(ge=0, le=1)]
PositiveFraction = Annotated[float, Meta(gt=0, le=1)]
ProperFraction = Annotated[float, Meta(ge=0, lt=1)]


def validate_value(name: str, value: Any, annotation: Any) -> None:
    """Raise a `BertreError` that names the parameter unless `value` matches `annotation`."""
    try:
        msgspec.convert(value.item() if getattr(value, "ndim", None) == 0 else value, annotation)
    except msgspec.ValidationError as error:
        choices = get_choices(annotation)
        expected = f"expected one of {', '.join(choices)}" if choices else str(error).replace("`", "")
        raise BertreError(f"invalid `{name}` {value!r:.60}: {expected[0].lower()}{expected[1:]}") from None


def validate_settings(cls: type, settings: Mapping[str, Any], owner: str | None = None) -> None:
    """Validate `settings` against the fields of the dataclass `cls`, which messages call `owner`."""
    annotations = _get_json_annotations(cls)
    if unknown := settings.keys() - annotations.keys():
        raise BertreError(
            f"{owner or cls.__name__} has no field {format_names(unknown)}; "
            f"its fields are {format_names(annotations, 50)}"
        )
    for name, value in settings.items():
        validate_value(name, value, annotations[name])


def validate_fields(instance: Any, cls: type | None = None) -> None:
    """Validate the fields of a dataclass instance, or only those that its base class `cls` declares."""
    cls = cls or type(instance)
    validate_settings(cls, {name: getattr(instance, name) for name in _get_json_annotations(cls)})


def get_choices(annotation: Any) -> list[str]:
    """Return the values of every `Literal` in `annotation`."""
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for argument in get_args(annotation) for choice in get_choices(argument)]


@cache
def _get_json_annotations(cls: type) -> dict[str, Any]:
    """Return each field's annotation, with `Any` for a union that has no JSON form, such as a path."""
    hints = get_type_hints(cls, include_extras=True)
    annotations = {}
    for item in fields(cls):
        try:
            msgspec.json.Decoder(hints[item.name])
            annotations[item.name] = hints[item.name]
        except TypeError:
            annotations[item.name] = Any
    return annotations
