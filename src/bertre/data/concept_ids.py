"""Parsing of concept ids as PubTator, BioC and brat files write them."""

import re
from functools import lru_cache

MISSING_CONCEPT_IDS = ("", "-", "-1", "MESH:-1", "None", "null", "nan", "NIL", "CUI-less")
"""What linkers and scripts write for a mention without an id. As ids, they would merge unrelated mentions."""
TEXT_ID_PREFIX = "text:"
"""Starts the id of a concept that is identified by its name, because it has no database id."""

_SEPARATOR = re.compile(r"[,;|]")
_TYPE_PREFIX = re.compile(
    r"^(?:Chemical|Disease|Gene|Species|CellLine|Variant|SNP|(?:DNA|Protein)?(?:Mutation|AcidChange))\|"
)
_VARIANT_FIELD = re.compile(r"(?:^|;)\s*(?:tmVar|HGVS|VariantGroup|CorrespondingGene|RS#):")
# In tmVar's notation, such as p|SUB|V|600|E, the bars separate the fields of one variant.
_TMVAR_NOTATION = re.compile(r"(?:^|[,;])[cgmnpr]?\|[A-Z][A-Za-z]")


@lru_cache(maxsize=4096)
def parse_concept_ids(value: str | None) -> tuple[str, ...]:
    """Return the distinct ids in an entity's `concept` or in an argument of a concept relation.

    Parsing one of the returned ids gives that id alone.
    """
    value = (value or "").strip()
    if value.startswith(TEXT_ID_PREFIX):
        return (value,)
    value = remove_type_prefix(value)
    if _VARIANT_FIELD.search(value):
        ids = _parse_variant_ids(value)
    elif "://" in value:
        ids = re.split(r"[,;|]\s*(?=\w+://)", value)
    elif _TMVAR_NOTATION.search(value):
        ids = re.split(r"[,;]", value)
    else:
        ids = _SEPARATOR.split(value)
    return tuple(dict.fromkeys(id for id in map(str.strip, ids) if id not in MISSING_CONCEPT_IDS))


def remove_type_prefix(value: str) -> str:
    """PubTator3's BioC XML writes the argument of a relation as Chemical|MESH:D003911."""
    return _TYPE_PREFIX.sub("", value)


def _parse_variant_ids(value: str) -> list[str]:
    """Keep the fields that are the same in every document. VariantGroup is a counter within one document."""
    parts = [part.strip() for part in value.split(";")]
    fields = {key: item for key, _, item in (part.partition(":") for part in parts) if item}
    if "RS#" in fields:
        return [f"rs{number}" for number in _SEPARATOR.split(fields["RS#"]) if number]
    if "HGVS" in fields:
        change = f"HGVS:{fields['HGVS']}"
    elif not (change := fields.get("tmVar", "")) and not _VARIANT_FIELD.match(parts[0]):
        change = parts[0]
    if change and (gene := fields.get("CorrespondingGene")):
        return [f"{change};CorrespondingGene:{gene}"]
    return [change] if "HGVS" in fields else list(parse_concept_ids(change))
