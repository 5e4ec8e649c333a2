"""Generate docs/api.md from the docstrings of the public names: `make docs`."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import bertre

PAGE = Path(__file__).parent.parent / "docs/api.md"
HEADER = """# API reference

Every name here is imported from `bertre`. This page is generated from the docstrings by `make docs`. The examples are
tested in a directory that holds a brat collection `annotations/`, `train.jsonl`, `dev.jsonl`, a small `encoder/` and a
trained `model/`.
"""
SECTION = re.compile(r"^(Args|Attributes|Returns|Yields|Raises|Example):\n((?:(?: {4}.*)?(?:\n|$))*)", re.MULTILINE)


def format_section(match: re.Match[str]) -> str:
    title, body = match[1], textwrap.dedent(match[2]).strip()
    if title == "Example":
        return f"```pycon\n{body}\n```\n\n"
    if title in ("Returns", "Yields"):
        return f"**{title}:** {body}\n\n"
    items = re.sub(r"^(\S+):", r"- `\1`:", re.sub(r"\n +", " ", body), flags=re.MULTILINE)
    return f"**{title}:**\n\n{items}\n\n"


def format_docstring(item: object) -> str:
    return SECTION.sub(format_section, inspect.cleandoc(item.__doc__ or "")).strip()


def format_signature(name: str, function: object) -> str:
    """Format the signature from the source, which does not vary with the versions of Python and the libraries."""
    [definition] = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    arguments = re.sub(r"^(self|cls)(, |$)", "", ast.unparse(definition.args))
    returns = f" -> {ast.unparse(definition.returns)}" if definition.name != "__init__" else ""
    signature = textwrap.fill(f"{name}({arguments}){returns}", 110, subsequent_indent="    ", break_on_hyphens=False)
    return f"```text\n{signature}\n```"


def list_methods(cls: type) -> Iterator[tuple[str, object]]:
    """Yield the documented public methods that `cls` defines or inherits from a non-public bertre class."""
    public_classes = [getattr(bertre, name) for name in bertre.__all__]
    names = set()
    for base in cls.__mro__:
        if base is not cls and (base in public_classes or not base.__module__.startswith("bertre.")):
            break
        for name, member in vars(base).items():
            function = inspect.unwrap(getattr(member, "__func__", member))
            is_public = not name.startswith("_") or name == "__call__"
            if is_public and name not in names and inspect.isfunction(function) and function.__doc__:
                names.add(name)
                yield name, function


def list_entries() -> Iterator[tuple[str, object]]:
    """Yield each public name, followed by its methods. Methods that several classes inherit appear once."""
    functions = set()
    for name in sorted(
        bertre.__all__, key=lambda name: (".architectures." in getattr(bertre, name).__module__, name.lower())
    ):
        yield name, (item := getattr(bertre, name))
        for method_name, function in list_methods(item) if inspect.isclass(item) else ():
            if function not in functions:
                functions.add(function)
                yield f"{name}.{method_name}", function


def build_page() -> str:
    parts = [HEADER.strip()]
    for name, item in list_entries():
        parts.append(f"{'###' if '.' in name else '##'} `{name}`")
        function = vars(item).get("__init__") if inspect.isclass(item) else item
        # Generated initializers, such as those of dataclasses, have no source.
        if function is not None and "bertre" in Path(inspect.unwrap(function).__code__.co_filename).parts:
            parts.append(format_signature(name.rpartition(".")[2], function))
        parts.append(format_docstring(item))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(build_page(), encoding="utf-8")
