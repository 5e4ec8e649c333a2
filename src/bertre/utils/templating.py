"""The package's Jinja templates. Those for HTML escape every value."""

import re
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jinja2 import Template


def escape_markdown(value: object) -> str:
    """Keep a user's label or name from being read as Markdown or HTML."""
    text = " ".join(str(value).split())
    return re.sub(r"[&<>\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_])", lambda match: f"&#{ord(match[0])};", text)


def format_percent(value: float | None, digits: int = 1) -> str:
    return "–" if value is None else f"{100 * value:.{digits}f}"


@cache
def get_template(name: str) -> "Template":
    from jinja2 import Environment, PackageLoader, select_autoescape

    environment = Environment(
        loader=PackageLoader("bertre.utils"),
        autoescape=select_autoescape(["html"]),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(text=escape_markdown, percent=format_percent)
    return environment.get_template(name)
