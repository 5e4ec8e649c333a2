"""Helpers for the tests of saving, pushing and model cards."""

import numpy as np
from support import ROOT, build_extraction_documents, compute_probabilities

from bertre import AutoModelForRelationClassification

RELEASED_EXPORTS = ROOT / "tests/released-exports"
DOCUMENTS = build_extraction_documents(3)

load_model = AutoModelForRelationClassification.from_pretrained


def read_files(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


def assert_same_probabilities(actual_model, expected_model):
    actual, expected = (compute_probabilities(model, DOCUMENTS) for model in (actual_model, expected_model))
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def edit_card(content):
    """Add a licence, a tag and a section, and change one generated line."""
    content = content.replace("library_name:", "license: mit\nlibrary_name:").replace("tags:\n", "tags:\n- biology\n")
    return (
        content.replace("- The model does not find entities", "- Not for clinical use") + "\n## Contact\n\nAsk Ana.\n"
    )
