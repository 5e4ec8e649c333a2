"""brat standoff: NAME.txt with NAME.ann, or with NAME.a1 and NAME.a2."""

from bertre.formats.base import Format
from bertre.formats.brat.configuration import CONFIGURATION_FILES, find_configuration_files
from bertre.formats.brat.reading import ANNOTATION_SUFFIXES, detect_file, find_document_files, read_file
from bertre.formats.brat.writing import write_collection
from bertre.utils.manifest import OutputKind

FORMAT = Format(
    name="brat",
    suffixes=(*ANNOTATION_SUFFIXES, ".txt"),
    detect=detect_file,
    read=read_file,
    find_related_files=lambda path: find_document_files(path).list_paths(),
    find_configuration_files=lambda directory: find_configuration_files(directory).values(),
    includes_unannotated=True,
    output_suffixes=("",),
    write_directory=write_collection,
    # Another collection's annotations would be read under this one's configuration.
    output_kind=OutputKind(
        "brat collection",
        (*(f"*{suffix}" for suffix in ANNOTATION_SUFFIXES), *CONFIGURATION_FILES),
        protects_edits=True,
    ),
)
