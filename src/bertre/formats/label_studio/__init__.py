"""Label Studio: the JSON export of a project as input, and tasks with pre-annotations as output."""

from bertre.formats.label_studio.reading import RECORD_FORMAT
from bertre.formats.label_studio.writing import write_tasks

__all__ = ["RECORD_FORMAT", "write_tasks"]
