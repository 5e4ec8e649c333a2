"""The named corpora, with the protocols that their papers use."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path

from bertre.data.documents import Document
from bertre.tasks.protocol import CandidateMode


@dataclass(frozen=True)
class Corpus:
    """A benchmark corpus. Its schema is the built-in one with the same name.

    Attributes:
        split_patterns: For each split, glob patterns below `data_dir`, in order of preference.
        candidates: The protocol's candidate mode.
        url: The base URL of the download, if there is one.
        checksums: The SHA-256 of each file below `url`.
        language: The protocol's language.
        max_relations_per_sentence: Sentences with more relations are excluded from training.
        test_run_trains_on_dev: Whether a run that scores the test split also trains on the validation split.
        source_description: What `data_dir` must contain, for a corpus without `url`.
        prepare_document: Adds what the corpus's files do not state.
    """

    split_patterns: dict[str, list[str]]
    candidates: CandidateMode
    url: str = ""
    checksums: dict[str, str] = field(default_factory=dict)
    _: KW_ONLY
    language: str = "en"
    max_relations_per_sentence: int | None = None
    test_run_trains_on_dev: bool = False
    source_description: str = ""
    prepare_document: Callable[[Document], Document] = lambda document: document


def _prepare_pgxcorpus_document(document: Document) -> Document:
    """Each file is one sentence, and is named PMID_N."""
    source_id = Path(document.id).name.partition("_")[0]
    return replace(document, sentences=[(0, len(document.text))], extra=document.extra | {"source_id": source_id})


_GITHUB_URL = "https://raw.githubusercontent.com"
CORPORA = {
    "chemprot-13": Corpus(
        {"train": ["train.txt"], "validation": ["dev.txt"], "test": ["test.txt"]},
        "annotated",
        f"{_GITHUB_URL}/allenai/scibert/06793f77d7278898159ed50da30d173cdc8fdea9/data/text_classification/chemprot",
        {
            "train.txt": "ab17b85c4fb869b2338d7c9617414e63f3c7225e5005920b18d9cd996f1049d8",
            "dev.txt": "bfe8f39e5146ad4bb16b23707dade850546a305047bc666f6f6824c6a7e3df2f",
            "test.txt": "372249c85ffea6d9a18dc5168cf45841b3d79b03412d6c620381cfc0dd3d6d49",
        },
    ),
    "semeval": Corpus(
        {"train": ["TRAIN_FILE.TXT"], "test": ["TEST_FILE_FULL.TXT"]},
        "annotated",
        f"{_GITHUB_URL}/hafianewalid/Transfer-Learning-Architectures-for-Biomedical-Relation-Extraction"
        "/77501f65e9a1db1bc9028da4c3884df6d8724ad4/data/SemEval2010_task8_all_data",
        {
            "SemEval2010_task8_training/TRAIN_FILE.TXT": (
                "c22fee88957d245a4b1650c6743eb8c594dcdeffc6a2aa1fa6cced059eebf0e3"
            ),
            "SemEval2010_task8_testing_keys/TEST_FILE_FULL.TXT": (
                "9ec7a35d5582b4da0fb72aa55a6121bc414ade573459e1dcf68bf189f8c18ae8"
            ),
        },
    ),
    "chemprot": Corpus(
        {"train": ["chemprot_training"], "validation": ["chemprot_development"], "test": ["chemprot_test_gs"]},
        "all",
        source_description="the unzipped BioCreative VI ChemProt corpus",
    ),
    "conll04": Corpus(
        {"train": ["conll04_train.json"], "validation": ["conll04_dev.json"], "test": ["conll04_test.json"]},
        "all",
        source_description="conll04_train.json, conll04_dev.json and conll04_test.json in SpERT's format",
    ),
    "scierc": Corpus(
        {"train": ["train.json"], "validation": ["dev.json"], "test": ["test.json"]},
        "all",
        source_description="SciERC's train.json, dev.json and test.json in DyGIE's format",
    ),
    "bc5cdr": Corpus(
        {
            split: [f"CDR_{name}Set.PubTator.txt"]
            for split, name in (("train", "Training"), ("validation", "Development"), ("test", "Test"))
        },
        "all",
        source_description="the three PubTator files of the BioCreative V CDR corpus",
    ),
    "biored": Corpus(
        {"train": ["Train.PubTator"], "validation": ["Dev.PubTator"], "test": ["Test.PubTator"]},
        "all",
        source_description="BioRED's Train.PubTator, Dev.PubTator and Test.PubTator",
    ),
    "pgxcorpus": Corpus(
        {"train": ["brat", "PGxCorpus", "."]},
        "annotated",
        source_description="the brat files of PGxCorpus (github.com/practikpharma/PGxCorpus)",
        prepare_document=_prepare_pgxcorpus_document,
    ),
    "vlsp2020": Corpus(
        {"train": ["*train*"], "validation": ["*dev*"], "test": ["*test*"]},
        "all",
        language="vi",
        max_relations_per_sentence=200,
        test_run_trains_on_dev=True,
        source_description="the train, dev and test directories that the VLSP organisers distribute",
    ),
}
