"""A JSON file with the options of a job, as transformers' example scripts accept one."""

from dataclasses import fields
from difflib import get_close_matches
from typing import Any, get_type_hints

from bertre.formats import ReadOptions
from bertre.training.arguments import RelationTrainingArguments
from bertre.utils.errors import BertreError, InputError
from bertre.utils.files import PathLike, read_json
from bertre.utils.validation import validate_value

Settings = dict[str, Any]

# These annotations have no JSON form, or are not validated by the class that declares them.
_JSON_TYPES = {
    PathLike: str,
    PathLike | None: str,
    list[PathLike]: str | list[str],
    bool: bool,
    bool | None: bool,
    int: int,
    int | None: int,
    float: float,
    float | None: float,
}


def read_job_file(path: str, job_class: type) -> tuple[Settings, Settings, Settings]:
    """Return the fields of `job_class`, of `ReadOptions` and of the training arguments that the file sets."""
    content = read_json(path)
    if not isinstance(content, dict):
        raise InputError(path, 'expected an object with a key for each option, such as {"output_dir": "model"}')
    own: Settings = {}
    reading: Settings = {}
    training: Settings = {}
    sections = {
        item.name: (settings, annotations[item.name])
        for cls, settings in ((RelationTrainingArguments, training), (ReadOptions, reading), (job_class, own))
        for annotations in [get_type_hints(cls)]
        for item in fields(cls)
        if "help" in item.metadata
    }
    for name, value in content.items():
        if name not in sections:
            hint = "".join(f'; the closest one is "{match}"' for match in get_close_matches(name, sections, 1))
            raise InputError(path, f'"{name}" is not an option{hint}')
        if value is not None:
            settings, annotation = sections[name]
            try:
                validate_value(name, value, _JSON_TYPES.get(annotation, Any))
            except BertreError as error:
                raise InputError(path, str(error)) from None
            settings[name] = value
    return own, reading, training
