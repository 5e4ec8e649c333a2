"""The schemas of the named corpora."""

from typing import Any

_SEMEVAL_RELATIONS = (
    "Cause-Effect Component-Whole Content-Container Entity-Destination Entity-Origin Instrument-Agency "
    "Member-Collection Message-Topic Product-Producer"
)
_CPR_GROUPS = {
    "CPR:3": ["ACTIVATOR", "INDIRECT-UPREGULATOR", "UPREGULATOR"],
    "CPR:4": ["DOWNREGULATOR", "INDIRECT-DOWNREGULATOR", "INHIBITOR"],
    "CPR:5": ["AGONIST", "AGONIST-ACTIVATOR", "AGONIST-INHIBITOR"],
    "CPR:6": ["ANTAGONIST"],
    "CPR:9": ["PRODUCT-OF", "SUBSTRATE", "SUBSTRATE_PRODUCT-OF"],
}
_CPR_UNEVALUATED = (
    "COFACTOR DIRECT-REGULATOR INDIRECT-REGULATOR MODULATOR MODULATOR-ACTIVATOR MODULATOR-INHIBITOR NOT PART-OF "
    "REGULATOR UNDEFINED"
)
_PER, _ORG, _LOC = "PERSON", "ORGANIZATION", "LOCATION"
_VLSP_TYPES = {
    "AFFILIATION": [[_PER, _ORG], [_PER, _LOC], [_ORG, _ORG], [_LOC, _ORG]],
    "LOCATED": [[_PER, _LOC], [_ORG, _LOC]],
    "PART-WHOLE": [[_LOC, _LOC], [_ORG, _ORG], [_ORG, _LOC]],
    "PERSONAL-SOCIAL": [[_PER, _PER]],
}
_DDI_LABELS = ["ADVISE", "EFFECT", "INT", "MECHANISM"]
BIORED_LABELS = [
    "Association",
    "Bind",
    "Comparison",
    "Conversion",
    "Cotreatment",
    "Drug_Interaction",
    "Negative_Correlation",
    "Positive_Correlation",
]

BUILTIN_SCHEMAS: dict[str, dict[str, Any]] = {
    "bc5cdr": {"labels": ["CID"], "argument_types": {"CID": [["Chemical", "Disease"]]}, "level": "concept"},
    "biored": {"labels": BIORED_LABELS, "symmetric": BIORED_LABELS, "level": "concept"},
    "chemprot-13": {
        "labels": sorted(label for labels in _CPR_GROUPS.values() for label in labels),
        "argument_order": "text",
    },
    "chemprot": {
        "labels": list(_CPR_GROUPS),
        "negative_label": "no_relation",
        "groups": _CPR_GROUPS | {"no_relation": _CPR_UNEVALUATED.split()},
        "argument_types": {label: [["CHEMICAL", "GENE-N"], ["CHEMICAL", "GENE-Y"]] for label in _CPR_GROUPS},
    },
    "conll04": {"labels": ["Kill", "Live_In", "Located_In", "OrgBased_In", "Work_For"]},
    "scierc": {
        "labels": ["COMPARE", "CONJUNCTION", "EVALUATE-FOR", "FEATURE-OF", "HYPONYM-OF", "PART-OF", "USED-FOR"],
        "symmetric": ["COMPARE", "CONJUNCTION"],
    },
    "ddi": {"labels": _DDI_LABELS, "symmetric": _DDI_LABELS, "argument_types": {}},
    "pgxcorpus": {
        "labels": ["causes", "decreases", "increases", "influences", "isAssociatedWith", "isEquivalentTo", "treats"],
        "argument_types": {},
        "attributes": [],  # The paper does not predict negation.
        "metric": "macro",
    },
    "semeval": {
        "labels": [f"{name}({order})" for name in _SEMEVAL_RELATIONS.split() for order in ("e1,e2", "e2,e1")],
        "negative_label": "Other",
        "argument_order": "text",
        "metric": "semeval",
    },
    "vlsp2020": {
        "labels": list(_VLSP_TYPES),
        "negative_label": "OTHER",
        "argument_types": _VLSP_TYPES,
        "symmetric": ["PERSONAL-SOCIAL"],
        "groups": {
            "PART-WHOLE": ["PART – WHOLE", "PART - WHOLE", "PART–WHOLE"],
            "PERSONAL-SOCIAL": ["PERSONAL - SOCIAL", "PERSONAL – SOCIAL", "PERSONAL–SOCIAL"],
        },
    },
}
