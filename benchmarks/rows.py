"""The rows of the results tables: the commands of each, and the published score that it is compared with."""

from __future__ import annotations

import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

BERT_BASE, MINILM = "google-bert/bert-base-uncased", "sentence-transformers/all-MiniLM-L6-v2"
BIOBERT, SCIBERT = "dmis-lab/biobert-v1.1", "allenai/scibert_scivocab_uncased"
VIBERT4NEWS, VIBERT = "NlpHUST/vibert4news-base-cased", "FPTAI/vibert-base-cased"
ROBERTA, MODERNBERT = "FacebookAI/roberta-base", "answerdotai/ModernBERT-large"
ENCODER_SHORT_NAMES = {
    BERT_BASE: "bert",
    MINILM: "minilm",
    ROBERTA: "roberta",
    MODERNBERT: "modernbert-large",
    BIOBERT: "biobert",
    SCIBERT: "scibert",
    VIBERT4NEWS: "vibert4news",
    VIBERT: "vibert",
}
ARCHITECTURES = (
    *("mlp", "bilstm", "mcnn", "bilstm-mcnn-linear", "bilstm-mcnn-parallel", "segmcnn"),
    *("rbert", "entity-start", "one-pass"),
)
RUNS_DIRECTORY = Path("runs")

_DDI, _PCMSP = "$BERTRE_CORPORA/brat-ddi2013/DDICorpusBrat", "$BERTRE_CORPORA/webanno-pcmsp"
DATA_FLAGS = {
    "chemprot-13": "--dataset_name chemprot-13 --data_dir $BERTRE_CORPORA/chemprot-scibert",
    "chemprot": "--dataset_name chemprot --data_dir $BERTRE_CORPORA/chemprot-original",
    # The published scores use all the training data, so there is no validation split.
    "semeval": "--dataset_name semeval --data_dir $BERTRE_CORPORA/semeval2010-task8 --validation_split 0",
    "pgxcorpus": "--dataset_name pgxcorpus --data_dir $BERTRE_CORPORA/pgxcorpus --validation_split 0",
    "conll04": "--dataset_name conll04 --data_dir $BERTRE_CORPORA/conll04",
    "scierc": "--dataset_name scierc --data_dir $BERTRE_CORPORA/scierc-dygie",
    "bc5cdr": "--dataset_name bc5cdr --data_dir $BERTRE_CORPORA/bc5cdr",
    "biored": "--dataset_name biored --data_dir $BERTRE_CORPORA/biored-full",
    "ddi": f"--schema ddi --train_file {_DDI}/Train --test_file {_DDI}/Test",
    "pcmsp": f"--train_file {_PCMSP}/train --validation_file {_PCMSP}/dev",
    "vlsp2020": "--dataset_name vlsp2020 --data_dir $BERTRE_CORPORA/vlsp2020",
}
# On these, `bertre train` would also train an entity tagger by default.
_TYPED_CORPORA = ("chemprot", "conll04", "scierc", "bc5cdr", "biored", "ddi", "pcmsp")
# `bertre evaluate`, which scores the ensembles, takes the test split as a file.
TEST_FILES = {
    "chemprot-13": "$BERTRE_CORPORA/chemprot-scibert/test.txt",
    "semeval": "$BERTRE_CORPORA/semeval2010-task8/SemEval2010_task8_testing_keys/TEST_FILE_FULL.TXT",
}


class PublishedScore(NamedTuple):
    """`model` names the encoder that gave `f1`, and the architecture if it differs from the row's."""

    f1: float
    model: str = "bert-base-uncased"


