"""DocRED: sentences of tokens, concepts as lists of mentions, and relations between concepts."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import accumulate, chain, pairwise

from bertre.data.concept_ids import TEXT_ID_PREFIX
from bertre.data.documents import ConceptRelation, Document, Entity
from bertre.data.fields import parse_list, parse_name, parse_optional_name, parse_span
from bertre.formats.base import ReadContext, Record, RecordFormat
from bertre.formats.tokens import TokenizedText
from bertre.utils.errors import BertreError

_HUB_KEYS = {"head": "h", "tail": "t", "relation_id": "r"}
_NON_WORD = re.compile(r"\W+")


def _parse_record(record: Record, default_id: str, context: ReadContext) -> Document:
    extra = dict(record)
    sentences, vertices, labels = extra.pop("sents"), extra.pop("vertexSet"), extra.pop("labels", None)
    if not all(isinstance(sentence, list) for sentence in sentences):
        raise BertreError(f'"sents" must be a list of token lists, got {sentences!r:.60}')
    tokens = TokenizedText(list(chain.from_iterable(sentences)))
    ranges = [range(*bounds) for bounds in pairwise(accumulate(map(len, sentences), initial=0))]
    id = parse_optional_name(extra.pop("title", None), "title") or extra.pop("id", None) or default_id
    spans = [tokens.get_span(indices[0], indices[-1]) for indices in ranges if indices]
    document = Document(str(id), tokens.text, sentences=spans, extra=extra)
    concept_ids, name_counts = list[str](), Counter[str]()
    for vertex in vertices:
        mentions = [_parse_mention(mention, tokens, ranges) for mention in _iterate_rows(vertex, "vertexSet")]
        if not mentions:
            raise BertreError(f'item {len(concept_ids)} of "vertexSet" has no mention; add one')
        # A vertex has only its index, so its longest mention identifies it across documents.
        name = max((" ".join(mention.get_text(tokens.text).split()) for mention in mentions), key=len)
        name_counts[name.casefold()] += 1
        suffix = f" #{count}" if (count := name_counts[name.casefold()]) > 1 else ""
        concept_ids.append(f"{TEXT_ID_PREFIX}{name}{suffix}")
        distinct = {(mention.start, mention.end): mention for mention in reversed(mentions)}
        if repeat_count := len(mentions) - len(distinct):
            context.report.add_skipped("entity", "repeated in its vertex", document.location, repeat_count)
        for _, entity in sorted(distinct.items()):
            entity.id, entity.concept = f"T{len(document.entities) + 1}", concept_ids[-1]
            document.entities.append(entity)
    document.concept_relations = [_parse_relation(row, concept_ids) for row in _iterate_rows(labels or [], "labels")]
    # The Hub's copy gives the unlabelled test split empty columns.
    document.concept_level = isinstance(labels, list) or bool(
        labels and context.infer_convention(record, "labels", _has_relations)
    )
    return document


def _iterate_rows(value: object, key: str) -> Iterator[Record]:
    """Yield the items of a list of objects, or of the object of lists that `datasets` turns it into."""
    if isinstance(value, Mapping):
        return (dict(zip(value, row, strict=True)) for row in zip(*value.values(), strict=True))
    return iter(parse_list(value, key, dict) or ())


def _has_relations(record: Record) -> bool | None:
    return any(_iterate_rows(record.get("labels"), "labels")) or None


def _parse_mention(mention: Record, tokens: TokenizedText, sentence_ranges: list[range]) -> Entity:
    start, end = parse_span(mention["pos"], '"pos"')
    indices = sentence_ranges[_parse_index(mention["sent_id"], len(sentence_ranges), "sent_id", "sents")]
    if not 0 <= start < end <= len(indices):
        raise BertreError(
            f'"pos" {start}-{end} is not a span of sentence {mention["sent_id"]}, which has {len(indices)} tokens; '
            "count tokens from the start of the sentence, and exclude the end"
        )
    entity = tokens.create_entity("", indices[start], indices[end - 1], mention.get("type"))
    # A few names in the corpus have a prefix, such as a list number, that is not among their tokens.
    name, selected = (
        _NON_WORD.sub("", str(item)) for item in (mention.get("name") or "", entity.get_text(tokens.text))
    )
    if name and selected not in name:
        raise BertreError(
            f'a mention is {mention["name"]!r:.60}, but its "pos" selects {entity.get_text(tokens.text)!r:.60}; '
            'correct "pos" or "sent_id"'
        )
    return entity


def _parse_relation(row: Record, concept_ids: list[str]) -> ConceptRelation:
    extra = {_HUB_KEYS.get(key, key): value for key, value in row.items()}
    head, tail = (concept_ids[_parse_index(extra.pop(key), len(concept_ids), key, "vertexSet")] for key in "ht")
    if sentence_indices := extra.pop("evidence", None):
        extra["evidence_sentences"] = sentence_indices
    return ConceptRelation(head, tail, parse_name(extra.pop("r"), "r"), extra=extra)


def _parse_index(value: object, count: int, key: str, list_key: str) -> int:
    if not (text := parse_name(value, key)).isdecimal() or int(text) >= count:
        raise BertreError(f'"{key}" must be an index of "{list_key}" (0-{count - 1}), got {value!r:.40}')
    return int(text)


RECORD_FORMAT = RecordFormat("docred", lambda record: "vertexSet" in record, _parse_record)
