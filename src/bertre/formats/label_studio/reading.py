"""Reading one task of a Label Studio export."""

from bertre.data.documents import Document, Entity, Relation, offsets_match_text, validate_mention
from bertre.data.fields import parse_list, parse_name, parse_optional_name, parse_span
from bertre.formats.base import ReadContext, Record, RecordFormat, Row
from bertre.formats.columns import resolve_column_map
from bertre.formats.label_studio.metadata import METADATA_KEY, UNTYPED_LABEL, restore_metadata
from bertre.formats.utf16 import infer_span_converter
from bertre.utils.errors import BertreError, format_names

_NATIVE_KEYS = ("entities", "relations", "concept_relations", "sentences", "candidates", "text")
_DETECTION_REGION_COUNT = 20
_TASK_KEYS = frozenset({"id", "data", "annotations", "completions", "predictions", "meta"})


def _detect_record(record: Record) -> bool:
    if "annotation_id" in record and "lead_time" in record and "entities" not in record:
        return True
    return (
        isinstance(record.get("data"), dict)
        and "text" not in record
        and ("annotations" in record or record.keys() <= _TASK_KEYS)
    )


def _parse_record(record: Record, default_id: str, context: ReadContext) -> Document:
    if not isinstance(data := record.get("data"), dict):
        raise BertreError("Label Studio's JSON-MIN, CSV and TSV exports have no relations; export the project as JSON")
    id = parse_optional_name(data.get("id"), "id") or parse_optional_name(record.get("id"), "id") or default_id
    location = f"task {record.get('id', id)}"
    annotation = _select_annotation(record, location, context)
    # A task export lists only the ids of its predictions, unless they are requested.
    predictions = [item for item in record.get("predictions") or () if isinstance(item, dict)]
    source = annotation or next(reversed(predictions), {})
    results = parse_list(source.get("result"), "result", dict) or []
    links = [result for result in results if result.get("type") == "relation"]
    regions = list(filter(_is_region, results))
    text_key = _find_text_key(record, regions, context)
    document = Document(id, data[text_key], raw=not annotation and not regions, extra=_collect_extra(data, text_key))
    document.entities = _parse_entities(regions, document.text, location, context)
    if other_count := len(results) - len(links) - len(regions):
        context.report.add_skipped("result", "neither a span nor a relation", location, other_count)
    if annotation:
        document.relations = [relation for link in links for relation in _parse_relations(link, context)]
    elif links:
        context.report.add_skipped("relation", "a prediction that nobody has submitted", location, len(links))
    if metadata := data.get(METADATA_KEY):
        restore_metadata(document, metadata)
    return document


def _select_annotation(record: Record, location: str, context: ReadContext) -> Record | None:
    """Return the ground truth, else the latest annotation. `annotator` names a user, or the model of a prediction."""
    annotations = parse_list(record.get("annotations", record.get("completions")), "annotations", dict) or []
    submitted = [item for item in annotations if not item.get("was_cancelled") and not item.get("skipped")]
    if cancelled_count := len(annotations) - len(submitted):
        context.report.add_skipped("annotation", "cancelled", location, cancelled_count)
    choices = [item for item in submitted if item.get("ground_truth")]
    if annotator := context.options.annotator:
        choices = choices or [item for item in submitted if annotator in _get_user_names(item.get("completed_by"))]
    else:
        choices = choices or submitted
    if other_count := len(submitted) - bool(choices):
        cause = "the task's ground truth or latest annotation is read" if choices else "by another annotator"
        context.report.add_skipped("annotation", cause, location, other_count)
    if annotator and not choices:
        predictions = record.get("predictions") or ()
        choices = [item for item in predictions if isinstance(item, dict) and item.get("model_version") == annotator]
    return max(
        reversed(choices), key=lambda item: str(item.get("updated_at") or item.get("created_at") or ""), default=None
    )


def _get_user_names(user: object) -> list[str]:
    return [str(user.get("id")), str(user.get("email"))] if isinstance(user, dict) else [str(user)]


def _is_region(result: Record) -> bool:
    return "start" in (result.get("value") or ())


def _find_text_key(record: Record, regions: list[Record], context: ReadContext) -> str:
    """The export omits the labelling configuration, which says what key of `data` is displayed."""
    data, column_map = record["data"], context.options.column_map
    if column_map.keys() - {"text"}:
        raise BertreError("for Label Studio tasks, `column_map` can name only the text")
    targets = {region["to_name"] for region in regions if "to_name" in region}
    if len(targets) > 1:
        raise BertreError(f"the task has spans in several texts ({format_names(targets)}); annotate one text per task")
    keys = [key for key, value in data.items() if isinstance(value, str) and key != "id"]
    if not keys:
        raise BertreError(f'"data" has no text ({data!r:.60}); fill it in, or remove the task')
    if column_map:
        return resolve_column_map(keys, column_map)["text"]
    if len(keys) == 1:
        return keys[0]
    keys = _select_matching_keys(data, regions) or keys
    inferred_key = context.infer_convention(record, "from_name", _infer_text_key) if len(keys) > 1 else keys[0]
    if key := next((key for key in (inferred_key, *targets, "text") if key in keys), None):
        return key
    raise BertreError(f"cannot tell which of {format_names(keys)} is the text; set `column_map=text=KEY`")