@dataclass(frozen=True)
class Row:
    """One experiment. `variant` names rows that differ only in `flags`. `folds_by` selects 10-fold cross-validation."""

    corpus: str
    architecture: str
    encoder: str = BERT_BASE
    frozen: bool = False
    entities: str = "given"
    split: str = "test"
    folds_by: str = ""
    variant: str = ""
    flags: str = ""
    members: tuple[Row, ...] = ()
    teacher: Row | None = None
    seeds: tuple[int, ...] = field(default=(1,), compare=False)
    published: PublishedScore | None = field(default=None, compare=False)

    @property
    def name(self) -> str:
        parts = [self.corpus, self.architecture, ENCODER_SHORT_NAMES[self.encoder], "frozen" * self.frozen]
        parts += ["raw-text" * (self.entities == "predicted"), self.folds_by and f"by-{self.folds_by}"]
        parts += ["distilled" * bool(self.teacher), self.variant, "dev" * (self.split == "dev")]
        return "_".join(filter(None, parts))

    def get_run_name(self, seed: int) -> str:
        return f"{self.name}_seed{seed}"

    def get_run_directory(self, seed: int) -> Path:
        return RUNS_DIRECTORY / self.get_run_name(seed)

    def list_member_runs(self, seed: int) -> list[tuple[Row, int]]:
        """Return the teacher, or each member, with its seed. A repeated member takes consecutive seeds from `seed`."""
        members = (self.teacher,) if self.teacher else self.members
        return [(member, seed + members[:index].count(member)) for index, member in enumerate(members)]

    def build_commands(self, seed: int) -> list[str]:
        """Return the shell commands of one run. The first writes the run directory, and the last prints the scores."""
        directory = self.get_run_directory(seed).as_posix()
        if self.members:
            models = (row.get_run_directory(member_seed).as_posix() for row, member_seed in self.list_member_runs(seed))
            commands = [
                f"bertre ensemble {' '.join(models)} {self.flags} --output_dir {directory}",
                f"bertre evaluate {directory} {TEST_FILES[self.corpus]} --json",
            ]
        else:
            action = f"train --architecture {self.architecture}"
            if self.teacher:
                action = f"distill {self.teacher.get_run_directory(seed).as_posix()} --architecture {self.architecture}"
            elif self.folds_by:
                action = f"compare --architectures {self.architecture} --seeds 1 --folds 10 --group_by {self.folds_by}"
            flags = "--freeze_encoder " * self.frozen + "--skip_test " * (self.split == "dev") + self.flags
            if self.entities == "predicted" or self.corpus in _TYPED_CORPORA:
                flags += f" --entities {self.entities}"
            commands = [
                f"bertre {action} --model_name_or_path {self.encoder} {DATA_FLAGS[self.corpus]} {flags} "
                f"--seed {seed} --output_dir {directory} --json"
            ]
        return [" ".join(shlex.split(command)) for command in commands]


def _build_ensemble_row(*members: Row, **fields) -> Row:
    return Row(members[0].corpus, "ensemble", members[0].encoder, members=members, **fields)


def _build_one_pass_comparison(one_pass: Row, step_count: int) -> tuple[Row, Row, Row]:
    """Return `one_pass`, then `entity-start` with typed markers for `step_count` steps, then with its defaults.

    `step_count` is chosen so that the second run takes at least as long as the first.
    """
    default = replace(one_pass, architecture="entity-start", split="dev")
    equal_time = replace(default, variant="equal-time", flags=f"--marker_style typed-special --max_steps {step_count}")
    return one_pass, equal_time, replace(default, seeds=(1,))


def _add_minilm_rows(*rows: Row) -> list[Row]:
    return [item for row in rows for item in (row, replace(row, encoder=MINILM, published=None))]


def _build_vlsp_rows(encoder: str, split: str, *published_f1: float) -> list[Row]:
    row = Row("vlsp2020", "", encoder, split=split, flags="--recipe paper", seeds=(77,))
    return [
        replace(row, architecture=architecture, published=PublishedScore(f1, Path(encoder).name))
        for architecture, f1 in zip(("rbert", "entity-start"), published_f1, strict=True)
    ]


