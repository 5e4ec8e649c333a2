"""WebAnno TSV 3.2 and 3.3, as WebAnno and INCEpTION export it."""

from bertre.formats.base import Format
from bertre.formats.webanno.projects import select_copies
from bertre.formats.webanno.reading import read_file

FORMAT = Format(
    name="webanno",
    suffixes=(".tsv", ".conll"),
    detect=lambda sample: sample.text.startswith("#FORMAT=WebAnno"),
    read=read_file,
    select_files=select_copies,
)