def _infer_text_key(record: Record) -> str | None:
    """Return the only key that holds the mentions of the task, for use in tasks whose own spans do not decide."""
    sources = [*(record.get("annotations") or record.get("completions") or ()), *(record.get("predictions") or ())]
    results = (result for source in sources if isinstance(source, dict) for result in source.get("result") or ())
    keys = _select_matching_keys(record["data"], list(filter(_is_region, results)))
    return keys[0] if len(keys) == 1 else None


def _select_matching_keys(data: Record, regions: list[Record]) -> list[str]:
    """Return the keys whose text has the mentions at their offsets, in code points or in UTF-16 code units."""
    mentions = [
        (value["text"].partition("\\n")[0].strip(), value["start"], value["end"])
        for value in (region["value"] for region in regions[:_DETECTION_REGION_COUNT])
        if isinstance(value.get("text"), str) and isinstance(value["start"], int)
    ]

    def has_mentions(text: str) -> bool:
        units = text.encode("utf-16-le", "surrogatepass")
        return all(
            mention in text[start:end] or mention in units[2 * start : 2 * end].decode("utf-16-le", "replace")
            for mention, start, end in mentions
        )

    return [
        key for key, text in data.items() if mentions and key != "id" and isinstance(text, str) and has_mentions(text)
    ]


def _collect_extra(data: Record, text_key: str) -> Row:
    return {
        f"original_{key}" if key in _NATIVE_KEYS else key: value
        for key, value in data.items()
        if key not in (text_key, "id", METADATA_KEY)
    }


def _parse_entities(regions: list[Record], text: str, location: str, context: ReadContext) -> list[Entity]:
    """Each control that applies to a region adds a result with the region's id. The first label is the type."""
    if any("startOffset" in region["value"] for region in regions):
        raise BertreError("the spans refer to HTML or paragraphs; annotate plain text with the <Text> tag")
    values = [region["value"] for region in regions]
    spans = [parse_span((value["start"], value["end"]), "a span") for value in values]
    mentions = [value["text"] if isinstance(value.get("text"), str) else "" for value in values]
    # The editor counts code points, but its early versions counted UTF-16 code units.
    convert = infer_span_converter(text, zip(spans, (item.replace("\\n", "\n") for item in mentions), strict=True))
    entities: dict[str, Entity] = {}
    for number, (region, span, mention) in enumerate(zip(regions, spans, mentions, strict=True), 1):
        entity = Entity(parse_name(region.get("id", f"#{number}"), "id"), *convert(span))
        validate_mention(entity, text, mention, _matches_escaped_mention)
        first = entities.setdefault(entity.id, entity)
        if (first.start, first.end) != (entity.start, entity.end):
            raise BertreError(f"two spans have the id {entity.id}; give each a unique id")
        labels = parse_list(region["value"].get("labels"), "labels", str) or []
        is_used = bool(labels) and first.type is None
        if is_used and labels[0] != UNTYPED_LABEL:
            first.type = labels[0].strip()
        if unused_count := len(labels) - is_used if labels else first is not entity:
            context.report.add_skipped("label", "an entity has one type", location, unused_count)
    return list(entities.values())


def _matches_escaped_mention(entity: Entity, text: str, mention: str) -> bool:
    """The editor stores a line break in a mention as a backslash and an n."""
    return offsets_match_text(entity, text, mention) or offsets_match_text(entity, text, mention.replace("\\n", " "))


def _parse_relations(link: Record, context: ReadContext) -> list[Relation]:
    """Return a relation for each label and direction."""
    pair = parse_name(link["from_id"], "from_id"), parse_name(link["to_id"], "to_id")
    direction = link.get("direction") or "right"
    if (pairs := {"right": [pair], "left": [pair[::-1]], "bi": [pair, pair[::-1]]}.get(direction)) is None:
        raise BertreError(f'"direction" must be right, left or bi, got {direction!r:.40}')
    if not (labels := parse_list(link.get("labels"), "labels", str)):
        context.report.add_note("Some relations have no label, so they are neither positives nor negatives.")
    return [
        Relation(*item, parse_optional_name(label, "labels"))
        for label in labels or [None]
        for item in dict.fromkeys(pairs)
    ]


RECORD_FORMAT = RecordFormat("label-studio", _detect_record, _parse_record)