_THREE_SEEDS = (1, 2, 3)
_PHAM_WEIGHTS = "--weights 0.4 0.6"
_CHEMPROT_BEST, _PGX_BEST = PublishedScore(85.37, "BioBERT, `segmcnn`"), PublishedScore(78.44, "SciBERT")

_SEGMCNN = Row("chemprot-13", "segmcnn", seeds=_THREE_SEEDS, published=PublishedScore(81.43))
_MLP = Row("chemprot-13", "mlp", published=PublishedScore(79.28))
_MCNN = Row("chemprot-13", "mcnn", published=PublishedScore(72.18))
_FROZEN = Row("chemprot-13", "bilstm-mcnn-linear", frozen=True, published=PublishedScore(75.35))
_SEGMCNN_ENSEMBLE = _build_ensemble_row(*[_SEGMCNN] * 3, variant="3-seeds", published=_CHEMPROT_BEST)
_RBERT = Row("semeval", "rbert", published=PublishedScore(88.3))
_ENTITY_START = Row("semeval", "entity-start", published=PublishedScore(89.2, "BERT-large"))
_PGX = Row("pgxcorpus", "segmcnn", folds_by="example", published=PublishedScore(74.17))
_PGX_FROZEN = Row("pgxcorpus", "bilstm-mcnn-linear", frozen=True, folds_by="example", published=PublishedScore(70.63))
_CHEMPROT_ONE_PASS = Row("chemprot", "one-pass")
_MODERNBERT_SEMEVAL = [Row("semeval", architecture, MODERNBERT) for architecture in ("rbert", "entity-start")]

PAPER_ROWS = [
    _SEGMCNN,
    _MLP,
    _MCNN,
    _FROZEN,
    Row("chemprot-13", "bilstm", frozen=True, published=PublishedScore(64.41)),
    Row("chemprot-13", "mcnn", frozen=True, published=PublishedScore(68.26)),
    Row("chemprot-13", "bilstm-mcnn-parallel", frozen=True, published=PublishedScore(62.07)),
    _RBERT,
    _ENTITY_START,
    _PGX,
    _PGX_FROZEN,
    *(replace(row, folds_by="document", published=None) for row in (_PGX, _PGX_FROZEN)),
]

ENSEMBLE_ROWS = [
    _SEGMCNN_ENSEMBLE,
    _build_ensemble_row(*[_SEGMCNN] * 3, _MLP, _MCNN, _FROZEN, variant="mixed"),
    _build_ensemble_row(_RBERT, _ENTITY_START, flags=_PHAM_WEIGHTS),
]

EXTRACTION_ROWS = [
    Row("chemprot", "one-pass", MINILM, seeds=_THREE_SEEDS),
    Row("ddi", "one-pass", MINILM, seeds=_THREE_SEEDS),
    _CHEMPROT_ONE_PASS,
]

_CONLL04 = Row("conll04", "one-pass", ROBERTA, entities="predicted", published=PublishedScore(71.5, "bert-base, SpERT"))
_SCIERC = replace(_CONLL04, corpus="scierc", published=PublishedScore(36.8, "SciBERT, PURE"))
_CHEMPROT_RAW_TEXT = replace(_CONLL04, corpus="chemprot", published=None)
# PGxCorpus has no test split. A fifth of its source documents is held out, and is not used to select the epoch.
_PGX_FLAGS = "--candidates all --validation_split 0.2 --load_best_model_at_end false"
_PGX_RAW_TEXT = replace(_CHEMPROT_RAW_TEXT, corpus="pgxcorpus", split="dev", flags=_PGX_FLAGS)
RAW_TEXT_ROWS = _add_minilm_rows(_CONLL04, _SCIERC, _CHEMPROT_RAW_TEXT, _PGX_RAW_TEXT)

