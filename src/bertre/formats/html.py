"""A self-contained HTML page. It is written only."""

from bertre.formats.base import Format
from bertre.visualization.html import write_html

FORMAT = Format(
    name="html",
    output_suffixes=(".html", ".htm"),
    write=lambda documents, stream, options: write_html(documents, stream, options.language),
)
