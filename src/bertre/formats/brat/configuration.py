"""The configuration files of a brat collection."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path

from bertre.formats.files import read_lines

ANNOTATION_FILE, VISUAL_FILE = "annotation.conf", "visual.conf"
STATES_FILE = "bertre.conf"
"""Lists the documents that are not fully labelled, which brat cannot express: a state, a tab and a file stem."""
CONFIGURATION_FILES = (ANNOTATION_FILE, VISUAL_FILE, STATES_FILE)
RAW, UNLABELLED, GIVEN_PAIRS = "raw", "unlabelled", "given_pairs"

VISUAL_HEADER = "# Written by bertre, which reads these names back."
UNTYPED_TERM, UNLABELLED_TERM = "Entity", "Unlabelled"
UNNAMED = "-"
"""The display name of `UNTYPED_TERM` and `UNLABELLED_TERM`."""

_SECTION = re.compile(r"\[(.*)\]")
_MACRO = re.compile(r"(<[a-zA-Z_-]+>)=\s*(.*)")
_MACRO_REFERENCE = re.compile(r"<[a-zA-Z_-]+>")


@dataclass
class Configuration:
    """What the configuration files declare.

    Attributes:
        names: The original name of each term that bertre had to spell differently. None stands for no name.
        role_orders: The declared (term, head role, tail role) of each relation type.
        symmetric_terms: The relation types with `<REL-TYPE>:symmetric`.
        document_states: The (state, file stem) pairs of `STATES_FILE`.
    """

    names: dict[str, str | None] = field(default_factory=dict)
    role_orders: set[tuple[str, ...]] = field(default_factory=set)
    symmetric_terms: set[str] = field(default_factory=set)
    document_states: set[tuple[str, ...]] = field(default_factory=set)

    def get_name(self, term: str) -> str | None:
        return self.names.get(term, term)


def convert_to_term(name: str) -> str:
    """Return `name` in the characters that brat allows in a type."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)


def find_configuration_files(directory: Path) -> dict[str, Path]:
    """Return the files that apply to `directory`, by name. As in brat, brat's own may be in an ancestor."""
    directories = [directory, *Path(os.path.abspath(directory)).parents]
    # The last value for a name is that of the nearest directory. An ancestor inside the input keeps its spelling.
    files = {
        name: item / name
        for item in reversed(directories)
        for name in CONFIGURATION_FILES
        if os.path.isfile(item / name) and (name != STATES_FILE or item == directory)
    }
    return {name: file if directory.is_absolute() else Path(os.path.relpath(file)) for name, file in files.items()}


def read_configuration(directory: Path) -> Configuration:
    files, configuration = find_configuration_files(directory), Configuration()
    if ANNOTATION_FILE in files:
        _read_relation_types(files[ANNOTATION_FILE], configuration)
    if VISUAL_FILE in files:
        configuration.names = _read_names(files[VISUAL_FILE])
    if STATES_FILE in files:
        configuration.document_states = {tuple(line.split("\t")) for _, line in read_lines(files[STATES_FILE])}
    return configuration


def _read_section(path: Path, section: str) -> Iterator[str]:
    """Yield the lines of a section, without comments and with macros expanded."""
    current_section, macros = None, dict[str, str]()
    for _, line in read_lines(path):
        if match := _SECTION.fullmatch(line := line.strip()):
            current_section = match[1].strip()
        elif match := _MACRO.fullmatch(line):
            macros[match[1]] = match[2]
        elif current_section == section and not line.startswith("#"):
            yield _MACRO_REFERENCE.sub(lambda match: macros.get(match[0], match[0]), line)


def _read_relation_types(path: Path, configuration: Configuration) -> None:
    for line in _read_section(path, "relations"):
        terms, *arguments = re.split(r"[\s,]+", line)
        term = convert_to_term(terms.partition("|")[0].removeprefix("!"))
        values = {key: value for key, _, value in (argument.partition(":") for argument in arguments) if value}
        configuration.role_orders.add((term, *(role.rstrip("?*+") for role in values if not role.startswith("<"))))
        if "symmetric" in values.get("<REL-TYPE>", "").split("-"):
            configuration.symmetric_terms.add(term)


def _read_names(path: Path) -> dict[str, str | None]:
    """Return the names in a file that bertre wrote. Abbreviations and display names that a user added are ignored."""
    if not any(line.strip() == VISUAL_HEADER for _, line in read_lines(path)):
        return {}
    names: dict[str, str | None] = {}
    for line in _read_section(path, "labels"):
        term, *fields = line.split("|")
        term = term.strip()
        joined_fields = accumulate(fields, lambda first, second: f"{first}|{second}")  # A name may contain "|".
        for name in map(str.strip, (*fields, *joined_fields)):
            if name == UNNAMED and term.rstrip("_") in (UNTYPED_TERM, UNLABELLED_TERM):
                names.setdefault(term, None)
            elif name and convert_to_term(name).replace("_", "") == term.replace("_", ""):
                names.setdefault(term, name)
    return names
