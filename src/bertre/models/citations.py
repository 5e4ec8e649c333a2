"""The papers that the architectures come from, as Markdown."""

PHAM_PAPER = (
    "Pham. *An Empirical Study of Using Pre-trained BERT Models for Vietnamese Relation Extraction Task at VLSP 2020*"
)
HAFIANE_PAPER = (
    "Hafiane, Legrand, Toussaint and Coulet. "
    "*Experiments on transfer learning architectures for biomedical relation extraction*"
)