_BC5CDR = Row("bc5cdr", "one-pass", ROBERTA, published=PublishedScore(69.4, "SciBERT, ATLOP, on filtered pairs"))
CONCEPT_ROWS = [
    replace(_BC5CDR, variant="4-epochs", flags="--num_train_epochs 4 --eval_strategy no"),
    *_add_minilm_rows(_BC5CDR, Row("biored", "one-pass", ROBERTA)),
]

_UNLABELED_FLAGS = (
    "--ignore_unlabeled_entities --unlabeled_file $BERTRE_CORPORA/biored-full/Train.PubTator "
    "$BERTRE_CORPORA/bc5cdr/CDR_TrainingSet.PubTator.txt $BERTRE_CORPORA/bc5cdr/CDR_DevelopmentSet.PubTator.txt"
)
DISTILLED_ROWS = [
    replace(_CONLL04, encoder=MINILM, teacher=_CONLL04, published=None),
    Row("chemprot", "one-pass", MINILM, teacher=_CHEMPROT_RAW_TEXT, flags=_UNLABELED_FLAGS),
]

ONE_PASS_COMPARISONS = [
    _build_one_pass_comparison(EXTRACTION_ROWS[0], 2200),
    _build_one_pass_comparison(EXTRACTION_ROWS[1], 1200),
    _build_one_pass_comparison(Row("pcmsp", "one-pass", MINILM, split="dev", seeds=_THREE_SEEDS), 950),
]

ARCHITECTURE_ROWS = [Row("chemprot-13", architecture, MINILM, seeds=_THREE_SEEDS) for architecture in ARCHITECTURES]

# These need an encoder or a corpus that the benchmark machine cannot obtain, so they run only when named.
OPTIONAL_ROWS = [
    Row("chemprot-13", "segmcnn", BIOBERT, published=PublishedScore(85.37, "BioBERT")),
    Row("chemprot-13", "segmcnn", SCIBERT, published=PublishedScore(84.77, "SciBERT")),
    replace(_FROZEN, encoder=BIOBERT, published=PublishedScore(80.08, "BioBERT")),
    replace(_FROZEN, encoder=SCIBERT, published=PublishedScore(79.24, "SciBERT")),
    replace(_PGX, encoder=BIOBERT, published=PublishedScore(77.00, "BioBERT")),
    replace(_PGX, encoder=SCIBERT, published=_PGX_BEST),
    *_build_vlsp_rows(VIBERT4NEWS, "dev", 70.92, 71.01),
    *_build_vlsp_rows(VIBERT, "dev", 67.36, 68.22),
    *_build_vlsp_rows(VIBERT4NEWS, "test", 66.45, 66.96),
]

MODERNBERT_ROWS = [
    replace(_SEGMCNN, encoder=MODERNBERT, published=_CHEMPROT_BEST),
    *_MODERNBERT_SEMEVAL,
    _build_ensemble_row(*_MODERNBERT_SEMEVAL, flags=_PHAM_WEIGHTS),
    replace(_PGX, encoder=MODERNBERT, published=_PGX_BEST),
]

HEADLINE_ROWS = [_SEGMCNN, _FROZEN, _SEGMCNN_ENSEMBLE, _RBERT, _ENTITY_START, _CHEMPROT_ONE_PASS, _CONLL04, _SCIERC]

# The order in which `reproduce.py` runs the rows that have no result.
_ONE_PASS_ROWS = [row for comparison in ONE_PASS_COMPARISONS for row in comparison]
DEFAULT_ROWS = list(
    dict.fromkeys(
        [*RAW_TEXT_ROWS, *CONCEPT_ROWS, *DISTILLED_ROWS, *_ONE_PASS_ROWS, *PAPER_ROWS, *ENSEMBLE_ROWS]
        + [*EXTRACTION_ROWS, *ARCHITECTURE_ROWS, *MODERNBERT_ROWS]
    )
)
ROWS_BY_NAME = {row.name: row for row in (*DEFAULT_ROWS, *OPTIONAL_ROWS)}
